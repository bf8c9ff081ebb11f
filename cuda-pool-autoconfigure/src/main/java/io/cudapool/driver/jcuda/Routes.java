package io.cudapool.driver.jcuda;

import java.lang.invoke.MethodHandle;
import java.lang.invoke.MethodHandles;
import java.lang.invoke.MethodType;
import java.util.Map;
import java.util.Objects;

import jcuda.driver.CUcontext;
import jcuda.driver.CUdeviceptr;
import jcuda.driver.CUevent;
import jcuda.driver.CUstream;
import jcuda.driver.JCudaDriver;

/**
 * Finds the cheapest way to a driver function: {@link Downcalls} where the JVM has them,
 * else JCuda's JNI for values and JNA for pointers to native memory. Every handle takes
 * primitives and returns the {@code CUresult}.
 * <p>
 * JCuda's public wrappers are skipped: once an application calls
 * {@code setExceptionsEnabled(true)}, those throw for every "not ready" and lose the
 * error code.
 */
final class Routes {

	private Routes() {
	}

	/** A function of JCuda's, with a {@code long} in place of each of its objects. */
	static MethodHandle byValue(String function, Class<?>... parameters) {
		MethodHandle route = jcuda(function, parameters);
		for (int i = 0; i < parameters.length; i++) {
			if (!parameters[i].isPrimitive()) {
				route = MethodHandles.filterArguments(route, i, wrapper(parameters[i]));
			}
		}
		return preferDowncall(function, route);
	}

	/** A function of {@link LibCuda}'s. */
	static MethodHandle byAddress(String function, Class<?>... parameters) {
		return preferDowncall(function, find(LibCuda.class, function, MethodType.methodType(int.class, parameters)));
	}

	/** JCuda's native method as it is. */
	static MethodHandle jcuda(String function, Class<?>... parameters) {
		return find(JCudaDriver.class, function + "Native", MethodType.methodType(int.class, parameters));
	}

	private static MethodHandle preferDowncall(String function, MethodHandle otherwise) {
		MethodHandle downcall = Downcalls.find(function, otherwise.type());
		return (downcall != null) ? downcall : otherwise;
	}

	private static MethodHandle wrapper(Class<?> type) {
		String name = Map
			.of(CUcontext.class, "toContext", CUstream.class, "toStream", CUevent.class, "toEvent", CUdeviceptr.class,
					"toDevicePointer")
			.get(type);
		return find(JCudaHandles.class, Objects.requireNonNull(name), MethodType.methodType(type, long.class));
	}

	private static MethodHandle find(Class<?> owner, String name, MethodType type) {
		try {
			return MethodHandles.privateLookupIn(owner, MethodHandles.lookup()).findStatic(owner, name, type);
		}
		catch (ReflectiveOperationException ex) {
			throw new LinkageError(owner.getName() + " lacks " + name + ". Use JCuda 12.", ex);
		}
	}

}
