"""What the build says to a driver that is too old, played by a mock libcuda with one H100."""

import os
import re
import subprocess

import onnx
import pytest

from compression_modes import Build, least_driver
from package.release_tools import run

MOCK = """
#include <stdlib.h>
#include <string.h>
int cuDriverGetVersion(int* version) { *version = atoi(getenv("MOCK_CUDA")); return 0; }
int cuDeviceGetCount(int* count) { *count = 1; return 0; }
int cuDeviceGetName(char* name) { strcpy(name, "Mock"); return 0; }
int cuDeviceGetAttribute(int* value, int which) { *value = which == 75 ? 9 : which == 76 ? 0 : 1 << 17; return 0; }
int cuMemHostAlloc(void** memory, size_t bytes) { *memory = calloc(bytes, 1); return 0; }
int cuModuleLoadDataEx(void) { return 222; /* CUDA_ERROR_UNSUPPORTED_PTX_VERSION */ }
"""
SOFTMAX = '<ir_version: 9, opset_import: ["" : 17]> g (float[2, 64] x) => (float[2, 64] y) { y = Softmax(x) }'


@pytest.fixture(scope="module")
def build(build_dir):
    if "sm_90" not in run(build_dir / "bin/keelrt", "--version") or not (build_dir / "CMakeCache.txt").exists():
        pytest.skip("needs a build folder with kernels for sm_90")
    return Build(build_dir)


@pytest.fixture(scope="module")
def keelrt_on(build, build_dir, tmp_path_factory):
    folder = tmp_path_factory.mktemp("driver")
    # Every other function that the library looks up succeeds without doing anything.
    names = {name.decode() for name in re.findall(rb"\bcu[A-Z]\w+", (build_dir / "lib/libkeelrt.so").read_bytes())}
    rest = "".join(f"int {name}(void) {{ return 0; }}\n" for name in names if f" {name}(" not in MOCK)
    (folder / "mock.c").write_text(MOCK + rest)
    run(
        os.environ.get("CC", "cc"),
        "-shared",
        "-fPIC",
        "-Wl,-soname,libcuda.so.1",
        "mock.c",
        "-o",
        "libcuda.so.1",
        cwd=folder,
    )
    onnx.save(onnx.parser.parse_model(SOFTMAX), folder / "model.onnx")

    def keelrt_on(cuda, device, **env):
        command = [build_dir / "bin/keelrt", "run", folder / "model.onnx", "--device", device]
        env |= {"LD_PRELOAD": str(folder / "libcuda.so.1"), "MOCK_CUDA": str(cuda)}
        done = subprocess.run(command, env=os.environ | env, capture_output=True, text=True, timeout=60)
        return done.returncode, done.stdout + done.stderr

    return keelrt_on


def test_a_driver_too_old_for_the_fatbins(build, keelrt_on):
    advice = f"Install driver {least_driver(build.toolkit, build.mode)} or later"
    status, said = keelrt_on(12020, "cuda")
    assert status == 1
    assert "it supports CUDA 12.2" in said
    assert advice in said
    status, said = keelrt_on(12020, "auto")
    assert status == 0
    assert advice in said


def test_a_driver_too_old_for_the_ptx(build, keelrt_on):
    status, said = keelrt_on(max(12040, build.toolkit[0] * 1000), "cuda")
    assert status == 1
    assert re.search(r"PTX for the GPU needs {}\.{}\. Install".format(*build.toolkit), said)


def test_forcing_ptx_on_a_build_without_it(build_dir, keelrt_on):
    if "compute_" in run(build_dir / "bin/keelrt", "--version"):
        pytest.skip("this build holds PTX")
    status, said = keelrt_on(13000, "cuda", CUDA_FORCE_PTX_JIT="1")
    assert status == 1
    assert "this build holds no PTX" in said
