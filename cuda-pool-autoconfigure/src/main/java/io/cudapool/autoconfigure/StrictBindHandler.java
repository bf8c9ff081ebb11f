package io.cudapool.autoconfigure;

import java.util.HashMap;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.stream.StreamSupport;

import org.jspecify.annotations.Nullable;

import org.springframework.beans.BeanUtils;
import org.springframework.boot.context.properties.bind.AbstractBindHandler;
import org.springframework.boot.context.properties.bind.BindContext;
import org.springframework.boot.context.properties.bind.BindHandler;
import org.springframework.boot.context.properties.bind.BindMethod;
import org.springframework.boot.context.properties.bind.Bindable;
import org.springframework.boot.context.properties.source.ConfigurationPropertyName;
import org.springframework.core.convert.ConverterNotFoundException;
import org.springframework.core.env.SystemEnvironmentPropertySource;

/**
 * Binds {@link CudaPoolProperties} with {@link PropertyValues} in place of Spring's
 * conversions, and then has {@link PropertyKeys} look for what binding passed over. It
 * leaves every other class alone. An instance serves one binding.
 */
final class StrictBindHandler extends AbstractBindHandler {

	/** The names that binding asked for, with their declared types. */
	private final Map<ConfigurationPropertyName, Class<?>> asked = new HashMap<>();

	private boolean active;

	StrictBindHandler(BindHandler parent) {
		super(parent);
	}

	@Override
	@SuppressWarnings("unchecked")
	public <T> @Nullable Bindable<T> onStart(ConfigurationPropertyName name, Bindable<T> target, BindContext context) {
		Class<?> type = target.getType().toClass();
		this.active |= CudaPoolProperties.class.isAssignableFrom(type);
		if (this.active) {
			this.asked.put(name, type);
			if (PropertyValues.reads(type)) {
				return (Bindable<T>) Bindable.of(Object.class);
			}
			if (type.getEnclosingClass() == CudaPoolProperties.class) {
				// Else Boot 4 gives an empty group its defaults, whatever other sources
				// set.
				return super.onStart(name, target.withBindMethod(BindMethod.JAVA_BEAN), context);
			}
		}
		return super.onStart(name, target, context);
	}

	@Override
	public @Nullable Object onSuccess(ConfigurationPropertyName name, Bindable<?> target, BindContext context,
			Object result) {
		Class<?> type = this.asked.get(name);
		return super.onSuccess(name, target, context,
				(type != null && PropertyValues.reads(type)) ? PropertyValues.read(name, result, type) : result);
	}

	@Override
	public @Nullable Object onFailure(ConfigurationPropertyName name, Bindable<?> target, BindContext context,
			Exception error) throws Exception {
		Class<?> type = this.asked.get(name);
		if (type == null || type == List.class || !(error instanceof ConverterNotFoundException)) {
			return super.onFailure(name, target, context, error);
		}
		// A group was given a value. An empty one is harmless; PropertyKeys refuses
		// others, or says that the variable is ignored, and then it must add no entry.
		checkKeysAtEnd(context);
		if (isOnlyAVariable(name, context)) {
			return null;
		}
		return (type == Map.class) ? new LinkedHashMap<>() : BeanUtils.instantiateClass(type);
	}

	@Override
	public void onFinish(ConfigurationPropertyName name, Bindable<?> target, BindContext context,
			@Nullable Object result) throws Exception {
		checkKeysAtEnd(context);
		super.onFinish(name, target, context, result);
	}

	private static boolean isOnlyAVariable(ConfigurationPropertyName name, BindContext context) {
		return StreamSupport.stream(context.getSources().spliterator(), false)
			.filter((source) -> source.getConfigurationProperty(name) != null)
			.allMatch((source) -> source.getUnderlyingSource() instanceof SystemEnvironmentPropertySource);
	}

	private void checkKeysAtEnd(BindContext context) {
		if (this.active && context.getDepth() == 0) {
			context.getSources().forEach(new PropertyKeys(this.asked)::check);
		}
	}

}
