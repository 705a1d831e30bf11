"""Python and ONNX Runtime's C API treat a provider's options alike, but for the strictness that their docs promise."""

import random
import re
from contextlib import suppress

import pytest
from ort_table import Api, StatusError

import keelrt
from keelrt._gpu_options import CUDA, TENSORRT, read_gpu_options

INVALID_ARGUMENT = 2
# What Python raises, whether C refuses, and whether C's session names the option in a warning.
USED = (None, False, False)
IGNORED = (None, False, True)
UNKNOWN = (keelrt.InvalidArgument, False, True)
MISSED = (keelrt.Unsupported, False, True)
MALFORMED = (keelrt.InvalidArgument, True, False)


def profile(least, usual=None, most=None):
    shapes = {"min": least, "opt": usual or least, "max": most or least}
    return {f"trt_profile_{kind}_shapes": text for kind, text in shapes.items()}


# The first option of each case is the one that a message must name.
CASES = [
    *[(CUDA, {"use_tf32": flag}, USED) for flag in (True, 0, "FALSE", " 1 ", "")],
    *[(CUDA, {"use_tf32": flag}, MALFORMED) for flag in ("perhaps", 2)],
    *[(CUDA, {"device_id": number}, USED) for number in (0, " 0 ", "")],
    *[(CUDA, {"device_id": number}, MALFORMED) for number in (-1, "first", 2**31, False, "\u0660")],
    (CUDA, {"user_compute_stream": "0x10"}, MALFORMED),
    *[(provider, {"gpu_mem_limit": limit}, USED) for provider in (CUDA, TENSORRT) for limit in (2**30, 2**64 - 1)],
    (CUDA, {"gpu_mem_limit": 2**64}, MALFORMED),
    (CUDA, {"cudnn_conv_algo_search": "HEURISTIC", "enable_cuda_graph": True}, USED),
    (CUDA, {"sdpa_kernel": 1}, IGNORED),
    *[(CUDA, {name: 1}, UNKNOWN) for name in ("use_tf23", "cudnn_conv_algo_serch", "trt_fp16_enable")],
    (TENSORRT, {"trt_fp16_enable": "maybe"}, MALFORMED),
    (TENSORRT, {"trt_max_workspace_size": 2**64 - 1}, USED),
    (TENSORRT, {"trt_max_workspace_size": "1e9"}, MALFORMED),
    (TENSORRT, {"trt_builder_optimization_level": 0}, USED),
    (TENSORRT, {"trt_builder_optimization_level": 6}, MALFORMED),
    (TENSORRT, {"trt_int8_enable": True}, IGNORED),
    (TENSORRT, {"trt_int8_enable": False, "trt_dla_enable": False, "trt_extra_plugin_lib_paths": ""}, USED),
    (TENSORRT, {"trt_dla_enable": True}, MISSED),
    (TENSORRT, {"trt_int8_calibration_table_name": "table"}, MISSED),
    (TENSORRT, {"trt_extra_plugin_lib_paths": "plugin.so"}, MISSED),
    *[(TENSORRT, profile(text), USED) for text in ("'x':1X2,", " x : 1 \u00d7 2\r\nshift:2", "x:1x2,x:3x2,shift:2")],
    *[(TENSORRT, profile(text), MALFORMED) for text in ("1x2", ":1x2", "x:1xx2", "x:1,2", "x:-1x2", "x:1" + 12 * "x1")],
    (TENSORRT, {"trt_profile_max_shapes": "x:1x2"}, MALFORMED),
    (TENSORRT, profile("x:1x2", "x:2"), MALFORMED),
    (TENSORRT, profile("x:1x2", "y:1x2"), MALFORMED),
    (TENSORRT, profile("x:1x2", most="x:1x2,x:2x2"), MALFORMED),
]


@pytest.fixture
def api(ort_library):
    return Api(ort_library)


@pytest.mark.parametrize(("provider", "given", "outcome"), CASES)
def test_both_apis_accept_and_refuse_alike(api, models, provider, given, outcome):
    error, is_malformed, _ = outcome
    if error is None:
        assert read_gpu_options(provider, given).options.keys() >= given.keys()
    else:
        with pytest.raises(error, match=next(iter(given))) as in_python:
            keelrt.InferenceSession(models / "affine.onnx", providers=[(provider, given), "CPUExecutionProvider"])
    if is_malformed:
        with pytest.raises(StatusError, match=re.escape(in_python.value.args[0])) as in_c:
            api.options((provider, given))
        assert in_c.value.code == INVALID_ARGUMENT
    else:
        api.options((provider, given))


@pytest.mark.gpu
@pytest.mark.parametrize(("provider", "given", "outcome"), [case for case in CASES if case[2] != MALFORMED])
def test_c_names_what_it_ignores(api, models, provider, given, outcome):
    api.session(models / "affine.onnx", api.options((provider, given)))
    expected = [f"KeelRT ignores these options of {provider}: {next(iter(given))}; drop them"] if outcome[2] else []
    assert [text for _, text in api.log if "ignores" in text] == expected


def test_random_values_are_read_or_refused_alike(api):
    generator = random.Random(0)
    pieces = ["x", "X", ":", ",", "'", '"', " ", "\n", "1", "0", "-", "9" * 19, "\u00d7", "\ufeff", "a:", "a:1", "true"]
    accepted = 0
    for _ in range(3000):
        text = "".join(generator.choices(pieces, k=generator.randrange(6)))
        given = generator.choice([profile(text), {"trt_max_workspace_size": text}, {"trt_fp16_enable": text}])
        request = options = None
        with suppress(keelrt.InvalidArgument):
            request = read_gpu_options(TENSORRT, given)
        with suppress(StatusError):
            options = api.options((TENSORRT, given))
        assert (request is None) == (options is None), given
        if request is not None:
            accepted += 1
            assert read_gpu_options(TENSORRT, request.options) == request
            api.plain("ReleaseSessionOptions", options)
    assert 300 < accepted < 2700
