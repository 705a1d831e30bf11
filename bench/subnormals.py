"""Times each kind of CPU kernel on subnormal numbers, and prints that time over its time on ordinary ones.

PYTHONPATH=build/release/python python bench/subnormals.py
"""

import statistics
import time

import numpy as np
import onnx

import keelrt
from harness.cases import Array

SUBNORMAL = 1e-39
# Of x[1, 64, 56, 56] and constants w, and the shape of w.
KINDS = {
    "MatMul": ("y = MatMul(x, w)", (56, 256)),
    "Conv": ("y = Conv<pads = [1, 1, 1, 1]>(x, w)", (64, 64, 3, 3)),
    "depthwise Conv": ("y = Conv<group = 64>(x, w)", (64, 1, 3, 3)),
    "LayerNormalization": ("y = LayerNormalization(x, w)", (56,)),
    "Softmax": ("s = Add(x, w) y = Softmax(s)", (56,)),
    "Mul, Tanh": ("p = Mul(x, w) y = Tanh(p)", (56,)),
    "Div": ("y = Div(x, w)", (56,)),
}


def seconds(nodes: str, x: Array, w: Array) -> float:
    model = onnx.parser.parse_model(
        f'<ir_version: 9, opset_import: ["" : 17]> g (float{list(x.shape)} x) => (float[?, ?, ?, ?] y) {{ {nodes} }}'
    )
    model.graph.initializer.append(onnx.numpy_helper.from_array(w, "w"))
    options = keelrt.SessionOptions(device="cpu", intra_op_num_threads=1)
    session, times = keelrt.InferenceSession(model.SerializeToString(), options), []
    for _ in range(15):
        start = time.perf_counter()
        session.run(None, {"x": x})
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def main() -> None:
    random = np.random.default_rng(0)
    x = random.standard_normal((1, 64, 56, 56), np.float32)
    print(f"{'':20}  inputs  weights")
    for name, (nodes, shape) in KINDS.items():
        w = random.standard_normal(shape, np.float32)
        ordinary = seconds(nodes, x, w)
        inputs, weights = seconds(nodes, x * SUBNORMAL, w), seconds(nodes, x, w * SUBNORMAL)
        print(f"{name:20}  {inputs / ordinary:6.2f}  {weights / ordinary:7.2f}")


if __name__ == "__main__":
    main()
