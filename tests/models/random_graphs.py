"""Seeded random graphs, each with inputs for three runs.

A size is a tuple of its values in those runs. An input's axis is dynamic where they differ, and is named after them,
so axes that are equal, or that broadcast in only one run, arise by themselves. Comparisons see only values that are
exact in every precision, so that rounding cannot flip them.
"""

import dataclasses
import math
import random

import numpy as np
from graphs import Graph
from onnx import TensorProto

RUNS = 3
MOST_ELEMENTS = 20000
MOST_AXES = 5


def fixed(size):
    return (size,) * RUNS


def each(function, *sizes):
    return tuple(map(function, *sizes))


def is_fixed(size):
    return len(set(size)) == 1


def volume(shape):
    return each(lambda *sizes: math.prod(sizes), fixed(1), *shape)


def broadcast(*shapes):
    runs = [np.broadcast_shapes(*([size[run] for size in shape] for shape in shapes)) for run in range(RUNS)]
    return list(zip(*runs, strict=True))


@dataclasses.dataclass
class Value:
    name: str
    shape: list
    exact: bool = False

    def resized(self, name, axis, size):
        return Value(name, [*self.shape[:axis], size, *self.shape[axis + 1 :]], self.exact)


class RandomGraph:
    """Each method in STEPS makes a value from `x`, or returns None if it does not apply. No size is ever 0."""

    def __init__(self, seed, steps=None, output_chance=0.2):
        steps = steps or STEPS
        self.begin(seed)
        self.values = [self.input([self.size() for _ in range(self.pick(2, 3, 3, 4, 4, 4))])]
        length = self.random.randint(3, 14)
        while len(self.values) < length:
            x = self.values[-1] if self.chance(0.8) else self.pick(*self.values)
            (step,) = self.random.choices(list(steps), list(steps.values()))
            value = step(self, x)
            if value and 0 < len(value.shape) <= MOST_AXES and max(volume(value.shape)) <= MOST_ELEMENTS:
                self.values.append(value)
        outputs = [value.name for value in self.values[1:-1] if self.chance(output_chance)]
        self.model = self.g.model(*outputs, self.values[-1].name)

    def begin(self, seed):
        self.random = random.Random(seed)
        self.g = Graph(18, seed)
        self.feeds = [{} for _ in range(RUNS)]
        self.dynamic = seed % 2 == 1

    def pick(self, *choices):
        return self.random.choice(choices)

    def chance(self, probability):
        return self.random.random() < probability

    def axis(self, x):
        return self.random.randrange(len(x.shape))

    def size(self):
        if self.dynamic and self.chance(0.5):
            return self.pick((2, 1, 3), (5, 8, 1), (4, 7, 10), (6, 2, 9))
        return fixed(self.pick(1, 2, 3, 4, 5, 6, 8, 8, 16))

    def data(self, shape):
        return np.asarray(self.g.random.integers(-32, 33, shape) / 16, np.float32)

    def input(self, shape, make=None):
        name = f"x{len(self.g.inputs)}"
        for run, feed in enumerate(self.feeds):
            feed[name] = (make or self.data)([size[run] for size in shape])
        declared = [size[0] if is_fixed(size) else "n" + "_".join(map(str, size)) for size in shape]
        return Value(self.g.input(name, declared, self.feeds[0][name].dtype), list(shape), exact=True)

    def fresh(self, shape, make=None):
        """A constant or an input."""
        if all(map(is_fixed, shape)) and self.chance(0.7):
            return Value(self.g.operand((make or self.data)([size[0] for size in shape])), list(shape), exact=True)
        return self.input(shape, make)

    def weights(self, shape, depth):
        return self.fresh(shape, lambda sizes: self.g.weights(*sizes, scale=max(depth) ** -0.5)).name

    def partner(self, x, exact=False):
        """A value that broadcasts with x."""
        for value in self.random.sample(self.values, len(self.values)) if self.chance(0.6) else []:
            pairs = zip(x.shape[::-1], value.shape[::-1], strict=False)
            if value is not x and (value.exact or not exact) and all(a == b or fixed(1) in (a, b) for a, b in pairs):
                return value
        shape = [
            self.pick(size, size, size, fixed(1), fixed(1), (size[0], 1, size[2]) if self.dynamic else size)
            for size in x.shape
        ]
        return self.fresh(shape[self.pick(0, 0, self.axis(x), len(shape)) :])

    def unary(self, x):
        op = self.pick(
            "Relu",
            "Relu",
            "Neg",
            "Abs",
            "Sigmoid",
            "Tanh",
            "Erf",
            "Softplus",
            "LeakyRelu",
            "HardSwish",
            "Elu",
            "Clip",
            "Identity",
        )
        name = getattr(self.g, op)(x.name, *([-0.5, 1.0] if op == "Clip" else []))
        return Value(name, x.shape, x.exact and op in ("Relu", "Neg", "Abs", "Clip", "Identity"))

    def binary(self, x):
        op = self.pick("Add", "Add", "Add", "Sub", "Mul", "Mul", "Div", "Min", "Max")
        a, b = self.random.sample([x, self.partner(x)], 2)
        second = self.g.Add(self.g.Abs(b.name), 1.0) if op == "Div" else b.name
        exact = a.exact and b.exact and op in ("Min", "Max")
        return Value(getattr(self.g, op)(a.name, second), broadcast(a.shape, b.shape), exact)

    def where(self, x):
        left = self.partner(x, exact=True)
        condition = getattr(self.g, self.pick("Less", "GreaterOrEqual"))(left.name, self.pick(0.0, 0.5))
        other = self.fresh([])
        name = self.g.Where(condition, *self.random.sample([x.name, other.name], 2))
        return Value(name, broadcast(x.shape, left.shape), x.exact)

    def cast(self, x):
        if x.exact:
            through = self.pick(
                TensorProto.INT32,
                TensorProto.INT64,
                TensorProto.INT8,
                TensorProto.BOOL,
                TensorProto.FLOAT16,
                TensorProto.DOUBLE,
            )
            return Value(self.g.Cast(self.g.Cast(x.name, to=through), to=TensorProto.FLOAT), x.shape, exact=True)

    def transpose(self, x):
        order = self.random.sample(range(len(x.shape)), len(x.shape))
        return Value(self.g.Transpose(x.name, perm=order), [x.shape[axis] for axis in order], x.exact)

    def reshape(self, x):
        """Merges two neighbouring axes, and may split them again another way."""
        axis = self.axis(x)
        merged = volume(x.shape[axis : axis + 2])
        factor = self.pick(1, *(n for n in (2, 3, 4, 5) if all(size % n == 0 for size in merged)))
        sizes, spelled = [each(lambda size: size // factor, merged)], [-1]
        if factor > 1 or self.chance(0.2):
            place = self.pick(0, 1)
            sizes.insert(place, fixed(factor))
            spelled.insert(place, factor)
        target = self.g.Concat(self.g.Shape(x.name, end=axis), spelled, self.g.Shape(x.name, start=axis + 2), axis=0)
        return Value(self.g.Reshape(x.name, target), x.shape[:axis] + sizes + x.shape[axis + 2 :], x.exact)

    def slice(self, x):
        axis, step = self.axis(x), self.pick(1, 1, 1, 2, 3, -1, -2)
        start, end = self.pick(0, 1, 2, -3), self.pick(1000, 1000, -1, 4)
        if step < 0:
            start, end = self.pick(-1, 1000, 3), self.pick(-1000, 0)
        size = each(lambda n: len(range(n)[start:end:step]), x.shape[axis])
        if min(size) > 0:
            return x.resized(self.g.Slice(x.name, [start], [end], [axis], [step]), axis, size)

    def pad(self, x):
        axis, mode = self.axis(x), self.pick("constant", "constant", "edge", "reflect")
        before, after = self.pick(0, 1, 2), self.pick(0, 1, 2, -1 if mode == "constant" else 1)
        if min(x.shape[axis]) > (2 if mode == "reflect" else -after):
            name = self.g.Pad(x.name, [before, after], self.pick(0.0, 0.0, -1.5), [axis], mode=mode)
            return x.resized(name, axis, each(lambda n: n + before + after, x.shape[axis]))

    def repeat(self, x):
        axis, count = self.axis(x), self.pick(2, 3)
        counts = [count if other == axis else 1 for other in range(len(x.shape))]
        name = (self.g.Expand if x.shape[axis] == fixed(1) else self.g.Tile)(x.name, counts)
        return x.resized(name, axis, each(lambda n: n * count, x.shape[axis]))

    def concat(self, x):
        axis = self.axis(x)
        fitting = [
            v
            for v in self.values
            if len(v.shape) == len(x.shape) and v.resized("", axis, x.shape[axis]).shape == x.shape
        ]
        fitting.append(self.fresh(x.resized("", axis, self.size()).shape))
        parts = [x, *self.random.choices(fitting, k=self.pick(1, 1, 2, 5))]
        self.random.shuffle(parts)
        size = each(lambda *sizes: sum(sizes), *(part.shape[axis] for part in parts))
        joined = x.resized(self.g.Concat(*(part.name for part in parts), axis=axis), axis, size)
        return dataclasses.replace(joined, exact=all(part.exact for part in parts))

    def gather(self, x):
        axis = self.axis(x)
        least, dtype = min(x.shape[axis]), self.pick(np.int32, np.int64)

        def indices(sizes):
            return np.asarray(self.g.random.integers(-least, least, sizes), dtype)

        if self.chance(0.3):
            chosen = self.fresh(x.resized("", axis, self.size()).shape, indices)
            return Value(self.g.GatherElements(x.name, chosen.name, axis=axis), chosen.shape, x.exact)
        chosen = self.fresh([self.size() for _ in range(self.pick(0, 1, 1, 2))], indices)
        return Value(
            self.g.Gather(x.name, chosen.name, axis=axis), x.shape[:axis] + chosen.shape + x.shape[axis + 1 :], x.exact
        )

    def reduce(self, x):
        op, keep = self.pick("Sum", "Mean", "Mean", "Max", "Min", "L2"), self.pick(0, 1, 1)
        axes = sorted({self.axis(x), self.axis(x)})
        shape = [fixed(1) if axis in axes else size for axis, size in enumerate(x.shape) if keep or axis not in axes]
        name = getattr(self.g, f"Reduce{op}")(x.name, axes, keepdims=keep)
        if op == "Sum":
            name = self.g.Div(name, max(volume([x.shape[axis] for axis in axes])) ** 0.5)
        return Value(name, shape, x.exact and op in ("Max", "Min"))

    def arg_max(self, x):
        if x.exact:
            axis = self.axis(x)
            position = self.g.ArgMax(x.name, axis=axis, select_last_index=self.pick(0, 1))
            return Value(
                self.g.Div(self.g.Cast(position, to=TensorProto.FLOAT), 8.0), x.resized("", axis, fixed(1)).shape
            )

    def along_axis(self, x):
        axis = self.axis(x)
        if self.chance(0.2):
            return Value(
                self.g.Mul(self.g.CumSum(x.name, axis, exclusive=self.pick(0, 1), reverse=self.pick(0, 1)), 0.25),
                x.shape,
            )
        if self.chance(0.5):
            return Value(self.pick(self.g.Softmax, self.g.LogSoftmax)(x.name, axis=axis), x.shape)
        scale, shift = (self.fresh(x.shape[axis:]).name for _ in range(2))
        return Value(self.g.LayerNormalization(x.name, scale, shift, axis=axis, epsilon=0.25), x.shape)

    def matmul(self, x):
        if len(x.shape) < 2:
            return None
        *batch, rows, columns = x.shape
        size = self.size()
        other_batch = self.pick([], [], batch, [self.pick(extent, fixed(1)) for extent in batch])
        if self.chance(0.2):
            return Value(self.g.MatMul(self.weights([*other_batch, size, rows], rows), x.name), [*batch, size, columns])
        if self.chance(0.2):
            order = [*range(len(batch)), len(batch) + 1, len(batch)]
            return Value(
                self.g.Div(self.g.MatMul(x.name, self.g.Transpose(x.name, perm=order)), 2.0 * max(columns)),
                [*batch, rows, rows],
            )
        return Value(self.g.MatMul(x.name, self.weights([*other_batch, columns, size], columns)), [*batch, rows, size])

    def window(self, x, dilations):
        """The attributes of a sliding window and the sizes of its output, if it fits."""
        count = len(x.shape) - 2
        taps, strides = ([self.pick(*choices) for _ in range(count)] for choices in ((1, 2, 3, 3), (1, 1, 2)))
        pads = [self.random.randrange(n) for n in taps * 2]
        dilation = self.pick(*dilations)
        room = [
            [n + pads[i] + pads[count + i] - (taps[i] - 1) * dilation - 1 for n in size]
            for i, size in enumerate(x.shape[2:])
        ]
        if not room or min(map(min, room)) < 0:
            return None
        attributes = {"kernel_shape": taps, "strides": strides, "pads": pads} | (
            {"dilations": [dilation] * count} if dilation > 1 else {}
        )
        return attributes, [tuple(n // stride + 1 for n in size) for size, stride in zip(room, strides, strict=True)]

    def conv(self, x):
        if not (window := self.window(x, (1, 1, 1, 2))) or not is_fixed(x.shape[1]):
            return None
        (attributes, sizes), channels = window, x.shape[1][0]
        groups = self.pick(1, 1, channels, *(n for n in (2, 3) if channels % n == 0))
        out = groups * self.pick(1, 1, 2, 3, 8)
        taps = [fixed(n) for n in attributes["kernel_shape"]]
        shape = [fixed(out), fixed(channels // groups), *taps]
        if self.chance(0.25) and sum(attributes["pads"]) <= 2 and min(map(min, x.shape[2:])) > 2:
            op, shape = self.g.ConvTranspose, [fixed(channels), fixed(out // groups), *taps]
            sizes = [self.transposed_size(size, axis, attributes) for axis, size in enumerate(x.shape[2:])]
        else:
            op = self.g.Conv
        weights = self.weights(shape, volume([fixed(channels // groups), *taps]))
        bias = [self.fresh([fixed(out)]).name] if self.chance(0.6) else []
        return Value(op(x.name, weights, *bias, group=groups, **attributes), [x.shape[0], fixed(out), *sizes])

    @staticmethod
    def transposed_size(size, axis, attributes):
        span = (attributes["kernel_shape"][axis] - 1) * attributes.get("dilations", [1])[0] + 1
        padding = sum(attributes["pads"][axis :: len(attributes["strides"])])
        return each(lambda n: (n - 1) * attributes["strides"][axis] + span - padding, size)

    def pool(self, x):
        if not (window := self.window(x, (1,))):
            return None
        attributes, sizes = window
        if self.chance(0.5):
            return Value(self.g.MaxPool(x.name, **attributes), x.shape[:2] + sizes, x.exact)
        return Value(self.g.AveragePool(x.name, count_include_pad=self.pick(0, 1), **attributes), x.shape[:2] + sizes)

    def resize(self, x):
        if len(x.shape) != 4:
            return None
        mode = self.pick("nearest", "linear")
        name = self.g.Resize(
            x.name,
            "",
            [1.0, 1.0, 2.0, 2.0],
            mode=mode,
            coordinate_transformation_mode=self.pick("half_pixel", "asymmetric"),
        )
        return Value(name, x.shape[:2] + [each(lambda n: 2 * n, size) for size in x.shape[2:]])

    def siblings(self, x):
        """Two functions of x, which stay available and may be joined."""
        if self.chance(0.3):
            axes = [self.axis(x)]
            shape = x.resized("", axes[0], fixed(1)).shape
            ops = self.random.sample(["Min", "Max", "Mean"], 2)
            a, b = (Value(getattr(self.g, f"Reduce{op}")(x.name, axes), shape) for op in ops)
        else:
            a, b = self.unary(x), self.unary(x)
        self.values += [a, b]
        return self.combined(a, b)

    def halves(self, x):
        axis = self.axis(x)
        if any(n % 2 for n in x.shape[axis]):
            return None
        names = self.g.Split(x.name, axis=axis, num_outputs=2, outputs=2)
        a, b = (x.resized(name, axis, each(lambda n: n // 2, x.shape[axis])) for name in names)
        self.values += [self.combined(a, b), self.combined(b, a)]
        return self.concat(self.values[-1])

    def combined(self, a, b):
        return Value(getattr(self.g, self.pick("Add", "Sub", "Mul", "Max"))(a.name, self.unary(b).name), a.shape)

    def gated(self, x):
        """A product with a gate, or with a residual after its activation."""
        if len(x.shape) < 2:
            return None
        depth = x.shape[-1]
        product = self.g.MatMul(x.name, self.weights([depth, depth], depth))
        activated = self.unary(Value(product, x.shape)).name
        return Value(self.pick(self.g.Add, self.g.Mul)(*self.random.sample([activated, x.name], 2)), x.shape)


# With how often each is tried.
STEPS = {
    RandomGraph.unary: 4,
    RandomGraph.binary: 6,
    RandomGraph.where: 1,
    RandomGraph.cast: 1,
    RandomGraph.transpose: 4,
    RandomGraph.reshape: 4,
    RandomGraph.slice: 3,
    RandomGraph.pad: 2,
    RandomGraph.repeat: 1,
    RandomGraph.concat: 2,
    RandomGraph.gather: 2,
    RandomGraph.reduce: 2,
    RandomGraph.arg_max: 1,
    RandomGraph.along_axis: 2,
    RandomGraph.matmul: 3,
    RandomGraph.conv: 6,
    RandomGraph.pool: 2,
    RandomGraph.resize: 1,
}

# For regions with several results, and epilogues that go on after an activation.
SIBLING_STEPS = STEPS | {
    RandomGraph.siblings: 16,
    RandomGraph.halves: 12,
    RandomGraph.gated: 6,
    RandomGraph.concat: 10,
    RandomGraph.unary: 10,
}


def sibling_graph(seed):
    return RandomGraph(seed, SIBLING_STEPS, output_chance=0.4)
