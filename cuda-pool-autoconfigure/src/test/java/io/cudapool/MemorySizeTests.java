package io.cudapool;

import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatIllegalArgumentException;

class MemorySizeTests {

	@ParameterizedTest
	@CsvSource({ "4GiB,4294967296", "4Gi,4294967296", "4GB,4294967296", "4G,4294967296", "4g,4294967296",
			"4 gb,4294967296", "4\u00a0GiB,4294967296", "1.5GB,1610612736", ".5k,512", "512m,536870912",
			"1TiB,1099511627776", "80%,800", "80 %,800", "12.5%,125", "100%,1000", "12345,12345", "7 B,7", "0,0" })
	void readsEverySpellingAndWritesItBack(String text, long bytes) {
		MemorySize size = MemorySize.of(text);
		assertThat(size.toBytes(1000)).isEqualTo(bytes);
		assertThat(MemorySize.of(size.toString())).isEqualTo(size);
	}

	@ParameterizedTest
	@CsvSource(delimiter = '|',
			value = { "0.8|without its unit", "1,5GB|comma", "-1|negative", "-4GiB|negative", "101%|over 100%",
					"''|empty", "4 gigs|not a number followed", "1e9|not a number followed",
					"9999999999TiB|too large" })
	void refusesTheRestWithTheRemedy(String text, String problem) {
		assertThatIllegalArgumentException().isThrownBy(() -> MemorySize.of(text))
			.withMessageContainingAll("'" + text + "'", problem, "such as 512MiB");
	}

}
