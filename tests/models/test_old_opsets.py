"""Opsets 1 to 6, against NumPy and against each operator's later form; and the experimental operators."""

import numpy as np
import onnx.defs
import pytest
from checking import assert_close, load_oracle
from graphs import Graph, normal
from onnx import TensorProto, helper

import keelrt

X = normal(2, 3, 4, 3)
CHANNELS = np.float32([0.5, 2, 3])
PER_CHANNEL = CHANNELS[:, None, None]


def run(device, opset, build, x=X):
    """With fixed sizes, then with dynamic ones."""
    for shape in (x.shape, [None] * x.ndim):
        g = Graph(opset)
        yield device.load(g.model(build(g, g.input("x", shape, x.dtype)))).run(None, {"x": x})[0]


BINARY = {
    "Add": np.add,
    "Sub": np.subtract,
    "Mul": np.multiply,
    "Div": np.divide,
    "Pow": np.power,
    "Less": np.less,
    "Greater": np.greater,
    "Equal": np.equal,
    "And": np.logical_and,
    "Or": np.logical_or,
    "Xor": np.logical_xor,
}


@pytest.mark.parametrize("op", BINARY)
@pytest.mark.parametrize("opset", [1, 6])
def test_broadcasting_from_an_axis(device, op, opset):
    x = X > 0 if op in ("And", "Or", "Xor") else np.ceil(abs(X) * 2)
    g = Graph(opset)
    name, outputs, wanted = g.input("x", ["n", 3, 4, 3], x.dtype), [], []
    for index, axis in [(np.s_[0, :, 0, 0], 1), (np.s_[0, :, :, 0], 1), (np.s_[:, 0, 0, 0], 0), (np.s_[0, 0], None)]:
        b = x[index]
        outputs.append(getattr(g, op)(name, b, broadcast=1, axis=axis))
        wanted.append(BINARY[op](x, b if axis is None else b.reshape(b.shape + (1,) * (4 - axis - b.ndim))))
    assert_close(device.load(g.model(*outputs)).run(None, {"x": x}), wanted)


def normalised(mean, variance):
    return (X - mean) / np.sqrt(variance + 1e-5) * PER_CHANNEL + PER_CHANNEL


FORMS = {
    "Reshape": (4, lambda g, x: g.Reshape(x, shape=[0, -1], consumed_inputs=[0]), X.reshape(2, -1)),
    "Reshape in its later form": (1, lambda g, x: g.Reshape(x, [-1, 6]), X.reshape(-1, 6)),
    "Tile": (5, lambda g, x: g.Tile(x, 2.0, 2.0), np.tile(X, (1, 1, 2, 1))),
    "Pad": (
        1,
        lambda g, x: g.Pad(x, paddings=[0, 0, 1, 0, 0, 0, 0, 2], value=7.0),
        np.pad(X, [(0, 0), (0, 0), (1, 0), (0, 2)], constant_values=7),
    ),
    "Upsample": (6, lambda g, x: g.Upsample(x, height_scale=2.0, width_scale=3.0), X.repeat(2, 2).repeat(3, 3)),
    "Upsample in capitals": (
        6,
        lambda g, x: g.Upsample(x, height_scale=2.0, width_scale=1.0, mode="NEAREST"),
        X.repeat(2, 2),
    ),
    "Cast": (5, lambda g, x: g.Cast(x, to="DOUBLE"), np.float64(X)),
    "Cast in its later form": (1, lambda g, x: g.Cast(x, to=TensorProto.INT32), np.int32(X)),
    "Concat": (3, lambda g, x: g.Concat(x, x), np.concatenate([X, X], 1)),
    "Split": (1, lambda g, x: g.Split(x, [1.0, 3.0], axis=2, outputs=2)[1], X[:, :, 1:]),
    "Selu": (5, lambda g, x: g.Selu(x), np.float32(1.0507 * np.where(X < 0, 1.6732 * np.expm1(X), X))),
    "PRelu": (6, lambda g, x: g.PRelu(x, CHANNELS), np.where(X < 0, X * PER_CHANNEL, X)),
    "shared PRelu": (6, lambda g, x: g.PRelu(x, [0.25]), np.where(X < 0, X / 4, X)),
    "Gemm": (
        6,
        lambda g, x: g.Gemm(g.Flatten(x, axis=3), X[0, 0, :3], CHANNELS, broadcast=1),
        X.reshape(-1, 3) @ X[0, 0, :3] + CHANNELS,
    ),
    "GlobalLpPool": (1, lambda g, x: g.GlobalLpPool(x, p=1.5), (abs(X) ** 1.5).sum((2, 3), keepdims=True) ** (2 / 3)),
    "Dropout": (6, lambda g, x: g.Dropout(x, is_test=1, ratio=0.3), X),
    "BatchNormalization": (
        1,
        lambda g, x: g.BatchNormalization(x, *[CHANNELS] * 4, is_test=1, spatial=1, consumed_inputs=[0, 0, 0, 1, 1]),
        normalised(PER_CHANNEL, PER_CHANNEL),
    ),
    "BatchNormalization that is not spatial": (
        6,
        lambda g, x: g.BatchNormalization(x, *[CHANNELS] * 4, spatial=0),
        normalised(PER_CHANNEL, PER_CHANNEL),
    ),
    "BatchNormalization in training": (
        6,
        lambda g, x: g.BatchNormalization(x, *[CHANNELS] * 4, is_test=0),
        normalised(X.mean((0, 2, 3), keepdims=True), X.var((0, 2, 3), keepdims=True)),
    ),
}


@pytest.mark.parametrize("name", FORMS)
def test_old_form(device, name):
    opset, build, wanted = FORMS[name]
    for got in run(device, opset, build):
        assert_close(got, wanted, 2e-6)


def test_dropout_that_is_no_test(device):
    g = Graph(6)
    model = g.model(*g.Dropout(g.input("x", [9000]), is_test=0, ratio=0.25, outputs=2))
    y, mask = device.load(model).run(None, {"x": normal(9000)})
    assert abs(mask.mean() - 0.75) < 0.03
    assert_close(y, normal(9000) * mask / 0.75)
    assert mask.dtype == np.float32


@pytest.mark.parametrize(("op", "gates"), [("RNN", 1), ("GRU", 3), ("LSTM", 4)])
def test_recurrence(device, op, gates):
    def build(g, x, **old):
        return getattr(g, op)(x, normal(1, 2 * gates, 3), normal(1, 2 * gates, 2), hidden_size=2, **old)

    g = Graph(7)
    (wanted,) = load_oracle(g.model(build(g, g.input("x", X[0].shape)))).run(None, {"x": X[0]})
    for got in run(device, 1, lambda g, x: build(g, x, output_sequence=1), X[0]):
        assert_close(got, wanted)


IN_PLACE = sorted(
    schema.name
    for schema in onnx.defs.get_all_schemas_with_history()
    if "consumed_inputs" in schema.attributes and schema.min_input == 1 and schema.name not in ("Reshape", "Selu")
)


def test_hints_for_working_in_place_change_nothing(device):
    def model(opset, **hint):
        g = Graph(opset)
        x = g.input("x", X.shape)
        return g.model(*(getattr(g, op)(x, **hint) for op in IN_PLACE))

    assert len(IN_PLACE) > 15
    feed = {"x": abs(X) + 0.5}
    assert_close(device.load(model(1, consumed_inputs=[1])).run(None, feed), load_oracle(model(7)).run(None, feed))


@pytest.mark.parametrize(
    ("opset", "build", "message"),
    [
        (6, lambda g, x: g.Add(x, X[0, 0], broadcast=1, axis=3), "Add.*4x3 does not fit into 2x3x4x3 from the axis 3"),
        (7, lambda g, x: g.Add(x, CHANNELS, broadcast=1, axis=1), 'Add.*the attribute "axis"'),
        (5, lambda g, x: g.Cast(x, to="COMPLEX64"), 'Cast.*"COMPLEX64"'),
        (5, lambda g, x: g.Tile(x, 2.0, 4.0), "Tile.*out of range"),
        (7, lambda g, x: g.Crop(x, border=[2, 0, 2, 0]), "Crop.*too small"),
        (7, lambda g, x: g.ImageScaler(x, bias=[1.0, 2.0]), "ImageScaler.*2 biases for 3 channels"),
    ],
)
def test_a_wrong_node_is_named(device, opset, build, message):
    with pytest.raises((keelrt.InvalidModel, keelrt.Unsupported), match=message):
        next(run(device, opset, build))


EXPERIMENTAL = {
    "Affine": lambda g, x: g.Affine(x, alpha=2.5, beta=-1.0),
    "Scale": lambda g, x: g.Scale(x, scale=-3.0),
    "ScaledTanh": lambda g, x: g.ScaledTanh(x, alpha=1.7, beta=0.6),
    "ParametricSoftplus": lambda g, x: g.ParametricSoftplus(x, alpha=0.2, beta=90.0),
    "ThresholdedRelu": lambda g, x: g.ThresholdedRelu(x, alpha=0.3),
    "ImageScaler": lambda g, x: g.ImageScaler(x, scale=0.5, bias=[1.0, -2.0, 3.0]),
    "Crop": lambda g, x: g.Crop(x, border=[0, 1, 1, 2]),
    "Crop to a size": lambda g, x: g.Crop(x, border=[1, 0, 0, 0], scale=[3, 2]),
    "DynamicSlice": lambda g, x: g.DynamicSlice(x, [1, -3], [99, -1], [3, 2]),
    "MeanVarianceNormalization": lambda g, x: g.MeanVarianceNormalization(x),
    "across channels": lambda g, x: g.MeanVarianceNormalization(x, across_channels=1),
    "mean alone": lambda g, x: g.MeanVarianceNormalization(x, across_channels=0, normalize_variance=0),
}


@pytest.mark.parametrize("name", EXPERIMENTAL)
def test_experimental_operator(device, name):
    g = Graph(7)
    model = g.model(EXPERIMENTAL[name](g, g.input("x", ["n", 3, "h", "w"])))
    device.check(model, [{"x": X}, {"x": normal(1, 3, 6, 5)}])


def test_a_model_that_names_no_default_opset_has_the_newest(device):
    g = Graph()
    model = g.model(g.Softmax(g.input("x", X.shape)))
    model.opset_import[0].CopyFrom(helper.make_opsetid("ai.onnx.ml", 1))
    device.check(model, [{"x": X}])
