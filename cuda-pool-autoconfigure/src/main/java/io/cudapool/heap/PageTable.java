package io.cudapool.heap;

import java.util.Collections;
import java.util.IdentityHashMap;
import java.util.List;
import java.util.Map;
import java.util.Set;

import io.cudapool.driver.Cuda;
import io.cudapool.driver.DeviceContext;
import io.cudapool.error.CudaDriverException;
import org.jspecify.annotations.Nullable;

/**
 * Makes the driver's virtual-memory calls, and records each in the pages and slots only
 * once it has succeeded. The caller sees to it that no queued work uses what is unmapped.
 */
final class PageTable {

	private final DeviceContext context;

	private final long pageSize;

	private final Map<Integer, Integer> peerAccess;

	private final Set<Page> pages = Collections.newSetFromMap(new IdentityHashMap<>());

	private volatile long reserved;

	PageTable(DeviceContext context, long pageSize, Map<Integer, Integer> peerAccess) {
		this.context = context;
		this.pageSize = pageSize;
		this.peerAccess = peerAccess;
	}

	long reserved() {
		return this.reserved;
	}

	int pageCount() {
		return this.pages.size();
	}

	/** A new page, or null when the device is full. */
	@Nullable Page create() {
		try {
			int device = this.context.device().id();
			Page page = new Page(this.context.call((driver) -> driver.createPage(device, this.pageSize)));
			this.pages.add(page);
			this.reserved = this.pages.size() * this.pageSize;
			return page;
		}
		catch (CudaDriverException ex) {
			if (ex.code() == Cuda.ERROR_OUT_OF_MEMORY) {
				return null;
			}
			throw ex;
		}
	}

	void map(Slot slot, Page page) {
		unmap(slot);
		this.context.run((driver) -> driver.map(slot.address, this.pageSize, page.handle));
		slot.page = page;
		page.mappings.add(slot);
	}

	/** Sets the access rights that are missing, with one call for neighbouring slots. */
	void grantAccess(AddressRange range, int from, int to) {
		for (int start = from; start < to; start++) {
			int end = start;
			while (end < to && !range.slot(end).accessible) {
				end++;
			}
			if (end > start) {
				grantAccess(range.addressOf(start), (end - start) * this.pageSize);
				for (; start < end; start++) {
					range.slot(start).accessible = true;
				}
			}
		}
	}

	private void grantAccess(long address, long bytes) {
		this.context.run((driver) -> {
			driver.setAccess(address, bytes, this.context.device().id(), Cuda.ACCESS_READ_WRITE);
			this.peerAccess.forEach((peer, access) -> driver.setAccess(address, bytes, peer, access));
		});
	}

	void release(Page page) {
		while (!page.mappings.isEmpty()) {
			unmap(page.mappings.get(page.mappings.size() - 1));
		}
		this.context.run((driver) -> driver.releasePage(page.handle));
		this.pages.remove(page);
		this.reserved = this.pages.size() * this.pageSize;
	}

	void releaseAll() {
		List.copyOf(this.pages).forEach(this::release);
	}

	private void unmap(Slot slot) {
		Page page = slot.page;
		if (page != null) {
			this.context.run((driver) -> driver.unmap(slot.address, this.pageSize));
			page.mappings.remove(slot);
			slot.page = null;
			slot.fence = null;
			slot.accessible = false;
		}
	}

}
