"""A release's wheel on the Pythons that people have: the oldest, the newest, and the system's own."""

import os
import re
from pathlib import Path

import pytest
from test_wheel import install, run_cases

from package import pythons
from package.release_tools import ROOT, run

pytestmark = pytest.mark.skipif("KEELRT_DIST" not in os.environ, reason="only a release has a module for Python 3.11")
OLDEST, NEWEST = pythons.oldest_and_newest("linux-x64")
SYSTEM = Path("/usr/bin/python3")


def check(venv, cases, version):
    run_cases(venv, cases, "cpu")
    assert run(venv / "bin/keelrt", "--version").startswith(f"keelrt {version}")


@pytest.mark.parametrize(("python", "numpy"), [(OLDEST, "1.26.4"), (NEWEST, NEWEST.numpy)], ids=str)
def test_the_oldest_and_the_newest_python_and_numpy(python, numpy, wheel, version, cases, tmp_path):
    install(wheel, tmp_path, f"numpy=={numpy}", python=python.prefix() / "bin/python3")
    check(tmp_path, cases, version)


def test_the_systems_python(wheel, version, cases, tmp_path):
    if not SYSTEM.exists() or run(SYSTEM, "-c", "import sys; print(sys.version_info >= (3, 11))") != "True\n":
        pytest.skip(f"{SYSTEM} is not Python 3.11 or later")
    install(wheel, tmp_path, python=SYSTEM)
    check(tmp_path, cases, version)


def test_the_python_api_on_the_oldest_python(wheel, tmp_path):
    """The newest has no ONNX Runtime, with which these tests compare."""
    venv = install(wheel, tmp_path / "venv", "--no-deps", python=OLDEST.prefix() / "bin/python3")
    (venv / f"lib/python{OLDEST}/site-packages/tests.pth").write_text("\n".join(map(str, OLDEST.test_path())))
    options = ("-q", "-p", "no:cacheprovider", "-m", "not gpu", "--basetemp", tmp_path / "tests")
    no_build = {"KEELRT_BUILD_DIR": str(tmp_path)}
    said = run(venv / "bin/python", "-m", "pytest", *options, ROOT / "tests/python_api", env=no_build)
    print(said)
    assert int(re.search(r"(\d+) passed", said)[1]) > 150
