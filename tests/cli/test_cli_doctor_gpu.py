"""`doctor` on a real card. The loops need PyTorch, and the card to themselves."""

import importlib.util
import os
import subprocess
import sys
import time
from pathlib import Path

import pytest
from cli_support import keelrt
from doctor_support import BROKEN, causes, doctor, recording

pytestmark = [
    pytest.mark.gpu,
    pytest.mark.skipif(os.environ.get("KEELRT_SIMULATE_GPU") == "1", reason="needs a real driver"),
]
needs_torch = pytest.mark.skipif(importlib.util.find_spec("torch") is None, reason="needs PyTorch")
LOOPS = [sys.executable, Path(__file__).parents[2] / "bench/training_loops.py"]


def test_the_chain_is_whole():
    report = doctor()
    assert report["chain"][-1]["state"] == "ok"
    assert report["driver"]["tests"][0]["upload_bytes_per_second"] > 0


def test_a_hidden_card():
    assert causes(doctor(env=os.environ | {"CUDA_VISIBLE_DEVICES": ""}, status=BROKEN))["gpu-hidden"] == "broken"


@pytest.mark.alone
@needs_torch
@pytest.mark.parametrize(
    ("loop", "verdict", "slow"),
    [
        ("healthy", "gpu", []),
        ("starved", "input", ["input-bound"]),
        ("launches", "cpu", ["launch-bound"]),
        ("unaided", "input", ["input-bound"]),
        ("narrow", "gpu", ["poor-kernels"]),
    ],
)
def test_training_loops_are_told_apart(tmp_path, loop, verdict, slow):
    report = doctor("--", *LOOPS, loop, "--seconds", 3)
    print(keelrt("doctor", "--", "true", env=recording(tmp_path, **report)).stderr)
    assert report["verdict"] == verdict
    # On a cold machine the imports alone are a slow start.
    assert [cause for cause, severity in causes(report).items() if severity != "note" and cause != "slow-start"] == slow
    assert any(
        "libtorch_cuda" in each["path"] and each["runs"] == "native" for each in report["libraries"]["with_gpu_code"]
    )


@pytest.mark.alone
@needs_torch
def test_a_second_process_on_the_card():
    source = "import torch\nx = torch.ones(8192, 8192, device='cuda')\n(x @ x).sum().item()\nprint(flush=True)\n"
    with subprocess.Popen([sys.executable, "-c", source + "while True: (x @ x).sum().item()"], stdout=-1) as rival:
        try:
            rival.stdout.readline()
            time.sleep(1)  # NVML's figure lags.
            assert causes(doctor())["shared-gpu"] == "slow"
        finally:
            rival.kill()
    assert causes(doctor()).get("shared-gpu") != "slow"
