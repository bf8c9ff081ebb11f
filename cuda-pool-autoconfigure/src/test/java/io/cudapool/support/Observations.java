package io.cudapool.support;

import java.util.List;
import java.util.function.Consumer;

import io.micrometer.observation.Observation;
import io.micrometer.observation.ObservationHandler;
import io.micrometer.observation.ObservationRegistry;

public final class Observations {

	private Observations() {
	}

	/** A registry that adds each observation to a list as it ends. */
	public static ObservationRegistry endingIn(List<Observation.Context> ended) {
		ObservationRegistry registry = ObservationRegistry.create();
		onStop(registry, ended::add);
		return registry;
	}

	/** Has an action told of each observation of a registry as it ends. */
	public static void onStop(ObservationRegistry registry, Consumer<Observation.Context> action) {
		registry.observationConfig().observationHandler(new ObservationHandler<>() {
			@Override
			public boolean supportsContext(Observation.Context context) {
				return true;
			}

			@Override
			public void onStop(Observation.Context context) {
				action.accept(context);
			}

		});
	}

}
