package io.cudapool;

import io.cudapool.error.InvalidSettingException;
import io.cudapool.support.Rig;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;

import static io.cudapool.support.Rig.MIB;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatExceptionOfType;

class TenantNameTests {

	@ParameterizedTest
	@ValueSource(strings = { "acme-eu ", "Acme-EU", "acme_eu", "acmeeu" })
	void aLookAlikeIsRefusedUntilTheOtherHasGone(String name) {
		try (Rig rig = Rig.simulated(64 * MIB)) {
			rig.pool.setTenant("acme-eu", MemorySize.ZERO, MemorySize.of("8MiB"));
			assertThatExceptionOfType(InvalidSettingException.class)
				.isThrownBy(() -> rig.pool.setTenant(name, MemorySize.ZERO, MemorySize.of("4MiB")))
				.withMessageContaining("looks like the tenant 'acme-eu'");
			assertThat(rig.pool.stats().tenants()).extracting(TenantStats::limitBytes).containsExactly(8 * MIB);
			rig.pool.removeTenant("acme-eu");
			rig.pool.setTenant(name, MemorySize.ZERO, MemorySize.of("4MiB"));
			assertThat(rig.pool.stats().tenants()).extracting(TenantStats::name).containsExactly(name);
		}
	}

}
