"""ONNX Runtime's sessions and options. Most of these tests run on ONNX Runtime as well."""

import gc
import importlib
import inspect
import json
import queue
import threading
import warnings
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from numpy.testing import assert_array_equal
from python_support import (
    CPU,
    DEVICES,
    ENDLESS,
    FEED,
    LOOP,
    MODEL,
    X,
    both_libraries,
    model_bytes,
    open_session,
    parsed,
    run_program,
)

import keelrt

WITH_DEFAULTS = """g (float[n, 3] x, float[3] scale, float[3] shift) => (float[n, 3] y)
    <float[3] scale = {1, 2, 3}, float[3] shift = {10, 10, 10}> { scaled = Mul(x, scale) y = Add(scaled, shift) }"""


def on_cpu(ort, model=MODEL, options=None):
    options = options or ort.SessionOptions()
    options.log_severity_level = 4
    return ort.InferenceSession(model, options, providers=[CPU])


def errors_of(ort):
    return importlib.import_module(f"{ort.__name__}.capi.onnxruntime_pybind11_state")


def plain_fields(record):
    values = {name: getattr(record, name) for name in dir(record) if not name.startswith("_")}
    return {name: getattr(value, "value", value) for name, value in values.items() if not callable(value)}


@pytest.mark.parametrize("name", ["SessionOptions", "RunOptions"])
def test_options_have_every_field_and_default(name):
    theirs, ours = (plain_fields(getattr(ort, name)()) for ort in (onnxruntime, keelrt))
    assert len(theirs) >= 5
    assert {name: ours[name] for name in theirs} == theirs


@pytest.mark.parametrize("name", ["GraphOptimizationLevel", "ExecutionMode", "ExecutionOrder"])
def test_enumerations(name):
    theirs, ours = (getattr(ort, name).__members__.items() for ort in (onnxruntime, keelrt))
    assert {key: int(value) for key, value in ours} == {key: int(value) for key, value in theirs}


# The parameters of the release whose API KeelRT has, from those of the installed one.
AS_IN_1_24 = {
    "update_inplace": lambda theirs: [theirs[0], ("np_arr", theirs[1][1])],
    "ortvalue_from_shape_and_type": lambda theirs: theirs[:-1],
    "from_dlpack": lambda theirs: [*theirs, ("is_bool_tensor", False)],
}


@pytest.mark.parametrize(
    ("name", "absent"),
    [
        ("IOBinding", "get_outputs_as_ortvaluevector"),
        ("OrtValue", "as_sparse_tensor ort_value_from_sparse_tensor"),
        (
            "InferenceSession",
            """get_input_epdevices get_input_memory_infos get_output_memory_infos get_provider_graph_assignment_info
            get_tuning_results run_with_ortvaluevector set_ep_dynamic_options set_tuning_results""",
        ),
    ],
    ids=lambda text: text.split()[0],
)
def test_methods_have_the_same_parameters(name, absent):
    """The absent ones are those that docs/reference/onnxruntime-python.md lists."""

    def parameters(ort, method):
        signature = inspect.signature(getattr(getattr(ort, name), method))
        return [(each.name, each.default) for each in signature.parameters.values()]

    methods = {each for each in dir(getattr(onnxruntime, name)) if not each.startswith("_")} | {"__init__"}
    assert {each for each in methods if not hasattr(getattr(keelrt, name), each)} == set(absent.split())
    for method in methods - set(absent.split()) - ({"__init__"} if name == "OrtValue" else set()):
        theirs = parameters(onnxruntime, method)
        assert parameters(keelrt, method) == AS_IN_1_24.get(method, lambda same: same)(theirs), method


def test_every_exception_class_exists():
    theirs = [
        name
        for name, value in vars(errors_of(onnxruntime)).items()
        if inspect.isclass(value) and issubclass(value, Exception)
    ]
    assert len(theirs) >= 14
    assert all(issubclass(getattr(errors_of(keelrt), name), keelrt.Error) for name in theirs)


@both_libraries
def test_faults_have_the_same_classes(ort):
    errors, session = errors_of(ort), on_cpu(ort)
    for error, fault in [
        (errors.NoSuchFile, lambda: on_cpu(ort, "absent.onnx")),
        (errors.InvalidProtobuf, lambda: on_cpu(ort, b"<html>")),
        (TypeError, lambda: on_cpu(ort, 5)),
        (ValueError, lambda: session.run(None, {"x": X})),
        (errors.InvalidArgument, lambda: session.run(None, FEED | {"z": X})),
        (errors.InvalidArgument, lambda: session.run(["z"], FEED)),
        (errors.InvalidArgument, lambda: session.run(None, FEED | {"x": X.astype(np.float64)})),
        (errors.InvalidArgument, lambda: session.run(None, FEED | {"x": X.T})),
        (errors.InvalidArgument, lambda: session.run(None, FEED | {"x": X[0]})),
        (TypeError, lambda: session.run(None, FEED, ort.SessionOptions())),
        (ValueError, lambda: ort.InferenceSession(MODEL, providers=[5], enable_fallback=0)),
        (RuntimeError, lambda: ort.SessionOptions().get_session_config_entry("absent")),
        (RuntimeError, lambda: ort.RunOptions().get_run_config_entry("absent")),
        (AttributeError, lambda: setattr(ort.RunOptions(), "terminated", True)),
    ]:
        with pytest.raises(error):
            fault()


@pytest.mark.parametrize("is_described", [False, True])
def test_metadata(is_described):
    model = onnx.load_from_string(MODEL)
    if is_described:
        model.producer_name, model.domain, model.doc_string, model.model_version = "maker", "org.x", "Über\n2", 7
        model.graph.doc_string = "the graph"
        onnx.helper.set_model_props(model, {"character": "一\n二\n" * 1000, "empty": ""})
    theirs, ours = (on_cpu(ort, model.SerializeToString()).get_modelmeta() for ort in (onnxruntime, keelrt))
    assert plain_fields(ours) == plain_fields(theirs)


def test_what_a_model_leaves_open_about_its_outputs_is_inferred():
    model = parsed("""g (float[b, 3] x, float[?] v) => (float[?, ?] a, float[p, q] c, float[1] d, float[?] e) {
        a = Relu(x) c = Neg(x) d = Transpose(x) e = Abs(v) }""")
    model.graph.output[2].type.tensor_type.ClearField("shape")
    theirs, ours = (on_cpu(ort, model.SerializeToString()).get_outputs() for ort in (onnxruntime, keelrt))
    assert [each.shape for each in ours] == [each.shape for each in theirs] == [["b", 3], ["p", 3], [3, "b"], [None]]


@both_libraries
def test_what_packages_read_from_a_session(ort, tmp_path):
    (path := tmp_path / "model.onnx").write_bytes(MODEL)
    from_file, from_bytes = on_cpu(ort, path), ort.InferenceSession(MODEL, providers=[CPU], unheard_of=1)
    assert (from_file._model_path, from_file._model_bytes) == (str(path), None)
    assert (from_bytes._model_path, from_bytes._model_bytes) == (None, MODEL)
    assert (from_file._providers, from_file._provider_options) == ([CPU], {CPU: {}})
    assert from_file.get_session_options().log_severity_level == 4


@both_libraries
def test_an_output_may_be_asked_for_twice(ort):
    first, minus, second = on_cpu(ort).run(["square", "minus", "square"], FEED)
    assert_array_equal([first, second], [X * X, X * X])
    assert minus == -5


@both_libraries
@pytest.mark.filterwarnings("ignore::keelrt.Notice")
def test_a_scalar_may_be_given_as_one_element_whose_rank_counts(ort):
    model = model_bytes("g (float[2, 3] x, int64 i) => (float[3] y, int64 minus) { y = Gather(x, i) minus = Neg(i) }")
    session = ort.InferenceSession(model, providers=[CPU])
    for shape in [(1,), (), (1, 1)]:
        feed = {"x": X, "i": np.ones(shape, np.int64)}
        for got, wanted in zip(session.run(None, feed), [X[feed["i"]], -feed["i"]], strict=True):
            assert_array_equal(got, wanted, strict=True)
    if ort is keelrt:
        assert session.verify(feed).agrees
        with pytest.raises(keelrt.InvalidArgument, match="was given shape 2; the model declares a scalar"):
            session.run(None, {"x": X, "i": np.arange(2)})


@both_libraries
def test_inputs_with_defaults(ort):
    session = on_cpu(ort, model_bytes(WITH_DEFAULTS))
    assert [each.name for each in session.get_inputs()] == ["x"]
    described = sorted((each.name, each.type, each.shape) for each in session.get_overridable_initializers())
    assert described == [("scale", "tensor(float)", [3]), ("shift", "tensor(float)", [3])]
    for feed in 2 * [{}, {"scale": X[1]}, {"scale": X[0]}, {"shift": X[0]}, {"shift": X[0], "scale": X[1]}]:
        expected = X * feed.get("scale", [1, 2, 3]) + feed.get("shift", 10)
        assert_array_equal(session.run(None, {"x": X} | feed)[0], expected)
    with pytest.raises(errors_of(ort).InvalidArgument, match="scale"):
        session.run(None, {"x": X, "scale": X})
    assert on_cpu(ort, parsed(WITH_DEFAULTS, 3).SerializeToString()).get_overridable_initializers() == []


@pytest.mark.parametrize("device", DEVICES)
def test_replacing_a_default_compiles_once_and_says_so(device):
    session = open_session(model_bytes(WITH_DEFAULTS), device)
    with pytest.warns(keelrt.Notice, match='default of "scale"') as caught:
        for scale in X:
            assert_array_equal(session.run(None, {"x": X, "scale": scale})[0], X * scale + 10)
    assert len(caught) == 1


@both_libraries
@pytest.mark.parametrize(("way", "label"), [("name", "batch"), ("denotation", "data_Batch")])
def test_free_dimension_overrides(ort, way, label):
    model = onnx.load_from_string(MODEL)
    model.graph.input[0].type.tensor_type.shape.dim[0].denotation = "DATA_BATCH"
    options = ort.SessionOptions()
    getattr(options, f"add_free_dimension_override_by_{way}")(label, 2)
    options.add_free_dimension_override_by_name("in_another_model", 9)
    session = on_cpu(ort, model.SerializeToString(), options)
    assert session.get_inputs()[0].shape == session.get_outputs()[0].shape == [2, 3]
    assert_array_equal(session.run(None, FEED)[0], X * X)
    with pytest.raises(errors_of(ort).InvalidArgument):
        session.run(None, FEED | {"x": X[:1]})


@both_libraries
def test_an_initializer_is_replaced(ort):
    model = model_bytes("g (float[2, 3] x) => (float[2, 3] y) <float[3] w = {1, 1, 1}> { y = Mul(x, w) }")
    options, value = ort.SessionOptions(), ort.OrtValue.ortvalue_from_numpy(X[1])
    options.add_initializer("w", value)
    assert_array_equal(on_cpu(ort, model, options).run(None, {"x": X})[0], X * X[1])


@pytest.mark.parametrize(
    ("change", "error", "pattern"),
    [
        (lambda o: o.register_custom_ops_library("ops.so"), keelrt.Fail, "cannot load the library"),
        (lambda o: o.add_session_config_entry("ep.context_enable", "1"), keelrt.Unsupported, "ep.context_enable"),
        (lambda o: o.add_free_dimension_override_by_name("n", -1), keelrt.InvalidArgument, '"n".*-1'),
        (lambda o: o.add_free_dimension_override_by_name("", 1), keelrt.InvalidArgument, "neither a name"),
        (lambda o: [o.add_free_dimension_override_by_name("n", n) for n in (1, 2)], keelrt.InvalidArgument, "size 1"),
        (lambda o: o.add_initializer("scale", keelrt.OrtValue.ortvalue_from_numpy(X)), ValueError, '"scale".*2x3'),
    ],
)
def test_what_cannot_be_honoured_is_refused_by_name(change, error, pattern):
    options = keelrt.SessionOptions()
    with pytest.raises(error, match=pattern):
        change(options)
        on_cpu(keelrt, model_bytes(WITH_DEFAULTS), options)


@both_libraries
def test_options_that_change_no_result_are_taken_quietly(ort):
    options, run_options = ort.SessionOptions(), ort.RunOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.execution_mode, options.inter_op_num_threads = ort.ExecutionMode.ORT_PARALLEL, 2
    options.enable_cpu_mem_arena = options.enable_mem_pattern = False
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    run_options.add_run_config_entry("disable_synchronize_execution_providers", "0")
    with warnings.catch_warnings(action="error"):
        session = ort.InferenceSession(MODEL, options, [(CPU, {"arena_extend_strategy": "kSameAsRequested"})])
        assert session.run(["minus"], FEED, run_options) == [-5]
    assert session.get_session_options().get_session_config_entry("session.intra_op.allow_spinning") == "0"


def test_a_high_log_level_drops_the_engines_notices():
    with warnings.catch_warnings(action="error"):
        keelrt.InferenceSession(MODEL, keelrt.SessionOptions(device="cpu", precision="fp16", log_severity_level=3))
        with pytest.raises(keelrt.Notice):
            keelrt.InferenceSession(MODEL, keelrt.SessionOptions(device="cpu", precision="fp16", log_severity_level=2))


def test_a_logging_callback_takes_the_engines_notices():
    options, logged = keelrt.SessionOptions(device="cpu", precision="fp16"), []
    keelrt.set_default_logger_callback(lambda *fields: logged.append(fields))
    try:
        with warnings.catch_warnings(action="error"):
            keelrt.InferenceSession(MODEL, options)
    finally:
        keelrt.set_default_logger_callback(None)
    with pytest.warns(keelrt.Notice) as caught:
        keelrt.InferenceSession(MODEL, options)
    assert logged == [(2, "keelrt", "", "", str(caught[0].message))]


@both_libraries
def test_terminate_stops_a_run_from_another_thread(ort):
    session, options = on_cpu(ort, LOOP), ort.RunOptions()
    threading.Timer(0.05, setattr, (options, "terminate", True)).start()
    for _ in range(2):
        with pytest.raises(errors_of(ort).Fail, match="terminate flag"):
            session.run(None, ENDLESS, options)
    options.terminate = False
    assert_array_equal(session.run(None, {"x": X, "trips": np.array(0)}, options)[0], X)


@both_libraries
def test_run_async(ort):
    options, calls = ort.SessionOptions(), queue.Queue()
    options.intra_op_num_threads = 2
    session = on_cpu(ort, options=options)
    session.run_async(["minus"], FEED, lambda *arguments: calls.put(arguments), "mine")
    assert calls.get(timeout=60) == ([-5], "mine", "")
    session.run_async(None, FEED | {"x": X.T}, lambda *arguments: calls.put(arguments), None)
    outputs, _, message = calls.get(timeout=60)
    assert outputs == [] and "x" in message


@both_libraries
def test_profiling_writes_a_trace(ort, tmp_path):
    model = onnx.load_from_string(MODEL)
    model.graph.node[0].name = "the square, é"
    options = ort.SessionOptions()
    options.enable_profiling, options.profile_file_prefix = True, str(tmp_path / "la trace")
    session = on_cpu(ort, model.SerializeToString(), options)
    for _ in range(2):
        assert session.run(None, FEED)[1] == -5
    path = Path(session.end_profiling())
    assert (path.parent, path.suffix, path.name[:9]) == (tmp_path, ".json", "la trace_")
    events = json.loads(path.read_text(encoding="utf-8"))
    assert all(event.keys() == {"cat", "pid", "tid", "dur", "ts", "ph", "name", "args"} for event in events)
    names = [(event["cat"], event["name"]) for event in events]
    assert names.count(("Session", "session_initialization")) == 1
    assert names.count(("Session", "model_run")) == names.count(("Node", "the square, é_kernel_time")) == 2
    arguments = events[names.index(("Node", "the square, é_kernel_time"))]["args"]
    assert (arguments["op_name"], arguments["provider"]) == ("Mul", CPU)
    assert session.get_profiling_start_time_ns() > 0
    assert session.end_profiling() == ""


def test_traces_are_written_when_their_sessions_go_and_keep_any_name(tmp_path):
    model = onnx.load_from_string(MODEL)
    model.graph.node[0].name = 'a"b\\c\n'
    options = keelrt.SessionOptions(enable_profiling=True, profile_file_prefix=str(tmp_path / "trace"))
    for _ in range(3):
        on_cpu(keelrt, model.SerializeToString(), options).run(None, FEED)
    gc.collect()
    traces = [json.loads(path.read_text()) for path in tmp_path.iterdir()]
    assert ['a"b\\c\n_kernel_time' in [event["name"] for event in trace] for trace in traces] == 3 * [True]


def test_a_relative_profile_stays_in_the_folder_where_it_began(tmp_path, monkeypatch):
    (tmp_path / "later").mkdir()
    monkeypatch.chdir(tmp_path)
    session = on_cpu(keelrt, MODEL, keelrt.SessionOptions(enable_profiling=True, profile_file_prefix="./é"))
    lost = on_cpu(keelrt, MODEL, keelrt.SessionOptions(enable_profiling=True, profile_file_prefix="absent/trace"))
    monkeypatch.chdir("later")
    name = session.end_profiling()
    assert Path(name) == Path("..", next(tmp_path.glob("é_*.json")).name)
    with pytest.raises(FileNotFoundError, match=r"the profile .*absent.trace_.*: there is no folder"):
        lost.end_profiling()
    (tmp_path / "absent").mkdir()
    assert json.loads(Path(lost.end_profiling()).read_text())


def test_set_seed_makes_random_operators_repeat():
    model = model_bytes(
        "g (float[2, 3] x) => (float[2, 3] a, float[2, 3] b) { a = RandomNormalLike(x) b = RandomNormalLike(x) }"
    )
    run_program(f"""
        import keelrt
        def draw(seed=None):
            if seed is not None:
                keelrt.set_seed(seed)
            session = keelrt.InferenceSession({model!r}, providers=[{CPU!r}])
            return [each.tolist() for each in session.run(None, dict(x=X))]
        assert draw() != draw()
        a, b = draw(1)
        assert a != b and [a, b] == draw(1) != draw(2)
    """)


@both_libraries
def test_a_negative_thread_count_is_the_default(ort):
    options = ort.SessionOptions()
    options.intra_op_num_threads = -1
    assert on_cpu(ort, options=options).run(["minus"], FEED) == [-5]


@both_libraries
def test_changing_a_returned_shape_changes_no_later_answer(ort):
    session = on_cpu(ort)
    for ask in (session.get_inputs, session.get_outputs):
        ask()[0].shape[0] = 1
        assert ask()[0].shape == ["batch", 3]


def test_a_subclass_keeps_its_own_info():
    class WithMethod(keelrt.InferenceSession):
        def info(self):
            return "mine"

    class WithAttribute(keelrt.InferenceSession):
        def __init__(self):
            self.info = "mine"
            super().__init__(MODEL, providers=[CPU])

    assert WithMethod(MODEL, providers=[CPU]).info() == WithAttribute().info == "mine"


def test_a_file_in_the_ort_format_is_refused_as_one(tmp_path):
    model = onnx.parser.parse_model('<ir_version: 9, opset_import: ["" : 17]> g (float x) => (float y) { y = Neg(x) }')
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
    options.optimized_model_filepath = str(path := tmp_path / "m.ort")
    onnxruntime.InferenceSession(model.SerializeToString(), options)
    for source in (path, path.read_bytes()):
        with pytest.raises(keelrt.NotOnnx, match=r"own \.ort format\. Use the ONNX file that it was made from"):
            keelrt.InferenceSession(source)


def test_an_initializer_of_strings_cannot_be_replaced_by_numbers():
    graph = 'g () => (string[1] y) <string[1] w = {"a"}> { y = Identity(w) }'
    options = keelrt.SessionOptions(device="cpu")
    options.add_initializer("w", keelrt.OrtValue.ortvalue_from_numpy(np.array([99])))
    with pytest.raises(keelrt.Unsupported, match='"w" holds strings'):
        keelrt.InferenceSession(
            onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["" : 17]> {graph}').SerializeToString(), options
        )
