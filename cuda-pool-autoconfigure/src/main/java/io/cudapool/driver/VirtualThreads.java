package io.cudapool.driver;

import java.lang.reflect.Method;

import io.cudapool.error.Internal;
import org.jspecify.annotations.Nullable;

/**
 * Recognises virtual threads from code that is compiled for Java 17.
 *
 * @hidden
 */
@Internal
public final class VirtualThreads {

	private static final @Nullable Method IS_VIRTUAL = findIsVirtual();

	private VirtualThreads() {
	}

	public static boolean isCurrent() {
		try {
			return IS_VIRTUAL != null && (Boolean) IS_VIRTUAL.invoke(Thread.currentThread());
		}
		catch (ReflectiveOperationException ex) {
			return false;
		}
	}

	private static @Nullable Method findIsVirtual() {
		try {
			return Thread.class.getMethod("isVirtual");
		}
		catch (NoSuchMethodException ex) {
			return null;
		}
	}

}
