package io.cudapool.support;

import java.lang.reflect.InvocationTargetException;
import java.lang.reflect.Method;
import java.lang.reflect.Proxy;
import java.util.function.Predicate;

import io.cudapool.driver.CudaDriver;
import io.cudapool.driver.DriverCalls;
import io.cudapool.driver.simulated.SimulatedDriver;

/**
 * A driver that shows each call's name to a filter first, and skips those that it
 * rejects. Only calls without a result can be skipped.
 */
public record DriverProxy(String name, DriverCalls calls) implements CudaDriver {

	/**
	 * A simulator that the pool waits for as it does for a real GPU: by polling events.
	 */
	public static CudaDriver unattended(SimulatedDriver driver) {
		return new DriverProxy(driver.name(),
				(DriverCalls) Proxy.newProxyInstance(DriverCalls.class.getClassLoader(),
						new Class<?>[] { DriverCalls.class },
						(proxy, method, arguments) -> method.getName().equals("runsUnattended") ? Boolean.TRUE
								: invoke(driver, method, arguments)));
	}

	public static CudaDriver filtering(CudaDriver driver, Predicate<String> filter) {
		return new DriverProxy(driver.name(), (DriverCalls) Proxy.newProxyInstance(DriverCalls.class.getClassLoader(),
				new Class<?>[] { DriverCalls.class }, (proxy, method, arguments) -> filter.test(method.getName())
						? invoke(driver, method, arguments) : null));
	}

	/** A driver that returns true, unasked, for the queries that a test picks by name. */
	public static CudaDriver affirming(CudaDriver driver, Predicate<String> picked) {
		return new DriverProxy(driver.name(), (DriverCalls) Proxy.newProxyInstance(DriverCalls.class.getClassLoader(),
				new Class<?>[] { DriverCalls.class }, (proxy, method, arguments) -> picked.test(method.getName())
						? Boolean.TRUE : invoke(driver, method, arguments)));
	}

	private static Object invoke(CudaDriver driver, Method method, Object[] arguments) throws Throwable {
		try {
			return method.invoke(driver.calls(), arguments);
		}
		catch (InvocationTargetException ex) {
			throw ex.getCause();
		}
	}

}
