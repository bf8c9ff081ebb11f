package io.cudapool.bench;

import java.io.IOException;
import java.nio.file.Path;
import java.time.Duration;
import java.util.Map;
import java.util.Optional;
import java.util.concurrent.ConcurrentHashMap;
import java.util.regex.Matcher;
import java.util.regex.Pattern;
import java.util.stream.Collectors;
import java.util.stream.Stream;

import io.cudapool.support.Rig;

/**
 * Drives the native program of the folder native. Without one, and where it fails, every
 * figure is NaN.
 */
final class Peers implements AutoCloseable {

	static final Peer TORCH = new Peer("PyTorch", "torch", false);

	static final Peer EXPANDABLE = new Peer("PyTorch expandable", "torch", true);

	static final Peer DRIVER_POOL = new Peer("Driver pool", "driver-pool", false);

	static final Peer CEILING = new Peer("Buffers allocated in advance", "ceiling", false);

	private static final Duration ANSWER_TIMEOUT = Duration.ofSeconds(20);

	/** A peer that has failed so often is not started again. */
	private static final int MOST_FAILURES = 3;

	private static final Output NOTHING = new Output("");

	private final Path program;

	private final Map<Peer, PeerProcess> serving = new ConcurrentHashMap<>();

	private final Map<Peer, Integer> failures = new ConcurrentHashMap<>();

	Peers(Path program) {
		this.program = program;
	}

	/** Starts these peers' processes side by side, and waits until they idle. */
	void start(Peer... peers) {
		Rig.inThreads(peers.length, (i) -> serving(peers[i]));
	}

	/** Measures in the peer's process, which lasts, since CUDA is slow to start. */
	Output ask(Peer peer, Object... words) {
		PeerProcess process = serving(peer);
		if (process == null) {
			return NOTHING;
		}
		String line = Stream.of(words).map(String::valueOf).collect(Collectors.joining("\t"));
		try {
			process.send(line);
			return new Output(process.receive(ANSWER_TIMEOUT));
		}
		catch (IOException ex) {
			return dropped(peer, line, ex);
		}
	}

	private PeerProcess serving(Peer peer) {
		if (this.program != null && !this.serving.containsKey(peer)
				&& this.failures.getOrDefault(peer, 0) < MOST_FAILURES) {
			try {
				PeerProcess process = launch(peer);
				this.serving.put(peer, process);
				process.receive(ANSWER_TIMEOUT);
			}
			catch (IOException ex) {
				dropped(peer, "start-up", ex);
			}
		}
		return this.serving.get(peer);
	}

	private PeerProcess launch(Peer peer) throws IOException {
		ProcessBuilder builder = new ProcessBuilder(this.program.toString(), peer.name);
		builder.environment().put("PYTORCH_ALLOC_CONF", "expandable_segments:" + (peer.expandable ? "True" : "False"));
		return new PeerProcess(builder);
	}

	private Output dropped(Peer peer, String task, IOException cause) {
		Optional.ofNullable(this.serving.remove(peer)).ifPresent(PeerProcess::close);
		this.failures.merge(peer, 1, Integer::sum);
		System.err.println(peer.title + " failed at " + task + ": " + cause.getMessage());
		return NOTHING;
	}

	@Override
	public void close() {
		this.serving.values().forEach(PeerProcess::close);
	}

	record Peer(String title, String name, boolean expandable) {
	}

	record Output(String text) {

		double get(String key) {
			Matcher matcher = Pattern.compile("(?:^|\\s)" + Pattern.quote(key) + "=([0-9.]+)").matcher(this.text);
			return matcher.find() ? Double.parseDouble(matcher.group(1)) : Double.NaN;
		}

		double[] figures(String... keys) {
			return Stream.of(keys).mapToDouble(this::get).toArray();
		}

	}

}
