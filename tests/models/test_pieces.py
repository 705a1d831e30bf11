"""Models whose data decides ranks, axes or the sizes of weights, and which therefore run in pieces."""

import os
import re
import subprocess
import sys
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import pytest
from checking import assert_close, load_oracle
from graphs import Graph, normal

import keelrt

pytestmark = pytest.mark.filterwarnings("ignore::keelrt.Notice")

CONSTANTS = """bool yes = {1}, float f0 = {0}, float f1 = {1}, int64 i0 = {0}, int64 i1 = {1}, int64 i2 = {2},
    int64 i3 = {3}, int64[1] v0 = {0}, int64[1] v1 = {1}, int64[1] v2 = {2}, int64[1] last = {-1}"""


def model_of(signature, nodes, opset=18, functions=""):
    header = f'<ir_version: 9, opset_import: ["" : {opset}, "own" : 1]>'
    return onnx.parser.parse_model(f"{header} g {signature} <{CONSTANTS}> {{ {nodes} }} {functions}")


def feed(**values):
    return {name: value if isinstance(value, list) else np.asarray(value) for name, value in values.items()}


def ints(*numbers):
    return np.array(numbers, np.int64)


def compiling_runs(session, feeds):
    with warnings.catch_warnings(record=True, action="always") as notices:
        for each in feeds:
            session.run(None, each)
    return len(notices)


ACCUMULATE = model_of(
    "(float[n, m] x, int64 trips) => (float[] y, float[] sums)",
    """y, sums = Loop(trips, yes, f0) <body = b (int64 i, bool c, float[] s) => (bool d, float[] o, float t) {
        d = Identity(c)  r = Gather(x, i)  o = Add(s, r)  t = ReduceSum<keepdims = 0>(o) }>""",
)
AXIS_OF_GREATEST = model_of(
    "(float[a, b, c] x, float[3] scores) => (float[] y)",
    "axis = ArgMax(scores)  e = Exp(x)  s = ReduceSum<keepdims = 0>(e, axis)  y = Softmax(s)",
)
AXES = [feed(x=normal(2 + k, 3, 4), scores=np.float32(np.arange(3) == k % 3)) for k in range(5)]
SQUEEZING_IF = """If(single) <then_branch = t () => (float[] p) { p = Squeeze(part, v0) },
                              else_branch = e () => (float[] q) { q = Identity(part) }>"""

CASES = {
    "accumulator": (ACCUMULATE, [feed(x=normal(6, m), trips=n) for m, n in [(3, 6), (3, 0), (1, 1), (0, 2), (5, 4)]]),
    "axis of the greatest score": (AXIS_OF_GREATEST, AXES),
    "axis from a size": (
        model_of("(float[a, b] x) => (float[] y)", "n = Size(x)  axis = Mod(n, i2)  y = CumSum(x, axis)"),
        [feed(x=normal(*shape)) for shape in [(3, 3), (2, 3), (1, 5)]],
    ),
    "axes where a mask is set": (
        model_of(
            "(float[2, 3, 4] x, bool[3] mask) => (float[] y, float[] z)",
            "found = NonZero(mask)  axes = Squeeze(found, v0)  y = ReduceMax(x, axes)  z = Unsqueeze(x, axes)",
        ),
        [feed(x=normal(2, 3, 4), mask=np.bool_(mask)) for mask in [(1, 0, 1), (0, 1, 0), (1, 1, 1), (0, 0, 1)]],
    ),
    "rank rises and falls": (
        model_of(
            "(float[n] x, int64 up, int64 down) => (float[] y)",
            """high = Loop(up, yes, x) <body = a (int64 i, bool c, float[] s) => (bool d, float[] o) {
                d = Identity(c)  u = Unsqueeze(s, v0)  w = Sin(u)  o = Concat<axis = 0>(u, w) }>
            y = Loop(down, yes, high) <body = b (int64 i, bool c, float[] s) => (bool d, float[] o) {
                d = Identity(c)  o = ReduceMean<keepdims = 0>(s, last) }>""",
        ),
        [feed(x=normal(3), up=up, down=down) for up, down in [(3, 2), (0, 1), (5, 0), (2, 3)]],
    ),
    "while the rank is above one": (
        model_of(
            "(float[2, 3, 4, 2] x, bool start) => (float[] y)",
            """y = Loop("", start, x) <body = b (int64 i, bool c, float[] s) => (bool d, float[] o) {
                o = ReduceSum<keepdims = 0>(s, v0)  shape = Shape(o)  rank = Size(shape)  d = Greater(rank, i1) }>""",
        ),
        [feed(x=normal(2, 3, 4, 2), start=start) for start in (True, False)],
    ),
    "while a value is short": (
        model_of(
            "(float[1] x) => (float[] y)",
            """y = Loop("", yes, x) <body = b (int64 i, bool c, float[] s) => (bool d, float[] o) {
                o = Concat<axis = 0>(s, x)  size = Size(o)  d = LessOrEqual(size, i3) }>""",
        ),
        [feed(x=normal(1))],
    ),
    "inner loop fits only the later ranks": (
        model_of(
            "(float[3] x, int64 trips) => (float[] y)",
            """y = Loop(trips, yes, f1) <body = a (int64 i, bool c, float[] s) => (bool d, float[] o) {
                d = Identity(c)
                r = Loop(i, yes, s) <body = b (int64 j, bool e, float[] t) => (bool f, float[] p) {
                    f = Identity(e)  p = CumSum(t, i0) }>
                o = Add(r, x) }>""",
        ),
        [feed(x=normal(3), trips=n) for n in (3, 1)],
    ),
    "inner loop takes the outer counter as its axis": (
        model_of(
            "(float[2, 3, 2] x, int64 trips) => (float[] y)",
            """y = Loop(trips, yes, x) <body = a (int64 i, bool c, float[] s) => (bool d, float[] o) {
                d = Identity(c)  axis = Mod(i, i3)
                o = Loop(i, yes, s) <body = b (int64 j, bool e, float[] t) => (bool f, float[] p) {
                    f = Identity(e)  q = CumSum(t, axis)  p = Sin(q) }> }>""",
        ),
        [feed(x=normal(2, 3, 2), trips=n) for n in (5, 1)],
    ),
    "counter and condition as vectors": (
        model_of(
            "(float[n, 2] x, int64 trips) => (float[] rows, bool[] seen)",
            """go = Unsqueeze(yes, v0)
            rows, seen = Loop(trips, go) <body = b (int64[1] i, bool[1] c) => (bool[1] d, float[] r, bool[] s) {
                d = Identity(c)  s = Identity(c)  j = Add(i, v1)  r = Slice(x, i, j, v0) }>""",
        ),
        [feed(x=normal(4, 2), trips=n) for n in (3, 1)],
    ),
    "vector counter as axes": (
        model_of(
            "(float[2, 3, 2] x, int64 trips) => (float[] y)",
            """y = Loop(trips, yes, x) <body = b (int64[1] i, bool c, float[] s) => (bool d, float[] o) {
                d = Identity(c)  m = ReduceMean(s, i)  o = Sub(s, m) }>""",
        ),
        [feed(x=normal(2, 3, 2), trips=n) for n in (3, 2)],
    ),
    "branches of three ranks": (
        model_of(
            "(float[n] x, bool a, bool b) => (float[] y)",
            """r = If(a) <then_branch = t () => (float[] p) { p = Unsqueeze(x, v0) },
                else_branch = e () => (float[] q) {
                    q = If(b) <then_branch = u () => (float[] v) { v = ReduceSum<keepdims = 0>(x) },
                               else_branch = w () => (float[] z) { z = Identity(x) }> }>
            y = Tanh(r)""",
        ),
        [feed(x=normal(3), a=a, b=b) for a in (True, False) for b in (True, False)],
    ),
    "branch chooses the shape": (
        model_of(
            "(float[n, 6] x, bool c) => (float[] y)",
            """shape = If(c) <then_branch = t () => (int64[?] p) { p = Constant<value_ints = [-1, 2, 3]>() },
                              else_branch = e () => (int64[?] q) { q = Constant<value_ints = [-1]>() }>
            y = Reshape(x, shape)""",
        ),
        [feed(x=normal(n, 6), c=c) for n in (2, 1) for c in (True, False)],
    ),
    "squeeze of many sizes that the rest relies on": (
        model_of(
            "(float[a, b, c, d, e] x, float[2] more) => (float[] y)",
            "s = Squeeze(x)  y = Concat<axis = 0>(s, more)",
        ),
        [feed(x=normal(*shape), more=normal(2)) for shape in [(1, 1, 1, 1, 3), (4, 1, 1, 1, 1)]],
    ),
    "squeeze in each iteration": (
        model_of(
            "(float[n, 2] x, int64[t] ends) => (int64[] ranks)",
            """trips = Size(ends)
            ranks = Loop(trips, yes) <body = b (int64 i, bool c) => (bool d, int64 rank) {
                d = Identity(c)  e = Gather(ends, i)  end = Unsqueeze(e, v0)  part = Slice(x, v0, end, v0)
                s = Squeeze(part)  shape = Shape(s)  rank = Size(shape) }>""",
        ),
        [feed(x=normal(4, 2), ends=ints(*ends)) for ends in [(2, 1, 0, 4, 1), (3, 2), (1,)]],
    ),
    "indices of a length that data decides": (
        model_of(
            "(float[3, 4, 2] x, int64[2, 3] places, bool[3] keep) => (float[] y)",
            "kept = Compress<axis = 1>(places, keep)  y = GatherND(x, kept)",
        ),
        [
            feed(x=normal(3, 4, 2), places=ints([1, 0, 1], [0, 1, 1]), keep=np.bool_(keep))
            for keep in [(1, 0, 0), (1, 1, 1), (0, 1, 1)]
        ],
    ),
    "tensors of a filtered shape": (
        model_of(
            "(int64[n] sizes) => (float[] y)",
            """big = Greater(sizes, i1)  shape = Compress(sizes, big)
            ones = ConstantOfShape<value = float[1] {1}>(shape)  wide = Expand(f1, shape)  y = Add(ones, wide)""",
        ),
        [feed(sizes=ints(*sizes)) for sizes in [(2, 1, 3), (1, 1), (4, 2, 2, 0), (5,)]],
    ),
    "scan whose state gains axes": (
        model_of(
            "(float[2, n, 3] x) => (float[] y, float[] z)",
            """y, z = Scan<num_scan_inputs = 1, scan_input_axes = [1], scan_input_directions = [1],
                           scan_output_axes = [-1], scan_output_directions = [1],
                body = b (float[] s, float[] row) => (float[] o, float[] out) {
                    first = ReduceSum<keepdims = 0>(row)  above = Greater(first, f0)  axis = Cast<to = 7>(above)
                    out = CumSum(row, axis)  o = Add(s, first) }>(f0, x)""",
        ),
        [feed(x=normal(2, n, 3)) for n in (7, 1)],
    ),
    "sequence of mixed ranks, grown and read": (
        model_of(
            "(float[2] x, int64 trips, int64 position) => (seq(float[]) all, float[] one)",
            """empty = SequenceEmpty()
            all, top = Loop(trips, yes, empty, x) <body = b (int64 i, bool c, seq(float[]) s, float[] v)
                                                       => (bool d, seq(float[]) t, float[] w) {
                d = Identity(c)  t = SequenceInsert(s, v)  u = Unsqueeze(v, last)  w = Concat<axis = -1>(u, u) }>
            one = SequenceAt(all, position)""",
        ),
        [feed(x=normal(2), trips=n, position=p) for n, p in [(4, 2), (1, 0), (3, -1)]],
    ),
    "sequence of one rank again": (
        model_of(
            "(float[n] a, float[2, 2] b, int64 position) => (float[] y)",
            "s = SequenceConstruct(a, b, a)  t = SequenceErase(s, position)  y = ConcatFromSequence<axis = 0>(t)",
        ),
        [feed(a=normal(n), b=normal(2, 2), position=1) for n in (3, 1)],
    ),
    "map over a fed sequence of mixed ranks": (
        model_of(
            "(seq(float[]) s, float w) => (seq(float[]) y)",
            """y = SequenceMap<body = b (float[] e, float k) => (float[] o) {
                m = ReduceMax(e)  p = Mul(e, k)  o = Sub(p, m) }>(s, w)""",
        ),
        [feed(s=s, w=np.float32(2)) for s in ([normal(3), normal(2, 2), normal(1, 2, 3)], [normal(4)], [])],
    ),
    "strings change rank": (
        model_of(
            "(string[n] x, int64 trips) => (string[] y)",
            """y = Loop(trips, yes, x) <body = b (int64 i, bool c, string[] s) => (bool d, string[] o) {
                d = Identity(c)  u = Unsqueeze(s, v0)  o = StringConcat(u, x) }>""",
            opset=20,
        ),
        [feed(x=np.array(["a", "", "é"], object), trips=n) for n in (2, 0)],
    ),
    "optional across a cut": (
        model_of(
            "(optional(float[2, 2]) maybe, float[2, 2] x, float[2] scores) => (float[] y)",
            """axis = ArgMax<keepdims = 0>(scores)  s = CumSum(x, axis)  has = OptionalHasElement(maybe)
            y = If(has) <then_branch = t () => (float[] p) { v = OptionalGetElement(maybe)  p = Add(s, v) },
                         else_branch = e () => (float[] q) { q = Neg(s) }>""",
        ),
        [feed(x=normal(2, 2), scores=normal(2)) | more for more in ({"maybe": normal(2, 2, seed=1)}, {"maybe": None})],
    ),
    "function with attributes": (
        model_of(
            "(float[a, b] x, float[2] scores) => (float[] y)",
            "p = own.Pick<keep = 1>(x, scores)  q = own.Pick<keep = 0>(x, scores)  y = Add(p, q)",
            functions="""<domain: "own", opset_import: ["" : 18]> Pick <keep> (v, s) => (r) {
                axis = ArgMin(s)  r = ReduceSum<keepdims: int = @keep>(v, axis) }""",
        ),
        [feed(x=normal(3, 3), scores=np.float32(s)) for s in [(0, 1), (1, 0)]],
    ),
    "outputs that need no work": (
        model_of(
            "(float[2, 2] x, float[2] scores) => (float[2, 2] x, float[] y, float[] same, float f1)",
            "axis = ArgMax<keepdims = 0>(scores)  y = CumSum(x, axis)  same = Identity(y)",
        ),
        [feed(x=normal(2, 2), scores=np.float32(s)) for s in [(0, 1), (1, 0)]],
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_data_decides(device, name):
    model, feeds = CASES[name]
    assert compiling_runs(device.check(model, feeds), feeds) == 0


def chosen_weights(op, axis, **attributes):
    """The weights [6, 2, 3, 4] keep only some entries of one axis."""
    g = Graph()
    x, keep = g.input("x", [2, "c", "h", 7]), g.input("keep", ["k"], bool)
    return g.model(getattr(g, op)(x, g.Compress(g.weights(6, 2, 3, 4), keep, axis=axis), **attributes))


@pytest.mark.filterwarnings("error::keelrt.Notice")
@pytest.mark.parametrize(
    ("axis", "attributes", "cases"),
    [
        (0, {"pads": [1, 0, 2, 1]}, [(2, 6), (2, 1), (2, 3)]),
        (0, {"group": 2, "kernel_shape": [3, 4]}, [(4, 6), (4, 2)]),
        (1, {"strides": [2, 1]}, [(2, 2), (1, 1)]),
        (2, {"dilations": [2, 1], "pads": [1, 1, 0, 0], "strides": [2, 2]}, [(2, 3), (2, 1), (2, 2)]),
        (3, {"auto_pad": "SAME_UPPER", "strides": [1, 2]}, [(2, 4), (2, 1), (2, 2), (2, 3)]),
        (3, {"auto_pad": "SAME_LOWER"}, [(2, 4), (2, 3)]),
    ],
)
def test_convolution_with_chosen_weights_never_compiles(setting, axis, attributes, cases):
    size = (6, 2, 3, 4)[axis]
    feeds = [feed(x=normal(2, channels, 5 + kept, 7), keep=np.arange(size) < kept) for channels, kept in cases]
    setting.check(chosen_weights("Conv", axis, **attributes), feeds)


@pytest.mark.parametrize(("axis", "cases"), [(0, [(6, 6), (2, 2)]), (1, [(6, 1), (6, 2)]), (3, [(6, 4), (6, 1)])])
def test_transposed_convolution_with_chosen_weights(device, axis, cases):
    size = (6, 2, 3, 4)[axis]
    feeds = [feed(x=normal(2, channels, 3, 7), keep=np.arange(size) < kept) for channels, kept in cases]
    device.check(chosen_weights("ConvTranspose", axis, strides=[2, 2]), feeds)


def test_chosen_weights_that_do_not_fit(device):
    for axis, attributes, x, kept, cause in [
        (0, {"group": 2}, (4, 5), 3, "2 groups"),
        (1, {}, (2, 5), 1, "2 channels"),
        (2, {}, (2, 2), 3, "do not fit"),
        (2, {}, (2, 5), 0, "do not fit"),
        (2, {"kernel_shape": [3, 4]}, (2, 5), 2, "kernel_shape"),
    ]:
        with pytest.raises(keelrt.InvalidArgument, match=f"Conv.*{cause}"):
            device.load(chosen_weights("Conv", axis, **attributes)).run(
                None, feed(x=normal(2, *x, 7), keep=np.arange((6, 2, 3, 4)[axis]) < kept)
            )


def layers_around_a_cut():
    g = Graph(18)
    late = g.Transpose(g.weights(80, 96, scale=0.1))
    hidden = g.Relu(g.MatMul(g.input("x", ["n", "m", 64]), g.weights(64, 96, scale=0.1)))
    pooled = g.ReduceMean(hidden, g.ArgMax(g.input("scores", [2])), keepdims=0)
    return g.model(g.Softmax(g.MatMul(pooled, late)))


def test_weights_on_both_sides_of_a_cut(setting):
    feeds = [feed(x=normal(2 + k, 3 + k, 64), scores=np.float32([k % 2, 0.5])) for k in range(6)]
    session = setting.check(layers_around_a_cut(), feeds[:2])
    assert compiling_runs(session, feeds[2:]) == 0
    report = session.verify(feeds[0])
    assert report.agrees
    assert report.kernels_checked >= 4


def test_one_further_plan_serves_a_computed_size_that_broadcasts(setting):
    model = """<ir_version: 9, opset_import: ["" : 19]> g (float[1, 2, n] x) => (float[1, 2, n] y) {
        pooled = AveragePool<kernel_shape = [10], strides = [64]>(x)
        y = Mul(x, pooled)
    }"""
    feeds = [feed(x=normal(1, 2, n)) for n in range(10, 22)]
    session = setting.check(model, feeds[:1])
    assert compiling_runs(session, feeds) == 0
    assert_close(session.run(None, feeds[-1]), load_oracle(model).run(None, feeds[-1]))
    with pytest.raises(keelrt.InvalidArgument, match="Mul"):
        session.run(None, feed(x=normal(1, 2, 100)))


def test_more_trips_and_new_sizes_compile_nothing(device):
    session = device.load(ACCUMULATE)
    with pytest.warns(keelrt.Notice, match=r"compiled a plan.*\(Loop\).*different ranks"):
        session.run(None, feed(x=normal(3, 2), trips=3))
    assert compiling_runs(session, [feed(x=normal(n, n % 7 + 2), trips=n) for n in (500, 9, 31)]) == 0


def summing_loop(before, step):
    """`step` makes NAME from the rows that are kept. It stands in one branch for the first trip, and one for others."""
    first, later = (
        f"{name}_branch () => (float[] {name}) {{ {step.replace('NAME', name)} }}" for name in ("first", "later")
    )
    return model_of(
        "(float[n, m] x, int64 trips, bool[t, n] masks, float[k] scores) => (float y)",
        f"""{before}  y = Loop(trips, yes, f0) <body = b (int64 i, bool c, float s) => (bool d, float o) {{
            d = Identity(c)  keep = Gather(masks, i)  part = Compress<axis = 0>(x, keep)  is_first = Equal(i, i0)
            r = If(is_first) <then_branch = {first}, else_branch = {later}>
            w = Softmax(r)  v = Mul(w, r)  sum = ReduceSum<keepdims = 0>(v)  o = Add(s, sum) }}>""",
    )


def many_scores(greatest):
    """Too many for a whole plan to be compiled for their values."""
    return np.float32(np.arange(2000) == greatest)


def keeping(*counts, axis=1):
    masks = np.arange(3) < np.reshape(counts, (-1, 1))
    return feed(x=normal(3, 4), trips=len(counts), masks=masks, scores=many_scores(axis))


STEADY_LOOPS = {
    "squeeze": summing_loop("", "NAME = Squeeze(part)"),
    "branch": summing_loop("", f"k = Shape<end = 1>(part)  single = Equal(k, v1)  NAME = {SQUEEZING_IF}"),
    "computed axis": summing_loop("axis = ArgMax<keepdims = 0>(scores)", "NAME = CumSum(part, axis)"),
}


@pytest.mark.parametrize("name", STEADY_LOOPS)
def test_a_loop_whose_ranks_and_axes_stay_is_one_piece(device, name):
    """If the host drove the loop, the second trip would compile the branch that only it reaches."""
    session = device.load(STEADY_LOOPS[name])
    feeds = [keeping(2, 3, 2), keeping(1, 1, 1), keeping(1, 1, 1, axis=0)]
    for each in feeds:
        session.run(None, each | feed(trips=1))
    assert compiling_runs(session, feeds) == 0
    device.check(STEADY_LOOPS[name], feeds)


@pytest.mark.parametrize("name", ["squeeze", "branch"])
def test_a_guess_that_fails_in_a_late_iteration(device, name):
    feeds = [keeping(*counts) for counts in [(2, 3, 1), (1, 1, 2), (1, 1, 1), (2, 2, 3), (1, 2, 1)]]
    assert compiling_runs(device.check(STEADY_LOOPS[name], feeds), feeds) == 0


def test_undeclared_scan_outputs_without_iterations(device):
    loop = model_of(
        "(float[2, 3] x, int64 trips) => (float[] y, int64[] counts, float[] moved)",
        """y, sizes, all = Loop(trips, yes, x) <body = b (int64 i, bool c, float[] s) => (d, o, n, float[] t) {
            d = Identity(c)  o = CumSum(s, i)  n = Shape(x)  t = Neg(x) }>
        counts = Add(sizes, i1)  moved = Transpose<perm = [1, 0, 2]>(all)""",
    )
    device.check(loop, [feed(x=normal(2, 3), trips=n) for n in (0, 2)])
    scan = model_of(
        "(float[n, 3] x) => (float[] y, bool[] signs)",
        """y, all = Scan(f0, x) <num_scan_inputs = 1, body = b (float[] s, float[] row) => (o, t) {
            o = Add(s, row)  t = Less(row, f0) }>
        signs = Not(all)""",
    )
    signs = device.load(scan).run(None, feed(x=normal(0, 3)))[1]
    assert (signs.dtype, signs.shape) == (bool, (0, 3))


@pytest.mark.gpu
def test_pieces_do_not_each_keep_their_working_memory():
    """Each of the 20 layers stores a square of 8 MiB."""
    g = Graph(18)
    x, axis = g.input("x", ["n", 2]), g.ArgMax(g.input("scores", ["k"]), keepdims=0)
    for _ in range(20):
        x = g.CumSum(g.Tanh(g.MatMul(g.MatMul(x, g.Transpose(x)), x)), axis)
    options = keelrt.SessionOptions(device="cuda", gpu_memory_limit=110 << 20)
    session = keelrt.InferenceSession(g.model(x).SerializeToString(), options)
    (y,) = session.run(None, feed(x=np.ones((1448, 2), np.float32), scores=many_scores(1)))
    np.testing.assert_allclose(y, np.tile([1, 2], (1448, 1)), rtol=1e-5)


def test_dump_says_why_there_is_no_graph(tmp_path):
    onnx.save(ACCUMULATE, path := tmp_path / "model.onnx")
    with pytest.raises(keelrt.Error, match=r"no one graph.*different ranks.*compiled when it runs"):
        keelrt.dump(path, "plan")


def test_a_sequence_that_grows_compiles_nothing(device):
    model = model_of(
        "(float[n, 2] x, int64 trips) => (float[] y)",
        """start = SequenceConstruct(x)
        all = Loop(trips, yes, start) <body = b (int64 i, bool c, seq(float[]) s) => (bool d, seq(float[]) t) {
            d = Identity(c)  v = SequenceAt(s, i)  axis = Mod(i, i2)  w = CumSum(v, axis)  u = Sin(w)
            t = SequenceInsert(s, u) }>
        y = ConcatFromSequence<axis = 0>(all)""",
    )
    session = device.check(model, [feed(x=normal(3, 2), trips=4)])
    assert compiling_runs(session, [feed(x=normal(5, 2), trips=40)]) == 0


def test_sizes_stop_compiling_whole_plans(device):
    """Each shape of fed weights gets a plan with a kernel for it, but only so many do."""
    model = "g (float[1, 2, 5] x, float[n, 2, 3] w) => (float[1, n, 3] y) { y = Conv(x, w) }"
    feeds = [feed(x=normal(1, 2, 5), w=normal(n, 2, 3)) for n in range(2, 30)]
    session = device.check(model, feeds[:12])
    assert compiling_runs(session, feeds) == 0


def test_sizes_too_complex_for_one_plan_stop_compiling(device):
    g = Graph()
    x = g.input("x", ["n"])
    for _ in range(24):
        x = g.Slice(g.Concat(x, x, axis=0), g.Div(g.Shape(x), [3]), g.Add(g.Shape(x), [7]))
    feeds = [feed(x=normal(n)) for n in range(20, 32)]
    assert compiling_runs(device.check(g.model(x), feeds[:2]), feeds) == 0


def test_pieces_from_an_engine_file(device, tmp_path):
    keelrt.build(AXIS_OF_GREATEST.SerializeToString(), device=device.device, level=1).save(tmp_path / "model.keel")
    session, oracle = device.load(tmp_path / "model.keel"), load_oracle(AXIS_OF_GREATEST)
    for each in AXES:
        assert_close(session.run(None, each)[0], oracle.run(None, each)[0])
    assert {"Exp", "ReduceSum", "Softmax"} <= set(re.findall(r"\((\w+)\)", str(session.profile(AXES[0]))))


def test_invalid_inputs_name_the_node_and_pass(device):
    model = model_of(
        "(float[a, b] x, float[m] bias, int64[t] axes) => (float[] y)",
        """trips = Size(axes)
        y = Loop(trips, yes, x) <body = b (int64 i, bool c, float[] s) => (bool d, float[] o) {
            d = Identity(c)  axis = Gather(axes, i)  [sum] t = CumSum(s, axis)  [shift] o = Add(t, bias) }>""",
    )
    good = feed(x=normal(2, 3), bias=normal(3), axes=ints(1, 0))
    session = device.check(model, [good])
    for change, cause in [({"axes": ints(0, 2)}, '"sum".*axis 2'), ({"bias": normal(4)}, '"shift".*2x3 and 4')]:
        with pytest.raises(keelrt.InvalidArgument, match=cause):
            session.run(None, good | change)
        assert_close(session.run(None, good)[0], load_oracle(model).run(None, good)[0])


def test_invalid_values_in_control_flow(device):
    growing = model_of(
        "(float[2] x, int64 trips) => (float[] y, float[] all)",
        """y, all = Loop(trips, yes, x) <body = b (int64 i, bool c, float[] s) => (bool d, float[] o, float[] t) {
            d = Identity(c)  o = Unsqueeze(s, v0)  t = Identity(s) }>""",
    )
    with pytest.raises(keelrt.InvalidArgument, match=r"Loop.*from 2 to 1x2 in iteration 1"):
        device.load(growing).run(None, feed(x=normal(2), trips=2))
    model, feeds = CASES["sequence of mixed ranks, grown and read"]
    with pytest.raises(keelrt.InvalidArgument, match=r"SequenceAt.*position 4"):
        device.load(model).run(None, feeds[0] | feed(position=4))
    deepening = model_of(
        "(float[2] x, int64 trips) => (float[] y)",
        """y = Loop(trips, yes, x) <body = b (int64 i, bool c, float[] s) => (bool d, float[] o) {
            d = Identity(c)  o = Unsqueeze(s, v0) }>""",
    )
    session = device.check(deepening, [feed(x=normal(2), trips=20)])
    with pytest.raises(keelrt.Error, match="65 axes"):
        session.run(None, feed(x=normal(2), trips=2**40))


@pytest.mark.parametrize("sizes", ["a", "a, b, c, d, e, f"])
def test_an_invalid_model_is_refused_at_load_whatever_is_guessed(device, sizes):
    with pytest.raises(keelrt.InvalidModel, match="Add"):
        device.load(
            model_of(
                f"(float[{sizes}] x, float[2] u, float[3] v) => (float[] y, float[] z)", "y = Squeeze(x)  z = Add(u, v)"
            )
        )


def test_a_node_precision_must_name_a_node(device):
    def build(name):
        return keelrt.build(
            ACCUMULATE.SerializeToString(), device=device.device, level=0, node_precisions={name: "fp32"}
        )

    assert build("o").run(None, feed(x=normal(2, 3), trips=2))[0].shape == (3,)
    with pytest.raises(keelrt.InvalidArgument, match="absent"):
        build("absent")


def test_pieces_draw_different_random_numbers(device):
    model = model_of(
        "(float[2, 8] x, int64 trips) => (float[] a, float[] b)",
        """a, b = Loop(trips, yes) <body = l (int64 i, bool c) => (bool d, float[] p, float[] q) {
            d = Identity(c)  p = RandomUniformLike(x)  axis = Mod(i, i2)  s = CumSum(x, axis)
            q = RandomUniformLike(s) }>""",
    )
    session = device.load(model)
    drawn = np.array([session.run(None, feed(x=normal(2, 8), trips=3)) for _ in range(2)]).reshape(12, 16)
    assert len(np.unique(drawn, axis=0)) == 12


def test_many_threads_compile_and_run_pieces(device):
    session, oracle = device.load(AXIS_OF_GREATEST), load_oracle(AXIS_OF_GREATEST)
    with ThreadPoolExecutor(6) as pool:
        results = list(pool.map(lambda each: session.run(None, each)[0], AXES * 12))
    for got, each in zip(results, AXES * 12, strict=True):
        assert_close(got, oracle.run(None, each)[0])


def test_an_endless_loop_in_pieces_is_cancelled(device):
    model = model_of(
        "(float[2, 2] x, int64 trips) => (float[] y)",
        """y = Loop(trips, yes, x) <body = b (int64 i, bool c, float[] s) => (bool d, float[] o) {
            d = Identity(c)  axis = Mod(i, i2)  t = CumSum(s, axis)  o = Sin(t) }>""",
    )
    session, options = device.check(model, [feed(x=normal(2, 2), trips=3)]), keelrt.RunOptions()
    threading.Timer(0.05, setattr, (options, "terminate", True)).start()
    with pytest.raises(keelrt.Cancelled):
        session.run(None, feed(x=normal(2, 2), trips=2**60), options)
    assert session.run(None, feed(x=normal(2, 2), trips=1))[0].shape == (2, 2)


def test_values_on_the_device(device):
    session, given = device.load(ACCUMULATE), feed(x=normal(4, 3), trips=4)
    binding = session.io_binding()
    for name, value in given.items():
        binding.bind_ortvalue_input(name, keelrt.OrtValue.ortvalue_from_numpy(value, device.device))
    binding.bind_output("y", device.device)
    session.run_with_iobinding(binding)
    assert_close(binding.copy_outputs_to_cpu()[0], given["x"].sum(0))


CHAIN = """
import sys, threading
import keelrt, numpy as np, onnx.parser

steps, bounds, step = int(sys.argv[1]), sys.argv[2], sys.argv[3]
body = "".join(f"s{i} = Slice(v{i}, {bounds}, one) v{i + 1} = {step.format(i)} " for i in range(steps))
model = onnx.parser.parse_model(f'''<ir_version: 9, opset_import: ["" : 18]> g (float[n, m] v0, int64[1] fed)
    => (float[n, k] v{steps}) <int64[1] one = {{1}}, int64[1] last = {{-1}}, int64[1] far = {{99999}},
    int64[4] pads = {{0, 0, 0, 1}}> {{ {body} }}''').SerializeToString()

def work():
    session = keelrt.InferenceSession(model, keelrt.SessionOptions(device="cpu"))
    x = np.arange(2 * steps + 5, dtype=np.float32)[None]
    print(*session.run(None, {"v0": x, "fed": np.array([1])})[0][0, :5].astype(int))

threading.stack_size(1 << 20)
threading.Thread(target=work).start()
"""


@pytest.mark.parametrize(
    ("steps", "bounds", "step"),
    [(1500, "one, last", "Abs(s{})"), (500, "one, far", "Pad(s{}, pads)"), (100, "fed, last", "Abs(s{})")],
    ids=["fixed bounds", "slices and pads", "fed bounds"],
)
def test_a_long_chain_of_sizes_on_a_small_stack(build_dir, steps, bounds, step):
    command = [sys.executable, "-c", CHAIN, str(steps), bounds, step]
    printed = subprocess.check_output(command, text=True, env=os.environ | {"PYTHONPATH": str(build_dir / "python")})
    assert printed.split() == [str(steps + i) for i in range(5)]
