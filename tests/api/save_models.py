"""Saves the models of the API tests in the given folder."""

import sys
from pathlib import Path

import networks
import onnx

AFFINE = """
<ir_version: 9, opset_import: ["" : 17]>
affine (float[n, 2] x, float[2] shift) => (float[n, 2] y, int64[1, found] positive, float[n, 2] same)
<float[2, 2] w = {0, 1, 2, 0}, int64[1] flat = {-1}> {
    product = MatMul(x, w)
    y = Add(product, shift)
    row = Reshape(x, flat)
    clipped = Relu(row)
    positive = NonZero(clipped)
    same = Identity(x)
}
"""

for name, model in {
    "affine": onnx.parser.parse_model(AFFINE),
    "classifier": networks.classifier(),
    "detector": networks.detector_tail(),
    "encoder": networks.Encoder("sdpa").model(),
    "recurrence": networks.recurrence(),
}.items():
    onnx.save(model, Path(sys.argv[1], f"{name}.onnx"))
