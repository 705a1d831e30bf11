"""Regions with several results, and epilogues that go on after an activation: their plans and their answers."""

import re

import numpy as np
import pytest
from checking import Setting, assert_close, load_oracle
from graphs import Graph, normal
from random_graphs import sibling_graph

TARGETS = pytest.mark.parametrize("target", [("cpu", "fp32"), ("cuda", "fp32")], ids="-".join)


def lstm_cell(g, x):
    i, o, f, z = g.Split(x, axis=-1, num_outputs=4, outputs=4)
    c = g.Add(g.Mul(g.Sigmoid(f), g.input("c", ["n", 16])), g.Mul(g.Sigmoid(i), g.Tanh(z)))
    return g.Mul(g.Sigmoid(o), g.Tanh(c)), c


def rotary_halves(g, x):
    a, b = g.Split(x, axis=-1, num_outputs=2, outputs=2)
    cos, sin = g.weights(32), g.weights(32)
    return [g.Concat(g.Sub(g.Mul(a, cos), g.Mul(b, sin)), g.Add(g.Mul(b, cos), g.Mul(a, sin)), axis=-1)]


def shared_work(g, x):
    shared = g.Erf(x)
    return g.Relu(shared), g.Neg(shared)


def stored_part(g, x):
    part = g.Tanh(x)
    return [g.Concat(g.Erf(g.Softmax(part)), part, axis=-1)]


def swiglu(g, x):
    gate = g.MatMul(x, g.weights(64, 40, scale=0.1))
    return [g.Mul(g.Mul(gate, g.Sigmoid(gate)), g.MatMul(x, g.weights(64, 40, scale=0.1)))]


def bottleneck(g, x, groups=1):
    image = g.Conv(g.Reshape(x, [-1, 1, 8, 8]), g.weights(32, 1, 1, 1))
    y = g.Conv(image, g.weights(32, 32 // groups, 3, 3, scale=0.1), g.weights(32), pads=[1] * 4, group=groups)
    return [g.Conv(g.Add(image, g.Mul(y, g.Sigmoid(y))), g.weights(8, 32, 1, 1, scale=0.2))]


def in_a_cycle(g, x):
    first = g.Tanh(x)
    return [g.Add(g.Erf(first), g.Softmax(first))]


# With the number of results of each region.
REGIONS = {
    "lstm_cell": (lstm_cell, [2]),
    "rotary_halves": (rotary_halves, [2]),
    "split": (lambda g, x: g.Split(g.Tanh(g.Erf(x)), axis=-1, num_outputs=2, outputs=2), [2]),
    "shared_work": (shared_work, [2]),
    "range": (lambda g, x: (g.ReduceMin(x, [1]), g.ReduceMax(x, [1])), [2]),
    "moments": (lambda g, x: [g.Sub(g.ReduceSumSquare(x, [1]), g.ReduceSum(x, [1]))], [1]),
    "stored_part": (stored_part, [2, 1]),
    "in_a_cycle": (in_a_cycle, [1, 1]),
    "read_elsewhere": (lambda g, x: (y := g.Tanh(x), g.Slice(y, [-1], [-99], [1], [-1])), [1, 1]),
    "rows_and_columns": (
        lambda g, x: [g.ReduceMax(g.Reshape(x, [-1, 8, 8]), [axis], keepdims=0) for axis in (1, 2)],
        [1, 1],
    ),
}
EPILOGUES = {
    "swiglu": (swiglu, "matmul +gate"),
    "bottleneck": (bottleneck, "conv +bias +silu +late_residual"),
}
# Of these, only the CPU's kernel for small groups takes a late residual.
GROUPED = {f"groups_of_{n}": (lambda g, x, n=n: bottleneck(g, x, groups=32 // n), None) for n in (1, 2, 4)}


def build(function):
    g = Graph(18)
    return g.model(*function(g, g.input("x", ["n", 64])))


def feed_of(model, rows):
    return {each.name: normal(rows, each.type.tensor_type.shape.dim[1].dim_value) for each in model.graph.input}


def results_of_regions(plan):
    return [len(re.findall(r"^ +out\d*\[", step, re.MULTILINE)) for step in plan.split("  # ") if ") region " in step]


@TARGETS
@pytest.mark.parametrize("name", REGIONS)
def test_siblings_share_a_kernel(dump, target, name):
    function, results = REGIONS[name]
    assert results_of_regions(dump(build(function), "plan", *target)) == results


@TARGETS
@pytest.mark.parametrize("name", EPILOGUES)
def test_an_epilogue_takes_what_its_kernel_can_run(steps, target, name):
    function, kernel = EPILOGUES[name]
    assert kernel in steps(build(function), target)


@TARGETS
@pytest.mark.parametrize("name", GROUPED)
def test_a_step_that_no_kernel_runs_stays_a_region(steps, target, name):
    is_folded = any("+late_residual" in step for step in steps(build(GROUPED[name][0]), target))
    assert is_folded == (target[0] == "cpu" and name != "groups_of_1")


@pytest.mark.parametrize("name", REGIONS | EPILOGUES | GROUPED)
def test_answers(setting, name):
    model = build((REGIONS | EPILOGUES | GROUPED)[name][0])
    verification = setting.check(model, [feed_of(model, rows) for rows in (37, 1, 0)]).verify(feed_of(model, 5))
    assert verification.agrees, verification.summary


def test_the_random_graphs_reach_them(dump):
    plans = [dump(sibling_graph(seed).model, "plan", "cpu", "fp32") for seed in range(20)]
    assert sum(max(results_of_regions(plan), default=0) > 1 for plan in plans) >= 10
    assert any("+gate" in plan or "+late_residual" in plan for plan in plans)


def test_results_of_one_kernel_may_replace_the_inputs_that_it_reads():
    """Each result reads the other's old value backwards, so writing either in place would spoil the other."""
    g = Graph(18)
    a, b = g.input("a", [5000]), g.input("b", [5000])
    backwards = [g.Slice(each, [-1], [-9999], [0], [-1]) for each in (a, b)]
    model = g.model(g.Add(a, backwards[1]), g.Sub(b, backwards[0]))
    state = {"a": normal(5000, seed=1), "b": normal(5000, seed=2)}
    wanted = {name: np.copy(value) for name, value in state.items()}
    session, oracle = Setting("cpu").load(model), load_oracle(model)
    binding = session.io_binding()
    for (name, value), output in zip(state.items(), model.graph.output, strict=True):
        binding.bind_input(name, "cpu", 0, np.float32, value.shape, value.ctypes.data)
        binding.bind_output(output.name, "cpu", 0, np.float32, value.shape, value.ctypes.data)
    for _ in range(3):
        session.run_with_iobinding(binding)
        wanted = dict(zip(state, oracle.run(None, wanted), strict=True))
        for name, value in state.items():
            assert_close(value, wanted[name])
