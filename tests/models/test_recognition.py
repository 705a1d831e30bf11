"""Spellings of attention and the norms that must become one kernel, and what is said of those that do not.

tests/real/test_block_exports.py has PyTorch's own exports of such forms.
"""

import re

import numpy as np
import onnx
import pytest
import test_near_misses
from checking import Setting
from graphs import Graph, normal

import keelrt

HEADS, DEPTH = 2, 16
HALF, FLOAT = onnx.TensorProto.FLOAT16, onnx.TensorProto.FLOAT


@pytest.fixture
def recognised(tmp_path):
    def dump(model):
        onnx.save(model, path := tmp_path / "model.onnx")
        return keelrt.dump(path, "recognise", Setting("cpu").options())

    return dump


def swapped(g, x, rank=4):
    return g.Transpose(x, perm=[*range(rank - 2), rank - 1, rank - 2])


def scores(g, q, k):
    return g.MatMul(q, swapped(g, k))


def additive(g, hidden):
    return g.Where(hidden, np.finfo(np.float32).min, 0.0)


def with_heads_merged(g, x):
    return g.Reshape(x, g.Concat([-1], g.Shape(x, start=2), axis=0))


def merged_heads(g, q, k, v, hidden):
    """BART, DETR and Whisper before they used SDPA."""
    flat = g.MatMul(with_heads_merged(g, q), swapped(g, with_heads_merged(g, k), 3))
    apart = g.Reshape(flat, g.Concat(g.Shape(q, end=3), g.Shape(k, start=2, end=3), axis=0))
    return g.MatMul(g.Softmax(with_heads_merged(g, g.Add(apart, additive(g, hidden)))), with_heads_merged(g, v))


def dynamo_sdpa(g, q, k, v, hidden):
    turned = g.Reshape(swapped(g, with_heads_merged(g, k), 3), g.Gather(g.Shape(k), [0, 1, 3, 2]))
    weights = g.Softmax(g.Add(g.MatMul(g.Mul(q, 0.5), g.Mul(turned, 0.5)), g.Where(hidden, -np.inf, 0.0)))
    return g.MatMul(g.Where(g.IsNaN(weights), 0.0, weights), v)


def in_half(g, q, k, v, hidden):
    q, k, v = (g.Cast(x, to=HALF) for x in (g.Mul(q, 0.25), k, v))
    weights = g.Softmax(g.Cast(g.Where(hidden, np.float16(-65504), scores(g, q, k)), to=FLOAT))
    return g.MatMul(g.Cast(weights, to=HALF), v)


def five_axes(g, q, k, v, hidden):
    q, k, v, bias = (g.Unsqueeze(x, [1]) for x in (g.Concat(q, g.Neg(q), axis=1), k, v, additive(g, hidden)))
    q = g.Reshape(q, g.Concat([0, 2, HEADS], g.Shape(q, start=3), axis=0))
    return g.MatMul(g.Softmax(g.Add(g.MatMul(q, swapped(g, k, 5)), bias)), v)


def through(mask):
    return lambda g, q, k, v, hidden: g.MatMul(g.Softmax(mask(g, scores(g, q, k), hidden)), v)


ATTENTION = {
    "added": through(lambda g, s, hidden: g.Add(g.Div(s, 4.0), additive(g, hidden))),
    "subtracted": through(lambda g, s, hidden: g.Sub(s, g.Mul(g.Cast(hidden, to=FLOAT), 3.0))),
    "filled_with_a_billion": through(lambda g, s, hidden: g.Where(hidden, -1e9, s)),
    "scaled_after_a_fill": through(lambda g, s, hidden: g.Mul(g.Where(hidden, -1e30, s), 0.25)),
    "bias_then_fill": through(lambda g, s, hidden: g.Where(hidden, -1e30, g.Add(g.weights(HEADS, 1, 1), s))),
    "weights_on_the_right": lambda g, q, k, v, hidden: g.MatMul(swapped(g, v), swapped(g, g.Softmax(scores(g, q, k)))),
    **{form.__name__: form for form in (merged_heads, dynamo_sdpa, in_half, five_axes)},
}


def with_cache(form):
    """Each input names its length in its own way, as exporters do."""
    g = Graph(20)
    q = g.input("q", ["batch", HEADS, "new", DEPTH])
    k, v = (g.Concat(g.input(name, ["batch", HEADS, f"{name}_length", DEPTH]), q, axis=2) for name in "kv")
    return g.model(ATTENTION[form](g, q, k, v, g.input("hidden", ["batch", 1, 1, "total"], bool)))


def step(batch, new, past):
    """In a batch of three, the last has every key hidden."""
    hidden = np.arange(new + past) < np.array([0, 2, new + past])[:batch, None, None, None]
    cache = {name: normal(batch, HEADS, past, DEPTH, seed=seed) for seed, name in enumerate("kv", 1)}
    return {"q": 0.5 * normal(batch, HEADS, new, DEPTH), "hidden": hidden} | cache


@pytest.mark.filterwarnings("error::keelrt.Notice")
@pytest.mark.parametrize("form", ATTENTION)
def test_attention_with_a_cache(setting, recognised, form):
    model = with_cache(form)
    assert re.findall(r"= (attention|softmax|matmul)", recognised(model)) == ["attention"]
    if form == "in_half":
        setting = Setting(setting.device, setting.precision, least_limit=3e-3)
    setting.check(model, [step(3, 5, 4), step(1, 1, 9), step(2, 7, 0)])


def repeated_heads(g, x):
    """The repeat_kv of transformers."""
    batch, rest = g.Shape(x, end=1), g.Shape(x, start=2)
    spread = g.Expand(g.Unsqueeze(x, [2]), g.Concat(batch, [HEADS, 3], rest, axis=0))
    return g.Reshape(spread, g.Concat(batch, [3 * HEADS], rest, axis=0))


@pytest.mark.parametrize("form", ["added", "dynamo_sdpa"])
def test_repeated_key_value_heads_are_read_in_place(setting, tmp_path, form):
    g = Graph(20)
    q = g.input("q", ["batch", 3 * HEADS, "new", DEPTH])
    k, v = (repeated_heads(g, g.input(name, ["batch", HEADS, f"{name}_length", DEPTH])) for name in "kv")
    model = g.model(ATTENTION[form](g, q, k, v, g.input("hidden", ["batch", 1, 1, "total"], bool)))
    onnx.save(model, path := tmp_path / "model.onnx")
    assert "+group=3" in keelrt.dump(path, "plan", Setting("cpu").options())
    feeds = [step(2, 0, past) | {"q": normal(2, 3 * HEADS, new, DEPTH)} for new, past in [(5, 9), (1, 300)]]
    setting.check(model, feeds)


def normalised(g, x, axes, finish, centres=True):
    d = g.Sub(x, g.ReduceMean(x, axes)) if centres else x
    return finish(d, g.Add(g.ReduceMean(g.Pow(d, 2.0), axes), g.CastLike(1e-3, x)))


def divided(g, x, axes):
    return normalised(g, x, axes, lambda d, variance: g.Div(d, g.Sqrt(variance)))


NORMS = {
    "two_axes": lambda g, x: divided(g, x, [-2, -1]),
    "channels": lambda g, x: divided(g, g.Conv(x, g.weights(8, 4, 1, 1)), [1]),
    "instances": lambda g, x: divided(g, g.Reshape(x, [0, 0, -1]), [2]),
    "half": lambda g, x: divided(g, g.Cast(x, to=HALF), [-1]),
    "rms_by_power": lambda g, x: normalised(g, x, [-1], lambda d, v: g.Mul(g.Pow(v, -0.5), d), False),
    "rms_by_reciprocal": lambda g, x: normalised(g, x, [-1], lambda d, v: g.Mul(d, g.Reciprocal(g.Sqrt(v))), False),
}


@pytest.mark.parametrize("form", NORMS)
def test_norm(setting, recognised, form):
    g = Graph(18)
    model = g.model(NORMS[form](g, g.input("x", ["batch", 4, "height", 6])))
    assert re.findall(r"= (\w*norm|reduce)", recognised(model)) == ["rms_norm" if "rms" in form else "norm"]
    if form == "half":
        setting = Setting(setting.device, setting.precision, least_limit=3e-3)
    setting.check(model, [{"x": 1 + normal(2, 4, 5, 6)}, {"x": normal(1, 4, 1, 6)}])


@pytest.mark.parametrize(
    ("case", "line"),
    [
        ("attention_capped", r"attention at .*\(Softmax\): .*\(Tanh\) is neither a constant scale nor a mask"),
        ("attention_weights_are_output", r"attention at .*: .*\(Softmax\) is also used elsewhere"),
        ("attention_weights_scaled", r"attention at .*: .*\(Mul\) stands between the softmax and the product"),
        ("attention_row_all_filled", r"attention at .*: .*\(Where\) fills hidden scores .* use -inf"),
        ("norm_epsilon_outside", r"a norm at .*\(ReduceMean\): .*\(Add\) comes after the square root"),
        ("norm_epsilon_by_row", r"a norm at .*: .*\(Add\) does not add one constant epsilon"),
        ("norm_of_sum", r"a norm at .*\(ReduceSum\): .* is not the sum divided by the number"),
        ("norm_variance_not_centred", r"a norm at .*: .*\(Div\) divides another value"),
        ("gelu_other_root", r"GELU at .*\(Erf\): .* other than x / sqrt\(2\)"),
        ("gelu_other_half", r"GELU at .*\(Erf\): .* has the factor 0.505, not 0.5"),
        ("tanh_gelu_other_cubic", r"GELU at .*\(Tanh\): .* other than sqrt\(2 / pi\)"),
    ],
)
def test_a_near_match_says_why(recognised, case, line):
    (said,) = re.findall("^# nearly (.*)", recognised(test_near_misses.build(case)), re.MULTILINE)
    assert re.match(line, said)


@pytest.mark.parametrize("case", ["attention", "norm", "gelu", "softmax", "quick_gelu", "attention_shared_keys"])
def test_nothing_is_said_of_a_match_or_of_something_else(recognised, case):
    assert "# nearly" not in recognised(test_near_misses.build(case))
