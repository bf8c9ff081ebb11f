package io.cudapool.driver.simulated;

/** What is remembered of a piece of work after it has run. */
final class Stamp {

	final Stream stream;

	final long position;

	final String name;

	/** When the host saw it end; 0 until then, or if its stream lost track of it. */
	long observedAt;

	Stamp(Stream stream, long position, String name) {
		this.stream = stream;
		this.position = position;
		this.name = name;
	}

	boolean observedBefore(long time) {
		return this.position <= this.stream.observed && this.observedAt < time;
	}

	@Override
	public String toString() {
		return this.name + " on " + this.stream;
	}

}
