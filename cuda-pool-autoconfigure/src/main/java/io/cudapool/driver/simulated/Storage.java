package io.cudapool.driver.simulated;

import java.util.List;

import io.cudapool.driver.simulated.Ranges.Range;

/** The physical bytes of one allocation or page, stored sparsely. */
class Storage {

	/** What memory holds before anything writes it. */
	static final byte POISON = (byte) 0xA5;

	final History history = new History();

	final Ranges<Placed> written = new Ranges<>();

	void read(long offset, long bytes, List<Run> into) {
		for (Range<Placed> range : this.written.slice(offset, offset + bytes)) {
			into.add(contents(range));
		}
	}

	void write(long offset, Run run) {
		this.written.put(offset, offset + run.length, new Placed(offset, run));
	}

	static Run contents(Range<Placed> range) {
		Placed placed = range.value();
		return (placed != null) ? placed.run().slice(range.start() - placed.offset(), range.length())
				: Run.repeating(POISON, range.length());
	}

	record Placed(long offset, Run run) {
	}

}
