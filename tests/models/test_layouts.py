"""Images stay channels-last between kernels, and no pass over memory is made that a kernel could take in."""

import re

import numpy as np
import pytest
from graphs import Graph, normal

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
