"""Execution providers: their options, and what happens when one cannot be used."""

import os
import warnings

import numpy as np
import pytest
from numpy.testing import assert_allclose
from python_support import CPU, CUDA, FEED, MODEL, TENSORRT, model_bytes, needs_real_gpu, run_program

import keelrt
from keelrt._gpu_options import read_gpu_options

ABSENT = {"device_id": 999}
PRODUCT = model_bytes("g (float[m, 64] a, float[64, 64] b) => (float[m, 64] y) { y = MatMul(a, b) }")
FACTORS = dict(zip("ab", np.random.default_rng(0).standard_normal((2, 64, 64), np.float32), strict=True))


@pytest.mark.parametrize(
    "providers", [[(CUDA, ABSENT), CPU], [(TENSORRT, ABSENT), "DmlExecutionProvider", (CUDA, ABSENT), CPU, CPU]]
)
def test_falling_back_warns_once_with_the_reason(providers):
    with pytest.raises(keelrt.DeviceUnavailable) as reason:
        keelrt.InferenceSession(MODEL, providers=[(CUDA, ABSENT)])
    with pytest.warns(UserWarning) as caught:
        session = keelrt.InferenceSession(MODEL, keelrt.SessionOptions(log_severity_level=4), providers)
    (warning,) = caught
    assert str(warning.message).count(str(reason.value).rstrip(".")) == 1
    assert warning.filename == __file__
    assert (session.get_providers(), session.info.precision) == ([CPU], "fp32")


@pytest.mark.parametrize("providers", [[(TENSORRT, ABSENT), (CUDA, ABSENT)], [(CUDA, ABSENT), "DmlExecutionProvider"]])
def test_without_the_cpu_in_the_list_a_missing_gpu_is_an_error(providers):
    with warnings.catch_warnings(action="error"), pytest.raises(keelrt.DeviceUnavailable):
        keelrt.InferenceSession(MODEL, providers=providers)


def test_a_configuration_entry_forbids_falling_back():
    options = keelrt.SessionOptions()
    options.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
    options.add_provider(CUDA, ABSENT)
    options.add_provider(CPU, {})
    with pytest.raises(keelrt.DeviceUnavailable):
        keelrt.InferenceSession(MODEL, options)


def test_the_cpu_first_means_the_cpu():
    with warnings.catch_warnings(action="error"):
        assert keelrt.InferenceSession(MODEL, providers=[CPU, (CUDA, ABSENT)]).get_providers() == [CPU]


def test_a_failed_change_of_providers_leaves_the_session_working(tmp_path, monkeypatch):
    (tmp_path / "model.onnx").write_bytes(MODEL)
    monkeypatch.chdir(tmp_path)
    session = keelrt.InferenceSession("model.onnx", providers=[CPU])
    monkeypatch.chdir(tmp_path.parent)
    session.set_providers([CPU])
    with pytest.raises(keelrt.DeviceUnavailable):
        session.set_providers([CUDA], [ABSENT])
    assert (session.get_providers(), session.run(["minus"], FEED)) == ([CPU], [-5])


@pytest.mark.parametrize("visible", ["", "-1", "999,0"])
def test_hidden_gpus_are_not_offered(visible):
    program = """
        import keelrt
        print(keelrt.get_available_providers(), keelrt.get_device())
        try:
            keelrt.gpus()
        except keelrt.DeviceUnavailable as error:
            print(error)
    """
    listed, reason = run_program(program, environment={"CUDA_VISIBLE_DEVICES": visible}).splitlines()
    assert listed == f"{[CPU]} CPU"
    assert "driver" in reason or "no NVIDIA GPU" in reason or "no CUDA back end" in reason


@pytest.mark.parametrize(
    ("provider", "options", "precision"),
    [
        (CUDA, {"cudnn_conv_algo_search": "HEURISTIC", "gpu_mem_limit": 2**31, "enable_cuda_graph": True}, ""),
        *[(CUDA, {"use_tf32": off}, "fp32") for off in (False, 0, "0", "False", "false")],
        *[(TENSORRT, {"trt_fp16_enable": on}, "fp16") for on in (True, 1, "1", "True", "true")],
        (TENSORRT, {"trt_fp16_enable": False, "trt_dla_enable": False, "trt_int8_enable": True}, ""),
        (TENSORRT, {"trt_bf16_enable": True}, "bf16"),
    ],
)
def test_options_choose_the_precision(provider, options, precision):
    request = read_gpu_options(provider, options)
    assert request.precision == precision
    assert read_gpu_options(provider, request.options) == request


def test_tensorrt_options_become_build_options():
    shapes = {"min": "x:0:1x3,n:,x:0:9x3,n:", "opt": " x:0:4x3, n:, x:0:16X3, n: ", "max": "x:0:8x3,x:0:32x3,n:,n:,"}
    options = {f"trt_profile_{kind}_shapes": text for kind, text in shapes.items()}
    options |= {"trt_engine_cache_enable": True, "trt_engine_cache_path": "les caches", "trt_timing_cache_enable": "1"}
    options |= {"trt_max_workspace_size": 2**31, "trt_builder_optimization_level": "5"}
    assert read_gpu_options(TENSORRT, options).build == keelrt.BuildOptions(
        profiles=[
            {"x:0": ([1, 3], [4, 3], [8, 3]), "n": ([], [], [])},
            {"x:0": ([9, 3], [16, 3], [32, 3]), "n": ([], [], [])},
        ],
        level=5,
        workspace_limit=2**31,
        timing_cache=os.path.join("les caches", "keelrt.timing"),
        engine_cache="les caches",
    )


def test_a_cache_folder_keeps_its_name():
    for folder in ("True", "café" if os.name == "nt" else "caf\udce9"):
        request = read_gpu_options(TENSORRT, {"trt_engine_cache_enable": 1, "trt_engine_cache_path": folder})
        assert request.build.engine_cache == request.options["trt_engine_cache_path"] == folder


def error_of_product(session):
    exact = FACTORS["a"].astype(np.float64) @ FACTORS["b"]
    return np.linalg.norm(session.run(None, FACTORS)[0] - exact) / np.linalg.norm(exact)


@pytest.mark.gpu
def test_the_listed_providers_work_as_a_list():
    assert (keelrt.get_available_providers(), keelrt.get_device()) == ([TENSORRT, CUDA, CPU], "GPU")
    with pytest.warns(keelrt.Notice, match="no profile"):
        session = keelrt.InferenceSession(PRODUCT, providers=keelrt.get_available_providers())
    assert session.get_providers() == [TENSORRT, CUDA, CPU]
    assert session.info.device_name == keelrt.gpus()[0].device_name
    options = session.get_provider_options()
    assert options[CUDA]["device_id"] == "0"
    for first, device in [(2, "cpu"), (1, "cuda:0")]:
        session.set_providers(list(options)[first:], list(options.values())[first:])
        assert session.info.device == device
        assert error_of_product(session) < 5e-3


@pytest.mark.gpu
@needs_real_gpu
@pytest.mark.filterwarnings("ignore:no profile")
@pytest.mark.parametrize("provider", [CUDA, TENSORRT])
def test_tf32_is_the_default_where_the_card_has_it(provider):
    quick = keelrt.InferenceSession(PRODUCT, providers=[provider])
    exact = keelrt.InferenceSession(PRODUCT, providers=[(provider, {"use_tf32": 0})])
    old_card = keelrt.InferenceSession(PRODUCT, keelrt.SessionOptions(gpu_tier="fma"), [provider])
    assert exact.info.precision == old_card.info.precision == "fp32"
    assert error_of_product(exact) < 1e-5
    if quick.info.kernels in ("mma", "hopper"):
        assert quick.info.precision == "tf32"
        assert 1e-5 < error_of_product(quick) < 5e-3


@pytest.mark.gpu
def test_the_tensorrt_provider_tunes_once_and_keeps_its_caches(tmp_path):
    options = {f"trt_profile_{kind}_shapes": f"a:{m}x64" for kind, m in [("min", 1), ("opt", 64), ("max", 128)]}
    options |= {"trt_fp16_enable": True, "trt_engine_cache_enable": True, "trt_engine_cache_path": tmp_path / "é n"}
    options |= {"trt_timing_cache_enable": True, "trt_timing_cache_path": tmp_path / "timings"}
    first, second = (keelrt.InferenceSession(PRODUCT, providers=[(TENSORRT, options), CUDA]) for _ in range(2))
    assert first.info.precision == second.info.precision == "fp16"
    assert first.build_info.profiles[0]["a"] == ((1, 64), (64, 64), (128, 64))
    assert first.build_info.timed > 0
    assert (second.build_info.timed, second.build_info.records) == (0, first.build_info.records)
    assert any((tmp_path / "é n").iterdir()) and (tmp_path / "timings/keelrt.timing").exists()
    assert error_of_product(second) < 1e-2
    assert_allclose(first.run(None, FACTORS)[0], second.run(None, FACTORS)[0])


@pytest.mark.gpu
@pytest.mark.filterwarnings("ignore::keelrt.Notice")
@pytest.mark.parametrize("is_fixed", [False, True])
def test_the_tensorrt_provider_needs_no_profile_even_if_size_1_is_invalid(tmp_path, is_fixed):
    model = model_bytes("""g (float[n] x, float[64, 64] b) => (float[m, 64] y) <int64[2] rows = {-1, 64}> {
        a = Reshape(x, rows) y = MatMul(a, b) }""")
    options = keelrt.SessionOptions()
    if is_fixed:
        options.add_free_dimension_override_by_name("n", 64 * 64)
    caching = {"trt_engine_cache_enable": True, "trt_engine_cache_path": tmp_path}
    session = keelrt.InferenceSession(model, options, [(TENSORRT, caching)])
    (y,) = session.run(None, {"x": FACTORS["a"].ravel(), "b": FACTORS["b"]})
    assert_allclose(y, FACTORS["a"] @ FACTORS["b"], atol=0.05)


@pytest.mark.gpu
def test_an_engine_file_keeps_its_precision_under_a_provider(tmp_path):
    keelrt.InferenceSession(PRODUCT, keelrt.SessionOptions(device="cuda", precision="fp16")).save(tmp_path / "engine")
    for source in (tmp_path / "engine", (tmp_path / "engine").read_bytes()):
        assert keelrt.InferenceSession(source, providers=[CUDA]).info.precision == "fp16"
