"""Runs a test on each device, or on each device at each of its precisions; and shows what the compiler makes."""

import re
import subprocess

import onnx
import pytest

pytest.register_assert_rewrite("checking")

from checking import Setting  # noqa: E402

CPU = pytest.param(Setting("cpu"), id="cpu")


def on_gpu(precision, tier=""):
    name = "-".join(filter(None, ["cuda", precision, tier]))
    return pytest.param(Setting("cuda", precision, tier=tier), id=name, marks=pytest.mark.gpu)


# The GPU's own tier, and those of older cards.
TIERS = ["", "mma", "mma75", "fma"]


@pytest.fixture(params=[CPU, on_gpu("fp32")])
def device(request):
    return request.param


@pytest.fixture(params=[CPU, on_gpu("fp32"), on_gpu("fp16")])
def setting(request):
    return request.param


@pytest.fixture(params=[CPU, *map(on_gpu, ["fp32", "tf32", "fp16", "bf16"])])
def every_setting(request):
    return request.param


@pytest.fixture(params=[CPU, *(on_gpu("fp32", tier) for tier in TIERS)])
def tier(request):
    return request.param


@pytest.fixture(params=[CPU, *(on_gpu(precision, tier) for tier in TIERS for precision in ("fp32", "fp16"))])
def every_tier(request):
    return request.param


@pytest.fixture
def dump(build_dir, tmp_path):
    def run(model, stage, device, precision, *flags):
        onnx.save(model, path := tmp_path / "model.onnx")
        command = [
            build_dir / "bin/keelrt",
            "dump",
            path,
            "--after",
            stage,
            "--device",
            device,
            "--precision",
            precision,
            *flags,
        ]
        result = subprocess.run(command, capture_output=True, text=True)
        if "no CUDA back end" in result.stderr:
            pytest.skip(result.stderr)
        assert result.returncode == 0, result.stderr
        return result.stdout

    return run


@pytest.fixture
def steps(dump):
    """The kernels of a model's plan, as their kinds and what was fused into them: "conv +bias +clip"."""

    def run(model, target):
        lines = re.findall(r"^ +\(.*?\) (\w+)(.*)", dump(model, "plan", *target), re.MULTILINE)
        return [kind + "".join(re.findall(r" \+[a-z_]+", rest)) for kind, rest in lines]

    return run
