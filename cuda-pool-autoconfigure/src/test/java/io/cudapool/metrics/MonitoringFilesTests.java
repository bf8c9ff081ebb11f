package io.cudapool.metrics;

import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.List;
import java.util.regex.MatchResult;
import java.util.regex.Pattern;

import io.cudapool.Internals;
import io.cudapool.MemorySize;
import io.cudapool.support.IdleModel;
import io.cudapool.support.Rig;
import io.micrometer.core.instrument.observation.DefaultMeterObservationHandler;
import io.micrometer.observation.ObservationRegistry;
import io.micrometer.prometheusmetrics.PrometheusConfig;
import io.micrometer.prometheusmetrics.PrometheusMeterRegistry;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;

import static io.cudapool.support.Rig.MIB;
import static org.assertj.core.api.Assertions.assertThat;
import static org.junit.jupiter.api.Assumptions.assumeTrue;

class MonitoringFilesTests {

	private static final Path DEPLOY = Path.of("../sample-app/deploy");

	@ParameterizedTest
	@ValueSource(strings = { "grafana/dashboard.json", "prometheus/alerts.yml" })
	void everySeriesThatAFileNamesIsScraped(String file) throws IOException {
		assumeTrue(Files.isDirectory(DEPLOY), "needs the checkout");
		PrometheusMeterRegistry meters = new PrometheusMeterRegistry(PrometheusConfig.DEFAULT);
		ObservationRegistry observations = ObservationRegistry.create();
		observations.observationConfig().observationHandler(DefaultMeterObservationHandler.builder(meters).build());
		try (Rig rig = Rig.simulated(64 * MIB)) {
			new CudaPoolMetrics(rig.pools).bindTo(meters);
			CudaPoolObservations.start(rig.pools, observations);
			rig.pool.setTenant("search", MemorySize.ZERO, MemorySize.of("50%"));
			Internals.engine(rig.pool).models.add("ranker", new IdleModel());
			rig.pools.scope().using(rig.pool.createSpillGroup("index")).run((scope) -> scope.allocate(MIB));
			assertThat(seriesIn(Files.readString(DEPLOY.resolve(file)))).isNotEmpty()
				.isSubsetOf(seriesIn(meters.scrape()));
		}
	}

	private static List<String> seriesIn(String text) {
		return Pattern.compile("cuda_pool_\\w+").matcher(text).results().map(MatchResult::group).toList();
	}

}
