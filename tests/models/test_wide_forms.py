"""The rewrites that only a GPU gets: each is made where it should be, and keeps the answers."""

import networks
import numpy as np
import pytest
from graphs import Graph, normal
from networks import conv

GPU = ("cuda", "fp16")


def started(channels, size=("height", "width"), opset=17):
    g = Graph(opset)
    return g, g.Relu(conv(g, g.input("image", ("batch", 8, *size)), 8, channels))


def small_groups(groups=16, width=4, **attributes):
    g, x = started(groups * width)
    return g.model(conv(g, x, groups * width, 2 * groups * width, group=groups, **attributes))


def odd_channels():
    g, x = started(13)
    y = g.Sigmoid(conv(g, g.Relu(conv(g, x, 13, 27, 1)), 27, 27, group=27))
    x = g.Add(x, conv(g, y, 27, 13, 1))
    return g.model(conv(g, g.Sigmoid(conv(g, x, 13, 3, 1)), 3, 8, 1))


def gated(size=(10, 12)):
    g, x = started(32, size)
    gate = g.Sigmoid(conv(g, g.GlobalAveragePool(x), 32, 32, 1))
    return g.model(g.Relu(g.Add(conv(g, g.Mul(gate, x), 32, 32, 1), x)))


def dense_block(growth=8):
    g, x = started(16)
    parts = [x]
    for layer in range(13):
        channels = 16 + layer * growth
        parts.append(conv(g, g.Relu(networks.batch_norm(g, g.Concat(*parts, axis=1), channels)), channels, growth, 1))
    return g.model(conv(g, g.Concat(*parts, axis=1), 16 + 13 * growth, 8, 1))


def rolled():
    g, x = started(16)
    for axis in (2, 3):
        x = g.Concat(g.Slice(x, [3], [1000], [axis]), g.Slice(x, [0], [3], [axis]), axis=axis)
    return g.model(conv(g, x, 16, 8))


def odd_heads():
    g = Graph()
    x = g.input("image", ("batch", 8, "height", "width"))
    q, k, v = (g.MatMul(g.Transpose(x, perm=[0, 2, 3, 1]), g.weights(8, 12, scale=0.3)) for _ in range(3))
    return g.model(g.MatMul(g.Softmax(g.MatMul(q, g.Transpose(k, perm=[0, 1, 3, 2]))), v))


def group_norm(spelling, channels=24):
    g, x = started(channels, opset=21 if spelling == "operator" else 17)
    scale, shift = g.weights(channels, mean=1, scale=0.3), g.weights(channels)
    if spelling == "operator":
        y = g.GroupNormalization(x, scale, shift, num_groups=3)
    elif spelling == "instance":
        y = g.InstanceNormalization(x, scale, shift)
    else:
        y = g.InstanceNormalization(g.Reshape(x, [0, 3, -1]), g.weights(3, mean=1, scale=0.3), g.weights(3))
        y = g.Add(g.Mul(g.Reshape(y, g.Shape(x)), scale[:, None, None]), shift[:, None, None])
    return g.model(conv(g, g.Add(g.Mul(y, g.Sigmoid(y)), g.weights(channels, 1, 1)), channels, 8))


MODELS = {
    "small_groups": small_groups,
    "odd_groups": lambda: small_groups(7, 6, strides=[2, 2]),
    "odd_channels": odd_channels,
    "gated": gated,
    "dense_block": dense_block,
    "odd_dense_block": lambda: dense_block(5),
    "rolled": rolled,
    "odd_heads": odd_heads,
    "group_norm": lambda: group_norm("operator"),
    "instance_norm": lambda: group_norm("instance"),
    "exported_group_norm": lambda: group_norm("exported"),
    "odd_group_norm": lambda: group_norm("exported", 15),
}


@pytest.mark.parametrize("name", MODELS)
def test_answers(setting, name):
    other = (10, 12) if name == "gated" else (2, 17)
    setting.check(MODELS[name](), [{"image": normal(3, 8, 10, 12)}, {"image": normal(1, 8, *other)}])


def between_layouts(plan):
    """Without the regions that bring the image into the GPU's layout and type, and the result out."""
    assert plan[0] == plan[-1] == "region"
    return plan[1:-1]


@pytest.mark.parametrize(("taps", "further"), [(12, []), (11, ["region"])])
def test_an_image_under_a_large_window_is_normalised_and_rearranged(steps, taps, further):
    """One kernel does both where blocks of pixels divide the window. Otherwise a second repeats what overlaps."""
    g = Graph()
    x = g.Cast(g.input("image", ("batch", 3, "height", "width"), np.uint8), to=1)
    x = g.Div(g.Sub(x, g.weights(3, 1, 1, mean=120)), g.weights(3, 1, 1, mean=60))
    assert between_layouts(steps(g.model(conv(g, x, 3, 32, taps, strides=[4, 4])), GPU)) == [*further, "conv +bias"]


def test_small_groups_are_merged(dump):
    assert "groups=1 in=64 out=128" in dump(small_groups(), "plan", *GPU)


@pytest.mark.parametrize(
    ("name", "regions"), [("odd_channels", 0), ("gated", 2), ("rolled", 1), ("dense_block", 13 + 1)]
)
def test_copies_are_spared(steps, name, regions):
    assert between_layouts(steps(MODELS[name](), GPU)).count("region") == regions


def test_a_gate_scales_the_weights_only_if_they_are_smaller(steps):
    assert "matmul +bias +residual +clip" in steps(gated(), GPU)
    assert "conv +bias +residual +clip" in steps(gated((4, 4)), GPU)


def test_odd_heads_keep_the_fused_kernel(steps):
    assert "attention" in steps(odd_heads(), GPU)


@pytest.mark.parametrize("spelling", ["operator", "instance", "exported"])
def test_group_norms_stay_channels_last(steps, spelling):
    plan = between_layouts(steps(group_norm(spelling), GPU))
    assert plan == ["conv +bias +clip", "norm +silu", "region", "conv +bias"]
