package io.cudapool.guest.replay;

import java.util.ArrayList;
import java.util.Collections;
import java.util.Comparator;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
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

	private final Map<Shape, Graphs> byShape = new HashMap<>();

	private int count;

	private boolean capturing;

	/** When a run was last sent to capture a further graph. */
	private long lastSent;

	GraphTable(int mostLanes, Recurrence recurrence) {
		this.mostLanes = mostLanes;
		this.recurrence = recurrence;
	}

	int count() {
		return this.count;
	}

	boolean has(Shape shape) {
		return this.byShape.containsKey(shape);
	}

	/**
	 * The graph for a run, whose lane's load counts it from now on. Null sends the run
	 * the ordinary way: because its shape has no graph, or to capture another.
	 */
	@Nullable Graph route(Shape shape) {
		Graphs graphs = this.byShape.get(shape);
		if (graphs == null) {
			return null;
		}
		Graph best = Collections.min(graphs.all, Comparator.comparingInt((graph) -> graph.lane.load.get()));
		long now = this.recurrence.now();
		if (best.lane.load.get() > 0 && ++graphs.waits >= WAITS_FOR_ANOTHER && now - this.lastSent >= LOAD_OF_CAPTURE
				&& mayCapture(shape, false)) {
			graphs.waits = 0;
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
		return !this.capturing && this.recurrence.affords(shape, first) && (first
				? this.count < MOST_GRAPHS || stalest() != null
				: this.count < MOST_GRAPHS - MOST_GRAPHS / 4 && (idleLaneWithout(shape) != null || mayOpenLane()));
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
		Graphs graphs = this.byShape.get(shape);
		return this.lanes.stream()
			.filter((lane) -> graphs == null || graphs.all.stream().noneMatch((graph) -> graph.lane == lane))
			.min(Comparator.comparingInt((lane) -> lane.load.get()))
			.orElse(null);
	}

	/** Removes and returns the graph that must make way for another, if any must. */
	@Nullable Graph makeWay() {
		Graph graph = (this.count >= MOST_GRAPHS) ? stalest() : null;
		if (graph != null) {
			removeIf((other) -> other == graph);
		}
		return graph;
	}

	private @Nullable Graph stalest() {
		return this.byShape.values()
			.stream()
			.flatMap((graphs) -> graphs.all.stream())
			.min(Comparator.comparingLong((graph) -> graph.lastUsed))
			.filter((graph) -> this.recurrence.now() - graph.lastUsed >= STALE_AFTER)
			.orElse(null);
	}

	/** A graph whose lane has been removed meanwhile is left out. */
	void add(Graph graph) {
		this.recurrence.noteSuccess();
		if (this.lanes.contains(graph.lane)) {
			graph.lastUsed = this.recurrence.now();
			this.byShape.computeIfAbsent(graph.shape, (shape) -> new Graphs()).all.add(graph);
			this.count++;
		}
	}

	/** Removes some lanes with their graphs, and returns them. */
	List<ReplayLane> removeLanes(Predicate<ReplayLane> which) {
		List<ReplayLane> removed = this.lanes.stream().filter(which).toList();
		if (!removed.isEmpty()) {
			this.lanes.removeAll(removed);
			removeIf((graph) -> removed.contains(graph.lane));
		}
		return removed;
	}

	private void removeIf(Predicate<Graph> which) {
		this.byShape.values().removeIf((graphs) -> graphs.all.removeIf(which) && graphs.all.isEmpty());
		this.count = this.byShape.values().stream().mapToInt((graphs) -> graphs.all.size()).sum();
	}

	/** Those of one shape. */
	private static final class Graphs {

		private final List<Graph> all = new ArrayList<>(1);

		/** How many runs have found all their lanes busy, since the last was added. */
		private int waits;

	}

}
