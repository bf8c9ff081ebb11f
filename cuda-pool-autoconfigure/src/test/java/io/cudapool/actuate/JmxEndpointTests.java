package io.cudapool.actuate;

import java.util.List;
import java.util.Map;

import javax.management.MBeanOperationInfo;
import javax.management.MBeanServer;
import javax.management.MBeanServerFactory;
import javax.management.ObjectName;

import io.cudapool.CudaPools;
import io.cudapool.DevicePool;
import io.cudapool.SpillGroup;
import io.cudapool.TenantStats;
import io.cudapool.autoconfigure.CudaPoolAutoConfiguration;
import io.cudapool.autoconfigure.CudaPoolEndpointAutoConfiguration;
import org.junit.jupiter.api.Test;

import org.springframework.boot.actuate.autoconfigure.endpoint.EndpointAutoConfiguration;
import org.springframework.boot.actuate.autoconfigure.endpoint.jmx.JmxEndpointAutoConfiguration;
import org.springframework.boot.autoconfigure.AutoConfigurations;
import org.springframework.boot.test.context.runner.ApplicationContextRunner;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatException;
import static org.assertj.core.api.Assertions.tuple;

class JmxEndpointTests {

	private final MBeanServer server = MBeanServerFactory.newMBeanServer();

	private final ApplicationContextRunner runner = new ApplicationContextRunner()
		.withConfiguration(
				AutoConfigurations.of(CudaPoolAutoConfiguration.class, CudaPoolEndpointAutoConfiguration.class,
						EndpointAutoConfiguration.class, JmxEndpointAutoConfiguration.class))
		.withBean(MBeanServer.class, () -> this.server)
		.withPropertyValues("cuda.pool.driver=simulated", "spring.jmx.enabled=true",
				"management.endpoints.jmx.exposure.include=cudapool");

	@Test
	void offersOnlyReadsByDefault() {
		this.runner.run((context) -> assertThat(this.server.getMBeanInfo(name()).getOperations())
			.extracting(MBeanOperationInfo::getName)
			.containsExactlyInAnyOrder("pools", "device", "blocks", "log", "snapshot"));
	}

	@Test
	void writesOnceUnrestricted() {
		this.runner.withPropertyValues("management.endpoint.cudapool.access=UNRESTRICTED").run((context) -> {
			invoke("record", "0", 10);
			context.getBean(CudaPools.class).allocate(0, 64 << 20).close();
			assertThat(invoke("log", "0")).asString().contains("67108864");
			assertThat(field(invoke("blocks", "0", 0, 1), "limit")).isEqualTo(1);
			assertThat(field(invoke("emptyCache", "0"), "releasedBytes")).isEqualTo(64L << 20);
			assertThat(field(invoke("limit", "0", "50%"), "limitBytes")).isEqualTo(8L << 30);
			assertThatException().isThrownBy(() -> invoke("limit", "0", "1TiB"))
				.withStackTraceContaining("only 16 GiB");
		});
	}

	@Test
	void spillsIdleGroups() {
		this.runner.withPropertyValues("management.endpoint.cudapool.access=UNRESTRICTED").run((context) -> {
			try (SpillGroup group = context.getBean(CudaPools.class).pools().get(0).createSpillGroup("index")) {
				group.allocate(4 << 20);
				assertThat(field(invoke("spill", "all"), "releasedBytes")).isEqualTo(4L << 20);
				assertThat(group.isResident()).isFalse();
			}
		});
	}

	@Test
	void setsAndRemovesATenantOfAnyName() {
		this.runner.withPropertyValues("management.endpoint.cudapool.access=UNRESTRICTED").run((context) -> {
			DevicePool pool = context.getBean(CudaPools.class).pools().get(0);
			invoke("setTenant", "0", "a/b", "1GiB", "50%");
			assertThatException().isThrownBy(() -> invoke("setTenant", "0", "a/b", "15GiB", "100%"))
				.withStackTraceContaining("15 GiB");
			assertThat(pool.stats().tenants())
				.extracting(TenantStats::name, TenantStats::guaranteedBytes, TenantStats::limitBytes)
				.containsExactly(tuple("a/b", 1L << 30, 8L << 30));
			assertThat(field(invoke("removeTenant", "0", "a/b"), "tenants")).isEqualTo(List.of());
		});
	}

	private Object invoke(String operation, Object... arguments) throws Exception {
		return this.server.invoke(name(), operation, arguments, null);
	}

	private static Object field(Object answer, String name) {
		return ((Map<?, ?>) answer).get(name);
	}

	private static ObjectName name() throws Exception {
		return new ObjectName("org.springframework.boot:type=Endpoint,name=Cudapool");
	}

}
