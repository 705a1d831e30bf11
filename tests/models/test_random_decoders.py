"""Random stacks of a decoder's parts inside branches, loops and pieces, at changing sizes and with shared buffers."""

import itertools
import random

import numpy as np
import pytest
from checking import assert_close, load_oracle
from graphs import Graph, normal, value_info
from onnx import TensorProto, helper
from test_state import Buffer

import keelrt

WIDTH = 128  # the least at which a GPU gives dense weights a GEMV
STREAM = ["b", "n", WIDTH]
STREAMS = ["s0", "s1", "s2"]
MICROSOFT = {"domain": "com.microsoft"}


class RandomDecoder:
    """Each step makes a value of the shape STREAM from two others, and may add further ones to `values`."""

    def __init__(self, seed):
        self.chance, self.numbers, self.depth = random.Random(seed), itertools.count(), 0
        self.presents = {}  # the past of each
        g = self.graph()
        inputs = dict.fromkeys(STREAMS, (STREAM,)) | dict.fromkeys(["pk", "pv"], (["b", 2, "past", WIDTH // 4],))
        inputs |= {"flag": ([], np.bool_), "trips": ([], np.int64), "index": ([1], np.int64)}
        for name, declared in (inputs | {"last": (["b"], np.int32), "mask": (["b", "total"],)}).items():
            g.input(name, *declared)
        self.outputs = self.chain(g, STREAMS, 6)
        self.model = g.model(*self.outputs, *self.presents, opsets={"com.microsoft": 1})
        for output in self.model.graph.output:
            output.type.CopyFrom(helper.make_tensor_type_proto(TensorProto.FLOAT, None))

    def graph(self):
        g = Graph(21, self.chance.randrange(1000))
        g.numbers = self.numbers
        return g

    def chain(self, g, values, most_steps):
        """Gives two values, so that others stay unused."""
        values, pick = list(values), self.chance.choice
        steps = [self.gate, self.siblings, self.add_and_norm, self.scatter, self.look_up, self.piece, self.attend]
        steps += [self.branch, self.loop] * (self.depth < 2)
        for _ in range(self.chance.randint(1, most_steps)):
            values.append(pick(steps)(g, pick(values), pick(values), values))
        return [g.Identity(values[-1]), g.Identity(pick(values))]

    def nested(self, inputs, values, passed=()):
        g = self.graph()
        self.depth += 1
        outputs = [*map(g.Identity, passed), *self.chain(g, values, 2)]
        self.depth -= 1
        declared = list(map(helper.make_empty_tensor_value_info, outputs))
        return helper.make_graph(g.nodes, "nested", inputs, declared, g.initializers)

    def linear(self, g, x, n=WIDTH):
        if self.chance.random() < 0.5:
            return g.MatMul(x, g.weights(WIDTH, n, scale=WIDTH**-0.5))
        packed = g.random.integers(0, 256, (n, WIDTH // 32, 16), np.uint8)
        scales = g.weights(n, WIDTH // 32, scale=WIDTH**-0.5 / 4.6)
        return g.MatMulNBits(x, packed, scales, K=WIDTH, N=n, bits=4, block_size=32, **MICROSOFT)

    def norm(self, g, x):
        return g.LayerNormalization(x, g.weights(WIDTH, mean=1, scale=0.1), epsilon=1e-2)

    def gate(self, g, x, y, values):
        x = self.norm(g, x)
        gate = self.linear(g, x)
        return g.Add(self.linear(g, g.Mul(g.Mul(gate, g.Sigmoid(gate)), self.linear(g, x))), y)

    def siblings(self, g, x, y, values):
        values += [self.linear(g, x), self.linear(g, x)]
        return self.linear(g, x)

    def add_and_norm(self, g, x, y, values):
        values.append(g.Add(x, y))
        return self.norm(g, values[-1])

    def scatter(self, g, x, y, values):
        return g.ScatterND(x, [[0]], g.Slice(y, [0], [1]), reduction=self.chance.choice(["none", "add"]))

    def look_up(self, g, x, y, values):
        return g.Add(x, g.Gather(g.weights(5), "index"))

    def piece(self, g, x, y, values):
        never = g.Cast(g.Greater(g.ReduceMax("mask", keepdims=0), 100.0), to=TensorProto.INT64)
        return g.Add(x, g.ReduceMean(y, g.Add(never, [2])))

    def attend(self, g, x, y, values):
        total = g.Cast(g.Gather(g.Shape("mask"), 1), to=TensorProto.INT32)
        operands = [x, self.linear(g, y, WIDTH // 2), self.linear(g, y, WIDTH // 2), "pk", "pv", "last", total]
        mixed, *presents = g.GroupQueryAttention(*operands, num_heads=4, kv_num_heads=2, outputs=3, **MICROSOFT)
        if self.depth == 0:
            self.presents = dict(zip(presents, ["pk", "pv"], strict=True))
        return mixed

    def branch(self, g, x, y, values):
        x, y = g.If("flag", then_branch=self.nested([], values), else_branch=self.nested([], values), outputs=2)
        values.append(y)
        return x

    def loop(self, g, x, y, values):
        trip, going, *carried = (f"body{next(self.numbers)}" for _ in range(4))
        inputs = [value_info(trip, [], np.int64), value_info(going, [], np.bool_)]
        body = self.nested([*inputs, *(value_info(name, STREAM) for name in carried)], [*carried, x], [going])
        x, y = g.Loop("trips", "", x, y, body=body, outputs=2)
        values.append(y)
        return x


def feeds(chance):
    """Runs of single tokens come between prompts, which are too long for a GEMV."""
    for turn, (b, n, past) in enumerate(
        [(1, 17, 0), *((1, 1, past) for past in (3, 4, 5, 5, 5)), (2, 9, 0), (2, 1, 6)]
    ):
        feed = {name: normal(b, n, WIDTH, seed=3 * turn + i) for i, name in enumerate(STREAMS)}
        feed |= {name: normal(b, 2, past, WIDTH // 4, seed=i) for i, name in enumerate(["pk", "pv"])}
        feed |= {"last": np.full(b, past + n - 1, np.int32), "mask": normal(b, past + n), "index": np.array([turn % 5])}
        yield feed | {"flag": np.array(chance.random() < 0.7), "trips": np.array(chance.choice([0, 1, 3]))}


@pytest.mark.filterwarnings("ignore::keelrt.Notice")
@pytest.mark.parametrize("seed", range(16))
def test_changing_sizes_with_shared_buffers(device, seed):
    decoder, chance = RandomDecoder(seed), random.Random(seed)
    session, oracle = device.load(decoder.model), load_oracle(decoder.model)
    pairs = dict(zip(decoder.outputs, chance.sample(STREAMS, 2), strict=True)) | decoder.presents
    buffers = {each.name: Buffer(session, 1 << 14, on_device=True) for each in session.get_inputs()}
    for turn, feed in enumerate(feeds(chance)):
        wanted = dict(zip(pairs, oracle.run(list(pairs), feed), strict=True))
        binding = session.io_binding()
        for name, array in feed.items():
            buffers[name].write(array)
            buffers[name].bind(binding.bind_input, name, array)
        for name, array in wanted.items():
            buffers[pairs[name]].bind(binding.bind_output, name, array)
        if turn == 4:
            buffers["index"].write(np.array([5]))
            try:
                session.run_with_iobinding(binding)
            except keelrt.InvalidArgument:
                feed = {"index": feed["index"]}  # the state must be as it was
            for name, array in feed.items():
                buffers[name].write(array)
        session.run_with_iobinding(binding)
        for name, array in wanted.items():
            assert_close(buffers[pairs[name]].read(array), array, what=f"{name} in run {turn}")
    assert session.verify(feed).verdict == "agrees"
