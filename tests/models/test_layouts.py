"""Images stay channels-last between kernels, and no pass over memory is made that a kernel could take in."""

import re

import numpy as np
import pytest
from checking import Setting
from graphs import Graph, codes, normal

HALF = ("cuda", "fp16")


def conv(g, x, channels, filters, taps=1):
    weights = g.weights(filters, channels, taps, taps, scale=(channels * taps * taps) ** -0.5)
    return g.Conv(x, weights, g.weights(filters), pads=[taps // 2] * 4)


def check(setting, model, feeds):
    result = setting.check(model, feeds).verify(feeds[0])
    assert result.agrees, result.summary


def projected(g, x, channels, filters, size):
    """A linear layer on the pixels as tokens, as vision transformers write it."""
    tokens = g.Transpose(g.Reshape(x, [0, channels, -1]), perm=[0, 2, 1])
    tokens = g.Add(g.MatMul(tokens, g.weights(channels, filters, scale=channels**-0.5)), g.weights(filters))
    return g.Reshape(g.Transpose(tokens, perm=[0, 2, 1]), [0, filters, *size])


def decode_head(kinds, mode, batch="n"):
    """Joins three scales at the size of the first."""
    g = Graph(19)
    x = g.Relu(conv(g, g.input("x", [batch, 8, 13, 11]), 8, 16))
    parts = []
    for kind, stride, size in zip(kinds, (1, 2, 4), [(13, 11), (7, 6), (4, 3)], strict=True):
        y = g.Conv(x, g.weights(16, 16, 1, 1, scale=0.25), strides=[stride] * 2)
        y = projected(g, y, 16, 24, size) if kind == "m" else conv(g, y, 16, 24)
        parts.append(g.Resize(y, "", "", [13, 11], axes=[2, 3], mode=mode))
    return g.model(g.GlobalAveragePool(conv(g, g.Concat(*parts, axis=1), 72, 8)))


# Each scale comes from a matmul or a convolution.
HEADS = [("mmm", "linear"), ("cmm", "nearest"), ("mcm", "cubic")]


@pytest.mark.parametrize("batch", [4, "n"])
@pytest.mark.parametrize(("kinds", "mode"), HEADS)
def test_resizes_write_a_channels_last_concatenation(dump, kinds, mode, batch):
    plan = dump(decode_head(kinds, mode, batch), "plan", *HALF)
    head = plan[plan.index("(Resize)") : plan.rindex(" conv ")]
    stores = re.findall(r"out\d*\[(.*)\]", head)
    assert stores and all("(72)*" in store for store in stores)


@pytest.mark.parametrize(("kinds", "mode"), HEADS)
def test_decode_head_is_right(setting, kinds, mode):
    check(setting, decode_head(kinds, mode), [{"x": normal(n, 8, 13, 11)} for n in (3, 1)])


# What follows a norm and scales it in one of several uses, and the steps that are left between the convolutions.
AFTER_NORMS = {
    "leaky_relu": (lambda g, x: g.LeakyRelu(x, alpha=0.1), ["norm +leaky_relu"]),
    "prelu": (lambda g, x: g.PRelu(x, g.weights(24, 1, 1)), ["norm", "region"]),
    "swish": (lambda g, x: g.Mul(x, g.Sigmoid(g.Mul(x, np.float32(1.702)))), ["norm", "region"]),
}


def normalised(name):
    g = Graph()
    x = conv(g, g.input("x", ["n", 8, 9, 7]), 8, 24, 3)
    x = g.InstanceNormalization(x, g.weights(24, mean=1, scale=0.3), g.weights(24))
    return g.model(conv(g, AFTER_NORMS[name][0](g, x), 24, 8, 3))


@pytest.mark.parametrize("name", AFTER_NORMS)
def test_group_norm_is_computed_once(steps, name):
    assert steps(normalised(name), HALF)[2:-2] == AFTER_NORMS[name][1]


@pytest.mark.parametrize("name", AFTER_NORMS)
def test_activated_group_norm_is_right(setting, name):
    check(setting, normalised(name), [{"x": normal(n, 8, 9, 7)} for n in (3, 1)])


def gated_unit(activate, width=24, gate_first=True, returns_half=False, quantised=False):
    g = Graph(20)
    weights = g.weights(40, 2 * width, scale=0.2)
    if quantised:
        weights = g.DequantizeLinear(codes(np.int8, 40, 2 * width), np.float32(0.002))
    both = g.Add(g.MatMul(g.input("x", ["n", 37, 40]), weights), g.weights(2 * width))
    halves = [g.Slice(both, [start], [start + width], [-1]) for start in (0, width)]
    gate, value = halves if gate_first else halves[::-1]
    y = g.MatMul(g.Mul(activate(g, gate), value), g.weights(width, 16, scale=0.2))
    return g.model(y, *([value] if returns_half else []))


# The model, and its activation if each half gets a matmul.
GATED_UNITS = {
    "geglu": (lambda: gated_unit(lambda g, x: g.Gelu(x)), "+gelu"),
    "swiglu_gate_last": (lambda: gated_unit(lambda g, x: g.Mul(x, g.Sigmoid(x)), gate_first=False), "+silu"),
    "odd_width": (lambda: gated_unit(lambda g, x: g.Sigmoid(x), width=21), None),
    "dequantised": (lambda: gated_unit(lambda g, x: g.Gelu(x), quantised=True), None),
    "no_such_epilogue": (lambda: gated_unit(lambda g, x: g.Softsign(x)), None),
    "half_is_an_output": (lambda: gated_unit(lambda g, x: g.Gelu(x), returns_half=True), None),
}


@pytest.mark.parametrize("target", [HALF, ("cpu", "fp32")])
@pytest.mark.parametrize("name", GATED_UNITS)
def test_halves_of_a_gated_unit_get_epilogues(steps, name, target):
    make, activation = GATED_UNITS[name]
    plan = " ".join(steps(make(), target))
    assert ("+gate" in plan) == bool(activation)
    assert activation in plan if activation else plan.count("+bias") == 1


@pytest.mark.parametrize("name", GATED_UNITS)
def test_gated_unit_is_right(setting, name):
    check(setting, GATED_UNITS[name][0](), [{"x": normal(n, 37, 40)} for n in (3, 1)])


def dense_block(layers=4, growth=8, nested=False, taps=3, pad=True, returned=(), pooled=None):
    g = Graph()
    parts = [g.Relu(conv(g, g.input("x", ["n", 8, "h", "w"]), 8, 16))]
    joined = [parts[0]]
    for layer in range(layers):
        part = g.LeakyRelu(conv(g, joined[-1], 16 + layer * growth, growth, taps))
        parts.append(g.MaxPool(part, kernel_shape=[3, 3], pads=[1] * 4) if layer == pooled else part)
        joined.append(g.Concat(*([joined[-1], parts[-1]] if nested else parts), axis=1))
    outputs = [g.Add(conv(g, joined[-1], 16 + layers * growth, 16, taps), parts[0])]
    if not pad:
        outputs.append(g.Conv(joined[1], g.weights(8, 16 + growth, 2, 2, scale=0.1), strides=[2, 2]))
    return g.model(*outputs, *(joined[index] for index in returned))


# The arguments, and how many convolutions read a part of a longer concatenation.
DENSE_BLOCKS = {
    "flat": ({}, 3),
    "nested": ({"nested": True}, 3),
    "long": ({"layers": 13, "taps": 1}, 12),
    "unpadded_reader": ({"pad": False}, 4),
    "pooled_part": ({"pooled": 1}, 3),
    "one_is_an_output": ({"returned": [2]}, None),
    "unaligned": ({"growth": 6}, None),
}


@pytest.mark.parametrize("name", [name for name, (_, count) in DENSE_BLOCKS.items() if count])
def test_dense_block_shares_one_buffer(dump, name):
    arguments, count = DENSE_BLOCKS[name]
    plan = dump(dense_block(**arguments), "plan", *HALF)
    width = 16 + 8 * arguments.get("layers", 4)
    assert plan.count(f"+strided={width}") == count
    # Only the block's input is copied, and a part that no convolution writes.
    assert len(re.findall(r"\(Concat\).*\n.* region ", plan)) == 1 + ("pooled" in arguments)


def test_dense_block_shares_one_buffer_on_the_cpu():
    steps = Setting("cpu").load(dense_block()).profile({"x": normal(1, 8, 9, 11)})
    assert sum(step.kernel.startswith("map") and "(Concat)" in step.nodes for step in steps) == 1


@pytest.mark.parametrize("name", DENSE_BLOCKS)
def test_dense_block_is_right(setting, name):
    check(setting, dense_block(**DENSE_BLOCKS[name][0]), [{"x": normal(2, 8, 9, 11)}, {"x": normal(1, 8, 2, 3)}])


def test_dense_block_is_right_on_every_tier(every_tier):
    every_tier.check(dense_block(growth=40, pad=False), [{"x": normal(2, 8, 13, 9)}])


def upsampled(size=("h", "w"), channels=128, scales=(2, 2), shared=False, rounding="floor", through=0, **attributes):
    g = Graph()
    x = conv(g, g.input("x", ["n", 8, *size]), 8, channels)
    modes = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": rounding}
    x = g.Resize(x, "", np.float32([1, 1, *scales]), **modes)
    x = g.Cast(g.Cast(x, to=through), to=1) if through else x
    y = g.Conv(x, g.weights(11, channels, 3, 3, scale=0.03), g.weights(11), **{"pads": [1] * 4, **attributes})
    return g.model(g.LeakyRelu(y), *([x] if shared else []))


# The arguments, and whether the convolution reads the image before it is doubled.
UPSAMPLINGS = {
    "any_size": ({}, True),
    "fixed_size": ({"size": (3, 5)}, True),
    "few_channels": ({"channels": 16}, False),
    "tripled": ({"scales": (2, 3)}, False),
    "shifted": ({"rounding": "ceil"}, False),
    "read_again": ({"shared": True}, False),
    "through_bool": ({"through": 9}, False),
    "less_padding": ({"pads": [1, 1, 0, 1]}, False),
    "dilated": ({"pads": [2] * 4, "dilations": [2, 2]}, False),
}


@pytest.mark.parametrize("name", UPSAMPLINGS)
def test_convolution_reads_the_image_before_it_is_doubled(dump, name):
    arguments, moves = UPSAMPLINGS[name]
    assert ("taps=2x2" in dump(upsampled(**arguments), "plan", *HALF)) == moves


def test_half_image_that_is_doubled_in_float32(steps, device):
    g = Graph()
    x = g.Conv(g.input("x", ["n", 8, 3, 5], np.float16), normal(128, 8, 1, 1).astype(np.float16))
    x = g.Cast(g.Resize(g.Cast(x, to=1), "", np.float32([1, 1, 2, 2])), to=10)
    model = g.model(g.Conv(x, (0.03 * normal(8, 128, 3, 3)).astype(np.float16), pads=[1] * 4))
    assert steps(model, HALF) == ["region", "conv", "conv", "region"]
    assert device.load(model).verify({"x": normal(2, 8, 3, 5).astype(np.float16)}).agrees


@pytest.mark.parametrize("name", UPSAMPLINGS)
def test_convolution_of_a_doubled_image_is_right(setting, name):
    arguments, _ = UPSAMPLINGS[name]
    feeds = [{"x": normal(2, 8, 3, 5)}, {"x": normal(1, 8, *arguments.get("size", (2, 1)))}]
    check(setting, upsampled(**arguments), feeds)
