package io.cudapool.trace;

import java.util.Random;

import org.junit.jupiter.api.Test;

import static org.assertj.core.api.Assertions.assertThat;

class EventRingTests {

	@Test
	void aCopyMadeInPiecesEndsWithTheLatestEvents() {
		Random random = new Random(1);
		for (int round = 0; round < 500; round++) {
			EventRing source = new EventRing(1 + random.nextInt(20));
			EventRing copy = new EventRing(1 + random.nextInt(20));
			long address = 0;
			for (int step = 0; step < 10; step++) {
				for (int left = random.nextInt(15); left > 0; left--) {
					source.append(true, address++, 1, 0, 0, 0);
				}
				copy.catchUpWith(source, random.nextInt(8));
			}
			assertThat(copy.catchUpWith(source, Integer.MAX_VALUE)).isTrue();
			assertThat(copy).hasSizeGreaterThanOrEqualTo(Math.min(source.size(), copy.capacity()));
			for (int i = 0; i < copy.size(); i++) {
				assertThat(copy.get(i).claim().address()).isEqualTo(address - copy.size() + i);
			}
		}
	}

}
