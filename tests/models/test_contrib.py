"""The com.microsoft operators that optimised and generated models hold, against ONNX Runtime."""

import numpy as np
import pytest
from graphs import Graph, normal

MICROSOFT = {"domain": "com.microsoft"}
WIDTH, HEADS = 64, 4
DEPTH = WIDTH // HEADS
SHAPES = [(2, 7), (1, 1), (3, 12)]


def angles():
    turns = np.outer(np.arange(32), 0.5 ** np.arange(DEPTH // 2)).astype(np.float32)
    return np.cos(turns), np.sin(turns)


def skip_norm(g, x):
    y, _, _, total = g.SkipLayerNormalization(
        x, g.Neg(g.Sin(x)), *(g.weights(WIDTH) for _ in range(3)), outputs=4, **MICROSOFT
    )
    g.nodes[-1].output[1] = g.nodes[-1].output[2] = ""
    return g.Add(y, total)


def attention(g, x, **attributes):
    weights = g.weights(WIDTH, 3 * WIDTH, scale=0.1)
    return g.Attention(x, weights, g.weights(3 * WIDTH), "mask", num_heads=HEADS, **attributes, **MICROSOFT)


OPERATORS = {
    "gelu": lambda g, x: g.Gelu(x, **MICROSOFT),
    "bias_gelu": lambda g, x: g.BiasGelu(x, g.weights(WIDTH), **MICROSOFT),
    "fast_gelu": lambda g, x: g.FastGelu(x, g.weights(WIDTH), **MICROSOFT),
    "quick_gelu": lambda g, x: g.QuickGelu(x, alpha=1.3, **MICROSOFT),
    "matmul": lambda g, x: g.FusedMatMul(x, x, transB=1, alpha=0.2, **MICROSOFT),
    "gemm": lambda g, x: g.FusedGemm(
        g.Flatten(x, axis=2),
        g.weights(WIDTH, 5),
        g.weights(5),
        activation="LeakyRelu",
        activation_alpha=0.3,
        **MICROSOFT,
    ),
    "conv": lambda g, x: g.FusedConv(
        g.Unsqueeze(x, [1]),
        g.weights(3, 1, 1, 3),
        g.weights(3),
        activation="Clip",
        activation_params=[-1.0, 2.0],
        **MICROSOFT,
    ),
    "rms_norm": lambda g, x: g.SimplifiedLayerNormalization(x, g.weights(WIDTH)),
    "skip_norm": skip_norm,
    "skip_rms_norm": lambda g, x: g.SkipSimplifiedLayerNormalization(x, g.Sin(x), g.weights(WIDTH), **MICROSOFT),
    "embed_norm": lambda g, x: g.EmbedLayerNormalization(
        "mask",
        "mask",
        g.weights(2, WIDTH),
        g.weights(16, WIDTH),
        g.weights(2, WIDTH),
        g.weights(WIDTH),
        g.weights(WIDTH),
        outputs=2,
        **MICROSOFT,
    )[0],
    "attention": attention,
    "causal_attention": lambda g, x: attention(g, x, unidirectional=1),
    "multi_head": lambda g, x: g.MultiHeadAttention(
        x, g.Sin(x), g.Cos(x), g.weights(3 * WIDTH), "mask", num_heads=HEADS, **MICROSOFT
    ),
    "rotary": lambda g, x: g.RotaryEmbedding(x, np.int64([3]), *angles(), **MICROSOFT),
    "rotary_interleaved": lambda g, x: g.RotaryEmbedding(
        x, g.Cast("mask", to=7), *angles(), interleaved=1, **MICROSOFT
    ),
}


@pytest.mark.parametrize("name", OPERATORS)
def test_operator(setting, name):
    g = Graph()
    g.input("mask", ["batch", "length"], np.int32)
    y = OPERATORS[name](g, g.input("x", ["batch", "length", WIDTH]))
    feeds = [
        {"x": normal(batch, length, WIDTH), "mask": np.int32(np.arange(length) < length - np.arange(batch)[:, None])}
        for batch, length in SHAPES
    ]
    setting.check(g.model(y), feeds)


@pytest.mark.parametrize("attributes", [{}, {"do_rotary": 1}, {"softcap": 2.0}, {"local_window_size": 3}], ids=str)
def test_group_query_attention_on_a_prompt_and_then_a_token(setting, attributes):
    shared = 2
    g = Graph()
    q, k, v = (
        g.input(name, ["batch", "new", heads * DEPTH])
        for name, heads in zip("qkv", (HEADS, shared, shared), strict=True)
    )
    past = [g.input(name, ["batch", shared, "past", DEPTH]) for name in ("past_k", "past_v")]
    lengths = g.input("last", ["batch"], np.int32), g.input("total", [], np.int32)
    tables = angles() if "do_rotary" in attributes else ()
    outputs = g.GroupQueryAttention(
        q, k, v, *past, *lengths, *tables, outputs=3, num_heads=HEADS, kv_num_heads=shared, **attributes, **MICROSOFT
    )

    def feed(batch, new, old):
        return {
            "q": normal(batch, new, WIDTH),
            **{name: normal(batch, new, shared * DEPTH, seed=seed) for seed, name in enumerate("kv")},
            **{name: normal(batch, shared, old, DEPTH, seed=seed) for seed, name in enumerate(past)},
            "last": np.full(batch, old + new - 1, np.int32),
            "total": np.array(old + new, np.int32),
        }

    setting.check(g.model(*outputs), [feed(2, 6, 0), feed(2, 1, 6), feed(1, 1, 9)])
