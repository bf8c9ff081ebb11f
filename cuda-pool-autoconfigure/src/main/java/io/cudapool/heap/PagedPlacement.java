package io.cudapool.heap;

import java.util.ArrayList;
import java.util.Comparator;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.NavigableMap;
import java.util.Set;

import io.cudapool.driver.Cleanup;
import io.cudapool.driver.Cuda;
import io.cudapool.driver.DeviceContext;
import io.cudapool.driver.DeviceInfo;
import io.cudapool.driver.DriverCalls;
import io.cudapool.error.CudaDriverException;
import io.cudapool.error.CudaUnavailableException;
import io.cudapool.error.Internal;
import io.cudapool.heap.Outcome.Kind;
import io.cudapool.heap.WindowSearch.Window;
import io.cudapool.order.Fence;
import io.cudapool.order.Timeline;
import org.jspecify.annotations.Nullable;

/**
 * Blocks in a large reserved address range, with physical pages only under the slots that
 * need them. Addresses are chosen by best fit, whether or not they have pages. A slot
 * that lacks one gets the page that has been free longest, and pages are created only
 * when none is free. Live data never moves.
 * <p>
 * A moved page stays mapped at its old slot, as an alias, so moving it back costs no
 * driver call. A warm pool thus seldom maps at all.
 * <p>
 * A block that needs very many new pages gets {@link LargePage large ones} under its
 * whole slots, and the heap builds them, and the ordinary ones of its other bare slots,
 * outside its lock. Trimmed pages of both kinds are retired, and the heap frees them
 * outside its lock too.
 * <p>
 * Invariant: every slot in which a taken block lies is its page's home, or part of a
 * large page that the block covers. The work that may still use a page follows it from
 * home to home. Mapping comes first and changes no home, so a failed call leaves only
 * aliases and free pages behind.
 *
 * @hidden
 */
@Internal
public final class PagedPlacement extends ArenaPlacement {

	/**
	 * A page costs the driver the same whatever its size, so this trades bytes for time.
	 */
	private static final long LARGEST_PAGE = 12L << 20;

	/** A smaller pool gets smaller pages, so that it has about this many. */
	private static final long PAGES_WANTED = 1024;

	/** The ways in which the driver says that it has no such range of addresses. */
	private static final Set<Integer> NO_ADDRESSES = Set.of(Cuda.ERROR_OUT_OF_MEMORY, Cuda.ERROR_INVALID_VALUE,
			Cuda.ERROR_OPERATING_SYSTEM, Cuda.ERROR_NOT_SUPPORTED);

	private final DeviceContext context;

	private final Pages pages;

	private final LargePages largePages;

	private @Nullable Construction construction;

	/** The small arena's range and the large one's; empty until first use. */
	private final List<AddressRange> ranges = new ArrayList<>();

	/** What is reserved for the ranges, once it is. */
	private volatile @Nullable AddressPlan plan;

	/**
	 * Creates the placement.
	 * @param peerAccess the access flags of other devices
	 */
	public PagedPlacement(DeviceContext context, long limit, Map<Integer, Integer> peerAccess) {
		this.context = context;
		this.pages = new Pages(context, pageSize(context.device(), limit), peerAccess);
		this.largePages = new LargePages(this.pages, this.readiness);
	}

	/** The page size of a pool that starts with this limit. It never changes. */
	public static long pageSize(DeviceInfo device, long limit) {
		long wanted = Math.max(1, Math.min(LARGEST_PAGE, Long.highestOneBit(limit / PAGES_WANTED)));
		return Block.alignUp(wanted, device.pageGranularityBytes());
	}

	@Override
	long reserved() {
		return this.pages.reserved();
	}

	@Override
	public void openTo(int peer) {
		this.pages.openTo(peer);
	}

	@Override
	List<Remnant> remnants() {
		return this.pages.remnants();
	}

	@Override
	long unbuilt() {
		return this.pages.unbuilt.get();
	}

	@Override
	long capacity(long limit) {
		return this.pages.count(limit) * this.pages.size;
	}

	@Override
	Outcome take(long size, Timeline user, long limit) {
		return take(size, user, limit, BuildMode.PLAIN);
	}

	@Override
	Outcome take(long size, Timeline user, long limit, BuildMode mode) {
		AddressRange own = this.ranges.get((arenaFor(size) == this.small) ? 0 : 1);
		Outcome outcome = build(own, size, user, user, limit, mode);
		if (isStuck(outcome)) {
			outcome = build(own, size, user, null, limit, mode);
		}
		if (!isStuck(outcome)) {
			return outcome;
		}
		// The last room may be in the other arena's partly used pages.
		Outcome other = build(this.ranges.get(1 - this.ranges.indexOf(own)), size, user, null,
				(outcome.kind() == Kind.DRIVER) ? 0 : limit, mode);
		if (!isStuck(other)) {
			return other;
		}
		// Free large pages may be in the way, with their bytes or their addresses.
		Fence pending = this.largePages.retire(0);
		return this.pages.hasRetired() ? Outcome.refused(Kind.RELEASING)
				: Outcome.refused(outcome.kind(), Fence.union(outcome.pending(), pending));
	}

	private static boolean isStuck(Outcome outcome) {
		return outcome.block() == null && outcome.kind() != Kind.RELEASING;
	}

	@Override
	void give(Block block, Timeline home, long stamp, @Nullable Fence others) {
		if (block.size >= this.pages.size) {
			this.readiness.follow(home, stamp);
		}
		super.give(block, home, stamp, others);
	}

	@Override
	@Nullable Construction construction() {
		Construction started = this.construction;
		this.construction = null;
		return started;
	}

	@Override
	boolean hasMetBusyStream() {
		return this.readiness.hasMetBusyStream();
	}

	@Override
	@Nullable Fence workThatSparesGrowth(long size, Timeline user, long enough, long limit) {
		this.readiness.reset();
		FreePages free = sortFreePages(user);
		int lacking = this.pages.count(size + this.pages.size - 1) - free.ready.size() - this.largePages.freeSlots();
		if (lacking <= 0 || lacking > this.pages.room(limit) || reserved() + lacking * this.pages.size <= enough) {
			return null;
		}
		Map<Timeline, Long> earliest = new HashMap<>();
		for (Page page : free.busy) {
			for (Fence work = Pages.workOn(page); work != null; work = work.next()) {
				earliest.merge(work.timeline(), work.stamp(), Math::min);
			}
		}
		earliest.remove(user);
		Fence first = null;
		for (Map.Entry<Timeline, Long> work : earliest.entrySet()) {
			first = Fence.add(first, work.getKey(), work.getValue());
		}
		return first;
	}

	@Override
	boolean freeWaitsForKernels() {
		return false;
	}

	@Override
	List<Retired> retired() {
		return this.pages.retired();
	}

	@Override
	void prepare(long limit) {
		if (this.ranges.isEmpty()) {
			this.context.run((driver) -> reserveAddresses(driver, limit));
		}
	}

	private void reserveAddresses(DriverCalls driver, long limit) {
		long total = this.context.device().totalBytes();
		CudaDriverException refusal = null;
		long bytes = 0;
		for (AddressPlan candidate : AddressPlan.ladder(capacity(total) + this.pages.size,
				capacity(Math.min(limit, total)) + this.pages.size)) {
			bytes = candidate.bytes();
			try {
				addRanges(driver.reserveAddresses(bytes, Long.lowestOneBit(this.pages.size)), candidate);
				return;
			}
			catch (CudaDriverException ex) {
				if (!NO_ADDRESSES.contains(ex.code())) {
					throw ex;
				}
				refusal = ex;
			}
		}
		throw new CudaUnavailableException(
				"The driver refused to reserve even " + (bytes >> 20) + " MiB of addresses for the paged allocator of"
						+ " device " + this.context.device().id() + ".",
				"Raise the process's limit on virtual memory (ulimit -v), lower cuda.pool.limit,"
						+ " or set cuda.pool.allocator to segmented.",
				refusal);
	}

	private void addRanges(long base, AddressPlan reserved) {
		this.plan = reserved;
		this.ranges.add(new AddressRange(this.small, this.pages, base, reserved.small()));
		this.ranges.add(new AddressRange(this.large, this.pages, base + reserved.small(), reserved.large()));
		this.ranges.forEach((range) -> range.arena.backing = range);
	}

	@Override
	long largestLimit() {
		AddressPlan reserved = this.plan;
		return (reserved != null) ? reserved.largestLimit() : Long.MAX_VALUE;
	}

	@Override
	long largestBeside(NavigableMap<Long, Long> staying, long limit) {
		int touched = this.ranges.stream().mapToInt((range) -> range.slotsUnder(staying)).sum();
		// Pages above a lowered limit serve until they are trimmed.
		int spare = Math.max(0, this.pages.count(Math.max(limit, this.pages.staying())) - touched);
		return this.ranges.stream()
			.mapToLong((range) -> range.largestBetween(staying, spare))
			.max()
			.orElse(capacity(limit));
	}

	/**
	 * Builds a block from free and new pages.
	 * @param readyFor the stream that must not have to wait, or null if it may
	 */
	private Outcome build(AddressRange range, long size, Timeline user, @Nullable Timeline readyFor, long limit,
			BuildMode mode) {
		long search = this.pages.nextSearch();
		List<Page> free = freePages(readyFor);
		free.forEach((page) -> page.freeIn = search);
		WindowSearch windows = new WindowSearch(range, this.pages, search, size, readyFor, free.size());
		Window window = windows.find();
		if (window == null) {
			return Outcome.refused(Kind.FRAGMENTED, windows.obstacle());
		}
		List<Slot> vacant = keepMappedPages(range, window, search);
		free.removeIf((page) -> page.chosenIn == search);
		int firstUntouched = Math.max(window.from(), range.slotsUsed);
		int vacancies = vacant.size() + Math.max(0, window.to() - firstUntouched);
		int creating = Math.max(0, vacancies - free.size());
		if ((mode == BuildMode.NOT_NOW && vacancies >= LargePages.THRESHOLD)
				|| (limit > 0 && this.largePages.makeWay(creating, window.address(), window.address() + size))) {
			return Outcome.refused(Kind.RELEASING);
		}
		if (creating > this.pages.room(limit)) {
			return Outcome.refused(Kind.FRAGMENTED, windows.obstacle());
		}
		boolean many = creating >= LargePages.THRESHOLD;
		if (many && mode == BuildMode.PLAIN
				&& this.context.call(DriverCalls::freeMemory) < creating * this.pages.size) {
			return Outcome.refused(Kind.DRIVER, windows.obstacle());
		}

		List<LargePage> claimed = new ArrayList<>();
		Block block = null;
		try {
			if (many && mode == BuildMode.UNLOCKED) {
				this.largePages.claim(range, window, size, creating, claimed);
			}
			for (int index = firstUntouched; index < window.to(); index = range.after(index)) {
				vacant.add(range.slot(index));
			}
			vacant.removeIf((slot) -> range.slot(range.indexOf(slot.address)).large != null);
			if (!map(range, window, vacant, free)) {
				return Outcome.refused(Kind.DRIVER, windows.obstacle());
			}
			Outcome outcome = Outcome.serving(vacancies > 0);
			block = carve(range, window, size, user, claimed);
			this.largePages.noteCreated(creating);
			return outcome.of(block);
		}
		finally {
			if (block == null) {
				claimed.forEach(this.pages::retire);
			}
		}
	}

	/** Takes a window behind its last users, and notes what remains to be built. */
	private Block carve(AddressRange range, Window window, long size, Timeline user, List<LargePage> claimed) {
		Fence earlier = Fence.union(range.inheritedBy(window.address(), size),
				PendingRanges.within(window.block(), window.address(), window.address() + size));
		Fence.orderBefore(earlier, user);
		// Made first, so that nothing can fail once the block is cut.
		Block[] block = new Block[1];
		Construction rest = null;
		if (!claimed.isEmpty()) {
			List<Runnable> steps = claimed.stream().<Runnable>map((page) -> () -> this.pages.build(page)).toList();
			rest = new Construction(steps, () -> this.pages.finish(claimed), () -> {
				give(block[0], user, 0, earlier);
				claimed.forEach(this.pages::retire);
			});
		}
		block[0] = range.arena.carve(window.block(), window.address(), size);
		this.construction = rest;
		return block[0];
	}

	/** The free pages that a stream need not wait for, or all of them. */
	private List<Page> freePages(@Nullable Timeline readyFor) {
		List<Page> free = new ArrayList<>();
		if (this.pages.occupied < this.pages.count(this.pages.staying())) {
			forEachFreePage((page, block) -> {
				if (readyFor == null || isReady(page, block, readyFor)) {
					free.add(page);
				}
			});
		}
		return free;
	}

	/** With no stream, a page is ready once all its work has ended. */
	private FreePages sortFreePages(@Nullable Timeline user) {
		FreePages free = new FreePages(new ArrayList<>(), new ArrayList<>());
		forEachFreePage((page, block) -> (isReady(page, block, user) ? free.ready : free.busy).add(page));
		return free;
	}

	private boolean isReady(Page page, @Nullable Block block, @Nullable Timeline user) {
		Slot home = page.home;
		return home == null || block == null || (this.readiness.isReady(home.inherited, user)
				&& home.range.arena.isReady(block, home.address, home.address + this.pages.size, user));
	}

	private void forEachFreePage(FreePageVisitor visitor) {
		for (Page page : this.pages.all) {
			if (page.home == null) {
				visitor.visit(page, null);
			}
		}
		for (AddressRange range : this.ranges) {
			Bins free = range.arena.free;
			for (Block block = free.first(this.pages.size); block != null; block = free.after(block)) {
				int end = Math.min(range.slotsUsed, range.indexOf(block.end()));
				for (int index = range.indexFrom(block.address); index < end; index++) {
					Slot slot = range.slot(index);
					if (slot.home && slot.page != null) {
						visitor.visit(slot.page, block);
					}
				}
			}
		}
	}

	/**
	 * Keeps the pages that the window is mapped to. Returns the slots left without, apart
	 * from untouched ones.
	 */
	private static List<Slot> keepMappedPages(AddressRange range, Window window, long search) {
		int end = Math.min(window.to(), range.slotsUsed);
		for (int index = window.from(); index < end; index = range.after(index)) {
			Slot slot = range.slot(index);
			if (slot.home && slot.page != null) {
				slot.page.chosenIn = search;
			}
		}
		List<Slot> vacant = new ArrayList<>();
		for (int index = window.from(); index < end; index = range.after(index)) {
			Slot slot = range.slot(index);
			if (slot.page != null && slot.page.freeIn == search && slot.page.chosenIn != search) {
				slot.page.chosenIn = search;
			}
			else if (!slot.home && slot.large == null) {
				vacant.add(slot);
			}
		}
		return vacant;
	}

	/**
	 * Returns false when the driver runs out, having released the pages that it created.
	 */
	private boolean map(AddressRange range, Window window, List<Slot> vacant, List<Page> donors) {
		int existing = this.pages.all.size();
		range.slotsUsed = Math.max(range.slotsUsed, window.to());
		donors.sort(Comparator.comparingLong(Page::lastUse));
		try {
			while (donors.size() < vacant.size()) {
				donors.add(this.pages.create());
			}
			for (int i = 0; i < vacant.size(); i++) {
				this.pages.map(vacant.get(i), donors.get(i));
			}
			for (int index = window.from(); index < window.to(); index = range.after(index)) {
				if (range.slot(index).large == null) {
					this.pages.grantAccess(range.slot(index));
				}
			}
			return true;
		}
		catch (CudaDriverException ex) {
			while (!ex.isSticky() && this.pages.all.size() > existing) {
				this.pages.release(this.pages.all.get(this.pages.all.size() - 1));
			}
			if (ex.code() == Cuda.ERROR_OUT_OF_MEMORY) {
				return false;
			}
			throw ex;
		}
	}

	@Override
	@Nullable Fence release(long target) {
		this.readiness.reset();
		FreePages free = sortFreePages(null);
		List<Page> idle = free.ready;
		idle.sort(Comparator.comparingLong(Page::lastUse));
		// Large pages go first, as fewer requests can use them.
		Fence pending = this.largePages.retire(target);
		long excess = Math.max(0, this.pages.staying() - target);
		this.pages.retire(idle.subList(0, Math.min(idle.size(), this.pages.count(excess + this.pages.size - 1))));
		if (this.pages.staying() <= target) {
			return null;
		}
		for (Page page : free.busy) {
			pending = Fence.union(pending, Pages.workOn(page));
		}
		return pending;
	}

	@Override
	long stranded(long taken) {
		return this.pages.occupied * this.pages.size - taken;
	}

	/** A free block shorter than a page lies between taken ones, so it has memory. */
	@Override
	int freeBlocks() {
		int[] count = { this.small.free.count() + this.large.free.count() };
		for (AddressRange range : this.ranges) {
			Bins free = range.arena.free;
			for (Block block = free.first(this.pages.size); block != null; block = free.after(block)) {
				count[0]--;
				range.visit(block, (whole, start, end) -> count[0]++);
			}
		}
		return count[0];
	}

	@Override
	Walk walk() {
		return new ListWalk(
				this.ranges.stream().map((range) -> new ListWalk.BlockList(range.firstEdge, range::visit)).toList());
	}

	@Override
	void close() {
		Cleanup cleanup = new Cleanup();
		this.pages.retire(List.copyOf(this.pages.all));
		List.copyOf(this.pages.large).forEach(this.pages::retire);
		for (Retired retired : this.pages.retired()) {
			cleanup.attempt(() -> {
				retired.free().run();
				retired.forget().run();
			});
		}
		AddressPlan reserved = this.plan;
		if (reserved != null && !this.ranges.isEmpty() && !this.pages.hasRetiredMappings()) {
			long base = this.ranges.get(0).addressOf(0);
			cleanup.attempt(() -> {
				this.context.run((driver) -> driver.freeAddresses(base, reserved.bytes()));
				this.ranges.clear();
			});
		}
		cleanup.finish();
	}

	private record FreePages(List<Page> ready, List<Page> busy) {

	}

	private interface FreePageVisitor {

		/** {@code block} is the free block over the page's home, if it has one. */
		void visit(Page page, @Nullable Block block);

	}

}
