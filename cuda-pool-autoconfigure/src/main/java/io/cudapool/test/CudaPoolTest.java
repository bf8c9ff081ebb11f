package io.cudapool.test;

import java.lang.annotation.Documented;
import java.lang.annotation.ElementType;
import java.lang.annotation.Inherited;
import java.lang.annotation.Retention;
import java.lang.annotation.RetentionPolicy;
import java.lang.annotation.Target;

import org.springframework.boot.autoconfigure.ImportAutoConfiguration;
import org.springframework.boot.test.context.SpringBootTest;
import org.springframework.boot.test.context.SpringBootTest.WebEnvironment;
import org.springframework.core.annotation.AliasFor;

/**
 * A test slice with the pools alone, as {@link AutoConfigureCudaPool} sets them up. Other
 * auto-configuration and component scanning are off, so name the beans under test with
 * {@code @Import}. With ONNX Runtime on the class path it has the {@code OnnxModels}
 * bean.
 */
@Target(ElementType.TYPE)
@Retention(RetentionPolicy.RUNTIME)
@Documented
@Inherited
@SpringBootTest(webEnvironment = WebEnvironment.NONE)
@AutoConfigureCudaPool
@ImportAutoConfiguration(SliceModelsAutoConfiguration.class)
public @interface CudaPoolTest {

	/** Properties in the form {@code key=value}, on top of the application's. */
	@AliasFor(annotation = SpringBootTest.class)
	String[] properties() default {};

	/**
	 * The classes to load in place of the application's {@code @SpringBootConfiguration}.
	 */
	@AliasFor(annotation = SpringBootTest.class)
	Class<?>[] classes() default {};

}
