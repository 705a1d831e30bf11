"""Models of one operator each, with their inputs. A case takes a scale, of which 1 is a size that real models have."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike
from onnx import GraphProto, TensorProto, helper, numpy_helper

from harness.cases import Array

Sample = tuple[bytes, dict[str, Array]]

rng = np.random.default_rng(0)


class Feed:
    """An operand that is an input of the model. Any other array is a constant."""

    def __init__(self, array: ArrayLike) -> None:
        self.array = np.asarray(array)


def normal(*shape: int) -> Array:
    return rng.standard_normal(shape, dtype=np.float32)


def weights(*shape: int) -> Array:
    return normal(*shape) / np.float32(math.sqrt(math.prod(shape[1:])))


def floats(*shape: int, dtype: DTypeLike = np.float32) -> Feed:
    return Feed(normal(*shape).astype(dtype))


def uniform(low: float, high: float, *shape: int) -> Feed:
    return Feed(rng.uniform(low, high, shape).astype(np.float32))


def integers(high: int, *shape: int, dtype: DTypeLike = np.int64) -> Feed:
    return Feed(rng.integers(0, high, shape).astype(dtype))


def i64(*values: int) -> Array:
    return np.array(values, np.int64)


def f32(*values: float) -> Array:
    return np.array(values, np.float32)


def words(count: int, per_text: int = 1) -> Feed:
    texts = [" ".join(f"Word{i}" for i in row) for row in rng.integers(0, 5000, (count, per_text))]
    return Feed(np.array(texts, object))


def op(kind: str, *operands: Any, outputs: int = 1, domain: str = "", **attributes: Any) -> Sample:
    """A model of one node, and its feed."""
    names = ["" if operand is None else f"x{i}" for i, operand in enumerate(operands)]
    feed = {name: o.array for name, o in zip(names, operands, strict=True) if isinstance(o, Feed)}
    constants = [
        numpy_helper.from_array(np.asarray(o), name)
        for name, o in zip(names, operands, strict=True)
        if name and name not in feed
    ]
    inputs = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(array.dtype), array.shape)
        for name, array in feed.items()
    ]
    results = [f"y{i}" for i in range(outputs)]
    node = helper.make_node(kind, names, results, domain=domain, **attributes)
    declared = [helper.make_empty_tensor_value_info(result) for result in results]
    if kind.startswith("String"):
        declared[0] = helper.make_tensor_value_info(results[0], TensorProto.STRING, None)
    graph = helper.make_graph([node], kind, inputs, declared, constants)
    opsets = [helper.make_opsetid("", 20), helper.make_opsetid("ai.onnx.ml", 3)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=9).SerializeToString(), feed


def ml(kind: str, *operands: Any, **attributes: Any) -> Sample:
    return op(kind, *operands, domain="ai.onnx.ml", **attributes)


def conv(image: tuple[int, ...], kernel: tuple[int, ...], kind: str = "Conv", **attributes: Any) -> Sample:
    return op(kind, floats(*image), weights(*kernel), **attributes)


def resize(image: Feed, scales: list[float], **attributes: Any) -> Sample:
    return op("Resize", image, None, f32(*scales), **attributes)


def recurrent(kind: str, gates: int, steps: int, batch: int, width: int, directions: int = 1) -> Sample:
    w, r = (normal(directions, gates * width, width) / np.float32(width) for _ in range(2))
    direction = "bidirectional" if directions == 2 else "forward"
    return op(kind, floats(steps, batch, width), w, r, hidden_size=width, direction=direction)


def boxes(count: int, extent: float, size: float) -> Array:
    corners = rng.uniform(0, extent - size, (count, 2))
    return np.hstack([corners, corners + rng.uniform(size / 8, size, (count, 2))]).astype(np.float32)


def suppress(count: int, classes: int, keep: int, threshold: float) -> Sample:
    candidates = Feed(boxes(count, 640, 100)[None]), uniform(0, 1, 1, classes, count)
    return op("NonMaxSuppression", *candidates, i64(keep), f32(0.5), f32(threshold))


def roi_align(count: int) -> Sample:
    regions = Feed(boxes(count, 50, 20)), integers(1, count)
    return op("RoiAlign", floats(1, 256, 50, 50), *regions, output_height=7, output_width=7, sampling_ratio=2)


def body(nodes: list[Any], inputs: list[Any], outputs: list[Any], constants: Sequence[TensorProto] = ()) -> GraphProto:
    inputs, outputs = ([helper.make_tensor_value_info(*value) for value in side] for side in (inputs, outputs))
    return helper.make_graph([helper.make_node(*node) for node in nodes], "body", inputs, outputs, constants)


def loop(steps: int) -> Sample:
    nodes = [("MatMul", ["h", "w"], ["p"]), ("Tanh", ["p"], ["next"]), ("Identity", ["go"], ["on"])]
    inputs = [("i", TensorProto.INT64, []), ("go", TensorProto.BOOL, []), ("h", TensorProto.FLOAT, [1, 64])]
    outputs = [("on", TensorProto.BOOL, []), ("next", TensorProto.FLOAT, [1, 64]), ("p", TensorProto.FLOAT, [1, 64])]
    graph = body(nodes, inputs, outputs, [numpy_helper.from_array(weights(64, 64) / 2, "w")])
    return op("Loop", Feed(np.int64(steps)), np.True_, floats(1, 64), outputs=2, body=graph)


def scan(steps: int) -> Sample:
    nodes = [("Add", ["sum", "x"], ["next"]), ("Tanh", ["next"], ["y"])]
    inputs, outputs = ([(name, TensorProto.FLOAT, [64]) for name in side] for side in (["sum", "x"], ["next", "y"]))
    return op("Scan", floats(64), floats(steps, 64), outputs=2, body=body(nodes, inputs, outputs), num_scan_inputs=1)


def forest(rows: int, trees: int, depth: int, full: bool = True) -> Sample:
    """Full trees, or trees with one long branch, as those grown leaf by leaf have."""
    nodes = []
    for tree in range(trees):
        for node in range(2 ** (depth + 1) - 1 if full else 2 * depth + 1):
            inner = node < 2**depth - 1 if full else node % 2 == 0 and node < 2 * depth
            left = 2 * node + 1 if full else node + 1
            nodes.append((tree, node, "BRANCH_LEQ", left, left + 1) if inner else (tree, node, "LEAF", 0, 0))
    return regressor_of(nodes, rows)


def regressor_of(nodes: list[tuple[int, int, str, int, int]], rows: int) -> Sample:
    """Each node is its tree, its number, its mode and its two children."""
    tree_ids, node_ids, modes, lefts, rights = zip(*nodes, strict=True)
    leaves = [node for node in nodes if node[2] == "LEAF"]
    return ml(
        "TreeEnsembleRegressor", floats(rows, 30), n_targets=1,
        nodes_treeids=tree_ids, nodes_nodeids=node_ids, nodes_modes=modes,
        nodes_truenodeids=lefts, nodes_falsenodeids=rights,
        nodes_featureids=rng.integers(0, 30, len(nodes)).tolist(), nodes_values=normal(len(nodes)).tolist(),
        target_treeids=[leaf[0] for leaf in leaves], target_nodeids=[leaf[1] for leaf in leaves],
        target_ids=[0] * len(leaves), target_weights=normal(len(leaves)).tolist(),
    )  # fmt: skip


def support_vectors(rows: int) -> Sample:
    return ml(
        "SVMRegressor", floats(rows, 30), kernel_type="RBF", kernel_params=[0.03, 0.0, 3.0], n_supports=1000,
        support_vectors=normal(30000).tolist(), coefficients=normal(1000).tolist(), rho=[0.0],
    )  # fmt: skip


def tf_idf(rows: int, vocabulary: int) -> Sample:
    return op(
        "TfIdfVectorizer", integers(vocabulary, rows, 100), mode="TF", min_gram_length=1, max_gram_length=1,
        max_skip_count=0, ngram_counts=[0], ngram_indexes=range(vocabulary), pool_int64s=range(vocabulary),
    )  # fmt: skip


def quantised(*shape: int) -> list[Any]:
    """An input of uint8, with its scale and its zero point."""
    return [integers(256, *shape, dtype=np.uint8), np.float32(0.02), np.uint8(120)]


def int8_weights(*shape: int) -> Array:
    """Of seven bits, so that ONNX Runtime's sums do not saturate on AVX2."""
    return rng.integers(-63, 64, shape).astype(np.int8)


VOCABULARY = [f"Word{i}" for i in range(5000)]
SAME: dict[str, Any] = {"pads": [1, 1, 1, 1]}

CASES: dict[str, Callable[[int], Sample]] = {
    "MaxPool 3x3/2": lambda n: op("MaxPool", floats(n, 64, 112, 112), kernel_shape=[3, 3], strides=[2, 2], **SAME),
    "MaxPool 13x13/1": lambda n: op("MaxPool", floats(n, 256, 20, 20), kernel_shape=[13, 13], pads=[6] * 4),
    "MaxPool with indices": lambda n: op(
        "MaxPool", floats(n, 64, 112, 112), kernel_shape=[2, 2], strides=[2, 2], outputs=2
    ),
    "MaxPool 3-D": lambda n: op("MaxPool", floats(n, 32, 16, 56, 56), kernel_shape=[2] * 3, strides=[2] * 3),
    "AveragePool 3x3/1": lambda n: op("AveragePool", floats(n, 192, 35, 35), kernel_shape=[3, 3], **SAME),
    "AveragePool 1-D, 25 wide": lambda n: op("AveragePool", floats(8, 32, 720 * n), kernel_shape=[25]),
    "GlobalAveragePool": lambda n: op("GlobalAveragePool", floats(8 * n, 2048, 7, 7)),
    "Resize nearest x2": lambda n: resize(floats(n, 128, 40, 40), [1, 1, 2, 2], mode="nearest"),
    "Resize linear x4": lambda n: resize(floats(n, 21, 64, 64), [1, 1, 4, 4], mode="linear"),
    "Resize cubic x2": lambda n: resize(floats(n, 3, 256, 256), [1, 1, 2, 2], mode="cubic"),
    "Resize antialiased /4": lambda n: resize(floats(n, 3, 720, 1280), [1, 1, 0.25, 0.25], mode="linear", antialias=1),
    "Resize uint8 NHWC": lambda n: resize(
        integers(256, n, 720, 1280, 3, dtype=np.uint8), [1, 0.5, 0.5, 1], mode="linear"
    ),
    "Resize trilinear": lambda n: resize(floats(n, 8, 24, 24, 24), [1, 1, 2, 2, 2], mode="linear"),
    "ConvTranspose 4x4/2": lambda n: conv((n, 128, 32, 32), (128, 64, 4, 4), "ConvTranspose", strides=[2, 2], **SAME),
    "ConvTranspose 1-D 16/8": lambda n: conv(
        (1, 256, 200 * n), (256, 128, 16), "ConvTranspose", strides=[8], pads=[4, 4]
    ),
    "ConvTranspose depthwise": lambda n: conv(
        (n, 64, 64, 64), (64, 1, 4, 4), "ConvTranspose", strides=[2, 2], group=64, **SAME
    ),
    "ConvTranspose 3-D": lambda n: conv((n, 64, 16, 16, 16), (64, 32, 2, 2, 2), "ConvTranspose", strides=[2] * 3),
    "Conv 1-D dilated": lambda n: conv((1, 128, 1000 * n), (128, 128, 7), dilations=[3], pads=[9, 9]),
    "Conv 1-D, one channel": lambda n: conv((1, 1, 16000 * n), (1, 1, 101)),
    "Conv 1-D depthwise 31": lambda n: conv((1, 256, 500 * n), (256, 1, 31), group=256, pads=[15, 15]),
    "Conv 3-D": lambda n: conv((n, 16, 16, 32, 32), (16, 16, 3, 3, 3), pads=[1] * 6),
    "Conv 3-D depthwise": lambda n: conv((n, 48, 8, 28, 28), (48, 1, 3, 3, 3), group=48, pads=[1] * 6),
    "Conv, 32 groups": lambda n: conv((n, 128, 56, 56), (128, 4, 3, 3), group=32, **SAME),
    "Conv depthwise 7x7": lambda n: conv((n, 96, 56, 56), (96, 1, 7, 7), group=96, pads=[3] * 4),
    "Conv depthwise, multiplier 2": lambda n: conv((n, 64, 56, 56), (128, 1, 3, 3), group=64, **SAME),
    "Conv blur, 3 channels": lambda n: conv((n, 3, 256, 256), (3, 1, 11, 11), group=3),
    "DeformConv": lambda n: op(
        "DeformConv", floats(n, 64, 32, 32), weights(64, 64, 3, 3), floats(n, 18, 32, 32), **SAME
    ),
    "GridSample linear": lambda n: op("GridSample", floats(n, 32, 96, 96), uniform(-1, 1, n, 96, 96, 2)),
    "GridSample cubic": lambda n: op(
        "GridSample", floats(n, 3, 128, 128), uniform(-1, 1, n, 128, 128, 2), mode="cubic"
    ),
    "RoiAlign": lambda n: roi_align(30 * n),
    "Col2Im": lambda n: op("Col2Im", floats(n, 32 * 9, 56 * 56), i64(56, 56), i64(3, 3), **SAME),
    "TopK 5 of 1,000": lambda n: op("TopK", floats(64 * n, 1000), i64(5), outputs=2),
    "TopK 50 of a vocabulary": lambda n: op("TopK", floats(1, 150_000 * n), i64(50), outputs=2),
    "TopK, a whole sort": lambda n: op("TopK", floats(1, 50_000 * n), i64(50_000 * n), outputs=2),
    "TopK 1 on axis 1": lambda n: op("TopK", floats(n, 80, 8400), i64(1), axis=1, outputs=2),
    "ArgMax of a vocabulary": lambda n: op("ArgMax", floats(4, 150_000 * n), axis=1),
    "ArgMax of channels": lambda n: op("ArgMax", floats(n, 21, 256, 256), axis=1),
    "Softmax, last axis": lambda n: op("Softmax", floats(12 * n, 256, 256)),
    "Softmax of channels": lambda n: op("Softmax", floats(n, 21, 256, 256), axis=1),
    "Softmax of 2": lambda n: op("Softmax", floats(100_000 * n, 2)),
    "LogSoftmax of a vocabulary": lambda n: op("LogSoftmax", floats(4, 150_000 * n)),
    "ReduceSum of all": lambda n: op("ReduceSum", floats(1000 * n, 1000)),
    "ReduceSum, axis 0": lambda n: op("ReduceSum", floats(1000 * n, 1000), i64(0)),
    "ReduceMax of 4": lambda n: op("ReduceMax", floats(250_000 * n, 4), i64(1)),
    "ReduceMean, middle axis": lambda n: op("ReduceMean", floats(16 * n, 128, 384), i64(1)),
    "ReduceLogSumExp": lambda n: op("ReduceLogSumExp", floats(500 * n, 1000), i64(1)),
    "ReduceSum int64": lambda n: op("ReduceSum", integers(100, 500 * n, 1000), i64(1)),
    "InstanceNormalization": lambda n: op("InstanceNormalization", floats(n, 64, 128, 128), normal(64), normal(64)),
    "LayerNormalization": lambda n: op("LayerNormalization", floats(512 * n, 768), normal(768), normal(768)),
    "LRN": lambda n: op("LRN", floats(n, 96, 55, 55), size=5),
    "Transpose 2-D": lambda n: op("Transpose", floats(1024 * n, 1024)),
    "Transpose uint8 to NCHW": lambda n: op(
        "Transpose", integers(256, n, 640, 640, 3, dtype=np.uint8), perm=[0, 3, 1, 2]
    ),
    "Transpose heads": lambda n: op("Transpose", floats(2 * n, 512, 12, 64), perm=[0, 2, 1, 3]),
    "DepthToSpace": lambda n: op("DepthToSpace", floats(n, 48, 128, 128), blocksize=4, mode="CRD"),
    "Pad reflect": lambda n: op("Pad", floats(n, 64, 128, 128), i64(0, 0, 3, 3, 0, 0, 3, 3), mode="reflect"),
    "Concat of 64": lambda n: op("Concat", *[floats(1000 * n, 16) for _ in range(64)], axis=1),
    "Concat of 200 columns": lambda n: op("Concat", *[floats(1000 * n, 1) for _ in range(200)], axis=1),
    "Tile": lambda n: op("Tile", floats(100 * n, 100), i64(10, 10)),
    "Slice, step 2": lambda n: op("Slice", floats(n, 3, 640, 640), i64(0, 0), i64(640, 640), i64(2, 3), i64(2, 2)),
    "Gather rows": lambda n: op("Gather", normal(30000, 256), integers(30000, 2048 * n)),
    "Gather columns": lambda n: op("Gather", floats(1000 * n, 1000), integers(1000, 300), axis=1),
    "GatherElements": lambda n: op("GatherElements", floats(500 * n, 1000), integers(1000, 500 * n, 1000), axis=1),
    "GatherND": lambda n: op("GatherND", floats(100, 100, 64), integers(100, 10_000 * n, 2)),
    "ScatterND rows": lambda n: op(
        "ScatterND", floats(5000 * n, 128), Feed(rng.permutation(5000 * n)[: 2000 * n, None]), floats(2000 * n, 128)
    ),
    "ScatterElements add": lambda n: op(
        "ScatterElements",
        floats(1000 * n, 64),
        Feed(integers(1000 * n, 5000 * n, 1).array.repeat(64, 1)),
        floats(5000 * n, 64),
        reduction="add",
    ),
    "OneHot": lambda n: op("OneHot", integers(1000, 1000 * n), i64(1000), f32(0, 1)),
    "CumSum, last axis": lambda n: op("CumSum", floats(64, 10_000 * n), np.int64(1)),
    "CumSum, axis 0": lambda n: op("CumSum", floats(1000 * n, 512), np.int64(0)),
    "NonZero": lambda n: op("NonZero", Feed(normal(500 * n, 1000) > 1.5)),
    "Compress": lambda n: op("Compress", floats(8400 * n, 84), Feed(normal(8400 * n) > 1), axis=0),
    "NMS, 80 classes": lambda n: suppress(2000 * n, 80, 100, 0.99),
    "NMS, one class, no cap": lambda n: suppress(1000 * n, 1, 2**31, 0.0),
    "Unique": lambda n: op("Unique", integers(5000 * n, 20_000 * n), outputs=4),
    "Einsum, batched product": lambda n: op(
        "Einsum", floats(n, 8, 256, 64), floats(n, 8, 256, 64), equation="bhid,bhjd->bhij"
    ),
    "Einsum, three operands": lambda n: op(
        "Einsum", floats(128 * n, 64), floats(32, 64, 64), floats(128 * n, 64), equation="bi,kij,bj->bk"
    ),
    "MatMul, many 4x4": lambda n: op("MatMul", floats(10_000 * n, 4, 4), floats(10_000 * n, 4, 4)),
    "MatMul, matrix by vector": lambda n: op("MatMul", floats(2000 * n, 512), floats(512)),
    "MatMul float64": lambda n: op(
        "MatMul", floats(256 * n, 256, dtype=np.float64), normal(256, 256).astype(np.float64)
    ),
    "MatMul int32": lambda n: op(
        "MatMul", integers(9, 128 * n, 256, dtype=np.int32), integers(9, 256, 256, dtype=np.int32)
    ),
    "MatMulInteger, two inputs": lambda n: op(
        "MatMulInteger", integers(256, 256 * n, 512, dtype=np.uint8), integers(256, 512, 512, dtype=np.uint8)
    ),
    "Det 3x3": lambda n: op("Det", floats(10_000 * n, 3, 3)),
    "LSTM, batch 1": lambda n: recurrent("LSTM", 4, 200 * n, 1, 128),
    "LSTM, both ways, batch 16": lambda n: recurrent("LSTM", 4, 20 * n, 16, 256, 2),
    "GRU, batch 1": lambda n: recurrent("GRU", 3, 200 * n, 1, 64),
    "STFT 400/160": lambda n: op("STFT", floats(1, 16000 * n, 1), np.int64(160), np.hanning(400).astype(np.float32)),
    "STFT 4096/1024": lambda n: op(
        "STFT", floats(1, 44100 * n, 1), np.int64(1024), np.hanning(4096).astype(np.float32)
    ),
    "DFT, many of 512": lambda n: op("DFT", floats(100 * n, 512, 1)),
    "DFT, one long": lambda n: op("DFT", floats(1, 512 * n, 1)),
    "Loop": lambda n: loop(500 * n),
    "Scan": lambda n: scan(500 * n),
    "Cast to float16": lambda n: op("Cast", floats(1000 * n, 1000), to=TensorProto.FLOAT16),
    "Cast from uint8": lambda n: op("Cast", integers(256, n, 3, 640, 640, dtype=np.uint8), to=TensorProto.FLOAT),
    "Cast to int64": lambda n: op("Cast", floats(1000 * n, 1000), to=TensorProto.INT64),
    "Where": lambda n: op("Where", Feed(normal(n, 1, 256, 256) > 0), floats(n, 12, 256, 256), f32(-1e9)),
    "Mod int64": lambda n: op("Mod", integers(1 << 40, 500_000 * n), i64(1009)),
    "Exp float64": lambda n: op("Exp", floats(500_000 * n, dtype=np.float64)),
    "Softplus": lambda n: op("Softplus", floats(500_000 * n)),
    "Tan": lambda n: op("Tan", uniform(-1, 1, 500_000 * n)),
    "Trees, 100 of depth 6": lambda n: forest(1000 * n, 100, 6),
    "Trees, one row": lambda n: forest(1, 100 * n, 5),
    "Trees, uneven, depth 40": lambda n: forest(1000 * n, 100, 40, full=False),
    "SVM": lambda n: support_vectors(200 * n),
    "TfIdfVectorizer": lambda n: tf_idf(10 * n, 20_000),
    "LabelEncoder of strings": lambda n: ml(
        "LabelEncoder", words(10_000 * n), keys_strings=VOCABULARY, values_int64s=range(5000)
    ),
    "OneHotEncoder of strings": lambda n: ml("OneHotEncoder", words(1000 * n), cats_strings=VOCABULARY[:500]),
    "StringSplit": lambda n: op("StringSplit", words(500 * n, 20), outputs=2),
    "StringConcat": lambda n: op("StringConcat", words(5000 * n), words(5000 * n)),
    "RegexFullMatch": lambda n: op("RegexFullMatch", words(500 * n, 20), pattern=r"(\w+ )*Word[0-4]\d*"),
    "Conv 1x7": lambda n: conv((n, 160, 17, 17), (160, 160, 1, 7), pads=[0, 3, 0, 3]),
    "Conv dilated by 12": lambda n: conv((n, 256, 33, 33), (64, 256, 3, 3), dilations=[12, 12], pads=[12] * 4),
    "Conv 1-D of a waveform": lambda n: conv((1, 1, 16000 * n), (512, 1, 10), strides=[5]),
    "Conv 1-D, 128 wide, 16 groups": lambda n: conv((1, 768, 50 * n), (768, 48, 128), group=16, pads=[64, 64]),
    "Conv 3-D, 3x1x1": lambda n: conv((n, 64, 8, 28, 28), (64, 64, 3, 1, 1), pads=[1, 0, 0] * 2),
    "ConvInteger": lambda n: op(
        "ConvInteger", integers(256, n, 64, 40, 40, dtype=np.uint8), int8_weights(64, 64, 3, 3).view(np.uint8) // 2,
        np.uint8(120), np.uint8(64), **SAME,
    ),
    "QLinearConv depthwise 5x5": lambda n: op(
        "QLinearConv", *quantised(n, 240, 28, 28), int8_weights(240, 1, 5, 5), np.float32(0.01), np.int8(0),
        np.float32(0.2), np.uint8(128), group=240, pads=[2] * 4,
    ),
    "DynamicQuantizeLinear": lambda n: op("DynamicQuantizeLinear", floats(384 * n, 768), outputs=3),
    "DequantizeLinear by channel": lambda n: op(
        "DequantizeLinear", integers(127, n, 256, 40, 40, dtype=np.int8), normal(256), int8_weights(256)
    ),
    "PRelu": lambda n: op("PRelu", floats(n, 64, 56, 56), normal(64, 1, 1)),
    "Split in three": lambda n: op("Split", floats(197 * n, 2304), outputs=3, axis=1, num_outputs=3),
    "Trilu": lambda n: op("Trilu", floats(n, 1024, 1024), i64(1).reshape(())),
    "Expand heads": lambda n: op("Expand", floats(n, 4, 1, 512, 64), i64(n, 4, 8, 512, 64)),
    "ReduceL2 of embeddings": lambda n: op("ReduceL2", floats(2000 * n, 384), i64(1)),
    "SpaceToDepth": lambda n: op("SpaceToDepth", floats(n, 3, 640, 640), blocksize=2),
    "Resize 1-D linear x300": lambda n: resize(floats(1, 9, 200 * n), [1, 1, 300], mode="linear"),
    "GlobalMaxPool of points": lambda n: op("GlobalMaxPool", floats(n, 1024, 1024)),
    "ReverseSequence": lambda n: op("ReverseSequence", floats(100, 8 * n, 256), integers(100, 8 * n)),
    "ScatterND of elements": lambda n: op(
        "ScatterND", floats(500 * n, 500), Feed(np.argwhere(normal(500 * n, 500) > 1)[: 30_000 * n]), floats(30_000 * n)
    ),
    "LinearClassifier": lambda n: ml(
        "LinearClassifier", floats(2000 * n, 100), outputs=2, coefficients=normal(1000).tolist(),
        intercepts=normal(10).tolist(), classlabels_ints=range(10), post_transform="SOFTMAX",
    ),
    "Conv 3-D patch embedding": lambda n: conv((n, 3, 4, 112, 112), (384, 3, 2, 14, 14), strides=[2, 14, 14]),
    "Conv 9x9 to 3 channels": lambda n: conv((n, 32, 96, 96), (3, 32, 9, 9), pads=[4] * 4),
    "Conv 1x1 to one channel": lambda n: conv((n, 64, 160, 160), (1, 64, 1, 1)),
    "Conv depthwise 1x21": lambda n: conv((n, 64, 64, 64), (64, 1, 1, 21), group=64, pads=[0, 10, 0, 10]),
    "Conv 1-D depthwise, causal 4": lambda n: conv((1, 1536, 256 * n), (1536, 1, 4), group=1536, pads=[3, 0]),
    "Conv 1-D as an STFT": lambda n: conv((1, 1, 32000 * n), (514, 1, 512), strides=[160]),
    "ConvTranspose, inverse STFT": lambda n: conv((1, 514, 200 * n), (514, 1, 512), "ConvTranspose", strides=[128]),
    "MaxPool 1-D 3/3": lambda n: op("MaxPool", floats(1, 80, 8000 * n), kernel_shape=[3], strides=[3]),
    "MaxPool uint8": lambda n: op(
        "MaxPool", integers(256, n, 64, 112, 112, dtype=np.uint8), kernel_shape=[2, 2], strides=[2, 2]
    ),
    "AveragePool 8x8/8": lambda n: op("AveragePool", floats(n, 128, 64, 64), kernel_shape=[8, 8], strides=[8, 8]),
    "Resize nearest /2": lambda n: resize(floats(n, 32, 256, 256), [1, 1, 0.5, 0.5], mode="nearest"),
    "Pad with zeros": lambda n: op("Pad", floats(n, 96, 56, 56), i64(0, 0, 0, 0, 0, 0, 1, 1)),
    "BatchNormalization of rows": lambda n: op(
        "BatchNormalization", floats(2000 * n, 256), normal(256), normal(256), normal(256), np.abs(normal(256)) + 1
    ),
    "QuantizeLinear": lambda n: op("QuantizeLinear", floats(n, 3, 640, 640), np.float32(0.02), np.int8(-5)),
    "Gemm, both transposed": lambda n: op("Gemm", floats(512, 64 * n), floats(512, 512), transA=1, transB=1),
    "Einsum, outer product": lambda n: op("Einsum", floats(4096 * n), floats(64), equation="i,j->ij"),
    "ReduceMin int64": lambda n: op("ReduceMin", integers(1 << 40, 500 * n, 1000), i64(1)),
    "CumSum of a mask": lambda n: op("CumSum", integers(2, 128 * n, 512), np.int64(1)),
    "Gather of a vector": lambda n: op("Gather", floats(50_000), integers(50_000, 200_000 * n)),
    "Normalizer": lambda n: ml("Normalizer", floats(10_000 * n, 30), norm="L2"),
}  # fmt: skip
