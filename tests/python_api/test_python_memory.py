"""The limit on GPU memory, and working memory that goes back. A real GPU's memory is counted by its driver."""

import copy
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import pytest
from memory_support import GROWING, MIB, mebibytes_held, rows_for
from python_support import CPU, CUDA, DEVICES, TENSORRT, open_session, parsed

import keelrt

pytestmark = pytest.mark.alone

MODEL = GROWING.SerializeToString()
SLACK = 40  # MiB for graphs, streams and Python's own objects
LIMITED = {"gpu_mem_limit": 100 * MIB}


def run(session, mebibytes, options=None):
    x = rows_for(mebibytes)
    np.testing.assert_allclose(session.run(None, {"x": x}, options)[0], len(x), rtol=1e-3)


def warm(session):
    """Gives how much more is held than now."""
    for _ in range(2):
        run(session, 1)
    device = session.info.device
    before = mebibytes_held(device)
    return lambda: mebibytes_held(device) - before


def in_threads(count, work):
    with ThreadPoolExecutor(count) as pool:
        for result in [pool.submit(work) for _ in range(count)]:
            result.result()


def with_weights(graph, mebibytes):
    model = parsed(graph)
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.arange(mebibytes * MIB // 4, dtype="f"), "table"))
    return model.SerializeToString()


@pytest.mark.gpu
@pytest.mark.parametrize(
    "load",
    [
        lambda: keelrt.InferenceSession(MODEL, providers=[(CUDA, LIMITED), CPU]),
        lambda: keelrt.InferenceSession(MODEL, providers=[CUDA], provider_options=[{"gpu_mem_limit": str(100 * MIB)}]),
        lambda: keelrt.InferenceSession(MODEL, providers=[TENSORRT, (CUDA, LIMITED)]),
        lambda: keelrt.InferenceSession(MODEL, keelrt.SessionOptions(device="cuda"), providers=[(CUDA, LIMITED)]),
        lambda: keelrt.InferenceSession(MODEL, keelrt.SessionOptions(device="cuda", gpu_memory_limit=100 * MIB)),
        lambda: pickle.loads(pickle.dumps(keelrt.InferenceSession(MODEL, providers=[(CUDA, LIMITED)]))),
        lambda: keelrt.build(MODEL, device="cuda", level=1, shapes={"x": [8000, 1]}, gpu_memory_limit=100 * MIB),
    ],
    ids=["tuple", "options", "tensorrt", "device", "own", "pickled", "tuned"],
)
@pytest.mark.filterwarnings("ignore::keelrt.Notice")
def test_a_run_past_the_limit_fails_and_the_session_goes_on(load):
    session = load()
    growth = warm(session)
    with pytest.raises(keelrt.OutOfMemory, match=r"of the 100\.0 MiB that the GPU memory limit allows"):
        run(session, 120)
    for _ in range(2):
        run(session, 70)
    assert 70 - SLACK < growth() < 100


@pytest.mark.gpu
@pytest.mark.parametrize("limit", [0, 2**64 - 1])
def test_onnx_runtimes_words_for_no_limit(limit):
    run(keelrt.InferenceSession(MODEL, providers=[(CUDA, {"gpu_mem_limit": limit})]), 8)


@pytest.mark.gpu
def test_weights_and_outputs_count():
    model = with_weights("g (int64[n] at) => (float[n] y) { y = Gather(table, at) }", 8)
    with pytest.raises(keelrt.OutOfMemory, match="GPU memory limit"):
        keelrt.InferenceSession(model, providers=[(CUDA, {"gpu_mem_limit": 7 * MIB}), CPU])
    session = keelrt.InferenceSession(model, providers=[(CUDA, {"gpu_mem_limit": 17 * MIB})])
    feed = {"at": session.to_device(np.zeros(MIB, np.int64))}
    outputs = [session.run_on_device(None, feed) for _ in range(2)]
    with pytest.raises(keelrt.OutOfMemory, match=r"4\.0 MiB more were needed, with 16\.0 MiB in use"):
        session.run_on_device(None, feed)
    outputs.pop()
    session.run_on_device(None, feed)


@pytest.mark.gpu
@pytest.mark.filterwarnings("ignore::keelrt.Notice")
def test_further_plans_count_and_make_way_for_each_other():
    model = parsed("g (int64[] at) => (float[] y) { y = Gather(table, at) }")
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.arange(8 * MIB, dtype="f"), "table"))
    session = keelrt.InferenceSession(model.SerializeToString(), providers=[(CUDA, {"gpu_mem_limit": 40 * MIB})])
    for rank in range(1, 6):
        assert session.run(None, {"at": np.full([2] * rank, 7)})[0].max() == 7
        if rank == 1:
            before = mebibytes_held("cuda")
    assert mebibytes_held("cuda") - before < SLACK


@pytest.mark.gpu
def test_idle_working_memory_makes_way_for_a_tensor():
    session = keelrt.InferenceSession(MODEL, providers=[(CUDA, {"gpu_mem_limit": 12 * MIB})])
    run(session, 8)
    assert session.to_device(np.ones(2 * MIB, np.float32)).numpy().sum() == 2 * MIB


@pytest.mark.gpu
def test_threads_share_the_limit_and_leave_room_for_a_run_that_fits_alone():
    session = keelrt.InferenceSession(MODEL, providers=[(CUDA, LIMITED)])
    growth = warm(session)
    outcomes = []

    def work():
        for _ in range(4):
            try:
                outcomes.append(run(session, 40))
            except Exception as error:
                outcomes.append(type(error))

    in_threads(6, work)
    assert None in outcomes and set(outcomes) <= {None, keelrt.OutOfMemory}
    assert growth() < 100 + SLACK
    run(session, 80)


@pytest.mark.parametrize("device", DEVICES)
def test_memory_goes_back_after_large_runs_but_not_between_them(device):
    session = open_session(MODEL, device)
    growth = warm(session)
    run(session, 160)
    assert growth() < SLACK
    for mebibytes in (160, 1, 160, 1):
        run(session, mebibytes)
        assert growth() > 160 - SLACK
    for _ in range(8):
        run(session, 1)
    assert growth() < SLACK


@pytest.mark.parametrize("device", DEVICES)
def test_the_contexts_of_a_burst_of_threads_give_their_memory_back(device):
    session = open_session(MODEL, device)
    growth = warm(session)
    in_threads(3, lambda: [run(session, 100) for _ in range(3)])
    for _ in range(40):
        run(session, 1)
    assert growth() < SLACK


@pytest.mark.parametrize("device", DEVICES)
def test_arena_shrinkage_frees_at_once_on_the_devices_that_it_names(device):
    session = open_session(MODEL, device)
    growth = warm(session)
    own, other = ("cpu:0", "gpu:0") if device == "cpu" else ("gpu:0", "cpu:0")
    for devices, is_freed in ((other, False), (own, True), (f"{other};{own}", True), ("", False)):
        options = keelrt.RunOptions()
        options.add_run_config_entry("memory.enable_memory_arena_shrinkage", devices)
        run(session, 56, copy.copy(options))
        assert (growth() < 28) == is_freed, devices
    session.release_memory()
    assert growth() < 28


@pytest.mark.gpu
@pytest.mark.filterwarnings("ignore::keelrt.Notice")
def test_branches_and_further_plans_share_the_weights():
    model = with_weights(
        """g (bool c, int64[n] at, float[m] x) => (float[n] y) {
            found = If(c) <then_branch = t () => (float[n] p) { p = Gather(table, at) },
                           else_branch = e () => (float[n] q) { r = Gather(table, at) q = Neg(r) }>
            y = Add(found, x)
        }""",
        8,
    )
    session = keelrt.InferenceSession(model, keelrt.SessionOptions(device="cuda", gpu_memory_limit=12 * MIB))
    for c, x in [(True, [0, 0]), (False, [0])]:
        (y,) = session.run(None, {"c": np.array(c), "at": np.array([3, 4]), "x": np.float32(x)})
        assert y.tolist() == ([3, 4] if c else [-3, -4])


@pytest.mark.gpu
def test_weights_that_differ_in_one_place_are_kept_apart():
    model = parsed("g (int64[1] at) => (float[1] y, float[1] z) { y = Gather(a, at) z = Gather(b, at) }")
    for name, last in [("a", 1), ("b", 2)]:
        model.graph.initializer.append(onnx.numpy_helper.from_array(np.float32([*[0] * 99_999, last]), name))
    session = open_session(model.SerializeToString(), "cuda")
    assert session.run(None, {"at": np.array([-1])}) == [1, 2]


@pytest.mark.gpu
def test_released_outputs_are_used_again_and_make_way():
    session = keelrt.InferenceSession(
        parsed("g (int64[1] n) => (float[?] y) { y = ConstantOfShape(n) }").SerializeToString(),
        keelrt.SessionOptions(device="cuda", gpu_memory_limit=20 * MIB),
    )

    def output(mebibytes):
        return session.run_on_device(None, {"n": np.array([mebibytes * MIB // 4])})[0]

    address = output(8).data_ptr()
    other = keelrt.OrtValue.ortvalue_from_shape_and_type([2 * MIB], np.float32, "cuda")
    assert output(8).data_ptr() == address != other.data_ptr()
    with pytest.raises(keelrt.OutOfMemory, match="GPU memory limit"):
        output(24)
    output(8)
    assert output(16).nbytes == 16 * MIB


def test_a_large_output_is_kept_only_once_its_size_recurs():
    session = open_session(
        parsed("g (int64[1] n) => (float[?] y) { y = ConstantOfShape(n) }").SerializeToString(), "cpu"
    )
    before, held = mebibytes_held("cpu"), []
    for _ in range(3):
        assert not session.run(None, {"n": np.array([100 * MIB // 4])})[0].any()
        held.append(round((mebibytes_held("cpu") - before) / 100))
    session.release_memory()
    assert held == [0, 1, 1] and mebibytes_held("cpu") - before < SLACK
