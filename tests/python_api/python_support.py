"""What the tests of the Python package share: small models, and programs that need a process of their own."""

import os
import subprocess
import sys
import textwrap
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest

import keelrt

CPU, CUDA, TENSORRT = "CPUExecutionProvider", "CUDAExecutionProvider", "TensorrtExecutionProvider"
DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]
X = np.arange(6, dtype=np.float32).reshape(2, 3)
FEED = {"x": X, "n": np.array(5)}

# A test that takes `ort` passes on ONNX Runtime too, which shows that what it expects is ONNX Runtime's behaviour.
not_under_wine = pytest.mark.skipif(sys.platform == "win32", reason="ONNX Runtime's own errors crash it under Wine")
both_libraries = pytest.mark.parametrize(
    "ort", [keelrt, pytest.param(onnxruntime, marks=not_under_wine)], ids=["keelrt", "onnxruntime"]
)
needs_real_gpu = pytest.mark.skipif(os.environ.get("KEELRT_SIMULATE_GPU") == "1", reason="the GPU is simulated")
needs_fork = pytest.mark.skipif(not hasattr(os, "fork"), reason="this system has no fork")


def parsed(graph, ir_version=9):
    return onnx.parser.parse_model(f'<ir_version: {ir_version}, opset_import: ["" : 17]> {graph}')


def model_bytes(graph):
    return parsed(graph).SerializeToString()


MODEL = model_bytes("""g (float[batch, 3] x, int64 n) => (float[batch, 3] square, int64 minus) {
    [the_square] square = Mul(x, x)
    minus = Neg(n)
}""")

# It runs for as long as `trips` says.
LOOP = model_bytes("""g (float[2, 3] x, int64 trips) => (float[2, 3] y) {
    y = Loop(trips, "", x) <body = step (int64 i, bool go, float[2, 3] a) => (bool on, float[2, 3] b) {
        on = Identity(go)
        b = Cos(a)
    }>
}""")
ENDLESS = {"x": X, "trips": np.array(10**12)}


def open_session(model=MODEL, device="cpu"):
    return keelrt.InferenceSession(model, keelrt.SessionOptions(device=device))


def run_program(text, *arguments, environment=None):
    """Gives what it prints. It has the names MODEL, LOOP, np, sys and X; anything on stderr is a failure."""
    preamble = f"import sys, numpy as np\nMODEL = {MODEL!r}\nLOOP = {LOOP!r}\nX = np.float32({X.tolist()})\n"
    result = subprocess.run(
        [sys.executable, "-c", preamble + textwrap.dedent(text), *map(str, arguments)],
        env=os.environ | {"PYTHONPATH": str(Path(keelrt.__file__).parents[1])} | (environment or {}),
        capture_output=True,
        text=True,
        timeout=120,
    )
    assert (result.returncode, result.stderr) == (0, "")
    return result.stdout.strip()
