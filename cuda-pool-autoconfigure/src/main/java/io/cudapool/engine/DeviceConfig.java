package io.cudapool.engine;

import java.time.Duration;
import java.util.Map;
import java.util.function.BiFunction;
import java.util.function.Function;

import io.cudapool.driver.DeviceContext;
import io.cudapool.driver.DeviceInfo;
import io.cudapool.engine.memory.LeakTracker;
import io.cudapool.error.Internal;
import io.cudapool.heap.Placement;
import io.cudapool.order.Events;
import org.jspecify.annotations.Nullable;

/**
 * One device's settings, checked and in bytes.
 *
 * @param peerFlags the access flags of the other devices that have any
 * @param placement makes the allocator
 * @param fallback makes the one to use if that gets no addresses, or is null
 */
@Internal
public record DeviceConfig(DeviceInfo info, long limit, long initialSize, long releaseThreshold, long minFree,
		Duration idleTrim, Duration acquireTimeout, int maxWaiters, boolean zeroOnReuse, boolean shareable,
		Map<Integer, Integer> peerFlags, LeakTracker.Mode leakDetection, Duration leakThreshold,
		BiFunction<DeviceContext, Events, Placement> placement, @Nullable Function<DeviceContext, Placement> fallback) {

}
