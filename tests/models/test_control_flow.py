"""If and Loop."""

import warnings

import networks
import numpy as np
import onnx
import pytest
from checking import assert_close
from graphs import normal

import keelrt


def test_branches_differ_in_shape(device):
    model = """g (bool c, float[n, 4] x) => (float[a, b] y, int64[2] size) {
        y = If(c) <then_branch = t () => (float[a, b] p) { p = Concat<axis = 0>(x, x) },
                   else_branch = e () => (float[a, b] q) { q = Transpose(x) }>
        size = Shape(y)
    }"""
    device.check(model, [{"c": np.array(c), "x": normal(n, 4)} for n in (3, 0, 5) for c in (True, False)])


def test_nested_branches_on_computed_conditions(setting):
    model = """g (float[n] x) => (float[n] y, float[n] z) <float zero = {0}, int64[1] three = {3}> {
        total = ReduceSum<keepdims = 0>(x)
        positive = Greater(total, zero)
        size = Shape(x)
        is_long = Greater(size, three)
        outer = Exp(x)
        y, z = If(positive) <
            then_branch = t () => (float[n] a, float[n] b) {
                middle = Neg(outer)
                a = If(is_long) <then_branch = tt () => (float[n] p) { p = Add(middle, x) },
                                 else_branch = te () => (float[n] q) { q = Identity(outer) }>
                b = Identity(a)
            },
            else_branch = e () => (float[n] c, float[n] d) { c = Identity(x)  d = Mul(outer, total) }>
    }"""
    setting.check(model, [{"x": sign * abs(normal(n))} for n in (2, 9) for sign in (1, -1)])


def test_branch_not_taken_cannot_fail(device):
    model = """g (float[n] x, int64 i) => (float y) {
        size = Size(x)
        inside = Less(i, size)
        y = If(inside) <then_branch = t () => (float p) { p = Gather(x, i) },
                        else_branch = e () => (float q) { q = Constant<value = float {-1}>() }>
    }"""
    device.check(model, [{"x": normal(n), "i": np.array(i)} for n, i in [(4, 2), (4, 400000), (0, 0)]])


def test_size_check_in_a_branch_not_taken(device):
    model = """g (bool c, float[n] x) => (float[m] y) <float[3] w = {1, 2, 3}> {
        y = If(c) <then_branch = t () => (float[m] p) { p = Add(x, w) },
                   else_branch = e () => (float[m] q) { q = Neg(x) }>
    }"""
    session = device.check(model, [{"c": np.array(c), "x": normal(n)} for c, n in [(True, 3), (False, 5)]])
    with pytest.raises(keelrt.InvalidArgument):
        session.run(None, {"c": np.array(True), "x": normal(5)})


@pytest.mark.parametrize("trips", [0, -3])
def test_no_trips(device, trips):
    session, feed = device.load(networks.recurrence()), networks.steps(2, trips)
    last, scanned = session.run(None, feed)
    assert_close(last, feed["x"])
    assert scanned.shape == (0, 2, 16)
    assert session.run(None, networks.steps(2, 3))[1].shape == (3, 2, 16)


def test_while_loop(device):
    model = """g (float[3] x, bool start) => (float[3] y, int64 count)
               <float limit = {1000}, int64 zero = {0}, int64 one = {1}> {
        y, count = Loop("", start, x, zero) <body = b (int64 i, bool go, float[3] v, int64 n)
                                                    => (bool again, float[3] w, int64 m) {
            w = Add(v, v)
            greatest = ReduceMax<keepdims = 0>(w)
            again = Less(greatest, limit)
            m = Add(i, one)
        }>
    }"""
    starts = [(1, True), (1, False), (900, True), (1e-20, True)]
    device.check(model, [{"x": np.float32([1, 2, 3]) * np.float32(x), "start": np.array(go)} for x, go in starts])


def test_carried_values_change_places(device):
    model = """g (float[n] x, float[n] y, int64 trips) => (float[n] p, float[n] q, float[n] r) {
        p, q, r = Loop(trips, "", x, y, x) <body = b (int64 i, bool go, float[n] a, float[n] b, float[n] c)
                                                    => (bool again, float[n] d, float[n] e, float[n] f) {
            again = Identity(go)
            d = Identity(b)
            e = Identity(a)
            f = Add(a, c)
        }>
    }"""
    device.check(model, [{"x": normal(5), "y": normal(5, seed=1), "trips": np.array(trips)} for trips in (3, 0, 1, 2)])


def test_carried_values_grow_and_shrink(setting):
    model = """g (float[n, 4] x, int64 trips) => (float[a, 4] grown, float[b, 4] left, int64[t] sizes)
               <int64[1] zero = {0}, int64[1] one = {1}, int64[1] end = {1000}> {
        grown, left, sizes = Loop(trips, "", x, x) <body = b (int64 i, bool go, float[?, 4] cache, float[?, 4] rest)
                                            => (bool again, float[?, 4] longer, float[?, 4] shorter, int64 size) {
            again = Identity(go)
            mean = ReduceMean(cache, zero)
            row = Cos(mean)
            longer = Concat<axis = 0>(cache, row)
            shorter = Slice(rest, one, end, zero)
            size = Size(longer)
        }>
    }"""
    setting.check(model, [{"x": normal(n, 4), "trips": np.array(trips)} for n, trips in [(3, 2), (1, 70), (9, 1)]])


def test_inner_loop_runs_for_the_outer_iteration_number(device):
    model = """g (float[n] x, int64 trips) => (float[n] y, float[t, n] partial) {
        y, partial = Loop(trips, "", x) <body = outer (int64 i, bool go, float[n] a)
                                                    => (bool again, float[n] b, float[n] seen) {
            again = Identity(go)
            b = Loop(i, "", a) <body = inner (int64 j, bool run, float[n] c) => (bool more, float[n] d) {
                more = Identity(run)
                k = Mul(i, j)
                factor = Cast<to = 1>(k)
                step = Mul(x, factor)
                d = Add(c, step)
            }>
            seen = Identity(a)
        }>
    }"""
    device.check(model, [{"x": normal(n), "trips": np.array(trips)} for n, trips in [(3, 5), (3, 1), (700, 3)]])


def test_size_that_depends_on_data_inside_a_loop(device):
    model = """g (float[t, 9] x) => (int64[1, m] found) <int64 zero = {0}, int64[1, 1] start = {-1}> {
        size = Shape(x)
        trips = Gather(size, zero)
        found = Loop(trips, "", start) <body = b (int64 i, bool go, int64[1, ?] before)
                                               => (bool again, int64[1, ?] after) {
            again = Identity(go)
            row = Gather(x, i)
            positive = Relu(row)
            positions = NonZero(positive)
            after = Concat<axis = 1>(before, positions)
        }>
    }"""
    device.check(model, [{"x": normal(4, 9)}, {"x": -abs(normal(4, 9))}, {"x": normal(11, 9)}])


def test_bad_index_inside_a_loop(device):
    model = """g (float[4] x, int64 trips) => (float[t] y) {
        y = Loop(trips, "") <body = b (int64 i, bool go) => (bool again, float item) {
            again = Identity(go)
            item = Gather(x, i)
        }>
    }"""
    session = device.load(model)
    with pytest.raises(keelrt.InvalidArgument, match="Gather"):
        session.run(None, {"x": normal(4), "trips": np.array(5)})
    assert_close(session.run(None, {"x": normal(4), "trips": np.array(4)})[0], normal(4))


def test_squeeze_as_pytorch_exports_it(device):
    model = """g (float[n, m] x) => (float[k] y) <int64[1] one = {1}, int64[1] flat = {-1}> {
        width = Shape<start = 1>(x)
        is_one = Equal(width, one)
        squeezed = If(is_one) <then_branch = t () => (float[n] p) { p = Squeeze(x, one) },
                               else_branch = e () => (float[n, m] q) { q = Identity(x) }>
        soft = Softmax(squeezed)
        y = Reshape(soft, flat)
    }"""
    device.check(model, [{"x": normal(3, m)} for m in (4, 1, 2)])


SQUEEZED = """squeezed = If(single) <then_branch = t () => (float[?] p) { p = Squeeze(kept, zero) },
                                     else_branch = e () => (float[?, ?] q) { q = Identity(kept) }>"""


@pytest.mark.filterwarnings("ignore::keelrt.Notice")
@pytest.mark.parametrize("squeeze", [SQUEEZED, "squeezed = Squeeze(kept)"], ids=["if", "no_axes"])
def test_squeeze_of_a_size_that_data_decides(device, squeeze):
    """x[keep].squeeze(0) and nonzero(other).squeeze(), whose ranks differ with one element kept."""
    model = f"""g (float[n, 3] x, bool[n] keep, bool[n] other) => (float y, int64 places, int64[?] shape)
        <int64[1] zero = {{0}}, int64[1] one = {{1}}> {{
        kept = Compress<axis = 0>(x, keep)  count = Shape<end = 1>(kept)  single = Equal(count, one)
        {squeeze}
        y = Softmax<axis = 0>(squeezed)  shape = Shape(y)  found = NonZero(other)  places = Squeeze(found) }}"""
    model = onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["" : 18]>{model}')
    for output in model.graph.output:
        output.type.tensor_type.ClearField("shape")
    counts = [(3, 2), (1, 2), (2, 1), (1, 1), (4, 3)]
    feeds = [{"x": normal(4, 3), "keep": np.arange(4) < a, "other": np.arange(4) >= 4 - b} for a, b in counts]
    session = device.check(model, feeds)
    with warnings.catch_warnings(action="error"):  # no run compiles again
        assert [session.run(["y"], feed)[0].ndim for feed in feeds] == [2, 1, 2, 1, 2]


@pytest.mark.filterwarnings("error::keelrt.Notice")
@pytest.mark.parametrize("kept", ["Compress<axis = 0>(x, keep)", "Identity(x)"], ids=["data", "input"])
def test_squeeze_that_the_rest_of_the_model_relies_on(device, kept):
    model = f"""g (float[n, 3] x, bool[n] keep) => (float[4] y)
        <int64[1] zero = {{0}}, int64[1] one = {{1}}, float[1] more = {{7}}> {{
        kept = {kept}  count = Shape<end = 1>(kept)  single = Equal(count, one)
        {SQUEEZED}
        y = Concat<axis = 0>(squeezed, more) }}"""
    session = device.load(model)
    assert session.run(None, {"x": np.float32([[1, 2, 3]]), "keep": np.array([True])})[0].tolist() == [1, 2, 3, 7]
    with pytest.raises(keelrt.InvalidArgument, match="Concat"):
        session.run(None, {"x": normal(2, 3), "keep": np.array([True, True])})


@pytest.mark.filterwarnings("error::keelrt.Notice")
def test_a_placeholder_for_the_other_branchs_input_compiles_nothing(device):
    """A merged decoder's first step gives a cache of the length 0 or 1, whatever its axis is named."""
    model = """g (bool cached, float[b, n, 4] x, float[b, n, 4] past) => (float[b, n, 4] y) {
        y = If(cached) <then_branch = t () => (float[b, n, 4] p) { p = Add(x, past) },
                        else_branch = e () => (float[b, n, 4] q) { q = Relu(x) }>
    }"""
    steps = [(False, 0), (True, 5), (False, 1)]
    device.check(model, [{"cached": np.array(c), "x": normal(2, 5, 4), "past": normal(2, n, 4)} for c, n in steps])
