"""Seeded random nests of If and Loop, in which counters and data decide ranks and axes, against ONNX Runtime."""

import itertools
import os
import random

import numpy as np
import pytest
from graphs import normal

pytestmark = pytest.mark.filterwarnings("ignore::keelrt.Notice")

COUNT = int(os.environ.get("KEELRT_RANDOM_GRAPHS", "300")) // 10


class Writer:
    """Writes steps in ONNX's text form. Each is valid for a tensor of any rank from 1 up, and gives such a tensor."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.numbers = itertools.count()
        self.lines = []

    def node(self, op, *inputs):
        name = f"t{next(self.numbers)}"
        self.lines.append(f"{name} = {op}({', '.join(inputs)})")
        return name

    def rank(self, x):
        return self.node("Size", self.node("Shape", x))

    def number(self, x, counters):
        """A small number that is not negative. Only sizes and fed integers decide it, so rounding cannot."""
        source = self.random.choice([*counters, "k", "size"])
        return self.node("Size", x) if source == "size" else source

    def axis(self, x, counters):
        return self.node("Mod", self.number(x, counters), self.rank(x))

    def axes(self, x, counters):
        return self.node("Unsqueeze", self.axis(x, counters), "v0")

    def with_an_axis(self, x):
        shape = self.node("Shape", x)
        is_scalar = self.node("Cast<to = 7>", self.node("Equal", self.node("Size", shape), "i0"))
        one = self.node("Expand", "v1", self.node("Unsqueeze", is_scalar, "v0"))
        return self.node("Reshape", x, self.node("Concat<axis = 0>", shape, one))

    def nested(self, write):
        outer, self.lines = self.lines, []
        result = self.node("Identity", write())
        text, self.lines = " ".join(self.lines), outer
        return result, text

    def branch(self, x, counters, depth):
        condition = self.node("Equal", self.node("Mod", self.number(x, counters), "i2"), "i0")
        graphs = []
        for role in ("then", "else"):
            result, text = self.nested(lambda: self.steps(x, counters, depth + 1))
            graphs.append(f"{role}_branch = {role} () => (float[] {result}) {{ {text} }}")
        return self.node(f"If<{', '.join(graphs)}>", condition)

    def loop(self, x, counters, depth):
        i, go, again, state = (f"{name}{next(self.numbers)}" for name in ("n", "go", "again", "state"))
        trips = self.node("Mod", self.number(x, counters), "i3")
        result, text = self.nested(lambda: self.steps(state, [*counters, i], depth + 1))
        signature = f"(int64 {i}, bool {go}, float[] {state}) => (bool {again}, float[] {result})"
        return self.node(f"Loop<body = b {signature} {{ {again} = Identity({go}) {text} }}>", trips, "yes", x)

    def step(self, x, counters, depth):
        node = self.node
        kinds = ["map", "sum", "reduce", "unsqueeze", "squeeze", "slice", "filter", "double", "sequence"]
        match self.random.choice(kinds + ["branch", "loop", "loop"] * (2 - depth)):
            case "map":
                return node("Sin", node("Add", x, "half"))
            case "sum":
                return node("Sin", node("CumSum", x, self.axis(x, counters)))
            case "reduce":
                return self.with_an_axis(node("ReduceMax<keepdims = 0>", x, self.axes(x, counters)))
            case "unsqueeze":
                # From five axes on it stays as it is.
                count = node("Unsqueeze", node("Cast<to = 7>", node("Less", self.rank(x), "i5")), "v0")
                return node("Reshape", x, node("Concat<axis = 0>", node("Expand", "v1", count), node("Shape", x)))
            case "squeeze":
                return self.with_an_axis(node("Squeeze", x))
            case "slice":
                return node("Slice", x, "v0", self.random.choice(["v1", "v2"]), self.axes(x, counters))
            case "filter":
                shape = node("Shape", x)
                kept = node("Compress", shape, node("Greater", shape, "i1"))
                return self.with_an_axis(node("Reshape", x, kept))
            case "double":
                return node("Slice", node("Concat<axis = -1>", node("Cos", x), x), "v1", "v4", "last")
            case "sequence":
                both = node("SequenceConstruct", x, node("Flatten<axis = 0>", x))
                return node("SequenceAt", both, node("Mod", self.number(x, counters), "i2"))
            case "branch":
                return self.branch(x, counters, depth)
            case _:
                return self.loop(x, counters, depth)

    def steps(self, x, counters, depth):
        for _ in range(self.random.randint(1, 3)):
            x = self.step(x, counters, depth)
        return x

    def model(self):
        result = self.node("Identity", self.steps(self.step("x", [], 0), [], 0))
        return f"""g (float[a, b, c] x, int64 k) => (float[] {result})
            <bool yes = {{1}}, float half = {{0.5}}, int64 i0 = {{0}}, int64 i1 = {{1}}, int64 i2 = {{2}},
             int64 i3 = {{3}}, int64 i5 = {{5}}, int64[1] v0 = {{0}}, int64[1] v1 = {{1}}, int64[1] v2 = {{2}},
             int64[1] v4 = {{4}}, int64[1] last = {{-1}}> {{ {" ".join(self.lines)} }}"""


@pytest.mark.parametrize("seed", range(COUNT))
def test_random_control_flow(device, seed):
    shapes = [(2, 3, 4), (1, 5, 1), (2, 1, 2), (1, 1, 1)]
    feeds = [{"x": normal(*shape), "k": np.array((seed + k) % 6)} for k, shape in enumerate(shapes)]
    device.check(Writer(seed).model(), feeds, floor=0.1)
