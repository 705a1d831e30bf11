"""Valid models with seeded damage. Each must run or be refused with a cause: no crash, and no internal error.

KEELRT_DAMAGED_MODELS=100 tries that many times more.
"""

import os
import random

import node_cases
import onnx
import pytest
from checking import Setting
from test_onnx_nodes import as_declared, is_in_scope, with_constant_inputs, with_dynamic_axes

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


def change_one(dice, numbers):
    place = dice.randint(0, len(numbers))
    numbers[place : place + dice.randint(0, 1)] = [dice.choice(NUMBERS)][: dice.randint(0, 3)]


def damage_node(dice, case):
    node = dice.choice(list(node_cases.nodes_of(case.model.graph)))
    attribute = dice.choice(node.attribute or [onnx.AttributeProto()])
    if attribute.type == attribute.INT:
        attribute.i = dice.choice(NUMBERS)
    elif attribute.type == attribute.INTS:
        change_one(dice, attribute.ints)
    else:
        names = dice.choice([node.input, node.input, node.output])
        place = dice.randint(0, len(names))
        names[place : place + dice.randint(0, 1)] = [dice.choice([*node.input, ""])][: dice.randint(0, 2)]


def damage_input(dice, case):
    if not case.inputs:
        return
    index = dice.randrange(len(case.inputs))
    array = case.inputs[index].copy()
    if array.dtype == "int64" and array.size > 0 and dice.random() < 0.7:
        array.flat[dice.randrange(array.size)] = dice.choice(NUMBERS)
    else:
        flat = array.ravel()
        others = [array[None], array[..., None], flat, flat[:0], flat[:1], flat[: array.size // 2], array.T.copy()]
        array = dice.choice([*others, array.astype(dice.choice(["bool", "uint8", "int64", "float16", "float64"]))])
    case.inputs[index] = array
    value = case.model.graph.input[index]
    value.CopyFrom(
        onnx.helper.make_tensor_value_info(value.name, onnx.helper.np_dtype_to_tensor_dtype(array.dtype), array.shape)
    )
    for output in case.model.graph.output:
        output.type.tensor_type.ClearField("elem_type")


def damage_bytes(dice, data):
    data, place = bytearray(data), dice.randrange(min(len(data), 400))
    data[place : place + dice.choice([0, 1, 1, 1, len(data)])] = dice.randbytes(dice.choice([0, 1, 1, 1]))
    return bytes(data)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("seed", range(4 * ROUNDS))
def test_damaged_models(seed):
    refused = ran = 0
    for name in node_cases.names():
        dice, case = random.Random(f"{name} {seed}"), node_cases.load(name)
        if not is_in_scope(case) or "loop" in name or "range" in name:  # a changed count may rightly take for ever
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
