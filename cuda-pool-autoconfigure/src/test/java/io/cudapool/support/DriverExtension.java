package io.cudapool.support;

import java.lang.reflect.Method;
import java.util.ArrayList;
import java.util.List;
import java.util.function.Supplier;
import java.util.stream.Stream;

import io.cudapool.driver.CudaDriver;
import io.cudapool.driver.jcuda.NvidiaDriver;
import io.cudapool.driver.simulated.SimulatedDriver;
import io.cudapool.error.CudaUnavailableException;
import org.junit.jupiter.api.extension.AfterEachCallback;
import org.junit.jupiter.api.extension.BeforeEachCallback;
import org.junit.jupiter.api.extension.ConditionEvaluationResult;
import org.junit.jupiter.api.extension.ExecutionCondition;
import org.junit.jupiter.api.extension.Extension;
import org.junit.jupiter.api.extension.ExtensionContext;
import org.junit.jupiter.api.extension.ParameterContext;
import org.junit.jupiter.api.extension.ParameterResolver;
import org.junit.jupiter.api.extension.TestTemplateInvocationContext;
import org.junit.jupiter.api.extension.TestTemplateInvocationContextProvider;

import static org.assertj.core.api.Assertions.assertThat;

/**
 * Runs the tests marked {@link OnBothDrivers} or {@link OnGpu}.
 */
final class DriverExtension implements TestTemplateInvocationContextProvider {

	@Override
	public boolean supportsTestTemplate(ExtensionContext context) {
		return true;
	}

	@Override
	public Stream<TestTemplateInvocationContext> provideTestTemplateInvocationContexts(ExtensionContext context) {
		Method method = context.getRequiredTestMethod();
		Stream<TestTemplateInvocationContext> real = runs(method, "cuda", NvidiaDriver::load);
		return (method.isAnnotationPresent(OnGpu.class) || Boolean.getBoolean("cudapool.onlyGpu")) ? real
				: Stream.concat(runs(method, "simulated", SimulatedDriver::create), real);
	}

	private static Stream<TestTemplateInvocationContext> runs(Method method, String name, Supplier<CudaDriver> loader) {
		Stream<List<Object>> combinations = Stream.of(List.of());
		for (Class<?> type : method.getParameterTypes()) {
			if (type.isEnum()) {
				combinations = combinations
					.flatMap((chosen) -> Stream.of(type.getEnumConstants()).map((constant) -> with(chosen, constant)));
			}
		}
		return combinations.map((constants) -> new Run(name, loader, constants));
	}

	private static List<Object> with(List<Object> chosen, Object constant) {
		List<Object> result = new ArrayList<>(chosen);
		result.add(constant);
		return result;
	}

	/** One run of a test: a driver, and a constant for each enum that it takes. */
	private static final class Run implements TestTemplateInvocationContext, ExecutionCondition, BeforeEachCallback,
			AfterEachCallback, ParameterResolver {

		private final String name;

		private final Supplier<CudaDriver> loader;

		private final List<Object> constants;

		private CudaDriver driver;

		Run(String name, Supplier<CudaDriver> loader, List<Object> constants) {
			this.name = name;
			this.loader = loader;
			this.constants = constants;
		}

		@Override
		public String getDisplayName(int invocationIndex) {
			StringBuilder text = new StringBuilder(this.name);
			this.constants.forEach((constant) -> text.append(", ").append(((Enum<?>) constant).name()));
			return text.toString();
		}

		@Override
		public List<Extension> getAdditionalExtensions() {
			return List.of(this);
		}

		@Override
		public ConditionEvaluationResult evaluateExecutionCondition(ExtensionContext context) {
			if (Boolean.getBoolean("cudapool.requireGpu")) {
				return ConditionEvaluationResult.enabled("A GPU is required");
			}
			try {
				return ConditionEvaluationResult.enabled("Driver " + driver().name() + " is loaded");
			}
			catch (CudaUnavailableException ex) {
				return ConditionEvaluationResult.disabled(ex.problem());
			}
		}

		@Override
		public void beforeEach(ExtensionContext context) {
			// Fails for want of a required GPU even if the test takes no driver.
			driver();
		}

		@Override
		public void afterEach(ExtensionContext context) {
			if (this.driver instanceof SimulatedDriver simulated) {
				assertThat(simulated.violations()).as("violations on the simulated driver").isEmpty();
			}
		}

		@Override
		public boolean supportsParameter(ParameterContext parameter, ExtensionContext context) {
			Class<?> type = parameter.getParameter().getType();
			return type == CudaDriver.class || (type.isEnum() && this.constants.stream().anyMatch(type::isInstance));
		}

		@Override
		public Object resolveParameter(ParameterContext parameter, ExtensionContext context) {
			Class<?> type = parameter.getParameter().getType();
			if (type == CudaDriver.class) {
				return driver();
			}
			long earlier = Stream.of(parameter.getDeclaringExecutable().getParameterTypes())
				.limit(parameter.getIndex())
				.filter(type::equals)
				.count();
			return this.constants.stream().filter(type::isInstance).skip(earlier).findFirst().orElseThrow();
		}

		private CudaDriver driver() {
			if (this.driver == null) {
				this.driver = this.loader.get();
			}
			return this.driver;
		}

	}

}
