"""Resize, GridSample, RoiAlign and pools at their corners: integers, values that are not finite, and extreme sizes."""

import itertools

import numpy as np
import pytest
from checking import assert_close, load_oracle
from graphs import Graph, codes, normal
from onnx.reference import ReferenceEvaluator

import keelrt

HOSTILE = [np.nan, np.inf, -3.4e38]
KERNELS = [("linear", 0), ("linear", 1), ("cubic", 0), ("cubic", 1)]
no_second_compilation = pytest.mark.filterwarnings("error::keelrt.Notice")


def resizer(shape, sizes, dtype=np.float32, **attributes):
    g = Graph(19)
    return g.model(g.Resize(g.input("x", shape, dtype), "", "", sizes, **attributes))


@pytest.mark.parametrize(("mode", "antialias"), KERNELS)
@pytest.mark.parametrize("dtype", [np.uint8, np.int8, np.int16, np.int32])
def test_integers_round_and_saturate(device, mode, antialias, dtype):
    """Doubling and halving have weights that are nearly or wholly exact, so that only a tie may round either way."""
    limits = np.iinfo(dtype)
    x = codes(dtype, 1, 3, 8, 6)
    x[0, 1], x[0, 2] = limits.max - 1, np.where(x[0, 2] % 2, limits.min, limits.max)
    settings = {"sizes": [1, 3, 4, 12], "mode": mode, "antialias": antialias}
    (exact,) = ReferenceEvaluator(resizer(x.shape, dtype=np.float64, **settings)).run(None, {"x": np.float64(x)})
    (got,) = device.load(resizer(x.shape, dtype=dtype, **settings)).run(None, {"x": x})
    assert got.dtype == dtype
    assert np.abs(got - exact.clip(limits.min, limits.max)).max() < 0.501


def test_grid_sample_rounds_and_saturates_integers(device):
    g = Graph(20)
    y = g.GridSample(g.input("x", [1, 1, 1, 6], np.uint8), g.input("grid", [1, 1, 3, 2]), mode="cubic")
    grid = np.float32([[[[-1 / 3, 0], [1 / 12, 0], [1 / 3, 0]]]])
    (got,) = device.load(g.model(y)).run(None, {"x": np.uint8([[[[0, 0, 0, 255, 255, 255]]]]), "grid": grid})
    assert got.tolist() == [[[[0, 197, 255]]]]


def assert_contained(run, x, reaches):
    """`reaches(place)` says which outputs depend on an element. The others must not notice what it holds."""
    clean = run(x)
    for place, value in itertools.product(np.ndindex(x.shape), HOSTILE):
        spoilt = x.copy()
        spoilt[place] = value
        got, depends = run(spoilt), reaches(place)
        np.testing.assert_array_equal(got[~depends], clean[~depends], f"{value} at {place}")
        assert not (np.abs(got[depends]) < 1e30).any(), f"{value} at {place}"


def impulse(shape, place, dtype=np.float32):
    x = np.zeros(shape, dtype)
    x[place] = 1
    return x


@pytest.mark.parametrize(("mode", "antialias"), KERNELS)
@pytest.mark.parametrize("coordinates", ["half_pixel", "asymmetric", "align_corners"])
@pytest.mark.parametrize("is_dynamic", [False, True])
def test_resize_reads_no_element_without_weight(device, mode, antialias, coordinates, is_dynamic):
    x, sizes = normal(1, 1, 3, 7), [1, 1, 7, 21 if antialias else 3]
    settings = {"mode": mode, "antialias": antialias, "coordinate_transformation_mode": coordinates}
    session = device.load(resizer([None] * 4 if is_dynamic else x.shape, sizes, **settings))
    exact = ReferenceEvaluator(resizer(x.shape, sizes, np.float64, **settings))

    def reaches(place):
        return np.abs(exact.run(None, {"x": impulse(x.shape, place, np.float64)})[0]) > 1e-7

    assert_contained(lambda x: session.run(None, {"x": x})[0], x, reaches)


GRID = np.float32([[list(itertools.product([-1.5, -1, -0.25, 0, 1], [-1, 0.5, 1, 2]))]])
BOXES = np.float32([[0, 0, 1, 1], [0.25, 0, 0.5, 0.75], [-1, 0.5, 1, 2]])
READERS = {
    "Upsample": (9, lambda g, x: g.Upsample(x, [1.0, 1.0, 2.0, 3.0], mode="linear")),
    "GridSample": (20, lambda g, x: g.GridSample(x, GRID, align_corners=1)),
    "cubic GridSample": (20, lambda g, x: g.GridSample(x, GRID, align_corners=1, mode="cubic", padding_mode="border")),
    "RoiAlign": (16, lambda g, x: g.RoiAlign(x, BOXES * 4 + 0.5, [0, 0, 0], output_height=2, output_width=2)),
    "CropAndResize": (
        17,
        lambda g, x: g.CropAndResize(x, BOXES, np.int32([0, 0, 0]), np.int32([3, 5]), domain="com.microsoft"),
    ),
    "AveragePool": (19, lambda g, x: g.AveragePool(x, kernel_shape=[2, 2], dilations=[1, 2], pads=[1, 0, 0, 1])),
    "Col2Im": (18, lambda g, x: g.Col2Im(g.Reshape(x, [1, 3, 5]), [7], [3], pads=[1, 1], dilations=[2])),
}


@pytest.mark.parametrize("name", READERS)
def test_other_operators_read_no_element_without_weight(device, name):
    x, (opset, build) = normal(1, 1, 3, 5), READERS[name]
    g = Graph(opset)
    model = g.model(build(g, g.input("x", x.shape)))
    session, oracle = device.load(model), load_oracle(model)
    assert_close(session.run(None, {"x": x})[0], oracle.run(None, {"x": x})[0])
    assert_contained(
        lambda x: session.run(None, {"x": x})[0],
        x,
        lambda place: oracle.run(None, {"x": impulse(x.shape, place)})[0] != 0,
    )


@no_second_compilation
@pytest.mark.parametrize("mode", ["linear", "cubic"])
@pytest.mark.parametrize("exclude_outside", [0, 1])
def test_one_plan_antialiases_any_size(setting, mode, exclude_outside):
    model = resizer([1, 2, "h", "w"], [5, 3], mode=mode, antialias=1, axes=[2, 3], exclude_outside=exclude_outside)
    setting.check(model, [{"x": normal(1, 2, *size) + 1} for size in [(12, 7), (5, 3), (2, 900), (33, 1)]])


@no_second_compilation
@pytest.mark.parametrize("policy", ["stretch", "not_larger", "not_smaller"])
def test_antialiasing_to_sizes_from_data(device, policy):
    g = Graph(19)
    x, sizes = g.input("x", [1, 2, 40, 30]), g.input("sizes", [2], np.int64)
    model = g.model(
        g.Resize(x, "", "", sizes, mode="linear", antialias=1, axes=[2, 3], keep_aspect_ratio_policy=policy)
    )
    device.check(model, [{"x": normal(1, 2, 40, 30), "sizes": np.int64(size)} for size in [(4, 9), (50, 2), (1, 1)]])


@no_second_compilation
def test_antialiasing_by_scales_from_data(device):
    g = Graph(19)
    model = g.model(g.Resize(g.input("x", [1, 2, 40, 30]), "", g.input("scales", [4]), mode="cubic", antialias=1))
    scales = [(1, 1, 0.3, 0.5), (1, 1, 0.04, 1.7), (1, 1, 1, 0.06)]
    device.check(model, [{"x": normal(1, 2, 40, 30), "scales": np.float32(each)} for each in scales])


@pytest.mark.parametrize("length", [100, 5000])
def test_antialiasing_by_a_tiny_scale(device, length):
    model = resizer([1, 1, 2, length], [1, 1, 2, 2], mode="cubic", antialias=1)
    device.check(model, [{"x": normal(1, 1, 2, length) + 1}])


@pytest.mark.parametrize("mode", ["linear", "nearest", "cubic"])
@pytest.mark.parametrize(("padding", "wanted"), [("border", [6, 2, 4, 8, np.nan]), ("zeros", [0, 0, 0, 0, np.nan])])
def test_coordinates_that_are_not_finite(device, mode, padding, wanted):
    g = Graph(20)
    model = g.model(
        g.GridSample(g.input("x", [1, 1, 3, 3]), g.input("grid", [1, 1, 5, 2]), mode=mode, padding_mode=padding)
    )
    grid = np.float32([[[[np.inf, 0], [0, -np.inf], [-3.4e38, 0], [0, 1e12], [np.nan, 0]]]])
    (got,) = device.load(model).run(None, {"x": np.arange(1, 10, dtype=np.float32).reshape(1, 1, 3, 3), "grid": grid})
    assert_close(got, np.float32([[[wanted]]]))


@pytest.mark.parametrize("mode", ["avg", "max"])
def test_one_box_does_not_spoil_the_others(device, mode):
    g = Graph(16)
    y = g.RoiAlign(g.input("x", [1, 2, 6, 5]), g.input("boxes", [4, 4]), [0] * 4, mode=mode, output_width=2)
    model = g.model(y)
    boxes = np.float32([[0, 0, 5, 4], [-70, -33.3, 90, 41], [-90, -90, -50, 3], [1, 1, 2, 2]])
    feed = {"x": normal(1, 2, 6, 5) - 3, "boxes": boxes}
    session, (wanted,) = device.check(model, [feed]), load_oracle(model).run(None, feed)
    for value, corner in itertools.product(HOSTILE, [0, 3]):
        spoilt = boxes.copy()
        spoilt[3, corner] = value
        assert_close(session.run(None, feed | {"boxes": spoilt})[0][:3], wanted[:3])


@pytest.mark.parametrize("storage_order", [0, 1])
def test_the_index_of_a_window_with_nan_is_its_first_nan(device, storage_order):
    g = Graph()
    pooled = g.MaxPool(
        g.input("x", [1, 1, 2, 4]), kernel_shape=[2, 2], strides=[2, 2], storage_order=storage_order, outputs=2
    )
    x = np.float32([[[[9, np.nan, 1, 2], [np.nan, 3, 5, 4]]]])
    values, indices = device.load(g.model(*pooled)).run(None, {"x": x})
    assert_close(values, np.float32([[[[np.nan, 5]]]]))
    assert indices.ravel().tolist() == ([2, 5] if storage_order else [1, 6])


@pytest.mark.filterwarnings("ignore::keelrt.Notice")
@pytest.mark.parametrize("opset", [17, 19])
@pytest.mark.parametrize(("stride", "ceil_mode"), [(1, 0), (2, 0), (3, 0), (2, 1)])
def test_windows_wider_than_the_input(device, opset, stride, ceil_mode):
    g = Graph(opset)
    x, window = g.input("x", [1, 2, "h", 4]), {"kernel_shape": [4, 2], "strides": [stride, 2]}
    outputs = [
        *g.MaxPool(x, outputs=2, ceil_mode=ceil_mode, **window),
        g.AveragePool(x, ceil_mode=ceil_mode, **window),
        g.AveragePool(x, ceil_mode=ceil_mode, count_include_pad=1, **window),
        g.LpPool(x, **window),
    ]
    device.check(g.model(*outputs), [{"x": normal(1, 2, height, 4)} for height in (5, 3, max(4 - stride, 1))])


def test_a_window_far_wider_than_the_input_is_refused(device):
    session = device.load("g (float[1, 1, n] x) => (float[1, 1, m] y) { y = MaxPool<kernel_shape = [5]>(x) }")
    with pytest.raises(keelrt.InvalidArgument, match=r"MaxPool.*size 2 is too small for a window of 5"):
        session.run(None, {"x": normal(1, 1, 2)})


@pytest.mark.parametrize("shape", [(1, 3, 7, 7), ("n", 3, "h", "w")])
def test_a_huge_kernel_costs_what_the_input_does(device, shape):
    """Each whole window has 10^12 taps, so the run would not end if it visited them."""
    g, size = Graph(19), 1_000_001
    x, kernel = g.input("x", shape), [size, size]
    mean = g.AveragePool(x, kernel_shape=kernel, strides=kernel, ceil_mode=1, count_include_pad=1)
    greatest = g.MaxPool(x, kernel_shape=kernel, pads=[size // 2] * 4)
    x = normal(1, 3, 7, 7)
    wanted = [x.mean((2, 3), keepdims=True), np.broadcast_to(x.max((2, 3), keepdims=True), x.shape)]
    assert_close(device.load(g.model(mean, greatest)).run(None, {"x": x}), wanted)


def test_long_windows_that_are_partly_idle(device):
    g = Graph(19)
    x, window = g.input("x", [1, 2, "n"]), {"kernel_shape": [21], "strides": [3], "dilations": [2], "pads": [20, 18]}
    outputs = *g.MaxPool(x, outputs=2, **window), g.AveragePool(x, **window), g.LpPool(x, **window)
    device.check(g.model(*outputs), [{"x": normal(1, 2, n)} for n in (50, 3, 8, 21)])
