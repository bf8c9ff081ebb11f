"""Writes ONNX encoders of BERT-base's shape, each with random weights of its own, as FOLDER/0.onnx and so on."""
import argparse
from multiprocessing import Pool
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

WIDTH, HEADS, VOCABULARY = 768, 12, 1000


class Encoder:

    def __init__(self, seed):
        self.random = np.random.default_rng(seed)
        self.nodes, self.weights = [], []

    def op(self, kind, *inputs, **attributes):
        self.nodes.append(helper.make_node(kind, inputs, [f"t{len(self.nodes)}"], **attributes))
        return self.nodes[-1].output[0]

    def constant(self, value):
        self.weights.append(numpy_helper.from_array(np.asarray(value), f"w{len(self.weights)}"))
        return self.weights[-1].name

    def dense(self, x, rows, columns):
        weights = self.random.standard_normal((rows, columns), np.float32) / np.float32(rows ** .5)
        return self.op("MatMul", x, self.constant(weights))

    def add_and_norm(self, x, change):
        return self.op("LayerNormalization", self.op("Add", x, change), self.constant(np.ones(WIDTH, np.float32)))

    def heads(self, x, order):
        shape = self.constant([0, 0, HEADS, WIDTH // HEADS])
        return self.op("Transpose", self.op("Reshape", self.dense(x, WIDTH, WIDTH), shape), perm=order)

    def layer(self, x):
        q, k, v = (self.heads(x, order) for order in ([0, 2, 1, 3], [0, 2, 3, 1], [0, 2, 1, 3]))
        scores = self.op("Softmax", self.op("Mul", self.op("MatMul", q, k), self.constant(np.float32(.125))))
        mixed = self.op("Transpose", self.op("MatMul", scores, v), perm=[0, 2, 1, 3])
        x = self.add_and_norm(x, self.dense(self.op("Reshape", mixed, self.constant([0, 0, WIDTH])), WIDTH, WIDTH))
        return self.add_and_norm(x, self.dense(self.op("Relu", self.dense(x, WIDTH, 4 * WIDTH)), 4 * WIDTH, WIDTH))

    def model(self, layers):
        x = self.op("Gather", self.constant(self.random.standard_normal((VOCABULARY, WIDTH), np.float32)), "tokens")
        for _ in range(layers):
            x = self.layer(x)
        x = self.op("ReduceMean", x, axes=[1], keepdims=0)
        graph = helper.make_graph(self.nodes, "encoder",
                                  [helper.make_tensor_value_info("tokens", TensorProto.INT64, ["b", "n"])],
                                  [helper.make_tensor_value_info(x, TensorProto.FLOAT, ["b", WIDTH])], self.weights)
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)


def write(folder, number, layers):
    onnx.save(Encoder(number + 1).model(layers), folder / f"{number}.onnx")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--count", type=int, default=1)
    parser.add_argument("--layers", type=int, default=12)
    options = parser.parse_args()
    options.folder.mkdir(parents=True, exist_ok=True)
    with Pool() as processes:
        processes.starmap(write, [(options.folder, number, options.layers) for number in range(options.count)])
