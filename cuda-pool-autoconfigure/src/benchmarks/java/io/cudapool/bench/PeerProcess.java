package io.cudapool.bench;

import java.io.BufferedReader;
import java.io.IOException;
import java.io.Writer;
import java.nio.charset.StandardCharsets;
import java.time.Duration;
import java.util.concurrent.BlockingQueue;
import java.util.concurrent.LinkedBlockingQueue;
import java.util.concurrent.TimeUnit;

import io.cudapool.support.Rig;

/**
 * One run of the peers' program. Nothing here waits for it without a limit.
 */
final class PeerProcess implements AutoCloseable {

	private static final String END_OF_RESULT = "done";

	private final Process process;

	/** What it printed before each "done", and last what it printed before it ended. */
	private final BlockingQueue<Printed> printed = new LinkedBlockingQueue<>();

	PeerProcess(ProcessBuilder builder) throws IOException {
		this.process = builder.redirectErrorStream(true).start();
		Rig.inThread(this::read);
	}

	private boolean read() throws InterruptedException {
		StringBuilder text = new StringBuilder();
		try (BufferedReader in = this.process.inputReader(StandardCharsets.UTF_8)) {
			for (String line = in.readLine(); line != null; line = in.readLine()) {
				if (line.equals(END_OF_RESULT)) {
					this.printed.add(new Printed(text.toString(), false));
					text.setLength(0);
				}
				else {
					text.append(line).append('\n');
				}
			}
		}
		catch (IOException ex) {
			text.append(ex);
		}
		int status = this.process.waitFor();
		return this.printed.add(new Printed(text + "(exit status " + status + ")", status != 0));
	}

	void send(String line) throws IOException {
		Writer out = this.process.outputWriter(StandardCharsets.UTF_8);
		out.write(line + "\n");
		out.flush();
	}

	String receive(Duration timeout) throws IOException {
		try {
			Printed next = this.printed.poll(timeout.toNanos(), TimeUnit.NANOSECONDS);
			if (next == null || next.failed()) {
				throw new IOException((next != null) ? next.text() : "No result in " + timeout.toSeconds() + " s.");
			}
			return next.text();
		}
		catch (InterruptedException ex) {
			Thread.currentThread().interrupt();
			throw new IOException("Interrupted.", ex);
		}
	}

	/** Waits a little for the end, so that the device's memory is free again. */
	@Override
	public void close() {
		this.process.destroyForcibly().onExit().completeOnTimeout(this.process, 5, TimeUnit.SECONDS).join();
	}

	private record Printed(String text, boolean failed) {
	}

}
