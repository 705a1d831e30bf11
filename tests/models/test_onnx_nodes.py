"""The node tests of the onnx package. Each passes, or fails in the way that node_failures.txt says."""

import re
from pathlib import Path

import node_cases
import numpy as np
import onnx
import pytest
from checking import Setting, load_oracle
from onnx import numpy_helper

import keelrt

# Many cases give axes or sizes as inputs, and so are compiled when they first run.
pytestmark = pytest.mark.filterwarnings("ignore::keelrt.Notice")

NAMES = node_cases.names()


def read_failures():
    """From each case's name to how it fails, and why."""
    failures = {}
    for line in (Path(__file__).parent / "node_failures.txt").read_text().splitlines():
        if heading := re.fullmatch(r"\[(.+)\] (.+)", line):
            cause = heading.groups()
        elif line.startswith("test_"):
            failures[line] = cause
    return failures


FAILURES = read_failures()


def as_declared(case):
    return {value.name: given for value, given in zip(case.model.graph.input, case.inputs, strict=True)}


def with_dynamic_axes(case):
    for value in [*case.model.graph.input, *case.model.graph.output]:
        for dim in value.type.tensor_type.shape.dim:
            dim.Clear()
    return as_declared(case)


def with_constant_inputs(case):
    graph, feed = case.model.graph, as_declared(case)
    for value in [value for value in graph.input if value.type.HasField("tensor_type")]:
        graph.initializer.append(numpy_helper.from_array(feed.pop(value.name), value.name))
        graph.input.remove(value)
    return feed


def assert_matches(got, wanted, case):
    if not isinstance(wanted, np.ndarray):
        assert type(got) is type(wanted)
        assert len(got or []) == len(wanted or [])
        for pair in zip(got or [], wanted or [], strict=True):
            assert_matches(*pair, case)
        return
    assert (got.dtype, got.shape) == (wanted.dtype, wanted.shape)
    if wanted.dtype.kind in "iubO":
        np.testing.assert_array_equal(got, wanted)
    else:
        # The case's own limits. Its 16-bit answers were rounded at every step, and may be two steps away.
        step = {"float16": 2**-9, "bfloat16": 2**-6}.get(wanted.dtype.name, 0)
        np.testing.assert_allclose(got.astype(np.float64), wanted.astype(np.float64), max(case.rtol, step), case.atol)


def check(device, name, prepare=as_declared, outputs=None):
    print(prepare.__name__)  # shown if the test fails
    case = node_cases.load(name)
    feed = prepare(case)
    assert_matches(device.load(case.model).run(None, feed), outputs or case.outputs, case)


@pytest.mark.parametrize("name", NAMES)
def test_node(device, name):
    if name not in FAILURES:
        check(device, name)
        # Constants are folded a node at a time, and the float sum of these cannot hold what their answers need.
        if not re.fullmatch(r"test_logsoftmax_small_log_probability.*expanded(_ver18)?", name):
            check(device, name, with_constant_inputs)
        check(device, name, with_dynamic_axes)
        return
    how, why = FAILURES[name]
    if how == "random":  # A few draws may agree with the stored ones by chance.
        case = node_cases.load(name)
        outputs = device.load(case.model).run(None, as_declared(case))
        assert [(y.dtype, y.shape) for y in outputs] == [(y.dtype, y.shape) for y in case.outputs]
        pytest.xfail(why)
    with pytest.raises(keelrt.Unsupported if how == "refused" else AssertionError):
        check(device, name)
    if how == "as ONNX Runtime":
        case = node_cases.load(name)
        case.model.ir_version = min(case.model.ir_version, 10)
        check(device, name, outputs=load_oracle(case.model).run(None, as_declared(case)))
    pytest.xfail(why)


def test_the_list_of_failures_only_shrinks():
    assert set(FAILURES) <= set(NAMES)
    assert len(FAILURES) <= 22


def test_at_least_98_percent_pass():
    assert len(FAILURES) <= 0.02 * len(NAMES)


def test_every_attribute_may_be_given_its_default():
    """A lowering that reads an attribute only in some cases would refuse it in the others."""
    tried = set()
    for name in sorted(set(NAMES) - set(FAILURES)):
        if "expanded" in name:
            continue
        case = node_cases.load(name)
        node = case.model.graph.node[0]
        given = {attribute.name for attribute in node.attribute}
        opset = next(each.version for each in case.model.opset_import if each.domain == node.domain)
        schema = onnx.defs.get_schema(node.op_type, opset, node.domain)
        defaults = [each.default_value for key, each in schema.attributes.items() if key not in given]
        node.attribute.extend(default for default in defaults if default.name)
        form = node.op_type, schema.since_version, frozenset(given), tuple(map(bool, node.input))
        if len(node.attribute) > len(given) and form not in tried:
            tried.add(form)
            print(name)  # shown if the test fails
            assert_matches(Setting("cpu").load(case.model).run(None, as_declared(case)), case.outputs, case)
    assert len(tried) > 100
