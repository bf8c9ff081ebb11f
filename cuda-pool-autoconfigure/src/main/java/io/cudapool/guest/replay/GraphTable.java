package io.cudapool.guest.replay;

import java.util.ArrayList;
import java.util.Collections;
import java.util.Comparator;
import java.util.List;
import java.util.Objects;
import java.util.function.Predicate;

import org.jspecify.annotations.Nullable;

/**
 * One model's lanes and graphs: where a run is replayed, where the next capture goes, and
 * which graph makes way for it. Its owner's lock guards it.
 * <p>
 * A shape has one graph at first. Its runs wait for that graph's lane, which is quicker
 * than an ordinary run. It gets another, on an idle or a new lane, when they often wait.
 */
final class GraphTable {

	static final int MOST_GRAPHS = 1024;

	/**
	 * A graph makes way only after so many runs of other shapes, lest they take turns.
	 */
	static final long STALE_AFTER = 16 * MOST_GRAPHS;

	static final int WAITS_FOR_ANOTHER = 8;

	/** So many runs take about as long as a capture. */
	static final int LOAD_OF_CAPTURE = 16;

	final Recurrence recurrence;

	final List<ReplayLane> lanes = new ArrayList<>();

	private final int mostLanes;

	private boolean capturing;

	/** When a run was last sent to capture a further graph. */
	private long lastSent;

	GraphTable(int mostLanes, Recurrence recurrence) {
		this.mostLanes = mostLanes;
		this.recurrence = recurrence;
	}

	int count() {
		return this.lanes.stream().mapToInt((lane) -> lane.graphs.size()).sum();
	}

	boolean has(Shape shape) {
		return this.lanes.stream().anyMatch((lane) -> lane.graphs.containsKey(shape));
	}

	/**
	 * The graph for a run, whose lane's load counts it from now on. Null sends the run
	 * the ordinary way: because its shape has no graph, or to capture another.
	 */
	@Nullable Graph route(Shape shape) {
		List<Graph> graphs = this.lanes.stream()
			.map((lane) -> lane.graphs.get(shape))
			.filter(Objects::nonNull)
			.toList();
		if (graphs.isEmpty()) {
			return null;
		}
		Graph best = Collections.min(graphs, Comparator.comparingInt((graph) -> graph.lane.load.get()));
		Graph first = graphs.get(0);
		long now = this.recurrence.now();
		if (best.lane.load.get() > 0 && ++first.waits >= WAITS_FOR_ANOTHER && now - this.lastSent >= LOAD_OF_CAPTURE
				&& mayCapture(shape, false)) {
			first.waits = 0;
			this.lastSent = now;
			return null;
		}
		this.recurrence.noteReplay();
		best.lastUsed = now;
		best.lane.load.incrementAndGet();
		return best;
	}

	private boolean mayCapture(Shape shape, boolean first) {
		// Further graphs leave a quarter of the places to other shapes' first.
		return !this.capturing && this.recurrence.offer(shape, first)
				&& (first ? count() < MOST_GRAPHS || toEvict() != null
						: count() < MOST_GRAPHS - MOST_GRAPHS / 4 && (idleLaneWithout(shape) != null || mayOpenLane()));
	}

	/**
	 * Counts an ordinary run, and returns whether it is to capture. It must then call
	 * {@link #endCapture}.
	 * @param sent whether its shape had a graph when it was routed
	 */
	boolean beginCapture(Shape shape, boolean sent) {
		boolean recurs = this.recurrence.noteOrdinary(shape);
		boolean first = !has(shape);
		if ((first ? recurs : sent) && mayCapture(shape, first)) {
			this.recurrence.pay();
			this.capturing = true;
			return true;
		}
		return false;
	}

	void endCapture() {
		this.capturing = false;
	}

	boolean mayOpenLane() {
		return this.lanes.size() < this.mostLanes;
	}

	@Nullable ReplayLane idleLaneWithout(Shape shape) {
		ReplayLane lane = quietestLaneWithout(shape);
		return (lane != null && lane.load.get() == 0) ? lane : null;
	}

	@Nullable ReplayLane quietestLaneWithout(Shape shape) {
		return this.lanes.stream()
			.filter((lane) -> !lane.graphs.containsKey(shape))
			.min(Comparator.comparingInt((lane) -> lane.load.get()))
			.orElse(null);
	}

	/**
	 * The graph that must make way for another, if the table is full and one is stale.
	 */
	@Nullable Graph toEvict() {
		if (count() < MOST_GRAPHS) {
			return null;
		}
		return this.lanes.stream()
			.flatMap((lane) -> lane.graphs.values().stream())
			.min(Comparator.comparingLong((graph) -> graph.lastUsed))
			.filter((graph) -> this.recurrence.now() - graph.lastUsed >= STALE_AFTER)
			.orElse(null);
	}

	void add(Graph graph) {
		this.recurrence.noteSuccess(graph.shape);
		graph.lastUsed = this.recurrence.now();
		graph.lane.graphs.put(graph.shape, graph);
	}

	/** Removes some lanes with their graphs, and returns them. */
	List<ReplayLane> removeLanes(Predicate<ReplayLane> which) {
		List<ReplayLane> removed = this.lanes.stream().filter(which).toList();
		this.lanes.removeAll(removed);
		return removed;
	}

}
