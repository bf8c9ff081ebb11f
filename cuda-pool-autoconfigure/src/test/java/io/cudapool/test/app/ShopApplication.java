package io.cudapool.test.app;

import org.springframework.boot.autoconfigure.SpringBootApplication;

/**
 * An application for the test annotations to find.
 */
@SpringBootApplication
class ShopApplication {

}
