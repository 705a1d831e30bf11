"""InferenceSession.verify: it passes right engines, and names the node of each planted fault and overflow."""

import os

import networks
import numpy as np
import pytest
from checking import Setting
from graphs import Graph, normal
from networks import linear, spelled_gelu

import keelrt

HALF = Setting("cuda", "fp16")
simulated = pytest.mark.skipif(
    os.environ.get("KEELRT_SIMULATE_GPU") != "1", reason="faults are planted in the simulator"
)

NETWORKS = {
    "classifier": (networks.classifier, networks.images((2, 32, 32))[0]),
    "segmenter": (networks.segmenter, networks.images((1, 16, 24))[0]),
    "encoder": (lambda: networks.Encoder("sdpa").model(), networks.sentences((2, 13))[0]),
    "detector": (networks.detector_tail, networks.detections(1, 200, 7)),
    "recurrence": (networks.recurrence, networks.steps(2, 5)),
}


@pytest.mark.parametrize("name", NETWORKS)
def test_a_right_engine_agrees(every_setting, name):
    make, feed = NETWORKS[name]
    session = every_setting.load(make())
    result = session.verify(feed)
    assert (result.verdict, result.nodes, result.kernel) == ("agrees", "", ""), result.summary
    assert [output.name for output in result.outputs] == [output.name for output in session.get_outputs()]
    assert all(output.error <= output.limit == every_setting.limit for output in result.outputs)
    assert result.kernels_checked >= len({step.nodes for step in session.profile(feed)}) // 2 > 0


@pytest.mark.filterwarnings("ignore::keelrt.Notice")
def test_plans_that_a_run_compiles_and_random_numbers(device):
    model = """g (float[a, b] x, float[c, d] y, int64[1] axes) => (float[?, ?] z, float[?, ?] noisy) {
        t = Add(x, y)  z = ReduceSum(t, axes)  noise = RandomNormalLike(t)  noisy = Add(t, noise) }"""
    session = device.load(model)
    for rows, axis in [(3, 0), (1, 1), (3, 0)]:
        result = session.verify({"x": normal(3, 4), "y": normal(rows, 4), "axes": np.int64([axis])})
        assert result.agrees and result.kernels_checked >= 2, result.summary


def test_causal_attention_after_a_past_of_any_length(device):
    g = Graph(24)
    new, past = g.input("new", [1, 2, "n", 8]), g.input("past", [1, 2, "p", 8])
    session = device.load(g.model(*g.Attention(new, new, new, "", past, past, is_causal=1, outputs=3)))
    assert session.verify({"new": normal(1, 2, 3, 8), "past": normal(1, 2, 5, 8)}).verdict == "agrees"


def test_a_product_that_reads_a_slice_after_its_copy_is_freed(device):
    g = Graph()
    part = g.Slice(g.Sin(g.input("x", [6, 32])), [8], [24], [1])
    session = device.load(g.model(g.Softmax(part), g.MatMul(part, g.weights(16, 8))))
    assert session.verify({"x": normal(6, 32)}).verdict == "agrees"


def test_the_error_is_that_of_an_ordinary_run(device):
    g = Graph()
    weights, x = g.weights(300, 8), normal(5, 300)
    session = device.load(g.model(g.MatMul(g.input("x", ["n", 300]), weights)))
    wanted = np.float32(np.float64(x) @ weights)
    error = np.linalg.norm(session.run(None, {"x": x})[0] - wanted) / np.linalg.norm(wanted)
    assert session.verify({"x": x}).outputs[0].error == pytest.approx(error, rel=0.01) and error > 0
    strict = session.verify({"x": x}, tolerance=error / 2)
    assert strict.verdict == "departs" and "(MatMul)" in strict.nodes


def test_bad_arguments(device):
    session = device.load("g (float[3] x, int64[1] i) => (float[1] y) { y = Gather(x, i) }")
    good = {"x": normal(3), "i": np.int64([2])}
    for tolerance in (-1, np.nan):
        with pytest.raises(keelrt.InvalidArgument, match="tolerance"):
            session.verify(good, tolerance=tolerance)
    with pytest.raises(keelrt.InvalidArgument, match=r"Gather.*out of range"):
        session.verify(good | {"i": np.int64([3])})
    assert session.verify(good).agrees


def layers():
    """Every planted fault has its place here, and spoils all that follows it."""
    g = Graph()
    x = linear(g, g.input("x", ["batch", 2, 12, 16]), 16, 16)
    x = g.MatMul(g.Softmax(g.MatMul(x, g.Transpose(x, perm=[0, 1, 3, 2]))), x)
    x = g.LayerNormalization(g.Add(linear(g, x, 16, 16), 3.0), g.weights(16))
    x = linear(g, spelled_gelu(g, linear(g, x, 16, 16)), 16, 16)
    return g.model(g.Sigmoid(g.TopK(x, [4], outputs=2)[0]))


@pytest.mark.gpu
@simulated
@pytest.mark.parametrize("precision", ["fp32", "fp16"])
@pytest.mark.parametrize(
    ("fault", "op"), [("attention", "Softmax"), ("norm", "LayerNormalization"), ("epilogue", "Erf"), ("sort", "TopK")]
)
def test_a_wrong_kernel_is_named(monkeypatch, precision, fault, op):
    monkeypatch.setenv("KEELRT_PLANTED_FAULT", fault)
    session = Setting("cuda", precision).load(layers())
    monkeypatch.delenv("KEELRT_PLANTED_FAULT")  # so it is this engine's plan that is judged
    result = session.verify({"x": 0.5 * normal(2, 2, 12, 16)})
    assert result.verdict == "departs" and f"({op})" in result.nodes and result.kernel, result.summary
    assert result.nodes in result.summary and "Sigmoid" not in result.nodes


@pytest.mark.gpu
@simulated
def test_a_wrong_fusion_is_named(monkeypatch):
    monkeypatch.setenv("KEELRT_PLANTED_FAULT", "fusion")
    model = layers()
    end_of_gelu = [node.name for node in model.graph.node if node.op_type == "Mul"][-1]
    result = Setting("cuda").load(model).verify({"x": normal(2, 2, 12, 16)})
    assert (result.verdict, result.nodes, result.kernel) == ("departs", f'node "{end_of_gelu}" (Mul)', "")


NESTED = """g (float[4, 16] x, int64 trips, float[16, 16] w) => (float[4, 16] y)
    <float[16] one = {1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1}, int64 late = {5}> {
    y = Loop(trips, "", x) <body = b (int64 i, bool c, float[4, 16] s) => (bool d, float[4, 16] u) {
        d = Identity(c)  is_late = Equal(i, late)  [grow] t = MatMul(s, w)
        u = If(is_late) <then_branch = p () => (float[4, 16] n) { [settle] n = LayerNormalization(t, one) },
                         else_branch = q () => (float[4, 16] k) { k = Identity(t) }> }> }"""


def nested_feed(trips, growth):
    return {"x": 1 + normal(4, 16), "trips": np.array(trips), "w": growth * np.eye(16, dtype=np.float32)}


@pytest.mark.gpu
@simulated
def test_a_fault_in_a_branch_of_a_late_iteration(monkeypatch):
    monkeypatch.setenv("KEELRT_PLANTED_FAULT", "norm")
    session = Setting("cuda").load(NESTED)
    assert session.verify(nested_feed(5, 1)).agrees
    assert session.verify(nested_feed(7, 1)).nodes == 'node "settle" (LayerNormalization)'


@pytest.mark.gpu
@simulated
@pytest.mark.filterwarnings("ignore::keelrt.Notice")
def test_a_fault_in_a_piece_of_a_model(monkeypatch):
    monkeypatch.setenv("KEELRT_PLANTED_FAULT", "norm")
    cut = "two = Constant<value_int = 2>()  axis = Mod(i, two)  v = CumSum(s, axis)  [grow] t = MatMul(v, w)"
    session = Setting("cuda").load(NESTED.replace("[grow] t = MatMul(s, w)", cut))
    assert session.verify(nested_feed(5, 1)).agrees
    assert session.verify(nested_feed(7, 1)).nodes == 'node "settle" (LayerNormalization)'


@pytest.mark.gpu
def test_an_overflow_in_a_late_iteration():
    session = HALF.load(NESTED)
    assert session.verify(nested_feed(2, 30)).agrees
    result = session.verify(nested_feed(4, 30))
    assert (result.verdict, result.nodes) == ("overflows", 'node "grow" (MatMul)')


def overflowing(finish):
    g = Graph()
    x = g.input("x", ["n", 16])
    for gain in (20, 20, 400, 1e-5):
        x = g.MatMul(x, g.weights(16, 16, scale=gain / 4))
    model = g.model(finish(g, x))
    return model, f'node "{model.graph.node[2].name}" (MatMul)'


@pytest.mark.gpu
@pytest.mark.parametrize(
    "finish",
    [
        lambda g, x: x,
        lambda g, x: g.Mul(g.Cast(g.Less(x, 1e9), to=1), 0.0),
        lambda g, x: g.Gather([1.0], g.Cast(g.IsNaN(x), to=7)),
    ],
    ids=["reaches_the_output", "is_hidden", "fails_the_run"],
)
def test_the_first_overflow_is_named(finish):
    model, node = overflowing(finish)
    feed = {"x": normal(3, 16)}
    result = HALF.load(model).verify(feed)
    assert (result.verdict, result.nodes) == ("overflows", node) and "float16 ends at 65504" in result.summary
    assert Setting("cuda", "bf16").load(model).verify(feed).agrees


@pytest.mark.gpu
def test_a_weight_that_float16_cannot_hold():
    g = Graph()
    x = g.MatMul(g.Relu(linear(g, g.input("x", ["n", 16]), 16, 16)), g.weights(16, 16, scale=1e-4))
    model = g.model(g.Tanh(g.MatMul(y := g.MatMul(x, g.weights(16, 16, scale=1e5)), g.weights(16, 16, scale=1e-3))))
    result = HALF.load(model).verify({"x": normal(3, 16)})
    assert (result.verdict, result.nodes) == ("overflows", f'node "/{y}" (MatMul)')


@pytest.mark.gpu
def test_rounding_that_a_later_node_magnifies():
    """Float16 keeps no digits beside the offset, which shows only when it is taken off."""
    g = Graph()
    raised = g.Add(linear(g, g.input("x", ["n", 16]), 16, 16), np.full(16, 2000, np.float32))
    lowered = g.LayerNormalization(raised, np.ones(16, np.float32))
    result = HALF.load(g.model(linear(g, lowered, 16, 16))).verify({"x": normal(3, 16)})
    assert (result.verdict, result.nodes, result.kernel) == ("departs", f'node "/{lowered}" (LayerNormalization)', "")


def test_a_model_that_magnifies_any_rounding(device):
    g = Graph()
    model = g.model(g.Sin(g.MatMul(g.input("x", ["n", 200]), g.weights(200, 16, scale=1e3))))
    result = device.load(model).verify({"x": normal(9, 200)})
    assert result.agrees and "wider limits" in result.summary
    assert device.limit < result.outputs[0].error < result.outputs[0].limit < 0.1
