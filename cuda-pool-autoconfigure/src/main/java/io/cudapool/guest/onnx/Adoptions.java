package io.cudapool.guest.onnx;

import java.io.File;
import java.lang.System.Logger.Level;
import java.nio.ByteBuffer;
import java.nio.charset.StandardCharsets;
import java.util.Deque;
import java.util.Map;
import java.util.Objects;
import java.util.concurrent.Callable;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.ConcurrentLinkedDeque;
import java.util.function.Supplier;

import ai.onnxruntime.OrtEnvironment;
import ai.onnxruntime.OrtException;
import ai.onnxruntime.OrtProvider;
import io.cudapool.driver.VirtualThreads;
import io.cudapool.engine.base.Log;
import io.cudapool.engine.base.Observed;
import io.cudapool.guest.OrtTable;
import io.cudapool.guest.OrtTable.Setting;
import org.jspecify.annotations.Nullable;

/**
 * Hears of every session of the process, and decides which become models.
 * <p>
 * Its methods run under a native frame, where a virtual thread cannot give up its
 * carrier. What it waits for there may be a lock or memory that an unmounted virtual
 * thread has, and with every carrier taken all would stop. So a platform thread takes the
 * locks for it, the scheduler is asked for a spare carrier meanwhile, and since those run
 * out, virtual threads {@linkplain VirtualThreads#staysMounted stay mounted} at the
 * lanes' locks.
 */
final class Adoptions implements OrtTable.Listener {

	static final Adoptions ALL = new Adoptions();

	/**
	 * Not the pools' {@code PlatformThreads}, whose executor has a lock that an unmounted
	 * virtual thread may be next in line for.
	 */
	private static final LaneThreads PLATFORM = new LaneThreads(false);

	final Deque<Adoption> open = new ConcurrentLinkedDeque<>();

	/** Set during {@link ModelSpec#adopt}. */
	@SuppressWarnings("ThreadLocalUsage")
	private final ThreadLocal<@Nullable ModelSpec> explicit = new ThreadLocal<>();

	private final Map<Long, OwnerOptions> options = new ConcurrentHashMap<>();

	private final Map<Long, AdoptedSession> sessions = new ConcurrentHashMap<>();

	private Adoptions() {
	}

	/** Lets a session ask for CUDA beside the simulator, even in a build for the CPU. */
	static void expectCuda(NativeRuntime runtime) {
		if (runtime.hasBridge() && !OrtEnvironment.getAvailableProviders().contains(OrtProvider.CUDA)) {
			runtime.binding.skipUnpackingCuda();
		}
	}

	<T extends @Nullable Object> T during(ModelSpec spec, Callable<T> code) throws Exception {
		expectCuda(NativeRuntime.get());
		ModelSpec outer = this.explicit.get();
		this.explicit.set(spec);
		try {
			return code.call();
		}
		finally {
			this.explicit.set(outer);
		}
	}

	@Override
	public boolean set(long handle, Setting setting, int number, String text) {
		if (setting == Setting.CUDA && number < 0) {
			ModelSpec spec = this.explicit.get();
			Adoption adoption = this.open.peekLast();
			OnnxModels models = (spec != null) ? spec.models() : (adoption != null) ? adoption.models() : null;
			return models == null || !models.isOnCpu();
		}
		switch (setting) {
			case CREATED -> this.options.put(handle, OwnerOptions.fresh(handle));
			case RELEASED -> this.options.remove(handle);
			default -> this.options.computeIfPresent(handle, (key, before) -> before.with(setting, number, text));
		}
		return true;
	}

	@Override
	public long create(boolean isName, ByteBuffer model, long handle) {
		Adoption adoption = this.open.peekLast();
		ModelSpec chosen = this.explicit.get();
		OwnerOptions owner = this.options.get(handle);
		if (chosen == null && (adoption == null || (owner != null && !adoption.wants(owner)))) {
			return 0;
		}
		String file = isName ? StandardCharsets.UTF_8.decode(model).toString() : null;
		ModelSpec spec = (chosen != null) ? chosen : Objects.requireNonNull(adoption)
			.specFor(adoption
				.nameOr((file != null && !new File(file).getName().isBlank()) ? new File(file).getName() : "session"));
		if (spec == null) {
			return 0;
		}
		if (owner == null) {
			AdoptedSession.leaveAlone(spec.name(), "its options are older than the pool");
			return 0;
		}
		return onPlatform(() -> {
			AdoptedSession session = AdoptedSession.adopt(spec, owner, file, model);
			if (session == null) {
				return 0L;
			}
			this.sessions.put(session.handle, session);
			OrtTable.adopt(session.handle);
			return session.handle;
		});
	}

	/**
	 * The options with which a session whose model has closed is adopted again, if it is.
	 */
	@Nullable ModelSpec successor(String name, OwnerOptions owner) {
		Adoption adoption = this.open.peekLast();
		try {
			return (adoption != null && adoption.wants(owner)) ? adoption.specFor(name) : null;
		}
		catch (RuntimeException ex) {
			Log.at(Level.DEBUG, "The pools that adopt have no models, as when they are closing", ex);
			return null;
		}
	}

	@Override
	public long run(long handle, OrtTable.Run run) throws OrtException {
		AdoptedSession session = Objects.requireNonNull(this.sessions.get(handle));
		return VirtualThreads.isCurrent() ? whilePinned(() -> session.run(run, PLATFORM::runAndWait))
				: session.run(run, Runnable::run);
	}

	@Override
	public void release(long handle) {
		AdoptedSession session = Objects.requireNonNull(this.sessions.remove(handle));
		onPlatform(() -> {
			session.close();
			return true;
		});
	}

	private static <T> T onPlatform(Supplier<T> step) {
		return VirtualThreads.isCurrent() ? whilePinned(() -> PLATFORM.call(step)) : step.get();
	}

	/** Has a virtual thread wait. The thread that it waits for may need a carrier. */
	private static <T, E extends Exception> T whilePinned(Observed.Body<T, E> wait) throws E {
		VirtualThreads.stayMounted(Adoptions::nap);
		long spare = OrtTable.beginBlocking();
		try {
			return wait.call();
		}
		finally {
			OrtTable.endBlocking(spare);
		}
	}

	/** The thread that this one waits for may need a carrier. */
	private static void nap() {
		long spare = OrtTable.beginBlocking();
		try {
			OrtTable.nap();
		}
		finally {
			OrtTable.endBlocking(spare);
		}
	}

}
