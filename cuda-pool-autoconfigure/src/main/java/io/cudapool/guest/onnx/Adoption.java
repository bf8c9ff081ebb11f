package io.cudapool.guest.onnx;

import java.lang.System.Logger.Level;
import java.util.Objects;
import java.util.function.Supplier;

import io.cudapool.engine.base.Log;
import io.cudapool.error.Internal;
import org.jspecify.annotations.Nullable;

/**
 * While this is open, sessions that anybody creates become models of some pools. Of
 * several that are open, as with cached test contexts, the latest decides.
 *
 * @hidden
 */
@Internal
public final class Adoption implements AutoCloseable {

	private final boolean all;

	private final Supplier<@Nullable OnnxModels> models;

	private final Supplier<@Nullable String> name;

	private Adoption(boolean all, Supplier<@Nullable OnnxModels> models, Supplier<@Nullable String> name) {
		this.all = all;
		this.models = models;
		this.name = name;
	}

	/**
	 * Starts adopting. Both suppliers are asked on the thread that creates a session.
	 * @param all whether sessions that do not ask for CUDA are adopted too
	 * @param models gives null while there are none yet, and the session is then left
	 * alone
	 * @param name gives the model's name, or null to have it named after its file
	 */
	public static Adoption start(boolean all, Supplier<@Nullable OnnxModels> models, Supplier<@Nullable String> name) {
		NativeRuntime runtime = NativeRuntime.get();
		if (runtime.noBridge != null) {
			Log.at(Level.WARNING, "No session is adopted on this host: " + runtime.noBridge.problem());
		}
		Adoptions.expectCuda(runtime);
		Adoption adoption = new Adoption(all, models, name);
		Adoptions.ALL.open.add(adoption);
		return adoption;
	}

	boolean wants(OwnerOptions options) {
		return this.all || options.hasCuda();
	}

	@Nullable OnnxModels models() {
		return this.models.get();
	}

	/** The options for a session, or null, with a warning, if it is too early for it. */
	@Nullable ModelSpec specFor(String session) {
		OnnxModels found = models();
		if (found == null) {
			AdoptedSession.leaveAlone(session, "it is created before the pools and their models are ready. Have the"
					+ " CudaPools and OnnxModels beans not depend on its owner, or create it on first use.");
			return null;
		}
		return found.model(session);
	}

	String nameOr(String fallback) {
		return Objects.requireNonNullElse(this.name.get(), fallback);
	}

	/** The sessions that it has adopted stay so. */
	@Override
	public void close() {
		Adoptions.ALL.open.remove(this);
	}

}
