package io.cudapool;

import io.cudapool.engine.admission.Account;
import io.cudapool.engine.memory.Leak;
import io.cudapool.engine.memory.Span;
import io.cudapool.error.Internal;

/**
 * Gives a guest's calls the safeguards that the API's own calls have.
 *
 * @hidden
 */
@Internal
public final class GuestCalls {

	private GuestCalls() {
	}

	/**
	 * Takes a place among an account's asynchronous calls until the result is run, or
	 * throws if there are too many.
	 */
	public static Runnable admitAsync(DevicePool pool, Account account) {
		return pool.engine().waiting.admitAsync(account);
	}

	/** The user's buffer for a block of the default stream, watched for leaks. */
	public static DeviceBuffer handOut(DevicePool pool, Span span) {
		DeviceBuffer buffer = new DeviceBuffer(pool.defaultStream(), span);
		pool.engine().leaks.consider(span, Leak.DEVICE, buffer, null, null);
		span.block().allowFreeByAddress();
		return buffer;
	}

}
