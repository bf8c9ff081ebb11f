package io.cudapool.engine.spill;

import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.util.List;
import java.util.Objects;
import java.util.Queue;
import java.util.concurrent.ConcurrentLinkedQueue;

import io.cudapool.driver.Grid;
import io.cudapool.driver.KernelTwin;
import io.cudapool.engine.base.Lifecycle;
import io.cudapool.engine.memory.StreamWork;
import io.cudapool.engine.stream.Kernel;
import io.cudapool.engine.stream.LoadedKernel;
import io.cudapool.engine.stream.Modules;
import io.cudapool.engine.stream.Streams;

/**
 * Tells whether some device memory has changed, without moving it. A <i>fingerprint</i>
 * is the sum of a hash of each 64-bit word and its address. The hash is one-to-one, so a
 * change of one word always shows, and any other goes unseen once in 2<sup>64</sup>.
 * <p>
 * The kernel reads at the speed of the card's memory. It leaves its sums in pinned host
 * memory, so it needs no room on a full device.
 */
final class Fingerprints {

	private static final Grid GRID = Grid.of(512, 512);

	private static final int SUMS_BYTES = GRID.blocksX() * Long.BYTES;

	/** The most that the twin reads at once. */
	private static final int SLICE = 2 << 20;

	private final Kernel kernel = new Kernel(ptx(), "fingerprint").withTwin(Fingerprints::twin);

	private final Lifecycle device;

	private final Modules modules;

	private final Streams streams;

	/** Pinned places for sums that no move is using. */
	private final Queue<Long> spare = new ConcurrentLinkedQueue<>();

	Fingerprints(Lifecycle device, Modules modules, Streams streams) {
		this.device = device;
		this.modules = modules;
		this.streams = streams;
	}

	/** Loads the kernel now, since a full card may have no room for it later. */
	LoadedKernel load() {
		return this.kernel.in(this.modules);
	}

	/** Waits for the fingerprint of resident extents that no other work uses. */
	long of(List<Extent> extents) {
		LoadedKernel loaded = load();
		long sums = Objects.requireNonNullElseGet(this.spare.poll(), () -> HostStore.pin(SUMS_BYTES, this.device));
		ByteBuffer view = this.device.context.call((driver) -> driver.hostWindow(sums, SUMS_BYTES));
		view.put(0, new byte[SUMS_BYTES]);
		StreamWork.onOwnStream(this.streams, (work) -> extents.forEach((extent) -> {
			long[] arguments = { extent.address, extent.address + extent.size, sums };
			work.launch((driver) -> loaded.launch(driver, GRID, work.handle(), arguments, null));
		}));
		long total = 0;
		while (view.hasRemaining()) {
			total += view.getLong();
		}
		// Not after a failure, when a kernel may still write to it.
		this.spare.add(sums);
		return total;
	}

	private static void twin(KernelTwin.Launch launch) {
		long sum = launch.read(launch.longArgument(2), Long.BYTES).getLong();
		for (long address = launch.longArgument(0); address < launch.longArgument(1); address += SLICE) {
			ByteBuffer words = launch.read(address, SLICE);
			for (int offset = 0; offset < SLICE; offset += Long.BYTES) {
				sum += hash(words.getLong(offset), address + offset);
			}
		}
		launch.write(launch.longArgument(2),
				ByteBuffer.allocate(Long.BYTES).order(ByteOrder.LITTLE_ENDIAN).putLong(0, sum));
	}

	/** The finisher of SplitMix64. */
	private static long hash(long word, long address) {
		long bits = word + address * 0x9E3779B97F4A7C15L;
		bits = (bits ^ (bits >>> 30)) * 0xBF58476D1CE4E5B9L;
		bits = (bits ^ (bits >>> 27)) * 0x94D049BB133111EBL;
		return bits ^ (bits >>> 31);
	}

	/** Each block adds the hashes of its words to its own place among the sums. */
	private static String ptx() {
		return """
				.version 6.0
				.target sm_50
				.address_size 64
				.visible .entry fingerprint(.param .u64 from, .param .u64 to, .param .u64 sums) {
				  .shared .align 8 .u64 total;
				  .reg .pred first, done;
				  .reg .u32 thread, block, threads, blocks, index;
				  .reg .u64 at, end, step, sum, bits, shifted;
				  mov.u32 thread, %tid.x;
				  mov.u32 block, %ctaid.x;
				  mov.u32 threads, %ntid.x;
				  mov.u32 blocks, %nctaid.x;
				  mov.u64 sum, 0;
				  setp.eq.u32 first, thread, 0;
				  @first st.shared.u64 [total], sum;
				  bar.sync 0;
				  ld.param.u64 at, [from];
				  ld.param.u64 end, [to];
				  mad.lo.u32 index, block, threads, thread;
				  mad.wide.u32 at, index, 8, at;
				  mul.lo.u32 index, blocks, threads;
				  mul.wide.u32 step, index, 8;
				NEXT:
				  setp.ge.u64 done, at, end;
				  @done bra SUM;
				  ld.u64 bits, [at];
				  mad.lo.u64 bits, at, 0x9E3779B97F4A7C15, bits;
				  shr.u64 shifted, bits, 30;
				  xor.b64 bits, bits, shifted;
				  mul.lo.u64 bits, bits, 0xBF58476D1CE4E5B9;
				  shr.u64 shifted, bits, 27;
				  xor.b64 bits, bits, shifted;
				  mul.lo.u64 bits, bits, 0x94D049BB133111EB;
				  shr.u64 shifted, bits, 31;
				  xor.b64 bits, bits, shifted;
				  add.u64 sum, sum, bits;
				  add.u64 at, at, step;
				  bra NEXT;
				SUM:
				  red.shared.add.u64 [total], sum;
				  bar.sync 0;
				  @!first ret;
				  ld.param.u64 at, [sums];
				  mad.wide.u32 at, block, 8, at;
				  ld.u64 sum, [at];
				  ld.shared.u64 bits, [total];
				  add.u64 sum, sum, bits;
				  st.u64 [at], sum;
				  ret;
				}
				""";
	}

}
