package io.cudapool.tools;

import java.io.PrintStream;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.time.Duration;
import java.util.Arrays;
import java.util.Random;
import java.util.function.Consumer;
import java.util.function.Supplier;

import io.cudapool.AllocatorType;
import io.cudapool.CudaKernel;
import io.cudapool.CudaPools;
import io.cudapool.CudaScope;
import io.cudapool.DeviceBuffer;
import io.cudapool.MemorySize;
import io.cudapool.PoolSettings;
import io.cudapool.driver.CudaDriver;
import io.cudapool.driver.DeviceInfo;
import io.cudapool.driver.Grid;
import io.cudapool.error.CudaDriverException;
import io.cudapool.error.CudaOutOfMemoryException;
import io.cudapool.error.CudaPoolException;
import io.cudapool.error.CudaUnavailableException;
import io.cudapool.guest.Bridge;

/**
 * The {@code doctor} command: describes the driver and the devices, and tries each.
 */
final class Doctor {

	private static final int ANSWER = 0x600d;

	private static final CudaKernel STORE = CudaKernel.fromPtx("""
			.version 4.0
			.target sm_50
			.address_size 64

			.visible .entry store(.param .u64 target, .param .u32 value)
			{
				.reg .b32 %r<2>;
				.reg .b64 %rd<3>;
				ld.param.u64 %rd1, [target];
				ld.param.u32 %r1, [value];
				cvta.to.global.u64 %rd2, %rd1;
				st.global.u32 [%rd2], %r1;
				ret;
			}
			""", "store")
		.withTwin((launch) -> launch.write(launch.longArgument(0),
				ByteBuffer.allocate(4).order(ByteOrder.LITTLE_ENDIAN).putInt(0, launch.intArgument(1))));

	private static final String HARDWARE = "Check the device with nvidia-smi -q, and the system log for Xid errors.";

	private final PrintStream out;

	private int failures;

	Doctor(PrintStream out) {
		this.out = out;
	}

	int run(Supplier<CudaDriver> drivers) {
		row("Java", Runtime.version() + " on " + System.getProperty("os.name") + " " + System.getProperty("os.arch"));
		try {
			CudaDriver driver = drivers.get();
			int version = driver.calls().version();
			row("Driver", driver.name() + ", for CUDA " + version / 1000 + "." + version % 1000 / 10);
			driver.calls().devices().forEach((device) -> examine(driver, device));
		}
		catch (CudaUnavailableException ex) {
			fail("Driver", ex.problem(), ex.remedy());
		}
		catch (CudaDriverException ex) {
			fail("Driver", String.valueOf(ex.getMessage()), HARDWARE);
		}
		this.out.println();
		checkBridge();
		this.out.println();
		this.out.println((this.failures == 0) ? "All checks passed."
				: this.failures + ((this.failures == 1) ? " check failed." : " checks failed."));
		return (this.failures == 0) ? CommandLine.OK : CommandLine.FAILED;
	}

	private void checkBridge() {
		String name = "Bridge for guests";
		try {
			row(name, Bridge.isSupported() ? "ok, build " + Bridge.check() : "none: guests need Linux on x86-64");
		}
		catch (CudaUnavailableException ex) {
			fail(name, ex.problem(), ex.remedy());
		}
	}

	private void examine(CudaDriver driver, DeviceInfo device) {
		this.out.println();
		row("Device " + device.id(), device.name());
		row("  UUID", device.uuid());
		row("  Memory", MemorySize.format(device.totalBytes()));
		row("  Compute capability", device.computeCapability());
		row("  Virtual memory",
				device.supportsVirtualMemory() ? "yes, in pages of " + MemorySize.format(device.pageGranularityBytes())
						: "no, so allocator auto means segmented");
		row("  Stream-ordered pools", device.supportsPools() ? "yes" : "no");
		row("  Managed memory", !device.supportsManagedMemory() ? "no"
				: device.concurrentManagedAccess() ? "yes" : "yes, but the host must wait for running kernels");
		for (AllocatorType allocator : Advice.supportedBy(device)) {
			check("  Allocator " + allocator, driver, device, allocator, Doctor::writeAndRead,
					HARDWARE + " If another allocator passes, set cuda.pool.allocator to it.");
		}
		check("  Kernel launch", driver, device, AllocatorType.SEGMENTED, Doctor::launch,
				"If the allocators pass, reinstall the NVIDIA driver: its PTX compiler (libnvidia-ptxjitcompiler)"
						+ " may be missing.");
	}

	private void check(String name, CudaDriver driver, DeviceInfo device, AllocatorType allocator,
			Consumer<CudaScope> work, String remedy) {
		try (CudaPools pools = CudaPools.builder(driver).build()) {
			pools.addDevice(device.id(),
					PoolSettings.defaults().withAllocator(allocator).withAcquireTimeout(Duration.ZERO));
			pools.run(work);
		}
		catch (CudaOutOfMemoryException ex) {
			fail(name, String.valueOf(ex.getMessage()), "See in nvidia-smi what holds the device's memory.");
			return;
		}
		catch (CudaPoolException | IllegalStateException | IllegalArgumentException ex) {
			fail(name, String.valueOf(ex.getMessage()), remedy);
			return;
		}
		row(name, "ok");
	}

	private static void writeAndRead(CudaScope scope) {
		byte[] written = new byte[4 << 20];
		new Random().nextBytes(written);
		if (!Arrays.equals(written, scope.upload(written).toByteArray())) {
			throw new IllegalStateException("The bytes read back differ from those written.");
		}
	}

	private static void launch(CudaScope scope) {
		int[] word = new int[1];
		DeviceBuffer buffer = scope.upload(word);
		scope.launch(STORE, Grid.of(1, 1), buffer, ANSWER);
		buffer.copyTo(word);
		if (word[0] != ANSWER) {
			throw new IllegalStateException("The kernel did not store its value.");
		}
	}

	private void fail(String name, String problem, String remedy) {
		this.failures++;
		row(name, "FAILED: " + problem);
		row("", remedy);
	}

	private void row(String name, String value) {
		this.out.printf("%-24s%s%n", name, value);
	}

}
