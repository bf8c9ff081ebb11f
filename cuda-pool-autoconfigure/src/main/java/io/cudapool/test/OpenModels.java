package io.cudapool.test;

import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;
import java.util.stream.Collectors;
import java.util.stream.Stream;

import io.cudapool.guest.onnx.OnnxModel;
import io.cudapool.guest.onnx.OnnxModels;
import org.jspecify.annotations.Nullable;

import org.springframework.beans.factory.config.ConfigurableListableBeanFactory;
import org.springframework.beans.factory.config.InstantiationAwareBeanPostProcessor;

/**
 * Tells the models that a test left open from those of its context. The context's are
 * those from before the test, those that a lazy singleton loaded while it was created,
 * and those named after a bean. An adopted model is its owner's to close, which may keep
 * it in a static field.
 */
final class OpenModels implements InstantiationAwareBeanPostProcessor {

	private final ConfigurableListableBeanFactory beans;

	/** By bean that is being created, the models that were open when that began. */
	private final Map<String, List<OnnxModel>> beforeBean = new ConcurrentHashMap<>();

	private final Set<OnnxModel> ofContext = ConcurrentHashMap.newKeySet();

	private OpenModels(ConfigurableListableBeanFactory beans) {
		this.beans = beans;
	}

	/** Call this only if ONNX Runtime is on the class path. */
	static void register(ConfigurableListableBeanFactory beans, String name) {
		beans.registerSingleton(name, new OpenModels(beans));
	}

	@Override
	public @Nullable Object postProcessBeforeInstantiation(Class<?> type, String name) {
		if (this.beans.containsBeanDefinition(name) && this.beans.getMergedBeanDefinition(name).isSingleton()) {
			this.beforeBean.put(name, open());
		}
		return null;
	}

	@Override
	public Object postProcessAfterInitialization(Object bean, String name) {
		if (bean instanceof OnnxModels loader) {
			this.ofContext.addAll(loader.all());
		}
		List<OnnxModel> before = this.beforeBean.remove(name);
		if (before != null) {
			open().stream().filter((model) -> !before.contains(model)).forEach(this.ofContext::add);
		}
		return bean;
	}

	void beginTest() {
		this.ofContext.clear();
		this.ofContext.addAll(open());
	}

	/** Describes the models that the running test has left open. */
	List<String> leaked() {
		return open().stream()
			.filter((model) -> !model.isAdopted())
			.filter((model) -> !this.ofContext.contains(model) && !this.beans.containsBean(model.name()))
			.map((model) -> "The model '" + model.name() + "' on device "
					+ model.pools()
						.stream()
						.map((pool) -> Integer.toString(pool.id()))
						.collect(Collectors.joining(", ")))
			.toList();
	}

	/** Creates no bean to find them. */
	private List<OnnxModel> open() {
		return Stream.of(this.beans.getBeanNamesForType(OnnxModels.class, false, false))
			.filter(this.beans::containsSingleton)
			.flatMap((name) -> this.beans.getBean(name, OnnxModels.class).all().stream())
			.toList();
	}

}
