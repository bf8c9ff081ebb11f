package io.cudapool;

import java.util.List;
import java.util.function.LongSupplier;

import io.cudapool.engine.Device;
import io.cudapool.engine.Engine;
import io.cudapool.engine.GuestAccess;
import io.cudapool.engine.WatcherAccess;
import io.cudapool.engine.memory.Span;
import io.cudapool.engine.stream.DeviceStream;
import io.cudapool.error.Internal;

/**
 * How the library's other packages reach what lies behind the API's types, which
 * therefore show none of it. Guests have {@link GuestAccess} and watchers have
 * {@link WatcherAccess}; neither may take a whole device or engine.
 *
 * @hidden
 */
@Internal
public final class Internals {

	private Internals() {
	}

	public static GuestAccess guests(DevicePool pool) {
		return pool.engine().guests;
	}

	public static WatcherAccess watchers(CudaPools pools) {
		return pools.engine().watchers;
	}

	public static WatcherAccess.OfDevice watchers(DevicePool pool) {
		return pool.engine().watchers;
	}

	/** Throws what {@link DevicePool#setLimit} would, and changes nothing. */
	public static void checkLimit(DevicePool pool, MemorySize limit) {
		pool.checkLimit(limit);
	}

	/**
	 * As {@link DevicePool#blocks()}, with an action for the moment at which the used
	 * blocks are those listed.
	 */
	public static List<BlockInfo> blocks(DevicePool pool, Runnable atLastMoment) {
		return BlockDescriber.list(pool.engine(), atLastMoment);
	}

	/** Has the pools leave their chores to the caller, on a clock of its own. */
	public static CudaPools.Builder manualClock(CudaPools.Builder builder, LongSupplier nanos) {
		return builder.manualClock(nanos);
	}

	public static Span span(DeviceBuffer buffer) {
		return buffer.span();
	}

	public static DeviceStream stream(CudaStream stream) {
		return stream.state;
	}

	public static Engine engine(CudaPools pools) {
		return pools.engine();
	}

	public static Device engine(DevicePool pool) {
		return pool.engine();
	}

	public static DeviceBuffer buffer(CudaStream home, Span span) {
		return new DeviceBuffer(home, span);
	}

}
