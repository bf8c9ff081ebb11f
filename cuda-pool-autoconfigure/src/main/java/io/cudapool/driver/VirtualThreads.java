package io.cudapool.driver;

import java.lang.invoke.MethodHandle;
import java.lang.invoke.MethodHandles;
import java.lang.invoke.MethodType;
import java.util.concurrent.locks.LockSupport;

import io.cudapool.error.Internal;
import org.jspecify.annotations.Nullable;

/**
 * Recognises virtual threads from code that is compiled for Java 17, and says how they
 * wait for a lock.
 *
 * @hidden
 */
@Internal
public final class VirtualThreads {

	private static final MethodHandle IS_VIRTUAL = findIsVirtual();

	/** After this long, the lock's holder may be the one that needs the carrier. */
	private static final long MOUNTED_NANOS = 20_000_000;

	private static volatile @Nullable Runnable nap;

	private VirtualThreads() {
	}

	public static boolean isCurrent() {
		try {
			return (boolean) IS_VIRTUAL.invokeExact(Thread.currentThread());
		}
		catch (Throwable ex) {
			throw Cleanup.unchecked(ex);
		}
	}

	/**
	 * Says that virtual threads may from now on pin every carrier while they wait for the
	 * pool. One that unmounted with a lock of the pool might then never run again.
	 * @param sleep a short one that keeps the carrier
	 */
	public static void stayMounted(Runnable sleep) {
		if (nap == null) {
			nap = sleep;
		}
	}

	/** Whether this thread must poll for a lock with {@link #pause}, and not queue. */
	public static boolean staysMounted() {
		return nap != null && isCurrent();
	}

	/**
	 * Pauses between two tries for a lock, even if the thread is interrupted.
	 * @param start the {@link System#nanoTime} of the first try
	 */
	public static void pause(long start, long nanos) {
		Runnable sleep = nap;
		if (sleep != null && isCurrent() && System.nanoTime() - start < MOUNTED_NANOS) {
			sleep.run();
			return;
		}
		boolean interrupted = Thread.interrupted();
		LockSupport.parkNanos(nanos);
		if (interrupted) {
			Thread.currentThread().interrupt();
		}
	}

	private static MethodHandle findIsVirtual() {
		try {
			return MethodHandles.publicLookup()
				.findVirtual(Thread.class, "isVirtual", MethodType.methodType(boolean.class));
		}
		catch (ReflectiveOperationException ex) {
			return MethodHandles.dropArguments(MethodHandles.constant(boolean.class, false), 0, Thread.class);
		}
	}

}
