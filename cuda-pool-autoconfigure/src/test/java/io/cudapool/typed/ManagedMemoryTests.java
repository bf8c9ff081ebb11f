package io.cudapool.typed;

import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.nio.ReadOnlyBufferException;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.stream.IntStream;

import io.cudapool.CudaStream;
import io.cudapool.DeviceBuffer;
import io.cudapool.MemorySize;
import io.cudapool.driver.CudaDriver;
import io.cudapool.driver.simulated.SimulatedDriver;
import io.cudapool.error.CudaDriverException;
import io.cudapool.error.CudaOutOfMemoryException;
import io.cudapool.support.OnBothDrivers;
import io.cudapool.support.Rig;
import org.junit.jupiter.api.Test;

import static io.cudapool.support.Rig.GIB;
import static io.cudapool.support.Rig.MIB;
import static io.cudapool.typed.ElementType.F32;
import static io.cudapool.typed.ElementType.F64;
import static io.cudapool.typed.ElementType.I64;
import static io.cudapool.typed.ElementType.U16;
import static io.cudapool.typed.ElementType.U32;
import static io.cudapool.typed.ElementType.U8;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatExceptionOfType;
import static org.assertj.core.api.Assertions.assertThatIllegalArgumentException;
import static org.assertj.core.api.Assertions.assertThatIllegalStateException;
import static org.assertj.core.api.Assertions.assertThatIndexOutOfBoundsException;

class ManagedMemoryTests {

	private static final ElementType<Point> POINT = ElementType.ofRecord("Point", 12,
			(in) -> new Point(in.getInt(), in.getInt()), (out, point) -> out.putInt(point.x()).putInt(point.y()));

	@OnBothDrivers
	void aKernelChangesWhatTheHostWroteAndTheHostReadsTheResult(CudaDriver driver) {
		try (Rig rig = Rig.of(driver, 64 * MIB).warmUp();
				CudaStream other = rig.pool.createStream();
				ManagedMemory<Integer> memory = ManagedMemory.allocate(rig.pool, U32, 3)) {
			for (CudaStream stream : List.of(memory.stream(), other)) {
				memory.write(0, new int[] { 10, 20, 30 });
				Rig.delay(stream, 30);
				stream.launch(Rig.INCREMENT, Rig.GRID, memory, memory.length());
				assertThat(memory.read(0, 3)).containsExactly(11, 21, 31);
			}
		}
	}

	@OnBothDrivers
	void aWriteWaitsForTheCopyThatReadsTheOldValue(CudaDriver driver) {
		try (Rig rig = Rig.of(driver, 64 * MIB).warmUp();
				CudaStream stream = rig.pool.createStream();
				DeviceBuffer copy = rig.pool.allocate(stream, 4);
				ManagedMemory<Integer> memory = ManagedMemory.allocate(rig.pool, U32, 1)) {
			memory.set(0, 5);
			Rig.delay(stream, 30);
			copy.copyFrom(memory);
			memory.set(0, 6);
			assertThat(Rig.word(copy)).isEqualTo(5);
			copy.copyTo(memory);
			assertThat(memory.get(0)).isEqualTo(5);
		}
	}

	@OnBothDrivers
	void readsAndWritesEachTypeSinglyAndInBulk(CudaDriver driver) {
		try (Rig rig = Rig.of(driver, 64 * MIB)) {
			float[] floats = new float[2];
			double[] doubles = new double[2];
			short[] shorts = new short[2];
			byte[] bytes = new byte[2];
			int[] ints = new int[2];
			long[] longs = new long[2];
			ManagedMemory<Float> f32 = holding(rig, F32, 1.5f);
			f32.write(2, new float[] { -2 });
			f32.read(1, floats);
			ManagedMemory<Double> f64 = holding(rig, F64, 1e300);
			f64.write(2, new double[] { -2 });
			f64.read(1, doubles);
			ManagedMemory<Short> u16 = holding(rig, U16, (short) 258);
			u16.write(2, new short[] { -2 });
			u16.read(1, shorts);
			ManagedMemory<Byte> u8 = holding(rig, U8, (byte) 3);
			u8.write(2, new byte[] { -2 });
			u8.read(1, bytes);
			ManagedMemory<Integer> u32 = holding(rig, U32, 70_000);
			u32.write(2, new int[] { -2 });
			u32.read(1, ints);
			ManagedMemory<Long> i64 = holding(rig, I64, 1L << 40);
			i64.write(2, new long[] { -2 });
			i64.read(1, longs);
			assertThat(floats).containsExactly(1.5f, -2);
			assertThat(doubles).containsExactly(1e300, -2);
			assertThat(shorts).containsExactly(258, -2);
			assertThat(bytes).containsExactly(3, -2);
			assertThat(ints).containsExactly(70_000, -2);
			assertThat(longs).containsExactly(1L << 40, -2);
		}
	}

	private static <E> ManagedMemory<E> holding(Rig rig, ElementType<E> type, E value) {
		ManagedMemory<E> memory = ManagedMemory.allocate(rig.pool, type, 3);
		memory.set(1, value);
		assertThat(memory.get(1)).isEqualTo(value);
		return memory;
	}

	@OnBothDrivers
	void holdsRecordsThatTheUserDescribes(CudaDriver driver) {
		List<Point> points = IntStream.range(0, 100_000).mapToObj((i) -> new Point(i, -i)).toList();
		try (Rig rig = Rig.of(driver, 64 * MIB);
				ManagedMemory<Point> memory = ManagedMemory.allocate(rig.pool, POINT, points.size())) {
			memory.write(0, points);
			assertThat(memory.read(0, points.size())).isEqualTo(points);
			memory.stream().launch(Rig.INCREMENT, Rig.GRID, memory, 3 * memory.length());
			assertThat(memory.get(99_999)).isEqualTo(new Point(100_000, -99_998));
			assertThat(memory.sizeBytes()).isEqualTo(1_200_000);
			assertThat(memory.toString()).contains("100000 x Point", "GLOBAL");
		}
	}

	@OnBothDrivers
	void refusesAccessOutOfBoundsOrOfAnotherType(CudaDriver driver) {
		try (Rig rig = Rig.of(driver, 64 * MIB)) {
			ManagedMemory<Float> memory = ManagedMemory.allocateZeroed(rig.pool, F32, 4);
			for (long index : new long[] { -1, 4, 1L << 62, Long.MAX_VALUE }) {
				assertThatIndexOutOfBoundsException().isThrownBy(() -> memory.get(index));
				assertThatIndexOutOfBoundsException().isThrownBy(() -> memory.set(index, 1f));
				assertThatIndexOutOfBoundsException().isThrownBy(() -> memory.unsafeWindow(index, 1));
			}
			assertThatIndexOutOfBoundsException().isThrownBy(() -> memory.write(3, new float[] { 1, 1 }));
			assertThatIllegalArgumentException().isThrownBy(() -> memory.write(0, new int[] { 1 }))
				.withMessageContaining("f32");
			assertThatIllegalArgumentException().isThrownBy(() -> memory.write(0, new byte[] { 1, 1, 1 }))
				.withMessageContaining("multiple of 4");
			assertThat(memory.read(0, 4)).containsOnly(0f);
			DeviceBuffer view = memory.asBuffer();
			memory.close();
			memory.close();
			assertThatIllegalStateException().isThrownBy(() -> memory.get(0));
			assertThatIllegalStateException().isThrownBy(() -> memory.unsafeWindow(0, 1));
			assertThatIllegalStateException().isThrownBy(memory::disown);
			assertThatIllegalStateException().isThrownBy(view::zero);
			assertThat(memory.toString()).contains("closed");
		}
	}

	@OnBothDrivers
	void threeGibibytesWorkToTheLastByte(CudaDriver driver) {
		try (Rig rig = Rig.of(driver, 64 * MIB);
				ManagedMemory<Byte> memory = ManagedMemory.allocate(rig.pool.defaultStream(), U8, 3 * GIB,
						Attachment.HOST)) {
			memory.attach(memory.stream(), Attachment.GLOBAL);
			memory.set(0, (byte) 9);
			memory.write(3 * GIB - 4, new byte[] { 1, 2, 3, 4 });
			memory.stream().launch(Rig.INCREMENT, Rig.GRID, memory.asBuffer().slice(3 * GIB - 4, 4), 1L);
			assertThat(memory.read(3 * GIB - 4, 4)).containsExactly((byte) 2, (byte) 2, (byte) 3, (byte) 4);
			assertThat(memory.unsafeWindow(3 * GIB - 1, 1).get()).isEqualTo((byte) 4);
			assertThat(memory.get(0)).isEqualTo((byte) 9);
			memory.write(2 * GIB - 2, new byte[] { 1, 0, 0, 1 });
			assertThat(Rig.word(memory.asBuffer().slice(2 * GIB - 2, 4))).isEqualTo(0x01000001);
		}
	}

	@OnBothDrivers
	void viewsAndWindowsShowTheSameBytes(CudaDriver driver) {
		try (Rig rig = Rig.of(driver, 64 * MIB);
				ManagedMemory<Integer> memory = ManagedMemory.allocateZeroed(rig.pool, U32, 4)) {
			memory.unsafeWindow(1, 2).putInt(4, 258);
			ByteBuffer readOnly = memory.unsafeReadOnlyWindow(2, 1);
			assertThat(readOnly.order()).isEqualTo(ByteOrder.LITTLE_ENDIAN);
			assertThat(readOnly.getInt(0)).isEqualTo(258);
			assertThatExceptionOfType(ReadOnlyBufferException.class).isThrownBy(() -> readOnly.putInt(0, 1));
			assertThat(Rig.word(memory.asReadOnlyBuffer().slice(8, 4))).isEqualTo(258);
			assertThatExceptionOfType(UnsupportedOperationException.class).isThrownBy(memory.asReadOnlyBuffer()::zero);
			memory.asBuffer().copyFrom(new int[] { 1, 2, 3, 4 }).close();
			memory.synchronize();
			assertThat(readOnly.getInt(0)).isEqualTo(3);
			assertThat(memory.zero().read(0, 4)).containsOnly(0);
		}
	}

	@OnBothDrivers
	void prefetchesAndAttachesWithoutChangingTheContents(CudaDriver driver) {
		try (Rig rig = Rig.of(driver, 64 * MIB);
				ManagedMemory<Integer> memory = ManagedMemory.allocateZeroed(rig.pool.defaultStream(), U32, 1024,
						Attachment.HOST)) {
			CudaStream stream = rig.pool.createStream();
			assertThat(memory.attachment()).isEqualTo(Attachment.HOST);
			assertThat(memory.attach(stream, Attachment.SINGLE).attachment()).isEqualTo(Attachment.SINGLE);
			assertThatIllegalArgumentException().isThrownBy(() -> memory.attach(memory.stream(), Attachment.SINGLE));
			assertThat(memory.attachment().flags()).isEqualTo(4);
			memory.prefetchToDevice(stream, rig.pool);
			stream.launch(Rig.INCREMENT, Rig.GRID, memory, memory.length());
			assertThat(memory.prefetchToHost(stream).read(0, 1024)).containsOnly(1);
			stream.close();
			assertThat(memory.attachment()).isEqualTo(Attachment.HOST);
			if (rig.isSimulated()) {
				assertThat(rig.simulator().callCount("prefetch")).isEqualTo(2);
				assertThat(rig.simulator().callCount("attach")).isOne();
			}
		}
	}

	@OnBothDrivers
	void disownedMemoryStaysAndCanBeAdopted(CudaDriver driver) {
		try (Rig rig = Rig.of(driver, 64 * MIB)) {
			ManagedMemory<Integer> first = ManagedMemory.allocate(rig.pool, U32, 100);
			long address = first.address();
			Rig.fill(first.stream(), first, 5);
			ManagedMemory.Raw raw = first.disown();
			first.close();
			assertThat(raw).isEqualTo(new ManagedMemory.Raw(address, 100, Attachment.GLOBAL));
			assertThat(first.isClosed()).isTrue();
			assertThat(rig.pools.managedStats().usedBytes()).isZero();
			try (ManagedMemory<Integer> second = ManagedMemory.adopt(first.stream(), U32, raw.address(), raw.length(),
					raw.attachment())) {
				assertThat(second.get(99)).isEqualTo(104);
				assertThat(rig.pools.managedStats().usedBytes()).isEqualTo(400);
			}
		}
	}

	@OnBothDrivers
	void countsAgainstTheManagedLimit(CudaDriver driver) {
		try (Rig rig = new Rig(driver, Rig.limited(64 * MIB), (pools) -> pools.managedLimit(MemorySize.ofBytes(MIB)))) {
			try (ManagedMemory<Byte> memory = ManagedMemory.allocate(rig.pool, U8, MIB)) {
				assertThat(rig.pools.managedStats().usedBytes()).isEqualTo(memory.sizeBytes());
				assertThatExceptionOfType(CudaOutOfMemoryException.class)
					.isThrownBy(() -> ManagedMemory.allocate(rig.pool, U8, 1))
					.withMessageContaining("cuda.pool.managed.limit");
			}
			assertThat(rig.pools.managedStats().usedBytes()).isZero();
			assertThat(rig.pools.managedStats().failures()).isOne();
			assertThat(rig.pool.stats().reservedBytes()).isZero();
		}
	}

	@Test
	void impossibleAndEmptyLengthsNeverReachTheDriver() {
		try (Rig rig = Rig.simulated(64 * MIB)) {
			CudaStream stream = rig.pool.defaultStream();
			ElementType<String> nothing = ElementType.ofRecord("Nothing", 0, (in) -> "", (out, value) -> out.clear());
			long calls = rig.simulator().callCount();
			assertThatIllegalArgumentException().isThrownBy(() -> ManagedMemory.allocate(rig.pool, F64, 1L << 61));
			assertThatIllegalArgumentException().isThrownBy(() -> ManagedMemory.allocate(rig.pool, U8, -1));
			assertThatIllegalArgumentException().isThrownBy(() -> ManagedMemory.allocate(rig.pool, nothing, 1))
				.withMessageContaining("size is 0");
			assertThatIllegalArgumentException()
				.isThrownBy(() -> ManagedMemory.allocate(stream, U8, 1, Attachment.SINGLE));
			assertThatIllegalArgumentException()
				.isThrownBy(() -> ManagedMemory.adopt(stream, U8, 0, 1, Attachment.GLOBAL));
			for (ElementType<?> type : List.of(F32, nothing)) {
				try (ManagedMemory<?> empty = ManagedMemory.allocateZeroed(rig.pool, type, 0)) {
					empty.prefetchToHost(stream).attach(stream, Attachment.HOST).read(0, new byte[0]);
					assertThat(empty.isEmpty()).isTrue();
					assertThat(empty.read(0, 0)).isEmpty();
					assertThat(empty.address() + empty.unsafeWindow(0, 0).capacity()).isZero();
				}
			}
			assertThat(rig.simulator().callCount()).isEqualTo(calls);
		}
	}

	@Test
	void aRefusalByTheDriverIsRefunded() {
		try (Rig rig = Rig.simulated(64 * MIB)) {
			rig.simulator().failNext("allocateManaged", 2);
			assertThatExceptionOfType(CudaOutOfMemoryException.class)
				.isThrownBy(() -> ManagedMemory.allocate(rig.pool, U8, 9));
			assertThat(rig.pools.managedStats().usedBytes()).isZero();
		}
	}

	@Test
	void anAccessToIdleMemoryRecordsNoEvent() {
		try (Rig rig = Rig.simulated(64 * MIB);
				CudaStream stream = rig.pool.createStream();
				ManagedMemory<Long> memory = ManagedMemory.allocate(stream, I64, 100, Attachment.GLOBAL)) {
			IntStream.range(0, 100).forEach((i) -> memory.set(i, (long) i));
			assertThat(memory.get(99)).isEqualTo(99);
			assertThat(rig.simulator().callCount("recordEvent") + rig.simulator().callCount("synchronizeContext"))
				.isZero();
		}
	}

	@Test
	void anAccessOnTheIdleDefaultStreamWaitsForNothing() {
		try (Rig rig = Rig.simulated(64 * MIB);
				ManagedMemory<Long> memory = ManagedMemory.allocate(rig.pool, I64, 100)) {
			IntStream.range(0, 100).forEach((i) -> memory.set(i, (long) i));
			assertThat(memory.get(99)).isEqualTo(99);
			assertThat(rig.simulator().callCount("synchronizeEvent") + rig.simulator().callCount("synchronizeContext"))
				.isZero();
			assertThat(rig.simulator().liveEvents()).as("the one that watches the default stream").isOne();
		}
	}

	@Test
	void withoutConcurrentAccessTheHostWaitsForTheWholeDevice() {
		try (Rig rig = Rig.of(SimulatedDriver.builder().concurrentManagedAccess(false).build(), 64 * MIB);
				CudaStream unrelated = rig.pool.createStream();
				ManagedMemory<Integer> memory = ManagedMemory.allocateZeroed(rig.pool.defaultStream(), U32, 2,
						Attachment.HOST)) {
			Rig.delay(unrelated, 1);
			assertThat(memory.prefetchToHost(memory.stream()).get(1)).isZero();
			assertThat(rig.simulator().queuedWork()).isZero();
		}
	}

	@Test
	void aCloseDuringAnAccessFreesOnlyAfterIt() {
		try (Rig rig = Rig.simulated(64 * MIB)) {
			ManagedMemory<Integer> memory = ManagedMemory.allocate(rig.pool, U32, 2);
			SimulatedDriver.Hold hold = rig.hold(memory.stream());
			Rig.fill(memory.stream(), memory, 7);
			CompletableFuture<Integer> read = Rig.inThread(() -> memory.get(1));
			Rig.until(() -> rig.simulator().callCount("synchronizeEvent") > 0);
			memory.close();
			assertThat(rig.simulator().managedBytes()).isEqualTo(8);
			hold.close();
			assertThat(Rig.get(read)).isEqualTo(8);
			assertThat(rig.simulator().managedBytes()).isZero();
		}
	}

	@Test
	void aHostAccessAfterAFaultThrowsInsteadOfAnsweringOldValues() {
		try (Rig rig = Rig.simulated(64 * MIB);
				ManagedMemory<Integer> memory = ManagedMemory.allocate(rig.pool, U32, 1)) {
			Rig.fill(memory.stream(), memory, 7);
			rig.simulator().injectStickyError(0);
			for (Runnable access : List.<Runnable>of(() -> memory.get(0), () -> memory.set(0, 1),
					() -> memory.unsafeWindow(0, 1), memory::synchronize)) {
				assertThatExceptionOfType(CudaDriverException.class).isThrownBy(access::run)
					.matches(CudaDriverException::isSticky);
			}
		}
	}

	@Test
	void aFaultOnAnotherDeviceDoesNotKeepTheMemoryFromBeingFreed() {
		try (Rig rig = Rig.of(SimulatedDriver.builder().devices(2).build(), 64 * MIB)) {
			ManagedMemory<Integer> memory = ManagedMemory.allocate(rig.pool, U32, 1);
			CudaStream peer = rig.pools.pool(1).orElseThrow().defaultStream();
			rig.closeWhileAUserFails(memory, peer);
			assertThat(peer.pool().failure()).isPresent();
			assertThat(rig.pools.managedStats().usedBytes() + rig.simulator().managedBytes()).isZero();
		}
	}

	@Test
	void aRecordThatOutgrowsItsSizeIsRefusedByName() {
		ElementType<Long> cramped = ElementType.ofRecord("Cramped", 4, ByteBuffer::getLong, ByteBuffer::putLong);
		try (Rig rig = Rig.simulated(64 * MIB);
				ManagedMemory<Long> memory = ManagedMemory.allocate(rig.pool, cramped, 2)) {
			assertThatIllegalArgumentException().isThrownBy(() -> memory.set(0, 1L))
				.withMessageContainingAll("writer of Cramped", "4 bytes");
			assertThatIllegalArgumentException().isThrownBy(() -> memory.get(0))
				.withMessageContainingAll("reader of Cramped", "4 bytes");
		}
	}

	@OnBothDrivers
	void shutdownFreesWhatIsStillOpen(CudaDriver driver) {
		try (Rig rig = Rig.of(driver, 64 * MIB)) {
			ManagedMemory<Byte> memory = ManagedMemory.allocateZeroed(rig.pool, U8, MIB);
			rig.pools.close();
			assertThat(rig.pools.managedStats().usedBytes()).isZero();
			assertThatIllegalStateException().isThrownBy(() -> memory.get(0)).withMessageContaining("its pool");
			memory.close();
		}
	}

	private record Point(int x, int y) {
	}

}
