"""Checks that load time and memory grow in proportion to a model's size. Exits with 1 if any kind of model does not.

Each kind is made with 10,000 and 100,000 nodes, then loaded and run once in a process of its own.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

# Ten times the nodes may cost this many times as much: caches hold less of a larger graph.
MOST_GROWTH = 20

MEASURE = r"""
import json, re, sys, time
import numpy as np, keelrt
def peak(): return int(re.search(r"VmHWM:\s*(\d+)", open("/proc/self/status").read())[1]) / 1024
before, start = peak(), time.process_time()
session = keelrt.InferenceSession(sys.argv[1], keelrt.SessionOptions(device="cpu", intra_op_num_threads=1))
loaded = time.process_time()
session.run(None, {"x": np.ones((2, 8), np.float32)})
print(json.dumps([loaded - start, time.process_time() - loaded, peak() - before]))
"""


class Graph:
    def __init__(self) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.weights: list[TensorProto] = []
        self.random = np.random.default_rng(0)

    def add(self, op: str, *inputs: str, **attributes: object) -> str:
        name = f"v{len(self.nodes)}"
        self.nodes.append(helper.make_node(op, inputs, [name], **attributes))  # type: ignore[arg-type]
        return name

    def constant(self, array: np.ndarray) -> str:
        self.weights.append(numpy_helper.from_array(array, f"w{len(self.weights)}"))
        return self.weights[-1].name

    def weight(self, *shape: int, mean: float = 0, spread: float = 0.3) -> str:
        return self.constant(self.random.normal(mean, spread, shape).astype(np.float32))


def elementwise(g: Graph, x: str) -> str:
    return g.add("Tanh", g.add("Add", x, g.weight(8)))


def scales(g: Graph, x: str) -> str:
    """After one product, a chain that all folds into its epilogue."""
    return g.add("MatMul", x, g.weight(8, 8)) if x == "x" else g.add("Mul", x, g.weight(8, mean=1, spread=1e-3))


def residual(g: Graph, x: str) -> str:
    hidden = g.add("Relu", g.add("Add", g.add("MatMul", x, g.weight(8, 8)), g.weight(8)))
    return g.add("LayerNormalization", g.add("Add", x, hidden), g.weight(8))


def reshapes(g: Graph, x: str) -> str:
    turned = g.add("Transpose", g.add("Reshape", x, g.constant(np.array([-1, 2, 4]))), perm=[0, 2, 1])
    return g.add("Softmax", g.add("Reshape", turned, g.add("Shape", x)))


def branches(g: Graph, x: str) -> str:
    def side(op: str) -> onnx.GraphProto:
        name = f"{op}{len(g.nodes)}"
        return helper.make_graph([helper.make_node(op, [x], [name])], op, [], [value(name)])

    test = g.add("Cast", g.add("ReduceMax", x, keepdims=0), to=TensorProto.BOOL)
    return g.add("If", test, then_branch=side("Sin"), else_branch=side("Cos"))


def selections(g: Graph, x: str) -> str:
    """Each step has a size that comes from data."""
    count = g.add("Cast", g.add("Size", g.add("NonZero", x)), to=TensorProto.FLOAT)
    return g.add("Sin", g.add("Add", x, count))


def value(name: str) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(name, TensorProto.FLOAT, None)


def chain(step: Callable[[Graph, str], str]) -> Callable[[Graph, int], list[str]]:
    def make(g: Graph, nodes: int) -> list[str]:
        x = "x"
        while len(g.nodes) < nodes:
            x = step(g, x)
        return [x]

    return make


def fan(g: Graph, nodes: int, op: str = "Mul") -> list[str]:
    return [
        g.add("Softmax", g.add(op, "x", g.weight(8, 8) if op == "MatMul" else g.weight(8))) for _ in range(nodes // 2)
    ]


KINDS: dict[str, Callable[[Graph, int], list[str]]] = {
    **{step.__name__: chain(step) for step in (elementwise, scales, residual, reshapes, branches, selections)},
    "outputs": fan,
    "concat": lambda g, nodes: [g.add("Concat", *fan(g, nodes), axis=1)],
    "heads": lambda g, nodes: [g.add("Sum", *fan(g, nodes, "MatMul"))],
}


def measure(kind: str, nodes: int, build: Path, patience: float) -> list[float]:
    g = Graph()
    outputs = [value(name) for name in KINDS[kind](g, nodes)]
    given = helper.make_tensor_value_info("x", TensorProto.FLOAT, ["batch", 8])
    graph = helper.make_graph(g.nodes, kind, [given], outputs, g.weights)
    with tempfile.NamedTemporaryFile(suffix=".onnx") as file:
        onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)]), file.name)
        environment = os.environ | {"PYTHONPATH": str(build / "python"), "OPENBLAS_NUM_THREADS": "1"}
        answer = subprocess.check_output([sys.executable, "-c", MEASURE, file.name], env=environment, timeout=patience)
    return list(json.loads(answer))


def main() -> int:
    build = os.environ.get("KEELRT_BUILD_DIR") or Path(__file__).resolve().parent.parent / "build/release"
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kinds", nargs="*", choices=KINDS, metavar="KIND", help=", ".join(KINDS))
    parser.add_argument("--nodes", type=int, default=10_000, help="of the smaller model (default: %(default)s)")
    parser.add_argument("--timeout", type=float, default=60, help="seconds for one model (default: %(default)s)")
    parser.add_argument("--build", type=Path, default=build, help="default: %(default)s")
    arguments = parser.parse_args()
    failed = False
    print(f"{'kind':12}{'load, s':>24}{'first run, s':>24}{'memory, MiB':>24}")
    for kind in arguments.kinds or KINDS:
        try:
            small, large = (measure(kind, n * arguments.nodes, arguments.build, arguments.timeout) for n in (1, 10))
        except subprocess.SubprocessError as error:
            failed = True
            print(f"{kind:12}{'too slow' if isinstance(error, subprocess.TimeoutExpired) else 'failed':>24}")
            continue
        cells = [f"{a:.3g} to {b:.3g} ({b / a:.0f}x)" for a, b in zip(small, large, strict=True)]
        # A first run is too short to judge alone.
        failed |= sum(large[:2]) > MOST_GROWTH * sum(small[:2]) or large[2] > MOST_GROWTH * small[2]
        print(f"{kind:12}" + "".join(f"{cell:>24}" for cell in cells), flush=True)
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
