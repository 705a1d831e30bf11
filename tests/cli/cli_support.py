"""Runs the command as a user does, and makes the small models that its tests share."""

import os
import subprocess
from pathlib import Path

import numpy as np
import onnx

BUILD = Path(os.environ.get("KEELRT_BUILD_DIR") or Path(__file__).parents[2] / "build/release").resolve()
FAILURE, MISUSE, BAD_IMAGES = 1, 2, 3
LONGEST_NOTICE = 3 * 100  # lines and columns

AFFINE = """affine (float[batch, 3] x, float[batch, 3] shift) => (float[batch, 2] y, float[batch, 3] moved)
    <float[3, 2] w = {1, 2, 3, 4, 5, 6}> {
    moved = Add(x, shift)
    [the_product] y = MatMul(moved, w)
}"""
AFFINE_WEIGHTS = np.arange(1, 7, dtype=np.float32).reshape(3, 2)


def keelrt(*arguments, status=0, **options):
    command = [BUILD / "bin/keelrt", *map(str, arguments)]
    if os.environ.get("KEELRT_SIMULATE_GPU") == "1":
        options["env"] = options.get("env", os.environ) | {
            "LD_PRELOAD": str(BUILD / "lib/tests/simulated/libkeelrt.so")
        }
    result = subprocess.run(command, capture_output=True, encoding="utf-8", errors="replace", timeout=120, **options)
    assert result.returncode == status, result.stderr
    for line in result.stderr.splitlines() if status == 0 else []:
        assert len(line) <= LONGEST_NOTICE or line.startswith("Input "), line
    return result


def refusal(*arguments, status=FAILURE, **options):
    """The message of a command that must fail and print no result."""
    result = keelrt(*arguments, status=status, **options)
    assert result.stdout == ""
    return result.stderr if status == MISUSE else result.stderr.split("keelrt: error: ", 1)[1]


def save_model(path, graph):
    onnx.save(onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["" : 17, "acme" : 1]> {graph}'), path)
    return path


def save_echo(path, **inputs):
    """A model that returns each input NAME, given as (dtype, shape), as the output NAME_out."""
    helper = onnx.helper

    def declared(suffix):
        return [
            helper.make_tensor_value_info(name + suffix, helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), shape)
            for name, (dtype, shape) in inputs.items()
        ]

    nodes = [helper.make_node("Identity", [name], [f"{name}_out"]) for name in inputs]
    graph = helper.make_graph(nodes, "echo", declared(""), declared("_out"))
    onnx.save(helper.make_model(graph, ir_version=9, opset_imports=[helper.make_opsetid("", 17)]), path)
    return path


def outputs_of(model, *arguments, device="cpu", **options):
    path = model.with_name("outputs.npz")
    keelrt("run", model, "--device", device, "--output", path, *arguments, **options)
    with np.load(path) as archive:
        return dict(archive)


def assert_same(actual, expected):
    np.testing.assert_array_equal(actual, expected, strict=True)
