package io.cudapool.autoconfigure;

import java.util.function.ObjIntConsumer;
import java.util.function.Supplier;

import io.micrometer.core.instrument.Tags;
import org.jspecify.annotations.Nullable;

import org.springframework.beans.factory.BeanFactoryUtils;
import org.springframework.beans.factory.config.ConfigurableBeanFactory;
import org.springframework.core.SimpleAliasRegistry;
import org.springframework.core.metrics.ApplicationStartup;
import org.springframework.core.metrics.StartupStep;

/**
 * Knows which bean each thread is creating. It listens to a bean factory's start-up
 * steps, and passes them on. Unlike a post-processor's callbacks, those enclose the
 * creation of every bean, of any scope, also when it fails.
 */
final class BeansInCreation implements ApplicationStartup {

	@SuppressWarnings("ThreadLocalUsage")
	private final ThreadLocal<@Nullable String> innermost = new ThreadLocal<>();

	private final ConfigurableBeanFactory factory;

	private final ApplicationStartup next;

	private final ObjIntConsumer<String> listener;

	/**
	 * Makes one for {@link ConfigurableBeanFactory#setApplicationStartup}.
	 * @param listener gets a bean's name with 1 as its creation begins, and -1 as it ends
	 */
	BeansInCreation(ConfigurableBeanFactory factory, ObjIntConsumer<String> listener) {
		this.factory = factory;
		this.next = factory.getApplicationStartup();
		this.listener = listener;
	}

	/** The innermost bean that the calling thread is creating, as its author named it. */
	@Nullable String current() {
		String name = this.innermost.get();
		return (name != null) ? name.replaceFirst("^scopedTarget\\.", "") : null;
	}

	@Override
	public StartupStep start(String name) {
		StartupStep step = this.next.start(name);
		return (name.equals("spring.beans.instantiate") || name.equals("spring.beans.smart-initialize"))
				? new Creation(step) : step;
	}

	private final class Creation implements StartupStep {

		private final StartupStep step;

		private final @Nullable String outer = BeansInCreation.this.innermost.get();

		private @Nullable String bean;

		Creation(StartupStep step) {
			this.step = step;
		}

		@Override
		public StartupStep tag(String key, String value) {
			this.step.tag(key, value);
			if (key.equals("beanName")) {
				String name = BeanFactoryUtils.transformedBeanName(value);
				this.bean = (BeansInCreation.this.factory instanceof SimpleAliasRegistry aliases)
						? aliases.canonicalName(name) : name;
				BeansInCreation.this.innermost.set(this.bean);
				BeansInCreation.this.listener.accept(this.bean, 1);
			}
			return this;
		}

		@Override
		public StartupStep tag(String key, Supplier<String> value) {
			this.step.tag(key, value);
			return this;
		}

		@Override
		public void end() {
			if (this.bean != null) {
				BeansInCreation.this.innermost.set(this.outer);
				BeansInCreation.this.listener.accept(this.bean, -1);
			}
			this.step.end();
		}

		@Override
		public String getName() {
			return this.step.getName();
		}

		@Override
		public long getId() {
			return this.step.getId();
		}

		@Override
		public @Nullable Long getParentId() {
			return this.step.getParentId();
		}

		@Override
		public Tags getTags() {
			return this.step.getTags();
		}

	}

}
