package io.cudapool.driver.simulated;

import java.lang.reflect.InvocationHandler;
import java.lang.reflect.InvocationTargetException;
import java.lang.reflect.Method;
import java.lang.reflect.Proxy;
import java.util.HashMap;
import java.util.Map;
import java.util.Objects;
import java.util.Set;
import java.util.TreeSet;
import java.util.concurrent.locks.ReentrantLock;

import io.cudapool.driver.DriverCalls;
import org.jspecify.annotations.Nullable;

/**
 * What every driver call passes through: it takes the driver's one lock, counts the call
 * and fails it, before it has any effect, when a fault is due.
 */
final class CallGate implements InvocationHandler {

	/** The calls that undo a thread's binding, which no caller could recover from. */
	private static final Set<String> THREAD_STATE = Set.of("currentContext", "setCurrentContext",
			"exchangeCaptureMode");

	private final ReentrantLock lock;

	private final DriverCalls target;

	private final Map<String, Tally> byName = new HashMap<>();

	private final Tally fallible = new Tally();

	private long total;

	CallGate(ReentrantLock lock, DriverCalls target) {
		this.lock = lock;
		this.target = target;
		for (Method method : DriverCalls.class.getMethods()) {
			this.byName.put(method.getName(), new Tally());
		}
		// Properties of the driver, not calls to it.
		this.byName.remove("wordsFor");
		this.byName.remove("sockets");
		this.byName.remove("runsUnattended");
	}

	DriverCalls proxy() {
		return (DriverCalls) Proxy.newProxyInstance(DriverCalls.class.getClassLoader(),
				new Class<?>[] { DriverCalls.class }, this);
	}

	@Override
	public @Nullable Object invoke(Object proxy, Method method, Object @Nullable [] arguments) throws Throwable {
		String name = method.getName();
		if (name.equals("equals") && arguments != null) {
			return proxy == arguments[0];
		}
		this.lock.lock();
		try {
			admit(name);
			return method.invoke(this.target, arguments);
		}
		catch (InvocationTargetException ex) {
			Throwable cause = Objects.requireNonNull(ex.getCause());
			throw (cause instanceof Refusal refusal) ? refusal.from(name) : cause;
		}
		finally {
			this.lock.unlock();
		}
	}

	private void admit(String name) {
		Tally tally = this.byName.get(name);
		if (tally == null) {
			return;
		}
		this.total++;
		int named = tally.next();
		int numbered = THREAD_STATE.contains(name) ? 0 : this.fallible.next();
		if (named != 0 || numbered != 0) {
			throw new Refusal((named != 0) ? named : numbered, "injected fault").from(name);
		}
	}

	void failNext(String call, int skip, int code) {
		tally(call).fail(skip + 1L, code);
	}

	void failCall(long nth, int code) {
		this.fallible.fail(nth, code);
	}

	void clearFaults() {
		this.fallible.faults.clear();
		this.byName.values().forEach((tally) -> tally.faults.clear());
	}

	long count() {
		return this.total;
	}

	long count(String call) {
		return tally(call).count;
	}

	private Tally tally(String call) {
		Tally tally = this.byName.get(call);
		if (tally == null) {
			throw new IllegalArgumentException(
					"There is no driver call '" + call + "'. Use one of " + new TreeSet<>(this.byName.keySet()) + ".");
		}
		return tally;
	}

	/** A count of calls, and the codes that later ones will fail with. */
	private static final class Tally {

		private final Map<Long, Integer> faults = new HashMap<>();

		private long count;

		int next() {
			this.count++;
			Integer code = this.faults.isEmpty() ? null : this.faults.remove(this.count);
			return (code != null) ? code : 0;
		}

		void fail(long nth, int code) {
			if (nth < 1 || code < 1) {
				throw new IllegalArgumentException("A fault needs a call that is still to come and a positive error"
						+ " code, but got call " + nth + " from now and code " + code + ".");
			}
			long due = this.count + nth;
			while (this.faults.putIfAbsent(due, code) != null) {
				due++;
			}
		}

	}

}
