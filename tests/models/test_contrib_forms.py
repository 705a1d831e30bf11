"""Quantised, packed and cached forms of the com.microsoft operators. Where ONNX Runtime has no CPU kernel for a form,
it runs the same computation written out."""

import ml_dtypes
import numpy as np
import pytest
from checking import assert_close, load_oracle
from graphs import Graph, normal

MICROSOFT = {"domain": "com.microsoft"}
WIDTH, HEADS = 64, 4
DEPTH = WIDTH // HEADS


def codes(*shape, low=0, high=256, dtype=np.uint8):
    return np.random.default_rng(shape).integers(low, high, shape).astype(dtype)


def check_against(device, build, written_out, feed):
    def model(function):
        g = Graph(opset=21)
        return g.model(*np.atleast_1d(function(g, *(g.input(name, x.shape, x.dtype) for name, x in feed.items()))))

    assert_close(device.load(model(build)).run(None, feed), load_oracle(model(written_out)).run(None, feed))


def check(device, build, feed):
    check_against(device, build, build, feed)


@pytest.mark.parametrize("kind", [0, 1])
def test_matmul_bnb4(device, kind):
    def build(g, x):
        sizes = {"K": 48, "N": 7, "block_size": 64, "quant_type": kind}
        return g.MatMulBnb4(x, codes(48 * 7 // 2), np.abs(normal(6)), **sizes, **MICROSOFT)

    check(device, build, {"x": normal(2, 3, 48)})


@pytest.mark.parametrize("has_zero_points", [False, True])
@pytest.mark.parametrize(
    ("data", "zero_points", "attributes"),
    [
        (codes(9, 48, low=-8, high=8, dtype=ml_dtypes.int4), codes(9, 3, high=4, dtype=ml_dtypes.int4), {}),
        (codes(9, 48, high=16, dtype=ml_dtypes.uint4), codes(9, 3, high=9, dtype=ml_dtypes.uint4), {"gather_axis": 1}),
        (codes(9, 32), codes(9, 2), {"bits": 4}),
        (codes(9, 48), codes(9, 3), {"bits": 8}),
    ],
    ids=["int4", "uint4 along the blocks", "packed", "uint8"],
)
def test_gather_block_quantised(device, data, zero_points, attributes, has_zero_points):
    scales = normal(9, 4 if attributes == {"bits": 4} else 3)
    parameters = [scales, zero_points] if has_zero_points else [scales]

    def build(g, x):
        return g.GatherBlockQuantized(data, x, *parameters, block_size=16, **attributes, **MICROSOFT)

    check(device, build, {"x": np.int64([[0, 8, -2], [3, 3, 1]])})


@pytest.mark.parametrize("per_column", [False, True])
@pytest.mark.parametrize("batch", [1, 3])
def test_dynamic_quantise_lstm(device, per_column, batch):
    w, r = codes(2, 6, 20), codes(2, 5, 20)
    shape = (2, 20) if per_column else (2,)
    scale, zero = np.abs(normal(*shape)) / 200, np.full(shape, 125, np.uint8)
    settings = {"hidden_size": 5, "direction": "bidirectional", "outputs": 3}

    def build(g, x):
        return g.DynamicQuantizeLSTM(
            x, w, r, normal(2, 40), *[""] * 4, scale, zero, scale, zero, **settings, **MICROSOFT
        )

    check(device, build, {"x": normal(7, batch, 6)})


def test_quantised_attention(device):
    def build(g, x, lengths):
        weights = codes(WIDTH, 3 * WIDTH, low=-60, high=60, dtype=np.int8)
        parameters = [normal(3 * WIDTH), 0.01, 0.003, lengths, np.uint8(128), np.int8(0)]
        return g.QAttention(x, weights, *parameters, num_heads=HEADS, **MICROSOFT)

    check(device, build, {"x": codes(2, 5, WIDTH), "lengths": np.int32([5, 3])})


def test_quantised_embed_norm(device):
    def build(g, ids):
        tables = [codes(9, WIDTH), codes(8, WIDTH), codes(10, WIDTH), codes(WIDTH), codes(WIDTH)[::-1]]
        parameters = [0.01, 0.02, 0.03, 0.004, 0.005, *np.uint8([128, 100, 90, 0, 7])]
        return g.QEmbedLayerNormalization(ids, ids, *tables, "", *parameters, outputs=2, **MICROSOFT)

    check(device, build, {"ids": codes(2, 5, high=9, dtype=np.int32)})


@pytest.mark.parametrize("skips", [False, True])
def test_group_norm(device, skips):
    parameters = [normal(6), normal(6, seed=1)]
    settings = {"groups": 3, "activation": 1, **MICROSOFT}

    def build(g, x, skip):
        return (
            g.SkipGroupNorm(x, *parameters, skip, normal(6), **settings)
            if skips
            else g.GroupNorm(x, *parameters, **settings)
        )

    def written_out(g, x, skip):
        x = g.Add(g.Add(x, g.Unsqueeze(skip, [1, 2])), normal(6)) if skips else x
        y = g.GroupNormalization(g.Transpose(x, perm=[0, 3, 1, 2]), *parameters, num_groups=3)
        return g.Transpose(g.Mul(y, g.Sigmoid(y)), perm=[0, 2, 3, 1])

    check_against(device, build, written_out, {"x": normal(2, 4, 5, 6), "skip": normal(2, 6)})


def test_channels_last_convolution(device):
    w, settings = normal(4, 3, 2, 3), {"group": 2, "pads": [1, 0, 1, 1]}

    def written_out(g, x):
        y = g.Conv(g.Transpose(x, perm=[0, 3, 1, 2]), w.transpose(0, 3, 1, 2), normal(4), **settings)
        return g.Transpose(y, perm=[0, 2, 3, 1])

    check_against(
        device,
        lambda g, x: g.NhwcConv(x, w, normal(4), **settings, **MICROSOFT),
        written_out,
        {"x": normal(2, 5, 7, 6)},
    )


@pytest.mark.parametrize("parts", [2, 3])
def test_packed_multi_head_attention(device, parts):
    def build(g, q, packed):
        return g.MultiHeadAttention(*[q, packed][parts - 2 :], num_heads=HEADS, **MICROSOFT)

    def written_out(g, q, packed):
        each = [g.Reshape(g.Gather(packed, i, axis=3), [0, 0, -1]) for i in range(parts)]
        return g.MultiHeadAttention(*[q, *each][-3:], num_heads=HEADS, **MICROSOFT)

    check_against(device, build, written_out, {"q": normal(2, 3, WIDTH), "packed": normal(2, 5, HEADS, parts, DEPTH)})


def packed_attention(g, x, *rest, **settings):
    weights = [normal(WIDTH, 3 * WIDTH) / 8, normal(3 * WIDTH)]
    return g.Attention(x, *weights, *rest, num_heads=HEADS, **settings, **MICROSOFT)


def test_a_mask_of_ends_and_starts(device):
    check(device, packed_attention, {"x": normal(2, 6, WIDTH), "mask": np.int32([6, 4, 2, 0])})


def test_attention_with_a_shared_buffer(device):
    def build(g, x, past):
        return packed_attention(g, x, "", past, "", np.int32([4]), past_present_share_buffer=1, outputs=2)

    def written_out(g, x, past):
        y, present = packed_attention(g, x, "", g.Slice(past, [0], [4], [3]), outputs=2)
        return [y, g.Concat(present, g.Slice(past, [6], [9], [3]), axis=3)]

    check_against(device, build, written_out, {"x": normal(2, 2, WIDTH), "past": normal(2, 2, HEADS, 9, DEPTH)})


def test_attention_with_rotation(device):
    def written_out(g, x):
        q, k, v = g.Split(
            g.Add(g.MatMul(x, normal(WIDTH, 3 * WIDTH) / 8), normal(3 * WIDTH)), axis=2, num_outputs=3, outputs=3
        )
        angles = np.float32(np.outer(np.arange(5), 10000 ** -(np.arange(DEPTH // 2) * 2 / DEPTH)))
        q, k = (g.RotaryEmbedding(each, [0], np.cos(angles), np.sin(angles), **MICROSOFT) for each in (q, k))
        return g.MultiHeadAttention(q, k, v, num_heads=HEADS, **MICROSOFT)

    check_against(device, lambda g, x: packed_attention(g, x, do_rotary=1), written_out, {"x": normal(2, 5, WIDTH)})


@pytest.mark.parametrize("form", ["plain", "smooth", "sinks", "scores", "weights", "roomy buffer"])
def test_group_query_attention_on_packed_input(device, form):
    settings = {"smooth": {"smooth_softmax": 1}, "scores": {"qk_output": 1}, "weights": {"qk_output": 2}}.get(form, {})

    def build(g, x, keys, values):
        sinks = [*[""] * 4, normal(HEADS)] if form == "sinks" else []
        inputs = [x, "", "", keys, values, np.int32([4, 4]), np.int32(5), *sinks]
        count = 4 if "qk_output" in settings else 3
        y, *rest = g.GroupQueryAttention(
            *inputs, num_heads=HEADS, kv_num_heads=2, outputs=count, **settings, **MICROSOFT
        )
        return [y, *(g.Slice(each, [0], [5], [2]) for each in rest)]

    past = (2, 2, 12 if form == "roomy buffer" else 4, DEPTH)
    check(device, build, {"x": normal(2, 1, WIDTH + 4 * DEPTH), "keys": normal(*past), "values": normal(*past, seed=1)})


ONE_TOKEN = [normal(4, 1, 16, seed=seed) for seed in range(3)]
BUFFERS = [normal(4, 2, 6, 8), normal(4, 2, 6, 8, seed=1), np.int32([3])]
BEAMS = codes(2, 2, 6, high=2, dtype=np.int32)
TABLES = [normal(9, 8), normal(9, 8, seed=1)]
RECURRENCE = [normal(2, 6, 8), normal(2, 6, 8, seed=1) / 3, normal(2, 6, 12), normal(2, 4, 4, 3), -abs(normal(2, 6, 4))]
# The operator, its inputs, its number of outputs and its attributes.
NODES = {
    "beams": ("MultiHeadAttention", [*ONE_TOKEN, "", "", "", *BUFFERS, BEAMS], 3, {"num_heads": 2}),
    "causal over more keys": (
        "MultiHeadAttention",
        [normal(2, 3, 16), normal(2, 5, 16), normal(2, 5, 16, seed=1)],
        1,
        {"num_heads": 2, "unidirectional": 1},
    ),
    "a decoder's beams": (
        "DecoderMaskedMultiHeadAttention",
        [*ONE_TOKEN, "", "", *BUFFERS, np.int32([2]), BEAMS, normal(48)],
        3,
        {"num_heads": 2, "past_present_share_buffer": 1},
    ),
    "a decoder's cross attention": (
        "DecoderMaskedMultiHeadAttention",
        [ONE_TOKEN[0], *BUFFERS[:2], np.int32(normal(4, 6) > -0.5)],
        1,
        {"num_heads": 2},
    ),
    "a rotation's idle scale": (
        "RotaryEmbedding",
        [normal(1, 3, 32), np.int64([[4, 1, 2]]), *TABLES],
        1,
        {"scale": 2.0},
    ),
    **{
        f"three positions in layout {layout}": (
            "MRotaryEmbedding",
            [normal(2, 3, 32), codes(3, 2, 3, high=9, dtype=np.int64), *TABLES],
            1,
            {"num_heads": 2, "mrope_section": [4, 3, 1], "mrope_layout": layout, "interleaved": layout, "scale": 2.0},
        )
        for layout in (0, 1)
    },
    **{
        f"{rule} with shared keys": (
            "LinearAttention",
            [*RECURRENCE, abs(normal(2, 6, 1))],
            2,
            {"q_num_heads": 2, "kv_num_heads": 4, "update_rule": rule},
        )
        for rule in ("linear", "gated_delta")
    },
    "gates": ("LinearAttentionGate", [normal(2, 3, 4), normal(4), normal(4, seed=1), normal(2, 3, 4, seed=1)], 2, {}),
    "causal convolution": (
        "CausalConvWithState",
        [normal(2, 5, 3, 2), normal(6, 1, 3), normal(6), normal(2, 4, 3, 2)],
        2,
        {"channels_last": 1, "dilation": 2, "activation": "silu"},
    ),
    "omitted weights": (
        "MatMulNBits",
        [normal(2, 32), codes(0, 1, 16), normal(0), "", "", normal(3)],
        1,
        {"K": 32, "N": 3, "block_size": 32, "weight_prepacked": 0},
    ),
    "rows out of range": (
        "GatherBlockQuantized",
        [codes(4, 16), np.int64([-1, 4, -5]), normal(4, 2)],
        1,
        {"block_size": 16},
    ),
    "one scale for a float8 table": (
        "GatherBlockQuantized",
        [normal(4, 20).astype(ml_dtypes.float8_e4m3fn), np.int64([3, 0]), normal(1, 1)],
        1,
        {"block_size": 0},
    ),
    **{
        f"a softmax of opset {opset}": (
            "QLinearSoftmax",
            [codes(2, 3, 4), np.float32(0.02), np.uint8(0), np.float32(1 / 256), np.uint8(0)],
            1,
            {"opset": opset, "axis": 1},
        )
        for opset in (11, 13)
    },
}


@pytest.mark.parametrize("name", NODES)
def test_node(device, name):
    op, inputs, outputs, attributes = NODES[name]
    fed = int(op == "GatherBlockQuantized")

    def build(g, x):
        return getattr(g, op)(*inputs[:fed], x, *inputs[fed + 1 :], outputs=outputs, **attributes, **MICROSOFT)

    check(device, build, {"x": inputs[fed]})
