"""Prints the time of one mixture-of-experts or linear-attention layer, at the sizes of published models.

    python bench/studies/decoder_layers.py --device cuda gpt-oss:int4 qwen3:f16 recurrence:f16 conv:f16 --tokens 1 8 512

Experts have weights of f32, f16, int2, int4, int8 or fp4; the other two layers are Qwen3.5's, in f32 or f16, with each
state in one buffer. A model repeats its layer, so that the caches hold little of what the next one reads. `mb` is the
least that a layer must move: its chosen experts, or its state in and out.
"""

import argparse
import importlib
import json
import math
import statistics
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

import keelrt

# Experts, those chosen, the hidden size and an expert's inner size.
MIXTURES = {"gpt-oss": (32, 4, 2880, 2880), "qwen3": (128, 8, 2048, 768)}
KEY_HEADS, VALUE_HEADS, DEPTH, TAPS = 16, 32, 128, 4
BLOCK = 32
STREAM = 2  # cudaStreamPerThread
RANDOM = np.random.default_rng(0)
Arrays = dict[str, Any]


@dataclass
class Layers:
    count: int
    feed: Callable[[int], tuple[Arrays, int]]  # for so many tokens, with the bytes that a layer then moves
    inputs: list[onnx.ValueInfoProto] = field(default_factory=list)
    nodes: list[onnx.NodeProto] = field(default_factory=list)
    weights: Arrays = field(default_factory=dict)
    outputs: list[str] = field(default_factory=list)

    def declare(self, name: str, real: Any, *shape: int | str) -> str:
        self.inputs.append(helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(np.dtype(real)), shape))
        return name

    def add(self, operator: str, inputs: list[str], outputs: list[str], **attributes: Any) -> None:
        self.nodes.append(helper.make_node(operator, inputs, outputs, domain="com.microsoft", **attributes))

    def save(self, path: Path) -> None:
        outputs = [helper.make_empty_tensor_value_info(name) for name in self.outputs]
        opsets = [helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)]
        graph = helper.make_graph(self.nodes, "layers", self.inputs, outputs)
        model = helper.make_model(graph, ir_version=10, opset_imports=opsets)
        for name, array in self.weights.items():
            tensor = model.graph.initializer.add(name=name, dims=array.shape, data_location=onnx.TensorProto.EXTERNAL)
            tensor.data_type = numpy_helper.from_array(array.flat[:1]).data_type
            tensor.external_data.add(key="location", value=name)
            array.tofile(path.with_name(name))
        onnx.save(model, path)


def normal(real: Any, *shape: int, scale: float = 1) -> Any:
    """A long array repeats a short one, which is much quicker to draw."""
    return np.resize((RANDOM.normal(size=min(math.prod(shape), 1_000_003)) * scale).astype(real), shape)


def expert_weights(kind: str, real: Any, experts: int, outputs: int, inputs: int) -> list[Any]:
    bias, grid = normal(real, experts, outputs), (experts, outputs, inputs // BLOCK)
    if kind in ("f32", "f16"):
        return [normal(real, experts, outputs, inputs, scale=inputs**-0.5), bias]
    fields, bits = RANDOM.integers(0, 256, 1_000_003, np.uint8), int(kind[-1])
    if kind == "fp4":
        return [np.resize(fields, (experts, inputs, outputs // 2)), np.full(grid, 119, np.uint8), bias]
    scales = normal(real, *grid, scale=2 / 2**bits * inputs**-0.5)
    return [np.resize(fields, (experts, outputs, inputs * bits // 8)), scales, bias]


def mixture(name: str, kind: str, real: Any) -> Layers:
    experts, chosen, hidden, inner = MIXTURES[name]
    arrays = [
        *expert_weights(kind, real, experts, 2 * inner, hidden),
        *expert_weights(kind, real, experts, hidden, inner),
    ]

    def feed(tokens: int) -> tuple[Arrays, int]:
        scores = RANDOM.normal(size=(layers.count, tokens, experts)).astype(real)
        if tokens == 1:  # no two layers share an expert
            scores[:, 0] += 20 * (np.arange(experts) // chosen == np.arange(layers.count)[:, None])
        used = np.mean([len(np.unique(np.argsort(-each, 1)[:, :chosen])) for each in scores])
        given = {"x0": normal(real, tokens, hidden)} | {f"scores{i}": each for i, each in enumerate(scores)}
        return given, int(sum(each.nbytes for each in arrays) * used / experts)

    layers = Layers(experts // chosen, feed, weights={f"w{i}": each for i, each in enumerate(arrays)})
    operands = list(layers.weights)
    attributes: dict[str, Any] = {"activation_type": "swiglu", "swiglu_fusion": 1, "swiglu_limit": 7.0, "k": chosen}
    if kind == "fp4":
        layers.weights["factors"] = np.ones(experts, np.float32)
        operands += [""] * 7 + ["factors"] * 2
        attributes["quant_type"] = "fp4"
    elif kind.startswith("int"):
        attributes |= {"expert_weight_bits": int(kind[-1]), "block_size": BLOCK, "weights_prepacked": 0}
    layers.declare("x0", real, "tokens", hidden)
    for i in range(layers.count):
        inputs = [f"x{i}", layers.declare(f"scores{i}", real, "tokens", experts), *operands]
        layers.add(
            "MoE" if len(arrays) == 4 else "QMoE", inputs, [f"x{i + 1}"], normalize_routing_weights=1, **attributes
        )
    layers.outputs.append(f"x{layers.count}")
    return layers


def stateful(name: str, real: Any, batch: int) -> Layers:
    channels = (2 * KEY_HEADS + VALUE_HEADS) * DEPTH
    is_conv = name == "conv"
    state = (batch, channels, TAPS - 1) if is_conv else (batch, VALUE_HEADS, DEPTH, DEPTH)
    keys = KEY_HEADS * DEPTH
    widths = {"x": channels} if is_conv else {"q": keys, "k": keys, "v": VALUE_HEADS * DEPTH}
    widths |= {} if is_conv else {"decay": VALUE_HEADS, "rate": VALUE_HEADS}

    def feed(tokens: int) -> tuple[Arrays, int]:
        given = {each: normal(real, batch, tokens, width, scale=DEPTH**-0.5) for each, width in widths.items()}
        given |= {} if is_conv else {"decay": -abs(given["decay"]), "rate": abs(given["rate"])}
        given |= {f"past{i}": normal(real, *state) for i in range(layers.count)}
        return given, 2 * given["past0"].nbytes

    layers = Layers(24, feed)
    terms = [layers.declare(each, real, "batch", "tokens", width) for each, width in widths.items()]
    if is_conv:
        layers.nodes.append(helper.make_node("Transpose", terms, ["by_channel"], perm=[0, 2, 1]))
        layers.weights = {"taps": normal(real, channels, 1, TAPS), "bias": normal(real, channels)}
    for i in range(layers.count):
        past, present = layers.declare(f"past{i}", real, "batch", *state[1:]), f"present{i}"
        layers.outputs += [f"y{i}", present]
        if is_conv:
            layers.add(
                "CausalConvWithState", ["by_channel", *layers.weights, past], [f"c{i}", present], activation="silu"
            )
            layers.nodes.append(helper.make_node("Transpose", [f"c{i}"], [f"y{i}"], perm=[0, 2, 1]))
        else:
            heads = {"q_num_heads": KEY_HEADS, "kv_num_heads": VALUE_HEADS}
            layers.add("LinearAttention", [*terms[:3], past, *terms[3:]], [f"y{i}", present], **heads)
    return layers


def seconds(run: Callable[[], object], wait: Callable[[], object], repeats: int) -> float:
    times: list[float] = []
    while len(times) < 5 or (len(times) < 30 and sum(times) < 0.2):
        start = time.perf_counter()
        for _ in range(repeats):
            run()
        wait()
        times.append(time.perf_counter() - start)
    return statistics.median(times[2:]) / repeats


def run_time(engine: Any, session: Any, feed: Arrays, device: str) -> float:
    """A GPU's runs are queued, so that the host's time is hidden."""
    names = [each.name for each in session.get_outputs()]
    results = dict(zip(names, session.run(None, feed), strict=True))
    values = {name: engine.OrtValue.ortvalue_from_numpy(x.copy(), device, 0) for name, x in (feed | results).items()}
    inputs = {name: values[name] for name in feed}
    outputs = {name: values[name.replace("present", "past")] for name in names}
    if device == "cuda":
        return seconds(lambda: session.enqueue(outputs, inputs, STREAM), lambda: session.wait(STREAM), 5)
    binding = session.io_binding()
    for name, value in inputs.items():
        binding.bind_ortvalue_input(name, value)
    for name, value in outputs.items():
        binding.bind_ortvalue_output(name, value)
    return seconds(lambda: session.run_with_iobinding(binding), lambda: None, 1)


def build(case: str, device: str, batch: int) -> Layers:
    name, kind = case.split(":")
    real = np.float16 if kind == "f16" or (device == "cuda" and kind != "f32") else np.float32
    return mixture(name, kind, real) if name in MIXTURES else stateful(name, real, batch)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("cases", nargs="+", metavar="LAYER:TYPE")
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--tier", default="", help="of a GPU's kernels")
    parser.add_argument("--tokens", nargs="+", type=int, default=[1])
    parser.add_argument("--batch", type=int, default=1, help="of the layers with a state")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--peer", action="store_true", help="also time ONNX Runtime, on the CPU")
    given = parser.parse_args()
    for case in given.cases:
        layers = build(case, given.device, given.batch)
        with tempfile.TemporaryDirectory() as folder:
            layers.save(path := Path(folder) / "model.onnx")
            options = keelrt.SessionOptions(
                device=given.device, intra_op_num_threads=given.threads, gpu_tier=given.tier
            )
            sessions = {"us": (keelrt, keelrt.InferenceSession(path, options))}
            if given.peer:
                peer = importlib.import_module("onnxruntime")
                theirs = peer.SessionOptions()
                theirs.intra_op_num_threads = given.threads
                sessions["peer_us"] = (peer, peer.InferenceSession(path, theirs))
            for tokens in given.tokens:
                feed, least = layers.feed(tokens)
                times = {key: run_time(*each, feed, given.device) / layers.count for key, each in sessions.items()}
                steps = len(sessions["us"][1].profile(feed)) / layers.count
                figures = {key: 1e6 * each for key, each in times.items()} | {"steps": steps, "mb": least / 1e6}
                figures["gb_per_s"] = least / times["us"] / 1e9
                print(
                    json.dumps({"case": case, "tokens": tokens} | {k: round(v, 1) for k, v in figures.items()}),
                    flush=True,
                )


if __name__ == "__main__":
    main()
