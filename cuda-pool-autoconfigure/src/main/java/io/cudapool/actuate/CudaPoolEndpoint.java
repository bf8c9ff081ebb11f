package io.cudapool.actuate;

import java.util.ArrayList;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.NoSuchElementException;
import java.util.Objects;
import java.util.concurrent.locks.ReentrantLock;
import java.util.function.Consumer;
import java.util.function.ToLongFunction;
import java.util.stream.Collectors;
import java.util.stream.Stream;

import io.cudapool.BlockInfo;
import io.cudapool.CudaPools;
import io.cudapool.DevicePool;
import io.cudapool.Internals;
import io.cudapool.MemorySize;
import io.cudapool.TenantStats;
import io.cudapool.error.CudaDriverException;
import io.cudapool.error.DeviceUnavailableException;
import io.cudapool.error.Internal;
import org.apache.commons.logging.Log;
import org.apache.commons.logging.LogFactory;

import org.springframework.boot.actuate.endpoint.Access;
import org.springframework.boot.actuate.endpoint.annotation.Endpoint;
import org.springframework.boot.actuate.endpoint.annotation.ReadOperation;
import org.springframework.boot.actuate.endpoint.annotation.Selector;
import org.springframework.util.FastByteArrayOutputStream;

/**
 * The {@code cudapool} endpoint. The web and JMX extensions give its other operations the
 * shape that suits each. A device is named by its id, or {@code all}. An unknown device
 * or tenant is a {@link NoSuchElementException}, and a bad value an
 * {@link IllegalArgumentException}.
 *
 * @hidden
 */
@Internal
@Endpoint(id = "cudapool", defaultAccess = Access.READ_ONLY)
public class CudaPoolEndpoint {

	static final int DEFAULT_BLOCKS = 1000;

	private static final int MOST_BLOCKS = 10_000;

	private static final String ALL = "all";

	private static final Log LOG = LogFactory.getLog(CudaPoolEndpoint.class);

	private final CudaPools pools;

	private final Recordings recordings = new Recordings();

	private final Descriptions descriptions;

	/** Keeps one request from spoiling what another has checked. */
	private final ReentrantLock budgets = new ReentrantLock();

	public CudaPoolEndpoint(CudaPools pools) {
		this.pools = pools;
		this.descriptions = new Descriptions(pools, this.recordings);
	}

	@ReadOperation
	public Map<String, Object> pools() {
		return this.descriptions.pools(false);
	}

	@ReadOperation
	public Map<String, Object> device(@Selector String device) {
		return ALL.equals(device) ? this.descriptions.pools(true) : this.descriptions.device(select(device).get(0));
	}

	Map<String, Object> blocks(String device, int offset, int limit) {
		List<DevicePool> selected = select(device);
		if (offset < 0 || limit < 0) {
			throw new IllegalArgumentException("The offset and the limit of blocks cannot be negative.");
		}
		int most = Math.min(limit, MOST_BLOCKS);
		List<Map<String, Object>> page = new ArrayList<>();
		long count = 0;
		for (DevicePool pool : selected) {
			for (BlockInfo block : pool.blocks()) {
				if (count >= offset && page.size() < most) {
					page.add(Descriptions.block(pool.id(), block));
				}
				count++;
			}
		}
		Map<String, Object> answer = new LinkedHashMap<>();
		answer.put("count", count);
		answer.put("offset", offset);
		answer.put("limit", most);
		answer.put("blocks", page);
		return answer;
	}

	Map<String, Object> map(String device) {
		return MemoryMap.of(selectOne(device).blocks());
	}

	FastByteArrayOutputStream log(String device) {
		return this.recordings.log(selectOne(device));
	}

	FastByteArrayOutputStream snapshot(String device) {
		return this.recordings.snapshot(selectOne(device));
	}

	/** Checks the request against every device that it names before it changes any. */
	Map<String, Object> perform(String device, Action action, String... given) {
		List<DevicePool> selected = select(device);
		List<String> values = Stream.of(given).filter(Objects::nonNull).toList();
		action.check(values);
		Map<String, Object> answer = new LinkedHashMap<>();
		SpillOutcome spill = new SpillOutcome(Internals.watchers(this.pools).spilled());
		answer.put("releasedBytes",
				change(action.needsSoundDevice() ? sound(selected, action) : selected, action, values, spill));
		if (action == Action.SPILL) {
			spill.addTo(answer);
		}
		if (action == Action.SET_TENANT && !selected.isEmpty()) {
			answer.put("tenant", spelling(selected.get(0), values.get(0)));
		}
		if (ALL.equals(device) && action == Action.EMPTY_CACHE) {
			answer.put("releasedPinnedBytes", this.pools.pinned().emptyCache());
		}
		if (ALL.equals(device) && action == Action.RESET_STATS) {
			this.pools.resetStats();
		}
		LOG.info("Did " + action + forLog(values) + " on device " + device + ": " + answer);
		answer.putAll(device(device));
		return answer;
	}

	/** Leaves out the devices that have failed, and throws if that leaves none. */
	private static List<DevicePool> sound(List<DevicePool> selected, Action action) {
		List<DevicePool> sound = selected.stream().filter((pool) -> pool.failure().isEmpty()).toList();
		if (sound.isEmpty() && !selected.isEmpty()) {
			CudaDriverException cause = selected.get(0).failure().orElseThrow();
			throw new DeviceUnavailableException("Device " + selected.get(0).id() + " has failed, so it cannot do '"
					+ action + "'. Only a restart of the process recovers it: " + cause.getMessage(), cause);
		}
		return sound;
	}

	/** Spring Security refuses a path with a percent sign, so the word will do too. */
	private static MemorySize size(String text) {
		return MemorySize.of(text.replace("percent", "%"));
	}

	/**
	 * The tenant that a name means, as in the configuration: one of this device or else
	 * of another that differs only in case, dashes or underscores, or else a new one.
	 */
	private String spelling(DevicePool pool, String name) {
		return Stream.concat(Stream.of(pool), this.pools.pools().stream())
			.flatMap((each) -> Stream.ofNullable(Internals.watchers(each).tenants().spellingOf(name)))
			.findFirst()
			.orElse(name.strip());
	}

	/** A tenant's name may be any text, which must not start a line of the log. */
	private static String forLog(List<String> values) {
		return values.stream()
			.map((value) -> " " + value.strip().replaceAll("\\R|\\p{Cc}", " "))
			.collect(Collectors.joining());
	}

	/** Returns the bytes released. */
	private long change(List<DevicePool> selected, Action action, List<String> values, SpillOutcome spill) {
		boolean exclusive = action.changesBudgets();
		if (exclusive) {
			this.budgets.lock();
		}
		try {
			return selected.stream().mapToLong(prepare(selected, action, values, spill)).sum();
		}
		finally {
			if (exclusive) {
				this.budgets.unlock();
			}
		}
	}

	private ToLongFunction<DevicePool> prepare(List<DevicePool> selected, Action action, List<String> values,
			SpillOutcome spill) {
		return switch (action) {
			case EMPTY_CACHE -> DevicePool::emptyCache;
			case SPILL -> spill::spill;
			case TRIM -> {
				MemorySize size = values.isEmpty() ? null : size(values.get(0));
				yield (pool) -> (size != null) ? pool.trim(size.toBytes(pool.device().totalBytes())) : pool.trim();
			}
			case RESET_STATS -> releasingNothing(DevicePool::resetStats);
			case LIMIT -> {
				MemorySize limit = size(values.get(0));
				selected.forEach((pool) -> Internals.checkLimit(pool, limit));
				yield (pool) -> pool.setLimit(limit);
			}
			case RELEASE_THRESHOLD -> {
				MemorySize threshold = size(values.get(0));
				yield (pool) -> pool.setReleaseThreshold(threshold);
			}
			case DRAIN -> DevicePool::drain;
			case RESUME -> releasingNothing(DevicePool::resume);
			case RECORD -> {
				int events = wholeNumber("events", values.get(0));
				yield releasingNothing((pool) -> this.recordings.record(pool, events));
			}
			case SET_TENANT -> {
				String name = values.get(0);
				MemorySize guaranteed = size(values.get(1));
				MemorySize limit = size(values.get(2));
				for (DevicePool pool : selected) {
					long total = pool.device().totalBytes();
					Internals.watchers(pool)
						.tenants()
						.check(spelling(pool, name), guaranteed.toBytes(total), limit.toBytes(total));
				}
				yield releasingNothing((pool) -> pool.setTenant(spelling(pool, name), guaranteed, limit));
			}
			case REMOVE_TENANT -> {
				requireTenantOnAny(selected, values.get(0));
				yield releasingNothing((pool) -> pool.removeTenant(spelling(pool, values.get(0))));
			}
		};
	}

	private void requireTenantOnAny(List<DevicePool> selected, String name) {
		List<String> names = selected.stream()
			.flatMap((pool) -> pool.stats().tenants().stream())
			.map(TenantStats::name)
			.distinct()
			.toList();
		if (selected.stream().noneMatch((pool) -> names.contains(spelling(pool, name)))) {
			throw new NoSuchElementException("There is no tenant '" + name + "' to remove. "
					+ (names.isEmpty() ? "There are no tenants." : "Use one of " + names + "."));
		}
	}

	private static ToLongFunction<DevicePool> releasingNothing(Consumer<DevicePool> change) {
		return (pool) -> {
			change.accept(pool);
			return 0;
		};
	}

	private DevicePool selectOne(String device) {
		List<DevicePool> selected = select(device);
		if (selected.size() != 1) {
			throw new IllegalArgumentException("A map, a log or a snapshot is of one device. Use one of "
					+ selected.stream().map(DevicePool::id).toList() + ".");
		}
		return selected.get(0);
	}

	List<DevicePool> select(String device) {
		List<DevicePool> all = this.pools.pools();
		if (ALL.equals(device)) {
			return all;
		}
		return List.of(all.stream()
			.filter((pool) -> Integer.toString(pool.id()).equals(device))
			.findFirst()
			.orElseThrow(() -> new NoSuchElementException("Device '" + device + "' has no pool. Use one of "
					+ all.stream().map(DevicePool::id).toList() + ", or all.")));
	}

	static int wholeNumber(String name, String text) {
		if (!text.matches("[0-9]{1,9}")) {
			throw new IllegalArgumentException(
					"'" + text + "' will not do for " + name + ". Write a whole number of up to 9 digits.");
		}
		return Integer.parseInt(text);
	}

}
