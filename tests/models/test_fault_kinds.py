"""The whole kind of each case in known_faults.json, against NumPy, since ONNX Runtime has several of these faults.

test_near_misses.py has the rewrites under broadcasting, and test_quantised.py the sums of 8-bit products.
"""

import itertools

import numpy as np
import pytest
from checking import assert_close
from graphs import Graph, normal
from onnx import helper

import keelrt


def check(device, feed, cases, opset=19, floor=1e-6):
    """Each case maps a label to `(build, wanted)`, where `build(g, *operands)` gives one output.

    They run with fixed sizes, with dynamic ones, and with constant operands, which the compiler folds.
    """
    for form in ("fixed", "dynamic", "constant"):
        g = Graph(opset)
        operands = [
            g.operand(x)
            if form == "constant"
            else g.input(name, x.shape if form == "fixed" else [None] * x.ndim, x.dtype)
            for name, x in feed.items()
        ]
        model = g.model(*(build(g, *operands) for build, _ in cases.values()))
        outputs = device.load(model).run(None, {} if form == "constant" else feed)
        for got, (label, (_, wanted)) in zip(outputs, cases.items(), strict=True):
            limit = 2e-3 if got.dtype == np.float16 else device.limit
            assert_close(got, np.asarray(wanted), limit, floor, f"{label}, {form}")


def onnx_type(dtype):
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


@pytest.mark.parametrize("rank", [2, 3, 4])
def test_every_transpose_around_a_product(device, rank):
    a, b, bias = normal(*[4] * rank), normal(*[4] * rank, seed=1), normal(4)
    cases = {}
    for p in itertools.permutations(range(rank)):
        cases[p, "left"] = (
            lambda g, a, b, p=p: g.Add(g.MatMul(g.Transpose(a, perm=p), b), bias),
            a.transpose(p) @ b + bias,
        )
        cases[p, "right"] = (lambda g, a, b, p=p: g.MatMul(a, g.Transpose(b, perm=p)), a @ b.transpose(p))
        cases[p, "after"] = (
            lambda g, a, b, p=p: g.Add(g.Transpose(g.MatMul(a, b), perm=p), bias),
            (a @ b).transpose(p) + bias,
        )
    check(device, {"a": a, "b": b}, cases)


def windows(x, taps, stride, dilation, pads, ceil_mode):
    """For each position, the elements of x in its window, and how many taps lie within the padded axis."""
    room = len(x) + sum(pads) - (taps - 1) * dilation - 1
    count = (-(-room // stride) if ceil_mode else room // stride) + 1
    if room < 0:
        return []
    # No window starts in the padding at the end.
    starts = [start for start in range(-pads[0], count * stride - pads[0], stride) if start < len(x)]
    places = [start + dilation * np.arange(taps) for start in starts]
    return [(x[at[(at >= 0) & (at < len(x))]], np.sum(at < len(x) + pads[1])) for at in places]


POOLS = {
    "max": ("MaxPool", {}, lambda inside, taps: inside.max()),
    "average": ("AveragePool", {}, lambda inside, taps: inside.mean()),
    "average_with_padding": ("AveragePool", {"count_include_pad": 1}, lambda inside, taps: inside.sum() / taps),
    "l2": ("LpPool", {}, lambda inside, taps: np.linalg.norm(inside)),
}


def pooling(pool, x, *window, before=lambda g, x: x):
    """A case, or None if a window would be empty."""
    op, attributes, combine = POOLS[pool]
    taps, stride, dilation, pads, ceil_mode = window
    attributes = attributes | {"kernel_shape": [taps], "strides": [stride], "dilations": [dilation], "pads": pads}
    found = windows(x, *window)
    if not found or not all(len(inside) for inside, _ in found):
        return None
    wanted = np.float32([[[combine(*each) for each in found]]])
    return lambda g, x: getattr(g, op)(before(g, x), ceil_mode=ceil_mode, **attributes), wanted


@pytest.mark.parametrize("pool", POOLS)
@pytest.mark.parametrize("length", [1, 5, 6])
def test_every_corner_of_a_window(device, pool, length):
    x = -1 - abs(normal(length))
    forms = itertools.product([2, 3], [1, 2, 3], [1, 2], [(0, 0), (0, 1), (1, 0), (1, 1)], [0, 1])
    cases = {form: case for form in forms if (case := pooling(pool, x, *form))}
    check(device, {"x": x[None, None]}, cases, opset=22)


@pytest.mark.parametrize("pool", POOLS)
def test_a_pad_is_not_the_padding_of_a_pool(device, pool):
    x = -1 - abs(normal(7))
    cases = {}
    for fill, own in itertools.product([0.0, -0.5, "edge", "reflect", "wrap"], [(0, 0), (1, 1)]):
        mode, value = (fill, []) if isinstance(fill, str) else ("constant", [fill])
        padded = np.pad(x, (2, 1), mode, **({"constant_values": fill} if value else {}))

        def pad(g, x, mode=mode, value=value):
            return g.Pad(x, [0, 0, 2, 0, 0, 1], *value, mode=mode)

        cases[fill, own] = pooling(pool, padded, 3, 2, 1, own, 1, before=pad)
    check(device, {"x": x[None, None]}, cases, opset=22)


TYPES = [bool, np.int8, np.uint8, np.int16, np.int32, np.int64, np.float16, np.float32, np.float64]


@pytest.mark.parametrize(
    "x",
    [np.float32([-0.2, 0, 1e-9, 0.6, 1.0009, 2.5, 126.99]), np.int64([0, 1, -1, 256, 257, -129, 2049, 32768, -40001])],
    ids=["floats", "integers"],
)
def test_every_chain_of_two_casts(device, x):
    def is_defined(values, to):
        """ONNX leaves open what a float becomes outside an integer type's range."""
        return values.dtype.kind != "f" or np.dtype(to).kind not in "iu" or float(abs(values).max()) <= np.iinfo(to).max

    cases = {
        (first, second): (
            lambda g, x, first=first, second=second: g.Cast(g.Cast(x, to=onnx_type(first)), to=onnx_type(second)),
            x.astype(first).astype(second),
        )
        for first, second in itertools.product(TYPES, TYPES)
        if is_defined(x.astype(first), second)
    }
    # Compared again as bytes, since a missed rounding to float16 is within any tolerance.
    cases["rounding"] = (
        lambda g, x: g.Equal(g.Cast(g.Cast(x, to=onnx_type(np.float16)), to=1), g.Cast(x, to=1)),
        np.float32(np.float16(x)) == np.float32(x),
    )
    check(device, {"x": x}, cases)


def test_integers_keep_64_bits(device):
    # Neighbours that neither 32 bits nor a float64 can tell apart.
    x = np.int64([2**53 + 1, 2**53, -(2**53) - 1, 2**32 + 5, -(2**32) - 5, 2**31, 5, 2**60 + 3])
    y = np.int64([2**53, 2**53 + 1, -(2**53), 5, 3, -(2**31), 2**32 + 5, 2**33])
    quotients = np.sign(x) * np.sign(y) * (abs(x) // abs(y))
    binary = {"Add": x + y, "Sub": x - y, "Mul": x * y, "Div": quotients, "Mod": x % y, "BitwiseXor": x ^ y}
    binary |= {"Min": np.minimum(x, y), "Max": np.maximum(x, y), "Equal": x == y, "Less": x < y, "Greater": x > y}
    unary = {"Abs": abs(x), "Neg": -x, "Sign": np.sign(x), "Relu": np.maximum(x, 0), "ReduceSum": [x.sum()]}
    unary |= {"ReduceMax": [x.max()], "ReduceMin": [x.min()], "ReduceL1": [abs(x).sum()], "ReduceProd": [x.prod()]}
    cases = {op: (lambda g, x, y, op=op: getattr(g, op)(x, y), wanted) for op, wanted in binary.items()}
    cases |= {op: (lambda g, x, y, op=op: getattr(g, op)(x), wanted) for op, wanted in unary.items()}
    cases |= {
        "Clip": (lambda g, x, y: g.Clip(x, -100, 2**53), np.clip(x, -100, 2**53)),
        "ArgMax": (lambda g, x, y: g.ArgMax(y), [1]),
        "TopK": (lambda g, x, y: g.TopK(y, [3], outputs=2)[0], np.sort(y)[:-4:-1]),
        "CumSum": (lambda g, x, y: g.CumSum(x, 0), x.cumsum()),
        "MatMul": (lambda g, x, y: g.MatMul(x, y), x @ y),
        "Pow": (lambda g, x, y: g.Pow(x, 5), x**5),
        "Where": (lambda g, x, y: g.Where(g.Less(x, y), x, 2**53 + 3), np.where(x < y, x, 2**53 + 3)),
        "Pad": (lambda g, x, y: g.Pad(x, [1, 0], 2**53 + 3), np.append(2**53 + 3, x)),
        "Scatter": (
            lambda g, x, y: g.ScatterElements(x, [0] * 8, y, reduction="add"),
            np.append(x[0] + y.sum(), x[1:]),
        ),
        "ToBool": (lambda g, x, y: g.Cast(y, to=onnx_type(bool)), y != 0),
    }
    check(device, {"x": x, "y": y}, cases)


def standardised(x, axes):
    x = x.astype(np.float64)
    return (x - x.mean(axes, keepdims=True)) / np.sqrt(x.var(axes, keepdims=True) + 1e-5)


@pytest.mark.parametrize(("dtype", "offset"), [(np.float32, 40000), (np.float16, 1000)])
@pytest.mark.parametrize("columns", [4, 64])
def test_norms_whose_mean_dwarfs_the_spread(device, dtype, offset, columns):
    x = (offset + np.random.default_rng(0).integers(0, 8, (2, 4, columns))).astype(dtype)
    ones, zeros, by_row = np.ones(4, dtype), np.zeros(4, dtype), standardised(x, -1).astype(dtype)
    by_group = standardised(x.reshape(2, 2, -1), -1).reshape(x.shape).astype(dtype)
    cases = {
        "layer": (lambda g, x: g.LayerNormalization(x, np.ones(columns, dtype)), by_row),
        "instance": (lambda g, x: g.InstanceNormalization(x, ones, zeros), by_row),
        "group": (lambda g, x: g.GroupNormalization(x, ones, zeros, num_groups=2), by_group),
        "mean_variance": (lambda g, x: g.MeanVarianceNormalization(x, axes=[2]), by_row),
    }
    check(device, {"x": x}, cases, opset=21)


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_sums_and_powers_that_pass_the_range_of_their_type(device, dtype):
    x = (300 + 20 * normal(1, 2, 1000)).astype(dtype)
    wide = x.astype(np.float64)
    log_sum = np.log(np.exp(wide).sum(-1, keepdims=True))
    mean, squares = wide.mean(-1, keepdims=True), (wide**2).sum(-1, keepdims=True)
    cases = {
        "softmax": (lambda g, x: g.Softmax(x), np.exp(wide - log_sum)),
        "log_softmax": (lambda g, x: g.LogSoftmax(x), wide - log_sum),
        "log_sum_exp": (lambda g, x: g.ReduceLogSumExp(x, [-1]), log_sum),
        "log_sum": (lambda g, x: g.ReduceLogSum(x, [-1]), np.log(mean * 1000)),
        "softplus": (lambda g, x: g.Softplus(x), wide),
        "mean": (lambda g, x: g.ReduceMean(x, [-1]), mean),
        "global_pool": (lambda g, x: g.GlobalAveragePool(x), mean),
        "pool": (lambda g, x: g.AveragePool(x, kernel_shape=[1000]), mean),
        "l2": (lambda g, x: g.ReduceL2(x, [-1]), np.sqrt(squares)),
        "l2_pool": (lambda g, x: g.GlobalLpPool(x), np.sqrt(squares)),
        "l2_norm": (lambda g, x: g.LpNormalization(x), wide / np.sqrt(squares)),
        "rms_norm": (lambda g, x: g.RMSNormalization(x, np.ones(1000, dtype)), wide / np.sqrt(squares / 1000)),
    }
    check(device, {"x": x}, {label: (build, y.astype(dtype)) for label, (build, y) in cases.items()}, opset=23)


@pytest.mark.parametrize("shape", [(0, 3, 4), (2, 0, 4), (2, 3, 0), (0, 0, 0)], ids=str)
def test_empty_tensors(device, shape):
    x = np.zeros(shape, np.float32)
    swapped = x.swapaxes(1, 2)
    weights, bias = np.ones((5, shape[1], 1), np.float32), normal(5)
    cases = {
        "product": (lambda g, x: g.Add(g.MatMul(x, g.Transpose(x, perm=[0, 2, 1])), 1.0), x @ swapped + 1),
        "einsum": (lambda g, x: g.Einsum(x, x, equation="abc,abd->cd"), np.einsum("abc,abd->cd", x, x)),
        "non_zero": (lambda g, x: g.NonZero(x), np.zeros((3, 0), np.int64)),
        "tile": (lambda g, x: g.Tile(x, [2, 1, 2]), np.tile(x, (2, 1, 2))),
        "pad": (lambda g, x: g.Pad(x, [1, 0, 1, 0, 1, 0], 3.0), np.pad(x, [(1, 0), (0, 1), (1, 0)], constant_values=3)),
        "flatten": (lambda g, x: g.Flatten(x, axis=2), x.reshape(shape[0] * shape[1], shape[2])),
        "size": (lambda g, x: g.Size(x), np.int64(0)),
        "where": (lambda g, x: g.Where(g.Less(x, 1.0), x, 2.0), x),
        "norm": (lambda g, x: g.LayerNormalization(x, np.ones(shape[2], np.float32)), x),
    }
    if shape[2]:
        cases["conv"] = (lambda g, x: g.Conv(x, weights, bias), np.einsum("oct,ncw->now", weights, x) + bias[:, None])
    for axis in range(3):
        for op, start, function in [
            ("Sum", 0, np.sum),
            ("Prod", 1, np.prod),
            ("Max", -np.inf, np.max),
            ("L2", 0, np.sum),
        ]:
            wanted = function(x, axis, keepdims=True, initial=start)
            cases[op, axis] = (lambda g, x, op=op, axis=axis: getattr(g, f"Reduce{op}")(x, [axis]), wanted)
        cases["softmax", axis] = (lambda g, x, axis=axis: g.Softmax(x, axis=axis), x)
        cases["cumsum", axis] = (lambda g, x, axis=axis: g.CumSum(x, axis), x)
        cases["concat", axis] = (lambda g, x, axis=axis: g.Concat(x, x, axis=axis), np.concatenate([x, x], axis))
        cases["gather", axis] = (lambda g, x, axis=axis: g.Gather(x, np.int64([]), axis=axis), x.take([], axis))
    check(device, {"x": x}, cases)


BRANCH = "If(c) <then_branch = t () => (float[3] p) {{ p = {} }}, else_branch = e () => (float[3] q) {{ q = Neg(x) }}>"
LOOP = (
    'Loop(trips, "", x) <body = b (int64 i, bool k, float[3] s) => (bool d, float[3] u) {{ d = Identity(k) u = {} }}>'
)
SCAN = "Scan<num_scan_inputs = 1, body = z (float r) => (float v) {{ w = {} v = Gather(w, one) }}>(x)"
NESTINGS = {
    "branch": BRANCH,
    "loop": LOOP,
    "branch_in_loop": LOOP.replace("{}", BRANCH),
    "loop_in_branch": BRANCH.replace("{}", LOOP),
    "scan": SCAN,
}


@pytest.mark.parametrize("nesting", NESTINGS)
@pytest.mark.parametrize("outer", ["x", "weights", "folded", "computed", "sizes"])
def test_values_of_an_outer_scope(device, nesting, outer):
    x = np.float32([5, 5, 5])
    values = {"x": x, "weights": np.float32([2, 2, 2]), "folded": [-2] * 3, "computed": 2 * x, "sizes": [3] * 3}
    model = f"""g (bool c, int64 trips, float[n] x) => (float[3] passed, float[3] used, float[3] after)
        <float[3] weights = {{2, 2, 2}}, int64 one = {{1}}> {{
        folded = Neg(weights)  computed = Add(x, x)
        size = Shape(x)  many = Expand(size, size)  sizes = Cast<to = 1>(many)
        passed = {NESTINGS[nesting].format(f"Identity({outer})")}
        used = {NESTINGS[nesting].format(f"Mul({outer}, x)")}
        after = Identity({outer}) }}"""
    outputs = device.load(model).run(None, {"c": np.array(True), "trips": np.array(6), "x": x})
    np.testing.assert_array_equal(outputs, [values[outer], values[outer] * x, values[outer]])


@pytest.mark.parametrize("opset", [7, 11, 12, 13])
def test_rows_of_the_softmax_family(device, opset):
    x = normal(2, 3, 4)
    functions = {
        "Softmax": lambda x, axis: np.exp(x) / np.exp(x).sum(axis, keepdims=True),
        "LogSoftmax": lambda x, axis: x - np.log(np.exp(x).sum(axis, keepdims=True)),
        "Hardmax": lambda x, axis: np.float32(x == x.max(axis, keepdims=True)),
    }
    cases = {}
    for (op, function), axis in itertools.product(functions.items(), [None, 0, 1, 2, -2]):
        axes = tuple(range((1 if axis is None else axis) % 3, 3)) if opset < 13 else -1 if axis is None else axis
        cases[op, axis] = (lambda g, x, op=op, axis=axis: getattr(g, op)(x, axis=axis), function(x, axes))
    check(device, {"x": x}, cases, opset)


def scatter_at(g, index):
    return g.TensorScatter(normal(1, 4, 2), normal(1, 2, 2), g.Cast(index, to=onnx_type(np.int64)))


def attend_up_to(g, last):
    new, past = [normal(1, 1, 8)] * 3, [normal(1, 1, 4, 8)] * 2
    settings = {"num_heads": 1, "kv_num_heads": 1, "domain": "com.microsoft"}
    return g.GroupQueryAttention(*new, *past, last, np.int32(5), outputs=3, **settings)[0]


def recur_for(g, length):
    return g.RNN(normal(3, 1, 2), normal(1, 4, 2), normal(1, 4, 4), "", length, hidden_size=4)


@pytest.mark.parametrize(("build", "most"), [(scatter_at, 2), (attend_up_to, 4), (recur_for, 3)])
def test_a_position_or_length_out_of_range_is_an_error(device, build, most):
    g = Graph(24)
    session = device.load(g.model(build(g, g.input("n", [1], np.int32))))
    for n in (-1, most + 1):
        with pytest.raises(keelrt.InvalidArgument, match="out of range"):
            session.run(None, {"n": np.int32([n])})
    for n in (0, most):
        assert np.isfinite(session.run(None, {"n": np.int32([n])})[0]).all()


def test_capped_attention_keeps_a_nan_and_zeroes_a_row_without_keys(device):
    g = Graph(23)
    q, kv = normal(1, 1, 3, 4), normal(1, 1, 2, 4)
    q[0, 0, 0, 0] = np.nan
    mask = np.array([[True, True], [False, False], [True, False]])
    model = g.model(g.Attention(g.input("q", q.shape), kv, kv, mask, softcap=2.0))
    (y,) = device.load(model).run(None, {"q": q})
    assert_close(y[0, 0], np.float32([[np.nan] * 4, [0] * 4, kv[0, 0, 0]]))
