package io.cudapool.bench;

import java.io.IOException;
import java.io.UncheckedIOException;
import java.nio.charset.StandardCharsets;
import java.nio.file.Path;
import java.util.List;
import java.util.regex.Matcher;
import java.util.regex.Pattern;

/**
 * Runs the program that drives native allocators from C++; docs/benchmarks.md gives its
 * command line. Without one, every figure is NaN.
 */
record Peers(Path program) {

	static final Peer TORCH = new Peer("PyTorch", "torch", false);

	static final Peer EXPANDABLE = new Peer("PyTorch expandable", "torch", true);

	static final List<Peer> ALL = List.of(TORCH, EXPANDABLE, new Peer("Driver pool", "driver-pool", false));

	Output run(Peer peer, String mode, Object argument) {
		if (this.program == null) {
			return new Output("");
		}
		ProcessBuilder builder = new ProcessBuilder(this.program.toString(), peer.name, mode, argument.toString());
		builder.environment().put("PYTORCH_ALLOC_CONF", "expandable_segments:" + (peer.expandable ? "True" : "False"));
		try {
			Process process = builder.redirectErrorStream(true).start();
			String text = new String(process.getInputStream().readAllBytes(), StandardCharsets.UTF_8);
			if (process.onExit().join().exitValue() != 0) {
				System.err.println(peer.title + " failed at " + mode + " " + argument + ": " + text);
			}
			return new Output(text);
		}
		catch (IOException ex) {
			throw new UncheckedIOException(ex);
		}
	}

	record Peer(String title, String name, boolean expandable) {
	}

	record Output(String text) {

		double get(String key) {
			Matcher matcher = Pattern.compile("(?:^|\\s)" + Pattern.quote(key) + "=([0-9.]+)").matcher(this.text);
			return matcher.find() ? Double.parseDouble(matcher.group(1)) : Double.NaN;
		}

	}

}
