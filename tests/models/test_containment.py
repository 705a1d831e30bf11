"""A NaN, an infinity or a huge no-data value reaches exactly the outputs that depend on it, on every tier."""

import numpy as np
import pytest
from checking import assert_close, load_oracle
from graphs import Graph, normal
from networks import conv

NO_DATA = -3.4e38
HOSTILE = [np.nan, np.inf, -np.inf, NO_DATA, 1e20, -9999]


def fits(setting, value):
    """A half type would turn a huge number into an infinity."""
    return setting.precision != "fp16" or not np.isfinite(value)


def planted(x, value, seed, count=2):
    x = x.copy()
    x.flat[np.random.default_rng(seed).choice(x.size, count, replace=False)] = value
    return x


def check_containment(setting, model, shape):
    """The outputs that a NaN does not reach in ONNX Runtime are those that no value in its place may change."""
    session, oracle, x = setting.load(model), load_oracle(model), normal(*shape)
    (clean,) = oracle.run(None, {"x": x})
    assert_close(session.run(None, {"x": x})[0], clean, setting.limit)
    for seed, value in enumerate(HOSTILE):
        if not fits(setting, value):
            continue
        depends = np.isnan(oracle.run(None, {"x": planted(x, np.nan, seed)})[0])
        assert 0 < depends.sum() < depends.size
        feed = {"x": planted(x, value, seed)}
        (got,) = session.run(None, feed)
        assert_close(got[~depends], clean[~depends], setting.limit, what=f"beside {value}")
        assert np.abs(got[~depends] - clean[~depends]).max() < 10 * setting.limit * np.abs(clean).max()
        if not np.isfinite(value):
            np.testing.assert_array_equal(got[depends], oracle.run(None, feed)[0][depends])


def layer(channels, filters, taps, **attributes):
    g = Graph()
    x = g.input("x", ("batch", channels, "height", "width"))
    weights = g.weights(filters, channels // attributes.get("group", 1), taps, taps, scale=0.1)
    return g.model(g.Conv(x, weights, g.weights(filters), pads=[taps // 2] * 4, **attributes))


LAYERS = {
    "winograd": (64, 64, 3, {}),
    "grouped_winograd": (96, 128, 3, {"group": 2}),
    "small_groups": (128, 128, 3, {"group": 32}),
    "one_merged_group": (8, 16, 3, {"group": 4}),
    "merged_groups_of_one_filter": (32, 8, 1, {"group": 8}),
    "odd_groups": (42, 21, 3, {"group": 7, "strides": [2, 2]}),
    "tiny_groups": (4, 8, 3, {"group": 2, "strides": [2, 2]}),
    "depthwise": (24, 24, 5, {"group": 24}),
    "stem": (3, 32, 7, {"strides": [2, 2]}),
    "small_stem": (3, 16, 3, {"strides": [2, 2]}),
    "grey_stem": (1, 16, 5, {"strides": [3, 2]}),
    "wide_stem": (3, 20, 11, {"strides": [4, 4]}),
    "patches": (3, 20, 6, {"strides": [4, 3]}),
    "five_channels": (5, 12, 3, {"strides": [2, 2]}),
}


@pytest.mark.parametrize("name", LAYERS)
def test_convolution(every_tier, name):
    channels, filters, taps, attributes = LAYERS[name]
    check_containment(every_tier, layer(channels, filters, taps, **attributes), (2, channels, 27, 30))


def test_a_region_without_data_leaves_its_surroundings_alone(device):
    model, x = layer(64, 64, 3), normal(1, 64, 32, 32)
    (clean,) = load_oracle(model).run(None, {"x": x})
    for value in (NO_DATA, -32768):
        x[:, :, :13] = value
        assert_close(device.load(model).run(None, {"x": x})[0][:, :, 14:], clean[:, :, 14:], 1e-5)


@pytest.mark.parametrize("channels", [1, 3, 13])
def test_padded_channels_keep_an_infinity(every_tier, channels):
    g = Graph()
    x = g.input("x", ("batch", 8, "height", "width"))

    def positive(x, *shape, **attributes):
        return g.Conv(x, np.abs(g.weights(*shape, scale=0.3)) + 0.01, g.weights(shape[0]), **attributes)

    y = positive(x, channels, 8, 1, 1)
    y = g.Add(positive(positive(y, channels, 1, 3, 3, group=channels, pads=[1] * 4), channels, channels, 1, 1), y)
    check_containment(every_tier, g.model(positive(y, 8, channels, 1, 1)), (1, 8, 12, 11))


def test_an_activation_after_merged_groups(every_tier):
    g = Graph()
    x = g.input("x", ("batch", 64, "height", "width"))
    model = g.model(g.Sigmoid(g.Add(conv(g, x, 64, 64, group=16), x)))
    feed = {"x": planted(normal(2, 64, 9, 9), -np.inf, 0, count=4)}
    assert_close(every_tier.load(model).run(None, feed)[0], load_oracle(model).run(None, feed)[0], every_tier.limit)


transposed_forms = pytest.mark.parametrize(
    ("taps", "strides", "dilations", "group"),
    [
        ([3], [2], [1], 1),
        ([2], [5], [1], 2),
        ([4], [1], [3], 1),
        ([3, 3], [2, 2], [1, 1], 1),
        ([4, 2], [2, 2], [1, 1], 1),
        ([5, 3], [3, 4], [2, 2], 2),
        ([3, 7], [2, 6], [3, 4], 8),
        ([3, 1, 4], [2, 2, 3], [1, 1, 1], 1),
    ],
)


@transposed_forms
def test_transposed_convolution(every_tier, taps, strides, dilations, group):
    g = Graph()
    x = g.input("x", ("batch", 8, *"abc"[: len(taps)]))
    weights, bias = g.weights(8, 3, *taps, scale=0.3), g.weights(3 * group)
    pads = [1] * len(taps) + [0] * len(taps)
    model = g.model(g.ConvTranspose(x, weights, bias, strides=strides, dilations=dilations, group=group, pads=pads))
    check_containment(every_tier, model, (2, 8, *[11, 6, 5][: len(taps)]))


LENGTHS = np.int32([4, 2, 1])
MICROSOFT = {"domain": "com.microsoft"}


def recurrent(op, gates):
    def add(g, x):
        weights = [g.weights(2, 3 * gates, size, scale=0.3) for size in (2, 3)]
        return getattr(g, op)(x, *weights, "", LENGTHS, hidden_size=3, direction="bidirectional")

    return add


def cached_attention(g, x):
    q, new = g.weights(2, 1, 16), g.weights(2, 1, 8)
    lengths = np.int32([3, 1]), np.int32(4)
    return g.GroupQueryAttention(q, new, new, x, x, *lengths, num_heads=2, kv_num_heads=1, outputs=3, **MICROSOFT)[0]


# An operator, the shape of its input, and the elements that it must not read.
UNREAD = {
    "diagonal": (lambda g, x: g.Einsum(x, equation="ii->i"), (3, 3), np.s_[0, 1:]),
    "triangle": (lambda g, x: g.Trilu(x), (3, 3), np.s_[2, :2]),
    "cropping pad": (lambda g, x: g.Pad(x, [1, 0, 0, -1]), (3, 3), np.s_[:, 2]),
    "exclusive sum": (lambda g, x: g.CumSum(x, 1, exclusive=1), (2, 9), np.s_[:, 8]),
    "scatter": (lambda g, x: g.ScatterND(x, [[1]], g.weights(1, 3)), (3, 3), np.s_[1]),
    "ignored loss": (lambda g, x: g.SoftmaxCrossEntropyLoss(x, [0, 1, 2], ignore_index=1), (3, 3), np.s_[1]),
    "rnn": (recurrent("RNN", 1), (4, 3, 2), np.s_[2:, 1:]),
    "gru": (recurrent("GRU", 3), (4, 3, 2), np.s_[2:, 1:]),
    "lstm": (recurrent("LSTM", 4), (4, 3, 2), np.s_[2:, 1:]),
    "tail of a cache": (cached_attention, (2, 1, 6, 8), np.s_[:, :, 3:]),
}


@pytest.mark.parametrize("name", UNREAD)
def test_what_an_operator_does_not_read_may_hold_anything(device, name):
    add, shape, unread = UNREAD[name]
    g = Graph()
    model, x = g.model(add(g, g.input("x", shape))), normal(*shape)
    session, (clean,) = device.load(model), load_oracle(model).run(None, {"x": x})
    for value in HOSTILE:
        x[unread] = value
        assert_close(session.run(None, {"x": x})[0], clean, what=f"beside {value}")


@pytest.mark.parametrize("is_fed", [False, True])
@transposed_forms
def test_a_weight_of_a_transposed_convolution(setting, taps, strides, dilations, group, is_fed):
    for seed, value in enumerate([1.0, np.nan, np.inf]):
        g = Graph()
        x = g.input("x", ("batch", 8, *"abc"[: len(taps)]))
        weights = planted(g.weights(8, 3, *taps, scale=0.3), value, seed)
        window = {"strides": strides, "dilations": dilations, "pads": [1] * len(taps) + [0] * len(taps)}
        w = g.input("w", weights.shape) if is_fed else weights
        model = g.model(g.ConvTranspose(x, w, g.weights(3 * group), group=group, **window))
        setting.check(model, [{"x": normal(2, 8, *[11, 6, 5][: len(taps)])} | ({"w": weights} if is_fed else {})])


def attention(spelling, depth):
    g = Graph(23)
    q, k, v = (g.input(name, (2, 2, "length", depth)) for name in "qkv")
    mask = g.input("mask", (2, 1, "rows", "length"), bool)
    if spelling in ("operator", "softcap"):
        return g.model(g.Attention(q, k, v, mask, **({"softcap": 1e4} if spelling == "softcap" else {})))
    scores = g.Mul(g.MatMul(q, g.Transpose(k, perm=[0, 1, 3, 2])), depth**-0.5)
    return g.model(g.MatMul(g.Softmax(g.Where(mask, scores, spelling)), v))


SPELLINGS = ["operator", "softcap", -np.inf, -1e9]
DEPTHS = [32, 136, 264]  # A GPU fuses the second only in the half types, and the third never.


@pytest.mark.parametrize("depth", DEPTHS)
@pytest.mark.parametrize("spelling", SPELLINGS)
def test_a_key_reaches_only_the_queries_that_see_it(every_tier, spelling, depth):
    session = every_tier.load(attention(spelling, depth))
    feed = {name: normal(2, 2, 70, depth, seed=seed) for seed, name in enumerate("qkv")}
    feed["mask"] = np.broadcast_to(np.tri(70, dtype=bool), (2, 1, 70, 70)).copy()
    (clean,) = load_oracle(attention(-np.inf, depth)).run(None, feed)
    for value in (value for value in HOSTILE if fits(every_tier, value)):
        k = feed["k"].copy()
        k[1, 0, 41, 5] = value
        (got,) = session.run(None, feed | {"k": k})
        if np.isnan(value):
            assert np.isnan(got[1, 0, 41:]).all()
        got[1, 0, 41:] = clean[1, 0, 41:]
        assert_close(got, clean, every_tier.limit, what=f"beside {value}")


@pytest.mark.parametrize("depth", DEPTHS)
@pytest.mark.parametrize("spelling", SPELLINGS[:3])
def test_padding_may_hold_anything(every_tier, spelling, depth):
    session = every_tier.load(attention(spelling, depth))
    feed = {name: normal(2, 2, 70, depth, seed=seed) for seed, name in enumerate("qkv")}
    feed["mask"] = np.broadcast_to(np.arange(70) < np.reshape([70, 50], (2, 1, 1, 1)), (2, 1, 70, 70)).copy()
    (clean,) = load_oracle(attention(-np.inf, depth)).run(None, feed)
    for value in (np.nan, np.inf):
        feed["k"][1, :, 50:] = feed["v"][1, :, 50:] = value
        assert_close(session.run(None, feed)[0], clean, every_tier.limit, what=f"beside {value}")


@pytest.mark.parametrize("depth", DEPTHS)
def test_only_a_query_that_sees_no_key_gives_zeros(every_tier, depth):
    feed = {name: normal(2, 2, 9, depth, seed=seed) for seed, name in enumerate("qkv")}
    feed["mask"] = np.ones((2, 1, 9, 9), bool)
    (wanted,) = load_oracle(attention(-np.inf, depth)).run(None, feed)
    feed["mask"][0, :, 3], wanted[0, :, 3] = False, 0
    feed["q"][1, 1, 4, 0] = wanted[1, 1, 4] = np.nan
    assert_close(every_tier.load(attention("operator", depth)).run(None, feed)[0], wanted, every_tier.limit)


@pytest.mark.parametrize("depth", DEPTHS)
def test_a_written_test_for_nan_is_kept(every_tier, depth):
    g = Graph()
    q, k, v = (g.input(name, (1, 2, "length", depth)) for name in "qkv")
    weights = g.Softmax(g.Mul(g.MatMul(q, g.Transpose(k, perm=[0, 1, 3, 2])), depth**-0.5))
    feed = {name: normal(1, 2, 9, depth, seed=seed) for seed, name in enumerate("qkv")}
    feed["q"][0, 1, 4, 0] = np.nan
    every_tier.check(g.model(g.MatMul(g.Where(g.IsNaN(weights), 0.0, weights), v)), [feed])
