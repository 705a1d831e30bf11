"""Operators that the CPU has kernels or paths of its own for, on each instruction set."""

import itertools

import numpy as np
import pytest
from checking import Setting, assert_close, load_oracle, serialized
from graphs import Graph, normal

import keelrt


@pytest.fixture(params=["", "baseline", "avx2"])
def check(request):
    """Compares a model with ONNX Runtime, or with given answers, after making sure that it has the kernel."""

    def run(model, feed, kernel, expected=None, limit=1e-5):
        options = Setting("cpu").options()
        options.cpu_isa = request.param
        try:
            session = keelrt.InferenceSession(serialized(model), options)
        except (keelrt.DeviceUnavailable, keelrt.InvalidArgument) as error:
            if "instruction set" not in str(error):
                raise
            pytest.skip(str(error))
        assert any(step.kernel.startswith(kernel) for step in session.profile(feed))
        for got, wanted in zip(session.run(None, feed), expected or load_oracle(model).run(None, feed), strict=True):
            assert_close(got, wanted, limit)

    return run


@pytest.mark.parametrize("channels_last", [False, True])
def test_random_pools(check, channels_last):
    random = np.random.default_rng(0)
    for turn in range(24):
        axes, op = 2 + turn % 3 // 2, ["MaxPool", "AveragePool"][turn % 2]
        taps, strides, dilations = (random.integers(*bounds, axes) for bounds in ((2, 6), (1, 5), (1, 3)))
        pads = random.integers(0, np.tile(taps, 2))
        sizes = (taps - 1) * dilations + 1 + random.integers([1, 1, 6][-axes:], [4, 12, 70][-axes:])
        channels = [int(random.integers(1, 20))]
        x = normal(2, *([*sizes, *channels] if channels_last else [*channels, *sizes]))
        g = Graph(19)
        image = g.input("x", [f"n{i}" for i in range(x.ndim)] if turn % 4 == 0 else x.shape)
        if channels_last:
            image = g.Transpose(image, perm=[0, axes + 1, *range(1, axes + 1)])
        lists = {"kernel_shape": taps, "strides": strides, "dilations": dilations, "pads": pads}
        y = getattr(g, op)(image, ceil_mode=turn // 12, **{name: each.tolist() for name, each in lists.items()})
        check(g.model(y), {"x": x}, "pool")


@pytest.mark.parametrize(("pad", "least_width"), [(0, 8), (1, 4)])
def test_a_pool_of_narrow_planes_runs_as_a_region(pad, least_width):
    g = Graph()
    model = g.model(g.MaxPool(g.input("x", [2, 5, "h", "w"]), kernel_shape=[2, 2], strides=[2, 2], pads=[pad] * 4))
    feeds = [{"x": normal(2, 5, 6, width)} for width in (least_width - 1, least_width)]
    session = Setting("cpu").check(model, feeds)
    assert [any(step.kernel.startswith("pool") for step in session.profile(feed)) for feed in feeds] == [False, True]


def test_a_pool_of_a_slice_keeps_nan_within_its_windows(check):
    x = normal(1, 2, 9, 41)
    x[0, 0, 0, :] = x[0, 0, :, -1] = x[0, 1, 4, 20] = np.nan
    g = Graph()
    inner = g.Slice(g.input("x", x.shape), [1], [9], [2])
    windows = np.lib.stride_tricks.sliding_window_view(x[:, :, 1:], (3, 2), (2, 3))[:, :, ::2, ::2]
    check(g.model(g.MaxPool(inner, kernel_shape=[3, 2], strides=[2, 2])), {"x": x}, "pool", [windows.max((4, 5))])


@pytest.mark.parametrize(("rows", "trees", "aggregate"), [(1, 600, "SUM"), (150, 21, "MIN"), (67, 1, "MAX")])
@pytest.mark.parametrize("modes", [["LEQ", "LT"], ["LEQ", "LT", "GTE", "GT", "EQ", "NEQ"]], ids=["bounds", "any"])
def test_uneven_forests(check, rows, trees, aggregate, modes):
    random, nodes = np.random.default_rng(trees), []

    def grow(tree, numbers, depth):
        node = [tree, next(numbers), "LEAF", 0, 0]
        nodes.append(node)
        if depth > 0 and random.random() < 0.8:
            children = [grow(tree, numbers, depth - 1), grow(tree, numbers, min(depth - 1, 1))]
            node[2:] = f"BRANCH_{random.choice(modes)}", *random.permutation(children).tolist()
        return node[1]

    for tree in range(trees):
        grow(tree, itertools.count(), 12)
    tree_ids, node_ids, node_modes, lefts, rights = zip(*nodes, strict=True)
    weights = [(*node[:2], target) for node in nodes if node[2] == "LEAF" for target in range(3)]
    x = random.integers(0, 4, (rows, 5)).astype(np.float32)
    if len(modes) > 2:
        x[::3, 1] = np.nan
    # ONNX Runtime takes NaN to be unequal, where ONNX's reference takes it to be missing.
    features = [0 if mode == "BRANCH_NEQ" else int(random.integers(0, 5)) for mode in node_modes]
    g = Graph()
    y = g.TreeEnsembleRegressor(
        g.input("x", ["n", 5]), domain="ai.onnx.ml", n_targets=3, aggregate_function=aggregate,
        nodes_treeids=tree_ids, nodes_nodeids=node_ids, nodes_modes=node_modes,
        nodes_truenodeids=lefts, nodes_falsenodeids=rights,
        nodes_featureids=features,
        nodes_values=random.integers(0, 4, len(nodes)).astype(float).tolist(),
        nodes_missing_value_tracks_true=random.integers(0, 1 + (len(modes) > 2), len(nodes)).tolist(),
        target_treeids=[w[0] for w in weights], target_nodeids=[w[1] for w in weights],
        target_ids=[w[2] for w in weights], target_weights=normal(len(weights)).tolist(),
    )  # fmt: skip
    check(g.model(y, opsets={"ai.onnx.ml": 3}), {"x": x}, "forest")


@pytest.mark.parametrize("mode", ["linear", "cubic", "nearest"])
def test_sampling_of_many_channels(check, mode):
    feed = {"x": normal(2, 19, 7, 9), "grid": normal(2, 5, 11, 2)}
    g = Graph(20)
    y = g.GridSample(g.input("x", ["n", 19, "h", "w"]), g.input("grid", ["n", "a", "b", 2]), mode=mode)
    check(g.model(y), feed, "weighted rows")


@pytest.mark.parametrize("batch", [1, "n"])
@pytest.mark.parametrize(("points", "kernel"), [(19, "weighted pixels"), (200, "weighted rows")])
def test_a_few_samples_of_a_large_image_do_not_copy_it(check, batch, points, kernel):
    images = 1 if batch == 1 else 3
    g = Graph(20)
    y = g.GridSample(g.input("x", [batch, 9, "h", 21]), g.input("grid", [batch, 1, "p", 2]))
    check(g.model(y), {"x": normal(images, 9, 30, 21), "grid": normal(images, 1, points, 2)}, kernel)


def test_a_sample_takes_no_nan_from_a_pixel_without_weight(check):
    x = normal(1, 8, 3, 3)
    x[:, :, 0, 1] = np.nan
    g = Graph(20)
    y = g.GridSample(g.input("x", x.shape), np.float32([[[[-1, -1]]]]), align_corners=1)
    check(g.model(y), {"x": x}, "weighted rows", [x[:, :, :1, :1]])


@pytest.mark.parametrize(("a", "b"), [((101, 33), (33, 291)), ((2, 3, 7, 5), (3, 5, 3)), ((1, 0), (0, 9))])
def test_matmuls_in_float64(check, a, b):
    feed = {"a": normal(*a).astype(np.float64) / 3, "b": normal(*b).astype(np.float64) / 7}
    g = Graph()
    y = g.MatMul(g.input("a", a, np.float64), g.input("b", b, np.float64))
    check(g.model(y), feed, "float64 gemm", [feed["a"] @ feed["b"]], 1e-14)


@pytest.mark.parametrize(("rows", "columns", "kernel"), [(1, 19, "reduce"), (21, 1, "reduce"), (21, 19, "float64")])
@pytest.mark.parametrize("transposed", [0, 1])
def test_float64_products_with_a_vector_run_as_regions(check, rows, columns, kernel, transposed):
    a, b = normal(rows, 33).astype(np.float64), normal(33, columns).astype(np.float64) / 7
    g = Graph()
    weights = g.input("b", ["n", 33] if transposed else [33, "n"], np.float64)
    y = g.Gemm(g.input("a", ["m", 33], np.float64), weights, transB=transposed)
    feed = {"a": a, "b": b.T.copy() if transposed else b}
    check(g.model(y), feed, "float64" if rows == 1 and not transposed else kernel, [a @ b], 1e-14)


@pytest.mark.parametrize("dtype", [np.float32, np.int64])
@pytest.mark.parametrize(("keep", "largest"), [(3, 1), (3, 0), (40, 1), (40, 0)])
def test_top_k_of_rows_that_steadily_improve(check, dtype, keep, largest):
    ramp = np.arange(500)
    goodness = np.stack([ramp, ramp // 50 - 9, ramp % 260, np.minimum(ramp, 300), ramp * (ramp != 498)])
    x = (goodness if largest else -goodness).astype(dtype)
    order = np.argsort(-goodness, stable=True)[:, :keep]
    g = Graph()
    y = g.TopK(g.input("x", x.shape, dtype), [keep], largest=largest, outputs=2)
    check(g.model(*y), {"x": x}, "sort", [np.take_along_axis(x, order, 1), order])


@pytest.mark.parametrize("largest", [0, 1])
def test_the_best_of_short_rows(check, largest):
    x = np.round(normal(300, 37) * 2)
    x[0, 30] = x[1, 0] = np.nan
    keys = np.nan_to_num(x, nan=99)
    order = (keys.argmax if largest else keys.argmin)(1, keepdims=True)
    g = Graph()
    y = g.TopK(g.input("x", x.shape), [1], largest=largest, outputs=2)
    check(g.model(*y), {"x": x}, "sort", [np.take_along_axis(x, order, 1), order])


@pytest.mark.parametrize("columns", [2, 3, 4])
def test_softmax_of_a_few_columns(check, columns):
    x = normal(700, columns) * 50
    x[1, 0], x[2, 1], x[3, 0], x[4] = np.nan, np.nan, -np.inf, -np.inf
    with np.errstate(invalid="ignore"):
        powers = np.exp(x - x.max(1, keepdims=True))
    g = Graph()
    check(g.model(g.Softmax(g.input("x", x.shape))), {"x": x}, "softmax", [powers / powers.sum(1, keepdims=True)])


@pytest.mark.parametrize("window", [{}, {"strides": [2, 3], "dilations": [1, 2]}], ids=["plain", "spread"])
def test_small_groups_keep_a_nan_to_themselves(check, window):
    x = normal(2, 22, 7, 41)
    x[1, 5, 3, 21] = np.nan
    g = Graph()
    y = g.Conv(g.input("x", x.shape), g.weights(22, 2, 3, 3), g.weights(22), group=11, pads=[1, 2, 1, 0], **window)
    check(g.model(y), {"x": x}, "grouped")


@pytest.mark.parametrize("groups", [1, 11])
def test_a_transposed_convolution_made_planar(check, groups):
    g = Graph()
    x, w = g.input("x", ["n", 11, "h", "w"]), g.weights(11, 11 // groups, 4, 4)
    y = g.Relu(g.ConvTranspose(x, w, g.weights(11), group=groups, strides=[2, 2], pads=[1] * 4))
    check(g.model(y), {"x": normal(2, 11, 5, 9)}, "planar copy")


@pytest.mark.parametrize("dtype", [np.float32, np.uint8, np.int8, np.int64])
def test_gathers_that_every_row_repeats(check, dtype):
    """Neighbouring positions are shuffled out of whole vectors, and scattered ones are read one by one."""
    random = np.random.default_rng(0)
    g = Graph()
    model = g.model(g.Gather(g.input("x", ["m", "n"], dtype), g.input("at", ["k"], np.int64), axis=1))
    ramp = np.arange(4500)
    for at in (
        ramp // 3,
        ramp[:700] * 2,
        ramp[:77][::-1],
        (ramp[:300] - 5) % 290,
        ramp[:70] - 35,
        random.permutation(99),
    ):
        x = random.integers(-128, 128, (5, max(at.max() + 1, -at.min()))).astype(dtype)
        check(model, {"x": x, "at": at.copy()}, "map", [x[:, at]], 1e-30)


@pytest.mark.parametrize("mode", ["constant", "reflect", "edge", "wrap"])
@pytest.mark.parametrize("dtype", [np.float32, np.uint8])
def test_padding_of_the_innermost_axes(check, mode, dtype):
    x = np.random.default_rng(0).integers(1, 256, (3, 21, 131)).astype(dtype)
    g = Graph(19)
    y = g.Pad(g.input("x", x.shape, dtype), [0, 2, 19, 0, 3, 37], mode=mode)
    check(g.model(y), {"x": x}, "map", [np.pad(x, [(0, 0), (2, 3), (19, 37)], mode)], 1e-30)


@pytest.mark.parametrize("channels", [2, 3, 8, 9])
def test_interleaved_bytes_made_planar(check, channels):
    x = np.random.default_rng(0).integers(-128, 128, (2, 2501, channels), np.int8)
    g = Graph()
    y = g.Transpose(g.input("x", x.shape, np.int8), perm=[0, 2, 1])
    check(g.model(y), {"x": x}, "map", [x.transpose(0, 2, 1)])


def test_casts_of_every_float16_and_of_the_ties_between_them(check):
    halves = np.arange(2**16, dtype=np.uint16).view(np.float16)
    ties = (halves[:0x7BFF].astype(np.float32) + halves[1:0x7C00].astype(np.float32)) / 2
    g = Graph()
    y = g.Cast(g.input("halves", ["m"], np.float16), to=1), g.Cast(g.input("ties", ["n"]), to=10)
    check(
        g.model(*y),
        {"halves": halves, "ties": ties},
        "map",
        [halves.astype(np.float32), ties.astype(np.float16)],
        1e-30,
    )


def test_log_softmax_of_long_rows(check):
    x = normal(7, 1301)
    x[0, 5], x[1, :2], x[2, 9], x[3, 1300], x[4, 0], x[5] = 30, 9, -np.inf, np.nan, np.inf, -np.inf
    with np.errstate(invalid="ignore"):
        shifted = x.astype(np.float64) - x.max(1, keepdims=True)
        expected = np.float32(shifted - np.log(np.exp(shifted).sum(1, keepdims=True)))
    g = Graph()
    check(g.model(g.LogSoftmax(g.input("x", ["n", 1301]))), {"x": x}, "log softmax", [expected], 1e-6)


def test_random_col2ims(check):
    random = np.random.default_rng(0)
    for axes in [1, 2, 2] * 4:
        # ONNX Runtime gets a dilation wrong if there is one axis.
        taps, strides, dilations = (random.integers(1, most, axes) for most in (5, 3, axes + 1))
        pads = random.integers(0, 6, 2 * axes)
        spans = (taps - 1) * dilations + 1
        sizes = spans + random.integers(0, 40, axes)
        positions = (sizes + pads[:axes] + pads[axes:] - spans) // strides + 1
        x = normal(2, 3 * taps.prod(), positions.prod())
        g = Graph(19)
        lists = {"strides": strides.tolist(), "dilations": dilations.tolist(), "pads": pads.tolist()}
        check(g.model(g.Col2Im(g.input("x", ["n", *x.shape[1:]]), sizes, taps, **lists)), {"x": x}, "col2im")


@pytest.mark.parametrize(
    ("image", "taps", "window"),
    [
        ((1300,), (101,), {}),
        ((5,), (9,), {"pads": [30, 2], "dilations": [3]}),
        ((9, 70), (3, 4), {"pads": [4, 1, 0, 5], "strides": [2, 1], "dilations": [2, 2]}),
    ],
)
def test_filters_of_one_channel(check, image, taps, window):
    g = Graph()
    y = g.Conv(g.input("x", ["n", 1, *image]), g.weights(1, 1, *taps), g.weights(1), **window)
    x = normal(2, 1, *image)
    check(g.model(y), {"x": x}, "filter")
    plain = load_oracle(g.model(y)).run(None, {"x": x})[0]
    y = g.Sigmoid(g.Add(y, g.input("r", plain.shape)))
    check(g.model(y), {"x": x, "r": normal(*plain.shape)}, "filter")


@pytest.mark.parametrize(("a_type", "b_type"), list(itertools.product([np.uint8, np.int8], repeat=2)))
@pytest.mark.parametrize(
    ("a", "b", "b_zero"), [((2, 37, 64), (64, 70), (70,)), ((2, 3, 7, 33), (3, 33, 19), ()), ((5, 8), (8, 3), None)]
)
def test_matmuls_of_two_8_bit_activations(check, a_type, b_type, a, b, b_zero):
    random, g = np.random.default_rng(0), Graph()
    forms = {"a": (a, a_type), "b": (b, b_type)}
    if b_zero is not None:
        forms |= {"a_zero": ((), a_type), "b_zero": (b_zero, b_type)}
    feed = {name: random.integers(0, 256, shape).astype(dtype) for name, (shape, dtype) in forms.items()}
    y = g.MatMulInteger(*(g.input(name, *form) for name, form in forms.items()))
    left, right = (feed[name].astype(np.int32) - feed.get(f"{name}_zero", 0) for name in "ab")
    check(g.model(y), feed, "int8 gemm", [left @ right])


@pytest.mark.parametrize("dtype", [np.int32, np.uint32, np.int64, np.uint64])
@pytest.mark.parametrize("transposed", [False, True])
def test_matmuls_of_wide_integers_wrap(check, dtype, transposed):
    random, limits, g = np.random.default_rng(0), np.iinfo(dtype), Graph()
    a, b = (random.integers(limits.min, limits.max, shape, dtype) for shape in ((2, 19, 33), (2, 33, 51)))
    feed = {"a": a, "b": b.transpose(0, 2, 1).copy() if transposed else b}
    left, right = (g.input(name, x.shape, dtype) for name, x in feed.items())
    y = g.MatMul(left, g.Transpose(right, perm=[0, 2, 1]) if transposed else right)
    check(g.model(y), feed, f"{np.dtype(dtype)} gemm", [a @ b], 0)


@pytest.mark.parametrize("kernel", ["conv", "winograd", "depthwise"])
def test_random_3d_convolutions_read_their_input_in_place(check, kernel):
    random = np.random.default_rng(0)
    for turn in range(5):
        taps, strides, dilations = (random.integers(1, most, 3) for most in (5, 3, 3))
        groups, inputs, outputs = 1 + turn % 2, int(random.integers(8, 40)), int(random.integers(1, 70))
        if kernel == "conv":
            taps[2] = random.choice([1, 2, 4])
        if kernel == "winograd":
            taps[1:], strides[1:], dilations[1:], inputs, outputs = 3, 1, 1, inputs + 24, outputs + 48
        if kernel == "depthwise":
            groups, inputs, outputs, dilations[2] = inputs, 1, 1 + turn % 2, 1 + turn // 3
        # Some windows lie wholly in the padding.
        pads = random.integers(0, 4, 6)
        sizes = (taps - 1) * dilations + 1 + random.integers([0, 9, 9], [4, 14, 20])
        feed = {"x": normal(2, groups * inputs, *sizes), "w": normal(groups * outputs, inputs, *taps)}
        g = Graph()
        x = g.input("x", ["n", groups * inputs, "d", "h", "w"] if turn % 3 == 0 else feed["x"].shape)
        w = g.input("w", feed["w"].shape) if turn % 5 == 4 else feed.pop("w")
        lists = {"strides": strides.tolist(), "dilations": dilations.tolist(), "pads": pads.tolist()}
        y = g.Conv(x, w, g.weights(groups * outputs), group=groups, **lists)
        check(g.model(g.Relu(y)), feed, kernel)


def test_a_3d_winograd_convolution_keeps_a_nan_within_its_windows(check):
    x = normal(1, 20, 5, 13, 14)
    x[0, 17, 3, 6, 7] = np.nan
    g = Graph()
    y = g.Conv(g.input("x", x.shape), g.weights(64, 20, 3, 3, 3), pads=[1] * 6)
    check(g.model(g.Add(y, g.input("r", [1, 64, 5, 13, 14]))), {"x": x, "r": normal(1, 64, 5, 13, 14)}, "winograd")


@pytest.mark.parametrize(("images", "groups", "sizes"), [(1, 18, (61, 47)), (3, 3, (5, 30, 31)), (2, 1, (2,))])
def test_group_norms_between_convolutions_stay_channels_last(check, images, groups, sizes):
    g = Graph(21)
    x = normal(images, 4, *sizes)
    y = g.Conv(g.input("x", ["n", *x.shape[1:]]), g.weights(18, 4, *[1] * len(sizes)), g.weights(18))
    scale, shift = g.weights(18, mean=1, scale=0.3), g.weights(18)
    if groups == 18:
        y = g.LeakyRelu(g.InstanceNormalization(y, scale, shift))
    else:
        y = g.GroupNormalization(y, scale, shift, num_groups=groups)
        y = g.Mul(y, g.Sigmoid(y))
    check(g.model(y), {"x": x}, "group norm")


@pytest.mark.parametrize("parts", [1, 2])
@pytest.mark.parametrize("inverse", [0, 1])
def test_whole_spectra_of_several_rows(check, parts, inverse):
    """Six rows fill one vector and leave two over."""
    g = Graph(20)
    model = g.model(g.DFT(g.input("x", [6, "n", parts]), inverse=inverse))
    for length in (1, 2, 131, 400):
        x = normal(6, length, parts)
        y = (np.fft.ifft if inverse else np.fft.fft)(np.float64(x) @ np.array([1, 1j])[:parts])
        check(model, {"x": x}, "fft", [np.float32(np.stack([y.real, y.imag], -1))], 1e-6)


@pytest.mark.parametrize(("dtype", "bits"), [(np.int32, 31), (np.int64, 52), (np.int64, 63)])
def test_integer_division_is_exact(check, dtype, bits):
    random, g = np.random.default_rng(0), Graph()
    b = random.integers(-(2**bits), 2**bits, 1001) >> random.integers(0, bits, 1001)
    b[b == 0] = 1
    # Most dividends lie at or just beside a multiple of their divisor.
    a = random.integers(2 - 2**bits, 2**bits - 1, 1001)
    a = a - np.fmod(a, b) + random.integers(-1, 2, 1001)
    x, y = (g.input(name, [1001], dtype) for name in "ab")
    expected = [dtype((a - np.fmod(a, b)) // b), dtype(a % b)]
    check(g.model(g.Div(x, y), g.Mod(x, y)), {"a": dtype(a), "b": dtype(b)}, "map", expected, 0)


@pytest.mark.parametrize("queries", [3, 150])
@pytest.mark.parametrize("mask", ["window", "padding", "blind query", "infinite key"])
def test_attention_skips_only_the_keys_that_have_no_weight(check, mask, queries):
    q, k, v = normal(2, 2, queries, 16), normal(2, 2, 201, 16), normal(2, 2, 201, 16)
    positions = np.arange(201)
    if mask == "padding":
        shown = np.stack([positions < 37, positions > 130])[:, None, None]
    else:
        shown = abs(positions - 40 - np.arange(queries)[:, None])[None, None] < 20
    if mask == "blind query":
        shown[..., 1, :] = False
    if mask == "infinite key":
        # The first query then gives all its weight to the hidden keys.
        q, k[..., :62, 0] = abs(q), -np.inf
    bias = np.where(shown, normal(*shown.shape), np.finfo(np.float32).min)
    scores = np.where(shown, q @ k.swapaxes(2, 3) + bias, bias)
    weights = np.exp(np.float64(scores) - scores.max(-1, keepdims=True))
    feed, g = {"q": q, "k": k, "v": v, "bias": bias}, Graph()
    x = {name: g.input(name, array.shape) for name, array in feed.items()}
    y = g.MatMul(g.Softmax(g.Add(g.MatMul(x["q"], g.Transpose(x["k"], perm=[0, 1, 3, 2])), x["bias"])), x["v"])
    check(g.model(y), feed, "attention", [np.float32(weights / weights.sum(-1, keepdims=True) @ v)])


def kernels_of(g, y, feed):
    session = Setting("cpu").check(g.model(y), [feed])
    return [step.kernel.split()[0] for step in session.profile(feed)]


@pytest.mark.parametrize("transposed", [0, 1])
def test_norms_and_matmuls_of_constants_are_computed_at_load(transposed):
    g = Graph()
    table = g.LayerNormalization(g.weights(131, 203), g.weights(203), g.weights(203))
    projected = g.Gemm(table, g.weights(*([77, 203] if transposed else [203, 77])), transB=transposed, alpha=0.5)
    assert kernels_of(g, g.MatMul(g.input("x", ["n", 131]), projected), {"x": normal(5, 131)}) == ["gemm"]


def test_a_huge_norm_of_constants_is_left_to_the_run():
    g = Graph()
    table = g.LayerNormalization(g.Expand(g.weights(1, 1024), np.array([1025, 1024])), g.weights(1024))
    assert "norm" in kernels_of(g, g.Add(g.input("x", [1024]), table), {"x": normal(1024)})


def test_a_group_norm_is_computed_once_with_its_leaky_relu():
    g = Graph()
    y = g.Conv(g.input("x", [1, 1, 9, 11]), g.weights(16, 1, 3, 3))
    y = g.LeakyRelu(g.InstanceNormalization(y, g.weights(16), g.weights(16)))
    assert kernels_of(g, g.Conv(y, g.weights(1, 16, 1, 1)), {"x": normal(1, 1, 9, 11)}) == ["conv", "group", "gemm"]


def test_tokens_that_become_an_image_stay_channels_last():
    g = Graph()
    tokens = g.MatMul(g.input("x", [2, 35, 8]), g.weights(8, 16))
    image = g.Reshape(g.Transpose(tokens, perm=[0, 2, 1]), np.array([2, 16, 5, 7]))
    y = g.Conv(g.Resize(image, "", np.float32([1, 1, 2, 2]), mode="linear"), g.weights(1, 16, 1, 1))
    assert kernels_of(g, y, {"x": normal(2, 35, 8)}) == ["gemm", "map", "gemm"]


@pytest.mark.parametrize(
    ("image", "weights", "window"),
    [
        ((2, 9, 23, 131, 157), (17, 9, 3, 1, 2), {"pads": [1, 0, 1, 6, 0, 0]}),
        (
            (1, 19, 41, 97, 101),
            (19, 1, 2, 3, 1),
            {"pads": [3, 1, 0, 0, 1, 0], "strides": [2, 1, 1], "dilations": [3, 1, 1], "group": 19},
        ),
    ],
)
def test_a_large_planar_volume_is_convolved_in_slabs(image, weights, window):
    g = Graph()
    x = g.input("x", ["n", image[1], "d", "h", "w"])
    model = g.model(g.Relu(g.Conv(x, g.weights(*weights), g.weights(weights[0]), **window)))
    feeds = [{"x": normal(*image)}, {"x": normal(*image[:2], 5, 6, 7)}]
    session = Setting("cpu").check(model, feeds)
    assert [[step.kernel.endswith("slabs") for step in session.profile(feed)] for feed in feeds] == [
        [True],
        [False] * 3,
    ]


@pytest.mark.parametrize("dtype", [np.float32, np.int64])
@pytest.mark.parametrize(
    ("shape", "axes"), [((300_007,), (0,)), ((1201, 333), (0,)), ((3, 170_003), (1,)), ((701, 2, 5, 103), (0, 3))]
)
def test_threads_share_the_terms_of_a_long_reduction(shape, axes, dtype):
    """Whole numbers make the sums exact in any order."""
    x = np.random.default_rng(0).integers(-999, 1000, shape).astype(dtype)
    x.flat[[0, -1]] = -2000, 3000
    g = Graph(18)
    given = g.input("x", shape, dtype)
    spread = g.Sub(g.ReduceMax(given, list(axes), keepdims=0), g.ReduceMin(given, list(axes), keepdims=0))
    model = serialized(g.model(g.ReduceSum(given, list(axes), keepdims=0), spread))
    options = Setting("cpu").options()
    for options.intra_op_num_threads in (2, 7):
        sums, spreads = keelrt.InferenceSession(model, options).run(None, {"x": x})
        np.testing.assert_array_equal(sums, x.sum(axes))
        np.testing.assert_array_equal(spreads, np.ptp(x, axes))


@pytest.mark.parametrize(("dtype", "to"), [(np.float32, 1), (np.float64, 11)])
@pytest.mark.parametrize("greatest", [2**31 - 128, 2**31, -(2**31) - 256, 2**55])
def test_casts_between_floats_and_int64_on_either_side_of_int32(check, dtype, to, greatest):
    reals = (normal(1003) * 1000).astype(dtype)
    integers = np.random.default_rng(0).integers(-(2**31), 2**31, 1003)
    reals[-1] = integers[-1] = greatest
    g = Graph()
    y = g.Cast(g.input("reals", [1003], dtype), to=7), g.Cast(g.input("integers", [1003], np.int64), to=to)
    check(g.model(*y), {"reals": reals, "integers": integers}, "map", [np.int64(reals), dtype(integers)], 1e-30)


@pytest.mark.parametrize("length", [131, 2500])
def test_a_float16_dft_is_a_fast_transform(check, length):
    x = np.float16(normal(3, length, 1))
    y = np.fft.fft(np.float64(x[..., 0]))
    g = Graph(20)
    model = g.model(g.DFT(g.input("x", x.shape, np.float16)))
    check(model, {"x": x}, "fft", [np.float16(np.stack([y.real, y.imag], -1))], 1e-3)


def test_random_depthwise_convolutions_of_planar_images(check):
    random = np.random.default_rng(0)
    for turn in range(12):
        groups, multiplier = int(random.integers(2, 6)), 1 + turn % 3 // 2
        taps, pads = [1 + turn, int(random.integers(1, 8))], random.integers(0, 7, 4)
        sizes = np.array(taps) + random.integers([7, 23], [90, 300 if turn % 2 else 40])
        feed = {"x": normal(2, groups, *sizes), "w": normal(groups * multiplier, 1, *taps) / 4}
        g = Graph()
        x = g.input("x", ["n", groups, "h", "w"] if turn % 4 == 0 else feed["x"].shape)
        w = g.input("w", feed["w"].shape) if turn % 5 == 4 else feed.pop("w")
        y = g.Conv(x, w, *[g.weights(groups * multiplier)] * (turn % 2), group=groups, pads=pads.tolist())
        check(g.model([y, g.Relu(y), g.Tanh(y)][turn // 4]), feed, "planar depthwise")


def test_one_bad_index_among_many_is_a_fault():
    random = np.random.default_rng(0)
    x, at = normal(9, 1001), random.integers(-1001, 1001, (9, 1001))
    g = Graph()
    model = g.model(g.GatherElements(g.input("x", x.shape), g.input("at", at.shape, np.int64), axis=1))
    session = Setting("cpu").check(model, [{"x": x, "at": at}])
    for index in (1001, -1002, 2**63 - 1, -(2**63)):
        bad = at.copy()
        bad[random.integers(9), random.integers(1001)] = index
        with pytest.raises(keelrt.InvalidArgument):
            session.run(None, {"x": x, "at": bad})


@pytest.mark.parametrize("dtype", [np.uint8, np.int8, np.float32])
def test_transpositions_of_every_remainder(check, dtype):
    for shape in [(16, 16), (17, 35), (131, 50), (7, 90), (2, 77), (3, 77), (77, 2), (77, 3)]:
        x = np.random.default_rng(0).integers(-128, 128, shape).astype(dtype)
        g = Graph()
        y = g.Transpose(g.input("x", x.shape, dtype))
        check(g.model(y, g.Cast(y, to=6)), {"x": x}, "map", [x.T, x.T.astype(np.int32)], limit=1e-12)


@pytest.mark.parametrize("zero_point", [np.uint8(0), np.uint8(131), np.int8(-5), np.int8([1, -2, 100])])
def test_quantising_rounds_ties_to_even_and_saturates(check, zero_point):
    x = np.tile(np.float32([*np.arange(-700, 700) / 4, np.inf, -np.inf, 1e30, np.nan]), (3, 149))
    scale, limits = np.float32([0.5, 0.3, 2] if zero_point.ndim else 0.5), np.iinfo(zero_point.dtype)
    steps = np.rint(x / scale.reshape(-1, 1)) + zero_point.reshape(-1, 1)
    expected = np.nan_to_num(steps.clip(limits.min, limits.max)).astype(zero_point.dtype)
    g = Graph()
    y = g.QuantizeLinear(g.input("x", x.shape), scale, zero_point, axis=0)
    check(g.model(y), {"x": x}, "map", [expected])
    check(g.model(y, g.Cast(y, to=6)), {"x": x}, "map", [expected, expected.astype(np.int32)])


@pytest.mark.parametrize("order", [("Min", "Max"), ("Max", "Min")])
@pytest.mark.parametrize("shape", [(9, 203), (3, 300_001)])
def test_both_extremes_of_a_row_keep_its_nan(check, order, shape):
    x = normal(*shape)
    x[0, -1] = x[1, 70] = np.nan
    x[2, -1] = -9
    g = Graph()
    g.input("x", shape)
    model = g.model(*(getattr(g, f"Reduce{name}")("x", axes=[1], keepdims=0) for name in order))
    check(model, {"x": x}, "reduce", [getattr(x, name.lower())(1) for name in order], limit=1e-12)


@pytest.mark.parametrize("dtype", [np.float32, np.uint8, np.int64])
def test_constant_padding_of_long_rows(check, dtype):
    for shape, pads in [
        ((3, 9, 56), (0, 0, 0, 0, 1, 1)),
        ((2, 5, 40), (1, 2, 3, 0, 1, 50)),
        ((1, 2, 5000), (0, 0, 2100) * 2),
    ]:
        x = np.random.default_rng(0).integers(0, 100, shape).astype(dtype)
        g = Graph()
        y = g.Pad(g.input("x", shape, dtype), pads, dtype(7))
        check(g.model(y), {"x": x}, "map", [np.pad(x, np.reshape(pads, (2, 3)).T, constant_values=7)], limit=1e-12)


@pytest.mark.parametrize(
    ("image", "weights", "window", "kernel"),
    [
        ((1, 9000), (48, 1, 10), {"strides": [1]}, "gemm"),
        ((1, 203), (48, 1, 10), {"strides": [5], "pads": [3, 1]}, "gemm"),
        ((2, 49, 14), (50, 2, 2, 3), {"strides": [2, 1], "dilations": [1, 2], "pads": [1, 2, 0, 1]}, "gemm"),
        ((100, 9, 13), (20, 100, 3, 3), {"dilations": [6, 7], "pads": [13, 7, 6, 15]}, "conv"),
    ],
)
def test_convolutions_that_spare_a_copy_or_their_padding(check, image, weights, window, kernel):
    g = Graph()
    shape = ["n", image[0], "length"] if len(image) == 2 else ["n", *image]
    y = g.Conv(g.input("x", shape), g.weights(*weights), g.weights(weights[0]), **window)
    check(g.model(g.Relu(y)), {"x": normal(2, *image)}, kernel)


@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
@pytest.mark.parametrize("skips", [0, 1])
def test_a_pointwise_convolution_goes_before_an_enlargement(check, mode, skips):
    g = Graph()
    feed = {"a": normal(2, 64, 5, 6), "b": normal(2, 70, 10, 12), "c": normal(2, 9, 20, 24)}
    a, b, c = (g.input(name, ["n", *x.shape[1:]]) for name, x in feed.items())
    parts = [g.Resize(x, "", [1.0, 1, scale, scale], mode=mode) for x, scale in ((g.Relu(a), 4), (g.Mul(b, b), 2))]
    parts[1:1] = [c] * skips
    y = g.Conv(g.Concat(*parts, axis=1), g.weights(20, 134 + 9 * skips, 1, 1), g.weights(20))
    check(g.model(g.Conv(g.Relu(y), g.weights(4, 20, 1, 1))), feed, "gemm 1x60x20x64")


@pytest.mark.parametrize(("dtype", "width"), [(np.int32, 64), (np.int64, 32), (np.int32, 67)])
def test_a_copy_that_outgrows_the_caches(check, dtype, width):
    x = np.arange(8200 * 12 * width, dtype=dtype).reshape(8200, 12, width)
    g = Graph()
    y = g.Transpose(g.input("x", x.shape, dtype), perm=[1, 0, 2])
    check(g.model(y), {"x": x}, "map", [x.transpose(1, 0, 2)])
