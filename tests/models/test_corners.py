"""Unusual sizes, unusual outputs, errors at run time, and models that other runtimes have got wrong."""

import json
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import networks
import numpy as np
import pytest
from checking import assert_close, load_oracle
from graphs import Graph, normal

import keelrt

KNOWN_FAULTS = json.loads(Path(__file__).with_name("known_faults.json").read_text())


def array(description):
    return np.array(description["values"], description["dtype"]).reshape(description["shape"])


@pytest.mark.parametrize("case", KNOWN_FAULTS, ids=lambda case: case["name"])
def test_known_fault(tier, case):
    outputs = tier.load(case["model"]).run(None, {name: array(value) for name, value in case["inputs"].items()})
    for got, wanted in zip(outputs, case["outputs"], strict=True):
        assert_close(got, array(wanted))


def test_empty_batch(setting):
    session = setting.load(networks.classifier())
    assert [y.shape for y in session.run(None, *networks.images((0, 32, 32)))] == [(0, 10), (0, 10), (0, 64, 4, 4)]


def test_sizes_of_zero_and_one(setting):
    g = Graph()
    a, b = g.input("a", ("m", "k")), g.input("b", ("k", "n"))
    product = g.Add(g.MatMul(a, b), 1.0)
    joined = g.Concat(a, product, axis=1)
    model = g.model(product, joined, g.ReduceSum(joined, [0]), g.Softmax(joined), g.CumSum(a, 1), g.Tile(b, [2, 3]))
    session = setting.load(model)
    for m, k, n in np.ndindex(3, 3, 3):
        x, y = normal(m * m, k * k), normal(k * k, n * n)
        joined = np.concatenate([x, x @ y + 1], axis=1)
        softmax = np.exp(joined) / np.exp(joined).sum(1, keepdims=True)
        expected = x @ y + 1, joined, joined.sum(0, keepdims=True), softmax, x.cumsum(1), np.tile(y, (2, 3))
        for got, wanted in zip(session.run(None, {"a": x, "b": y}), expected, strict=True):
            assert_close(got, wanted, setting.limit, floor=1, what=f"at {x.shape} and {y.shape}")


def test_broadcasting_decided_at_run_time(device):
    model = "g (float[a, b] x, float[c, d] y) => (float[e, f] z, int64[2] size) { z = Sub(x, y)  size = Shape(z) }"
    pairs = [((3, 4), (3, 4)), ((1, 4), (3, 1)), ((3, 4), (1, 1)), ((1, 1), (5, 2)), ((0, 1), (1, 6)), ((1, 2), (0, 2))]
    session = device.check(model, [{"x": normal(*x), "y": normal(*y, seed=1)} for x, y in pairs])
    for x, y in [((3, 4), (2, 4)), ((0, 4), (2, 4))]:
        with pytest.raises(keelrt.InvalidArgument, match="Sub"):
            session.run(None, {"x": normal(*x), "y": normal(*y)})


def test_batches_of_a_product_broadcast_at_run_time(setting):
    model = "g (float[a, b, 5, 8] x, float[c, d, 8, 3] y) => (float[e, f, 5, 3] z) { z = MatMul(x, y) }"
    batches = [((2, 3), (2, 3)), ((1, 3), (2, 1)), ((2, 3), (1, 1)), ((1, 1), (4, 2))]
    setting.check(model, [{"x": normal(*x, 5, 8), "y": normal(*y, 8, 3)} for x, y in batches])


def test_axes_without_names_are_independent(device):
    model = """g (float[?, ?] x, float[?] y) => (float[?] z) <int64[1] flat = {-1}> {
        f = Reshape(x, flat)
        z = Concat<axis = 0>(f, y)
    }"""
    device.check(model, [{"x": normal(2, 3), "y": normal(4)}, {"x": normal(5, 1), "y": normal(0)}])


def test_outputs_that_need_no_work(setting):
    model = """g (float[n, 2] x, float[3] unused) => (float[n, 2] x, float[n, 2] same, float[2] w, float[2] folded,
                                                    float[n, 2] a, float[n, 2] b, float[m] view, int64[2] size)
               <float[2] w = {1, 2}, int64[1] flat = {-1}> {
        same = Identity(x)
        folded = Neg(w)
        a = Relu(x)
        b = Relu(x)
        view = Reshape(a, flat)
        size = Shape(x)
    }"""
    feeds = [{"x": normal(n, 2), "unused": normal(3)} for n in (3, 1, 0)]
    session = setting.check(model, feeds)
    outputs = session.run(None, feeds[0])
    for number, output in enumerate(outputs):
        output[...] = number
    assert [np.unique(output).tolist() for output in outputs] == [[number] for number in range(len(outputs))]
    assert_close(feeds[0]["x"], normal(3, 2))
    assert [y.tolist() for y in session.run(["folded", "w"], feeds[0])] == [[-1, -2], [1, 2]]


def test_results_follow_the_values_at_a_repeated_shape(setting):
    feeds = [{"image": normal(2, 3, 16, 16, seed=seed)} for seed in range(5)]
    setting.check(networks.classifier(), feeds)


def test_more_shapes_than_any_cache_holds(device):
    device.check(
        "g (float[n] x) => (float[n] y) { e = Exp(x)  y = Softmax(e) }", [{"x": normal(n)} for n in range(1, 300)]
    )


def test_values_that_decide_shapes(device):
    model = """g (float[2, 3, 4] x, int64[2] shape, int64[k] axes, int64[1] end)
            => (float[a, b] y, float[c, d, e] z, float[f, 3, 4] s)
               <int64[1] zero = {0}> { y = Reshape(x, shape)  z = ReduceSum(x, axes)  s = Slice(x, zero, end) }"""
    cases = [([6, 4], [0], [1]), ([-1, 2], [0], [9]), ([0, -1], [2], [-2]), ([6, 4], [-1, 1], [1])]
    feeds = [{"x": normal(2, 3, 4), "shape": np.array(s), "axes": np.array(a), "end": np.array(e)} for s, a, e in cases]
    session = device.check(model, feeds)
    with pytest.raises(keelrt.Error, match="Reshape"):
        session.run(None, feeds[0] | {"shape": np.array([5, 5])})


INDEXED = {
    "Gather": lambda g, x, i: g.Gather(x, i),
    "GatherElements": lambda g, x, i: g.GatherElements(x, i),
    "GatherND": lambda g, x, i: g.GatherND(x, i),
    "ScatterElements": lambda g, x, i: g.ScatterElements(x, i, g.weights(2, 1)),
    "ScatterND": lambda g, x, i: g.ScatterND(x, i, g.weights(2, 3)),
}


@pytest.mark.parametrize("op", INDEXED)
def test_index_out_of_range_is_an_error_that_passes(device, op):
    g = Graph()
    model = g.model(INDEXED[op](g, g.input("x", ("n", 3)), g.input("i", (2, 1), np.int64)))
    good = {"x": normal(4, 3), "i": np.array([[3], [-4]])}
    session, (wanted,) = device.load(model), load_oracle(model).run(None, good)
    for index in (4, -5, 2**32, 2**32 + 1, 2**63 - 1, -(2**63)):
        with pytest.raises(keelrt.InvalidArgument, match=op):
            session.run(None, good | {"i": np.array([[1], [index]])})
        assert_close(session.run(None, good)[0], wanted)
    with pytest.raises(keelrt.InvalidArgument, match=op):
        session.run(None, good | {"x": normal(0, 3)})


def test_sizes_that_do_not_fit_are_errors_that_pass(device):
    session = device.load(networks.segmenter())
    with pytest.raises(keelrt.InvalidArgument, match="Concat"):
        session.run(None, *networks.images((1, 22, 22)))
    assert session.run(None, *networks.images((1, 8, 8)))[0].shape == (1, 5, 8, 8)


def test_sequence_longer_than_the_position_table(device):
    with pytest.raises(keelrt.InvalidArgument):
        device.load(networks.Encoder("eager").model()).run(None, *networks.sentences((1, 513)))


def test_unsupported_operators_are_listed_at_once(device):
    model = """<ir_version: 9, opset_import: ["" : 17, "com.example" : 1]> g (float[2] x, bool c) => (float[2] y) {
        a = com.example.First(x)
        b = Relu(a)
        d = com.example.Relu(b)
        y = If(c) <then_branch = t () => (float[2] p) { p = com.example.Hidden(d) },
                   else_branch = e () => (float[2] q) { q = com.example.First(d) }>
    }"""
    with pytest.raises(keelrt.Unsupported) as caught:
        device.load(model)
    assert all(name in str(caught.value) for name in ("First", "Relu", "Hidden", "com.example"))


@pytest.mark.parametrize(
    ("make_model", "feeds"),
    [
        (lambda: networks.Encoder("sdpa").model(), networks.sentences((2, 13), (1, 40), (3, 5))),
        (networks.detector_tail, [networks.detections(1, 200, count) for count in (0, 7, 300)]),
        (networks.recurrence, [networks.steps(2, 5), networks.steps(2, 2), networks.steps(3, 4)]),
    ],
    ids=["encoder", "detector", "recurrence"],
)
def test_many_threads_on_one_engine(device, make_model, feeds):
    model = make_model()
    session, oracle = device.load(model), load_oracle(model)
    expected = [oracle.run(None, feed) for feed in feeds]
    with ThreadPoolExecutor(8) as pool:
        results = list(pool.map(lambda feed: session.run(None, feed), feeds * 40))
    for outputs, wanted in zip(results, expected * 40, strict=True):
        for pair in zip(outputs, wanted, strict=True):
            assert_close(*pair)


@pytest.mark.parametrize("target", [[-1, -1, 1], [-2, 3, 4], [0, 0, 0], [2**62, 4, -1], [5, -1, 1]])
def test_bad_reshape_target_in_an_input(device, target):
    session = device.load("g (float[2, 12] x, int64[3] shape) => (float[a, b, c] y) { y = Reshape(x, shape) }")
    with pytest.raises(keelrt.InvalidArgument):
        session.run(None, {"x": normal(2, 12), "shape": np.array(target)})


@pytest.mark.filterwarnings("error::keelrt.Notice")
def test_last_row_broadcasts_without_another_compilation(device):
    g = Graph()
    sums = g.CumSum(g.Abs(g.input("x", ("rows", "columns"))), 0)
    model = g.model(g.Div(sums, g.Slice(sums, [-1], [2**63 - 1], [0])))
    device.check(model, [{"x": normal(rows, 3)} for rows in (5, 1, 8)])


@pytest.mark.filterwarnings("ignore::keelrt.Notice")
@pytest.mark.parametrize("declared", ["[a, b, c]", "[1, b, 0]", "[1, b, 3]"])
def test_an_empty_part_may_have_any_other_sizes(device, declared):
    model = (
        f"g (float{declared} cache, float[d, e, f] x) => (float[?, ?, ?] y) {{ y = Concat<axis = 1>(cache, x, cache) }}"
    )
    caches = {"[a, b, c]": [(2, 4, 5), (0, 0, 0), (7, 0, 2)], "[1, b, 0]": [(1, 0, 0)], "[1, b, 3]": [(1, 0, 3)]}[
        declared
    ]
    session = device.check(model, [{"cache": normal(*shape), "x": normal(2, 3, 5)} for shape in caches])
    with pytest.raises(keelrt.InvalidArgument, match="Concat"):
        session.run(None, {"cache": normal(1, 2, caches[-1][2]), "x": normal(2, 3, 5)})


def test_a_loop_appends_to_a_list_that_starts_with_no_columns(device):
    model = """g (float[a, b] start, float[n, k] x, int64 trips) => (float[?, ?] y) {
        y = Loop(trips, "", start) <body = b (int64 i, bool c, float[?, ?] list) => (bool d, float[?, ?] longer) {
            d = Identity(c)  longer = Concat<axis = 0>(list, x) }>
    }"""
    starts = [(0, 0), (2, 3), (0, 5)]
    session = device.check(
        model, [{"start": normal(*each), "x": normal(2, 3), "trips": np.array(3)} for each in starts]
    )
    with pytest.raises(keelrt.InvalidArgument, match="Concat"):
        session.run(None, {"start": normal(1, 5), "x": normal(2, 3), "trips": np.array(1)})
