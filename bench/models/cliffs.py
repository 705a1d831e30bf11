"""Workloads on which time or memory could grow faster than the job: a model, and the inputs that it gets in turn.

The model libraries are imported where they are used, since each takes seconds.
"""

import importlib
import itertools
import logging
import tempfile
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from harness.cases import Array
from models import operators
from models.operators import Feed, f32, floats, i64, normal, op, rng

Workload = tuple[bytes, list[dict[str, Array]]]


def once(sample: operators.Sample) -> Workload:
    return sample[0], [sample[1]]


def parsed(graph: str, **constants: Array) -> bytes:
    model = onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["": 20]> {graph}')
    model.graph.initializer.extend(numpy_helper.from_array(array, name) for name, array in constants.items())
    return bytes(model.SerializeToString())


def exported(module: Any, feed: dict[str, Array], axes: dict[int, str] | None = None) -> bytes:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "model.onnx"
        importlib.import_module("models.suite").write_onnx(module, feed, path, axes)
        return path.read_bytes()


def quantised(model: bytes, weight_type: str = "QInt8", per_channel: bool = True, **options: bool) -> bytes:
    from onnxruntime.quantization import QuantType, quantize_dynamic

    logging.disable(logging.WARNING)
    with tempfile.TemporaryDirectory() as folder:
        source, result = Path(folder) / "source.onnx", Path(folder) / "result.onnx"
        source.write_bytes(model)
        options |= {"WeightSymmetric": True}
        quantize_dynamic(
            source, result, per_channel=per_channel, weight_type=QuantType[weight_type], extra_options=options
        )
        return result.read_bytes()


def growing_state() -> Workload:
    model = parsed("""g (int64 n, float[1, 64] x) => (float[?, 64] y) <bool go = {1}> {
        last, y = Loop(n, go, x, x) <body = b (int64 i, bool c, float[1, 64] h, float[?, 64] all)
                                          => (bool d, float[1, 64] next, float[?, 64] more) {
            d = Identity(c) next = Tanh(h) more = Concat<axis = 0>(all, next) }> }""")
    return model, [{"n": np.array(4000), "x": normal(1, 64)}]


def growing_sequence() -> Workload:
    model = parsed("""g (float[n, 256] x, int64 count) => (float[k] y) <bool go = {1}, float zero = {0}> {
        none = SequenceEmpty()
        all = Loop(count, go, none) <body = b (int64 i, bool c, seq(float[]) s) => (bool d, seq(float[]) t) {
            d = Identity(c) row = Gather(x, i) keep = Greater(row, zero) part = Compress(row, keep)
            t = SequenceInsert(s, part) }>
        y = ConcatFromSequence<axis = 0>(all) }""")
    return model, [{"x": normal(count, 256), "count": np.array(count)} for count in (500, 2000, 8000)]


def long_dft(is_fixed: bool) -> Workload:
    lengths = [65536] if is_fixed else [4096, 16384, 65536]
    model = parsed(f"g (float[1, {65536 if is_fixed else 'n'}, 1] x) => (y) {{ y = DFT<onesided = 1>(x) }}")
    return model, [{"x": normal(1, length, 1)} for length in lengths]


def batched_nms(count: int, classes: int) -> Workload:
    """As torchvision exports it: all classes in one call, set apart by offsets, with no cap."""
    boxes = operators.boxes(count, 400, 100) + (rng.integers(0, classes, (count, 1)) * 401).astype(np.float32)
    scores = operators.uniform(0, 1, 1, 1, count)
    return once(op("NonMaxSuppression", Feed(boxes[None]), scores, i64(2**63 - 1), f32(0.55)))


def grown_forest(trees: int, leaves: int, rows: int) -> Workload:
    """Each tree grows by splitting a random leaf."""
    nodes = []
    for tree in range(trees):
        lefts, unsplit = {}, [0]
        for left in range(1, 2 * leaves - 1, 2):
            lefts[unsplit.pop(rng.integers(len(unsplit)))] = left
            unsplit += [left, left + 1]
        nodes += [
            (tree, node, "BRANCH_LEQ", lefts[node], lefts[node] + 1) if node in lefts else (tree, node, "LEAF", 0, 0)
            for node in range(2 * leaves - 1)
        ]
    return once(operators.regressor_of(nodes, rows))


def int8_bert(tokens: int) -> Workload:
    """As sentence-transformers quantises for AVX2: uint8 weights, and the products of two activations too."""
    suite = importlib.import_module("models.suite")
    encoder = suite.fitted(lambda: suite.Encoder(hidden_size=384, num_hidden_layers=2, intermediate_size=1536))
    feed = {"input": rng.integers(0, 2000, (32, tokens)), "mask": np.ones((32, tokens), np.int64)}
    return quantised(exported(encoder, feed, {0: "batch", 1: "sequence"}), "QUInt8", MatMulConstBOnly=False), [feed]


def int8_feed_forward(weight_type: str) -> Workload:
    graph = "g (float[n, t, 384] x) => (float[n, t, 384] y) { u = MatMul(x, a) v = Relu(u) y = MatMul(v, b) }"
    model = parsed(graph, a=normal(384, 1536) / 20, b=normal(1536, 384) / 40)
    return quantised(model, weight_type), [{"x": normal(32, 64, 384)}]


def int8_lstm() -> Workload:
    import torch

    torch.manual_seed(0)
    feed = {"x": normal(100, 1, 80)}
    return quantised(exported(torch.nn.LSTM(80, 256, 2, bidirectional=True), feed), per_channel=False), [feed]


def detector(name: str, **settings: float) -> Workload:
    import torch
    import torchvision

    torch.manual_seed(0)
    model = torchvision.models.get_model(name, weights=None, weights_backbone=None, **settings)
    for module in model.modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            module.momentum = 1.0
    with torch.no_grad(), tempfile.TemporaryDirectory() as folder, warnings.catch_warnings(action="ignore"):
        model.backbone.train()(torch.rand(2, 3, 320, 320) * 2 - 1)
        path = Path(folder) / "model.onnx"
        torch.onnx.export(
            model.eval(), ([torch.rand(3, 320, 320)],), path, dynamo=False, opset_version=17,
            input_names=["image"], dynamic_axes={"image": {1: "h", 2: "w"}},
        )  # fmt: skip
        return path.read_bytes(), [{"image": rng.random((3, 300 + 3 * i, 400 - i), np.float32)} for i in range(12)]


def antialiased_resnet() -> Workload:
    resnet = exported(importlib.import_module("models.suite").build("resnet50"), {"input": normal(1, 3, 224, 224)})
    model = onnx.version_converter.convert_version(onnx.load_from_string(resnet), 18)
    resize = helper.make_node("Resize", ["photo", "", "", "size"], ["input"], mode="linear", antialias=1, axes=[2, 3])
    model.graph.node.insert(0, resize)
    model.graph.initializer.append(numpy_helper.from_array(i64(224, 224), "size"))
    model.graph.input[0].CopyFrom(helper.make_tensor_value_info("photo", onnx.TensorProto.FLOAT, [1, 3, "H", "W"]))
    del model.graph.value_info[:]
    return model.SerializeToString(), [{"photo": normal(1, 3, 300 + 7 * i, 500)} for i in range(12)]


def at_each_length(nodes: str, **constants: Array) -> Workload:
    model = parsed(f"g (float[1, 2, S] v0) => (y) {{ {nodes} }}", **constants)
    return model, [{"v0": normal(1, 2, length)} for length in range(10, 40)]


def rolls() -> Workload:
    nodes = "".join(
        f"a{i} = Slice(v{i}, last, end, axis) b{i} = Slice(v{i}, first, last, axis) "
        f"v{i + 1} = Concat<axis = 2>(a{i}, b{i}) "
        for i in range(16)
    )
    return at_each_length(f"{nodes} y = Relu(v16)", first=i64(0), last=i64(-1), end=i64(2**63 - 1), axis=i64(2))


def many_broadcasts() -> Workload:
    layers = "".join(f"m{i} = MatMul(v{i}, w{i}) v{i + 1} = Tanh(m{i}) " for i in range(12))
    inputs = ", ".join(f"float[?, ?, 1024] {name}" for name in "abc")
    weights = {f"w{i}": operators.weights(1024, 1024) for i in range(12)}
    ways = list(itertools.product([(n, s, 1024) for n in (1, 2) for s in (1, 3)], repeat=3))[::3]
    feeds = [{name: normal(*shape) for name, shape in zip("abc", way, strict=True)} for way in ways]
    return parsed(f"g ({inputs}) => (v12) {{ v0 = Sum(a, b, c) {layers} }}", **weights), feeds


WORKLOADS: dict[str, Callable[[], Workload]] = {
    "Loop, growing state": growing_state,
    "Loop, growing sequence": growing_sequence,
    "Conv 3-D of 96^3": lambda: once(operators.conv((1, 32, 96, 96, 96), (32, 32, 3, 3, 3), pads=[1] * 6)),
    "Pool far wider than its input": lambda: once(
        op("AveragePool", floats(1, 1280, 7, 7), kernel_shape=[1280] * 2, strides=[1280] * 2, ceil_mode=1)
    ),
    "NMS, 20,000 boxes": partial(batched_nms, 20_000, 1),
    "NMS, 27,000 in 90 classes": partial(batched_nms, 27_000, 90),
    "DFT, fixed length": partial(long_dft, True),
    "DFT, new lengths": partial(long_dft, False),
    "Boosted trees": partial(grown_forest, 300, 31, 30_000),
    "Random forest": partial(grown_forest, 100, 500, 30_000),
    "Random forest, one row": partial(grown_forest, 100, 500, 1),
    "1,000 trees, 100,000 rows": lambda: once(operators.forest(100_000, 1000, 4)),
    "int8 BERT, 64 tokens": partial(int8_bert, 64),
    "int8 BERT, 224 tokens": partial(int8_bert, 224),
    "Feed-forward, uint8": partial(int8_feed_forward, "QUInt8"),
    "Feed-forward, int8": partial(int8_feed_forward, "QInt8"),
    "int8 LSTM": int8_lstm,
    "SSDlite, new sizes": partial(detector, "ssdlite320_mobilenet_v3_large", score_thresh=0.012),
    "Mask R-CNN, new sizes": partial(
        detector, "maskrcnn_resnet50_fpn", min_size=320, max_size=480, box_score_thresh=0.015,
        rpn_post_nms_top_n_test=300, box_detections_per_img=20,
    ),
    "Antialiasing, new sizes": antialiased_resnet,
    "Pool to one, new sizes": partial(
        at_each_length, "p = AveragePool<kernel_shape = [10], strides = [64]>(v0) y = Mul(v0, p)"
    ),
    "16 rolls, new sizes": rolls,
    "22 ways to broadcast": many_broadcasts,
}  # fmt: skip


def write(name: str, path: Path) -> None:
    """Writes the model, and its inputs beside it under the keys `RUN/NAME`. The model appears only when it is whole."""
    model, feeds = WORKLOADS[name]()
    path.parent.mkdir(parents=True, exist_ok=True)
    arrays: dict[str, Any] = {f"{i}/{key}": array for i, feed in enumerate(feeds) for key, array in feed.items()}
    np.savez(path.with_suffix(".npz"), **arrays)
    path.with_suffix(".partial").write_bytes(model)
    path.with_suffix(".partial").replace(path)
