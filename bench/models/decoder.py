"""A Llama-style decoder with seeded weights, in the form that onnxruntime-genai's model builder writes.

    python bench/models/decoder.py FOLDER SIZE WEIGHTS [concat]

SIZE is tiny, 135m, 1b or 8b, and WEIGHTS is f16, q4f16, f32 or q4f32.
Inputs: input_ids, attention_mask and past_key_values.N.key and .value. Outputs: logits and present.N.key and .value.
A caller may bind each present to its past's buffer, sized for the longest sequence; the mask gives the length in use.

With `concat`, attention has the form of optimum's exports instead: standard operators, a last input position_ids, and
a cache that grows by Concat.
"""

import json
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import TensorProto, helper, numpy_helper

# layers, width, heads, key-value heads, feed-forward width, vocabulary
SIZES = {
    "tiny": (2, 64, 4, 2, 96, 1003),
    "135m": (30, 576, 9, 3, 1536, 49152),
    "1b": (16, 2048, 32, 8, 8192, 128256),
    "8b": (32, 4096, 32, 8, 14336, 128256),
}
LONGEST, BLOCK = 8192, 32


class SpelledAttention:
    """Rotary embedding, a growing cache and masked attention, as PyTorch's exporter spells them out."""

    def __init__(
        self, node: Callable[..., str], constant: Callable[[NDArray[Any]], str], size: str, tables: list[str], real: Any
    ) -> None:
        _, width, self.heads, self.kv_heads, _, _ = SIZES[size]
        self.node, self.depth = node, width // self.heads
        self.numbers: Callable[..., str] = lambda *numbers: constant(np.array(numbers))
        self.scale = constant(np.array(self.depth**-0.5, real))
        halves = [node("Unsqueeze", [node("Gather", [table, "position_ids"]), self.numbers(1)]) for table in tables]
        self.cos, self.sin = (node("Concat", [half, half], axis=3) for half in halves)
        zero, one = constant(np.array(0)), constant(np.array(1))
        total, new = (node("Gather", [node("Shape", [name]), one]) for name in ("attention_mask", "input_ids"))
        queries = node("Unsqueeze", [node("Range", [node("Sub", [total, new]), total, one]), self.numbers(1)])
        causal = node("LessOrEqual", [node("Range", [zero, total, one]), queries])
        given = node("Unsqueeze", [node("Cast", ["attention_mask"], to=TensorProto.BOOL), self.numbers(1, 2)])
        biases = [constant(np.array(value, real)) for value in (0, np.finfo(real).min)]
        self.bias = node("Where", [node("And", [causal, given]), *biases])

    def split(self, x: str, heads: int) -> str:
        return self.node(
            "Transpose", [self.node("Reshape", [x, self.numbers(0, 0, heads, self.depth)])], perm=[0, 2, 1, 3]
        )

    def rotate(self, x: str) -> str:
        node, half = self.node, self.depth // 2
        first, second = (node("Slice", [x, *map(self.numbers, (start, start + half, 3))]) for start in (0, half))
        across = node("Concat", [node("Neg", [second]), first], axis=3)
        return node("Add", [node("Mul", [x, self.cos]), node("Mul", [across, self.sin])])

    def repeat(self, x: str) -> str:
        node, repeats = self.node, self.numbers(1, 1, self.heads // self.kv_heads, 1, 1)
        grouped = node("Expand", [node("Unsqueeze", [x, self.numbers(2)]), repeats])
        return node("Reshape", [grouped, self.numbers(0, self.heads, -1, self.depth)])

    def __call__(self, q: str, k: str, v: str, past: list[str], present: list[str]) -> str:
        node = self.node
        new = self.rotate(self.split(k, self.kv_heads)), self.split(v, self.kv_heads)
        keys, values = (self.repeat(node("Concat", [past[i], new[i]], [present[i]], axis=2)) for i in range(2))
        scores = node("MatMul", [self.rotate(self.split(q, self.heads)), node("Transpose", [keys], perm=[0, 1, 3, 2])])
        weights = node("Softmax", [node("Add", [node("Mul", [scores, self.scale]), self.bias])], axis=-1)
        mixed = node("Transpose", [node("MatMul", [weights, values])], perm=[0, 2, 1, 3])
        return node("Reshape", [mixed, self.numbers(0, 0, self.heads * self.depth)])


def write(path: Path, size: str, weights: str, form: str = "") -> None:
    if form not in ("", "concat"):
        raise ValueError(f"{form} is no form of a decoder")
    layers, width, heads, kv_heads, hidden, vocabulary = SIZES[size]
    depth, real = width // heads, np.float16 if weights.endswith("f16") else np.float32
    kind = helper.np_dtype_to_tensor_dtype(np.dtype(real))
    rng = np.random.default_rng(0)
    nodes: list[onnx.NodeProto] = []
    tensors: list[TensorProto] = []
    data = path.with_suffix(".onnx.data").open("wb")

    def constant(array: NDArray[Any]) -> str:
        name = f"w{len(tensors)}"
        if array.nbytes < 1024:
            tensors.append(numpy_helper.from_array(array, name))
            return name
        tensor = TensorProto(
            name=name,
            dims=array.shape,
            data_type=helper.np_dtype_to_tensor_dtype(array.dtype),
            data_location=TensorProto.EXTERNAL,
        )
        for key, value in {"location": Path(data.name).name, "offset": data.tell(), "length": array.nbytes}.items():
            tensor.external_data.add(key=key, value=str(value))
        array.tofile(data)
        tensors.append(tensor)
        return name

    def node(op: str, inputs: list[str], outputs: list[str] | None = None, **attributes: Any) -> str:
        outputs = outputs or [f"v{len(nodes)}"]
        nodes.append(helper.make_node(op, inputs, outputs, f"{op}_{len(nodes)}", **attributes))
        return outputs[0]

    def uniform(*shape: int, spread: float) -> NDArray[Any]:
        return ((rng.random(shape, np.float32) - 0.5) * (spread * 12**0.5)).astype(real)

    def linear(x: str, k: int, n: int, name: str | None = None) -> str:
        outputs = [name] if name else None
        if not weights.startswith("q4"):
            return node("MatMul", [x, constant(uniform(k, n, spread=k**-0.5))], outputs)
        packed = rng.integers(0, 256, (n, k // BLOCK, BLOCK // 2), np.uint8)
        scales = uniform(n, k // BLOCK, spread=k**-0.5 / 4.6)
        return node(
            "MatMulNBits",
            [x, constant(packed), constant(scales)],
            outputs,
            domain="com.microsoft",
            K=k,
            N=n,
            bits=4,
            block_size=BLOCK,
            accuracy_level=0 if real is np.float16 else 4,
        )

    def add_and_norm(x: str, skip: str) -> tuple[str, str]:
        total = f"sum{len(nodes)}"
        return node(
            "SkipSimplifiedLayerNormalization",
            [x, skip, constant(1 + uniform(width, spread=0.1))],
            [f"v{len(nodes)}", "", "", total],
            domain="com.microsoft",
            epsilon=1e-5,
        ), total

    one = constant(np.array([1]))
    used = node(
        "Cast", [node("Sub", [node("ReduceSum", ["attention_mask", one], keepdims=0), one])], to=TensorProto.INT32
    )
    total = node(
        "Cast", [node("Gather", [node("Shape", ["attention_mask"]), constant(np.array(1))])], to=TensorProto.INT32
    )
    angles = np.outer(np.arange(LONGEST), 5e5 ** (-np.arange(0, depth, 2) / depth))
    cos, sin = constant(np.cos(angles).astype(real)), constant(np.sin(angles).astype(real))
    stream = node("Gather", [constant(uniform(vocabulary, width, spread=1)), "input_ids"])
    x = node(
        "SimplifiedLayerNormalization", [stream, constant(np.ones(width, real))], axis=-1, epsilon=1e-5, stash_type=1
    )
    inputs = [
        helper.make_tensor_value_info("input_ids", TensorProto.INT64, ["batch", "sequence"]),
        helper.make_tensor_value_info("attention_mask", TensorProto.INT64, ["batch", "total"]),
    ]
    outputs = [helper.make_tensor_value_info("logits", kind, ["batch", "sequence", vocabulary])]
    spelled = SpelledAttention(node, constant, size, [cos, sin], real) if form else None
    for layer in range(layers):
        past, present = (
            [f"{stem}.{layer}.{part}" for part in ("key", "value")] for stem in ("past_key_values", "present")
        )
        inputs += [helper.make_tensor_value_info(n, kind, ["batch", kv_heads, "past", depth]) for n in past]
        outputs += [helper.make_tensor_value_info(n, kind, ["batch", kv_heads, "total", depth]) for n in present]
        if spelled:
            q, k, v = (linear(x, width, count * depth) for count in (heads, kv_heads, kv_heads))
            mixed = spelled(q, k, v, past, present)
        else:
            mixed = node(
                "GroupQueryAttention",
                [linear(x, width, width + 2 * kv_heads * depth), "", "", *past, used, total, cos, sin],
                [f"v{len(nodes)}", *present],
                domain="com.microsoft",
                num_heads=heads,
                kv_num_heads=kv_heads,
                do_rotary=1,
            )
        x, stream = add_and_norm(linear(mixed, width, width), stream)
        gate = linear(x, width, hidden)
        gated = node("Mul", [node("Mul", [gate, node("Sigmoid", [gate])]), linear(x, width, hidden)])
        x, stream = add_and_norm(linear(gated, hidden, width), stream)
    linear(x, width, vocabulary, "logits")
    if spelled:
        inputs.append(helper.make_tensor_value_info("position_ids", TensorProto.INT64, ["batch", "sequence"]))
    data.close()
    opsets = [helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)]
    graph = helper.make_graph(nodes, "decoder", inputs, outputs, tensors)
    path.write_bytes(onnx.ModelProto(ir_version=10, opset_import=opsets, graph=graph).SerializeToString())


def write_folder(folder: Path, size: str, weights: str, form: str = "") -> None:
    """The model with its genai_config.json, which is written last."""
    layers, width, heads, kv_heads, _, vocabulary = SIZES[size]
    folder.mkdir(parents=True, exist_ok=True)
    write(folder / "model.onnx", size, weights, form)
    decoder = {
        "filename": "model.onnx",
        "hidden_size": width,
        "head_size": width // heads,
        "num_hidden_layers": layers,
        "num_attention_heads": heads,
        "num_key_value_heads": kv_heads,
    }
    model = {"type": "llama", "vocab_size": vocabulary, "context_length": LONGEST, "decoder": decoder}
    search = {"max_length": LONGEST, "past_present_share_buffer": True}
    (folder / "genai_config.json").write_text(json.dumps({"model": model, "search": search}, indent=2))


if __name__ == "__main__":
    write_folder(Path(sys.argv[1]), *sys.argv[2:5])
