"""RNN, GRU, LSTM and Scan against ONNX Runtime, unrolled and as loops."""

import numpy as np
import pytest
from graphs import Graph, normal

GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}
WIDTH, HIDDEN = 5, 8
VARIANTS = [
    ("RNN", {}),
    ("RNN", {"activations": ["Relu"]}),
    ("GRU", {}),
    ("GRU", {"linear_before_reset": 1}),
    ("LSTM", {}),
    ("LSTM", {"input_forget": 1, "clip": 0.7}),
    (
        "LSTM",
        {
            "activations": ["HardSigmoid", "LeakyRelu", "Softsign"],
            "activation_alpha": [0.3, 0.1],
            "activation_beta": [0.4],
        },
    ),
]


@pytest.mark.parametrize("steps", [2, None])
@pytest.mark.parametrize("direction", ["forward", "reverse", "bidirectional"])
@pytest.mark.parametrize(("kind", "attributes"), VARIANTS)
def test_network(setting, kind, attributes, direction, steps):
    count, gates = 1 + (direction == "bidirectional"), GATES[kind] * HIDDEN
    attributes = {name: value * count if isinstance(value, list) else value for name, value in attributes.items()}
    g = Graph()
    state = g.input("state", [count, "batch", HIDDEN])
    operands = [
        g.input("x", [steps, "batch", WIDTH]),
        *(g.weights(count, *shape, scale=0.3) for shape in [(gates, WIDTH), (gates, HIDDEN), (2 * gates,)]),
        g.input("lengths", ["batch"], np.int32),
        state,
        *([g.Neg(state), g.weights(count, 3 * HIDDEN, scale=0.3)] if kind == "LSTM" else []),
    ]
    outputs = getattr(g, kind)(
        *operands, outputs=2 + (kind == "LSTM"), hidden_size=HIDDEN, direction=direction, **attributes
    )
    feeds = [
        {
            "x": normal(max(lengths), len(lengths), WIDTH),
            "state": normal(count, len(lengths), HIDDEN),
            "lengths": np.int32(lengths),
        }
        for lengths in ([[2, 1, 2], [2]] if steps else [[7, 3, 1], [1], [9, 9]])
    ]
    setting.check(g.model(*outputs), feeds)


def test_scan_along_other_axes_and_backwards(device):
    model = """g (float[3] start, float[3, n] x) => (float[3] total, float[3, n] sums) {
        total, sums = Scan<num_scan_inputs = 1, scan_input_axes = [1], scan_input_directions = [1],
                           scan_output_axes = [-1], scan_output_directions = [1],
                           body = b (float[3] a, float[3] e) => (float[3] next, float[3] each) {
            next = Add(a, e)  each = Mul(next, start) }>(start, x) }"""
    device.check(model, [{"start": normal(3), "x": normal(3, n)} for n in (6, 1, 11)])
