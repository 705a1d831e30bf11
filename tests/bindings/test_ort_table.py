"""What the library that offers ONNX Runtime's C API does beyond ONNX Runtime's own: refusals, providers, the GPU."""

import json
import re
from ctypes import CFUNCTYPE, POINTER, byref, c_char_p, c_int64, c_void_p, string_at
from pathlib import Path

import numpy as np
import onnx
import pytest
from ort_table import FLOAT, SLOTS, Api, StatusError

import keelrt

INVALID_ARGUMENT, NOT_IMPLEMENTED, EP_FAIL = 2, 9, 11
WARNING = 2
ABSENT_GPU = {"device_id": 99}
X, SHIFT, Y = [[1, 2], [3, 4]], [10, 20], [[14, 21], [18, 23]]


@pytest.fixture
def api(ort_library):
    return Api(ort_library)


def refused(code, pattern):
    return pytest.raises(StatusError, match=pattern, check=lambda error: error.code == code)


def affine(api, session, allocator=None, into=None):
    feeds = {"x": api.tensor(X, allocator), "shift": api.tensor(SHIFT)}
    return api.values(api.run(session, feeds, into=into))


def warnings(api):
    return [message for severity, message in api.log if severity == WARNING]


def test_every_slot_refuses_null_or_says_that_it_is_not_implemented(api):
    documented = (Path(__file__).parents[2] / "docs/reference/onnxruntime-c.md").read_text()
    patterns = [name.replace("*", ".*") for name in re.findall(r"`([\w*]+)`", documented.split("## Functions")[1])]
    for name in (name for kind, name in SLOTS if kind == "STATUS" and name != "ReleaseAvailableProviders"):
        with pytest.raises(StatusError, match=f"^{name}[: ]") as caught:
            api.call(name, *[None] * 12)
        is_offered = caught.value.code == INVALID_ARGUMENT
        assert is_offered or (caught.value.code, str(caught.value)) == (9, f"{name} is not implemented by KeelRT")
        assert is_offered == any(re.fullmatch(pattern, name) for pattern in patterns), f"the docs are wrong on {name}"


def test_functions_without_a_status_take_null(api, capfd):
    for name in (name for kind, name in SLOTS if kind == "PLAIN"):
        api.plain(name, *[None] * 4)
    said = capfd.readouterr().err
    assert "NOT_IMPLEMENTED: GetModelEditorApi is not implemented by KeelRT" in said
    assert "Release" not in said
    assert api.plain("GetTrainingApi", 14) is None


def test_newer_bindings_find_a_function_in_every_slot(api):
    assert re.fullmatch(r"1\.32\.\d+", api.version)
    with refused(NOT_IMPLEMENTED, "function 1023 of OrtApi is newer than"):
        api.call(1023)
    with refused(NOT_IMPLEMENTED, "OrtCompileApi"):
        api.check(CFUNCTYPE(c_void_p)(api.plain("GetCompileApi", result=POINTER(c_void_p))[63])())


@pytest.mark.parametrize("provider", ["CUDA", "TensorrtExecutionProvider"])
def test_a_gpu_provider_falls_back_only_to_a_named_cpu(api, models, provider):
    with refused(EP_FAIL, "driver|no NVIDIA GPU|cuda:99|no CUDA back end"):
        api.session(models / "affine.onnx", api.options((provider, ABSENT_GPU)))
    assert not warnings(api)
    options = api.options((provider, ABSENT_GPU), ("CUDA", ABSENT_GPU))
    assert api.library.OrtSessionOptionsAppendExecutionProvider_CPU(options, 1) == 0
    assert affine(api, api.session(models / "affine.onnx", options)) == Y
    (warning,) = warnings(api)
    assert re.match("CPUExecutionProvider is used, because .*(driver|no NVIDIA GPU|cuda:99|no CUDA back end)", warning)
    api.call("AddSessionConfigEntry", options, "session.disable_cpu_ep_fallback", "1")
    with refused(EP_FAIL, "driver|no NVIDIA GPU|cuda:99|no CUDA back end"):
        api.session(models / "affine.onnx", options)


def test_opaque_provider_options(api):
    cuda = api.make("CreateCUDAProviderOptions")
    api.call("UpdateCUDAProviderOptions", cuda, ["device_id", "use_tf32"], ["3", "False"], 2)
    with refused(INVALID_ARGUMENT, "use_tf32"):
        api.call("UpdateCUDAProviderOptions", cuda, ["device_id", "use_tf32"], ["4", "2"], 2)
    api.call("UpdateCUDAProviderOptionsWithValue", cuda, "user_compute_stream", c_void_p(4096))
    assert api.make("GetCUDAProviderOptionsByName", cuda, "user_compute_stream").value == 4096
    text = api.make("GetCUDAProviderOptionsAsString", cuda, api.make("GetAllocatorWithDefaultOptions"))
    assert string_at(text) == b"device_id=3;use_tf32=False;user_compute_stream=4096"
    with refused(NOT_IMPLEMENTED, 'no provider "OpenVINO"'):
        api.options(("OpenVINO", {}))


def test_a_value_may_be_an_input_and_an_output(api, models):
    session, state = api.session(models / "affine.onnx"), api.tensor(X)
    twice = api.run(session, {"x": api.tensor(affine(api, session)), "shift": api.tensor(SHIFT)})
    for _ in range(2):
        api.run(session, {"x": state, "shift": api.tensor(SHIFT)}, into=state)
    assert api.values(state) == api.values(twice)


@pytest.mark.parametrize("provider", ["CPU", pytest.param("CUDA", marks=pytest.mark.gpu)])
def test_a_bound_host_value_is_updated_by_each_run(api, models, provider):
    session = api.session(models / "affine.onnx", api.options((provider, {})))
    binding, state, wanted = api.make("CreateIoBinding", session), api.tensor(X), X
    api.call("BindInput", binding, "x", state)
    api.call("BindInput", binding, "shift", api.tensor(SHIFT))
    api.call("BindOutput", binding, "y", state)
    for _ in range(3):
        wanted = api.values(api.run(session, {"x": api.tensor(wanted), "shift": api.tensor(SHIFT)}))
        api.call("RunWithBinding", session, None, binding)
        assert api.values(state) == wanted


def test_values_that_do_not_fit_are_refused(api, models):
    session = api.session(models / "affine.onnx")
    with refused(INVALID_ARGUMENT, r"is float32 \[2, 2\], but the value given for it is float32 \[4\]"):
        affine(api, session, into=api.tensor([0] * 4))
    with refused(INVALID_ARGUMENT, "needs 16 bytes"):
        affine(api, session, into=api.tensor([0]))
    with refused(INVALID_ARGUMENT, 'input "x" is on cuda:0, but the session runs on cpu'):
        api.run(session, {"x": api.view(np.zeros((1, 2), np.float32), "Cuda"), "shift": api.tensor(SHIFT)})
    heap = api.make("GetAllocatorWithDefaultOptions")
    with refused(INVALID_ARGUMENT, "overflows"):
        api.make("CreateTensorAsOrtValue", heap, [2**31, 2**31], 2, FLOAT)
    with refused(NOT_IMPLEMENTED, "element type 22"):
        api.make("CreateTensorAsOrtValue", heap, [2], 1, 22)


def test_a_replaced_initializer_and_a_saved_model(api, models, tmp_path):
    options = api.options()
    api.call("SetOptimizedModelFilePath", options, tmp_path / "saved.onnx")
    api.session(models / "affine.onnx", options)
    onnx.checker.check_model(tmp_path / "saved.onnx")
    assert affine(api, api.session(tmp_path / "saved.onnx")) == Y
    with refused(INVALID_ARGUMENT, "is the model that is being read"):
        api.session(tmp_path / "saved.onnx", options)
    options = api.options()
    api.call("AddInitializer", options, "w", api.tensor([[1, 0], [0, 1]]))
    assert affine(api, api.session(models / "affine.onnx", options)) == [[11, 22], [13, 24]]


def test_a_model_is_saved_with_its_replaced_size(api, models, tmp_path):
    options = api.options()
    api.call("SetOptimizedModelFilePath", options, tmp_path / "saved.onnx")
    api.call("AddFreeDimensionOverrideByName", options, "n", c_int64(2))
    assert affine(api, api.session(models / "affine.onnx", options)) == Y
    assert onnx.load(tmp_path / "saved.onnx").graph.input[0].type.tensor_type.shape.dim[0].dim_value == 2


@pytest.mark.parametrize("is_ended", [True, False])
def test_profiling(api, models, tmp_path, is_ended):
    options = api.options()
    api.call("EnableProfiling", options, tmp_path / "profile")
    session = api.session(models / "affine.onnx", options)
    assert [affine(api, session), affine(api, session)] == [Y, Y]
    if is_ended:
        path = string_at(api.make("SessionEndProfiling", session, api.make("GetAllocatorWithDefaultOptions")))
        assert [Path(path.decode())] == list(tmp_path.iterdir())
    api.plain("ReleaseSession", session)
    (file,) = tmp_path.iterdir()
    assert re.fullmatch(r"profile_\d{4}-\d\d-\d\d_\d\d-\d\d-\d\d\.json", file.name)
    events = json.loads(file.read_text())
    assert sum(event["name"] == "model_run" for event in events) == 2
    assert any(event["cat"] == "Node" and event["args"]["flops"] == "16" for event in events)


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("provider", "given", "precision"),
    [
        ("CUDA", {"cudnn_conv_algo_search": "HEURISTIC"}, "tf32"),
        ("CUDA", {"use_tf32": 0}, "fp32"),
        ("Tensorrt", {"trt_fp16_enable": "True"}, "fp16"),
    ],
)
def test_precision_on_the_gpu(api, models, provider, given, precision):
    assert affine(api, api.session(models / "affine.onnx", api.options((provider, given), ("CPU", {})))) == Y
    assert re.fullmatch(f"the session runs on cuda:0 .* in {precision}", api.log[-1][1])
    assert not [warning for warning in warnings(api) if "ExecutionProvider" in warning]


@pytest.mark.gpu
def test_tensorrt_profiles_and_caches(api, models, tmp_path):
    given = {
        f"trt_profile_{end}_shapes": f"x:{rows}x2, x:{rows + 8}x2"
        for end, rows in zip(["min", "opt", "max"], [1, 2, 4], strict=True)
    }
    given |= {"trt_engine_cache_enable": 1, "trt_engine_cache_path": tmp_path / "engines", "trt_dla_enable": 1}
    given |= {"trt_timing_cache_enable": 1, "trt_timing_cache_path": tmp_path / "timings"}
    assert affine(api, api.session(models / "affine.onnx", api.options(("Tensorrt", given)))) == Y
    assert [len(list((tmp_path / name).iterdir())) for name in ("engines", "timings")] == [1, 1]
    assert "KeelRT ignores these options of TensorrtExecutionProvider: trt_dla_enable; drop them" in warnings(api)


@pytest.mark.gpu
def test_memory_on_the_gpu(api, models):
    # 2 is CUDA's name for the calling thread's own stream.
    session = api.session(models / "affine.onnx", api.options(("CUDA", {"user_compute_stream": 2})))
    allocator = api.make("CreateAllocator", session, api.memory("Cuda"))
    assert affine(api, session, allocator, into=api.tensor(np.zeros((2, 2)), allocator)) == Y

    binding = api.make("CreateIoBinding", session)
    api.call("BindInput", binding, "x", api.tensor(X, allocator))
    api.call("BindOutputToDevice", binding, "y", api.memory("Cuda"))
    for offset in range(3):
        shift = np.array(SHIFT, np.float32) + offset
        api.call("BindInput", binding, "shift", api.view(shift))
        shift[:] = np.nan
        api.call("SynchronizeBoundInputs", binding)
        api.call("RunWithBinding", session, None, binding)
        outputs, count = POINTER(c_void_p)(), c_int64()
        heap = api.make("GetAllocatorWithDefaultOptions")
        api.call("GetBoundOutputValues", binding, heap, byref(outputs), byref(count))
        y = c_void_p(outputs[0])
        assert api.make("MemoryInfoGetName", api.make("GetTensorMemoryInfo", y), result=c_char_p).value == b"Cuda"
        assert api.values(y) == (np.array(Y) + offset).tolist()


@pytest.mark.gpu
def test_an_engine_file_keeps_its_precision(api, models, tmp_path):
    keelrt.build(models / "affine.onnx", tmp_path / "engine", device="cuda", precision="fp16", level=0)
    assert affine(api, api.session(tmp_path / "engine", api.options(("CUDA", {})))) == Y
    assert api.log[-1][1].endswith("in fp16")
