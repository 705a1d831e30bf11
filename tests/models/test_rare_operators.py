"""Operators and forms of models that ONNX's node tests cover thinly or not at all."""

import numpy as np
import onnx.parser
import pytest
from checking import assert_close
from graphs import Graph, normal
from onnx import TensorProto, helper, numpy_helper
from onnx.reference import ReferenceEvaluator

import keelrt


@pytest.mark.parametrize("is_sorted", [0, 1])
@pytest.mark.parametrize("axis", [{}, {"axis": 0}, {"axis": 1}], ids=str)
def test_unique(device, is_sorted, axis):
    g = Graph()
    outputs = g.Unique(g.input("x", ["a", "b"], np.int64), sorted=is_sorted, outputs=4, **axis)
    rng = np.random.default_rng(0)
    device.check(g.model(*outputs), [{"x": rng.integers(-1, 1, shape)} for shape in [(40, 3), (2, 30), (1, 1)]])


def test_determinants_need_pivots(device):
    session = device.load("g (float[b, n, n] x) => (float[b] y) { y = Det(x) }")
    for x in (normal(3, 9, 9), np.float32([np.eye(6)[::-1], np.zeros((6, 6)), np.ones((6, 6))]), normal(2, 1, 1)):
        assert_close(session.run(None, {"x": x})[0], np.linalg.det(x))


def test_bit_cast_keeps_every_bit(device):
    session = device.load("""<ir_version: 10, opset_import: ["" : 26]> g (int32[n] x) => (float[n] y, int32[n] z) {
      y = BitCast<to = 1>(x) z = BitCast<to = 6>(y) }""")
    x = np.int32([0x7FC01234, -(2**31), 1, 0x3F800000])
    assert [each.tobytes() for each in session.run(None, {"x": x})] == [x.tobytes()] * 2


def test_deformable_convolution(device):
    g = Graph(opset=19)
    x, offsets, mask = (
        g.input(name, ["n", *shape]) for name, shape in [("x", (4, 5, 6)), ("o", (24, 3, 4)), ("m", (12, 3, 4))]
    )
    window = {"strides": [2, 1], "dilations": [1, 2], "pads": [1, 1, 0, 1], "kernel_shape": [2, 3]}
    y = g.DeformConv(x, g.weights(6, 2, 2, 3), offsets, g.weights(6), mask, group=2, offset_group=2, **window)
    feed = {"x": normal(2, 4, 5, 6), "o": normal(2, 24, 3, 4) * 2, "m": normal(2, 12, 3, 4)}
    assert_close(device.load(g.model(y)).run(None, feed), ReferenceEvaluator(g.model(y)).run(None, feed))


def test_pools_over_boxes(device):
    g = Graph()
    x, boxes = g.input("x", [2, 3, 9, 11]), g.input("boxes", ["n", 5])
    pooled = g.MaxRoiPool(x, boxes, pooled_shape=[2, 3], spatial_scale=0.5)
    images = g.Cast(g.Gather(boxes, 0, axis=1), to=7)
    aligned = g.RoiAlign(x, g.Slice(boxes, [1], [5], [1]), images, mode="max", output_height=2, spatial_scale=0.5)
    given = np.float32([[0, 1, 1, 15, 9], [1, 3, 5, 4, 6], [1, -6, -3, 30, 30], [0, 40, 40, 50, 50]])
    device.check(g.model(pooled, aligned), [{"x": normal(2, 3, 9, 11), "boxes": given}])


def test_unpooling_undoes_pooling(device):
    g = Graph()
    x, window = g.input("x", ["n", 2, "h", "w"]), {"kernel_shape": [2, 2], "strides": [2, 2]}
    y = g.MaxUnpool(*g.MaxPool(x, outputs=2, **window), g.Shape(x), **window)
    device.check(g.model(y), [{"x": normal(2, 2, 5, 7)}, {"x": normal(1, 2, 4, 4)}])


@pytest.mark.parametrize("given", [(40, 400, 16000, 0.0, 8000.0), (80, 1024, 22050, 20.0, 7600.0)])
def test_mel_filters(device, given):
    g = Graph()
    device.check(g.model(g.MelWeightMatrix(*given)), [{}])


def test_scan_of_opset_8_with_lengths(device):
    model = """<ir_version: 8, opset_import: ["" : 8]>
    g (int64[b] lengths, float[b, 2] start, float[b, t, 2] x) => (float[b, 2] y, float[b, t, 2] z) {
      y, z = Scan(lengths, start, x) <num_scan_inputs = 1, directions = [1],
        body = s (float[2] sum, float[2] next) => (float[2] more, float[2] shown) {
          more = Add(sum, next) shown = Sin(more) }>
    }"""
    device.check(model, [{"lengths": np.int64([6, 2, 5]), "start": normal(3, 2), "x": normal(3, 6, 2)}])


def test_multinomial_follows_its_weights(device):
    session = device.load(
        "g (float[2, 3] x) => (int32[2, 9000] y) { y = Multinomial<sample_size = 9000, seed = 1.0>(x) }"
    )
    chances = np.float32([[0.1, 0.6, 0.3], [0.5, 1e-30, 0.5]])
    draws = session.run(None, {"x": np.log(chances) + 3})[0]
    np.testing.assert_allclose([np.bincount(row, minlength=3) / 9000 for row in draws], chances, atol=0.02)


def test_dropout_in_training_mode(device):
    g = Graph()
    y, mask = device.load(g.model(*g.Dropout(g.input("x", [9000]), 0.25, True, seed=1, outputs=2))).run(
        None, {"x": normal(9000)}
    )
    assert abs(mask.mean() - 0.75) < 0.02
    assert_close(y, normal(9000) * mask / np.float32(0.75))


def sparse(name, indices, shape):
    values = numpy_helper.from_array(np.float32([5, 7]), name)
    return helper.make_sparse_tensor(values, numpy_helper.from_array(np.int64(indices)), shape)


@pytest.mark.parametrize("indices", [[1, 5], [[0, 1], [1, 2]]], ids=str)
def test_sparse_constants(device, indices):
    model = onnx.parser.parse_model(
        '<ir_version: 9, opset_import: ["" : 18]> g () => (float[2, 3] y) { y = Add(a, b) }'
    )
    model.graph.sparse_initializer.append(sparse("a", indices, [2, 3]))
    model.graph.node.append(helper.make_node("Constant", [], ["b"], sparse_value=sparse("", indices, [2, 3])))
    assert device.load(model).run(None, {})[0].tolist() == [[0, 10, 0], [0, 0, 14]]
    model.graph.sparse_initializer[0].dims[:] = [2, 2]
    with pytest.raises(keelrt.InvalidModel, match="out of range"):
        device.load(model)
    model.graph.sparse_initializer[0].dims[:] = [2**20, 2**20]
    with pytest.raises(keelrt.Unsupported, match="when dense"):
        device.load(model)


def test_nodes_in_any_order(device):
    model = """g (float[2] x, bool c) => (float[2] y) {
      y = If(c) <then_branch = t () => (float[2] r) { r = Neg(s) s = Sin(b) },
                 else_branch = e () => (float[2] q) { q = Identity(a) }>
      b = Add(a, a)
      a = Exp(x)
    }"""
    session, x = device.load(model), normal(2)
    assert_close(session.run(None, {"x": x, "c": np.array(True)})[0], -np.sin(2 * np.exp(x)))
    with pytest.raises(keelrt.InvalidModel, match="earlier node defines"):
        device.load("g (float[2] x) => (float[2] y) { y = Add(x, z) z = Neg(y) }")


@pytest.mark.parametrize("value", [np.array(["a"], object), np.complex64([1])], ids=["string", "complex"])
def test_no_initializer_hides_the_unsupported_operators(device, value):
    g = Graph()
    with pytest.raises(keelrt.Unsupported, match=r"unsupported operators: x\.Frobnicate"):
        device.load(g.model(g.Frobnicate(value, domain="x")))


def test_an_unsupported_initializer_is_named(device):
    g = Graph()
    with pytest.raises(keelrt.Unsupported, match='tensor "c1": the element type complex64'):
        device.load(g.model(g.Shape(np.complex64([1]))))


def test_a_softcap_reveals_no_hidden_key(device):
    g = Graph(opset=23)
    q, v = g.input("q", [1, 1, 4, 8]), g.input("v", [1, 1, 4, 8])
    model = g.model(g.Attention(q, q, v, is_causal=1, softcap=1.0))
    assert model.graph.output[0].type.tensor_type.elem_type == TensorProto.FLOAT
    feed = {"q": normal(1, 1, 4, 8), "v": normal(1, 1, 4, 8, seed=1)}
    assert_close(device.load(model).run(None, feed)[0][0, 0, 0], feed["v"][0, 0, 0])
