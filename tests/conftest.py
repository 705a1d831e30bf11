"""Finds the build under test through $KEELRT_BUILD_DIR, and skips the tests marked `gpu` where there is none.

With KEELRT_SIMULATE_GPU=1 those of tests/models and tests/cli run on the stand-in of tests/simulator instead.
"""

import ctypes
import functools
import os
import sys
from pathlib import Path

import pytest

BUILD = Path(os.environ.get("KEELRT_BUILD_DIR") or Path(__file__).parent.parent / "build" / "release").resolve()
sys.path.insert(0, str(BUILD / "python"))
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

SIMULATES_GPU = os.environ.get("KEELRT_SIMULATE_GPU") == "1"
if SIMULATES_GPU:
    ctypes.CDLL(str(BUILD / "lib/tests/simulated/libkeelrt.so"))


# The tests of these paths watch the clock or the machine's load. On a GPU, only those that say so are run alone.
TIMED = (
    "cli/test_cli_doctor",
    "cli/test_cli_explain",
    "cli/test_cli_images_job",
    "cli/test_cli_images_verdict",
    "cli/test_cli_trtexec",
    "perf/",
    "python_api/test_python_process",
    "python_api/test_python_threads",
    "server/",
)
# These share packages and builds that take long to make.
PACKAGED = ("bindings/", "release/")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        path = item.nodeid.removeprefix("tests/")
        if path.startswith(TIMED) and (SIMULATES_GPU or not item.get_closest_marker("gpu")):
            item.add_marker("alone")
        if path.startswith(PACKAGED):
            item.add_marker(pytest.mark.xdist_group("packages"))


@functools.cache
def has_gpu():
    """Asks the driver, so that a fault in KeelRT's own search cannot skip the tests."""
    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return False
    count = ctypes.c_int()
    return driver.cuInit(0) == 0 and driver.cuDeviceGetCount(ctypes.byref(count)) == 0 and count.value > 0


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not SIMULATES_GPU and not has_gpu():
        if os.environ.get("KEELRT_REQUIRE_GPU") == "1":
            pytest.fail("KEELRT_REQUIRE_GPU=1, but there is no NVIDIA GPU", pytrace=False)
        pytest.skip("there is no NVIDIA GPU")


@pytest.fixture(scope="session")
def build_dir():
    return BUILD
