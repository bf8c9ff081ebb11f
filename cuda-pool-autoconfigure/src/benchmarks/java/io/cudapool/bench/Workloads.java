package io.cudapool.bench;

import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayDeque;
import java.util.ArrayList;
import java.util.Deque;
import java.util.List;
import java.util.Random;
import java.util.function.Consumer;

/**
 * Writes allocation logs of shapes that recorded PyTorch logs do not have, to show
 * whether the defaults hold elsewhere.
 */
final class Workloads {

	private static final int ROUNDS = 30_000;

	private final StringBuilder text = new StringBuilder("Thread,Time,Action,Pointer,Size,Stream\n");

	private final Random random = new Random(42);

	private long nextPointer = 0x1000;

	private Workloads() {
	}

	static List<Path> writeAll(Path folder) throws IOException {
		return List.of(write(folder, "random-lifetimes", Workloads::randomLifetimes),
				write(folder, "queue", Workloads::queue), write(folder, "phases", Workloads::phases),
				write(folder, "cache-and-requests", Workloads::cacheAndRequests));
	}

	private static Path write(Path folder, String name, Consumer<Workloads> shape) throws IOException {
		Workloads log = new Workloads();
		shape.accept(log);
		return Files.writeString(folder.resolve(name + ".csv"), log.text);
	}

	/** No two sizes alike and no order to the frees: the worst case for any cache. */
	private void randomLifetimes() {
		List<Buffer> live = new ArrayList<>();
		for (int i = 0; i < ROUNDS; i++) {
			live.add(allocate(between(1 << 10, 128 << 20), i % 4));
			if (live.size() > 200) {
				free(live.remove(this.random.nextInt(live.size())));
			}
		}
	}

	/** Video frames of a few resolutions, freed oldest first. */
	private void queue() {
		long[] sizes = { 1280 * 720 * 3, 1920 * 1080 * 3, 1920 * 1080 * 12, 3840 * 2160 * 3, 3840 * 2160 * 12 };
		Deque<Buffer> live = new ArrayDeque<>();
		for (int i = 0; i < ROUNDS; i++) {
			live.addLast(allocate(sizes[this.random.nextInt(sizes.length)], i % 2));
			if (live.size() > 64) {
				free(live.removeFirst());
			}
		}
	}

	/**
	 * Thousands of small blocks, then a few huge ones, with survivors from each phase.
	 */
	private void phases() {
		Deque<Buffer> survivors = new ArrayDeque<>();
		for (int phase = 0; phase < 24; phase++) {
			List<Buffer> live = new ArrayList<>();
			for (long bytes = 0; bytes < 2L << 30; bytes += live.get(live.size() - 1).size) {
				live.add(allocate((phase % 2 == 0) ? between(4 << 10, 8 << 20) : between(64 << 20, 512 << 20), 0));
			}
			survivors.addLast(live.remove(this.random.nextInt(live.size())));
			live.forEach(this::free);
			if (survivors.size() > 4) {
				free(survivors.removeFirst());
			}
		}
	}

	/** A slowly changing cache of models under short requests on eight streams. */
	private void cacheAndRequests() {
		List<Buffer> models = new ArrayList<>();
		Deque<List<Buffer>> requests = new ArrayDeque<>();
		for (int i = 0; i < ROUNDS / 3; i++) {
			if (i % 100 == 0) {
				if (models.size() == 12) {
					free(models.remove(this.random.nextInt(12)));
				}
				models.add(allocate(between(32 << 20, 512 << 20), 0));
			}
			long size = between(64 << 10, 48 << 20);
			requests.addLast(List.of(allocate(size, i % 8), allocate(4 * size, i % 8), allocate(4096, i % 8)));
			if (requests.size() == 8) {
				requests.removeFirst().forEach(this::free);
			}
		}
	}

	/** Spread evenly over the powers of two. */
	private long between(long least, long most) {
		return (long) (least * Math.pow((double) most / least, this.random.nextDouble()));
	}

	private Buffer allocate(long size, int stream) {
		Buffer buffer = new Buffer(this.nextPointer++, size, stream + 16);
		write("allocate", buffer);
		return buffer;
	}

	private void free(Buffer buffer) {
		write("free", buffer);
	}

	private void write(String action, Buffer buffer) {
		this.text.append(
				"1,00:00:00.000000,%s,0x%x,%s,0x%x\n".formatted(action, buffer.pointer, buffer.size, buffer.stream));
	}

	private record Buffer(long pointer, long size, int stream) {
	}

}
