"""Runs a test on each device, or on each device at each of its precisions."""

import pytest

pytest.register_assert_rewrite("checking")

from checking import Setting  # noqa: E402

CPU = pytest.param(Setting("cpu"), id="cpu")


def on_gpu(precision):
    return pytest.param(Setting("cuda", precision), id=f"cuda-{precision}", marks=pytest.mark.gpu)


@pytest.fixture(params=[CPU, on_gpu("fp32")])
def device(request):
    return request.param


@pytest.fixture(params=[CPU, on_gpu("fp32"), on_gpu("fp16")])
def setting(request):
    return request.param


@pytest.fixture(params=[CPU, *map(on_gpu, ["fp32", "tf32", "fp16", "bf16"])])
def every_setting(request):
    return request.param
