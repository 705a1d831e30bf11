"""What opsets 23 to 29 added, at the sizes and in the forms that the node tests leave out, against ONNX's reference."""

import ml_dtypes
import numpy as np
import pytest
from checking import assert_close
from graphs import Graph, codes, normal
from onnx import TensorProto, helper, numpy_helper
from onnx.reference import ReferenceEvaluator
from onnx.reference.ops.op_dequantize_packed import GGUF_BLOCK_SIZES, GGUF_FORMATS

import keelrt

pytestmark = pytest.mark.filterwarnings("ignore::keelrt.Notice")


def check(device, build, *feeds):
    """Every axis whose size differs between the feeds is dynamic."""
    g = Graph(29)
    for i, first in enumerate(feeds[0]):
        sizes = zip(*(feed[i].shape for feed in feeds), strict=True)
        g.input(f"x{i}", [each[0] if len(set(each)) == 1 else None for each in sizes], first.dtype)
    names = [value.name for value in g.inputs]
    outputs = build(g, *names)
    model = g.model(*([outputs] if isinstance(outputs, str) else outputs))
    session, reference = device.load(model), ReferenceEvaluator(model)
    for feed in feeds:
        feed = dict(zip(names, feed, strict=True))
        with np.errstate(all="ignore"):
            assert_close(session.run(None, feed), reference.run(None, feed))


# These index lattices of thousands of points, which KeelRT does not carry.
LATTICES = ("gguf:iq1", "gguf:iq2", "gguf:iq3")


@pytest.mark.parametrize("name", [name for name in GGUF_FORMATS if not name.startswith(LATTICES)])
def test_gguf_blocks_of_random_bytes(device, name):
    elements, size = GGUF_BLOCK_SIZES[GGUF_FORMATS[name]]
    g = Graph(29)
    feed = {g.input("x", [100 * size], np.uint8): codes(np.uint8, 100 * size)}
    model = g.model(g.DequantizePacked("x", format=name, shape=[50, 2 * elements]))
    with np.errstate(all="ignore"):
        (wanted,) = ReferenceEvaluator(model).run(None, feed)
    np.testing.assert_allclose(device.load(model).run(None, feed)[0], wanted, rtol=1e-6, atol=1e-35)


@pytest.mark.parametrize(
    ("attributes", "message"),
    [
        ({"format": "gguf:iq2_xs", "shape": [256]}, 'the format "gguf:iq2_xs" is not supported'),
        ({"format": "gguf:q4_0", "shape": [2, 16]}, "does not end in a multiple of the 32"),
        ({"format": "gguf:q4_0", "shape": [64]}, "has shape 18, but needs 36"),
    ],
)
def test_gguf_blocks_that_cannot_be_read(device, attributes, message):
    g = Graph(29)
    with pytest.raises((keelrt.Unsupported, keelrt.InvalidModel), match=message):
        device.load(g.model(g.DequantizePacked(g.input("x", [18], np.uint8), **attributes)))


@pytest.mark.parametrize("storage", [TensorProto.UINT8, TensorProto.UINT32])
@pytest.mark.parametrize(("radix", "group"), [(2, 1), (128, 1), (3, 5), (3, 39), (2, 62), (255, 7), (5, 3)])
def test_packing_and_unpacking(device, storage, radix, group):
    form = {"radix": radix, "group_size": group, "axis": 0}

    def build(g, x):
        words = g.Pack(x, output_type=storage, **form)
        return words, g.Unpack(words, g.Gather(g.Shape(x), 0), **form)

    check(device, build, *([codes(np.uint8, n, 2) % radix] for n in (131, 1, 0)))


def test_cumulative_log_sum_exp(device):
    wild = 300 * normal(2, 70)
    wild[0, :3], wild[0, 60], wild[1, 20], wild[1, 50] = -np.inf, np.inf, -np.inf, np.nan
    check(device, lambda g, x: g.LogCumSumExp(x, axis=1), [wild], *([normal(2, n)] for n in (1, 2, 64, 65, 0)))


@pytest.mark.parametrize("rule", ["linear", "gated", "delta", "gated_delta"])
@pytest.mark.parametrize(("queries", "values"), [(4, 0), (2, 6)])
def test_linear_attention(device, rule, queries, values):
    heads = values or 2

    def build(g, q, k, v, state, decay, beta):
        gates = decay if "gated" in rule else "", beta if "delta" in rule else ""
        counts = {"q_num_heads": queries, "kv_num_heads": 2, "v_num_heads": values}
        return g.LinearAttention(q, k, v, state, *gates, outputs=3, update_rule=rule, **counts)

    def feed(n):
        q, k, v, state = normal(2, n, queries * 4), normal(2, n, 8) / 3, normal(2, n, heads * 3), normal(2, heads, 4, 3)
        return q, k, v, state, -abs(normal(2, n, heads * 4)), abs(normal(2, n, heads)) / 2

    check(device, build, feed(19), feed(1), feed(0))


@pytest.mark.parametrize("poison", [np.nan, np.inf, 3e38])
@pytest.mark.parametrize("operand", range(1, 5))
def test_linear_attention_keeps_a_bad_token_from_the_earlier_ones(device, operand, poison):
    g = Graph(29)
    clean = {"q": normal(2, 40, 8), "k": normal(2, 40, 8) / 3, "v": normal(2, 40, 6)}
    clean |= {"decay": -abs(normal(2, 40, 2)), "beta": abs(normal(2, 40, 2)) / 2}
    q, k, v, decay, beta = (g.input(name, ["batch", "tokens", x.shape[2]]) for name, x in clean.items())
    y, _ = g.LinearAttention(
        q, k, v, "", decay, beta, outputs=2, update_rule="gated_delta", q_num_heads=2, kv_num_heads=2
    )
    session = device.load(g.model(y))
    spoiled = {name: x.copy() for name, x in clean.items()}
    list(spoiled.values())[operand][0, 20] = poison
    (wanted,), (got,) = session.run(None, clean), session.run(None, spoiled)
    np.testing.assert_allclose(got[0, :20], wanted[0, :20], atol=1e-4)
    np.testing.assert_allclose(got[1], wanted[1], atol=1e-4)


def test_causal_convolution_in_chunks_shorter_than_its_state(device):
    def build(g, x, state):
        return g.CausalConvWithState(x, normal(3, 1, 4), normal(3), state, outputs=2, dilation=2, activation="silu")

    check(device, build, *([normal(2, 3, n), normal(2, 3, 6)] for n in (9, 1, 0)))


def test_grouped_product(device):
    def build(g, x, groups):
        return g.GroupedMatMul(x, normal(5, 40, 7), groups, normal(5, 7))

    check(device, build, *([normal(n, 40), codes(np.int32, n, 2) % 5] for n in (6, 1)))


@pytest.mark.parametrize("rows", [1, 50])
def test_a_group_that_does_not_exist_is_an_error(device, rows):
    g, x, w = Graph(29), normal(rows, 40), normal(5, 40, 7)
    y = g.GroupedMatMul(g.input("x", ["rows", 40]), w, g.input("groups", ["rows", 1], np.int64), normal(5, 7) * 0)
    session = device.load(g.model(y))
    for group in (5, -6, 2**40, -(2**40)):
        with pytest.raises(keelrt.InvalidArgument, match=r"GroupedMatMul.*out of range"):
            session.run(None, {"x": x, "groups": np.full((rows, 1), group)})
    assert_close(session.run(None, {"x": x, "groups": np.full((rows, 1), 4)})[0][:, 0], x @ w[4])


@pytest.mark.parametrize("shape", [(5,), (2, 5, 3), (2, 1, 5, 3)])
def test_gemm_of_any_rank(device, shape):
    check(device, lambda g, a: g.Gemm(a, normal(4, 5), normal(4), transA=1, transB=1, alpha=0.5), [normal(*shape)])


@pytest.mark.parametrize("data", [codes(np.int8, 3, 2), codes(np.int32, 3, 2), np.full((3, 2), 3e38, np.float32)])
def test_the_mean_of_a_scatter_does_not_overflow(device, data):
    g = Graph(29)
    y = g.ScatterND(g.input("x", [3, 2], data.dtype), np.int32([[0], [0], [-1]]), "x", reduction="mean")
    wide = data.astype(np.float64)
    wanted = np.stack([(2 * wide[0] + wide[1]) / 3, wide[1], wide[2]])
    assert_close(device.load(g.model(y)).run(None, {"x": data})[0], np.floor(wanted).astype(data.dtype))


@pytest.mark.parametrize("dtype", [ml_dtypes.float6_e2m3fn, ml_dtypes.float6_e3m2fn])
def test_float6(device, dtype):
    number = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    every = np.arange(64, dtype=np.uint8).view(dtype)[1:]
    x = np.float32([*np.arange(-30, 30, 1 / 64), np.inf, -np.inf])
    g = Graph(28)
    g.initializers += [numpy_helper.from_array(every, "raw"), helper.make_tensor("listed", number, [63], every)]
    encoded = g.Cast(g.input("x", ["n"]), to=number)
    outputs = encoded, *(g.Cast(each, to=TensorProto.FLOAT) for each in (encoded, "raw", "listed"))
    got = device.load(g.model(*outputs)).run(None, {"x": x})
    assert got[0].dtype == dtype
    for y, wanted in zip(got, [x.astype(dtype)] * 2 + [every] * 2, strict=True):
        np.testing.assert_array_equal(y.astype(np.float32), wanted.astype(np.float32))


@pytest.mark.parametrize("precision", [0, TensorProto.FLOAT16])
def test_the_precision_of_quantising(device, precision):
    def build(g, x):
        return g.QuantizeLinear(x, 0.0012345, np.int16(0), **({"precision": precision} if precision else {}))

    check(device, build, [(normal(500) * 4).astype(np.float16)])


def test_a_written_out_log_softmax_with_ties_and_hidden_classes(device):
    def build(g, x):
        shifted = g.Sub(x, g.ReduceMax(x, [1]))
        return g.Sub(shifted, g.Log(g.ReduceSum(g.Exp(shifted), [1]))), g.LogSoftmax(x)

    check(device, build, [np.float32([[1, 1, 0], [2, 2, 2], [-np.inf, 3, 1], [np.nan, 0, 0], [-np.inf] * 3])])


def test_log_softmax_is_a_kernel_for_long_rows_and_else_two_reductions(steps, dump):
    def model(length):
        g = Graph()
        return g.model(g.LogSoftmax(g.input("x", [64, length])))

    assert steps(model(1000), ("cpu", "fp32")) == ["log_softmax"]
    assert dump(model(100), "plan", "cpu", "fp32").count("reducing") == 2
