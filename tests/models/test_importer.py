"""Functions, random numbers, Einsum, and ways of writing shapes that exporters use."""

import numpy as np
import onnx
import pytest
from checking import serialized
from graphs import Graph, normal

import keelrt

LOCAL = '<ir_version: 10, opset_import: ["" : 18, "local" : 1]>'
FUNCTION = '<domain: "local", opset_import: ["" : 18, "local" : 1]>'


def test_functions_with_references_defaults_and_omitted_inputs(device):
    model = f"""{LOCAL} g (float[n] x) => (float[n] y) {{ t = local.Outer<slope = 0.5>(x)  y = local.Inner(t) }}
        {FUNCTION} Outer<slope>(a, low) => (b) {{ c = Clip(a, low)  b = local.Inner<alpha: float = @slope>(c) }}
        {FUNCTION} Inner<alpha: float = 0.25>(a) => (b) {{ b = LeakyRelu<alpha: float = @alpha>(a) }}"""
    np.testing.assert_array_equal(device.load(model).run(None, {"x": np.float32([-8, 3])})[0], [-1, 3])


def test_a_function_that_calls_itself_is_refused(device):
    model = f"{LOCAL} g (float[2] x) => (float[2] y) {{ y = local.F(x) }} {FUNCTION} F(a) => (b) {{ b = local.F(a) }}"
    with pytest.raises(keelrt.Unsupported, match="nested more than"):
        device.load(model)


def test_random_numbers_differ_between_nodes_runs_and_iterations(device):
    model = """g (float[n] x) => (float[n] normal, float[n] uniform, float[n] coin, float[3, n] looped)
        <int64 trips = {3}> {
        normal = RandomNormalLike<mean = 2.0, scale = 3.0, seed = 1.0>(x)
        uniform = RandomUniformLike<low = -1.0, high = 5.0, seed = 2.0>(x)
        coin = Bernoulli<seed = 3.0>(x)
        looped = Loop<body = b (int64 i, bool c) => (bool d, float[n] e) {
            d = Identity(c)  e = RandomUniformLike<seed = 4.0>(x) }>(trips, "") }"""
    feed = {"x": np.full(100_000, 0.3, np.float32)}
    session = device.load(model)
    runs = [session.run(None, feed) for _ in range(3)]
    gaussian, uniform, coin, _ = runs[0]
    moments = [gaussian.mean(), gaussian.std(), uniform.mean(), uniform.min(), uniform.max(), coin.mean() * 10]
    np.testing.assert_allclose(moments, [2, 3, 2, -1, 5, 3], atol=0.05)
    assert np.mean(np.abs(gaussian - 2) < 3) == pytest.approx(0.683, abs=0.01)
    draws = np.vstack([np.vstack(run) for run in runs])
    assert np.abs(np.corrcoef(draws) - np.eye(len(draws))).max() < 0.02
    np.testing.assert_array_equal(device.load(model).run(None, feed)[0], gaussian)


@pytest.mark.parametrize(
    ("equation", "shapes"),
    [
        ("bhqd,bhkd->bhqk", [(2, 3, 4, 5), (2, 3, 6, 5)]),
        ("ij,jk,kl", [(2, 3), (3, 4), (4, 5)]),
        ("...ij, ...j -> i...", [(2, 1, 3, 4), (5, 4)]),
        ("iji,k->kj", [(3, 2, 3), (4,)]),
        ("ba", [(2, 3)]),
        ("ab,cd->", [(2, 3), (4, 5)]),
    ],
)
def test_einsum(device, equation, shapes):
    g = Graph()
    feed = {g.input(f"x{i}", shape): normal(*shape) for i, shape in enumerate(shapes)}
    (got,) = device.load(g.model(g.Einsum(*feed, equation=equation))).run(None, feed)
    np.testing.assert_allclose(got, np.einsum(equation, *feed.values()), atol=1e-5)


def test_random_numbers_of_a_given_shape(device):
    model = """g () => (float[300, 300] a, double[90000] b) {
        a = RandomNormal<shape = [300, 300], seed = 1.0>()  b = RandomUniform<shape = [90000], dtype = 11>() }"""
    a, b = device.load(model).run(None, {})
    np.testing.assert_allclose([a.mean(), a.std(), b.mean(), b.var()], [0, 1, 1 / 2, 1 / 12], atol=0.02)


def test_global_lp_pool(device):
    g = Graph()
    device.check(g.model(g.GlobalLpPool(g.input("x", ["n", 3, 5, 4]), p=3)), [{"x": normal(2, 3, 5, 4)}])


@pytest.mark.parametrize("bounds", [(1, -1), (-40, 2**63 - 1), (-50, -1), (1, 45), (-45, 44)], ids=str)
def test_long_chains_of_slices(device, bounds):
    g = Graph()
    x = g.input("x", ["n"])
    for _ in range(20):
        x = g.Slice(x, bounds[:1], bounds[1:])
    device.check(g.model(x), [{"x": normal(n)} for n in (60, 3, 47)])


def test_scales_that_are_computed_from_shapes(device):
    g = Graph(10)
    x, like = g.input("x", [1, 2, "h", "w"]), g.input("like", ["p", "q"])
    ratios = g.Div(g.Cast(g.Shape(like), to=1), g.Cast(g.Slice(g.Shape(x), [2], [4]), to=1))
    y = g.Resize(x, g.Concat([1.0, 1.0], ratios, axis=0))
    device.check(g.model(y), [{"x": normal(1, 2, 4, 8), "like": normal(*size)} for size in [(8, 16), (12, 6)]])


def test_resizing_keeps_images_apart(device):
    g = Graph(18)
    y = g.Resize(g.input("x", ["n", 1, 2, 2]), "", "", g.input("sizes", [4], np.int64), mode="linear")
    x = np.float32([1, np.inf]).reshape(2, 1, 1, 1) * np.ones((2, 2), np.float32)
    (got,) = device.load(g.model(y)).run(None, {"x": x, "sizes": np.int64([2, 1, 4, 4])})
    np.testing.assert_array_equal(got[0], np.ones((1, 4, 4)))


SLICING_LOOP = """g (float[n] x, int64 trips) => (float[?, ?] y) <int64[1] one = {1}, int64[1] zero = {0}> {
    y = Loop<body = b (int64 i, bool c) => (bool d, float[?] e) {
        d = Identity(c)  start = Unsqueeze(i, zero)  end = Add(start, one)  e = Slice(x, start, end) }>(trips, "") }"""


def test_scan_outputs_whose_size_is_known_only_in_the_loop(device):
    session = device.check(SLICING_LOOP, [{"x": normal(5), "trips": np.array(trips)} for trips in (5, 2)])
    with pytest.raises(keelrt.InvalidArgument, match="changed from 1 to 0 in iteration 5"):
        session.run(None, {"x": normal(5), "trips": np.array(6)})


def test_a_branch_that_cannot_run_fails_only_when_taken(device):
    model = """g (bool c, float[4] x) => (float[?] y) <int64[1] three = {3}> {
        y = If(c) <then_branch = t () => (float[?] p) { p = Reshape(x, three) },
                   else_branch = e () => (float[?] q) { q = Neg(x) }> }"""
    session, x = device.load(model), normal(4)
    np.testing.assert_array_equal(session.run(None, {"c": np.array(False), "x": x})[0], -x)
    with pytest.raises(keelrt.InvalidArgument, match="4 cannot be reshaped to 3"):
        session.run(None, {"c": np.array(True), "x": x})


def test_a_file_that_changes_is_not_read_again(device, tmp_path):
    g = Graph()
    model = g.model(g.Add(g.MatMul(g.input("a", ["m", 80]), g.weights(80, 80)), g.input("b", ["n", 80])))
    onnx.save(model, path := tmp_path / "model.onnx")
    session, feed = device.load(path), {"a": normal(3, 80), "b": normal(3, 80)}
    before = session.run(None, feed)
    path.write_bytes(serialized(model)[:100])
    np.testing.assert_array_equal(session.run(None, feed), before)
    with pytest.raises(keelrt.NoSuchFile, match="has changed since the model was loaded"):
        session.run(None, feed | {"b": normal(1, 80)})


def test_many_values_indexed_by_one_mask(device):
    g = Graph()
    x = g.input("x", ["n"])
    mask, total = g.Greater(x, 0.0), 0.0
    for _ in range(30):
        total = g.Add(total, g.GatherND(x, g.Transpose(g.NonZero(mask))))
    device.check(g.model(total), [{"x": normal(n)} for n in (20, 3)])


@pytest.mark.parametrize("op", ["STFT", "DFT"])
def test_the_phase_of_a_negative_mean_is_pi(device, op):
    """With atan2 as PyTorch's exporters spell it, which would give -pi for an imaginary part of exactly 0."""
    g = Graph(20)
    x = g.input("x", [3, 20, 1])
    bins = g.STFT(x, 20, np.hanning(21)[:20].astype(np.float32)) if op == "STFT" else g.DFT(x, onesided=1)
    real, imaginary = (g.Gather(g.Gather(bins, 0, axis=-2), part, axis=-1) for part in (0, 1))
    angle = g.Atan(g.Div(imaginary, real))
    phase = g.Where(g.Less(real, 0.0), g.Add(angle, g.Where(g.Greater(imaginary, 0.0), np.pi, -np.pi)), angle)
    signal = (np.float32([-1e-3, -50, 2])[:, None, None] * (1 + 0.1 * normal(3, 20, 1))).astype(np.float32)
    (got,) = device.load(g.model(phase)).run(None, {"x": signal})
    np.testing.assert_allclose(got.ravel(), [np.pi, np.pi, 0], atol=1e-6)


def test_sizes_from_data_that_meet_again_and_again(device):
    """As when fixed noise is cut to a predicted length, and then masked in every layer."""
    g = Graph()
    x, mask = (g.Compress(g.input(name, ["n"]), g.input(f"keep_{name}", ["n"], bool)) for name in ("x", "mask"))
    for _ in range(40):
        x = g.Add(g.Mul(mask, x), g.Mul(x, 0.5))
    feeds = [
        {"x": normal(5), "mask": 0.1 * normal(5, seed=1), "keep_x": np.arange(5) < a, "keep_mask": np.arange(5) < b}
        for a, b in [(3, 3), (1, 4), (4, 1), (0, 1)]
    ]
    device.check(g.model(x), feeds, floor=1e-30)
