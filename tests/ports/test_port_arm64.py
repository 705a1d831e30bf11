"""What only the Arm64 port has: a choice by the processor's dot products."""

import networks
import numpy as np
import onnx
import pytest

pytestmark = pytest.mark.long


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
