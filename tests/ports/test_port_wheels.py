"""The ports' wheels, on the oldest and the newest Python of each platform."""

import dataclasses
import json
import re
import sys
import zipfile

import networks
import numpy as np
import onnx
import pytest

from package import pythons
from package.release_tools import ROOT, run

pytestmark = pytest.mark.long
# Wine 8.0 lacks this function, and shutil does without it.
WITHOUT_COPY_FILE2 = "import _winapi; vars(_winapi).pop('CopyFile2', None)"
# Without Wine's WMI, each query of `platform` times out and abandons a thread, a path on which Python has had races.
WITHOUT_WMI = "import sys; sys.modules['_wmi'] = None"
USE_THE_WHEEL = """
import sys, numpy, keelrt
session = keelrt.InferenceSession(sys.argv[1] + "/model.onnx")
numpy.save(sys.argv[1] + "/found.npy", session.run(None, dict(numpy.load(sys.argv[1] + "/inputs.npz")))[0])
"""


def wheel_of(port):
    tag = f"cp311-abi3-{pythons.PORTS[port.name].wheel_platform}"
    return port.keelrt_program.parents[2] / f"dist/keelrt-{port.build.version}-{tag}.whl"


@pytest.mark.parametrize("python", pythons.oldest_and_newest("linux-arm64"), ids=str)
def test_the_wheel_for_arm64(arm64, native, python, folder):
    options = ("--no-index", "--no-deps", *python.pip_options(), "--target", folder / "site")
    run(sys.executable, "-m", "pip", "install", *options, wheel_of(arm64))
    onnx.save(networks.classifier(), model := folder / "model.onnx")
    expected = native.outputs(model, *networks.images((1, 32, 32)), folder)[0]
    path = f"{folder}/site:{python.prefix()}/packages"
    arm64.run(python.prefix() / "bin/python3", "-c", USE_THE_WHEEL, folder, env={"PYTHONPATH": path})
    np.testing.assert_allclose(np.load(folder / "found.npy"), expected, rtol=1e-3, atol=1e-5)
    assert "neon_dot" in arm64.run(folder / "site/keelrt/bin/keelrt", "--version").stdout


@pytest.fixture(scope="module", params=pythons.oldest_and_newest("windows-x64"), ids=str)
def installed(request, windows, tmp_path_factory):
    """Windows, with the command of a virtual environment whose own pip has installed the wheel."""
    python, venv = request.param, tmp_path_factory.mktemp("venv à 模型")
    create = f"{WITHOUT_COPY_FILE2}; import venv; venv.main()"
    windows.run(python.prefix() / "python.exe", "-c", create, "--without-pip", venv)
    lines = [WITHOUT_COPY_FILE2, WITHOUT_WMI, *map(windows.word, python.test_path())]
    (venv / "Lib/site-packages/tests.pth").write_text("\n".join(lines))
    windows.run(venv / "Scripts/python.exe", "-m", "ensurepip")
    windows.run(venv / "Scripts/python.exe", "-m", "pip", "install", "--no-index", wheel_of(windows))
    return dataclasses.replace(windows, keelrt_program=venv / "Scripts/keelrt.exe")


def test_the_python_api_on_windows(installed, tmp_path):
    options = ("-q", "-p", "no:cacheprovider", "-m", "not gpu", "--basetemp", tmp_path / "tests")
    python = installed.keelrt_program.with_name("python.exe")
    no_build = {"KEELRT_BUILD_DIR": installed.word(tmp_path)}
    said = installed.run(python, "-m", "pytest", *options, ROOT / "tests/python_api", env=no_build).stdout
    print(said)
    assert int(re.search(r"(\d+) passed", said)[1]) > 150


def test_the_command_on_windows(installed, native, folder):
    onnx.save(networks.classifier(), model := folder / "a model.onnx")
    (feed,) = networks.images((1, 32, 32))
    found, expected = (platform.outputs(model, feed, folder)[0] for platform in (installed, native))
    np.testing.assert_allclose(found, expected, rtol=1e-3, atol=1e-5)
    assert json.loads(installed.keelrt("inspect", model, "--json").stdout)
    assert "absent 模型.onnx" in installed.keelrt("run", folder / "absent 模型.onnx", status=1).stderr


def test_onnx_runtimes_c_api_loads_beside_the_package_on_windows(installed):
    program = "import ctypes, keelrt; assert ctypes.CDLL(keelrt.__path__[0] + '/capi/onnxruntime.dll').OrtGetApiBase()"
    installed.run(installed.keelrt_program.with_name("python.exe"), "-c", program)


def test_the_wheel_for_windows_holds_the_licences(windows):
    path = f"keelrt-{windows.build.version}.dist-info/licenses/THIRD-PARTY-NOTICES.txt"
    text = zipfile.ZipFile(wheel_of(windows)).read(path).decode()
    assert all(f"\n{name} " in text for name in ("nanobind", "libtiff", "mingw-w64-ucrt-x86_64-crt-git"))
