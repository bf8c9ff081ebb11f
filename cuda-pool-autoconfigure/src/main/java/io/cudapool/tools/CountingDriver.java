package io.cudapool.tools;

import java.lang.reflect.InvocationTargetException;
import java.lang.reflect.Proxy;
import java.util.concurrent.atomic.LongAdder;

import io.cudapool.driver.CudaDriver;
import io.cudapool.driver.DriverCalls;

/**
 * Counts the calls to another driver.
 */
final class CountingDriver implements CudaDriver {

	private final LongAdder count = new LongAdder();

	private final String name;

	private final DriverCalls calls;

	CountingDriver(CudaDriver driver) {
		DriverCalls target = driver.calls();
		LongAdder counter = this.count;
		this.name = driver.name();
		this.calls = (DriverCalls) Proxy.newProxyInstance(DriverCalls.class.getClassLoader(),
				new Class<?>[] { DriverCalls.class }, (proxy, method, arguments) -> {
					counter.increment();
					try {
						return method.invoke(target, arguments);
					}
					catch (InvocationTargetException ex) {
						throw (ex.getCause() != null) ? ex.getCause() : ex;
					}
				});
	}

	@Override
	public String name() {
		return this.name;
	}

	@Override
	public DriverCalls calls() {
		return this.calls;
	}

	long count() {
		return this.count.sum();
	}

}
