package io.cudapool.autoconfigure;

import java.io.IOException;
import java.util.Arrays;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;

import ai.onnxruntime.OrtException;
import io.cudapool.CudaPools;
import io.cudapool.DevicePool;
import io.cudapool.TenantStats;
import io.cudapool.autoconfigure.CudaPoolProperties.Model;
import io.cudapool.autoconfigure.CudaPoolProperties.OnnxRuntime;
import io.cudapool.guest.onnx.ModelSpec;
import io.cudapool.guest.onnx.OnnxModels;
import org.jspecify.annotations.Nullable;

import org.springframework.boot.io.ApplicationResourceLoader;
import org.springframework.core.io.Resource;
import org.springframework.core.io.ResourceLoader;

/**
 * Builds {@link OnnxModels} from the properties, and loads the models that have a
 * location. Every entry is checked at start-up, also one whose model comes later.
 */
final class OnnxModelsFactory {

	private static final String PREFIX = CudaPoolOnnxAutoConfiguration.PREFIX;

	private final CudaPools pools;

	private final @Nullable Integer concurrency;

	private final boolean replay;

	/** By {@linkplain PropertyValues#canonical canonical} name. */
	private final Map<String, Entry> entries = new LinkedHashMap<>();

	private OnnxModelsFactory(OnnxRuntime properties, CudaPools pools) {
		this.pools = pools;
		this.concurrency = properties.getConcurrency();
		this.replay = properties.isReplay();
		checkConcurrency(PREFIX, this.concurrency);
		properties.getModels()
			.forEach((name, model) -> this.entries.merge(PropertyValues.canonical(name), check(name, model),
					Entry::merge));
	}

	static OnnxModels create(OnnxRuntime properties, CudaPools pools, ResourceLoader resources) {
		OnnxModelsFactory factory = new OnnxModelsFactory(properties, pools);
		OnnxModels models = new OnnxModels(pools, factory::preset);
		try {
			factory.entries.values().forEach((entry) -> load(entry, models, resources));
			return models;
		}
		catch (RuntimeException | Error ex) {
			models.close();
			throw ex;
		}
	}

	private static String propertyOf(String name) {
		return PREFIX + ".models" + (PropertyKeys.isPlainName(name) ? "." + name : "[" + name + "]");
	}

	private Entry check(String name, Model model) {
		String property = propertyOf(name);
		checkConcurrency(property, model.getConcurrency());
		String device = model.getDevice();
		boolean everyDevice = device != null && PropertyValues.text(device).equalsIgnoreCase("all");
		DevicePool pool = (device != null && !everyDevice) ? poolOf(property + ".device", device) : null;
		String tenant = model.getTenant();
		if (tenant != null) {
			List<String> known = ((pool != null) ? List.of(pool) : this.pools.pools()).stream()
				.flatMap((each) -> each.stats().tenants().stream())
				.map(TenantStats::name)
				.distinct()
				.toList();
			if (!known.contains(tenant)) {
				throw new InvalidPropertyException(property + ".tenant", tenant, "There is no such tenant.",
						"Declare it under cuda.pool.tenants"
								+ (known.isEmpty() ? "." : ", or use one of " + known + "."));
			}
		}
		return new Entry(name, model, pool, everyDevice);
	}

	private static void checkConcurrency(String group, @Nullable Integer concurrency) {
		if (concurrency != null && concurrency < 1) {
			throw new InvalidPropertyException(group + ".concurrency", concurrency, "No run could start.",
					"Write 1 or more, or remove it for the default.");
		}
	}

	private DevicePool poolOf(String property, String device) {
		return this.pools.pool(new DeviceNames(this.pools).ordinal(property, device))
			.orElseThrow(() -> new InvalidPropertyException(property, device, "That device has no pool.",
					"Add it to cuda.pool.device-ids, or use one of "
							+ this.pools.pools().stream().map(DevicePool::id).toList() + "."));
	}

	private void preset(String name, ModelSpec spec) {
		spec.replay(this.replay);
		if (this.concurrency != null) {
			spec.concurrency(this.concurrency);
		}
		Entry entry = this.entries.get(PropertyValues.canonical(name));
		if (entry != null) {
			entry.applyTo(spec);
		}
	}

	private static void load(Entry entry, OnnxModels models, ResourceLoader resources) {
		String location = entry.model().getLocation();
		if (location == null) {
			return;
		}
		String property = propertyOf(entry.name()) + ".location";
		String remedy = "Name an ONNX file, as in classpath:ranker.onnx or /models/ranker.onnx.";
		if (location.isBlank()) {
			throw new InvalidPropertyException(property, location, "It is empty.", remedy);
		}
		Resource resource = ApplicationResourceLoader.get(resources, true).getResource(location.strip());
		if (!resource.exists()) {
			throw new InvalidPropertyException(property, location, "There is no " + resource.getDescription() + ".",
					remedy);
		}
		try {
			ModelSpec spec = models.model(entry.name());
			if (resource.isFile()) {
				// By its path, since external data lies beside it.
				spec.load(resource.getFile().toPath());
			}
			else {
				spec.load(resource.getContentAsByteArray());
			}
		}
		catch (IOException | OrtException ex) {
			InvalidPropertyException failure = new InvalidPropertyException(property, location,
					"It did not load: " + ex.getMessage(),
					remedy + " One with external data must be on the file system, beside that data.");
			failure.initCause(ex);
			throw failure;
		}
	}

	/** A model's checked options, under the name that the properties give it. */
	private record Entry(String name, Model model, @Nullable DevicePool pool, boolean everyDevice) {

		/**
		 * Joins two spellings of a name. An environment variable cannot spell
		 * {@code image-search}, so Spring binds the same values under {@code imagesearch}
		 * too. The spelling that a person wrote is kept.
		 */
		Entry merge(Entry other) {
			if (!values().equals(other.values())) {
				throw new InvalidPropertyException(propertyOf(other.name), other.name,
						"It is the same model as " + this.name + ", with other options.",
						"Spell the name in one way, or make the two differ in more than case, dashes and underscores.");
			}
			return this.name.equals(PropertyValues.canonical(this.name)) ? other : this;
		}

		private List<@Nullable Object> values() {
			return Arrays.<@Nullable Object>asList(this.model.getLocation(), this.pool, this.everyDevice,
					this.model.getTenant(), this.model.getTimeout(), this.model.getConcurrency(),
					this.model.isSpillable(), this.model.getReplay());
		}

		void applyTo(ModelSpec spec) {
			if (this.pool != null) {
				spec.device(this.pool.id());
			}
			if (this.everyDevice) {
				spec.everyDevice();
			}
			if (this.model.getTenant() != null) {
				spec.tenant(this.model.getTenant());
			}
			if (this.model.getTimeout() != null) {
				spec.timeout(this.model.getTimeout());
			}
			if (this.model.getConcurrency() != null) {
				spec.concurrency(this.model.getConcurrency());
			}
			if (this.model.isSpillable()) {
				spec.spillable();
			}
			if (this.model.getReplay() != null) {
				spec.replay(this.model.getReplay());
			}
		}

	}

}
