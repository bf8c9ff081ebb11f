package io.cudapool.driver;

import java.util.ArrayList;
import java.util.List;
import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;

import org.junit.jupiter.api.Test;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatIllegalStateException;

class CleanupTests {

	/**
	 * Handles that share a bin, as a real driver's do, come round again in a live view.
	 */
	@Test
	void anItemThatAFailedStepPutsBackIsTriedOnce() {
		List<Long> handles = List.of(0x1000L, 0x2000L, 0x3000L);
		Set<Long> open = ConcurrentHashMap.newKeySet();
		open.addAll(handles);
		List<Long> tried = new ArrayList<>();
		assertThatIllegalStateException().isThrownBy(() -> Cleanup.each(open, (handle) -> {
			tried.add(handle);
			open.remove(handle);
			if (tried.size() < 100) {
				open.add(handle);
			}
			throw new IllegalStateException("Could not destroy " + handle);
		})).satisfies((first) -> assertThat(first.getSuppressed()).hasSize(2));
		assertThat(tried).containsExactlyInAnyOrderElementsOf(handles);
	}

}
