package io.cudapool.guest.replay;

import java.util.ArrayList;
import java.util.List;
import java.util.Random;
import java.util.stream.IntStream;

import io.cudapool.engine.admission.Lanes;
import org.junit.jupiter.api.Test;

import static org.assertj.core.api.Assertions.assertThat;
import static org.mockito.Mockito.mock;

/** What is captured, kept and used, with no driver and no ONNX Runtime. */
class GraphTableTests {

	private static final int LANES = 4;

	private final GraphTable table = new GraphTable(LANES, new Recurrence(false));

	private int captures;

	private int replays;

	private static Shape shape(int number) {
		return new Shape(List.of("x"), new Layout(256, 1, 4, 1, number), List.of("y"));
	}

	/** Makes a run, and returns its graph if it is replayed. Its lane then stays busy. */
	private Graph begin(int number) {
		Shape shape = shape(number);
		Graph graph = this.table.route(shape);
		if (graph != null) {
			this.replays++;
		}
		else if (this.table.beginCapture(shape, this.table.has(shape))) {
			this.captures++;
			Graph stale = this.table.toEvict();
			if (stale != null) {
				stale.lane.graphs.remove(stale.shape);
			}
			ReplayLane lane = this.table.idleLaneWithout(shape);
			if (lane == null && this.table.mayOpenLane()) {
				lane = new ReplayLane(new Lanes("m", 1), mock(LaneMemory.class));
				this.table.lanes.add(lane);
			}
			this.table
				.add(new Graph(shape, shape.layout(), (lane != null) ? lane : this.table.quietestLaneWithout(shape)));
			this.table.endCapture();
		}
		return graph;
	}

	private void run(int number) {
		Graph graph = begin(number);
		if (graph != null) {
			graph.lane.load.decrementAndGet();
		}
	}

	@Test
	void runsThatTakeTurnsNeedOneGraphAShapeAndOneLane() {
		IntStream.range(0, 1000).forEach((i) -> run(i % 10));
		assertThat(this.captures).isEqualTo(10);
		assertThat(this.replays).isEqualTo(1000 - 3 * 10);
		assertThat(this.table.lanes).hasSize(1);
	}

	@Test
	void aShapeWhoseRunsWaitSpreadsOverTheLanesAndNoFurther() {
		IntStream.range(0, 1000).forEach((i) -> begin(0));
		assertThat(this.table.count()).isEqualTo(LANES);
		assertThat(this.table.lanes.stream().mapToInt((lane) -> lane.load.get()).summaryStatistics())
			.satisfies((loads) -> assertThat(loads.getMax() - loads.getMin()).isLessThanOrEqualTo(1));
	}

	@Test
	void tenThousandShapesAreSeldomCapturedAndLeaveLittleBehind() {
		Random random = new Random(1);
		IntStream.range(0, 200_000).forEach((i) -> run(random.nextInt(10_000)));
		assertThat(this.captures).isLessThan(200_000 / 2000);
		assertThat(this.table.recurrence.knownShapes()).isLessThanOrEqualTo(256);
	}

	@Test
	void capturesThatNeverPayRunOutOfCredit() {
		IntStream.range(0, 30_000).forEach((i) -> run(i / 3));
		assertThat(this.replays).isZero();
		assertThat(this.captures).isBetween(Recurrence.MOST_CAPTURES_AT_ONCE,
				Recurrence.MOST_CAPTURES_AT_ONCE + 30_000 / 2000);
	}

	@Test
	void onlyAStaleGraphMakesWay() {
		IntStream.range(0, 3 * GraphTable.MOST_GRAPHS * 50).forEach((i) -> run(i / 50));
		assertThat(this.table.count()).isEqualTo(GraphTable.MOST_GRAPHS);
		assertThat(this.table.has(shape(0))).isFalse();
		assertThat(this.table.has(shape(3 * GraphTable.MOST_GRAPHS - 1))).isTrue();
		// All are in use again.
		IntStream.range(2 * GraphTable.MOST_GRAPHS, 3 * GraphTable.MOST_GRAPHS).forEach(this::run);
		IntStream.range(0, 10).forEach((i) -> run(0));
		assertThat(this.table.has(shape(0))).isFalse();
	}

	@Test
	void aShapeThatFailsIsTriedTwiceAndAModelThatFailsGivesUp() {
		for (int run = 0; run < 1000; run++) {
			Shape shape = shape(run / 100);
			if (this.table.beginCapture(shape, false)) {
				this.captures++;
				this.table.recurrence.noteFailure(shape);
				this.table.endCapture();
			}
			if (run == 99) {
				assertThat(this.captures).isEqualTo(2);
			}
		}
		assertThat(this.captures).isEqualTo(Recurrence.MOST_FAILURES);
	}

	@Test
	void aPostponedShapeLetsTwiceAsManyChancesPassEachTime() {
		List<Integer> tries = new ArrayList<>();
		for (int run = 1; run <= 40; run++) {
			if (this.table.beginCapture(shape(0), false)) {
				tries.add(run);
				this.table.recurrence.rest(shape(0), 1);
				this.table.endCapture();
			}
		}
		assertThat(tries).containsExactly(3, 5, 8, 13, 22, 39);
	}

	@Test
	void aShapeThatRestsIsReplayedMeanwhileHoweverBusyItsLaneIs() {
		IntStream.range(0, 3).forEach((i) -> run(0));
		this.table.recurrence.rest(shape(0), 1000);
		IntStream.range(0, 1000).forEach((i) -> begin(0));
		assertThat(this.replays).isEqualTo(1000);
	}

	@Test
	void aShapeWhoseReplaysFailIsCapturedOnlyTwice() {
		for (int run = 0; run < 100; run++) {
			if (begin(0) != null) {
				this.table.removeLanes((lane) -> true);
				this.table.recurrence.noteFailure(shape(0));
			}
		}
		assertThat(this.captures).isEqualTo(2);
	}

	@Test
	void aLaneTakesItsGraphsWithIt() {
		IntStream.range(0, 100).forEach((i) -> begin(0));
		ReplayLane kept = this.table.lanes.get(1);
		Graph late = new Graph(shape(1), shape(1).layout(), this.table.lanes.get(0));
		this.table.removeLanes((lane) -> lane != kept);
		this.table.add(late);
		assertThat(this.table.count()).isOne();
		kept.load.set(0);
		assertThat(this.table.route(shape(0)).lane).isSameAs(kept);
		assertThat(this.table.route(shape(1))).isNull();
	}

}
