"""Gathers by constant tables, sampling at computed points, and work on constants alone: plans and answers."""

import re
from dataclasses import replace

import numpy as np
import pytest
from graphs import Graph, normal

import keelrt

TARGETS = pytest.mark.parametrize("target", [("cpu", "fp32"), ("cuda", "fp16")], ids="-".join)
HEADS, TOKENS, DEPTH, BUCKETS = 3, 67, 16, 88
WIDTH = HEADS * DEPTH


def disentangled_attention(batch, fill=None, added_mask=False):
    """DeBERTa's: the scores gain the products of each query and each key with the embedding of their distance."""
    g = Graph()
    x = g.input("x", [batch, TOKENS, WIDTH])
    weights = [g.operand(g.weights(WIDTH, WIDTH, scale=0.1)) for _ in range(3)]
    embeddings = g.operand(g.weights(1, BUCKETS, WIDTH))

    def by_head(y, length):
        return g.Reshape(g.Transpose(g.Reshape(y, [-1, length, HEADS, DEPTH]), perm=[0, 2, 1, 3]), [-1, length, DEPTH])

    def transposed(y):
        return g.Transpose(y, perm=[0, 2, 1])

    def by_distance(y, w):
        positions = g.Tile(by_head(g.MatMul(embeddings, w), BUCKETS), [batch, 1, 1])
        indices = g.Expand(g.random.integers(0, BUCKETS, (1, TOKENS, TOKENS)), [batch * HEADS, TOKENS, TOKENS])
        return g.GatherElements(g.MatMul(y, transposed(positions)), indices, axis=-1)

    q, k, v = (by_head(g.MatMul(x, w), TOKENS) for w in weights)
    bias = g.Add(by_distance(q, weights[1]), transposed(by_distance(k, weights[0])))
    if added_mask:
        bias = g.Add(bias, g.input("mask", [TOKENS, TOKENS]))
    scores = g.Add(g.MatMul(q, transposed(k)), g.Div(bias, 1.7))
    if fill:
        scores = g.Where(g.input("hidden", [TOKENS, TOKENS], np.bool_), fill, scores)
    return g.model(g.MatMul(g.Softmax(scores), v))


@pytest.mark.parametrize("batch", [1, 5])
def test_disentangled_attention(setting, batch):
    setting.check(disentangled_attention(batch), [{"x": normal(batch, TOKENS, WIDTH)}])


@TARGETS
@pytest.mark.parametrize("batch", [1, 5])
def test_disentangled_attention_has_one_projection_and_reads_small_tables(dump, target, batch):
    plan = dump(disentangled_attention(batch), "plan", *target)
    assert re.findall(rf"matmul \w+ batch=1 m=(\d+) n=(\d+) k={WIDTH}", plan) == [(f"{batch * TOKENS}", f"{3 * WIDTH}")]
    tables = re.findall(r"(int\d+) = in\d+\[\((\d+)\)\*i\d \+ \(1\)\*i\d\]", plan)
    assert tables == [({"cpu": "int64", "cuda": "int32"}[target[0]], f"{TOKENS}")] * 2
    assert "less" not in plan


def test_disentangled_attention_with_a_finite_fill(setting):
    hidden = normal(TOKENS, TOKENS) > 0
    hidden[5] = True
    setting.check(disentangled_attention(2, fill=-1e9), [{"x": normal(2, TOKENS, WIDTH), "hidden": hidden}])


@TARGETS
@pytest.mark.parametrize(("added_mask", "step"), [(False, "attention +bias"), (True, "softmax")])
def test_a_finite_fill_hides_scores_unless_a_mask_may_lie_below_it(steps, target, added_mask, step):
    assert step in steps(disentangled_attention(2, fill=-1e9, added_mask=added_mask), target)


def test_a_mask_that_a_matmul_makes_may_lie_below_a_finite_fill(device):
    g = Graph()
    q, k, v = (g.input(name, [1, 2, 8, 16]) for name in "qkv")
    mask = g.MatMul(g.input("rows", [8, 2]), g.Mul(g.input("padding", [2, 8]), -1e9))
    scores = g.Add(g.MatMul(q, g.Transpose(k, perm=[0, 1, 3, 2])), mask)
    scores = g.Where(g.input("hidden", [8, 8], np.bool_), -1e9, scores)
    feed = {name: normal(1, 2, 8, 16, seed=ord(name)) for name in "qkv"}
    feed |= {"rows": np.float32([[1, 0]] * 8), "padding": np.float32([np.arange(8) < 3] * 2)}
    device.check(g.model(g.MatMul(g.Softmax(scores), v)), [feed | {"hidden": np.triu(np.ones((8, 8), bool), 1)}])


def gather_by_table(axis, least, batch=3, greatest=6):
    g = Graph()
    table = g.random.integers(least, greatest + 1, (1, 65, 67))
    x = g.input("x", [batch, *([7, 69] if axis == 1 else [66, 7])])
    indices = g.Expand(table, g.Concat(g.Shape(x, end=1), [65, 67], axis=0))
    return g.model(g.Pad(g.GatherElements(g.Neg(x), indices, axis=axis), [0, 1, 2, 0, 2, 1]))


@pytest.mark.parametrize("batch", [3, "n"])
@pytest.mark.parametrize("least", [0, -7])
@pytest.mark.parametrize("axis", [1, 2])
def test_gather_by_a_broadcast_table(device, axis, least, batch):
    shape = [7, 69] if axis == 1 else [66, 7]
    device.check(gather_by_table(axis, least, batch), [{"x": normal(n, *shape)} for n in {3, 3 if batch == 3 else 1}])


def test_a_bad_index_in_a_table_is_an_error(device):
    with pytest.raises(keelrt.Error, match="index 7 is out of range"):
        device.load(gather_by_table(2, 0, greatest=7))


def test_a_table_is_checked_against_the_size_of_each_input(device):
    g = Graph()
    indices = g.Expand(g.random.integers(0, 7, (1, 65, 67)), [3, 65, 67])
    model = g.model(g.GatherElements(g.input("x", [3, 65, "n"]), indices, axis=2))
    device.check(model, [{"x": normal(3, 65, n)} for n in (7, 11)])
    with pytest.raises(keelrt.Error, match="index 6 is out of range"):
        device.load(model).run(None, {"x": normal(3, 65, 6)})


@pytest.mark.parametrize("op", ["Gather", "GatherElements", "ScatterElements"])
def test_no_index_is_out_of_range_if_there_are_none(device, op):
    g = Graph()
    x = g.input("x", ["n", 4])
    zeros = g.Expand([0], g.Shape(x, end=1) if op == "Gather" else g.Shape(x))
    y = g.ScatterElements(x, zeros, x, reduction="add") if op == "ScatterElements" else getattr(g, op)(x, zeros)
    device.check(g.model(y), [{"x": normal(n, 4)} for n in (3, 0)])


def test_a_bad_index_from_an_input_is_an_error(device):
    g = Graph()
    indices = g.Expand(g.input("i", [1, 5, 2], np.int64), [3, 5, 2])
    session = device.load(g.model(g.GatherElements(g.input("x", [3, 5, 7]), indices, axis=2)))
    with pytest.raises(keelrt.Error, match="out of range"):
        session.run(None, {"x": normal(3, 5, 7), "i": np.arange(10).reshape(1, 5, 2) % 8})


LEVELS = [(9, 7), (5, 3)]


def deformable_attention():
    """RT-DETR's: each level of a pyramid is sampled at its own points, and the samples are weighted."""
    g = Graph()
    samples = [
        g.GridSample(
            g.Transpose(g.input(f"x{level}", [3, *sizes, 10]), perm=[0, 3, 1, 2]),
            g.input(f"grid{level}", [3, 13, 4, 2]),
        )
        for level, sizes in enumerate(LEVELS)
    ]
    return g.model(g.ReduceSum(g.Mul(g.Concat(*samples, axis=-1), g.weights(3, 1, 13, 8)), [-1]))


def test_deformable_attention(device):
    feed = {f"x{level}": normal(3, *sizes, 10) for level, sizes in enumerate(LEVELS)}
    feed |= {f"grid{level}": normal(3, 13, 4, 2, seed=level) for level in range(len(LEVELS))}
    device.check(deformable_attention(), [feed])


def test_a_grid_sample_finds_its_taps_in_one_region(dump):
    plan = dump(deformable_attention(), "plan", "cuda", "fp16")
    results = [len(re.findall(r"^ +out", region, re.MULTILINE)) for region in plan.split("region for")[1:]]
    # Four rows and four weights for each level, then its samples, and their sum.
    assert sorted(results) == [1] * (len(LEVELS) + 1) + [8] * len(LEVELS)


def scattered_constants(reduction):
    g = Graph(opset=18)
    table = g.weights(71, 67)
    for column in (3, 5):
        places = np.stack([np.arange(71), np.full(71, column)], axis=1)
        table = g.ScatterND(table, places, g.Tanh(g.Gather(table, column + 2, axis=1)), reduction=reduction)
    return g.model(g.Add(g.input("x", [71, 67]), table), table)


@pytest.mark.parametrize("reduction", ["none", "add"])
def test_scatters_of_constants(device, reduction):
    device.check(scattered_constants(reduction), [{"x": normal(71, 67)}])


@TARGETS
def test_scatters_of_constants_are_computed_at_load(steps, target):
    assert steps(scattered_constants("none"), target) == ["region"]


def test_a_chain_of_constant_scatters_too_long_to_fold_at_once(device, dump):
    g = Graph(opset=18)
    table = g.weights(128, 128)
    for link in range(300):
        table = g.ScatterND(table, np.array([[link % 128, link % 7]]), np.float32([link]), reduction="add")
    model = g.model(g.Add(g.input("x", [128, 128]), table))
    assert 0 < dump(model, "import", "cpu", "fp32").count("= scatter") < 50
    device.check(model, [{"x": normal(128, 128)}])


def projected_constants(dtype):
    g = Graph()
    table = g.LayerNormalization(g.weights(131, 43).astype(dtype), g.weights(43).astype(dtype))
    projected = g.Gemm(table, g.weights(77, 43).astype(dtype), transB=1, alpha=0.5)
    return g.model(g.Add(g.input("x", [131, 77]), g.Cast(projected, to=1)))


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_products_of_constants(device, dtype):
    limit = 2e-3 if dtype == np.float16 else 0
    replace(device, least_limit=limit).check(projected_constants(dtype), [{"x": normal(131, 77)}])


@TARGETS
@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_products_of_constants_are_computed_at_load(steps, target, dtype):
    assert steps(projected_constants(dtype), target) == ["region"]


def attention_over_an_image(rows, columns, masked=False, swapped=False):
    """SAM's: each query has a score for each row of keys and one for each column, and a key's bias is their sum."""
    g = Graph()
    pixels = rows * columns
    q, k, v = (g.input(name, ["n", HEADS, pixels, 20]) for name in "qkv")
    by_row = g.Reshape(g.MatMul(q, g.weights(20, rows, scale=0.3)), [-1, HEADS, pixels, rows, 1])
    by_column = g.Reshape(g.MatMul(q, g.weights(20, columns, scale=0.3)), [-1, HEADS, pixels, 1, columns])
    if masked:
        by_column = g.Add(by_column, np.where(np.arange(columns) % 3, 0, -np.inf).astype(np.float32))
    bias = g.Reshape(g.Add(*[by_row, by_column][:: -1 if swapped else 1]), [-1, HEADS, pixels, pixels])
    scores = g.Mul(g.MatMul(q, g.Transpose(k, perm=[0, 1, 3, 2])), 0.21)
    return g.model(g.MatMul(g.Softmax(g.Add(scores, bias)), v))


# With the attention's step on a GPU in fp16.
IMAGES = {
    "small": ({"rows": 9, "columns": 11}, "attention"),
    "swapped": ({"rows": 9, "columns": 9, "swapped": True}, "attention"),
    "deep": ({"rows": 8, "columns": 105}, "attention"),
    "masked": ({"rows": 9, "columns": 11, "masked": True}, "attention +bias"),
    "narrow": ({"rows": 3, "columns": 11}, "attention +bias"),
}


@pytest.mark.parametrize("name", IMAGES)
def test_attention_over_an_image(setting, name):
    form = IMAGES[name][0]
    shape = (2, HEADS, form["rows"] * form["columns"], 20)
    setting.check(attention_over_an_image(**form), [{x: normal(*shape, seed=ord(x)) for x in "qkv"}])


@pytest.mark.parametrize("name", IMAGES)
def test_a_bias_of_rows_and_columns_is_not_written_out(steps, name):
    form, step = IMAGES[name]
    assert step in steps(attention_over_an_image(**form), ("cuda", "fp16"))
