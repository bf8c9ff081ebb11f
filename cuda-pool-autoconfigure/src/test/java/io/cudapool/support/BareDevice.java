package io.cudapool.support;

import java.util.List;
import java.util.concurrent.CopyOnWriteArrayList;

import io.cudapool.driver.CudaDriver;
import io.cudapool.driver.DeviceContext;
import io.cudapool.driver.DriverCalls;
import io.cudapool.error.CudaDriverException;
import io.cudapool.order.Events;
import io.cudapool.order.Timeline;

/**
 * Device 0's context and events with no pool on top, for tests of the lower layers.
 */
public final class BareDevice {

	public final List<CudaDriverException> stickyErrors = new CopyOnWriteArrayList<>();

	public final DeviceContext context;

	public final Events events;

	public BareDevice(CudaDriver driver) {
		this.context = new DeviceContext(driver.calls(), driver.calls().devices().get(0), 0, this.stickyErrors::add);
		this.events = new Events(this.context);
		this.context.handle();
	}

	public Timeline newStream() {
		return new Timeline(this.events, this.context.call(DriverCalls::createStream), false);
	}

	/** Queues some work, and returns its stamp. */
	public long work(Timeline timeline) {
		this.context.run((driver) -> driver.fill(driver.allocate(4), (byte) 1, 4, timeline.stream()));
		return timeline.stamp();
	}

}
