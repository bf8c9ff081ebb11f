package io.cudapool.actuate;

import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;
import java.util.Random;

import io.cudapool.CudaPools;
import io.cudapool.DeviceBuffer;
import io.cudapool.DevicePool;
import io.cudapool.SpillGroup;

/**
 * Takes the picture in {@code docs/page.png}, after two minutes of simulated work. Its
 * one argument is the file to write.
 */
public final class PageScreenshot {

	private static final long MIB = 1 << 20;

	private PageScreenshot() {
	}

	public static void main(String[] arguments) throws IOException, InterruptedException {
		try (PageServer server = new PageServer(PageServer.WRITABLE, "cuda.pool.simulated.count=1",
				"cuda.pool.tenants.search.guaranteed=512MiB", "cuda.pool.tenants.search.limit=1GiB",
				"cuda.pool.tenants.batch.limit=1GiB", "cuda.pool.leak-detection.mode=off");
				Browser browser = new Browser()) {
			DevicePool pool = server.pool(0);
			pool.allocate(320 * MIB).label("embeddings");
			server.driver().occupy(0, 420 * MIB);
			server.pools().pinned().allocate(32 * MIB);
			List<SpillGroup> indexes = new ArrayList<>();
			for (String customer : List.of("acme", "globex", "initech")) {
				SpillGroup index = pool.tenant("search").createSpillGroup("index-" + customer);
				index.allocate((96 - 24 * indexes.size()) * MIB);
				indexes.add(index);
			}
			work(server.pools(), pool, indexes);
			browser.reset();
			browser.open(server.page());
			browser.awaitText("#device-0 .map-summary", "blocks");
			Files.write(Path.of(arguments[0]), browser.screenshot());
		}
	}

	private static void work(CudaPools pools, DevicePool pool, List<SpillGroup> indexes) throws InterruptedException {
		Random random = new Random(1);
		List<DeviceBuffer> open = new ArrayList<>();
		for (int step = 0; step < 1060; step++) {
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
			Thread.sleep(100);
		}
	}

}
