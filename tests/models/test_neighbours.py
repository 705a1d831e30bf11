"""What a GPU's kernels take in from their neighbours, and the near misses that they must leave alone."""

import numpy as np
import pytest
from graphs import Graph, codes, normal

HALF = ("cuda", "fp16")
MEAN, DEVIATION = np.float32([0.485, 0.456, 0.406]), np.float32([0.229, 0.224, 0.225])


def conv(g, x, channels, filters, taps=1, **attributes):
    weights = g.weights(filters, channels, taps, taps, scale=(channels * taps * taps) ** -0.5)
    return g.Conv(x, weights, g.weights(filters), pads=[taps // 2] * 4, **attributes)


def check(setting, model, feeds):
    result = setting.check(model, feeds).verify(feeds[0])
    assert result.agrees, result.summary


def planes(g):
    return g.input("x", ["n", 3, "h", "w"])


def pixels(g):
    return g.Cast(g.input("x", ["n", "h", "w", 3], np.uint8), to=1)


def as_planes(g, x):
    return g.Transpose(x, perm=[0, 3, 1, 2])


# How the image is prepared, and whether the first layer's kernel can do all of that.
IMAGES = {
    "as_it_is": (planes, True),
    "normalised": (lambda g: g.Div(g.Sub(planes(g), MEAN[:, None, None]), DEVIATION[:, None, None]), True),
    "inverted": (lambda g: g.Mul(2.0, g.Sub(0.5, planes(g))), True),
    "bytes": (lambda g: as_planes(g, g.Div(g.Sub(g.Div(pixels(g), 255.0), MEAN), DEVIATION)), True),
    "bytes_moved_first": (lambda g: g.Add(g.Mul(as_planes(g, pixels(g)), 1 / 128), -MEAN[:, None, None]), True),
    "cropped": (lambda g: g.Slice(planes(g), [0, 0], [-2, -3], [2, 3]), True),
    "channels_reversed": (lambda g: g.Slice(planes(g), [-1], [-4], [1], [-1]), False),
    "divisor": (lambda g: g.Div(1.0, g.Add(g.Abs(planes(g)), 1.0)), False),
    "clipped": (lambda g: g.Mul(g.Relu(g.Sub(planes(g), 0.25)), 2.0), False),
    "large_mean": (lambda g: g.Sub(g.Round(g.Add(planes(g), 5e6)), 5e6), False),
}


def first_layer(name):
    g = Graph()
    x = g.Relu(conv(g, IMAGES[name][0](g), 3, 20, 5, strides=[2, 2]))
    return g.model(g.GlobalMaxPool(conv(g, x, 20, 8, 3)))


@pytest.mark.parametrize("name", IMAGES)
def test_first_layer_reads_the_image(steps, name):
    plan = steps(first_layer(name), HALF)
    assert plan.index("image_conv +bias +clip") == (0 if IMAGES[name][1] else 1)


@pytest.mark.parametrize("name", IMAGES)
def test_first_layer_is_right(setting, name):
    sizes = [(2, 21, 37), (1, 5, 4)]
    images = [codes(np.uint8, *size, 3) if "bytes" in name else normal(size[0], 3, *size[1:]) for size in sizes]
    check(setting, first_layer(name), [{"x": image} for image in images])


def features(g, size=("h", "w")):
    return g.Relu(conv(g, g.input("x", ["n", 8, *size]), 8, 16))


def joined(widths, shared=False, pooled=0):
    g = Graph()
    x = features(g)
    parts = [g.Relu(conv(g, x, 16, width, 3 + 2 * index)) for index, width in enumerate(widths)]
    parts[1:1] = [g.MaxPool(x, kernel_shape=[3 + 2 * i] * 2, pads=[1 + i] * 4) for i in range(pooled)]
    y = conv(g, g.Concat(*parts, axis=1), sum(widths) + 16 * pooled, 8, 3)
    return g.model(y, *([parts[0]] if shared else []))


# The model, and how many convolutions write into the concatenation.
JOINS = {
    "all": (lambda: joined([8, 24, 16]), 3),
    "beside_a_pool": (lambda: joined([8, 16], pooled=1), 2),
    "more_launches": (lambda: joined([8, 16], pooled=2), 0),
    "one_is_an_output": (lambda: joined([8, 16], shared=True), 1),
    "unaligned": (lambda: joined([5, 6]), 0),
}


@pytest.mark.parametrize("name", JOINS)
def test_convolutions_write_into_their_concatenation(steps, name):
    make, count = JOINS[name]
    assert sum(step.endswith("+concat") for step in steps(make(), HALF)) == count


@pytest.mark.parametrize(
    ("name", "count"), [("all", 3), ("more_launches", 2), ("one_is_an_output", 1), ("unaligned", 2)]
)
def test_so_do_those_of_the_cpu_at_any_alignment(steps, name, count):
    assert sum(step.endswith("+concat") for step in steps(JOINS[name][0](), ("cpu", "fp32"))) == count


@pytest.mark.parametrize("name", JOINS)
def test_concatenation_is_right(setting, name):
    check(setting, JOINS[name][0](), [{"x": normal(2, 8, 9, 11)}, {"x": normal(1, 8, 1, 3)}])


def towers(widths, batched=False):
    g = Graph()
    shapes = [(3, 8, width) if batched else (8, width) for width in widths]
    parts = [g.Relu(g.MatMul(g.input(f"x{i}", [3, "n", 8]), g.weights(*shape))) for i, shape in enumerate(shapes)]
    return g.model(g.MatMul(g.Concat(*parts, axis=2), g.weights(sum(widths), 8, scale=0.2)))


@pytest.mark.parametrize(("widths", "on_gpu", "on_cpu"), [([8, 40, 16], 3, 3), ([5, 6], 0, 2)])
def test_matmuls_write_into_their_concatenation(steps, widths, on_gpu, on_cpu):
    for target, count in [(HALF, on_gpu), (("cpu", "fp32"), on_cpu)]:
        assert sum(step.endswith("+concat") for step in steps(towers(widths), target)) == count


@pytest.mark.parametrize("batched", [False, True])
@pytest.mark.parametrize("widths", [[8, 40, 16], [5, 6], [8, 3, 5]])
def test_concatenated_matmuls_are_right(setting, widths, batched):
    feeds = [{f"x{i}": normal(3, rows, 8, seed=i) for i in range(len(widths))} for rows in (1, 131)]
    check(setting, towers(widths, batched), feeds)


def pyramid(scales, size=(6, 8), by_size=False, **attributes):
    g = Graph()
    coarse = features(g, size)
    shape = [
        "n",
        8,
        *(each * scale if isinstance(each, int) else each * 2 for each, scale in zip(size, scales, strict=True)),
    ]
    lateral = conv(g, g.input("y", shape), 8, 16)
    target = ("", g.Shape(lateral)) if by_size else (np.float32([1, 1, *scales]),)
    return g.model(conv(g, g.Add(lateral, g.Resize(coarse, "", *target, **attributes)), 16, 8, 3))


FLOOR = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
# The scales, the rest of the arguments, and whether the convolution enlarges its residual.
PYRAMIDS = {
    "doubled": ((2, 2), FLOOR, True),
    "half_pixel": ((3, 4), {}, True),
    "by_size": ((2, 2), {"by_size": True, **FLOOR}, True),
    "any_size": ((2, 2), {"size": ("h", "w")}, True),
    "tripled": ((3, 3), FLOOR, False),
    "shifted": ((4, 4), {"coordinate_transformation_mode": "asymmetric"}, False),
    "corners": ((4, 4), {"coordinate_transformation_mode": "align_corners"}, False),
    "linear": ((2, 2), {"mode": "linear"}, False),
}


@pytest.mark.parametrize("name", PYRAMIDS)
def test_convolution_enlarges_its_residual(steps, name):
    scales, arguments, folds = PYRAMIDS[name]
    assert ("conv +bias +residual +resize" in steps(pyramid(scales, **arguments), HALF)) == folds


@pytest.mark.parametrize("name", PYRAMIDS)
def test_pyramid_is_right(setting, name):
    (down, across), arguments, _ = PYRAMIDS[name]
    feeds = [{"x": normal(n, 8, 6, 8), "y": normal(n, 8, 6 * down, 8 * across)} for n in (3, 1)]
    check(setting, pyramid((down, across), **arguments), feeds)


def added_then_normalised(other_use):
    """The activation keeps the addition out of the product."""
    g = Graph()
    x = g.MatMul(g.input("x", ["n", 24]), g.weights(24, 40, scale=0.2))
    total = g.Add(x, g.Relu(g.MatMul(x, g.weights(40, 40, scale=0.2))))
    early = g.MatMul(total, g.weights(40, 40, scale=0.2)) if other_use == "before" else None
    y = g.MatMul(g.LayerNormalization(total, g.weights(40), g.weights(40)), g.weights(40, 40, scale=0.2))
    return g.model(y, *([early] if early else [])) if other_use != "after" else g.model(g.Add(y, total))


@pytest.mark.parametrize("other_use", ["none", "after", "before"])
def test_norm_adds_the_residual(steps, other_use):
    assert ("norm +residual" in steps(added_then_normalised(other_use), HALF)) == (other_use != "before")


@pytest.mark.parametrize("other_use", ["none", "after", "before"])
def test_norm_of_a_sum_is_right(setting, other_use):
    check(setting, added_then_normalised(other_use), [{"x": normal(n, 24)} for n in (7, 1)])


def test_norm_whose_scale_is_the_sum(setting):
    g = Graph()
    total = g.Add(g.input("x", [1, 40]), g.input("y", [1, 40]))
    model = g.model(g.LayerNormalization(total, g.Reshape(total, [40])))
    check(setting, model, [{"x": normal(1, 40), "y": normal(1, 40, seed=1)}])
