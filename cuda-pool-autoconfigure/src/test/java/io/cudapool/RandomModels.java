package io.cudapool;

import java.util.Random;
import java.util.concurrent.atomic.AtomicReferenceArray;

import ai.onnxruntime.OrtException;
import io.cudapool.guest.onnx.ModelSpec;
import io.cudapool.guest.onnx.OnnxModel;
import io.cudapool.guest.onnx.OnnxModels;
import io.cudapool.guest.onnx.TestModel;

/**
 * The ONNX models of a {@link RandomMix}, which its threads load, run and replace.
 */
final class RandomModels implements RandomMix.Guest {

	private final OnnxModels models;

	/** Each one's factor is its index plus one. */
	private final AtomicReferenceArray<OnnxModel> loaded = new AtomicReferenceArray<>(4);

	RandomModels(CudaPools pools) {
		this.models = new OnnxModels(pools);
	}

	@Override
	public void act(Random random) {
		int slot = random.nextInt(this.loaded.length());
		// One shape recurs, so that the models that replay have graphs.
		int rows = random.nextBoolean() ? 100 : 1 + random.nextInt(TestModel.ROWS_PER_MIB);
		boolean replace = random.nextInt(12) == 0;
		OnnxModel model = this.loaded.get(slot);
		if (model != null && !replace) {
			for (int runs = (rows == 100) ? 5 : 1; runs > 0; runs--) {
				TestModel.check(model, slot + 1, rows);
			}
			return;
		}
		ModelSpec spec = this.models.model("model-" + slot).replay(random.nextBoolean());
		spec = (slot % 2 == 0) ? spec.spillable() : spec;
		spec = (slot < 2) ? spec.tenant(RandomMix.TENANTS.get(slot)) : spec;
		try {
			OnnxModel old = this.loaded.getAndSet(slot, spec.load(TestModel.bytes(slot + 1)));
			if (old != null) {
				old.close();
			}
		}
		catch (OrtException ex) {
			throw new AssertionError(ex);
		}
	}

	@Override
	public void close() {
		this.models.close();
	}

}
