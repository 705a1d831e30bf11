"""What a node may carry that its lowering does not use: nothing that could change a result, and anything else."""

import numpy as np
import pytest
from checking import assert_close
from graphs import Graph, normal

import keelrt

MICROSOFT = {"domain": "com.microsoft"}
X = {"x": normal(2, 1, 4)}


@pytest.mark.parametrize(
    ("build", "index"),
    [
        (lambda g, x: g.Relu(x, x), 1),
        (lambda g, x: g.RMSNormalization(x, normal(4), normal(4)), 2),
        (lambda g, x: g.FusedMatMul(x, normal(4, 4), "", x, **MICROSOFT), 3),
        (lambda g, x: g.SimplifiedLayerNormalization(x, normal(4), normal(4)), 2),
    ],
)
def test_an_input_that_is_not_read_is_an_error(device, build, index):
    g = Graph(23)
    with pytest.raises(keelrt.Unsupported, match=rf'node "/\w+" .*its input {index} \("\w+"\) is not supported'):
        device.load(g.model(build(g, g.input("x", [2, 1, 4]))))


def test_an_output_that_is_not_given_is_an_error_only_where_it_is_used(device):
    def model(used):
        return f"""g (float[2] x, bool c) => (float[] y) {{ a, b = Relu(x)
            y = If(c) <then_branch = t () => (float[] p) {{ p = Neg({used}) }},
                       else_branch = e () => (float[] q) {{ q = Abs(x) }}> }}"""

    (y,) = device.load(model("a")).run(None, {"x": np.float32([-1, 2]), "c": np.array(True)})
    np.testing.assert_array_equal(y, [0, -2])
    with pytest.raises(keelrt.Unsupported, match=r'\(Relu\): its output 1 \("b"\) is not supported'):
        device.load(model("b"))


def test_an_unknown_attribute_is_an_error(device):
    with pytest.raises(keelrt.Unsupported, match='the attribute "slope" is not supported'):
        device.load("g (float[2] x) => (float[2] y) { y = Relu<slope = 2.0>(x) }")


ACCEPTED = {
    "a tool's note": (17, lambda g, x: [g.Relu(x, __origin="layer 3")]),
    "any attribute of a layer norm": (17, lambda g, x: [g.LayerNormalization(x, normal(4), comment=1)]),
    "any attribute of a constant": (17, lambda g, x: [g.Add(x, g.Constant(value_float=2.0, written_by="a tool"))]),
    "a squeezed axis twice": (13, lambda g, x: [g.Squeeze(x, [1, -2])]),
    "a reduced axis many times": (18, lambda g, x: [g.ReduceMean(x, [2, 0, -1] * 40, keepdims=0)]),
    "a normalised axis twice": (13, lambda g, x: [g.MeanVarianceNormalization(x, axes=[2, 2])]),
    "the ratio of an idle dropout": (13, lambda g, x: [g.Dropout(x, 0.5)]),
    "the region of a plain resize": (13, lambda g, x: [g.Resize(x, normal(6), [1.0, 2.0, 2.0])]),
    "statistics of a norm": (17, lambda g, x: g.SimplifiedLayerNormalization(x, normal(4), outputs=2)),
    "statistics of a skip norm": (17, lambda g, x: g.SkipLayerNormalization(x, x, normal(4), outputs=4, **MICROSOFT)),
    "statistics of a simplified skip norm": (
        17,
        lambda g, x: g.SkipSimplifiedLayerNormalization(x, x, normal(4), outputs=4, **MICROSOFT),
    ),
}


@pytest.mark.parametrize("form", ACCEPTED)
def test_what_onnx_runtime_accepts(device, form):
    opset, build = ACCEPTED[form]
    g = Graph(opset)
    device.check(g.model(*build(g, g.input("x", ["n", 1, 4]))), [X])


@pytest.mark.parametrize("used", [1, 5])
def test_naming_the_statistics_of_an_old_batch_norm_asks_for_training(device, used):
    g = Graph(9)
    parameters = {name: 1 + abs(normal(3, seed=seed)) for seed, name in enumerate("sbmv")}
    feed = {"x": normal(4, 3, 2), **parameters}
    outputs = g.BatchNormalization(*(g.input(name, value.shape) for name, value in feed.items()), outputs=5)
    got = device.load(g.model(*outputs[:used])).run(None, feed)
    mean, variance = feed["x"].mean((0, 2)), feed["x"].var((0, 2))
    inverse = 1 / np.sqrt(variance + 1e-5)
    y = (feed["x"] - mean[:, None]) * (inverse * feed["s"])[:, None] + feed["b"][:, None]
    wanted = y, 0.9 * feed["m"] + 0.1 * mean, 0.9 * feed["v"] + 0.1 * variance, mean, inverse
    for pair in zip(got, wanted[:used], strict=True):
        np.testing.assert_allclose(*pair, atol=1e-5)


@pytest.mark.filterwarnings("ignore::keelrt.Notice")
@pytest.mark.parametrize("declared", [True, False])
@pytest.mark.parametrize("rank", [12, 13, 31, 63])
def test_inputs_and_outputs_of_many_axes(device, rank, declared):
    g = Graph()
    x = g.input("x", ["n", *[1] * (rank - 3), 3, 2] if declared else None)
    session = device.load(g.model(g.Transpose(x), g.Unsqueeze(g.Neg(x), [0]), g.Flatten(x)))
    for n in (4, 0, 4, 4):
        x = normal(2, 3, n).reshape(2, 3, *[1] * (rank - 3), n).T
        assert_close(session.run(None, {"x": x}), [x.T, -x[None], x.reshape(n, 6)])


def test_many_axes_beside_other_kinds_of_values(device):
    g = Graph()
    x = g.input("x", [2, *[1] * 12, 3])
    device.check(g.model(g.Neg(x), g.SplitToSequence(g.Flatten(x))), [{"x": normal(2, *[1] * 12, 3)}])


def test_many_axes_are_refused_where_only_twelve_fit(device):
    g = Graph()
    session = device.load(g.model(g.Reshape(g.input("x", [2]), [1] * 12 + [2])))
    with pytest.raises(keelrt.Unsupported, match="13 axes, and the API carries at most 12"):
        session.run_on_device(None, {"x": normal(2)})
