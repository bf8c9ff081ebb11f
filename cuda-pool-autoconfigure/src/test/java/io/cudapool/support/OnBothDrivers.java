package io.cudapool.support;

import java.lang.annotation.ElementType;
import java.lang.annotation.Retention;
import java.lang.annotation.RetentionPolicy;
import java.lang.annotation.Target;

import org.junit.jupiter.api.Tag;
import org.junit.jupiter.api.TestTemplate;
import org.junit.jupiter.api.extension.ExtendWith;

/**
 * Runs a test on a fresh simulated driver, which must end with no violations, and on the
 * real one. The test and its {@code @BeforeEach} and {@code @AfterEach} methods may take
 * a {@code CudaDriver}. A test that takes an enum runs for each of its constants. Without
 * a GPU the real run is skipped, or fails if the system property
 * {@code cudapool.requireGpu} is true.
 */
@Target(ElementType.METHOD)
@Retention(RetentionPolicy.RUNTIME)
@TestTemplate
@Tag("gpu")
@ExtendWith(DriverExtension.class)
public @interface OnBothDrivers {

}
