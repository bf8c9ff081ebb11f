package io.cudapool.driver.simulated;

import java.util.HashMap;
import java.util.List;
import java.util.Map;

import io.cudapool.driver.Cuda;
import io.cudapool.driver.DeviceInfo;
import org.jspecify.annotations.Nullable;

/** The devices, their live contexts and each thread's current one. */
final class Contexts {

	private static final long FIRST_HANDLE = 0x1000_0000_0000L;

	private final List<Device> devices;

	private final Map<Long, Context> live = new HashMap<>();

	@SuppressWarnings("ThreadLocalUsage") // Each driver instance is a machine of its own.
	private final ThreadLocal<Long> current = new ThreadLocal<>();

	private long nextHandle;

	private long lastStreamId;

	Contexts(List<DeviceInfo> devices) {
		this.devices = devices.stream().map(Device::new).toList();
		this.nextHandle = FIRST_HANDLE + devices.size();
	}

	List<Device> devices() {
		return this.devices;
	}

	Device device(int id) {
		if (id < 0 || id >= this.devices.size()) {
			throw new Refusal(Cuda.ERROR_INVALID_DEVICE, "there is no device " + id);
		}
		return this.devices.get(id);
	}

	long nextStreamId() {
		return ++this.lastStreamId;
	}

	@Nullable Context primary(int device) {
		return this.live.get(FIRST_HANDLE + device(device).id);
	}

	long retainPrimary(int device) {
		Context context = primary(device);
		if (context == null) {
			context = open(FIRST_HANDLE + device, device(device));
		}
		context.retained++;
		return context.handle;
	}

	long create(int device) {
		device(device).checkHealthy();
		return open(this.nextHandle++, device(device)).handle;
	}

	private Context open(long handle, Device device) {
		Context context = new Context(handle, device, nextStreamId());
		this.live.put(handle, context);
		device.everHadContext = true;
		return context;
	}

	/** A context that {@link #create} made. */
	Context created(long handle) {
		return Refusal.found((handle >= FIRST_HANDLE + this.devices.size()) ? this.live.get(handle) : null,
				Cuda.ERROR_INVALID_CONTEXT, "not a live context from createContext");
	}

	void remove(Context context) {
		this.live.remove(context.handle, context);
	}

	List<Context> live() {
		return List.copyOf(this.live.values());
	}

	long currentHandle() {
		Long handle = this.current.get();
		if (handle == null) {
			this.current.remove();
			return 0;
		}
		return handle;
	}

	void setCurrent(long handle) {
		if (handle == 0) {
			this.current.remove();
		}
		else if (handle >= FIRST_HANDLE && handle < this.nextHandle) {
			this.current.set(handle);
		}
		else {
			throw new Refusal(Cuda.ERROR_INVALID_CONTEXT, "not a context");
		}
	}

	/** The thread's context, which must be live and healthy. */
	Context current() {
		long handle = currentHandle();
		if (handle == 0) {
			throw new Refusal(Cuda.ERROR_INVALID_CONTEXT, "this thread has no current context");
		}
		Context context = Refusal.found(this.live.get(handle), Refusal.CONTEXT_DESTROYED,
				"this thread's context has been destroyed");
		context.device.checkHealthy();
		return context;
	}

}
