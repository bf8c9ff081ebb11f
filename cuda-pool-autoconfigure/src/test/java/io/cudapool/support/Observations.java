package io.cudapool.support;

import java.util.List;

import io.micrometer.observation.Observation;
import io.micrometer.observation.ObservationHandler;
import io.micrometer.observation.ObservationRegistry;

public final class Observations {

	private Observations() {
	}

	/** A registry that adds each observation to a list as it ends. */
	public static ObservationRegistry endingIn(List<Observation.Context> ended) {
		ObservationRegistry registry = ObservationRegistry.create();
		registry.observationConfig().observationHandler(new ObservationHandler<>() {
			@Override
			public boolean supportsContext(Observation.Context context) {
				return true;
			}

			@Override
			public void onStop(Observation.Context context) {
				ended.add(context);
			}
		});
		return registry;
	}

}
