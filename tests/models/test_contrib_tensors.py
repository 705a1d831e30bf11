"""The com.microsoft operators that converters write where ONNX has none, against ONNX Runtime."""

import numpy as np
import pytest
from graphs import Graph, codes, normal

TOKENS = np.int64([[1, 2, 3, 1, 2, 4, 1, 2], [0, 0, 0, 0, 1, 0, 0, 0]])
BOXES = np.float32([[0, 0, 1, 1], [0.1, 0.9, 0.7, 0.2], [-0.3, 0.4, 0.8, 1.5]])
CROPS = [normal(2, 3, 7, 5), BOXES, np.int32([1, 0, 1])]
GRID = [np.float32(0.02), np.uint8(128)]
STREAMS, GATES = normal(2, 3, 4), [normal(2, 3), normal(2, 3, 1), normal(2, 3, 4, seed=1)]
WORDS = np.array(["", "a", "abc", "four", "naïve text"], object)

# The operator, its inputs and its attributes.
CASES = [
    ("CropAndResize", [*CROPS, np.int32([4, 6])], {"extrapolation_value": -2.0}),
    ("CropAndResize", [*CROPS, np.int32([1, 3])], {"mode": "nearest"}),
    *(("MurmurHash3", [codes(dtype, 2, 3)], {"seed": 42}) for dtype in (np.int32, np.uint32, np.int64, np.uint64)),
    *(("MurmurHash3", [x], {"positive": 0}) for x in (normal(5), np.float64(normal(5)), WORDS)),
    ("Inverse", [normal(2, 3, 5, 5)], {}),
    ("Inverse", [np.float64(normal(20, 20))], {}),
    ("Inverse", [np.float32([[0, 2, 0], [0, 0, 4], [1, 0, 0]])], {}),
    ("ExpandDims", [normal(2, 3), np.int32(-2)], {}),
    ("GatherND", [normal(2, 3, 4), np.int32([[1, 2], [0, 0]])], {}),
    ("Pad", [normal(2, 3), np.int64([[1, 0, 0, 2]]), np.float32([7])], {}),
    ("Pad", [normal(3, 4), np.int64([1, 2, 0, 2])], {"mode": "reflect"}),
    ("Range", [np.int32(2), np.int32(7)], {}),
    ("Range", [np.float32([2]), np.float32([-1]), np.float32([-0.5])], {}),
    ("Trilu", [normal(2, 3, 4), np.int64(-1)], {"upper": 0}),
    ("Unique", [np.float32([2, 1, 1, 3, 4, 3])], {"outputs": 3}),
    ("UnfoldTensor", [normal(2, 9, 3)], {"dim": 1, "size": 4, "step": 2}),
    ("TransposeMatMul", [normal(2, 4, 3), normal(4, 5)], {"transA": 1, "alpha": 0.5}),
    ("MatMulInteger16", [codes(np.int16, 3, 2), codes(np.int16, 2, 4)], {}),
    ("NhwcMaxPool", [codes(np.int8, 1, 5, 6, 3)], {"kernel_shape": [2, 3], "strides": [2, 1], "pads": [1, 0, 0, 1]}),
    (
        "QLinearConv",
        [codes(np.uint8, 1, 5, 6, 3), *GRID, codes(np.uint8, 4, 3, 2, 2), *GRID, np.float32(0.13), np.uint8(100)],
        {"channels_last": 1},
    ),
    (
        "ConvTransposeWithDynamicPads",
        [normal(1, 2, 4, 3), normal(2, 3, 3, 3), np.int64([1, 0, 2, 1])],
        {"strides": [2, 2]},
    ),
    *(("NGramRepeatBlock", [TOKENS, normal(2, 6)], {"ngram_size": size}) for size in (1, 2, 3, 9)),
    ("DynamicTimeWarping", [normal(1, 6, 11)], {}),
    ("DynamicTimeWarping", [np.round(normal(9, 7))], {}),
    (
        "WordConvEmbedding",
        [np.int32([[1, 2, 3, 4], [3, 0, 0, 0], [2, 2, 1, 0]]), normal(5, 1, 2, 3), normal(5), normal(6, 3)],
        {"conv_window_size": 2},
    ),
    *(("BranchwiseRMSNorm", [STREAMS, *scale], {}) for scale in ([], [normal(4)], [normal(3, 4)])),
    ("BranchwiseRMSNorm", [normal(2, 12), normal(12)], {"num_branches": 3}),
    *(("HyperConnectionPreMix", [STREAMS, gates], {"reduction_scale": 0.5}) for gates in GATES),
    ("HyperConnectionPreMix", [normal(2, 12), normal(2, 12, seed=1)], {"num_branches": 3}),
    *(("HyperConnectionPostMix", [STREAMS, normal(2, 4), gates], {}) for gates in GATES),
    ("HyperConnectionPostMix", [normal(2, 12), normal(2, 4), normal(2, 3), normal(2, 3, 3)], {"num_branches": 3}),
    (
        "EngramGate",
        [STREAMS[None], normal(1, 2, 3, 4), normal(1, 2, 4), *(normal(3, 4, seed=seed) for seed in range(3))],
        {"outputs": 2},
    ),
    ("ScaledSiLU", [normal(2, 5)], {"alpha": 0.5}),
    ("ScaledSiLU", [normal(2, 5), np.float32(3)], {"alpha": 0.5}),
    ("GatedAdd", [normal(2, 3, 4), normal(2, 3, 4, seed=1), normal(2, 3, 1)], {}),
    ("GatedRMSNorm", [normal(2, 3, 8), normal(4), normal(2, 3, 8, seed=1)], {}),
    ("GatedRMSNorm", [normal(2, 4), normal(4), normal(2, 4, seed=1)], {"activation": "sigmoid", "epsilon": 0.1}),
]


@pytest.mark.filterwarnings("ignore::keelrt.Notice")
@pytest.mark.parametrize(("op", "inputs", "attributes"), CASES, ids=[case[0] for case in CASES])
@pytest.mark.parametrize("form", ["fixed", "dynamic"])
def test_operator(device, op, inputs, attributes, form):
    g = Graph()
    feed = {f"x{number}": np.asarray(x) for number, x in enumerate(inputs if form == "dynamic" else inputs[:1])}
    names = [g.input(name, x.shape if form == "fixed" else [None] * x.ndim, x.dtype) for name, x in feed.items()]
    outputs = getattr(g, op)(*names, *inputs[len(names) :], domain="com.microsoft", **attributes)
    device.check(g.model(*np.atleast_1d(outputs)), [feed])
