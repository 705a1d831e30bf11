"""The wheel, installed in a virtual environment outside the checkout."""

import importlib.util
import json
import os
import re
import site
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest
import server_support

from package.release_tools import run
from peers.engines import DRIVER_LIBRARY, NVIDIA_LIBRARY

LIMITS = {"fp32": 2e-4, "fp16": 1e-2}
ALL_ARCHITECTURES = {"sm_61", "sm_70", "sm_75", "sm_80", "sm_90a", "sm_100", "sm_120", "compute_61", "compute_80"}


def install(wheel, folder, *pip_options, python=sys.executable):
    run(python, "-m", "venv", "--without-pip", folder)
    run(sys.executable, "-m", "pip", "--python", folder / "bin/python", "install", "--no-compile", *pip_options, wheel)
    return folder


@pytest.fixture(scope="module")
def clean(wheel, tmp_path_factory):
    return install(wheel, tmp_path_factory.mktemp("clean venv"))


@pytest.fixture(scope="module")
def offline(wheel, tmp_path_factory):
    """Borrows NumPy and PyTorch from the Python that runs the tests."""
    folder = install(wheel, tmp_path_factory.mktemp("offline"), "--no-index", "--no-deps")
    (packages,) = folder.glob("lib/python*/site-packages")
    (packages / "borrowed.pth").write_text("\n".join(site.getsitepackages()))
    return folder


def run_cases(venv, cases, device, *order, **env):
    script = Path(__file__).with_name("run_cases.py")
    report = json.loads(run(venv / "bin/python", "-I", script, cases, device, *order, env=env, cwd=venv))
    assert len(report["errors"]) >= 2
    assert all(error < LIMITS[case.split()[1]] for case, error in report["errors"].items()), report["errors"]
    (ours,) = (Path(path) for path in report["libraries"] if path.endswith("libkeelrt.so"))
    assert ours.is_relative_to(venv)
    return report


def architectures(venv):
    return set(re.findall(r"(?:sm|compute)_\w+", run(venv / "bin/keelrt", "--version")))


def test_contents(wheel):
    names = {name.removeprefix("keelrt/") for name in zipfile.ZipFile(wheel).namelist()}
    oldest = "cp311" if "_native.cpython-311-x86_64-linux-gnu.so" in names else "cp312"
    assert wheel.name.endswith(f"-{oldest}-abi3-manylinux_2_28_x86_64.whl")
    assert {"py.typed", "_native.pyi", "include/keelrt/keelrt.h", "lib/keelrt-onnxruntime/libonnxruntime.so.1"} <= names


@pytest.mark.skipif("KEELRT_DIST" not in os.environ, reason="only a release holds every architecture")
def test_every_architecture(clean):
    assert architectures(clean) >= ALL_ARCHITECTURES


def test_runs_models_on_the_cpu(clean, cases):
    run_cases(clean, cases, "cpu")


def test_the_command(clean, cases, tmp_path):
    files = ["--input", cases / "encoder.npz", "--output", tmp_path / "result.npz"]
    run(clean / "bin/keelrt", "run", cases / "encoder.onnx", "--device", "cpu", *files, cwd=tmp_path)
    found = next(iter(np.load(tmp_path / "result.npz").values()))
    np.testing.assert_allclose(found, np.load(cases / "encoder.npy"), atol=1e-4)


def test_the_server_needs_nothing_outside_the_wheel(clean, tmp_path, monkeypatch):
    monkeypatch.setattr(server_support, "BUILD", clean)
    with server_support.Server(server_support.add_model(tmp_path, "m", server_support.scaled(2))) as server:
        assert server.infer("m", server_support.x_request()) == [2, 4, 6]
        libraries = re.findall(r" (/.*\.so\S*)$", Path(f"/proc/{server.process.pid}/maps").read_text(), re.MULTILINE)
    outside = {Path(each).name for each in libraries if not Path(each).is_relative_to(clean)}
    assert any("libgrpc" in each for each in libraries)
    assert all(re.match(r"(ld|lib(c|dl|m|pthread|rt|nss_\w+))[-.]", name) for name in outside), outside


def test_onnx_runtimes_c_api_finds_the_core_library(clean):
    (library,) = clean.glob("lib/*/site-packages/keelrt/lib/keelrt-onnxruntime/libonnxruntime.so.1")
    run(clean / "bin/python", "-c", "import ctypes, sys; assert ctypes.CDLL(sys.argv[1]).OrtGetApiBase()", library)


def test_onnxruntime_genai_finds_the_c_api_in_the_package(clean):
    (library,) = clean.glob("lib/*/site-packages/keelrt/capi/libonnxruntime.so")
    run(clean / "bin/python", "-c", "import ctypes, keelrt, sys; ctypes.CDLL(sys.argv[1]).OrtGetApiBase", library)


@pytest.mark.gpu
def test_needs_only_the_driver(offline, cases):
    names = [Path(path).name for path in run_cases(offline, cases, "cuda")["libraries"]]
    assert any(name.startswith("libcuda.so") for name in names)
    assert not [name for name in names if NVIDIA_LIBRARY.match(name) and not DRIVER_LIBRARY.match(name)]


@pytest.mark.gpu
def test_runs_from_ptx(offline, cases):
    if "KEELRT_DIST" not in os.environ and not any(name.startswith("compute") for name in architectures(offline)):
        pytest.skip("this build holds no PTX")
    assert "hopper" not in run_cases(offline, cases, "cuda", CUDA_FORCE_PTX_JIT="1")["kernels"]


@pytest.mark.gpu
@pytest.mark.parametrize("order", ["torch keelrt", "keelrt torch"])
def test_shares_a_process_with_pytorch(offline, cases, order):
    if "KEELRT_DIST" not in os.environ and not importlib.util.find_spec("torch"):
        pytest.skip("PyTorch is not installed")
    run_cases(offline, cases, "cuda", *order.split())
