"""A library of custom operators for ONNX Runtime, through our version of its C API and through Python."""

import gc
import os
import pickle
import subprocess
import sys
from ctypes import CDLL, CFUNCTYPE, byref, c_void_p
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from numpy.testing import assert_array_equal
from ort_table import Api, StatusError
from test_ort_programs import compile_with_ort

import keelrt
from keelrt import _private_copy

X = np.arange(6, dtype=np.float32).reshape(2, 3)
TEXTS = np.array(["a, bé, c", "", "d"], object)
SUM = "g (float[n, 3] x) => (float[n, 3] y) { a = Neg(x) y = test.WeightedSum<weights=[3.0, 1.0]>(x, a) }"
SPLIT = "g (string[n] texts) => (string[m] words) {{ [mine] words = test.Split{}(texts) }}"

pytestmark = pytest.mark.filterwarnings("ignore::keelrt.Notice")


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    path = tmp_path_factory.mktemp("opérateurs") / "libops.so"
    compile_with_ort(Path(__file__).with_name("custom_ops_library.cpp"), "-shared", "-fPIC", "-o", path)
    return path


def model(graph):
    return onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["" : 18, "test" : 1]> {graph}').SerializeToString()


def open_session(library, graph, ort=keelrt, provider="CPUExecutionProvider"):
    options = ort.SessionOptions()
    options.register_custom_ops_library(str(library))
    return ort.InferenceSession(model(graph), options, [provider])


CASES = {
    "variadic": (SUM, {"x": X}),
    "no rows": (SUM, {"x": X[:0]}),
    "strings": (
        'g (string[n] texts) => (string[m] words, int64[m] rows) { words, rows = test.Split<separator=", ">(texts) }',
        {"texts": TEXTS},
    ),
    "optional output": (SPLIT.format(""), {"texts": TEXTS}),
    "undeclared shapes": (
        """g (string[n] texts) => (string[m] last, int64[k] sums) <int64[1] at = {-1}> {
            words, rows = test.Split(texts)
            last = Gather(words, at)
            sums = Add(rows, rows)
        }""",
        {"texts": TEXTS},
    ),
    "optional inputs, types and state": (
        """g (float[n, 3] x, int64[2] k) => (float[n, 3] a, float[n, 3] b, int64[2] c) <float ten = {10}> {
            a = test.Shift(x)
            b = test.Shift(x, "", ten)
            c = test.Shift(k)
        }""",
        {"x": X, "k": np.array([2**40, 1])},
    ),
    "any type": ("g (int32[n] k) => (int32[n] y) { a = test.Copy(k) y = Neg(a) }", {"k": np.int32([1, 2])}),
    "loop": (
        """g (float[n, 3] x, int64 trips) => (float[n, 3] y) {
            y = Loop(trips, "", x) <body = b (int64 i, bool go, float[n, 3] a) => (bool on, float[n, 3] c) {
                on = Identity(go)
                c = test.Shift(a)
            }>
        }""",
        {"x": X, "trips": np.array(3)},
    ),
}


# Both runtimes use the library in this process, though it can hold only one's API.
@pytest.mark.parametrize(
    "provider", ["CPUExecutionProvider", pytest.param("CUDAExecutionProvider", marks=pytest.mark.gpu)]
)
@pytest.mark.parametrize("case", CASES)
def test_operators_give_onnx_runtimes_answers(library, case, provider):
    graph, feed = CASES[case]
    ours, theirs = open_session(library, graph, keelrt, provider), open_session(library, graph, onnxruntime)
    for _ in range(3):
        for found, expected in zip(ours.run(None, feed), theirs.run(None, feed), strict=True):
            assert_array_equal(found, expected, strict=True)


@pytest.mark.parametrize(
    ("graph", "pattern"),
    [
        (SPLIT.format('<separator="">'), '"mine".*the separator is empty'),
        ("g (float x) => (float y) { y = test.WeightedSum(x, x) }", 'no attribute "weights"'),
        ("g (float x) => (float y) { y = test.WeightedSum<weights=[1, 2]>(x, x) }", '"weights" has another type'),
        ("g (float x) => (float y) { y = test.WeightedSum(x) }", "needs at least 2 inputs, and the node has 1"),
        ("g (float x) => (float y) { y = test.Copy(x, x) }", "has at most 1 inputs"),
        ('g (float x) => (float y) { y = test.Shift("", x) }', "needs input 0, which is left out"),
        ("g (double x) => (double y) { y = test.Shift(x) }", "takes float32 as input 0, and is given float64; another"),
        ("g (string x) => (float y) { y = test.Split(x) }", "gives string as output 0, and the model declares float32"),
        ("g (float x) => (float y) { y = test.OnGpu(x) }", "is for CUDAExecutionProvider"),
    ],
    ids=range(9),
)
def test_a_node_that_does_not_fit_is_refused_at_load(library, graph, pattern):
    with pytest.raises(keelrt.OperatorFailed, match=pattern):
        open_session(library, graph)


def test_a_run_fails_by_an_exception_or_a_status_and_the_session_goes_on(library):
    session = open_session(library, SPLIT.format(""))
    with pytest.raises(keelrt.OperatorFailed, match=r'"mine".*that word is forbidden'):
        session.run(None, {"texts": ["throw"]})
    assert session.run(None, {"texts": ["a b"]})[0].tolist() == ["a", "b"]
    with pytest.raises(keelrt.OperatorFailed, match="a weight for each input"):
        open_session(library, SUM.replace("3.0, ", "")).run(None, {"x": X})


def test_kernels_end_with_their_session_and_a_pickle_loads_the_library_again(library):
    gc.collect()
    counter = open_session(library, "g () => (int64 y) { y = test.Kernels() }")
    session = pickle.loads(pickle.dumps(open_session(library, SUM)))
    gc.collect()
    assert_array_equal(session.run(None, {"x": X})[0], 2 * X)
    assert counter.run(None, {})[0] == 2
    del session
    gc.collect()
    assert counter.run(None, {})[0] == 1


def test_what_is_no_such_library_is_refused(ort_library):
    for path, pattern in [(__file__, "cannot load the library"), (ort_library, "has no function RegisterCustomOps")]:
        with pytest.raises(keelrt.Fail, match=pattern):
            keelrt.SessionOptions().register_custom_ops_library(path)


def test_a_replaced_process_uses_the_library_itself_and_catches_its_first_exception(library, build_dir):
    program = f"""
import keelrt; keelrt.replace_onnxruntime()
import onnxruntime
options = onnxruntime.SessionOptions()
options.register_custom_ops_library({str(library)!r})
try:
    onnxruntime.InferenceSession({model(SPLIT.format('<separator="-">'))!r}, options).run(None, {{"texts": ["throw"]}})
except onnxruntime.capi.onnxruntime_pybind11_state.Fail as error:
    print(error)
print({{line.split(None, 5)[-1].strip() for line in open("/proc/self/maps", encoding="utf-8") if "libops" in line}})
"""
    environment = os.environ | {"PYTHONPATH": str(build_dir / "python")}
    done = subprocess.run([sys.executable, "-c", program], env=environment, capture_output=True, text=True, check=True)
    failure, mapped = done.stdout.splitlines()
    assert failure.endswith("that word is forbidden")
    assert mapped == str({str(library)})


@pytest.mark.parametrize("way", ["RegisterCustomOpsLibrary", "RegisterCustomOpsLibrary_V2", "RegisterCustomOps"])
def test_the_c_api_registers_a_library(library, ort_library, tmp_path, way):
    # The copy has not met the API of another runtime.
    copy = Path(_private_copy.load.__wrapped__(str(library)))
    (tmp_path / "m.onnx").write_bytes(model(SUM))
    api, handle = Api(ort_library), c_void_p()
    options = api.options()
    with pytest.raises(StatusError, match=r"unsupported operators: test\.WeightedSum"):
        api.session(tmp_path / "m.onnx", options)
    if way == "RegisterCustomOps":
        api.check(CFUNCTYPE(c_void_p, c_void_p, c_void_p)((way, CDLL(str(copy))))(options, api.library.OrtGetApiBase()))
    else:
        api.call(way, options, copy, byref(handle))
    assert bool(handle) == (way == "RegisterCustomOpsLibrary")
    clone = api.make("CloneSessionOptions", options)
    session = api.session(tmp_path / "m.onnx", clone)
    for each in (options, clone):
        api.plain("ReleaseSessionOptions", each)
    assert api.values(api.run(session, {"x": api.tensor(X)})) == (2 * X).tolist()
    api.plain("ReleaseSession", session)
