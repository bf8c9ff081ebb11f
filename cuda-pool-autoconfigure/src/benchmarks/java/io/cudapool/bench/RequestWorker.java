package io.cudapool.bench;

import java.util.function.Consumer;

import io.cudapool.CudaPools;
import io.cudapool.CudaScope;
import io.cudapool.DeviceBuffer;
import io.cudapool.driver.Grid;
import io.cudapool.support.Rig;

import org.springframework.util.Assert;

/**
 * A whole request: upload an array, run three tiny kernels, download it and check it.
 */
final class RequestWorker implements Load.Worker {

	static final int SMALL = 16 << 10;

	private final Consumer<Consumer<CudaScope>> inScope;

	private final int[] input;

	private final int[] output;

	RequestWorker(CudaPools pools, int bytes) {
		this(pools::run, bytes);
	}

	RequestWorker(Consumer<Consumer<CudaScope>> inScope, int bytes) {
		this.inScope = inScope;
		this.input = new int[bytes / 4];
		this.output = new int[bytes / 4];
	}

	@Override
	public void step() {
		int last = this.input.length - 1;
		int number = ++this.input[last];
		this.input[0] = number;
		this.inScope.accept((scope) -> {
			DeviceBuffer buffer = scope.upload(this.input);
			long words = this.input.length;
			for (int i = 0; i < 3; i++) {
				scope.launch(Rig.INCREMENT, Grid.covering(words), buffer, words);
			}
			buffer.copyTo(this.output);
		});
		Assert.state(this.output[0] == number + 3 && this.output[last] == number + 3, "A request came back wrong.");
	}

}
