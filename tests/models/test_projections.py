"""Products of a few rows with their norms and gates, and products whose weights stay packed."""

import os
import re

import numpy as np
import onnx
import pytest
from checking import Setting, assert_close, load_oracle
from graphs import Graph, normal

import keelrt

GPU = ("cuda", "fp32")
# One row, part of a group of them, several groups, and more than a GEMV takes.
ROWS = (1, 3, 8, 13, 70)


def packed(g, x, k, n, bits=4, block=32, zero_points=None, bias=False):
    blocks = -(-k // block)
    operands = [
        g.random.integers(0, 256, (n, blocks, block * bits // 8), np.uint8),
        g.weights(n * blocks, scale=3.5 / 2**bits / k**0.5),
        {
            None: "",
            "packed": g.random.integers(0, 256, n * -(-blocks * bits // 8), np.uint8),
            "float": g.weights(n * blocks, mean=2 ** (bits - 1)),
        }[zero_points],
    ]
    operands += ["", g.weights(n)] * bias
    return g.MatMulNBits(x, *operands, K=k, N=n, bits=bits, block_size=block, domain="com.microsoft")


def dense(g, x, k, n, bias=False):
    y = g.MatMul(x, g.weights(k, n, scale=k**-0.5))
    return g.Add(y, g.weights(n)) if bias else y


def rms_norm(g, x, k):
    return g.SimplifiedLayerNormalization(x, g.weights(k, mean=1, scale=0.2), axis=-1, epsilon=1e-5)


def layer_norm(g, x, k):
    return g.LayerNormalization(x, g.weights(k, mean=1, scale=0.2), g.weights(k))


def feed_forward(linear, norm, width=200, hidden=168, bias=False):
    g = Graph()
    x = g.input("x", [1, "rows", width])
    normed = norm(g, x, width)
    gate = linear(g, normed, width, hidden, bias=bias)
    gated = g.Mul(g.Mul(gate, g.Sigmoid(gate)), linear(g, normed, width, hidden, bias=bias))
    return g.model(g.Add(linear(g, gated, hidden, width, bias=bias), x))


def queries_keys_values(linear, width=264):
    g = Graph()
    normed = rms_norm(g, g.input("x", [1, "rows", width]), width)
    return g.model(*(linear(g, normed, width, n, bias=n == 130) for n in (200, 130, 136)))


def feeds(width, rows=ROWS):
    return [{"x": normal(1, count, width)} for count in rows]


@pytest.mark.parametrize(
    ("bits", "block", "zero_points", "k", "n"),
    [
        (4, 32, None, 288, 130),
        (4, 64, "packed", 300, 134),
        (4, 128, "float", 256, 40),
        (4, 16, "packed", 77, 33),
        (8, 32, "packed", 96, 17),
        (8, 128, None, 130, 24),
        (2, 16, None, 112, 19),
        (2, 64, "packed", 192, 32),
    ],
)
def test_packed_weights_of_every_form(every_tier, bits, block, zero_points, k, n):
    g = Graph()
    y = packed(g, g.input("x", [1, "rows", k]), k, n, bits, block, zero_points, bias=True)
    every_tier.check(g.model(g.Relu(y)), feeds(k, (*ROWS, 300)))


def dequantised(g, k, n, kind, block, has_zero_points):
    bits = 4 if kind.endswith("4") else 8
    low = 0 if kind.startswith("U") else -(2 ** (bits - 1))

    def integers(*shape):
        dtype = onnx.helper.tensor_dtype_to_np_dtype(getattr(onnx.TensorProto, kind))
        values = g.random.integers(low, low + 2**bits, shape).astype(dtype)
        g.initializers.append(onnx.numpy_helper.from_array(values, f"q{next(g.numbers)}"))
        return g.initializers[-1].name

    shape = (-(-k // block), n) if block else (n,)
    parameters = [g.weights(*shape, scale=2**-bits), *[integers(*shape)] * has_zero_points]
    return g.DequantizeLinear(integers(k, n), *parameters, axis=0 if block else 1, block_size=block)


@pytest.mark.parametrize(
    ("kind", "block", "has_zero_points"),
    [
        ("INT8", 0, False),
        ("UINT8", 0, True),
        ("INT8", 64, True),
        ("INT4", 32, False),
        ("INT4", 48, True),
        ("UINT4", 32, True),
    ],
)
def test_weights_behind_dequantize_linear_stay_packed(setting, steps, kind, block, has_zero_points):
    g = Graph(opset=21)
    x = g.input("x", [1, "rows", 200])
    model = g.model(g.Max(*(g.MatMul(x, dequantised(g, 200, n, kind, block, has_zero_points)) for n in (40, 40))))
    setting.check(model, feeds(200))
    assert "matmul" not in steps(model, GPU)


@pytest.mark.gpu
@pytest.mark.parametrize(("kind", "block"), [("INT8", 0), ("INT4", 48)])
def test_large_weights_are_packed_in_bands(kind, block):
    g = Graph(opset=21)
    y = g.MatMul(g.input("x", [1, "rows", 2056]), dequantised(g, 2056, 2070, kind, block, True))
    Setting("cuda").check(g.model(y), feeds(2056, (1,)))


def test_a_packed_table_is_shared_with_the_head(setting, dump):
    g = Graph(opset=21)
    table, scales = g.random.integers(0, 256, (300, 32), np.uint8), g.weights(300, 2, scale=0.1)
    table, scales = g.operand(table), g.operand(scales)
    form = {"bits": 4, "block_size": 32, "domain": "com.microsoft"}
    x = g.GatherBlockQuantized(table, g.input("ids", [1, "rows"], np.int64), scales, **form)
    model = g.model(g.MatMulNBits(x, g.Reshape(table, [300, 2, 16]), scales, K=64, N=300, **form))
    setting.check(model, [{"ids": g.random.integers(0, 300, (1, count))} for count in ROWS])
    *_, gathered, multiplied = (
        set(re.findall(r"b\d+", each)) for each in re.findall(r"^ +\((.*?)\)", dump(model, "plan", *GPU), re.MULTILINE)
    )
    assert len(gathered & multiplied) == 3  # the table, its scales and the gathered rows


@pytest.mark.parametrize("linear", [dense, packed])
@pytest.mark.parametrize(("norm", "bias"), [(rms_norm, False), (layer_norm, True)])
def test_a_gated_feed_forward_block(every_tier, linear, norm, bias):
    every_tier.check(feed_forward(linear, norm, bias=bias), feeds(200))


@pytest.mark.parametrize("linear", [dense, packed])
def test_products_of_one_input(every_setting, linear):
    every_setting.check(queries_keys_values(linear), feeds(264))


@pytest.mark.parametrize("linear", [dense, packed])
def test_rows_longer_than_shared_memory(every_tier, linear):
    g = Graph()
    y = linear(g, layer_norm(g, g.input("x", [1, "rows", 9000]), 9000), 9000, 6)
    every_tier.check(g.model(y), feeds(9000, (1, 8)))


@pytest.mark.parametrize("linear", [dense, packed])
def test_huge_and_infinite_rows_leave_the_others_alone(setting, linear):
    g = Graph()
    model = g.model(linear(g, rms_norm(g, g.input("x", [1, "rows", 200]), 200), 200, 168))
    x = normal(1, 5, 200)
    x[0, 1, 7], x[0, 2, 199], x[0, 3] = np.nan, np.inf, 15000 * x[0, 3]
    (got,), (wanted,) = (session.run(None, {"x": x}) for session in (setting.load(model), load_oracle(model)))
    assert np.isnan(got[0, 1:3]).all()
    assert_close(got[0, [0, 3, 4]], wanted[0, [0, 3, 4]], setting.limit)


def test_packed_weights_that_are_inputs(setting):
    g = Graph()
    operands = [g.input("x", [1, "rows", 64]), g.input("w", [24, 2, 16], np.uint8), g.Abs(g.input("s", [48]))]
    y = g.MatMulNBits(*operands, K=64, N=24, bits=4, block_size=32, domain="com.microsoft")
    weights = {"w": g.random.integers(0, 256, (24, 2, 16), np.uint8), "s": normal(48)}
    setting.check(g.model(y), [feed | weights for feed in feeds(64)])


@pytest.mark.gpu
@pytest.mark.skipif(os.environ.get("KEELRT_SIMULATE_GPU") == "1", reason="the simulator runs no kernel of its own")
def test_a_wide_product_is_expanded_in_slices():
    g = Graph()
    y = packed(g, g.input("x", [1, "rows", 1024]), 1024, 33000, bias=True)
    (feed,) = feeds(1024, (700,))
    session = Setting("cuda", "tf32").check(g.model(y), [feed])
    assert any(step.kernel.startswith("expand+") for step in session.profile(feed))


@pytest.mark.gpu
@pytest.mark.skipif(os.environ.get("KEELRT_SIMULATE_GPU") == "1", reason="the simulator runs no kernel of its own")
@pytest.mark.parametrize("precision", ["fp16", "bf16"])
@pytest.mark.parametrize("tier", ["", "mma"])
@pytest.mark.parametrize(("norm", "width", "hidden"), [(rms_norm, 1096, 5608), (layer_norm, 20008, 312)])
def test_dense_matrices_whose_blocks_take_a_whole_multiprocessor(precision, tier, norm, width, hidden):
    model = feed_forward(dense, norm, width, hidden, bias=norm is layer_norm)
    Setting("cuda", precision, tier=tier).check(model, feeds(width, (1, 3, 8)))


@pytest.mark.parametrize("parts", [1, 2])
def test_large_weights_are_laid_out_in_bands(setting, parts):
    g = Graph()
    x = g.input("x", [2, 1100])
    setting.check(g.model(g.Sum(*(g.Abs(dense(g, x, 1100, 1000)) for _ in range(parts)))), [{"x": normal(2, 1100)}])


@pytest.mark.parametrize(("linear", "product"), [(dense, "matmul"), (packed, "packed_matmul")])
def test_a_few_rows_take_one_launch_for_each_input(steps, linear, product):
    down = ["gemv +residual", "matmul +residual"] if linear is dense else ["packed_matmul +residual"]
    up = ["matmul +gate"] if linear is dense else [product, "region"]
    assert steps(feed_forward(linear, rms_norm), GPU) == [
        "gemv +norm +gate +silu",
        *("norm", f"{product} +silu", *up),
        *down,
    ]
    assert steps(queries_keys_values(linear), GPU)[0] == "gemv +norm +bias"


@pytest.mark.gpu
@pytest.mark.parametrize("rows", [6, "rows"])
def test_a_build_times_a_gemv_against_its_body(tmp_path, rows):
    model = feed_forward(dense, rms_norm)
    if rows == 6:
        model.graph.input[0].type.tensor_type.shape.dim[1].dim_value = 6
    options = Setting("cuda").options()
    options.build = keelrt.BuildOptions(profiles=[{"x": [(1, 6, 200)] * 3}], level=1)
    built = keelrt.InferenceSession(model.SerializeToString(), options)
    built.save(tmp_path / "model.plan")
    loaded = keelrt.InferenceSession(tmp_path / "model.plan", Setting("cuda").options())
    (feed,) = feeds(200, [6])
    assert [step.kernel for step in loaded.profile(feed)] == [step.kernel for step in built.profile(feed)]
    assert_close(loaded.run(None, feed)[0], load_oracle(model).run(None, feed)[0], Setting("cuda").limit)
    assert loaded.verify(feed).agrees


def test_a_classifier_head_keeps_its_kernel(steps):
    g = Graph()
    assert "matmul +bias" in steps(g.model(dense(g, g.input("x", [1, 512]), 512, 1000, bias=True)), GPU)
