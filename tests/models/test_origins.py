"""A step knows the ONNX nodes that it came from, whatever their names and however they were merged."""

import numpy as np
import pytest
from checking import serialized
from graphs import Graph
from onnx import helper

import keelrt

NAMES = ['a"b', 'x" (Relu), node "y', "(QGemm), [0]", 'node -> "z" (Add)']
# The product of these is 80,000, which float16 cannot hold.
FEED = {"x": np.full((4, 8), 100, np.float32)}
WEIGHTS = np.full((8, 8), 100, np.float32)


def duplicate_products():
    g = Graph()
    x, weights = g.input("x", [4, 8]), g.operand(WEIGHTS)
    model = g.model(*(g.MatMul(x, weights) for _ in NAMES))
    for node, name in zip(model.graph.node, NAMES, strict=True):
        node.name = name
    return serialized(model)


def steps_of(model):
    return keelrt.InferenceSession(model, keelrt.SessionOptions(device="cpu")).profile(FEED)


def in_half_precision(model, overrides):
    return keelrt.build(model, device="cuda", precision="fp16", level=0, node_precisions=overrides).run(None, FEED)


def test_a_step_lists_each_duplicate_node():
    (step,) = (step for step in steps_of(duplicate_products()) if step.flops == 2 * 4 * 8 * 8)
    assert step.origins == tuple(keelrt.Origin(name, "MatMul") for name in NAMES)
    assert step.nodes == ", ".join(f'node "{name}" (MatMul)' for name in NAMES)


def test_a_node_without_a_name_goes_by_its_output():
    (step,) = steps_of(serialized("g (float[4, 8] x) => (float[4, 8] y) { y = Sin(x) }"))
    assert (step.nodes, step.origins) == ('node -> "y" (Sin)', (keelrt.Origin("y", "Sin"),))


def test_a_shared_constant_does_not_bring_later_nodes_into_a_step():
    g = Graph()
    x = g.input("x", [4, 8])
    steps = steps_of(serialized(g.model(g.LeakyRelu(g.Sin(x)), g.LeakyRelu(g.Cos(g.Slice(x, [0], [2]))))))
    assert [origin.op_type for origin in steps[0].origins] == ["Sin", "LeakyRelu"]


def test_an_integer_product_lists_the_conversions_that_it_takes_in():
    g = Graph()
    scale, zero = np.float32(0.5), np.uint8(128)
    x = g.DequantizeLinear(g.QuantizeLinear(g.input("x", [4, 8]), scale, zero), scale, zero)
    product = g.MatMul(x, g.DequantizeLinear(np.ones((8, 8), np.int8), scale, np.int8(0)))
    quantised = g.QuantizeLinear(product, scale, zero)
    restored = g.DequantizeLinear(quantised, scale, zero)
    result = g.Relu(restored)
    names = [origin.name for origin in steps_of(serialized(g.model(result)))[-1].origins]
    assert names == [f"/{name}" for name in (product, quantised, restored, result)]


@pytest.mark.gpu
@pytest.mark.parametrize("name", [None, *NAMES])
def test_each_duplicate_keeps_its_precision(name):
    outputs = in_half_precision(duplicate_products(), {name: "fp32"} if name else {})
    np.testing.assert_array_equal(outputs[NAMES.index(name) if name else 0], 80_000 if name else np.inf)


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("overrides", "expected"), [({}, np.inf), ({"call": "fp32"}, 80_000), ({"call": "fp32", "inner": "fp16"}, np.inf)]
)
def test_the_precision_of_a_call_covers_its_function(overrides, expected):
    g = Graph()
    model = g.model(g.MatMul(g.input("x", [4, 8]), WEIGHTS), opsets={"local": 1})
    body = [helper.make_node("MatMul", ["a", "b"], ["c"], "inner")]
    model.functions.append(helper.make_function("local", "F", ["a", "b"], ["c"], body, [helper.make_opsetid("", 17)]))
    (call,) = model.graph.node
    call.name, call.domain, call.op_type = "call", "local", "F"
    np.testing.assert_array_equal(in_half_precision(serialized(model), overrides)[0], expected)
