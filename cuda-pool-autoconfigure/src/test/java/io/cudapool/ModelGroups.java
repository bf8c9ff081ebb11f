package io.cudapool;

import java.util.ArrayList;
import java.util.List;
import java.util.Random;

import io.cudapool.engine.spill.Groups;
import io.cudapool.error.CudaOutOfMemoryException;
import io.cudapool.support.Rig;

import static io.cudapool.support.Rig.MIB;
import static org.assertj.core.api.Assertions.assertThat;

/**
 * The spill groups of {@link PoolModelTests}, with what each of their buffers holds.
 */
final class ModelGroups {

	private final Rig rig;

	private final Random random;

	private final List<Entry> entries = new ArrayList<>();

	private int names;

	ModelGroups(Rig rig, Random random) {
		this.rig = rig;
		this.random = random;
	}

	void act(DeviceAllocator owner, CudaStream stream) {
		if (this.entries.size() < 5) {
			this.entries.add(new Entry(owner.createSpillGroup("group-" + this.names++)));
		}
		Entry entry = this.entries.get(this.random.nextInt(this.entries.size()));
		try {
			int dice = this.random.nextInt(40);
			if (dice == 0) {
				this.entries.remove(entry);
				entry.group.close();
			}
			else if (dice < 6) {
				entry.group.spill();
			}
			else if (entry.parts.isEmpty() || (dice < 10 && entry.parts.size() < 4)) {
				grow(entry, stream);
			}
			else {
				use(entry, entry.parts.get(this.random.nextInt(entry.parts.size())), stream, dice);
			}
		}
		catch (CudaOutOfMemoryException ex) {
			// Nothing waits in the model, so a group may find no room.
		}
	}

	private void grow(Entry entry, CudaStream stream) {
		if (!entry.unchanging) {
			DeviceBuffer buffer = entry.group.allocate(stream, 4 * (1 + this.random.nextLong(MIB / 3)));
			entry.parts.add(new Part(buffer));
		}
	}

	private void use(Entry entry, Part part, CudaStream stream, int dice) {
		if (dice < 12) {
			entry.parts.remove(part);
			part.buffer.close();
		}
		else if (dice == 12) {
			entry.group.markUnchanging();
			entry.unchanging = true;
		}
		else if (!entry.unchanging && (dice < 22 || part.word == null)) {
			int value = this.random.nextInt();
			part.word = null;
			part.last().copyFrom(new int[] { value });
			part.word = value;
		}
		else if (dice < 30 && part.word != null && !entry.unchanging) {
			// A mismatch would add to the word itself, and so show up later.
			Rig.check(stream, part.last(), part.word, part.last());
		}
		else {
			this.rig.pools.scope().using(entry.group).run((scope) -> part.check());
		}
	}

	/** Waits for the moves that a step has begun, and returns the bytes on the device. */
	long settle() {
		Groups groups = this.rig.pool.engine().groups;
		Rig.until(() -> groups.evictions.leavingBytes() == 0);
		return this.entries.stream()
			.filter((entry) -> entry.group.isResident())
			.mapToLong((entry) -> entry.group.sizeBytes())
			.sum();
	}

	/** Needs room for each group in turn. */
	void checkAndClose() {
		for (Entry entry : this.entries) {
			entry.parts.forEach(Part::check);
			entry.group.close();
		}
		Rig.until(this.rig.pool.engine().groups.evictions::isEmpty);
		Rig.until(() -> this.rig.pools.engine().spilled.usedBytes() == 0);
	}

	private static final class Entry {

		private final SpillGroup group;

		private final List<Part> parts = new ArrayList<>();

		private boolean unchanging;

		Entry(SpillGroup group) {
			this.group = group;
		}

	}

	private static final class Part {

		private final DeviceBuffer buffer;

		private final long address;

		/** What its last word holds; null until a write has succeeded. */
		private Integer word;

		Part(DeviceBuffer buffer) {
			this.buffer = buffer;
			this.address = buffer.address();
		}

		DeviceBuffer last() {
			return this.buffer.slice(this.buffer.sizeBytes() - 4, 4);
		}

		void check() {
			assertThat(this.buffer.address()).isEqualTo(this.address);
			if (this.word != null) {
				assertThat(Rig.word(last())).isEqualTo(this.word);
			}
		}

	}

}
