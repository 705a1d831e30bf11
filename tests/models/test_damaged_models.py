"""Valid models with seeded damage. Each must run or be refused with a cause: no crash, and no internal error.

KEELRT_DAMAGED_MODELS=100 tries that many times more.
"""

import os
import random

import node_cases
import numpy as np
import onnx
import pytest
import test_ml
import test_text
from checking import Setting
from graphs import Graph
from test_onnx_nodes import as_declared, with_constant_inputs, with_dynamic_axes

import keelrt

ROUNDS = int(os.environ.get("KEELRT_DAMAGED_MODELS", "1"))
NUMBERS = [0, 1, -1, 2, -2, 3, 5, 64, -(2**31), 2**63 - 1, -(2**63)]
REFUSALS = (
    keelrt.NotOnnx,
    keelrt.NoSuchFile,
    keelrt.InvalidModel,
    keelrt.Unsupported,
    keelrt.InvalidArgument,
    keelrt.OutOfMemory,
)


def change_one(dice, numbers, choices=NUMBERS):
    place = dice.randint(0, len(numbers))
    numbers[place : place + dice.randint(0, 1)] = [dice.choice(choices)][: dice.randint(0, 3)]


def damage_node(dice, case):
    node = dice.choice(list(node_cases.nodes_of(case.model.graph)))
    attribute = dice.choice(node.attribute or [onnx.AttributeProto()])
    if attribute.type == attribute.INT:
        attribute.i = dice.choice(NUMBERS)
    elif attribute.type == attribute.INTS:
        change_one(dice, attribute.ints)
    elif attribute.type == attribute.FLOATS:
        change_one(dice, attribute.floats, [0.0, -1.0, np.nan, np.inf])
    elif attribute.type == attribute.STRINGS:
        change_one(dice, attribute.strings, [b"", b"\xff", *attribute.strings])
    else:
        names = dice.choice([node.input, node.input, node.output])
        place = dice.randint(0, len(names))
        names[place : place + dice.randint(0, 1)] = [dice.choice([*node.input, ""])][: dice.randint(0, 2)]


def damage_input(dice, case):
    if not case.inputs:
        return
    index = dice.randrange(len(case.inputs))
    if not isinstance(case.inputs[index], np.ndarray):
        tensors = case.inputs[index] if isinstance(case.inputs[index], list) else []
        case.inputs[index] = dice.choice([None, [], tensors * 2, [*tensors, *(each[None] for each in tensors)]])
        return
    array = case.inputs[index].copy()
    if array.dtype == "int64" and array.size > 0 and dice.random() < 0.7:
        array.flat[dice.randrange(array.size)] = dice.choice(NUMBERS)
    else:
        flat = array.ravel()
        others = [array[None], array[..., None], flat, flat[:0], flat[:1], flat[: array.size // 2], array.T.copy()]
        numbers = np.ones(array.shape) if array.dtype == object else array
        array = dice.choice([*others, numbers.astype(dice.choice(["bool", "uint8", "int64", "float16", "float64"]))])
    case.inputs[index] = array
    value = case.model.graph.input[index]
    value.CopyFrom(
        onnx.helper.make_tensor_value_info(value.name, onnx.helper.np_dtype_to_tensor_dtype(array.dtype), array.shape)
    )
    for output in case.model.graph.output:
        if output.type.tensor_type.elem_type not in (0, onnx.TensorProto.STRING):
            output.type.tensor_type.ClearField("elem_type")


def damage_bytes(dice, data):
    data, place = bytearray(data), dice.randrange(min(len(data), 400))
    data[place : place + dice.choice([0, 1, 1, 1, len(data)])] = dice.randbytes(dice.choice([0, 1, 1, 1]))
    return bytes(data)


def own_cases():
    """The operators of which ONNX has few cases or none."""
    rows = test_ml.samples()[0]["x"]
    builds = [*test_ml.FEATURE_OPERATORS.values(), test_ml.linear_models("SOFTMAX")]
    builds += [test_ml.tree_classifier(name) for name in test_ml.CLASSIFIERS]
    builds += [test_ml.support_vector_machines("RBF", [2, 3, 1], each) for each in (False, True)]
    for number, build in enumerate(10 * builds):
        yield f"ml {number}", node_cases.NodeCase(test_ml.model_of(build), [rows], [])
    for name, build in test_text.OPERATORS.items():
        g = Graph(opset=20)
        model = g.model(*np.atleast_1d(build(g, g.input("x", ["n"], object))))
        yield name, node_cases.NodeCase(model, [test_text.strings(test_text.WORDS)], [])


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("seed", range(4 * ROUNDS))
def test_damaged_models(seed):
    refused = ran = 0
    for name, case in [*own_cases(), *((name, node_cases.load(name)) for name in node_cases.names())]:
        dice = random.Random(f"{name} {seed}")
        if "loop" in name or "range" in name:  # a changed count may rightly take for ever
            continue
        print(name, flush=True)  # shown if the test fails
        damage = dice.choice([damage_node, damage_input, damage_input, None])
        if damage:
            damage(dice, case)
        feed = dice.choice([as_declared, with_dynamic_axes, with_constant_inputs])(case)
        data = case.model.SerializeToString()
        try:
            keelrt.InferenceSession(data if damage else damage_bytes(dice, data), Setting("cpu").options()).run(
                None, feed
            )
            ran += 1
        except REFUSALS:
            refused += 1
    assert min(refused, ran) > 100
