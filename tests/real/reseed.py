"""Carries a model that is too large to copy to a machine without a network, as its graph with seeded weights.

reseed.py strip MODEL SMALL    drops the large weights, keeping their mean and spread
reseed.py fill SMALL MODEL     draws them again
"""

import sys

import numpy as np
import onnx

LARGEST_KEPT = 8192
MARK = "reseed"


def strip(weights):
    for tensor in weights:
        if tensor.data_type == onnx.TensorProto.FLOAT and np.prod(tensor.dims) > LARGEST_KEPT:
            array = onnx.numpy_helper.to_array(tensor)
            tensor.ClearField("raw_data")
            tensor.ClearField("float_data")
            tensor.doc_string = f"{MARK} {array.mean()} {array.std()}"


def fill(weights):
    random = np.random.default_rng(0)
    for tensor in weights:
        if tensor.doc_string.startswith(MARK):
            mean, spread = map(np.float32, tensor.doc_string.split()[1:])
            # Random weights of the full spread make a deep network's values grow.
            tensor.raw_data = (mean + spread / 2 * random.standard_normal(tuple(tensor.dims), np.float32)).tobytes()


if __name__ == "__main__":
    action, source, destination = sys.argv[1:]
    model = onnx.load(source)
    {"strip": strip, "fill": fill}[action](model.graph.initializer)
    onnx.save(model, destination)
