"""Custom operators: ONNX functions and Python callbacks. tests/bindings has the libraries for ONNX Runtime."""

import gc
import itertools
import os
import pickle
import random
import warnings
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from python_support import DEVICES, X, run_program

import keelrt
from keelrt import OperatorOutput

pytestmark = pytest.mark.filterwarnings("error")
on_each_device = pytest.mark.parametrize("device", DEVICES)
LIKE_FIRST = [OperatorOutput(like=0)]


def model(graph):
    return onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["" : 18, "my" : 1]> {graph}').SerializeToString()


def function(text, domain="my"):
    return onnx.parser.parse_function(f'<domain: "{domain}", opset_import: ["" : 18, "my" : 1]> {text}')


def with_callback(callback, outputs=(), device="cpu", name="Op", **settings):
    options = keelrt.SessionOptions(device=device, **settings)
    options.register_callback("my", name, callback, outputs)
    return options


def with_functions(*sources, device="cpu"):
    options = keelrt.SessionOptions(device=device)
    for source in sources:
        options.register_functions(source)
    return options


def run(graph, options, **feed):
    """Pieces send a notice when they are compiled."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", keelrt.Notice)
        session = keelrt.InferenceSession(graph, options) if isinstance(graph, bytes) else graph
        return session.run(None, feed)


class Counter:
    """Adds the number of its calls so far."""

    def __init__(self):
        self.calls = 0

    def __call__(self, x):
        self.calls += 1
        return x + np.float32(self.calls)


ALONE = model("g (float[n, 3] x) => (float[n, 3] y) { [mine] y = my.Op(x) }")
BETWEEN = "g (float[n, 3] x) => (float[n, 3] y) {} {{ a = Neg(x) [mine] b = my.Op(a) y = Mul(b, x) }}"
# A plan has the callback if its rank is declared, and otherwise the model runs in pieces.
DECLARED, UNDECLARED = model(BETWEEN.format("<float[n, 3] b>")), model(BETWEEN.format(""))
in_each_form = pytest.mark.parametrize("graph", [DECLARED, UNDECLARED], ids=["plan", "pieces"])
SCALED = function("""Op <by: float = 2.0> (x) => (y) {
    factor = Constant<value_float: float = @by>()
    product = Mul(x, factor)
    y = Tanh(product)
}""")


@on_each_device
def test_a_function_fuses_with_its_neighbours(device):
    session = keelrt.InferenceSession(UNDECLARED, with_functions(SCALED, device=device))
    assert_allclose(session.run(None, {"x": X})[0], np.tanh(-2 * X) * X, rtol=1e-5)
    (step,) = session.profile({"x": X})
    assert step.device.startswith(device)
    assert {"Neg", "Tanh", "Mul"} <= {origin.op_type for origin in step.origins}
    assert session.batching().rows_are_independent
    assert session.verify({"x": X}).verdict == "agrees"


def test_functions_come_as_protos_bytes_or_files_and_call_each_other(tmp_path):
    outer = function("Op (x) => (y) { half = my.Half(x) y = my.Last(half) }")
    holder = onnx.ModelProto(
        ir_version=10, functions=[function("Half (x) => (y) { c = Constant<value_float=0.5>() y = Mul(x, c) }")]
    )
    onnx.save(holder, tmp_path / "déjà vu.onnx")
    options = with_functions(SCALED, outer.SerializeToString(), tmp_path / "déjà vu.onnx")
    options.register_callback("my", "Last", np.square, LIKE_FIRST)
    assert_array_equal(run(ALONE, options, x=X)[0], (X / 2) ** 2)


def test_a_function_may_compare_strings_where_the_model_does_not():
    graph = model("g (string[n] a, string[n] b) => (bool[n] y) { y = my.Op(a, b) }")
    equal = function("Op (a, b) => (y) { y = Equal(a, b) }")
    equal.opset_import[0].version = 19
    assert run(graph, with_functions(equal), a=["x", "y"], b=["x", "z"])[0].tolist() == [True, False]


def test_what_is_registered_replaces_a_built_in_operator_and_the_models_function():
    graph = onnx.load_from_string(model("g (float[n, 3] x) => (float[n, 3] y) { a = Relu(x) y = my.Op(a) }"))
    graph.functions.append(SCALED)
    options = with_functions(function("Relu (x) => (y) { y = Neg(x) }", domain=""))
    options.register_callback("my", "Op", lambda x: x - 1)
    assert_array_equal(run(graph.SerializeToString(), options, x=X)[0], -X - 1)


@pytest.mark.parametrize(
    ("source", "error", "pattern"),
    [
        (ALONE, keelrt.InvalidArgument, "for its functions has none"),
        (b"Op (x) => (y) { y = Neg(x) }", keelrt.InvalidArgument, "not a binary ONNX function or model.*a text file"),
        (SCALED.SerializeToString()[:-9], keelrt.InvalidArgument, "not a binary ONNX function"),
        (function("Op (x) => (y) { y = my.Op(x) }"), keelrt.Unsupported, "nested more than"),
        (function("Op (x) => (y) { y = my.Other(x) }"), keelrt.Unsupported, r"my\.Other \(1 node\)\. Register"),
        ("no such file.onnx", keelrt.NoSuchFile, "no such file.onnx"),
        (3, TypeError, "not as int"),
    ],
    ids=range(7),
)
def test_bad_functions_are_refused(source, error, pattern):
    with pytest.raises(error, match=pattern):
        keelrt.InferenceSession(ALONE, with_functions(source))


def test_damaged_functions_give_errors_or_answers():
    seeded, whole, refused = random.Random(0), SCALED.SerializeToString(), 0
    for _ in range(300):
        damaged = bytearray(whole)
        damaged[seeded.randrange(len(whole))] = seeded.randrange(256)
        try:
            assert run(ALONE, with_functions(bytes(damaged)), x=X)[0].dtype == np.float32
        except (keelrt.InvalidArgument, keelrt.InvalidModel, keelrt.Unsupported):
            refused += 1
    assert 100 < refused < 300


@on_each_device
@in_each_form
def test_a_callback_is_a_listed_step_on_the_host(graph, device):
    session = keelrt.InferenceSession(graph, with_callback(np.exp, device=device))
    for x in (X, X[:1], X[:0]):
        assert_allclose(run(session, None, x=x)[0], np.exp(-x) * x, rtol=1e-6)
    steps = session.profile({"x": X})
    assert [(step.kernel, step.device, step.nodes) for step in steps][1] == (
        "host callback my.Op",
        "cpu",
        'node "mine" (Op)',
    )
    assert len(steps) == 3
    assert session.verify({"x": X}).verdict == "agrees"
    assert not session.batching().rows_are_independent


def test_a_dump_shows_the_step_and_a_promise_spares_the_pieces(tmp_path):
    (tmp_path / "m.onnx").write_bytes(UNDECLARED)
    assert "on the host: callback my.Op" in keelrt.dump(tmp_path / "m.onnx", "plan", with_callback(np.exp, LIKE_FIRST))
    session = keelrt.InferenceSession(UNDECLARED, with_callback(np.exp, [OperatorOutput(shape=(None, 3))]))
    assert_allclose(session.run(None, {"x": X})[0], np.exp(-X) * X, rtol=1e-6)
    with pytest.warns(keelrt.Notice, match='does not declare the rank of its output "b"'):
        keelrt.InferenceSession(UNDECLARED, with_callback(np.exp)).run(None, {"x": X})


@pytest.mark.gpu
def test_a_callback_gets_the_models_types_at_any_precision():
    graph = model(
        "g (float[n, 8] x, float[8, 8] w) => (float[n, 8] y) { a = MatMul(x, w) b = my.Op(a) y = MatMul(b, w) }"
    )
    seen = []
    options = with_callback(lambda a: seen.append(a.dtype) or a + 1, LIKE_FIRST, "cuda", precision="fp16")
    x, w = np.ones((2, 8), np.float32), np.eye(8, dtype=np.float32)
    assert_array_equal(run(graph, options, x=x, w=w)[0], x + 1)
    assert seen == [np.float32]


@on_each_device
@pytest.mark.parametrize("dtype", ["float16", "double", "bool", "int8", "uint64"])
def test_other_element_types_pass(dtype, device):
    to = getattr(onnx.TensorProto, dtype.upper())
    graph = model(f"g (float[n, 3] x) => (float[n, 3] y) {{ a = Cast<to={to}>(x) b = my.Op(a) y = Cast<to=1>(b) }}")
    for outputs in ((), LIKE_FIRST):
        (y,) = run(graph, with_callback(lambda a: a[:, ::-1], outputs, device), x=X)
        assert_array_equal(y, X.astype(dtype)[:, ::-1])


@on_each_device
def test_strings_attributes_absent_inputs_and_sizes_from_data(device):
    graph = model("""g (string[n] texts, int64 last) => (string[m] joined, int64[n] counts) <string[m] words> {
        words, counts, unused = my.Op<on=" ", most=2, weights=[0.5, 2.0],
                                      names=["é"], table=int32[1] {7}>(texts, "", last)
        joined = Concat<axis=0>(words, texts)
    }""")
    seen = {}

    def split(texts, absent, last, **attributes):
        seen.update(attributes, absent=absent, last=last)
        parts = [text.split(attributes["on"]) for text in texts]
        return list(itertools.chain(*parts)), [len(each) for each in parts], None

    texts = np.array(["a b\0c", "", "ü"], object)
    joined, counts = keelrt.InferenceSession(graph, with_callback(split, device=device)).run(
        None, {"texts": texts, "last": 4}
    )
    assert joined.tolist() == ["a", "b\0c", "", "ü", *texts]
    assert counts.tolist() == [2, 1, 1]
    assert (seen.pop("table").dtype, seen.pop("last").shape) == (np.int32, ())
    assert seen == {"on": " ", "most": 2, "weights": [0.5, 2.0], "names": ["é"], "absent": None}


@on_each_device
def test_the_rank_of_a_result_may_change_between_runs(device):
    graph = model("g (float[6] x, int64[k] to) => (int64[r] shape) { b = my.Op(x, to) shape = Shape(b) }")
    session = keelrt.InferenceSession(graph, with_callback(np.reshape, device=device))
    for to in ([6], [2, 3], [1, 2, 3], [3, 2]):
        assert run(session, None, x=X.ravel(), to=np.array(to))[0].tolist() == to


@on_each_device
@pytest.mark.parametrize("declared", ["float[n] b", "float[n, 1] b", "float[n, n] b", "float b"])
def test_a_wrong_declaration_costs_neither_the_answer_nor_a_second_call(declared, device):
    counter = Counter()
    session = keelrt.InferenceSession(model(BETWEEN.format(f"<{declared}>")), with_callback(counter, device=device))
    for calls in (1, 2):
        assert_array_equal(run(session, None, x=X)[0], (calls - X) * X)
    assert counter.calls == 2


@on_each_device
def test_a_further_plan_does_not_call_again(device):
    graph = model("g (float[n] x, float[m] z) => (float[k] y) { a = my.Op(x) y = Add(a, z) }")
    counter = Counter()
    session = keelrt.InferenceSession(graph, with_callback(counter, LIKE_FIRST, device))
    x, z = np.float32([10]), np.float32([1, 2])
    with pytest.warns(keelrt.Notice, match="compiled a plan"):
        assert session.run(None, {"x": x, "z": z})[0].tolist() == [12, 13]
    assert session.run(None, {"x": x, "z": z})[0].tolist() == [13, 14]


@on_each_device
@pytest.mark.parametrize("outputs", [LIKE_FIRST, ()], ids=["plan", "pieces"])
def test_callbacks_are_neither_folded_nor_merged_and_follow_control_flow(outputs, device):
    graph = model("""g (bool take, int64 trips) => (float apart, float branch, float[t] looped) <float zero = {0}> {
        first = my.Op(zero)
        second = my.Op(zero)
        apart = Sub(second, first)
        branch = If(take) <then_branch = a () => (float v) { w = my.Op(zero) v = Neg(w) },
                           else_branch = b () => (float v) { v = Identity(zero) }>
        looped = Loop(trips, "") <body = c (int64 i, bool go) => (bool on, float v) {
            on = Identity(go) v = my.Op(zero) }>
    }""")
    counter = Counter()
    session = keelrt.InferenceSession(graph, with_callback(counter, outputs, device))
    assert counter.calls == 0
    for take, trips, expected in [(True, 2, [1, -3, [4, 5]]), (False, 3, [1, 0, [8, 9, 10]]), (False, 0, [1, 0, []])]:
        assert [each.tolist() for each in run(session, None, take=np.array(take), trips=np.array(trips))] == expected


@pytest.mark.parametrize("outputs", [LIKE_FIRST, ()], ids=["plan", "pieces"])
def test_each_call_of_a_function_gives_a_callback_its_own_attributes(outputs):
    options = with_callback(lambda x, by: x * by, outputs)
    options.register_functions(function("Outer <by> (x) => (y) { y = my.Op<by: int = @by>(x) }"))
    graph = model("g (float[n, 3] x) => (float[n, 3] y) { a = my.Outer<by=2>(x) y = my.Outer<by=5>(a) }")
    assert_array_equal(run(graph, options, x=X)[0], 10 * X)


@on_each_device
@pytest.mark.parametrize("outputs", [LIKE_FIRST, ()], ids=["plan", "pieces"])
def test_large_results_last_while_a_loop_and_later_nodes_read_them(outputs, device):
    graph = model("""g (float[n] x, int64 trips) => (float[n] first, float[n] last, float[t, n] all) {
        first = my.Op(x)
        last, all = Loop(trips, "", first) <body = c (int64 i, bool go, float[n] a) => (bool on, float[n] b, d) {
            on = Identity(go)
            b = my.Op(a)
            d = Add(a, b)
        }>
    }""")
    session = keelrt.InferenceSession(graph, with_callback(lambda a: a + 1, outputs, device))
    for size in (40_000, 2_000, 40_000):
        x = np.arange(size, dtype=np.float32)
        first, last, stacked = run(session, None, x=x, trips=np.array(3))
        assert_array_equal([first, last, *stacked], [x + 1, x + 4, 2 * x + 3, 2 * x + 5, 2 * x + 7])


def test_rows_never_share_a_callback_even_on_constants():
    graph = model("g (float[n, 3] x) => (float[n, 3] y) <float c = {0}> { [mine] a = my.Op(c) y = Add(x, a) }")
    facts = keelrt.InferenceSession(graph, with_callback(Counter(), LIKE_FIRST)).batching()
    assert facts.why_not_independent == 'node "mine" (Op) is a callback, which may mix rows or keep state'


@on_each_device
@in_each_form
def test_an_exception_is_the_cause_and_the_session_goes_on(graph, device):
    raised = [KeyError("no such word"), KeyboardInterrupt()]

    def fail_twice(x):
        if raised:
            raise raised.pop(0)
        return x

    session = keelrt.InferenceSession(graph, with_callback(fail_twice, device=device))
    with pytest.raises(keelrt.OperatorFailed, match=r'"mine".*failed with KeyError: .no such word') as failure:
        run(session, None, x=X)
    assert isinstance(failure.value.__cause__, KeyError)
    assert failure.value.__cause__.__traceback__.tb_frame.f_code is fail_twice.__code__
    with pytest.raises(KeyboardInterrupt):
        run(session, None, x=X)
    assert_array_equal(run(session, None, x=X)[0], -X * X)


@pytest.mark.parametrize(
    ("callback", "outputs", "pattern"),
    [
        (lambda x: x.astype(float), (), r'output 0 \("y"\) as float64, but it must be float32'),
        (lambda x: x.T, LIKE_FIRST, r"the shape \[3, 2\], but promised \[2, 3\]"),
        (lambda x: x[0], [OperatorOutput(shape=(None, 3))], r"the shape \[3\], but promised \[-1, 3\]"),
        (lambda x: (x, x), (), "returned 2 outputs, but the node has 1"),
        (lambda x: None, (), "returned 0 outputs"),
        (lambda x: (None,), (), r'did not give output 0 \("y"\)'),
        (lambda x: ["a"], (), "must hold float32"),
        (lambda x: [[1], [2, 3]], (), "ValueError"),
        (lambda x: x.astype(complex), (), "complex128"),
        (lambda x: np.zeros((1,) * 13, np.float32), (), "13 axes"),
        (lambda: 0, (), "TypeError.*positional"),
        (np.exp, [OperatorOutput(like=1)], "like input 1, which the node does not have"),
        (np.exp, [OperatorOutput(shape=(-2,))], "impossible shape"),
    ],
)
def test_wrong_results_are_refused(callback, outputs, pattern):
    with pytest.raises(keelrt.OperatorFailed, match=f'"mine".*{pattern}'):
        run(ALONE, with_callback(callback, outputs), x=X)


def test_graphs_and_sequences_are_refused():
    with_graph = model("g (float x) => (float y) { y = my.Op<body = b () => (float v) { v = Neg(x) }>(x) }")
    with pytest.raises(keelrt.Unsupported, match='not the attribute "body"'):
        keelrt.InferenceSession(with_graph, with_callback(np.exp))
    with_sequence = model("g (float x) => (float y) { s = SequenceConstruct(x) y = my.Op(s) }")
    with pytest.raises(keelrt.InvalidModel, match="given a sequence where it needs a tensor"):
        keelrt.InferenceSession(with_sequence, with_callback(np.exp))


def test_a_callback_may_keep_and_change_its_inputs():
    kept = []

    def spoil(x):
        kept.append(x)
        x += 1
        return x

    session, x = keelrt.InferenceSession(ALONE, with_callback(spoil)), X.copy()
    session.run(None, {"x": x})
    session.run(None, {"x": -x})
    assert_array_equal([x, *kept], [X, X + 1, 1 - X])


@on_each_device
@in_each_form
def test_threads_share_a_session_and_a_callback_may_run_it(graph, device):
    def halve_down(a):
        return a if a.max() > -1 else run_quietly(-a / 2 - 1) * 0 + a

    def run_quietly(x):
        return session.run(None, {"x": x})[0]

    session = keelrt.InferenceSession(graph, with_callback(halve_down, device=device, log_severity_level=3))
    inputs = [X + offset for offset in range(40)]
    with ThreadPoolExecutor(4) as pool:
        assert_array_equal(list(pool.map(run_quietly, inputs)), [-x * x for x in inputs])


def test_a_session_keeps_its_callback_and_is_collected_with_it():
    class Owner:
        def __init__(self):
            self.session = keelrt.InferenceSession(ALONE, with_callback(self.double))

        def double(self, x):
            return 2 * x

    owner = Owner()
    gc.collect()
    assert_array_equal(owner.session.run(None, {"x": X})[0], 2 * X)
    alive = weakref.ref(owner)
    del owner
    gc.collect()
    assert alive() is None


def test_engine_files_hold_names_and_say_what_is_missing(tmp_path):
    graph = model("g (float[n, 3] x) => (float[n, 3] y) { a = Relu(x) y = my.Op(a) }")
    negation = function("Relu (x) => (y) { y = Neg(x) }", domain="")
    options = with_callback(np.exp, build=keelrt.BuildOptions())
    options.register_functions(negation)
    options.register_functions(function("Unused (x) => (y) { y = Neg(x) }"))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", keelrt.Notice)
        session = keelrt.InferenceSession(graph, options)
    session.save(path := tmp_path / "m.plan")
    assert b"Neg" not in path.read_bytes()
    for other in (keelrt.InferenceSession(path, with_functions_and_exp(negation)), pickle.loads(pickle.dumps(session))):
        assert_allclose(other.run(None, {"x": X})[0], np.exp(-X), rtol=1e-6)
    with pytest.raises(keelrt.Unsupported, match=r"not registered: Relu, my\.Op\. It"):
        keelrt.InferenceSession(path)
    with pytest.raises(keelrt.Unsupported, match=r"not registered: Relu\. It"):
        keelrt.InferenceSession(path, with_callback(np.exp))


def with_functions_and_exp(source):
    options = with_callback(np.exp)
    options.register_functions(source)
    return options


def test_a_run_that_replaces_a_default_keeps_the_operators():
    graph = model("g (float[n, 3] x, float by) => (float[n, 3] y) <float by = {2}> { y = my.Op(x, by) }")
    session, calls = (
        keelrt.InferenceSession(graph, with_callback(lambda x, by: x * by + next(calls))),
        itertools.count(),
    )
    assert_array_equal(run(session, None, x=X)[0], 2 * X)
    assert_array_equal(run(session, None, x=X, by=np.float32(3))[0], 3 * X + 1)


PROGRAM = f"""
import os, threading, time, keelrt
def session_of(callback):
    options = keelrt.SessionOptions(device="cpu")
    options.register_callback("my", "Op", callback)
    return keelrt.InferenceSession({ALONE!r}, options)
"""


@pytest.mark.skipif(not hasattr(os, "fork"), reason="there is no fork")
def test_a_child_runs_a_session_that_was_in_a_callback_at_the_fork():
    text = """
import warnings; warnings.simplefilter("ignore", DeprecationWarning)
inside, forked = threading.Event(), threading.Event()
def wait_once(x):
    if not inside.is_set():
        inside.set()
        forked.wait()
    return x + 1
session = session_of(wait_once)
thread = threading.Thread(target=session.run, args=(None, {"x": X}))
thread.start()
inside.wait()
if (child := os.fork()) == 0:
    os._exit(int(session.run(None, {"x": X})[0].sum()))
forked.set()
thread.join()
print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
"""
    assert run_program(PROGRAM + text) == "21"


def test_python_exits_while_daemon_threads_call_back():
    text = """
session = session_of(lambda x: time.sleep(0.001) or x)
def work():
    while True:
        session.run(None, {"x": X})
for _ in range(4):
    threading.Thread(target=work, daemon=True).start()
time.sleep(0.05)
print("done")
"""
    assert run_program(PROGRAM + text) == "done"
