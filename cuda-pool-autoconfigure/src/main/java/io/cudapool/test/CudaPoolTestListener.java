package io.cudapool.test;

import java.util.ArrayList;
import java.util.List;

import org.jspecify.annotations.Nullable;

import org.springframework.context.ApplicationContext;
import org.springframework.test.context.TestContext;
import org.springframework.test.context.TestContextAnnotationUtils;
import org.springframework.test.context.support.AbstractTestExecutionListener;
import org.springframework.test.context.support.DependencyInjectionTestExecutionListener;

/**
 * Fails an annotated test that leaks, and keeps what one test did to the simulated GPU
 * from the next: what cannot be undone takes the context out of the cache.
 */
final class CudaPoolTestListener extends AbstractTestExecutionListener {

	/** The {@link OpenModels} bean, which exists only beside ONNX Runtime. */
	static final String MODELS = "io.cudapool.test.OpenModels";

	private static final String BEFORE = OpenMemory.class.getName();

	/**
	 * Just inside {@code @DirtiesContext}, which would close the pools before the check.
	 */
	@Override
	public int getOrder() {
		return 3001;
	}

	@Override
	public void beforeTestMethod(TestContext test) {
		if (TestContextAnnotationUtils.hasAnnotation(test.getTestClass(), AutoConfigureCudaPool.class)) {
			test.setAttribute(BEFORE, gpu(test).beginTest());
			OpenModels models = models(test);
			if (models != null) {
				models.beginTest();
			}
		}
	}

	@Override
	public void afterTestMethod(TestContext test) {
		if (!(test.removeAttribute(BEFORE) instanceof OpenMemory before) || !test.hasApplicationContext()) {
			return;
		}
		SimulatedGpu gpu = gpu(test);
		boolean reusable = gpu.endTest();
		OpenModels models = models(test);
		List<String> leaks = new ArrayList<>((models != null) ? models.leaked() : List.of());
		leaks.addAll(before.leakedSince());
		if (gpu.checksLeaks()) {
			before.warnOfOthers("The test " + test.getTestMethod().getName());
		}
		if (!reusable || !leaks.isEmpty() || before.gainedGroups()) {
			test.markApplicationContextDirty(null);
			test.setAttribute(DependencyInjectionTestExecutionListener.REINJECT_DEPENDENCIES_ATTRIBUTE, true);
		}
		if (!leaks.isEmpty() && gpu.checksLeaks()) {
			throw new AssertionError("The test left GPU memory open. Close it, or call markLongLived() on a buffer"
					+ " that is meant to stay." + System.lineSeparator() + String.join(System.lineSeparator(), leaks));
		}
	}

	private static @Nullable OpenModels models(TestContext test) {
		ApplicationContext context = test.getApplicationContext();
		return context.containsLocalBean(MODELS) ? context.getBean(MODELS, OpenModels.class) : null;
	}

	private static SimulatedGpu gpu(TestContext test) {
		return test.getApplicationContext().getBean(SimulatedGpu.class);
	}

}
