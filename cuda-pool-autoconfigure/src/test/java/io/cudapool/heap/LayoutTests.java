package io.cudapool.heap;

import java.lang.reflect.Field;
import java.lang.reflect.Modifier;
import java.util.stream.Stream;

import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;

import org.springframework.test.util.ReflectionTestUtils;

import static org.assertj.core.api.Assertions.assertThat;

/**
 * The collector may put any object next to a block or a cache. If a field that each hit
 * writes shared a cache line with it, every thread that reads that object would slow
 * down.
 */
class LayoutTests {

	private static final int CACHE_LINE = 64;

	/** Objects start at multiples of this, with a word of this size that no hit reads. */
	private static final int WORD = 8;

	@ParameterizedTest
	@CsvSource({ "Block, stamp", "Block, requested", "Block, generation", "StreamCache, locked", "StreamCache, hits",
			"StreamCache, cachedBytes", "StreamCache, cachedBlocks" })
	void whatAHitWritesSharesNoCacheLineWithANeighbour(String owner, String field) throws Exception {
		Class<?> type = Class.forName("io.cudapool.heap." + owner);
		Object unsafe = ReflectionTestUtils.getField(Class.forName("sun.misc.Unsafe"), "theUnsafe");
		long last = Stream.of(type.getDeclaredFields())
			.filter((one) -> !Modifier.isStatic(one.getModifiers()))
			.mapToLong((one) -> offset(unsafe, one))
			.max()
			.orElseThrow();
		long size = Block.alignUp(last + 1, WORD);
		assertThat(offset(unsafe, type.getDeclaredField(field))).isBetween((long) CACHE_LINE - WORD,
				size + WORD - CACHE_LINE);
	}

	private static long offset(Object unsafe, Field field) {
		return ReflectionTestUtils.<Long>invokeMethod(unsafe, "objectFieldOffset", field);
	}

}
