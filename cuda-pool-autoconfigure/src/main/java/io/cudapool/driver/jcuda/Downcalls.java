package io.cudapool.driver.jcuda;

import java.lang.invoke.MethodHandle;
import java.lang.invoke.MethodType;
import java.lang.reflect.Array;
import java.util.Locale;

import com.sun.jna.Pointer;
import org.jspecify.annotations.Nullable;

/**
 * Binds the driver's functions through {@code java.lang.foreign}, the cheapest route on
 * the JVMs that have it. It is reached by reflection, since the library runs on Java 17.
 */
final class Downcalls {

	private static final int FIRST_JAVA_VERSION = 22;

	private Downcalls() {
	}

	/**
	 * A handle for a function that takes primitives and returns a {@code CUresult}, or
	 * null where the JVM lacks the API or denies it to this library.
	 */
	static @Nullable MethodHandle find(String function, MethodType type) {
		if (Runtime.version().feature() < FIRST_JAVA_VERSION) {
			return null;
		}
		try {
			return link(Pointer.nativeValue(LocalMachine.openDriverLibrary().getFunction(function)), type);
		}
		catch (ReflectiveOperationException ex) {
			return null;
		}
	}

	private static MethodHandle link(long address, MethodType type) throws ReflectiveOperationException {
		Class<?> linker = foreign("Linker");
		Class<?> segment = foreign("MemorySegment");
		Class<?> layout = foreign("MemoryLayout");
		Class<?> descriptor = foreign("FunctionDescriptor");
		Object parameters = Array.newInstance(layout, type.parameterCount());
		for (int i = 0; i < type.parameterCount(); i++) {
			Array.set(parameters, i, layoutOf(type.parameterType(i)));
		}
		Object signature = descriptor.getMethod("of", layout, parameters.getClass())
			.invoke(null, layoutOf(type.returnType()), parameters);
		// Not "critical": any of the functions may block.
		Object options = Array.newInstance(foreign("Linker$Option"), 0);
		return (MethodHandle) linker.getMethod("downcallHandle", segment, descriptor, options.getClass())
			.invoke(linker.getMethod("nativeLinker").invoke(null),
					segment.getMethod("ofAddress", long.class).invoke(null, address), signature, options);
	}

	private static Object layoutOf(Class<?> primitive) throws ReflectiveOperationException {
		return foreign("ValueLayout").getField("JAVA_" + primitive.getName().toUpperCase(Locale.ROOT)).get(null);
	}

	private static Class<?> foreign(String name) throws ClassNotFoundException {
		return Class.forName("java.lang.foreign." + name);
	}

}
