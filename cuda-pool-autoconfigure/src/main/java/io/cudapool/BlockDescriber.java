package io.cudapool;

import java.util.ArrayList;
import java.util.Comparator;
import java.util.List;
import java.util.function.BooleanSupplier;

import io.cudapool.engine.Device;
import io.cudapool.engine.admission.Account;
import io.cudapool.engine.memory.Lease;
import io.cudapool.engine.spill.Group;
import io.cudapool.engine.stream.DeviceStream;
import io.cudapool.heap.Block;
import io.cudapool.heap.Listing;
import io.cudapool.heap.Quota;
import org.jspecify.annotations.Nullable;

/**
 * Lists a device's blocks as users see them.
 */
final class BlockDescriber implements Listing.Describer<BlockInfo> {

	private final Device device;

	private BlockDescriber(Device device) {
		this.device = device;
	}

	static List<BlockInfo> list(Device device, Runnable atLastMoment) {
		if (device.lifecycle.isClosed()) {
			atLastMoment.run();
			return List.of();
		}
		List<BlockInfo> blocks = Listing.of(device.heap, new BlockDescriber(device), atLastMoment);
		if (device.groups.count() > 0) {
			device.groups.describe(BlockDescriber::pagesOf).forEach(blocks::addAll);
			blocks.sort(Comparator.comparingLong(BlockInfo::address));
		}
		return blocks;
	}

	private static List<BlockInfo> pagesOf(Group group) {
		List<BlockInfo> pages = new ArrayList<>();
		group.pages()
			.forEach((address, size) -> pages
				.add(new OfBlock(address, size, size, BlockInfo.State.USED, 0, group.name, nameOf(group.account()))));
		return pages;
	}

	private static @Nullable String nameOf(@Nullable Quota quota) {
		return (quota instanceof Account account && !account.name.isEmpty()) ? account.name : null;
	}

	@Override
	public BlockInfo taken(Block block) {
		Lease lease = Lease.of(block);
		String label = (lease != null) ? lease.label : null;
		return new OfBlock(block.address(), block.size(), block.requested(), BlockInfo.State.USED,
				DeviceStream.of(block).handle, (label != null) ? label : this.device.kept.labelOf(block),
				nameOf(block.quota()));
	}

	@Override
	public BlockInfo free(long address, long size, BooleanSupplier pending) {
		boolean inUse = this.device.lifecycle.isSound() && pending.getAsBoolean();
		return new OfBlock(address, size, 0, inUse ? BlockInfo.State.PENDING : BlockInfo.State.FREE, 0, null, null);
	}

	@Override
	public long address(BlockInfo block) {
		return block.address();
	}

	@Override
	public long size(BlockInfo block) {
		return block.sizeBytes();
	}

	@Override
	public boolean isTaken(BlockInfo block) {
		return block.state() == BlockInfo.State.USED;
	}

	@Override
	public boolean isPending(BlockInfo block) {
		return block.state() == BlockInfo.State.PENDING;
	}

	private record OfBlock(long address, long sizeBytes, long requestedBytes, BlockInfo.State state, long streamHandle,
			@Nullable String label, @Nullable String tenant) implements BlockInfo {

	}

}
