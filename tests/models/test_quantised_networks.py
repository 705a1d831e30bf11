"""Whole quantised networks: which kernels they become, and that nothing is lost by it."""

import networks
import numpy as np
import onnx
import pytest
from checking import Setting, load_oracle
from graphs import Graph, codes, normal
from networks import conv, linear
from onnx.reference import ReferenceEvaluator
from onnxruntime import quantization
from onnxruntime.quantization import QuantFormat, QuantType

FEEDS = networks.images((2, 24, 20), (1, 17, 33))


class Calibration(quantization.CalibrationDataReader):
    def __init__(self):
        self.feeds = iter(FEEDS)

    def get_next(self):
        return next(self.feeds, None)


def network():
    """Eight products: a stem, a residual block, an inverted one, and a classifier."""
    g = Graph()
    x = g.Relu(conv(g, g.input("image", ("batch", 3, "height", "width")), 3, 16, 5, strides=[2, 2]))
    x = g.MaxPool(x, kernel_shape=[3, 3], strides=[2, 2], pads=[1, 1, 1, 1])
    x = g.Relu(g.Add(conv(g, g.Relu(conv(g, x, 16, 24)), 24, 32), conv(g, x, 16, 32, 1)))
    x = g.Add(x, conv(g, g.Clip(conv(g, conv(g, x, 32, 48, 1), 48, 48, group=48), 0.0, 6.0), 48, 32, 1))
    return g.model(linear(g, g.Flatten(g.GlobalAveragePool(x)), 32, 100))


def static(form, activations, weights=QuantType.QInt8, **options):
    return lambda source, result: quantization.quantize_static(
        source, result, Calibration(), quant_format=form, activation_type=activations, weight_type=weights, **options
    )


FORMS = {
    "qdq": static(QuantFormat.QDQ, QuantType.QUInt8, per_channel=True),
    "qdq_signed": static(QuantFormat.QDQ, QuantType.QInt8),
    "qdq_unsigned_weights": static(QuantFormat.QDQ, QuantType.QUInt8, QuantType.QUInt8),
    "qdq_trained": static(
        QuantFormat.QDQ, QuantType.QInt8, extra_options={"ActivationSymmetric": True, "AddQDQPairToWeight": True}
    ),
    "operators": static(QuantFormat.QOperator, QuantType.QUInt8, QuantType.QUInt8),
    "dynamic": lambda source, result: quantization.quantize_dynamic(source, result, weight_type=QuantType.QUInt8),
}


@pytest.fixture(scope="module", params=FORMS)
def quantised(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp(request.param)
    onnx.save(network(), folder / "float.onnx")
    FORMS[request.param](folder / "float.onnx", folder / f"{request.param}.onnx")
    return folder / f"{request.param}.onnx"


def test_the_error_is_that_of_quantising(device, quantised):
    """These forms have no products of uint8 by int8 in ONNX Runtime, which would saturate on AVX2."""
    engines = device.load(quantised), load_oracle(quantised), load_oracle(network())
    ours, theirs, exact = (np.concatenate([each.run(None, feed)[0] for feed in FEEDS]) for each in engines)
    assert np.linalg.norm(ours - exact) <= 1.2 * np.linalg.norm(theirs - exact)
    assert np.linalg.norm(ours - theirs) <= 0.5 * np.linalg.norm(theirs - exact)


def test_every_product_is_an_integer_one(quantised):
    kernels = [step.kernel for step in Setting("cpu").load(quantised).profile(FEEDS[0])]
    assert sum(kernel.startswith("int8") for kernel in kernels) == 8
    if quantised.stem in ("qdq", "qdq_unsigned_weights", "operators"):
        # Between the first and the last convolution there is only the max pool.
        assert [kernel.split()[0] for kernel in kernels[1:9]] == ["int8", "reduce", *["int8"] * 6]


def dequantised(g, x, scale=0.02, zero=100, **attributes):
    return g.DequantizeLinear(x, scale, np.uint8(zero), **attributes)


def requantised(g, x, scale=0.03, zero=120):
    return dequantised(g, g.QuantizeLinear(x, scale, np.uint8(zero)), scale, zero)


def product(g, x, axis=1):
    """Of 12 channels by 12, with a scale for each along `axis` of the weights."""
    scales = np.linspace(0.002, 0.004, 12, dtype=np.float32)
    return g.MatMul(x, g.DequantizeLinear(codes(np.int8, 12, 12), scales, np.zeros(12, np.int8), axis=axis))


# Each is near to a pattern that is fused, and differs in a way that changes the answer.
NEAR_MISSES = {
    "scales_along_the_sum": lambda g, q: [product(g, dequantised(g, q), axis=0)],
    "input_scales_by_channel": lambda g, q: [
        product(g, dequantised(g, q, np.linspace(0.01, 0.03, 12, dtype=np.float32), range(12), axis=-1))
    ],
    "another_grid_back": lambda g, q: [
        g.Add(dequantised(g, g.QuantizeLinear(product(g, dequantised(g, q)), 0.03, np.uint8(9))), dequantised(g, q))
    ],
    "rounded_twice": lambda g, q: [g.Tanh(requantised(g, g.Sigmoid(requantised(g, product(g, dequantised(g, q))))))],
    "bias_after_rounding": lambda g, q: [g.Add(requantised(g, product(g, dequantised(g, q)), 0.5), g.weights(12))],
    "scale_after_residual": lambda g, q: [g.Mul(g.Add(product(g, dequantised(g, q)), dequantised(g, q)), 3.0)],
    "residual_after_activation": lambda g, q: [g.Add(g.Relu(product(g, dequantised(g, q))), dequantised(g, q))],
    "divided_by_the_product": lambda g, q: [g.Div(2.0, g.Add(product(g, dequantised(g, q)), 50.0))],
    "used_before_rounding": lambda g, q: [y := product(g, dequantised(g, q)), requantised(g, y, 0.5)],
    "pooled_onto_another_grid": lambda g, q: [requantised(g, g.MaxPool(dequantised(g, q), kernel_shape=[3]), 0.013, 7)],
    "joined_from_two_grids": lambda g, q: [
        requantised(g, g.Concat(dequantised(g, q), dequantised(g, q, 0.013, 7), axis=1), 0.013, 7)
    ],
    "padded_with_a_real": lambda g, q: [requantised(g, g.Pad(dequantised(g, q), [0, 1, 0, 0, 2, 0], 0.5), 0.02, 100)],
}


@pytest.mark.parametrize("name", NEAR_MISSES)
def test_near_misses(device, name):
    g = Graph(19)
    model = g.model(*NEAR_MISSES[name](g, g.input("q", ["n", 9, 12], np.uint8)))
    feed = {"q": codes(np.uint8, 3, 9, 12)}
    for got, wanted in zip(device.load(model).run(None, feed), ReferenceEvaluator(model).run(None, feed), strict=True):
        assert np.mean(np.isclose(got, wanted, rtol=1e-4, atol=1e-5)) > 0.99  # the rest lie on ties


def test_packed_weights_take_their_epilogue():
    g = Graph()
    x = g.input("x", ["n", 64])
    weights = codes(np.uint8, 64, 2, 16), g.weights(128, scale=0.05)
    y = g.MatMulNBits(x, *weights, K=64, N=64, bits=4, block_size=32, domain="com.microsoft")
    model = g.model(g.Relu(g.Add(g.Add(g.Mul(y, g.weights(64)), g.weights(64)), x)))
    feeds = [{"x": normal(rows, 64)} for rows in (1, 40)]
    session = Setting("cpu").check(model, feeds)
    assert [step.kernel for feed in feeds for step in session.profile(feed)] == [
        "int4 gemv 1x64x64",
        "int4 gemm 40x64x64",
    ]


def int8_projection(g, x, depth, width, bits=4, block=32, zero_points=False):
    blocks = -(-depth // block)
    rng = g.random
    weights = rng.integers(0, 256, (width, blocks, block * bits // 8), np.uint8)
    scales = rng.normal(0, 2.0**-bits / 4, width * blocks).astype(np.float32)
    centres = [rng.integers(0, 256, width * -(-blocks * bits // 8), np.uint8)] * zero_points
    sizes = {"K": depth, "N": width, "bits": bits, "block_size": block}
    return g.MatMulNBits(x, weights, scales, *centres, **sizes, accuracy_level=4, domain="com.microsoft")


@pytest.mark.parametrize(("bits", "block", "zero_points"), [(4, 32, False), (4, 128, True), (8, 64, True)])
def test_projections_of_one_input_share_a_step_in_int8(bits, block, zero_points):
    g = Graph()
    x, y = g.input("x", [2, "n", 88]), g.input("y", [2, "n", 88])
    gate, up, query, key, other = (
        int8_projection(g, source, 88, width, bits, block, zero_points)
        for source, width in [(x, 40), (x, 40), (y, 88), (y, 7), (y, 88)]
    )
    model = g.model(g.Mul(up, g.Mul(gate, g.Sigmoid(gate))), query, g.Add(key, g.weights(7)), g.Add(other, x))
    feeds = [{"x": normal(2, rows, 88), "y": normal(2, rows, 88)[::-1].copy()} for rows in (1, 21)]
    session = Setting("cpu").check(model, feeds)
    kernels = {step.kernel.removeprefix(f"int{bits} x int8 gemm ") for step in session.profile(feeds[0])}
    assert kernels == {"2x80x88 gated", "2x95x88", "2x88x88"}
    assert session.verify(feeds[1]).agrees


@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
def test_a_value_that_is_not_finite_stays_in_its_row_in_int8(value):
    g = Graph()
    session = Setting("cpu").load(g.model(int8_projection(g, g.input("x", [11, 70]), 70, 19)))
    x = normal(11, 70).copy()
    x[5], x[6] = 0, 1e-39
    (clean,) = session.run(None, {"x": x})
    x[3, 69] = value
    (got,) = session.run(None, {"x": x})
    assert np.isnan(got[3]).all()
    assert np.abs(got[5:7]).max() < 1e-36
    np.testing.assert_array_equal(np.delete(got, 3, 0), np.delete(clean, 3, 0))


def test_packed_weights_in_scattered_groups(device):
    g = Graph()
    groups = np.random.default_rng(0).permutation(np.arange(64, dtype=np.int32) // 16)
    packed, scales = codes(np.uint8, 6, 4, 8), g.weights(6, 4)
    y = g.MatMulNBits(
        g.input("x", [3, 64]), packed, scales, "", groups, K=64, N=6, block_size=16, domain="com.microsoft"
    )
    fields = np.stack([packed & 15, packed >> 4], -1).reshape(6, 64).astype(np.float32)
    (got,) = device.load(g.model(y)).run(None, {"x": normal(3, 64)})
    np.testing.assert_allclose(got, normal(3, 64) @ ((fields - 8) * scales[:, groups]).T, rtol=1e-4, atol=1e-4)
