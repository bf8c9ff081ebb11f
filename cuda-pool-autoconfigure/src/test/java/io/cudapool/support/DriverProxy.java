package io.cudapool.support;

import java.lang.reflect.InvocationTargetException;
import java.lang.reflect.Proxy;
import java.util.function.Predicate;

import io.cudapool.driver.CudaDriver;
import io.cudapool.driver.DriverCalls;

/**
 * A driver that shows each call's name to a filter first, and skips those that it
 * rejects. Only calls without a result can be skipped.
 */
public record DriverProxy(String name, DriverCalls calls) implements CudaDriver {

	public static CudaDriver filtering(CudaDriver driver, Predicate<String> filter) {
		return new DriverProxy(driver.name(), (DriverCalls) Proxy.newProxyInstance(DriverCalls.class.getClassLoader(),
				new Class<?>[] { DriverCalls.class }, (proxy, method, arguments) -> {
					try {
						return filter.test(method.getName()) ? method.invoke(driver.calls(), arguments) : null;
					}
					catch (InvocationTargetException ex) {
						throw ex.getCause();
					}
				}));
	}

}
