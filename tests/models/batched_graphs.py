"""Graphs whose inputs all have the batch first: some keep its rows apart, and some mix them."""

import numpy as np
import onnx
from onnx import TensorProto
from random_graphs import MOST_AXES, MOST_ELEMENTS, STEPS, RandomGraph, Value, fixed, is_fixed, volume

BATCH = (3, 5, 2)


class NoSuchInput(Exception):
    pass


class BatchedGraph(RandomGraph):
    """A random graph that mostly, but not always, leaves the batch's axis alone."""

    def __init__(self, seed):
        self.begin(seed)
        self.values = [self.input([BATCH, *(self.size() for _ in range(self.pick(1, 2, 2, 3, 3)))])]
        steps = STEPS | ROW_STEPS
        for _ in range(self.random.randint(3, 12)):
            (step,) = self.random.choices(list(steps), list(steps.values()))
            try:
                value = step(self, self.values[-1] if self.chance(0.85) else self.pick(*self.values))
            except NoSuchInput:
                continue
            if value and 0 < len(value.shape) <= MOST_AXES and max(volume(value.shape)) <= MOST_ELEMENTS:
                self.values.append(value)
        last = self.values[-1]
        order = sorted(range(len(last.shape)), key=lambda axis: last.shape[axis] != BATCH)
        self.model = self.g.model(self.g.Transpose(last.name, perm=order))
        # The names of the first axes must not matter.
        for index, declared in enumerate(self.model.graph.input):
            declared.type.tensor_type.shape.dim[0].dim_param = self.pick("batch", "batch", f"rows{index}", "")
        for dim in self.model.graph.output[0].type.tensor_type.shape.dim:
            dim.ClearField("dim_param")

    def input(self, shape, make=None):
        if not shape or shape[0] != BATCH or BATCH in shape[1:]:
            raise NoSuchInput
        return super().input(shape, make)

    def fresh(self, shape, make=None):
        if not all(map(is_fixed, shape)):
            return self.input(shape, make)
        return Value(self.g.operand((make or self.data)([size[0] for size in shape])), list(shape), exact=True)

    def axis(self, x):
        others = [axis for axis, size in enumerate(x.shape) if size != BATCH]
        return self.pick(*others) if others and self.chance(0.85) else super().axis(x)

    def length(self, x, axis):
        return self.g.Gather(self.g.Shape(x.name), axis)

    def numbers(self, x, axis):
        """0, 1, 2, ... along one axis of x."""
        others = [other for other in range(len(x.shape)) if other != axis]
        counted = self.g.Range(0, self.length(x, axis), 1)
        return self.g.Unsqueeze(counted, others) if others else counted

    def add_numbers(self, x):
        return Value(self.g.Add(x.name, self.g.Cast(self.numbers(x, self.axis(x)), to=TensorProto.FLOAT)), x.shape)

    def divide_by_length(self, x):
        return Value(self.g.Div(x.name, self.g.Cast(self.length(x, self.axis(x)), to=TensorProto.FLOAT)), x.shape)

    def sort(self, x):
        axis = self.axis(x)
        count = self.g.Shape(x.name, start=axis, end=axis + 1)
        return Value(self.g.TopK(x.name, count, axis=axis, outputs=2)[0], x.shape, x.exact)

    def centre(self, x):
        return Value(self.g.Sub(x.name, self.g.ReduceMean(x.name, [self.axis(x)])), x.shape)

    def reverse(self, x):
        return Value(self.g.Slice(x.name, [-1], [-(2**63)], [self.axis(x)], [-1]), x.shape, x.exact)

    def reshape_back(self, x):
        """Puts the elements into the shape that they had before a transposition."""
        moved = self.transpose(x)
        return Value(self.g.Reshape(moved.name, self.g.Shape(x.name)), x.shape, x.exact)

    def gather_flat(self, x):
        """Indexes the first two axes as one, as exporters do. A shift makes it reach into the row before."""
        if len(x.shape) != 2:
            return None
        places = self.g.Add(self.g.Mul(self.numbers(x, 0), self.length(x, 1)), self.numbers(x, 1))
        places = self.g.Sub(places, self.pick(0, 0, 1))
        return Value(self.g.Gather(self.g.Reshape(x.name, [-1]), places), x.shape, x.exact)

    def scatter(self, x):
        axis = self.axis(x)
        places = self.g.Expand(self.pick(0, -1), self.g.Shape(x.name))
        return Value(self.g.ScatterElements(x.name, places, x.name, axis=axis, reduction="add"), x.shape)

    def join_and_split(self, x):
        axis = self.pick(0, self.axis(x))
        joined = self.g.Tanh(self.g.Concat(x.name, self.g.Neg(x.name), axis=axis))
        return Value(self.pick(*self.g.Split(joined, axis=axis, num_outputs=2, outputs=2)), x.shape)

    def quantise(self, x):
        if x.exact:
            return Value(self.g.DequantizeLinear(*self.g.DynamicQuantizeLinear(x.name, outputs=3)), x.shape)

    def squeeze(self, x):
        if all(min(size) > 1 or size == fixed(1) for size in x.shape) and self.chance(0.5):
            return Value(self.g.Squeeze(x.name), [size for size in x.shape if size != fixed(1)], x.exact)


ROW_STEPS = {
    BatchedGraph.add_numbers: 2,
    BatchedGraph.divide_by_length: 2,
    BatchedGraph.sort: 2,
    BatchedGraph.centre: 2,
    BatchedGraph.reverse: 2,
    BatchedGraph.reshape_back: 1,
    BatchedGraph.gather_flat: 4,
    BatchedGraph.scatter: 2,
    BatchedGraph.join_and_split: 2,
    BatchedGraph.quantise: 1,
    BatchedGraph.squeeze: 1,
}


def rows_of(feed):
    count = len(next(iter(feed.values())))
    return [{name: value[row : row + 1] for name, value in feed.items()} for row in range(count)]


def with_hostile_values(feed, random):
    """Floats that swamp or poison whatever they meet, and indices out of range."""
    floats = random.choice([np.nan, np.inf, -np.inf, -3.4e38, 1e6])
    return {
        name: np.where(
            random.random(value.shape) < 0.5, value.dtype.type(floats if value.dtype.kind == "f" else 99), value
        )
        for name, value in feed.items()
    }


def model_of(signature, body, opset=18):
    constants = """<int64 zero = {0}, int64 one = {1}, int64 two = {2}, int64[1] first = {0}, int64[1] second = {1},
        int64[1] last = {-1}, int64[1] far = {2147483647}, float half = {0.5}, bool yes = {1}>"""
    header = f'<ir_version: 9, opset_import: ["" : {opset}, "ai.onnx.ml" : 3]>'
    return onnx.parser.parse_model(f"{header} g {signature} {constants} {{ {body} }}")
