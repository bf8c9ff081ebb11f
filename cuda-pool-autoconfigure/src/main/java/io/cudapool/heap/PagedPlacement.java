package io.cudapool.heap;

import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.function.Consumer;

import io.cudapool.driver.Cuda;
import io.cudapool.driver.DeviceContext;
import io.cudapool.error.CudaDriverException;
import io.cudapool.error.Internal;
import io.cudapool.heap.Block.State;
import io.cudapool.heap.Outcome.Kind;
import io.cudapool.heap.WindowSearch.Window;
import org.jspecify.annotations.Nullable;

/**
 * Blocks in a large reserved address range, with physical pages mapped only where they
 * are needed. When no free block is large enough, one is built from pages that lie wholly
 * inside other free blocks, and pages are created only when those run out. Live data
 * never moves.
 * <p>
 * A moved page stays mapped at its old slot, as an alias, so moving it back costs no
 * driver call.
 * <p>
 * Invariant: a slot is its page's home exactly when free or taken blocks cover it; holes
 * cover all other slots. The work that may still use a page follows it from home to home.
 * Mapping comes first and changes no home, so a failed call leaves only aliases and spare
 * pages behind.
 *
 * @hidden
 */
@Internal
public final class PagedPlacement extends ArenaPlacement {

	/**
	 * A page costs the driver the same whatever its size, so this trades bytes for time.
	 */
	private static final long LARGEST_PAGE = Long.getLong("t.page", 8L) << 20;

	/** A smaller pool gets smaller pages, so that it has about this many. */
	private static final long PAGES_WANTED = 1024;

	/** Addresses reserved for large blocks, as a multiple of the device's memory. */
	private static final long ADDRESS_SPREAD = 8;

	private final DeviceContext context;

	private final long pageSize;

	private final PageTable table;

	/** The small arena's range and the large one's; empty until first use. */
	private final List<AddressRange> ranges = new ArrayList<>();

	/** Pages with no home. */
	private final List<Page> spare = new ArrayList<>();

	/** What the current search found free: the spare pages, then by block and address. */
	private final List<Page> freePages = new ArrayList<>();

	private long search;

	/**
	 * Creates the placement.
	 * @param peerAccess the access flags of other devices
	 */
	public PagedPlacement(DeviceContext context, long limit, Map<Integer, Integer> peerAccess) {
		this.context = context;
		this.pageSize = Math.max(context.device().pageGranularityBytes(),
				Math.min(LARGEST_PAGE, Long.highestOneBit(limit / PAGES_WANTED)));
		this.table = new PageTable(context, this.pageSize, peerAccess);
	}

	@Override
	long reserved() {
		return this.table.reserved();
	}

	@Override
	long capacity(long limit) {
		return limit & -this.pageSize;
	}

	@Override
	Outcome take(long size, Timeline user, long limit) {
		reserveAddresses();
		Outcome outcome = build(size, user, user, limit);
		if (outcome.block() != null) {
			return outcome;
		}
		Outcome free = takeAnyFree(size, user);
		return (free != null) ? free : build(size, user, null, limit);
	}

	private void reserveAddresses() {
		if (this.ranges.isEmpty()) {
			long memory = addressUnit();
			long base = this.context
				.call((driver) -> driver.reserveAddresses((ADDRESS_SPREAD + 2) * memory, this.pageSize));
			this.ranges.add(new AddressRange(this.small, base, 2 * memory, this.pageSize));
			this.ranges.add(new AddressRange(this.large, base + 2 * memory, ADDRESS_SPREAD * memory, this.pageSize));
		}
	}

	private long addressUnit() {
		return Block.alignUp(this.context.device().totalBytes(), this.pageSize);
	}

	/**
	 * Builds a block from free and new pages.
	 * @param readyFor the stream that must not have to wait, or null if it may
	 */
	private Outcome build(long size, Timeline user, @Nullable Timeline readyFor, long limit) {
		AddressRange range = this.ranges.get((arenaFor(size) == this.small) ? 0 : 1);
		findFreePages(readyFor);
		WindowSearch windows = new WindowSearch(range, this.readiness, this.search, size, readyFor,
				this.freePages.size(), this.table.pageCount());
		Window window = windows.find();
		if (window == null) {
			return Outcome.refused(Kind.FRAGMENTED, windows.obstacle());
		}
		List<Slot> vacant = chooseMappedPages(range, window);
		List<Page> donors = chooseDonors(vacant.size());
		long missing = (vacant.size() - donors.size()) * this.pageSize;
		if (missing > 0 && missing > limit - reserved()) {
			return Outcome.refused(Kind.FRAGMENTED, windows.obstacle());
		}
		if (!createPages(donors, vacant.size()) || !map(range, window, vacant, donors)) {
			releaseSpare(0);
			return Outcome.refused(Kind.DRIVER);
		}
		evict();
		Block block = settle(range, window, size, user);
		return Outcome.served(range.arena.takeInOrder(block, window.address(), size, user), !vacant.isEmpty());
	}

	private void findFreePages(@Nullable Timeline readyFor) {
		this.search++;
		this.freePages.clear();
		for (Page page : this.spare) {
			if (readyFor == null || this.readiness.isReady(page.fence, readyFor)) {
				markFree(page, null);
			}
		}
		for (AddressRange range : this.ranges) {
			Bins free = range.arena.free;
			for (Block block = free.first(this.pageSize); block != null; block = free.after(block)) {
				int end = range.indexOf(block.end());
				int index = range.indexFrom(block.address);
				boolean allReady = readyFor == null || index >= end
						|| range.arena.isReady(block, block.end(), readyFor);
				for (; index < end; index++) {
					Slot slot = range.slot(index);
					if (allReady || this.readiness.isReady(fenceOf(block, slot), readyFor)) {
						markFree(Objects.requireNonNull(slot.page), block);
					}
				}
			}
		}
	}

	private @Nullable Fence fenceOf(Block block, Slot slot) {
		return Marks.within(block, slot.address, slot.address + this.pageSize);
	}

	private void markFree(Page page, @Nullable Block block) {
		page.freeIn = this.search;
		page.block = block;
		page.leaving = false;
		this.freePages.add(page);
	}

	/** Keeps the pages that the window is mapped to; answers the slots left without. */
	private List<Slot> chooseMappedPages(AddressRange range, Window window) {
		for (int index = window.from(); index < window.to(); index++) {
			Slot slot = range.slot(index);
			if (slot.page != null && slot.isHome()) {
				slot.page.chosenIn = this.search;
			}
		}
		List<Slot> vacant = new ArrayList<>();
		for (int index = window.from(); index < window.to(); index++) {
			Slot slot = range.slot(index);
			if (slot.page != null && slot.page.freeIn == this.search && slot.page.chosenIn != this.search) {
				choose(slot.page);
			}
			else if (!slot.isHome()) {
				vacant.add(slot);
			}
		}
		return vacant;
	}

	/** Takes pages from the smallest free blocks, which are the least use as they are. */
	private List<Page> chooseDonors(int wanted) {
		List<Page> donors = new ArrayList<>();
		for (int i = 0; i < this.freePages.size() && donors.size() < wanted; i++) {
			Page page = this.freePages.get(i);
			if (page.chosenIn != this.search) {
				choose(page);
				donors.add(page);
			}
		}
		return donors;
	}

	private void choose(Page page) {
		page.chosenIn = this.search;
		page.leaving = true;
	}

	private boolean createPages(List<Page> donors, int wanted) {
		while (donors.size() < wanted) {
			Page page = this.table.create();
			if (page == null) {
				return false;
			}
			this.spare.add(page);
			donors.add(page);
		}
		return true;
	}

	/** Answers false when the driver has no memory left for its own page tables. */
	private boolean map(AddressRange range, Window window, List<Slot> vacant, List<Page> donors) {
		range.slotsUsed = Math.max(range.slotsUsed, window.to());
		try {
			for (int i = 0; i < vacant.size(); i++) {
				this.table.map(vacant.get(i), donors.get(i));
			}
			this.table.grantAccess(range, window.from(), window.to());
			return true;
		}
		catch (CudaDriverException ex) {
			if (ex.code() == Cuda.ERROR_OUT_OF_MEMORY) {
				return false;
			}
			throw ex;
		}
	}

	/** Cuts the leaving pages out of their free blocks, neighbours together. */
	private void evict() {
		for (int start = 0, count = this.freePages.size(); start < count; start++) {
			Page first = this.freePages.get(start);
			Block block = first.block;
			if (!first.leaving || block == null) {
				continue;
			}
			long address = Objects.requireNonNull(first.home).address;
			long end = address;
			for (Page page = first; page != null; page = leavingNeighbour(start + 1, block, end)) {
				Slot home = Objects.requireNonNull(page.home);
				start += (page == first) ? 0 : 1;
				page.fence = fenceOf(block, home);
				page.home = null;
				home.fence = page.fence;
				this.spare.add(page);
				end += this.pageSize;
			}
			Arena arena = Objects.requireNonNull(block.arena);
			arena.vacate(arena.carve(block, address, end - address));
		}
	}

	private @Nullable Page leavingNeighbour(int index, Block block, long address) {
		Page page = (index < this.freePages.size()) ? this.freePages.get(index) : null;
		return (page != null && page.leaving && page.block == block && page.home != null
				&& page.home.address == address) ? page : null;
	}

	/**
	 * Makes the window's slots the homes of their pages; answers the free block there.
	 */
	private Block settle(AddressRange range, Window window, long size, Timeline user) {
		long start = range.addressOf(window.from());
		long end = range.addressOf(window.to());
		Block block = window.anchor();
		while (block.state != State.FREE || block.end() < window.address() + size) {
			if (block.state != State.HOLE || block.end() <= start) {
				block = block.next;
				continue;
			}
			long from = Math.max(start, block.address);
			long to = Math.min(end, block.end());
			Fence fence = null;
			for (int index = range.indexOf(from); index < range.indexOf(to); index++) {
				Slot slot = range.slot(index);
				Page page = Objects.requireNonNull(slot.page);
				fence = Fence.union(fence, page.fence);
				page.home = slot;
				page.fence = null;
				slot.fence = null;
			}
			block = range.arena.give(range.arena.carve(block, from, to - from), user, 0, fence);
		}
		this.spare.removeIf((page) -> page.home != null);
		return block;
	}

	@Override
	@Nullable Fence release(long target) {
		this.readiness.reset();
		Fence pending = releaseSpare(target);
		findFreePages(null);
		long excess = reserved() - target;
		for (int i = this.freePages.size() - 1; i >= 0 && excess > 0; i--) {
			Page page = this.freePages.get(i);
			if (page.block != null && page.home != null) {
				Fence fence = fenceOf(page.block, page.home);
				page.leaving = this.readiness.hasEnded(fence);
				excess -= page.leaving ? this.pageSize : 0;
				pending = Fence.union(pending, fence);
			}
		}
		evict();
		releaseSpare(target);
		this.freePages.clear();
		return (reserved() > target) ? pending : null;
	}

	private @Nullable Fence releaseSpare(long target) {
		Fence pending = null;
		for (int i = this.spare.size() - 1; i >= 0 && reserved() > target; i--) {
			Page page = this.spare.get(i);
			if (this.readiness.hasEnded(page.fence)) {
				this.table.release(page);
				this.spare.remove(i);
			}
			else {
				pending = Fence.union(pending, page.fence);
			}
		}
		return pending;
	}

	@Override
	long stranded(long taken) {
		long pages = this.spare.size();
		for (AddressRange range : this.ranges) {
			Bins free = range.arena.free;
			for (Block block = free.first(this.pageSize); block != null; block = free.after(block)) {
				pages += Math.max(0, range.indexOf(block.end()) - range.indexFrom(block.address));
			}
		}
		return reserved() - taken - pages * this.pageSize;
	}

	@Override
	void forEach(Consumer<Block> visitor) {
		this.ranges.forEach((range) -> visitList(range.firstEdge, visitor));
	}

	@Override
	void close() {
		this.table.releaseAll();
		if (!this.ranges.isEmpty()) {
			long base = this.ranges.get(0).addressOf(0);
			this.context.run((driver) -> driver.freeAddresses(base, (ADDRESS_SPREAD + 2) * addressUnit()));
			this.ranges.clear();
		}
	}

}
