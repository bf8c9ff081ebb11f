package io.cudapool.guest.onnx;

import java.lang.System.Logger.Level;
import java.nio.ByteBuffer;
import java.util.HashMap;
import java.util.Map;
import java.util.Objects;
import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;
import java.util.function.LongSupplier;
import java.util.stream.Collectors;
import java.util.zip.CRC32C;

import io.cudapool.DeviceBuffer;
import io.cudapool.driver.jcuda.HostMemory;
import io.cudapool.engine.Scope;
import io.cudapool.engine.admission.Account;
import io.cudapool.engine.base.Log;
import io.cudapool.engine.base.Text;
import io.cudapool.engine.memory.Span;
import io.cudapool.engine.memory.StreamWork;
import io.cudapool.engine.spill.Group;
import io.cudapool.engine.spill.Groups;

/**
 * The spill group of a spillable model: what its creation leaves allocated.
 * <p>
 * ONNX Runtime does not say which of that it will write to later, so this looks. Each
 * piece is handed out filled with a pattern, and one that creation leaves so is an
 * operator's state, for which the model is refused. The first run must then leave every
 * piece as it was, and only after that is the group marked unchanging. Tiny pieces stay
 * outside the group: the attention operators keep a cache in such, which a run fills.
 * <p>
 * The thread that loads the model, and then whichever has its turn, is the only one to
 * call this, except for {@link #forget}.
 */
final class Weights {

	private static final long LARGEST_OUTSIDE = 1024;

	private static final byte UNWRITTEN = (byte) 0xA5;

	private static final int CHUNK = 4 << 20;

	final Group group;

	private final Home home;

	private final LongSupplier resident = this::residentBytes;

	private final Set<Piece> pieces = ConcurrentHashMap.newKeySet();

	/** Of each piece after creation, until the first run has ended. */
	private final Map<Piece, Long> checksums = new HashMap<>();

	private boolean verified;

	Weights(Home home) {
		this.home = home;
		Groups groups = home.pool().engine().groups;
		Account account = home.account();
		// Models may share a name, and groups may not.
		synchronized (groups) {
			Set<String> taken = groups.figures().stream().map(Groups.Figures::name).collect(Collectors.toSet());
			String name = home.usage().name;
			for (int number = 2; taken.contains(name); number++) {
				name = home.usage().name + " (" + number + ")";
			}
			this.group = groups.create(name, account);
		}
		home.usage().groups.add(this.resident);
	}

	private long residentBytes() {
		return this.group.isResident() ? this.group.size() : 0;
	}

	boolean takes(long bytes) {
		return bytes > LARGEST_OUTSIDE;
	}

	Span allocate(Scope scope, long bytes) {
		return this.home.pool().engine().scopes.asOpenerOf(scope, () -> this.group.allocate(scope.stream, bytes));
	}

	/** Takes note of a new piece, and queues its pattern. */
	void add(Piece piece) {
		if (piece.onHost()) {
			HostMemory.fill(piece.address(), piece.span().size(), UNWRITTEN);
		}
		else {
			try (StreamWork work = new StreamWork(piece.span().home())) {
				long address = work.useAlone(piece.span());
				work.run((driver) -> driver.fill(address, UNWRITTEN, piece.span().size(), work.handle()));
			}
		}
		this.pieces.add(piece);
	}

	void forget(Piece piece) {
		this.pieces.remove(piece);
	}

	/** Looks at what creation has left. The caller holds the group. */
	void afterCreation() {
		ByteBuffer chunk = ByteBuffer.allocate(CHUNK);
		for (Piece piece : this.pieces) {
			Contents contents = read(piece, chunk);
			if (!contents.written) {
				throw new IllegalArgumentException("The model " + Text.quote(this.home.usage().name)
						+ " cannot be spillable: creating it left " + Text.bytes(piece.span().size())
						+ " unwritten, which its runs would change. Leave the option out.");
			}
			this.checksums.put(piece, contents.checksum);
		}
	}

	/** Called after each run that gave a result. The caller holds the group. */
	void afterRun() {
		if (!this.verified) {
			ByteBuffer chunk = ByteBuffer.allocate(CHUNK);
			if (this.pieces.stream()
				.allMatch((piece) -> Objects.equals(this.checksums.get(piece), read(piece, chunk).checksum))) {
				this.group.markUnchanging();
			}
			else {
				Log.at(Level.WARNING, "A run of the model " + Text.quote(this.home.usage().name)
						+ " has changed its weights, so they are copied to the host each time that it spills.");
			}
			this.checksums.clear();
			this.verified = true;
		}
	}

	private Contents read(Piece piece, ByteBuffer chunk) {
		CRC32C checksum = new CRC32C();
		boolean written = false;
		long size = piece.span().size();
		for (long offset = 0; offset < size; offset += CHUNK) {
			int length = (int) Math.min(CHUNK, size - offset);
			chunk.clear().limit(length);
			if (piece.onHost()) {
				chunk.put(HostMemory.view(piece.address() + offset, length));
			}
			else {
				new DeviceBuffer(this.home.stream(), piece.span().slice(offset, length)).copyTo(chunk);
			}
			for (int i = 0; i < length && !written; i++) {
				written = chunk.get(i) != UNWRITTEN;
			}
			checksum.update(chunk.position(0));
		}
		return new Contents(checksum.getValue(), written);
	}

	void close() {
		this.home.usage().groups.remove(this.resident);
		this.group.close();
	}

	private record Contents(long checksum, boolean written) {

	}

}
