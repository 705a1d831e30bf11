"""What only the Arm64 port has: a choice by the processor's dot products, and a wheel."""

import shutil

import networks
import numpy as np
import onnx
import pytest

from package.release_tools import run

pytestmark = pytest.mark.long
USE_THE_WHEEL = """
import sys, numpy, keelrt
session = keelrt.InferenceSession(sys.argv[1] + "/model.onnx")
numpy.save(sys.argv[1] + "/found.npy", session.run(None, dict(numpy.load(sys.argv[1] + "/inputs.npz")))[0])
"""


def test_dot_products_are_used_only_where_they_exist(arm64, folder):
    onnx.save(networks.quantised(), model := folder / "model.onnx")
    (feed,) = networks.images((1, 16, 16))
    older = {"QEMU_CPU": "cortex-a72"}
    np.testing.assert_array_equal(
        arm64.outputs(model, feed, folder)[0], arm64.outputs(model, feed, folder, env=older)[0]
    )
    command = ("bench", model, "--input", folder / "inputs.npz", "--runs", 1, "--warm-up", 0, "--json")
    assert '"neon_dot"' in arm64.keelrt(*command).stdout
    assert '"baseline"' in arm64.keelrt(*command, env=older).stdout
    assert "lacks that instruction set" in arm64.keelrt(*command, "--cpu-isa", "neon_dot", env=older, status=1).stderr


def test_the_wheel(arm64, native, folder):
    (wheel,) = (arm64.keelrt_program.parents[2] / "dist").glob("keelrt-*-cp312-abi3-manylinux_2_28_aarch64.whl")
    site = folder / "site"
    options = ("--no-index", "--no-deps", "--platform", "manylinux_2_28_aarch64", "--target", site)
    run(shutil.which("python"), "-m", "pip", "install", *options, wheel)
    onnx.save(networks.classifier(), model := folder / "model.onnx")
    expected = native.outputs(model, *networks.images((1, 32, 32)), folder)[0]
    python = arm64.build.environments / "libraries/bin/python3"
    arm64.run(python, "-c", USE_THE_WHEEL, folder, env={"PYTHONPATH": str(site)})
    np.testing.assert_allclose(np.load(folder / "found.npy"), expected, rtol=1e-3, atol=1e-5)
    assert "neon_dot" in arm64.run(site / "keelrt/bin/keelrt", "--version").stdout
