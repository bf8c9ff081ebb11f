package io.cudapool.guest;

import java.util.Arrays;
import java.util.List;
import java.util.Objects;

import io.cudapool.engine.GuestAccess;
import io.cudapool.engine.memory.Span;
import org.jspecify.annotations.Nullable;

/**
 * Spans by address. A map of boxed keys would cost libtorch's requests several cache
 * misses each, so this probes linearly in two arrays.
 */
final class SpanTable {

	private long[] addresses = new long[1024];

	private @Nullable Span[] spans = new Span[1024];

	private int count;

	/** Replaces any other span at that address. */
	synchronized void put(Span span) {
		if (2 * this.count >= this.spans.length) {
			grow();
		}
		int place = placeOf(span.address());
		this.count += (this.spans[place] == null) ? 1 : 0;
		set(place, span);
	}

	synchronized @Nullable Span get(long address) {
		return this.spans[placeOf(address)];
	}

	synchronized @Nullable Span remove(long address) {
		int gap = placeOf(address);
		Span removed = this.spans[gap];
		if (removed == null) {
			return null;
		}
		// Later spans of the run move up, unless that would put them before their home.
		int mask = this.spans.length - 1;
		for (int place = (gap + 1) & mask; this.addresses[place] != 0; place = (place + 1) & mask) {
			if (((place - homeOf(this.addresses[place])) & mask) >= ((place - gap) & mask)) {
				set(gap, this.spans[place]);
				gap = place;
			}
		}
		set(gap, null);
		this.count--;
		return removed;
	}

	synchronized List<Span> all() {
		return Arrays.stream(this.spans).filter(Objects::nonNull).toList();
	}

	List<Span> on(GuestAccess device) {
		return all().stream().filter((span) -> span.home().device == device.lifecycle).toList();
	}

	synchronized boolean isEmpty() {
		return this.count == 0;
	}

	private void set(int place, @Nullable Span span) {
		this.addresses[place] = (span != null) ? span.address() : 0;
		this.spans[place] = span;
	}

	/** Where an address is, or else where it would go. */
	private int placeOf(long address) {
		int place = homeOf(address);
		while (this.addresses[place] != 0 && this.addresses[place] != address) {
			place = (place + 1) & (this.spans.length - 1);
		}
		return place;
	}

	private int homeOf(long address) {
		return (int) ((address * 0x9E3779B97F4A7C15L) >>> Long.numberOfLeadingZeros(this.spans.length - 1L));
	}

	private void grow() {
		@Nullable Span[] old = this.spans;
		long[] moreAddresses = new long[2 * old.length];
		this.spans = new Span[2 * old.length];
		this.addresses = moreAddresses;
		for (Span span : old) {
			if (span != null) {
				set(placeOf(span.address()), span);
			}
		}
	}

}
