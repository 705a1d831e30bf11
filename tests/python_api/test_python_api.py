"""Loading and running in the Python package: inputs of every form, errors, and KeelRT's additions."""

import gc
import os
import sys
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import ml_dtypes
import numpy as np
import onnx
import onnxruntime
import pytest
from numpy.testing import assert_array_equal
from python_support import CPU, CUDA, DEVICES, FEED, MODEL, X, model_bytes, open_session

import keelrt


@pytest.fixture(scope="module")
def session():
    return open_session()


@pytest.mark.parametrize("form", [str, Path, Path.read_bytes])
def test_a_model_is_a_path_or_bytes(tmp_path, form):
    path = tmp_path / "le modèle.onnx"
    path.write_bytes(MODEL)
    square, minus = keelrt.InferenceSession(form(path)).run(None, FEED)
    assert_array_equal(square, X * X, strict=True)
    assert_array_equal(minus, np.array(-5), strict=True)


def test_declarations_read_as_in_onnx_runtime():
    model = model_bytes("""g (float[batch, 3] a, double[?, 2] b, float16[1] c, bool d, uint8[n] e)
        => (float[batch, 3] y, bool z) { y = Relu(a) z = Not(d) }""")

    def declarations(session):
        return [(each.name, each.type, each.shape) for each in session.get_inputs() + session.get_outputs()]

    assert declarations(open_session(model)) == declarations(onnxruntime.InferenceSession(model, providers=[CPU]))


def test_outputs_are_chosen_by_name(session):
    assert [each.shape for each in session.run([], FEED)] == [(2, 3), ()]
    assert [each.shape for each in session.run(["minus", "square"], FEED)] == [(), (2, 3)]
    assert session.run(("minus",), FEED) == [-5]


def read_only(array):
    return np.frombuffer(array.tobytes(), array.dtype).reshape(array.shape)


def misaligned(array):
    return np.frombuffer(b"\0" + array.tobytes(), array.dtype, offset=1).reshape(array.shape)


def strided(array):
    return np.repeat(array, 2, axis=1)[:, ::2]


def big_endian(array):
    return array.astype(">f4")


@pytest.mark.parametrize("form", [np.asfortranarray, np.ndarray.tolist, read_only, misaligned, strided, big_endian])
def test_an_input_in_any_layout(session, form):
    assert_array_equal(session.run(None, FEED | {"x": form(X)})[0], X * X, strict=True)


@pytest.mark.parametrize("n", [5, 5.0, np.int64(5), np.array(5, np.longlong)])
def test_a_scalar_in_any_form(session, n):
    assert session.run(["minus"], FEED | {"n": n}) == [-5]


@pytest.mark.parametrize("dtype", [*"efdbhilBHIL?", ml_dtypes.bfloat16])
def test_every_element_type(dtype):
    array = X.astype(dtype)
    name = onnx.TensorProto.DataType.Name(onnx.helper.np_dtype_to_tensor_dtype(array.dtype)).lower()
    session = open_session(model_bytes(f"g ({name}[2, 3] x) => ({name}[3, 2] y) {{ y = Transpose(x) }}"))
    assert_array_equal(session.run(None, {"x": array})[0], array.T, strict=True)


def test_an_empty_batch(session):
    assert session.run(None, FEED | {"x": X[:0]})[0].shape == (0, 3)


def test_numpy_copies_neither_inputs_nor_outputs(session):
    feed = FEED | {"x": np.ones((100_000, 3), np.float32)}
    tracemalloc.start()
    try:
        session.run(None, feed)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < feed["x"].nbytes / 10


@pytest.mark.parametrize("device", DEVICES)
def test_outputs_are_the_callers_own(device):
    session = open_session(device=device)
    array, tensor = session.run(None, FEED)[0], session.run_on_device(None, FEED)[0]
    session.run(None, FEED | {"x": X + 1})
    del session
    gc.collect()
    array += 1
    assert_array_equal(array, X * X + 1)
    assert_array_equal(tensor.numpy(), X * X)


def test_a_run_holds_on_to_nothing(session):
    x = X.copy()
    before = sys.getrefcount(x)
    session.run(None, FEED | {"x": x})
    with pytest.raises(keelrt.InvalidArgument):
        session.run(None, {"x": x})
    assert sys.getrefcount(x) == before


@pytest.mark.parametrize(
    ("change", "pattern"),
    [
        ({"y": X}, '"y"'),
        ({"x": X.astype(np.float64)}, '"x".*float64'),
        ({"x": X.T}, '"x".*3x2'),
        ({"x": X.astype(np.complex64)}, '"x".*complex64'),
        ({"x": None}, '"x".*object'),
        ({"x": [[1, 2, 3], [4]]}, '"x" cannot be made an array'),
        ({"n": 2.5}, '"n".*do not fit int64'),
        ({"n": 2**63}, '"n".*do not fit int64'),
        ({"x\0y": X}, "null character"),
    ],
)
def test_a_bad_input_is_named_and_the_session_survives(session, change, pattern):
    with pytest.raises(keelrt.InvalidArgument, match=pattern):
        session.run(None, FEED | change)
    assert session.run(["minus"], FEED) == [-5]


def test_bad_calls(session):
    with pytest.raises(ValueError, match='"n"'):
        session.run(None, {"x": X})
    with pytest.raises(keelrt.InvalidArgument, match='"cube"'):
        session.run(["cube"], FEED)
    with pytest.raises(TypeError, match="must be a list"):
        session.run("square", FEED)
    with pytest.raises(TypeError, match="must be a str"):
        session.run(None, {0: X})
    with pytest.raises(TypeError, match="not as ModelProto"):
        keelrt.InferenceSession(onnx.load_from_string(MODEL))
    with pytest.raises(TypeError, match="precision must be a str"):
        keelrt.InferenceSession(MODEL, keelrt.SessionOptions(precision=16))
    for feed in (X, [X]):
        with pytest.raises(TypeError, match="input_feed must be a dictionary"):
            session.run(None, feed)
    with pytest.raises(TypeError, match="providers go in providers="):
        keelrt.InferenceSession(MODEL, [CPU])
    with pytest.raises(AttributeError, match="percision"):
        keelrt.SessionOptions().percision = "fp16"


@pytest.mark.parametrize(
    ("model", "options", "error"),
    [
        ("absent.onnx", {}, keelrt.NoSuchFile),
        ("absent\udcff.onnx", {}, keelrt.InvalidArgument if os.name == "nt" else FileNotFoundError),
        ("null\0.onnx", {}, keelrt.InvalidArgument),
        (b"<html>", {}, keelrt.NotOnnx),
        (model_bytes("g (float[2] x) => (float[2] y) { y = Relu(nowhere) }"), {}, keelrt.InvalidModel),
        (model_bytes("g (float[2] x) => (float[2] y) { y = Frobnicate(x) }"), {}, keelrt.Unsupported),
        (MODEL, {"precision": "fp12"}, keelrt.InvalidArgument),
        (MODEL, {"intra_op_num_threads": "two"}, keelrt.InvalidArgument),
        (MODEL, {"device": "cuda:999"}, keelrt.DeviceUnavailable),
    ],
    ids=lambda value: value.__name__ if isinstance(value, type) else "",
)
def test_each_status_has_its_class(model, options, error):
    with pytest.raises(error) as caught:
        keelrt.InferenceSession(model, keelrt.SessionOptions(**options))
    assert isinstance(caught.value, keelrt.Error)


def test_options_reach_the_engine():
    options = keelrt.SessionOptions()
    options.device, options.cpu_isa, options.intra_op_num_threads = "cpu", "baseline", 1
    info = keelrt.InferenceSession(MODEL, options).info
    assert (info.device, info.kernels, info.precision) == ("cpu", "baseline", "fp32")
    assert "1 thread" in info.device_name


def test_a_notice_is_a_warning_at_the_callers_line():
    with pytest.warns(keelrt.Notice, match="fp16") as caught:
        keelrt.InferenceSession(MODEL, keelrt.SessionOptions(device="cpu", precision="fp16"))
    assert caught[0].filename == __file__


def test_the_cpu_stands_in_for_a_gpu_only_if_listed():
    with pytest.warns(keelrt.Notice, match="cuda:999 cannot be used"):
        assert keelrt.InferenceSession(MODEL, providers=[(CUDA, {"device_id": 999}), CPU]).get_providers() == [CPU]
    with pytest.raises(keelrt.DeviceUnavailable):
        keelrt.InferenceSession(MODEL, None, [CUDA], [{"device_id": "999"}])


def test_unknown_providers_and_stray_options_are_reported():
    with pytest.warns(keelrt.Notice, match="CoreML"):
        assert keelrt.InferenceSession(MODEL, providers=["CoreMLExecutionProvider"]).get_providers() == [CPU]
    with pytest.raises(ValueError, match="one dictionary for each"):
        keelrt.InferenceSession(MODEL, providers=[CPU], provider_options=[{}, {}])


@pytest.mark.gpu
def test_the_cuda_provider(session):
    on_gpu = keelrt.InferenceSession(MODEL, providers=[CUDA, CPU])
    assert on_gpu.get_providers() == [CUDA, CPU]
    assert_array_equal(on_gpu.run(None, FEED | {"x": session.to_device(X)})[0], X * X)


def test_a_subclass_may_add_attributes_and_call_init_again():
    class Reloading(keelrt.InferenceSession):
        def __init__(self, model):
            super().__init__(model, providers=[CPU])
            self.model = model

    session = Reloading(MODEL)
    session.__init__(session.model)
    assert session.run(["minus"], FEED) == [-5]


@pytest.mark.parametrize("device", DEVICES)
def test_device_tensors_and_buffers(device):
    session = open_session(device=device)
    x, on_device, on_host = session.to_device(X), session.to_device(np.zeros_like(X)), np.zeros_like(X)
    assert (x.shape, x.dtype, x.device) == ((2, 3), np.float32, session.info.device)
    for _ in range(3):
        session.run_into({"square": on_device}, FEED | {"x": x})
        session.run_into({"square": on_host}, FEED | {"x": on_device})
    assert_array_equal(on_device.numpy(), X**2)
    assert_array_equal(on_host, X**4)


@pytest.mark.parametrize("buffer", [X[:1].copy(), X.T.copy(), X.astype(np.int32), strided(X), read_only(X), [0] * 6])
def test_a_wrong_buffer_is_refused(session, buffer):
    with pytest.raises(keelrt.InvalidArgument, match='"square"'):
        session.run_into({"square": buffer}, FEED)


def test_a_buffer_of_the_wrong_type_is_left_alone(session):
    buffer = np.zeros((2, 3), np.float64)
    with pytest.raises(keelrt.InvalidArgument, match="must be float32, not float64"):
        session.run_into({"square": buffer}, FEED)
    assert not buffer.any()


@pytest.mark.parametrize("device", DEVICES)
def test_many_threads_share_a_session(device):
    session = open_session(device=device)
    batches = [np.full((size % 7 + 1, 3), size, np.float32) for size in range(200)]
    with ThreadPoolExecutor(4) as pool:
        for x, outputs in zip(batches, pool.map(lambda x: session.run(None, FEED | {"x": x}), batches), strict=True):
            assert_array_equal(outputs[0], x * x)


def test_a_run_releases_the_gil(session):
    """With forced switches put off, the other thread can only go on while a run has let go."""
    feed, may_go, has_gone = FEED | {"x": np.ones((1_000_000, 3), np.float32)}, threading.Event(), []
    other = threading.Thread(target=lambda: has_gone.append(may_go.wait()))
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1000)
    try:
        other.start()
        may_go.set()
        assert any(session.run(None, feed) and has_gone for _ in range(1000))
    finally:
        sys.setswitchinterval(interval)
        other.join()


@pytest.mark.parametrize("device", DEVICES)
def test_profile_and_ceilings(device):
    session = open_session(device=device)
    (step,) = (step for step in session.profile(FEED) if "the_square" in step.nodes)
    assert step.device == session.info.device
    assert step.bytes >= 2 * X.nbytes
    assert step.seconds > 0
    ceilings = session.measure_ceilings()
    assert 1e7 < ceilings.flops_per_second < 1e17
    assert 1e7 < ceilings.bytes_per_second < 1e14


def test_dump(tmp_path):
    (tmp_path / "model.onnx").write_bytes(MODEL)
    assert (
        "mul" in keelrt.dump(tmp_path / "model.onnx", keelrt.stages()[0], keelrt.SessionOptions(device="cpu")).lower()
    )
