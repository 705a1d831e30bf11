"""Quantised operators. Integer results are exact; ONNX Runtime's products saturate on AVX2, so NumPy gives those."""

import numpy as np
import onnx
import pytest
from checking import load_oracle
from graphs import Graph, codes, normal
from onnx.reference import ReferenceEvaluator

MICROSOFT = {"domain": "com.microsoft"}


def assert_within_a_step(got, wanted):
    assert (got.dtype, got.shape) == (wanted.dtype, wanted.shape)
    assert np.abs(got.astype(int) - wanted).max() <= 1
    assert np.mean(got == wanted) > 0.9


@pytest.mark.parametrize("depth", [3, 258, 1541])
@pytest.mark.parametrize("weights", [np.int8, np.uint8])
def test_long_sums_of_extreme_values_are_exact(every_setting, depth, weights):
    b = codes(weights, depth, 9)
    b[:, 0], b[:, 1] = np.iinfo(weights).max, np.iinfo(weights).min
    b_zero = codes(weights, 9)
    b_zero[:2] = np.iinfo(weights).min, np.iinfo(weights).max
    g = Graph()
    session = every_setting.load(
        g.model(g.MatMulInteger(g.input("a", ["m", depth], np.uint8), b, g.input("zero", [], np.uint8), b_zero))
    )
    for rows, zero in [(5, 0), (70, 255), (1, 77)]:
        a = codes(np.uint8, rows, depth)
        a[0] = 255 - zero
        (got,) = session.run(None, {"a": a, "zero": np.array(zero, np.uint8)})
        np.testing.assert_array_equal(got, (a.astype(int) - zero) @ (b.astype(int) - b_zero))


@pytest.mark.parametrize("group", [1, 4])
def test_convolutions(device, group):
    g = Graph(19)
    x, w = g.input("x", [2, 4, 9, 7], np.uint8), codes(np.int8, 8, 4 // group, 3, 3)
    window = {"group": group, "pads": [1, 0, 1, 2], "strides": [2, 1]}
    sums = g.ConvInteger(x, w, np.uint8(120), **window)
    requantised = g.QLinearConv(
        x, 0.02, np.uint8(120), w, 0.01, np.int8(0), 0.2, np.uint8(100), codes(np.int8, 8).astype(np.int32), **window
    )
    model, feed = g.model(sums, requantised), {"x": codes(np.uint8, 2, 4, 9, 7)}
    got, wanted = device.load(model).run(None, feed), ReferenceEvaluator(model).run(None, feed)
    np.testing.assert_array_equal(got[0], wanted[0])
    assert_within_a_step(got[1], wanted[1])


GIVEN, RESULT = (0.05, np.uint8(110)), (0.04, np.uint8(90))
ELEMENTWISE = {
    "add": lambda g, x: g.QLinearAdd(x, *GIVEN, codes(np.uint8, 5), *RESULT, *GIVEN, **MICROSOFT),
    "mul": lambda g, x: g.QLinearMul(x, *GIVEN, codes(np.uint8, 5), *RESULT, 0.3, np.uint8(128), **MICROSOFT),
    "sigmoid": lambda g, x: g.QLinearSigmoid(x, *GIVEN, 1 / 256, np.uint8(0), **MICROSOFT),
    "leaky_relu": lambda g, x: g.QLinearLeakyRelu(x, *GIVEN, *RESULT, alpha=0.3, **MICROSOFT),
    "softmax": lambda g, x: g.QLinearSoftmax(x, *GIVEN, 1 / 256, np.uint8(0), axis=1, opset=17, **MICROSOFT),
    "pool": lambda g, x: g.QLinearAveragePool(x, *GIVEN, 0.047, np.uint8(90), kernel_shape=[3, 3], **MICROSOFT),
    "global_pool": lambda g, x: g.QLinearGlobalAveragePool(x, *GIVEN, *RESULT, channels_last=1, **MICROSOFT),
    "concat": lambda g, x: g.QLinearConcat(0.047, np.uint8(90), x, *GIVEN, x, *RESULT, axis=1, **MICROSOFT),
    "where": lambda g, x: g.QLinearWhere(normal(5) > 0, x, *GIVEN, x, *RESULT, 0.047, np.uint8(90), **MICROSOFT),
    "gemm": lambda g, x: g.QGemm(
        g.Flatten(x),
        *GIVEN,
        codes(np.uint8, 6, 120),
        0.01,
        np.uint8(128),
        np.int32(range(6)),
        0.7,
        np.uint8(128),
        transB=1,
        **MICROSOFT,
    ),
}


@pytest.mark.parametrize("name", ELEMENTWISE)
def test_qlinear_operator(device, name):
    g = Graph()
    model = g.model(ELEMENTWISE[name](g, g.input("x", ["n", 4, 6, 5], np.uint8)))
    feed = {"x": codes(np.uint8, 3, 4, 6, 5)}
    assert_within_a_step(device.load(model).run(None, feed)[0], load_oracle(model).run(None, feed)[0])


def test_products_that_give_floats(device):
    g = Graph()
    b = codes(np.uint8, 40, 6), np.abs(g.weights(6, scale=0.01)), np.uint8([128] * 6)
    dynamic = g.DynamicQuantizeMatMul(g.input("x", ["n", 40]), *b, g.weights(6), **MICROSOFT)
    a, scale, zero = g.DynamicQuantizeLinear("x", outputs=3)
    device.check(
        g.model(dynamic, g.MatMulIntegerToFloat(a, b[0], scale, b[1], zero, b[2], **MICROSOFT)), [{"x": normal(7, 40)}]
    )


@pytest.mark.parametrize("has_zero_points", [False, True])
@pytest.mark.parametrize(("bits", "depth"), [(4, 64), (4, 88), (8, 64)])
def test_matmul_n_bits(setting, bits, depth, has_zero_points):
    width, block = 12, 32
    blocks = -(-depth // block)
    g = Graph()
    zero_points = [codes(np.uint8, width * -(-blocks * bits // 8))] * has_zero_points
    packed, scales = codes(np.uint8, width, blocks, block * bits // 8), g.weights(width * blocks, scale=0.1)
    y = g.MatMulNBits(
        g.input("x", [2, "n", depth]),
        packed,
        scales,
        *zero_points,
        K=depth,
        N=width,
        bits=bits,
        block_size=block,
        **MICROSOFT,
    )
    setting.check(g.model(y), [{"x": normal(2, n, depth)} for n in (5, 1)])


def test_packed_initializers_of_odd_length(device):
    model = onnx.parser.parse_model(
        '<ir_version: 10, opset_import: ["" : 21]> g (float s) => (float[5] y) { y = DequantizeLinear(w, s) }'
    )
    model.graph.initializer.append(
        onnx.helper.make_tensor("w", onnx.TensorProto.INT4, [5], bytes([0x78, 0x0F, 0x03]), raw=True)
    )
    np.testing.assert_array_equal(device.load(model).run(None, {"s": np.array(2, np.float32)})[0], [-16, 14, -2, 0, 6])
