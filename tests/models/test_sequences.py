"""Sequences and optionals, in graphs and as inputs and outputs, against ONNX Runtime."""

import re

import numpy as np
import pytest
from checking import assert_close, load_oracle, serialized
from graphs import normal

import keelrt

pytestmark = pytest.mark.filterwarnings("error::keelrt.Notice")


def signature(session):
    return [(each.type, each.shape) for each in session.get_inputs()], [each.type for each in session.get_outputs()]


def check(device, model, *feeds):
    """Also shows that no feed makes the engine compile, which would be a warning and so an error."""
    session, oracle = device.load(model), load_oracle(model)
    assert signature(session) == signature(oracle)
    for feed in 2 * feeds:
        assert_close(session.run(None, feed), oracle.run(None, feed))
    return session


def pieces(*lengths, width=3):
    return [normal(length, width, seed=seed) for seed, length in enumerate(lengths)]


def integer(value):
    return np.array(value, np.int64)


def growing_loop(piece, result="y = ConcatFromSequence<axis = 0>(all)", declared="float[?, ?] y"):
    """As PyTorch writes `while x.sum() < limit: x = x * 2; pieces.append(...)`."""
    return f"""g (float[n, 3] x, float limit) => ({declared}) {{
      none = SequenceEmpty<dtype = 1>()
      most = Constant<value_int = 9223372036854775807>()
      sum = ReduceL1<keepdims = 0>(x)
      enters = Less(sum, limit)
      last, all = Loop(most, enters, x, none) <body = b (int64 i, bool going, float[n, 3] now, seq(float[?, ?]) before)
                                                    => (bool goes, float[n, 3] next, seq(float[?, ?]) after) {{
        next = Add(now, now)
        {piece}
        after = SequenceInsert(before, piece)
        total = ReduceL1<keepdims = 0>(next)
        goes = Less(total, limit)
      }}>
      {result}
    }}"""


PIECES = {
    "alike": "piece = Sin(next)",
    "sized by data": """columns = Constant<value_ints = [1]>() one = Constant<value_float = 1.0>()
        keys = ReduceMax<keepdims = 0>(next, columns)
        keep = Greater(keys, one) piece = Compress<axis = 0>(next, keep)""",
    "reads the sequence": "count = SequenceLength(before) real = Cast<to = 1>(count) piece = Mul(next, real)",
    "reads the last one": """count = SequenceLength(before) any = Cast<to = 9>(count)
        piece = If(any) <then_branch = t () => (float[?, ?] a) {
          end = Constant<value_int = -1>() old = SequenceAt(before, end) a = Add(old, next)
        }, else_branch = e () => (float[?, ?] b) { b = Identity(next) }>""",
}


@pytest.mark.parametrize("piece", PIECES)
def test_a_loop_grows_a_sequence_for_as_long_as_the_data_says(device, piece):
    feeds = [{"x": normal(n, 3), "limit": np.array(limit, np.float32)} for n, limit in [(2, 100), (5, 3000), (4, 30)]]
    check(device, growing_loop(PIECES[piece]), *feeds)
    never = {"x": normal(2, 3), "limit": np.array(0, np.float32)}
    check(device, growing_loop(PIECES[piece], "y = Identity(all)", "seq(float[?, ?]) y"), never, *feeds)
    with pytest.raises(keelrt.InvalidArgument, match="the sequence is empty"):
        device.load(growing_loop(PIECES[piece])).run(None, never)


def test_a_sequence_that_only_grows_is_not_copied_in_each_iteration(tmp_path):
    (tmp_path / "m.onnx").write_bytes(serialized(growing_loop(PIECES["alike"])))
    assert "concat" not in keelrt.dump(tmp_path / "m.onnx", "import")


def loop_body_text(model, tmp_path):
    (tmp_path / "m.onnx").write_bytes(serialized(model))
    return "".join(re.findall(r"^ {4,}.*\n", keelrt.dump(tmp_path / "m.onnx", "import"), re.MULTILINE))


def test_a_sequence_grows_by_tensors_whose_sizes_come_from_data(device, tmp_path):
    model = """g (float[n, 5] x, int64 count, seq(float[?]) start) => (seq(float[?]) all, float[n, 5] rows)
        <float zero = {0}> {
      all, rows = Loop(count, "", start) <body = b (int64 i, bool c, seq(float[?]) s) => (bool d, seq(float[?]) t,
                                                                                           float[5] row) {
        d = Identity(c)  row = Gather(x, i)  keep = Greater(row, zero)  part = Compress(row, keep)
        t = SequenceInsert(s, part) }>
    }"""
    x = normal(40, 5)
    x[2] = -1
    starts = [(40, []), (3, [normal(2), normal(7)]), (1, [normal(1)])]
    check(device, model, *({"x": x, "count": np.array(count), "start": start} for count, start in starts))
    body = loop_body_text(model, tmp_path)
    assert "nonzero" in body
    assert "concat" not in body


@pytest.mark.parametrize("axis", [0, 1, -1])
def test_a_tensor_that_only_grows_is_not_copied_in_each_iteration(device, axis, tmp_path):
    model = f"""g (float[3, 3, 3] x, int64 count) => (float[3, 3, 3] last, float[?, ?, ?] all)
        <int64[1] zero = {{0}}, int64[1] axes = {{{axis}}}> {{
      last, all = Loop(count, "", x, x) <body = b (int64 i, bool c, float[3, 3, 3] h, float[?, ?, ?] before)
                                                => (bool d, float[3, 3, 3] next, float[?, ?, ?] after) {{
        d = Identity(c)  next = Tanh(h)  end = Unsqueeze(i, zero)  part = Slice(next, zero, end, axes)
        after = Concat<axis = {axis}>(before, part) }}>
    }}"""
    check(device, model, *({"x": normal(3, 3, 3), "count": np.array(count)} for count in (30, 0, 1, 3)))
    body = loop_body_text(model, tmp_path)
    assert "tanh" in body
    assert "concat" not in body


@pytest.mark.parametrize("axis", [0, 1, -1])
def test_tensors_of_unequal_sizes_are_joined_and_split_again(device, axis):
    model = f"""g (seq(float[?, ?, ?]) s, int64[k] lengths, int64 step) => (float[?, ?, ?] y, seq(float[?, ?, ?]) a,
                                                                           seq(float[?, ?, ?]) b) {{
      y = ConcatFromSequence<axis = {axis}>(s)
      a = SplitToSequence<axis = {axis}>(y, lengths)
      b = SplitToSequence<axis = {axis}>(y, step)
    }}"""

    def feed(lengths, step):
        tensors = [np.moveaxis(normal(length, 2, 3, seed=i), 0, axis).copy() for i, length in enumerate(lengths)]
        return {"s": tensors, "lengths": integer(lengths[::-1]), "step": integer(step)}

    check(device, model, feed([2, 0, 3, 1], 4), feed([5], 5), feed([0, 1, 1], 1))


@pytest.mark.parametrize("declared", ["seq(float[?, 3])", "seq(float[2, 3])"])
def test_positions_that_are_inputs(device, declared):
    model = f"""g ({declared} s, float[2, 3] x, int64 i)
        => (float[?, ?] at, {declared} more, {declared} fewer, int64 n) {{
      at = SequenceAt(s, i) more = SequenceInsert(s, x, i) fewer = SequenceErase(s, i) n = SequenceLength(more)
    }}"""
    tensors = pieces(1, 0, 4) if "?" in declared else pieces(2, 2, 2)
    session = check(device, model, *({"s": tensors, "x": normal(2, 3), "i": integer(i)} for i in range(-3, 3)))
    for i in (3, -4):
        with pytest.raises(keelrt.InvalidArgument, match="out of range"):
            session.run(None, {"s": tensors, "x": normal(2, 3), "i": integer(i)})


@pytest.mark.parametrize("length", ["4", "n"])
@pytest.mark.parametrize("operands", ["x", "x, one"], ids=["as specified", "as PyTorch writes it"])
def test_unbind_edit_and_stack(device, length, operands):
    model = f"""g (float[2, {length}, 3] x, int64 i) => (float[?, ?, ?] y, float[?, ?] z) {{
      one = Constant<value_int = 1>()
      s = SplitToSequence<axis = 1, keepdims = 0>({operands})
      a = SequenceAt(s, one) b = Neg(a) t = SequenceErase(s) u = SequenceInsert(t, b, one)
      y = ConcatFromSequence<axis = -1, new_axis = 1>(u)
      pair = SequenceConstruct(a, b) z = SequenceAt(pair, i)
    }}"""
    check(device, model, *({"x": normal(2, 4, 3), "i": integer(i)} for i in (0, -1)))


def test_sequence_map(device):
    model = """g (seq(float[?, 3]) s, float[3] bias) => (seq(float[?, 3]) a, seq(float[1, 1]) b) {
      a, b = SequenceMap(s, bias) <body = m (float[?, 3] x, float[3] c) => (float[?, 3] y, float[1, 1] z) {
        y = Add(x, c) z = ReduceSum(y)
      }>
    }"""
    session = check(device, model, *({"s": s, "bias": normal(3)} for s in (pieces(2, 5, 1), pieces(4))))
    assert session.run(None, {"s": [], "bias": normal(3)}) == [[], []]


def test_optionals(device):
    model = """g (optional(float[n]) o, float[n] x) => (float[n] y, optional(float[n]) same) {
      has = OptionalHasElement(o)
      y = If(has) <then_branch = t () => (float[n] a) { v = OptionalGetElement(o) a = Add(v, x) },
                   else_branch = e () => (float[n] b) { b = Neg(x) }>
      same = Identity(o)
    }"""
    rest = {"x": normal(4)}
    session = check(device, model, {"o": normal(4, seed=1), **rest}, {"o": None, **rest})
    assert session.run(["same"], rest) == [None]


@pytest.mark.parametrize(
    ("value", "message"),
    [
        (normal(2, 3), "must be given as a list"),
        ([normal(2, 3).astype(np.float64)], r"was given a tensor\(double\); the model declares seq\(tensor\(float\)\)"),
        ([normal(2, 3), normal(2, 4)], "tensor 1 of the input .* has shape 2x4"),
        ([None], "was given no value"),
        (None, "is missing"),
        (pieces(2, 3), "sizes from 2 to 3 along axis 0"),
    ],
)
def test_a_bad_sequence_is_named(device, value, message):
    session = device.load("g (seq(float[?, 3]) s) => (float[?, ?] y) { y = ConcatFromSequence<axis = 1>(s) }")
    with pytest.raises(keelrt.InvalidArgument, match=message):
        session.run(None, {"s": value})
    assert session.run(None, {"s": pieces(2, 2)})[0].shape == (2, 6)


def test_reading_an_empty_optional_is_an_error(device):
    session = device.load("g (optional(float[2]) o) => (float[2] y) { y = OptionalGetElement(o) }")
    with pytest.raises(keelrt.InvalidArgument, match="has no value"):
        session.run(None, {"o": None})


def test_a_sequence_is_no_tensor(device):
    with pytest.raises(keelrt.InvalidModel, match="given a sequence where it needs a tensor"):
        device.load("g (seq(float[2]) s) => (float[2] y) { y = Relu(s) }")


@pytest.mark.parametrize("axis", [0, 1])
def test_rows_stay_apart_only_if_a_loop_grows_a_tensor_along_another_axis(axis):
    model = f"""g (float[n, 2] x) => (float[?, ?] all) <int64 count = {{9}}> {{
      last, all = Loop(count, "", x, x) <body = b (int64 i, bool c, float[?, ?] h, float[?, ?] before)
                                                => (bool d, float[?, ?] next, float[?, ?] after) {{
        d = Identity(c)  next = Tanh(h)  after = Concat<axis = {axis}>(before, next) }}>
    }}"""
    assert keelrt.InferenceSession(serialized(model)).batching().rows_are_independent == (axis == 1)
