"""What run, bench and dump print, and their flags."""

import json
import os
import re

import numpy as np
import onnx
import pytest
from cli_support import AFFINE, AFFINE_WEIGHTS, MISUSE, assert_same, keelrt, outputs_of, refusal, save_echo, save_model
from memory_support import GROWING

DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]
NO_GPU = os.environ | {"CUDA_VISIBLE_DEVICES": ""}


@pytest.fixture
def model(tmp_path):
    return save_model(tmp_path / 'modèle "1".ONNX', AFFINE)


def test_version_says_what_the_build_holds():
    text = keelrt("--version").stdout
    assert re.match(r"keelrt \d+\.\d+\.\d+\n", text)
    assert "baseline" in text
    assert "GPU" in text


@pytest.mark.parametrize("device", DEVICES)
def test_run_computes(model, tmp_path, device):
    x = np.arange(6, dtype=np.float32).reshape(2, 3)
    np.savez(tmp_path / "in.npz", x=x, shift=-2 * x)
    assert_same(outputs_of(model, "-i", tmp_path / "in.npz", device=device)["y"], -x @ AFFINE_WEIGHTS)


def test_the_summary(tmp_path):
    model = save_echo(tmp_path / "echo.onnx", x=("f4", [2, 5]), big=("i8", [1]), none=("f4", [0]))
    x = np.array([[0.5, np.nan, -np.inf, 3, 4], [5, 6, 7, 8, -1.5]], np.float32)
    np.savez(tmp_path / "in.npz", x=x, big=[2**62 + 1], none=np.zeros(0, np.float32))
    assert keelrt("run", model, "-i", tmp_path / "in.npz").stdout.splitlines() == [
        "x_out: float32 2x5",
        "  [0.5, nan, -inf, 3, 4, 5, 6, 7, ...]",
        "  min -1.5, max 8, mean 4",
        "  2 values are NaN or infinite",
        "big_out: int64 1",
        "  [4611686018427387905]",
        "none_out: float32 0",
        "  []",
    ]


def test_auto_says_what_it_chose(model):
    assert "Device cpu" in keelrt("run", model, env=NO_GPU).stderr


def test_cuda_without_a_gpu_is_an_error(model):
    assert re.search("GPU|CUDA|driver", refusal("run", model, "--device", "cuda", env=NO_GPU))


def test_options_reach_the_engine_in_any_letter_case(model):
    messages = keelrt("run", model, "--device", "CPU", "--cpu-isa", "Baseline", "--threads", 1).stderr
    assert re.search(r"Device cpu: .*1 thread.*; baseline kernels; fp32", messages)
    assert "auto" not in messages


@pytest.mark.parametrize(
    "flags", [["--device", "tpu"], ["--device", "cuda:x"], ["--precision", "fp12"], ["--cpu-isa", "mmx"]]
)
def test_an_unknown_choice_is_named(model, flags):
    assert f'"{flags[1]}"' in refusal("run", model, *flags)


@pytest.mark.parametrize(
    "flags",
    [
        ["--threads", "-1"],
        ["--threads", "two"],
        ["--seconds", "nan"],
        ["--runs", "0"],
        ["--runs", "1", "--seconds", "1"],
        ["--fast"],
    ],
)
def test_a_misused_flag_is_named(model, flags):
    assert flags[0] in refusal("bench", model, *flags, status=MISUSE)


def test_a_command_and_a_model_are_required():
    assert "bench" in refusal(status=MISUSE)
    assert "walk" in refusal("walk", status=MISUSE)
    assert "model is required" in refusal("run", status=MISUSE)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("copies", [[], ["--copies"]])
def test_bench_as_json(model, device, copies):
    flags = ["--device", device, "--shapes", "x:7x3", "--runs", 20, "--warm-up", 0, "--json", "--profile", *copies]
    report = json.loads(keelrt("bench", model, *flags).stdout)
    assert report["model"] == str(model)
    assert report["device"].startswith(device)
    assert (report["runs"], report["copies"]) == (20, bool(copies))
    assert report["outputs"][0] == {"name": "y", "dtype": "float32", "shape": [7, 2]}
    times = [report["run_ms"][name] for name in ("min", "p50", "p90", "p95", "p99", "max")]
    assert times == sorted(times)
    assert min(times[0], report["load_ms"], report["first_run_ms"]) > 0
    # The GPU first pads the input, in a step of the same node that does no arithmetic.
    (product,) = (step for step in report["profile"] if "the_product" in step["nodes"] and step["flops"] > 0)
    assert product["flops"] >= 2 * 7 * 3 * 2
    assert product["device"] == report["device"]


def test_bench_as_text(model):
    text = keelrt("bench", model, "--seconds", 0.01, "--warm-up", 0.01, "--profile").stdout
    assert re.search(
        r"Load .* ms\nFirst run .* ms\nSteady state +\d+ runs.*p99 .*GFLOP/s +GB/s.*the_product", text, re.S
    )


def test_dump_after_every_stage(model):
    help_text = " ".join(keelrt("dump", "--help").stdout.split())
    stages = re.search(r"One of ([\w, -]+source)", help_text)[1].split(", ")
    dumps = {stage: keelrt("dump", model, "--device", "cpu", "--after", stage).stdout for stage in stages[:-1]}
    assert all("matmul" in text.lower() for text in dumps.values())
    assert dumps[stages[0]] != dumps["plan"]
    assert stages[0] in refusal("dump", model, "--after", "lunch")


@pytest.mark.gpu
def test_the_gpu_memory_limit(tmp_path):
    onnx.save(GROWING, model := tmp_path / "growing.onnx")
    command = ["run", model, "--device", "cuda", "--shapes", "x:2048x1", "--gpu-memory-limit"]
    assert "10.0 MiB that the GPU memory limit allows" in refusal(*command, "10M")
    assert '--gpu-memory-limit: "ten" is not a size' in refusal(*command, "ten")
    keelrt(*command, "0.1 GiB")
