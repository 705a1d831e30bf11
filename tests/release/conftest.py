"""The packages under test: those in $KEELRT_DIST, or else ones made here from the build under test."""

import os
from pathlib import Path

import networks
import numpy as np
import onnx
import onnxruntime
import pytest

from package.release_tools import run_packager


@pytest.fixture(scope="session")
def dist(build_dir, tmp_path_factory):
    if given := os.environ.get("KEELRT_DIST"):
        return Path(given).resolve()
    if not (build_dir / "cmake_install.cmake").exists():
        pytest.skip("packages cannot be made from a packed build; set KEELRT_DIST")
    folder = tmp_path_factory.mktemp("dist, à part")
    run_packager("make_packages", build_dir, folder)
    return folder


@pytest.fixture(scope="session")
def wheel(dist):
    return max(dist.glob("keelrt-*x86_64.whl"), key=os.path.getmtime)


@pytest.fixture(scope="session")
def version(wheel):
    return wheel.name.split("-")[1]


@pytest.fixture(scope="session")
def cases(tmp_path_factory):
    """A folder of models, each with its inputs and ONNX Runtime's first output."""
    folder = tmp_path_factory.mktemp("cases")
    for name, model, (feed,) in [
        ("classifier", networks.classifier(), networks.images((2, 64, 64))),
        ("encoder", networks.Encoder("sdpa").model(), networks.sentences((3, 64))),
    ]:
        onnx.save(model, folder / f"{name}.onnx")
        np.savez(folder / f"{name}.npz", **feed)
        np.save(folder / f"{name}.npy", onnxruntime.InferenceSession(folder / f"{name}.onnx").run(None, feed)[0])
    return folder
