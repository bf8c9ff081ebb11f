package io.cudapool.test;

import java.lang.annotation.Documented;
import java.lang.annotation.ElementType;
import java.lang.annotation.Inherited;
import java.lang.annotation.Retention;
import java.lang.annotation.RetentionPolicy;
import java.lang.annotation.Target;

import io.cudapool.autoconfigure.CudaPoolAutoConfiguration;
import io.cudapool.autoconfigure.CudaPoolOnnxAutoConfiguration;

import org.springframework.boot.autoconfigure.ImportAutoConfiguration;
import org.springframework.context.annotation.Import;

/**
 * Gives a Spring Boot test, whole or sliced, pools on the simulated driver, whatever
 * {@code cuda.pool.driver} says. The test can inject a {@link SimulatedGpu}. It fails if
 * it leaves a buffer open that is not marked long-lived, a model that it loaded, or a
 * model's result.
 *
 * @see CudaPoolTest
 */
@Target(ElementType.TYPE)
@Retention(RetentionPolicy.RUNTIME)
@Documented
@Inherited
@ImportAutoConfiguration({ CudaPoolAutoConfiguration.class, CudaPoolOnnxAutoConfiguration.class })
@Import(SimulatedGpu.class)
public @interface AutoConfigureCudaPool {

}
