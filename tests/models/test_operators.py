"""Single operators against ONNX Runtime, over the attributes, types and sizes that ONNX's own tests leave out."""

import itertools

import numpy as np
import pytest
from graphs import Graph, normal, value_info

LAST, FIRST = 2**63 - 1, -(2**63)
IMAGES = [(2, 4, 7, 8), (1, 4, 12, 5), (1, 4, 6, 9)]
INTEGERS = [np.int8, np.uint8, np.int16, np.uint16, np.int32, np.uint32, np.int64, np.uint64]


def grid(**choices):
    """Parametrises `attributes` over every combination. None leaves an attribute out."""
    combinations = [
        {name: value for name, value in zip(choices, values, strict=True) if value is not None}
        for values in itertools.product(*choices.values())
    ]
    return pytest.mark.parametrize("attributes", combinations, ids=lambda chosen: ",".join(map(str, chosen.values())))


def check(device, build, arrays, opset=19):
    """With fixed sizes for the first array, then with dynamic axes where they differ. A shape stands for an array."""
    arrays = [normal(*array) if isinstance(array, tuple) else array for array in arrays]
    for used in (arrays[:1], arrays)[: len(arrays)]:
        sizes = zip(*(array.shape for array in used), strict=True)
        g = Graph(opset)
        outputs = build(g, g.input("x", [each[0] if len(set(each)) == 1 else None for each in sizes], used[0].dtype))
        device.check(g.model(*([outputs] if isinstance(outputs, str) else outputs)), [{"x": array} for array in used])


def padded(attributes):
    """`padding` is either the pads or an automatic mode."""
    attributes = dict(attributes)
    padding = attributes.pop("padding")
    return attributes | {"auto_pad" if isinstance(padding, str) else "pads": padding}


@grid(
    kernel_shape=[[3, 3], [2, 4]],
    strides=[None, [2, 2], [3, 1]],
    padding=["SAME_UPPER", "SAME_LOWER", "VALID", [0, 4, 2, 1]],
    group=[1, 4],
)
def test_conv(device, attributes):
    shape = (4, 4 // attributes["group"], *attributes["kernel_shape"])
    check(device, lambda g, x: g.Conv(x, g.weights(*shape), g.weights(4), **padded(attributes)), IMAGES)


@grid(channels=[1, 3, 4], taps=[2, 3, 7], stride=[2, 4], pad=[0, 1, 3])
def test_strided_stem(setting, attributes):
    channels, taps, stride, pad = attributes.values()
    shapes = [(1, channels, 16, 16), (2, channels, 21, 18), (1, channels, 7, 31)]
    check(
        setting,
        lambda g, x: g.Conv(x, g.weights(16, channels, taps, taps), strides=[stride] * 2, pads=[pad] * 4),
        shapes,
    )


@grid(rank=[1, 3], group=[1, 2, 4], stride=[1, 2], op=["Conv", "ConvTranspose"])
def test_convolutions_of_other_ranks(setting, attributes):
    rank, group, stride, op = attributes.values()

    def build(g, x):
        weights = g.weights(4, 4 // group, *[3, 2, 3][:rank])
        return getattr(g, op)(
            x, weights, g.weights(4), group=group, strides=[stride] * rank, pads=[1] * rank + [0] * rank
        )

    check(setting, build, [(2, 4, 9, 4, 5)[: rank + 2], (1, 4, 4, 7, 3)[: rank + 2]])


@grid(
    strides=[[2, 2], [3, 2]],
    dilations=[None, [2, 1]],
    output_padding=[None, [1, 0]],
    padding=["SAME_UPPER", "SAME_LOWER", [0] * 4, [2, 0, 1, 3]],
)
def test_transposed_conv(device, attributes):
    check(
        device,
        lambda g, x: g.ConvTranspose(x, g.weights(4, 3, 4, 3), g.weights(6), group=2, **padded(attributes)),
        IMAGES,
    )


POOLS = {"kernel_shape": [[3, 2]], "strides": [None, [2, 2], [3, 2]], "ceil_mode": [0, 1]}


@grid(**POOLS, pads=[None, [1, 1, 1, 1], [2, 0, 0, 1]], dilations=[None, [1, 2]])
def test_max_pool(device, attributes):
    check(device, lambda g, x: g.MaxPool(g.Sub(x, 9.0), **attributes), IMAGES)


@grid(**POOLS, pads=[None, [1, 1, 1, 1], [2, 0, 0, 1]], count_include_pad=[0, 1])
def test_average_pool(device, attributes):
    check(device, lambda g, x: g.AveragePool(x, **attributes), IMAGES)


@pytest.mark.parametrize(("counts_padding", "wanted"), [(0, [1, 2.5, 4.5]), (1, [0.5, 2.5, 4.5])])
def test_average_pool_with_automatic_padding(device, counts_padding, wanted):
    """With its own answers, since ONNX Runtime 1.24 miscounts automatic padding."""
    g = Graph(19)
    x = g.input("x", (1, 1, "n"))
    pools = [
        g.AveragePool(y, kernel_shape=[2], strides=[2], auto_pad=mode, count_include_pad=counts_padding)
        for y, mode in [(x, "SAME_LOWER"), (g.Slice(x, [-1], [FIRST], [2], [-1]), "SAME_UPPER")]
    ]
    lower, upper = device.load(g.model(*pools)).run(None, {"x": np.float32([[[1, 2, 3, 4, 5]]])})
    assert (lower.tolist(), upper.tolist()) == ([[wanted]], [[wanted[::-1]]])


COORDINATES = ["half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric"]


@grid(mode=["linear", "cubic"], coordinate_transformation_mode=COORDINATES)
@pytest.mark.parametrize(
    "target", [[[1.0, 1.0, 2.0, 0.5]], [[1.0, 1.0, 1.3, 0.7]], ["", [2, 4, 13, 3]]], ids=["even", "odd", "sizes"]
)
def test_resize(device, attributes, target):
    check(device, lambda g, x: g.Resize(x, "", *target, **attributes), [(2, 4, 7, 8), (2, 4, 10, 10)])


@grid(
    nearest_mode=["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"],
    coordinate_transformation_mode=COORDINATES,
)
def test_nearest_resize(device, attributes):
    check(device, lambda g, x: g.Resize(x, "", [1.0, 1.0, 2.0, 0.5], **attributes), IMAGES)


@pytest.mark.parametrize("step", [1, 2, -1, -3, 1000])
def test_slice(device, step):
    bounds = list(itertools.product([0, 2, -1, -4, 9, LAST], [0, 3, -1, -5, 9, FIRST, 2**31 - 2]))
    check(
        device,
        lambda g, x: [g.Slice(x, [start], [end], [-2], [step]) for start, end in bounds],
        [(n, 2) for n in (7, 4, 12, 1)],
    )


@grid(mode=["constant", "edge", "reflect", "wrap"])
def test_pad(device, attributes):
    check(
        device,
        lambda g, x: [
            g.Pad(x, [0, 0, *pads[:2], 0, 0, *pads[2:]], 1.5, **attributes) for pads in ([1, 2, 3, 0], [0, 4, 0, 4])
        ],
        IMAGES,
    )


REDUCTIONS = itertools.product(
    ["Sum", "Mean", "Prod", "Min", "Max", "L1", "L2", "SumSquare"], [np.float32, np.float64, np.int32]
)


@pytest.mark.parametrize(("op", "dtype"), [*REDUCTIONS, ("LogSumExp", np.float32), ("LogSumExp", np.float64)])
def test_reductions(device, op, dtype):
    def build(g, x):
        return [getattr(g, f"Reduce{op}")(x, axes, keepdims=len(axes) % 2) for axes in ([0], [-1], [0, 2], [2, 1])]

    check(device, build, [(2 * normal(*shape)).astype(dtype) for shape in [(3, 2, 5), (1, 7, 2), (4, 1, 1)]])


@grid(axis=[0, -1], largest=[0, 1])
@pytest.mark.parametrize("dtype", [np.float32, np.int64])
def test_ties(device, attributes, dtype):
    def build(g, x):
        positions = (
            op(x, axis=attributes["axis"], select_last_index=attributes["largest"]) for op in (g.ArgMin, g.ArgMax)
        )
        return [*g.TopK(x, [3], outputs=2, **attributes), *positions]

    check(device, build, [normal(*shape).round().astype(dtype) for shape in [(5, 9), (3, 3), (40, 700)]])


@pytest.mark.parametrize("dtype", INTEGERS)
def test_integers_wrap_between_fused_operators(device, dtype):
    limits = np.iinfo(dtype)
    x = np.array(
        [0, 1, 7, 100, limits.max, limits.max - 3, limits.max // 2 + 1, limits.min + 1, limits.min + 50], dtype
    )
    three, hundred = dtype(3), dtype(100)
    g = Graph(18)
    wrapped = [g.Add(g.input("x", ["n"], dtype), hundred), g.Sub("x", hundred), g.Mul("x", three), g.BitwiseNot("x")]
    outputs = [use for y in wrapped for use in (g.Div(y, three), g.Mod(y, three), g.Less(y, three), g.Cast(y, to=11))]
    got = device.load(g.model(*outputs)).run(None, {"x": x})
    for number, y in enumerate([x + hundred, x - hundred, x * three, ~x]):
        expected = [(y - np.fmod(y, three)) // three, y % three, y < three, y.astype(np.float64)]
        for pair in zip(got[4 * number : 4 * number + 4], expected, strict=True):
            np.testing.assert_array_equal(*pair, strict=True)


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64, np.int32, np.int64])
def test_products(device, dtype):
    def build(g, x):
        def other(*shape):
            return g.weights(*shape, scale=2).round().astype(dtype)

        vector = g.MatMul(x, other(5))
        return (
            vector,
            g.MatMul(other(3), x),
            g.MatMul(x, other(2, 1, 5, 7)),
            g.MatMul(other(6, 3), x),
            g.MatMul(vector, other(3)),
        )

    check(device, build, [(2 * normal(batch, 3, 5)).round().astype(dtype) for batch in (4, 1)])


@grid(transA=[0, 1], transB=[0, 1], alpha=[1.0, -0.5], beta=[2.0])
def test_gemm(setting, attributes):
    check(
        setting,
        lambda g, x: [
            g.Gemm(x, g.weights(9, 9), g.weights(*shape), **attributes) for shape in [(), (9,), (9, 1), (9, 9)]
        ],
        [(9, 9)],
    )


@pytest.mark.parametrize(
    "op",
    [
        "Relu",
        "Sigmoid",
        "Tanh",
        "Erf",
        "Softplus",
        "Softsign",
        "Elu",
        "Selu",
        "Gelu",
        "HardSwish",
        "Mish",
        "Sign",
        "Round",
    ],
)
def test_activations_far_from_zero(device, op):
    # One array each, or the largest value would hide the errors of the others.
    check(
        device,
        lambda g, x: getattr(g, op)(x),
        [np.float32([-1, 1, -2.5]) * np.float32(size) for size in (0.01, 1, 30, 200, 1e4)],
        20,
    )


@pytest.mark.parametrize("opset", [7, 9, 11, 12])
def test_older_opsets(device, opset):
    def build(g, x):
        by_attribute = opset < 11
        clipped = g.Clip(x, min=-0.5) if by_attribute else g.Clip(x, -0.5)
        x = g.Pad(clipped, pads=[0, 0, 1, 0] * 2, value=2.0) if by_attribute else g.Pad(clipped, [0, 0, 1, 0] * 2, 2.0)
        x = g.Slice(x, starts=[1], ends=[-1], axes=[3]) if by_attribute else g.Slice(x, [1], [-1], [3])
        left, right = g.Split(x, axis=1, split=[1, 3], outputs=2)
        sums = g.Unsqueeze(g.ReduceSum(right, axes=[1], keepdims=0), axes=[0])
        return (
            g.Squeeze(left, axes=[1]),
            sums,
            g.Softmax(x, axis=2),
            g.LogSoftmax(x),
            g.Dropout(x, ratio=0.3) if opset < 12 else g.Dropout(x),
        )

    check(device, build, IMAGES, opset)


def test_arithmetic_on_sizes(device):
    def build(g, x):
        size = g.Gather(g.Shape(x), 0)
        less = g.Sub(size, 5)
        scaled = g.Cast(g.Floor(g.Mul(g.Cast(size, to=1), 0.7)), to=7)
        steps = g.Range(size, g.Neg(size), -3)
        flags = g.Where(g.And(g.Greater(size, 2), g.Not(g.Equal(size, 8))), less, size)
        return (
            g.Div(less, 2),
            g.Div(less, -2),
            g.Mod(less, 3),
            g.Mod(less, -3),
            g.Abs(less),
            flags,
            steps,
            g.Tile(x, g.Unsqueeze(scaled, [0])),
        )

    check(device, build, [(n,) for n in (7, 1, 2, 4, 8, 10)])


@grid(center_point_box=[0, 1], threshold=[0.0, 0.3], most=[0, 2, 1000])
def test_suppression(device, attributes):
    centred, threshold, most = attributes.values()

    def build(g, x):
        boxes, scores = g.Split(x, [4, 2], axis=2, outputs=2)
        scores = g.Transpose(scores, perm=[0, 2, 1])
        return g.NonMaxSuppression(g.Abs(boxes), scores, [most], [threshold], center_point_box=centred)

    check(device, build, [(2, 30, 6), (1, 1, 6), (3, 200, 6)])


@pytest.mark.parametrize("dtype", [np.int8, np.int64])
def test_right_shift_keeps_the_sign(device, dtype):
    g = Graph()
    model = g.model(g.BitShift(g.input("x", ["n"], dtype), np.array([[2], [64], [-1]], dtype), direction="RIGHT"))
    model.graph.output[0].CopyFrom(value_info(model.graph.output[0].name, [3, "n"], dtype))
    (y,) = device.load(model).run(None, {"x": np.array([-128, -5, 101], dtype)})
    assert y.tolist() == [[-32, -2, 25], [-1, -1, 0], [-1, -1, 0]]


@pytest.mark.parametrize(("groups", "channels", "filters"), [(1, 3, 5), (2, 4, 6), (6, 6, 6), (3, 3, 6)])
@pytest.mark.parametrize("axes", [3, 4])
def test_a_convolution_of_volumes_with_its_epilogue(setting, groups, channels, filters, axes):
    g = Graph()
    x = g.input("x", ["n", channels, "d", *[6] * (axes - 1)])
    w = g.weights(filters, channels // groups, 3, *[2] * (axes - 1), scale=0.3)
    window = {
        "strides": [2] + [1] * (axes - 1),
        "dilations": [2] + [1] * (axes - 1),
        "pads": [2] + [1] * (2 * axes - 1),
    }
    y, other = (g.Conv(x, each, g.weights(filters), group=groups, **window) for each in (w, -w[::-1]))
    feeds = [{"x": normal(n, channels, d, *[6] * (axes - 1))} for n, d in ((2, 9), (1, 2))]
    setting.check(g.model(g.Relu(g.Add(y, g.Tanh(other)))), feeds)


@pytest.mark.parametrize("keys", [[3, 5, 4, 9, -1], [2**63 - 1, 2**63 - 3], [-(2**63), 2 - 2**63], [0, 10**12]])
def test_looking_up_keys_that_are_close_together_or_far_apart(device, keys):
    g = Graph()
    x = g.input("x", ["n"], np.int64)
    y = g.LabelEncoder(x, domain="ai.onnx.ml", keys_int64s=keys, values_int64s=range(len(keys)), default_int64=-7)
    others = [0, 2, 6, 10, 2**32 + 3, 2**63 - 2, 2**63 - 1, -(2**63), 1 - 2**63]
    device.check(g.model(y, opsets={"ai.onnx.ml": 3}), [{"x": np.int64(keys + others)}])


@pytest.mark.parametrize(("kernel", "strides", "dilations"), [([4, 4], [2, 2], [1, 1]), ([3, 5], [2, 3], [1, 2])])
def test_a_depthwise_transposed_convolution(setting, kernel, strides, dilations):
    g = Graph()
    window = {"strides": strides, "dilations": dilations, "pads": [1, 0, 1, 2]}
    y = g.ConvTranspose(g.input("x", ["n", 4, "h", "w"]), g.weights(4, 1, *kernel), g.weights(4), group=4, **window)
    setting.check(g.model(y), [{"x": normal(*shape)} for shape in IMAGES])
