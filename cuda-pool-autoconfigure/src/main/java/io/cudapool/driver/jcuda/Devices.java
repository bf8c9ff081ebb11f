package io.cudapool.driver.jcuda;

import java.nio.ByteBuffer;
import java.util.Arrays;
import java.util.List;
import java.util.UUID;
import java.util.stream.IntStream;

import com.sun.jna.Native;
import io.cudapool.driver.DeviceInfo;

import static io.cudapool.driver.jcuda.Results.check;

/**
 * Describes the devices, without creating a context.
 */
final class Devices {

	private static final int CAPABILITY_MAJOR = 75;

	private static final int CAPABILITY_MINOR = 76;

	private static final int MANAGED_MEMORY = 83;

	private static final int CONCURRENT_MANAGED_ACCESS = 89;

	private static final int VIRTUAL_MEMORY = 102;

	private static final int MEMORY_POOLS = 115;

	private static final int GRANULARITY_MINIMUM = 0;

	private Devices() {
	}

	static int count() {
		int[] count = new int[1];
		check("cuDeviceGetCount", LibCuda.cuDeviceGetCount(count));
		return count[0];
	}

	static List<DeviceInfo> describeAll() {
		return IntStream.range(0, count()).mapToObj(Devices::describe).toList();
	}

	/**
	 * A MIG instance has a UUID of its own beside that of its card, and MIG in its name.
	 */
	static String formatUuid(byte[] own, byte[] card, String name) {
		boolean mig = !Arrays.equals(own, card) || name.contains(" MIG ");
		ByteBuffer bytes = ByteBuffer.wrap(own);
		return (mig ? "MIG-" : "GPU-") + new UUID(bytes.getLong(0), bytes.getLong(Long.BYTES));
	}

	private static DeviceInfo describe(int device) {
		byte[] text = new byte[256];
		check("cuDeviceGetName", LibCuda.cuDeviceGetName(text, text.length, device));
		String name = Native.toString(text, "UTF-8");
		long[] totalBytes = new long[1];
		check("cuDeviceTotalMem", LibCuda.cuDeviceTotalMem_v2(totalBytes, device));
		String capability = attribute(device, CAPABILITY_MAJOR) + "." + attribute(device, CAPABILITY_MINOR);
		return new DeviceInfo.Values(device, name, uuid(device, name), totalBytes[0], capability, granularity(device),
				attribute(device, MEMORY_POOLS) != 0, attribute(device, MANAGED_MEMORY) != 0,
				attribute(device, CONCURRENT_MANAGED_ACCESS) != 0);
	}

	private static String uuid(int device, String name) {
		byte[] own = new byte[16];
		byte[] card = new byte[16];
		check("cuDeviceGetUuid", LibCuda.cuDeviceGetUuid_v2(own, device));
		return formatUuid(own, (LibCuda.cuDeviceGetUuid(card, device) == 0) ? card : own, name);
	}

	private static long granularity(int device) {
		if (attribute(device, VIRTUAL_MEMORY) == 0) {
			return 0;
		}
		long[] bytes = new long[1];
		check("cuMemGetAllocationGranularity",
				LibCuda.cuMemGetAllocationGranularity(bytes, Structs.pageProperties(device), GRANULARITY_MINIMUM));
		return bytes[0];
	}

	static int attribute(int device, int attribute) {
		int[] value = new int[1];
		check("cuDeviceGetAttribute", LibCuda.cuDeviceGetAttribute(value, attribute, device));
		return value[0];
	}

}
