"""Norms and rotary embeddings that the GPU folds into matmuls, and the near misses that it must leave alone."""

import numpy as np
import pytest
from graphs import Graph, normal

HALF = ("cuda", "fp16")
TOKENS, WIDTH, HEADS, DEPTH = 37, 96, 4, 24
MANY = 1027  # rows, enough for a norm to be folded


def check(setting, model, tokens=TOKENS, batches=(3, 1)):
    feeds = [{"x": normal(batch, tokens, WIDTH)} for batch in batches]
    result = setting.check(model, feeds).verify(feeds[0])
    assert result.agrees, result.summary


def dense(g, x, inputs=WIDTH, outputs=WIDTH, scale=1.0):
    return g.Add(g.MatMul(x, g.weights(inputs, outputs, scale=scale * inputs**-0.5)), g.weights(outputs))


def layer_norm(g, x, scale=1.0, width=WIDTH):
    return g.LayerNormalization(x, g.weights(width, scale=0.3 * scale, mean=scale), g.weights(width, scale=scale))


def rms_norm(g, x):
    return g.RMSNormalization(x, g.weights(WIDTH, scale=0.3, mean=1.0))


def between(norm=layer_norm, after=lambda g, y: [g.Gelu(dense(g, y))], width=WIDTH, mean=0.0, tokens=MANY):
    g = Graph(opset=23)
    x = dense(g, g.input("x", ["n", tokens, WIDTH]), outputs=width)
    return g.model(*after(g, norm(g, g.Add(x, mean))))


def gated(g, y):
    return [g.Mul(g.Gelu(g.MatMul(y, g.weights(WIDTH, 40, scale=0.1))), dense(g, g.Identity(y), outputs=40))]


def shared_weights(g, y):
    weights = g.operand(g.weights(WIDTH, WIDTH, scale=0.1))
    return [g.MatMul(g.Relu(g.MatMul(y, weights)), weights)]


# The arguments, and how many norms keep their kernel.
NORMS = {
    "plain": ({}, 0),
    "rms": ({"norm": rms_norm}, 0),
    "with_a_mean": ({"mean": 3.0}, 0),
    "gated": ({"after": gated}, 0),
    "scaled": ({"after": lambda g, y: [g.Mul(dense(g, y, outputs=13), 0.25)]}, 0),
    "twice": ({"after": lambda g, y: [dense(g, rms_norm(g, g.Relu(dense(g, y))))]}, 0),
    "tiny_scales": (
        {
            "norm": lambda g, x: layer_norm(g, x, 1e-3),
            "after": lambda g, y: [g.Mul(g.MatMul(y, g.weights(WIDTH, 8, scale=1e-3)), 1e5)],
        },
        0,
    ),
    "also_a_residual": ({"after": lambda g, y: [g.Add(dense(g, y), y)]}, 1),
    "also_an_output": ({"after": lambda g, y: [dense(g, y), y]}, 1),
    "shared_weights": ({"after": shared_weights}, 1),
    "odd_width": (
        {"width": 40, "norm": lambda g, x: layer_norm(g, x, width=40), "after": lambda g, y: [dense(g, y, 40)]},
        1,
    ),
}


@pytest.mark.parametrize("name", NORMS)
def test_a_norm_between_matmuls_has_no_kernel(steps, name):
    arguments, kept = NORMS[name]
    plan = steps(between(**arguments), HALF)
    assert plan.count("norm") == kept
    assert any("+row_sums" in step for step in plan) == any("+norm" in step for step in plan) == (kept == 0)


def test_float32_and_few_rows_keep_their_norms(steps):
    assert "norm" in steps(between(tokens=TOKENS), HALF)
    assert "norm" in steps(between(), ("cuda", "tf32"))


@pytest.mark.parametrize("name", NORMS)
def test_folded_norms_are_right(every_setting, name):
    check(every_setting, between(**NORMS[name][0]), MANY, (2, 1))


def test_a_row_of_equal_numbers_gives_the_shift(setting):
    g = Graph()
    equal = g.MatMul(g.input("x", ["n", MANY, WIDTH]), np.ones((WIDTH, WIDTH), np.float32))
    norm = g.LayerNormalization(equal, g.weights(WIDTH, mean=1.0), g.weights(WIDTH), epsilon=1e-12)
    setting.check(g.model(dense(g, norm)), [{"x": np.round(normal(2, MANY, WIDTH) * 4)}])


ANGLES = np.outer(np.arange(TOKENS), 0.7 ** np.arange(DEPTH // 2)).astype(np.float32)
BOTH_HALVES = np.tile(ANGLES, 2)[None, None]


def rotate_half(g, x, angles):
    first, second = g.Split(x, axis=3, num_outputs=2, outputs=2)
    return g.Add(g.Mul(x, g.Cos(angles)), g.Mul(g.Concat(g.Neg(second), first, axis=3), g.Sin(angles)))


def positions(g):
    """They differ from sample to sample, and are known only when the model runs."""
    return g.Mod(g.ArgMax("x", axis=2, keepdims=0), TOKENS)


def computed_angles(g):
    half = g.Unsqueeze(g.Gather(ANGLES, positions(g)), [1])
    return g.Concat(half, half, axis=3)


def rotary_operator(g, x, **attributes):
    return g.RotaryEmbedding(x, np.cos(ANGLES), np.sin(ANGLES), positions(g), **attributes)


def attention(rotate_queries, rotate_keys=None, keeps_keys=False, batch="n"):
    g = Graph(opset=23)
    x = layer_norm(g, dense(g, g.input("x", [batch, TOKENS, WIDTH])))
    q, k, v = (g.Transpose(g.Reshape(dense(g, x), [0, 0, HEADS, DEPTH]), perm=[0, 2, 1, 3]) for _ in range(3))
    k = (rotate_keys or rotate_queries)(g, k)
    return g.model(g.Attention(rotate_queries(g, q), k, v), *([k] if keeps_keys else []))


def by_table(g, x):
    return rotate_half(g, x, BOTH_HALVES)


# The arguments, and whether the matmul rotates.
ROTATIONS = {
    "table": ((by_table,), True),
    "computed": ((lambda g, x: rotate_half(g, x, computed_angles(g)),), True),
    "operator": ((rotary_operator,), True),
    "interleaved": ((lambda g, x: rotary_operator(g, x, interleaved=1),), False),
    "halves_differ": ((lambda g, x: rotate_half(g, x, normal(1, 1, TOKENS, DEPTH)),), False),
    "heads_differ": ((lambda g, x: rotate_half(g, x, np.tile(normal(1, HEADS, TOKENS, DEPTH // 2), 2)),), False),
    "keys_differ": ((by_table, lambda g, x: rotate_half(g, x, 2 * BOTH_HALVES)), False),
    "keys_kept": ((by_table, None, True), False),
}


@pytest.mark.parametrize("name", ROTATIONS)
def test_the_projection_rotates_queries_and_keys(steps, name):
    arguments, rotates = ROTATIONS[name]
    assert ("matmul +bias +rotary" in steps(attention(*arguments), HALF)) == rotates


@pytest.mark.parametrize("name", ROTATIONS)
def test_rotations_are_right(setting, name):
    check(setting, attention(*ROTATIONS[name][0]))


def test_one_matmul_takes_a_norm_and_a_rotation(setting, steps):
    model = attention(by_table, batch=28)
    assert "matmul +bias +norm +rotary" in steps(model, HALF)
    check(setting, model, batches=(28,))
