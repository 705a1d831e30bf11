"""The node tests of the onnx package. Each gives the right answer, or is refused as unsupported for a known reason."""

import functools
import re

import node_cases
import numpy as np
import onnx
import pytest
from checking import Setting, load_oracle
from onnx import TensorProto, helper, numpy_helper

import keelrt

# Many cases give axes or sizes as inputs, and so are compiled when they first run.
pytestmark = pytest.mark.filterwarnings("ignore::keelrt.Notice")

NAMES = node_cases.names()
TYPES = {*range(TensorProto.FLOAT, TensorProto.UINT64 + 1), *range(TensorProto.BFLOAT16, TensorProto.INT2 + 1)} - {
    TensorProto.STRING
}

# What the supported operators leave out. A part of the case's name, and of the message. Any other refusal fails.
KNOWN_LIMITS = {
    "training": "training mode|only inference",
    "test_not_": "oldest supported is",
    "affine_grid": "must be known before the model runs|different ranks",
    "roialign_mode_max": "max",
    "scan_sum": "opset 8",
}

# Cases whose stored answer is not the right one. Each is run, and is reported as an expected failure if it differs.
OTHER_ANSWERS = {
    "test_bernoulli": "it is one draw of NumPy's generator",
    "test_dft_inverse": "its zeros hold rounding errors of 2e-7",
    "test_qlinearmatmul_.D_int8": "it wraps where the specification saturates",
    "test_attention_.*qk_matmul_(bias|softcap)(?!.*expanded)": "later releases of ONNX cap before they mask",
}

# These answers divide by the output's length before it is rounded down. ONNX's text, ONNX Runtime and PyTorch all use
# the rounded length, so here ONNX Runtime gives the answer.
DISPUTED = {f"test_resize_downsample_scales_{mode}_align_corners" for mode in ("linear", "cubic")}


@functools.cache
def supported_operators():
    """All of ONNX's operators but those that KeelRT lists when it meets them in one model."""
    names = {schema.name for schema in onnx.defs.get_all_schemas() if schema.domain == ""}
    nodes = [helper.make_node(name, [], [name]) for name in names]
    graph = helper.make_graph(nodes, "all", [], [helper.make_tensor_value_info("Abs", TensorProto.FLOAT, [])])
    with pytest.raises(keelrt.Unsupported) as caught:
        Setting("cpu").load(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 21)]))
    return names - set(re.findall(r"(\w+) \(1 node\)", str(caught.value)))


def is_in_scope(case):
    graph = case.model.graph
    return (
        case.has_only_tensors()
        and all(value.type.tensor_type.elem_type in TYPES for value in [*graph.input, *graph.output])
        and all(node.domain == "" and node.op_type in supported_operators() for node in node_cases.nodes_of(graph))
    )


def as_declared(case):
    return {value.name: array for value, array in zip(case.model.graph.input, case.inputs, strict=False)}


def with_dynamic_axes(case):
    for value in [*case.model.graph.input, *case.model.graph.output]:
        for dim in value.type.tensor_type.shape.dim:
            dim.Clear()
    return as_declared(case)


def with_constant_inputs(case):
    graph = case.model.graph
    graph.initializer.extend(numpy_helper.from_array(array, name) for name, array in as_declared(case).items())
    del graph.input[:]
    return {}


def check(device, case, feed):
    for got, wanted in zip(device.load(case.model).run(None, feed), case.outputs, strict=True):
        assert (got.dtype, got.shape) == (wanted.dtype, wanted.shape)
        if wanted.dtype.kind in "iub":
            np.testing.assert_array_equal(got, wanted)
        else:
            # ONNX's own limits. Its 16-bit answers were rounded at every step, and may be two steps away.
            step = {"float16": 2**-9, "bfloat16": 2**-6}.get(wanted.dtype.name, 0)
            np.testing.assert_allclose(got.astype(np.float64), wanted.astype(np.float64), max(1e-3, step), 1e-7)


@pytest.mark.parametrize("name", NAMES)
def test_node(device, name):
    in_scope = is_in_scope(node_cases.load(name))
    for prepare in (as_declared, with_dynamic_axes, with_constant_inputs) if in_scope else (as_declared,):
        print(prepare.__name__)  # shown if the test fails
        case = node_cases.load(name)
        if name in DISPUTED:
            case.outputs = load_oracle(case.model).run(None, as_declared(case))
        try:
            check(device, case, prepare(case))
        except AssertionError:
            for pattern, reason in OTHER_ANSWERS.items():
                if re.match(pattern, name):
                    pytest.xfail(f"the stored answer differs: {reason}")
            raise
        except keelrt.Unsupported as error:
            if in_scope and not any(
                part in name and re.search(cause, str(error)) for part, cause in KNOWN_LIMITS.items()
            ):
                raise


def test_every_supported_operator_has_a_case_that_runs():
    exercised = set()
    for case in map(node_cases.load, NAMES):
        operators = {node.op_type for node in node_cases.nodes_of(case.model.graph)}
        if is_in_scope(case) and not operators <= exercised:
            try:
                Setting("cpu").load(case.model).run(None, as_declared(case))
            except keelrt.Unsupported:
                continue
            exercised |= operators
    assert {"Conv", "MatMul", "Loop", "NonMaxSuppression"} <= exercised
    # ONNX has no cases for these; test_importer.py does.
    assert supported_operators() - exercised <= {"GlobalLpPool", "RandomNormal", "RandomNormalLike", "RandomUniform"}
