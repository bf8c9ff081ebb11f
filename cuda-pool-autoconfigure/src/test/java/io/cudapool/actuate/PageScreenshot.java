package io.cudapool.actuate;

import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;
import java.util.Random;
import java.util.stream.Stream;

import ai.onnxruntime.OrtException;
import io.cudapool.CudaPools;
import io.cudapool.DeviceBuffer;
import io.cudapool.DevicePool;
import io.cudapool.SpillGroup;
import io.cudapool.guest.onnx.ModelSpec;
import io.cudapool.guest.onnx.OnnxModel;
import io.cudapool.guest.onnx.OnnxModels;
import io.cudapool.guest.onnx.TestModel;
import io.cudapool.support.Rig;

/**
 * Takes the picture in {@code docs/page.png}, after two minutes of simulated work. Its
 * one argument is the file to write.
 */
public final class PageScreenshot {

	private static final long MIB = 1 << 20;

	private PageScreenshot() {
	}

	public static void main(String[] arguments) throws IOException, InterruptedException, OrtException {
		try (PageServer server = new PageServer(PageServer.WRITABLE, "cuda.pool.simulated.count=1",
				"cuda.pool.tenants.search.guaranteed=512MiB", "cuda.pool.tenants.search.limit=1GiB",
				"cuda.pool.tenants.batch.limit=1GiB", "cuda.pool.leak-detection.mode=off");
				OnnxModels models = new OnnxModels(server.pools());
				Browser browser = new Browser()) {
			DevicePool pool = server.pool(0);
			OnnxModel embedder = load(models.model("embedder").concurrency(1), "embedder", 256 * MIB);
			OnnxModel ranker = load(models.model("ranker").concurrency(4).replay(), "ranker", 88 * MIB);
			server.driver().occupy(0, 420 * MIB);
			server.pools().pinned().allocate(32 * MIB);
			List<SpillGroup> indexes = new ArrayList<>();
			for (String customer : List.of("acme", "globex", "initech")) {
				SpillGroup index = pool.tenant("search").createSpillGroup("index-" + customer);
				index.allocate((96 - 24 * indexes.size()) * MIB);
				indexes.add(index);
			}
			work(server.pools(), pool, indexes, embedder, ranker);
			server.driver().runAll();
			browser.reset();
			browser.open(server.page());
			browser.awaitText("#device-0 .map-summary", "blocks");
			Files.write(Path.of(arguments[0]), browser.screenshot());
		}
	}

	/** The test model is tiny, so a buffer under its name stands for real weights. */
	private static OnnxModel load(ModelSpec spec, String name, long weights) throws OrtException {
		OnnxModel model = spec.load(TestModel.bytes(2));
		model.pool().allocate(weights).label(name);
		return model;
	}

	private static void work(CudaPools pools, DevicePool pool, List<SpillGroup> indexes, OnnxModel embedder,
			OnnxModel ranker) throws InterruptedException {
		Random random = new Random(1);
		List<DeviceBuffer> open = new ArrayList<>();
		for (int step = 0; step < 1000; step++) {
			int load = (int) (38 - 26 * Math.cos(step / 67.0));
			while (open.size() >= load) {
				open.remove(random.nextInt(open.size())).close();
			}
			while (open.size() < load) {
				long size = (2 + random.nextInt(30)) * MIB;
				open.add(switch (random.nextInt(4)) {
					case 0 -> pool.tenant("search").allocate(size).label("query");
					case 1 -> pool.allocate(size);
					default -> pool.tenant("batch").allocate(size).label("resize");
				});
			}
			if (step == 400) {
				pool.spill();
			}
			if (step >= 760) {
				pools.scope().tenant("search").using(indexes.get(step % 2)).run((scope) -> scope.allocate(MIB));
			}
			TestModel.check(ranker, 2, 256);
			if (step % 10 == 0) {
				Stream.generate(() -> Rig.inThread(() -> TestModel.check(embedder, 2, 2 * TestModel.ROWS_PER_MIB)))
					.limit(8)
					.toList()
					.forEach(Rig::get);
			}
			Thread.sleep(100);
		}
	}

}
