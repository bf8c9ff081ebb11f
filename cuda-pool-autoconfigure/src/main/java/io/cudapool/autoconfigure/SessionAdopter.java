package io.cudapool.autoconfigure;

import java.util.HashSet;
import java.util.List;
import java.util.Objects;
import java.util.Set;
import java.util.concurrent.atomic.AtomicInteger;

import io.cudapool.CudaPools;
import io.cudapool.autoconfigure.CudaPoolProperties.Adopt;
import io.cudapool.guest.onnx.Adoption;
import io.cudapool.guest.onnx.OnnxModels;
import org.jspecify.annotations.Nullable;

import org.springframework.beans.factory.BeanCreationException;
import org.springframework.beans.factory.BeanCurrentlyInCreationException;
import org.springframework.beans.factory.BeanFactoryInitializer;
import org.springframework.beans.factory.DisposableBean;
import org.springframework.beans.factory.ListableBeanFactory;
import org.springframework.beans.factory.config.ConfigurableListableBeanFactory;
import org.springframework.beans.factory.support.AbstractBeanFactory;
import org.springframework.beans.factory.support.BeanDefinitionRegistry;
import org.springframework.beans.factory.support.BeanDefinitionRegistryPostProcessor;
import org.springframework.boot.context.properties.ConfigurationPropertiesBindingPostProcessor;
import org.springframework.boot.context.properties.bind.BindHandler;
import org.springframework.boot.context.properties.bind.Bindable;
import org.springframework.boot.context.properties.bind.Binder;
import org.springframework.context.SmartLifecycle;
import org.springframework.core.PriorityOrdered;
import org.springframework.core.env.Environment;

/**
 * Keeps an {@link Adoption} open for the life of a context. As a post-processor of the
 * registry it runs before the factory's post-processors are made, and so before any
 * ordinary bean.
 * <p>
 * The models are made for the first session, or else ahead of the ordinary singletons.
 * Either way they are older than a bean that owns a session, so Spring destroys that bean
 * first. A session that the models or the pools themselves need has nowhere to go, and is
 * left alone. Adoption pauses while the context is stopped, as a cached test's may be.
 */
final class SessionAdopter implements BeanDefinitionRegistryPostProcessor, PriorityOrdered,
		BeanFactoryInitializer<ListableBeanFactory>, SmartLifecycle, DisposableBean {

	static final String NAME = "cudaPoolSessionAdopter";

	private final Adopt adopt;

	private final Environment environment;

	/** How many beans of the models and the pools are being made. */
	private final AtomicInteger unfinished = new AtomicInteger();

	private volatile @Nullable ConfigurableListableBeanFactory factory;

	private volatile @Nullable OnnxModels models;

	/** Guarded by the monitor, like the fields below. */
	private @Nullable BeansInCreation beans;

	private @Nullable Adoption adoption;

	private boolean stopped;

	private boolean destroyed;

	SessionAdopter(Adopt adopt, Environment environment) {
		this.adopt = adopt;
		this.environment = environment;
	}

	@Override
	public void postProcessBeanDefinitionRegistry(BeanDefinitionRegistry registry) {
		// A later post-processor may add configuration, whose conditions must still see
		// the factory's own ApplicationStartup.
	}

	@Override
	public synchronized void postProcessBeanFactory(ConfigurableListableBeanFactory factory) {
		if (this.adopt == Adopt.NONE) {
			return;
		}
		Set<String> needed = new HashSet<>(List.of(factory.getBeanNamesForType(CudaPools.class, true, false)));
		needed.addAll(List.of(factory.getBeanNamesForType(OnnxModels.class, true, false)));
		this.factory = factory;
		this.beans = new BeansInCreation(factory, (name, change) -> {
			if (needed.contains(name)) {
				this.unfinished.addAndGet(change);
			}
		});
		factory.setApplicationStartup(this.beans);
		update();
	}

	@Override
	public void initialize(ListableBeanFactory beanFactory) {
		if (this.adopt != Adopt.NONE) {
			models();
		}
	}

	/** Returns null if the models cannot be had until the caller's session exists. */
	private @Nullable OnnxModels modelsIfPossible() {
		if (this.unfinished.get() > 0) {
			return this.models;
		}
		try {
			return models();
		}
		catch (BeanCreationException ex) {
			// Only trying shows that they depend on a bean that is being made.
			if (ex.contains(BeanCurrentlyInCreationException.class)) {
				return null;
			}
			throw ex;
		}
	}

	private OnnxModels models() {
		OnnxModels found = this.models;
		if (found == null) {
			ConfigurableListableBeanFactory beanFactory = Objects.requireNonNull(this.factory);
			bindIfTooEarly(beanFactory);
			found = beanFactory.getBean(OnnxModels.class);
			// Not sooner, since Spring destroys the dependents of a bean that fails.
			for (String name : beanFactory.getBeanNamesForType(OnnxModels.class, true, false)) {
				beanFactory.registerDependentBean(name, NAME);
			}
			this.models = found;
		}
		return found;
	}

	/** A post-processor's session may come before Boot is ready to bind properties. */
	private void bindIfTooEarly(ConfigurableListableBeanFactory beanFactory) {
		if (beanFactory instanceof AbstractBeanFactory known && known.getBeanPostProcessors()
			.stream()
			.noneMatch(ConfigurationPropertiesBindingPostProcessor.class::isInstance)) {
			Binder.get(this.environment)
				.bind(CudaPoolProperties.PREFIX, Bindable.ofInstance(beanFactory.getBean(CudaPoolProperties.class)),
						new StrictBindHandler(BindHandler.DEFAULT));
		}
	}

	private synchronized void update() {
		if (this.beans == null || !isRunning()) {
			if (this.adoption != null) {
				this.adoption.close();
				this.adoption = null;
			}
		}
		else if (this.adoption == null) {
			this.adoption = Adoption.start(this.adopt == Adopt.ALL, this::modelsIfPossible, this.beans::current);
		}
	}

	@Override
	public synchronized void start() {
		this.stopped = false;
		update();
	}

	@Override
	public synchronized void stop() {
		this.stopped = true;
		update();
	}

	@Override
	public synchronized boolean isRunning() {
		return !this.stopped && !this.destroyed;
	}

	@Override
	public synchronized void destroy() {
		this.destroyed = true;
		update();
	}

	/** The first to start and the last to stop. */
	@Override
	public int getPhase() {
		return Integer.MIN_VALUE;
	}

	@Override
	public int getOrder() {
		return HIGHEST_PRECEDENCE;
	}

}
