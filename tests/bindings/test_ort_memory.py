"""gpu_mem_limit and arena shrinkage, through ONNX Runtime's C API."""

from ctypes import Structure, byref, c_int, c_size_t, c_void_p

import onnx
import pytest
from memory_support import GROWING, MIB, mebibytes_held, rows_for
from ort_table import Api, StatusError

LIMIT = 20 * MIB


class CudaOptions(Structure):
    _fields_ = [
        ("device_id", c_int),
        ("cudnn_conv_algo_search", c_int),
        ("gpu_mem_limit", c_size_t),
        ("flags", c_int * 3),
        ("user_compute_stream", c_void_p),
        ("default_memory_arena_cfg", c_void_p),
        ("tuning", c_int * 3),
    ]


@pytest.fixture
def api(ort_library):
    return Api(ort_library)


@pytest.fixture
def growing(tmp_path):
    onnx.save(GROWING, tmp_path / "growing.onnx")
    return tmp_path / "growing.onnx"


def run(api, session, mebibytes, options=None):
    x, y = rows_for(mebibytes), c_void_p()
    api.call("Run", session, options, ["x"], [api.view(x)], 1, ["y"], 1, byref(y))
    assert api.values(y)[0] == pytest.approx([len(x)], rel=1e-3)


def limited_options(api, form):
    if form == "by name":
        return api.options(("CUDA", {"gpu_mem_limit": LIMIT}))
    if form == "after TensorRT":
        return api.options(("Tensorrt", {}), ("CUDA", {"gpu_mem_limit": LIMIT}))
    options = api.options()
    if form.startswith("struct"):
        arena = api.make("CreateArenaCfg", LIMIT, -1, -1, -1)
        given = CudaOptions(gpu_mem_limit=LIMIT) if form == "struct" else CudaOptions(default_memory_arena_cfg=arena)
        api.call("SessionOptionsAppendExecutionProvider_CUDA", options, byref(given))
        return options
    opaque = api.make("CreateCUDAProviderOptions")
    if form == "opaque":
        api.call("UpdateCUDAProviderOptions", opaque, ["gpu_mem_limit"], [str(LIMIT)], 1)
    else:
        arena = api.make("CreateArenaCfgV2", ["arena_extend_strategy", "max_mem"], [1, LIMIT], 2)
        api.call("UpdateCUDAProviderOptionsWithValue", opaque, "default_memory_arena_cfg", arena)
    api.call("SessionOptionsAppendExecutionProvider_CUDA_V2", options, opaque)
    return options


@pytest.mark.gpu
@pytest.mark.parametrize("form", ["by name", "after TensorRT", "struct", "struct's arena", "opaque", "opaque's arena"])
def test_every_form_of_the_limit_holds(api, growing, form):
    session = api.session(growing, limited_options(api, form))
    with pytest.raises(StatusError, match=r"20\.0 MiB that the GPU memory limit allows"):
        run(api, session, 24)
    run(api, session, 8)
    assert not [message for _, message in api.log if "ignores" in message]


@pytest.mark.alone
@pytest.mark.parametrize(("provider", "device"), [("CPU", "cpu"), pytest.param("CUDA", "gpu", marks=pytest.mark.gpu)])
def test_arena_shrinkage(api, growing, provider, device):
    session = api.session(growing, api.options((provider, {})))
    run(api, session, 56)
    before = mebibytes_held(device)
    options = api.make("CreateRunOptions")
    api.call("AddRunConfigEntry", options, "memory.enable_memory_arena_shrinkage", f"{device}:0")
    run(api, session, 1, options)
    assert mebibytes_held(device) < before - 40
