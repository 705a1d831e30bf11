"""Operators whose sizes or types would leave a GPU's usual kernels idle, and so take other forms there."""

import numpy as np
import pytest
from graphs import Graph, normal

HALF = ("cuda", "fp16")


def few_filters(filters, taps, **attributes):
    g = Graph()
    x = g.Relu(g.Conv(g.input("x", ["n", 8, "h", "w"]), g.weights(72, 8, 1, 1, scale=0.3)))
    return g.model(g.Tanh(g.Conv(x, g.weights(filters, 72, *taps, scale=0.04), g.weights(filters), **attributes)))


# The last convolution, and whether it becomes a GEMM.
HEADS = {
    "image": (few_filters(3, [3, 3], pads=[1] * 4), True),
    "lopsided": (few_filters(4, [2, 3], pads=[3, 0, 0, 1], dilations=[1, 2]), True),
    "strided": (few_filters(3, [3, 3], strides=[2, 1]), False),
    "wide_window": (few_filters(2, [5, 5], pads=[2] * 4), False),
}


@pytest.mark.parametrize("name", HEADS)
def test_convolution_to_a_few_channels(setting, steps, name):
    model, is_gemm = HEADS[name]
    assert ("matmul" in steps(model, HALF)) == is_gemm
    setting.check(model, [{"x": normal(2, 8, 13, 9)}, {"x": normal(1, 8, 3, 5)}])


def test_pointwise_convolution_to_one_channel_is_a_reduction(setting, steps):
    g = Graph()
    model = g.model(
        g.Sigmoid(g.Conv(g.input("x", ["n", 21, "h", "w"]), g.weights(1, 21, 1, 1, scale=0.2), g.weights(1)))
    )
    assert steps(model, HALF) == ["region"]
    setting.check(model, [{"x": normal(2, 21, 13, 9)}, {"x": normal(1, 21, 1, 4)}])


@pytest.mark.parametrize(("a", "b"), [(["n", 3, 5], ["n", 5, 4]), (["n", 77], [77]), (["n", 33, 20], ["n", 20, 1])])
def test_tiny_products_and_vectors_are_reductions(setting, steps, a, b):
    g = Graph()
    model = g.model(g.Relu(g.MatMul(g.input("a", a), g.input("b", b))))
    assert steps(model, HALF) == ["region"]
    shapes = {name: [7 if size == "n" else size for size in shape] for name, shape in {"a": a, "b": b}.items()}
    setting.check(model, [{name: normal(*shape, seed=len(shape)) for name, shape in shapes.items()}])


@pytest.mark.parametrize("dtype", [np.float64, np.int32, np.int64])
@pytest.mark.parametrize("batch", [[], [2]])
def test_products_of_other_types(setting, steps, dtype, batch):
    g = Graph()
    model = g.model(g.MatMul(g.input("a", [2, "m", "k"], dtype), g.input("b", [*batch, "k", 35], dtype)))
    assert "plain_matmul" in steps(model, HALF)
    feeds = [{"a": normal(2, m, k) * 999, "b": normal(*batch, k, 35, seed=1) * 999} for m, k in [(41, 19), (1, 1)]]
    setting.check(model, [{name: x.astype(dtype) for name, x in feed.items()} for feed in feeds])


def test_many_inputs_are_joined_by_one_kernel(setting, steps):
    g = Graph()
    widths = [1, 3, "w", 2, 1, 5, 4, 1]
    parts = [g.input(f"x{i}", ["n", width, 2]) for i, width in enumerate(widths)]
    model = g.model(g.Concat(*parts, parts[0], axis=1))
    assert steps(model, ("cuda", "fp32")) == ["concat"]
    feeds = [
        {f"x{i}": normal(n, w if width == "w" else width, 2, seed=i) for i, width in enumerate(widths)}
        for n, w in [(11, 6), (2, 0), (0, 3)]
    ]
    setting.check(model, feeds)


@pytest.mark.parametrize("is_shared", [False, True])
def test_group_norm_adds_an_embedding(setting, steps, is_shared):
    g = Graph(opset=21)
    x = g.Conv(g.input("x", ["n", 8, "h", "w"]), g.weights(40, 8, 3, 3, scale=0.1), pads=[1] * 4)
    embeddings = g.MatMul(g.input("time", ["n", 16]), g.weights(16, 80, scale=0.3))
    total = g.Add(x, g.Unsqueeze(g.Slice(embeddings, [40], [80], [1]), [2, 3]))
    y = g.GroupNormalization(total, g.weights(40), g.weights(40), num_groups=4)
    model = g.model(g.Conv(y, g.weights(8, 40, 1, 1, scale=0.2)), embeddings, *([total] if is_shared else []))
    assert ("norm +bias" in steps(model, HALF)) != is_shared
    setting.check(model, [{"x": normal(n, 8, 5, 7), "time": normal(n, 16)} for n in (3, 1)])


def test_group_norm_leaves_a_bias_of_another_type(setting, steps):
    g = Graph(opset=21)
    x = g.Conv(g.input("x", ["n", 8, 5, 3]), g.weights(40, 8, 3, 3, scale=0.1), pads=[1] * 4)
    total = g.Add(x, g.Unsqueeze(g.input("time", ["n", 40]), [2, 3]))
    y = g.GroupNormalization(total, g.weights(40), g.weights(40), num_groups=4)
    model = g.model(g.Conv(y, g.weights(8, 40, 1, 1, scale=0.2)))
    assert "norm +bias" not in steps(model, HALF)
    setting.check(model, [{"x": normal(3, 8, 5, 3), "time": normal(3, 40)}])
