"""Sessions and their process: Ctrl-C, pickling, fork, and exiting."""

import copy
import pickle
import signal
import threading

import numpy as np
import onnx
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from python_support import (
    CPU,
    CUDA,
    DEVICES,
    ENDLESS,
    FEED,
    LOOP,
    MODEL,
    X,
    needs_fork,
    needs_real_gpu,
    open_session,
    parsed,
    run_program,
)

import keelrt

# Python warns of any fork in a process that has threads.
FORKING = """
        import os, signal, threading, warnings, keelrt
        warnings.filterwarnings("ignore", category=DeprecationWarning)
        FEED = dict(x=np.tile(X, (50_000, 1)), n=5)
        def in_child(work):
            if (child := os.fork()) == 0:
                signal.alarm(60)
                try:
                    print(work(), flush=True)
                except keelrt.Error as error:
                    print(type(error).__name__, error, flush=True)
                os._exit(0)
            assert os.waitpid(child, 0)[1] == 0
        def total(session):
            return session.run(["square"], FEED)[0].sum(dtype=int)
"""


@pytest.mark.parametrize("device", DEVICES)
def test_ctrl_c_stops_a_long_run_and_the_session_goes_on(device):
    session = open_session(LOOP, device)
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job starts with it ignored
    try:
        with pytest.raises(KeyboardInterrupt):
            threading.Timer(0.2, signal.raise_signal, [signal.SIGINT]).start()
            session.run(None, ENDLESS)
    finally:
        signal.signal(signal.SIGINT, previous)
    assert_allclose(session.run(None, {"x": X, "trips": 1})[0], np.cos(X), atol=1e-5)


def test_a_signal_handler_that_returns_lets_the_run_go_on():
    session, options, results = open_session(LOOP), keelrt.RunOptions(), []

    def handler(*_):
        results.append(session.run(None, {"x": X, "trips": 0})[0])
        threading.Timer(0.05, setattr, (options, "terminate", True)).start()

    previous = signal.signal(signal.SIGTERM, handler)
    try:
        with pytest.raises(keelrt.Cancelled):
            threading.Timer(0.05, signal.raise_signal, [signal.SIGTERM]).start()
            session.run(None, ENDLESS, options)
    finally:
        signal.signal(signal.SIGTERM, previous)
    assert_array_equal(results, [X])


class Labelled(keelrt.InferenceSession):
    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.info = self.label = "mine"


@pytest.mark.parametrize("provider", [CPU, pytest.param(CUDA, marks=pytest.mark.gpu)])
@pytest.mark.parametrize("overrides", [False, True])
def test_a_pickled_session_needs_none_of_its_files(tmp_path, provider, overrides):
    model = parsed("g (float[n, 3] x) => (float[n, 3] y) <float[3] b = {0, 0, 0}> { s = Mul(x, w) y = Add(s, b) }")
    model.graph.initializer.append(onnx.numpy_helper.from_array(X[1], "w"))
    onnx.save(model, tmp_path / "model.onnx", save_as_external_data=True, location="weights", size_threshold=0)
    options = keelrt.SessionOptions(intra_op_num_threads=1)
    if overrides:
        options.add_free_dimension_override_by_name("n", 2)
        options.add_initializer("b", keelrt.OrtValue.ortvalue_from_numpy(X[0]))
    session = Labelled(tmp_path / "model.onnx", options, [provider])
    options.intra_op_num_threads = 2
    pickled = pickle.dumps(session)
    for file in list(tmp_path.iterdir()):
        file.unlink()
    for twin in pickle.loads(pickled), copy.deepcopy(pickle.loads(pickled)):
        assert (type(twin), twin.label, twin._model_path) == (Labelled, "mine", session._model_path)
        assert twin.get_provider_options() == session.get_provider_options()
        assert (twin.get_inputs()[0].shape, twin.get_session_options().intra_op_num_threads) == (
            [2 if overrides else "n", 3],
            1,
        )
        assert_array_equal(twin.run(None, {"x": X})[0], X * X[1] + X[0] * overrides)


def test_a_session_is_unpickled_in_another_process(tmp_path):
    options = keelrt.RunOptions()
    options.logid = "mine"
    (tmp_path / "pickled").write_bytes(pickle.dumps((open_session(), FEED, options, keelrt.NoSuchFile("gone"))))
    program = """
        import pickle
        with open(sys.argv[1], "rb") as file:
            session, feed, options, error = pickle.load(file)
        print(session.run(["minus"], feed, options)[0], options.logid, repr(error))
    """
    assert run_program(program, tmp_path / "pickled") == "-5 mine NoSuchFile('gone')"


@pytest.mark.gpu
def test_a_session_with_a_callers_stream_refuses_to_be_pickled():
    with pytest.raises(keelrt.Unsupported, match="user_compute_stream"):
        pickle.dumps(keelrt.InferenceSession(MODEL, providers=[(CUDA, {"user_compute_stream": 1})]))


@needs_fork
def test_the_cpu_works_after_a_fork_even_in_the_middle_of_a_run():
    program = """
        options = keelrt.SessionOptions(device="cpu", intra_op_num_threads=2)
        idle, busy = (keelrt.InferenceSession(model, options) for model in (MODEL, LOOP))
        total(idle)
        stop, ended = keelrt.RunOptions(), threading.Event()
        busy.run_async(None, dict(x=X, trips=10**12), lambda *_: ended.set(), None, stop)
        while not (old := busy._engine).calls:
            ended.wait(0.01)
        def in_the_background():
            busy.run_async(None, dict(x=X, trips=0), lambda *_: ended.set(), None)
            return ended.wait(30)
        def use_both():
            return total(idle) == 2750000 and busy.run(None, dict(x=X, trips=0))[0].sum() == 15
        in_child(lambda: use_both() and busy._engine is not old)
        in_child(in_the_background)
        stop.terminate = True
    """
    assert run_program(FORKING + program).split() == ["True", "True"]


@pytest.mark.gpu
@needs_real_gpu
@needs_fork
def test_the_gpu_works_after_a_fork_until_the_parent_has_used_it_and_then_says_why_not():
    program = """
        def on_gpu():
            return keelrt.InferenceSession(MODEL, providers=["CUDAExecutionProvider"])
        assert keelrt.get_device() == "GPU"
        in_child(lambda: total(on_gpu()))
        held = [on_gpu(), keelrt.OrtValue.ortvalue_from_numpy(X, "cuda")]
        total(held[0])
        for work in (lambda: total(held[0]), held[1].numpy, on_gpu, held.clear):
            in_child(work)
        print(total(held[0]))
    """
    before, *refusals, freed, parent = run_program(FORKING + program).splitlines()
    assert (before, freed, parent) == ("2750000", "None", "2750000")
    assert [line.startswith("DeviceUnavailable") and "fork" in line for line in refusals] == 3 * [True]


def test_a_program_exits_quietly_while_daemon_threads_run():
    run_program("""
        import threading, time, keelrt
        session = keelrt.InferenceSession(MODEL, providers=["CPUExecutionProvider"])
        def serve():
            while True:
                session.run(None, dict(x=X, n=np.array(1)))
        for _ in range(4):
            threading.Thread(target=serve, daemon=True).start()
        kept = session.to_device(1), np.from_dlpack(session.to_device(X))
        time.sleep(0.05)
    """)


@pytest.mark.parametrize("parent_does", ["load", "run", "fail"])
@needs_fork
def test_a_child_works_whatever_other_threads_were_doing(parent_does):
    """Without a GPU each load looks for the driver again, inside the guard of a static, and throws."""
    program = """
        import contextlib, os, signal, threading, warnings, keelrt
        warnings.simplefilter("ignore")
        feed = dict(x=X, n=np.array(1))
        session = keelrt.InferenceSession(MODEL, providers=["CPUExecutionProvider"])
        def fail():
            with contextlib.suppress(keelrt.InvalidArgument):
                session.run(None, dict(feed, x=X.T))
        actions = dict(
            load=lambda: keelrt.InferenceSession(MODEL),
            run=lambda: session.run(None, feed),
            fail=fail,
        )
        stop = threading.Event()
        def repeat():
            while not stop.is_set():
                actions[sys.argv[1]]()
        threads = [threading.Thread(target=repeat) for _ in range(3)]
        [thread.start() for thread in threads]
        statuses = set()
        for _ in range(60):
            if (child := os.fork()) == 0:
                signal.alarm(20)
                [action() for action in actions.values()]
                os._exit(0)
            statuses.add(os.waitpid(child, 0)[1])
            if statuses != {0}:
                break
        stop.set()
        [thread.join() for thread in threads]
        print(statuses)
    """
    assert run_program(program, parent_does, environment={"CUDA_VISIBLE_DEVICES": ""}) == "{0}"
