"""Probe data for the tests of `doctor`: written out as a recording, or played by a mock driver."""

import json
import os
import shutil
import sys
from pathlib import Path

import pytest
from cli_support import keelrt
from gpu_binaries import CC, tool

BROKEN = 3

# The figures are those of a real card.
H100 = {
    "name": "H100",
    "uuid": "GPU-1234",
    "architecture": 90,
    "memory_bytes": 85_520_809_984,
    "used_memory_bytes": 500_000_000,
    "power_limit_watts": 700,
    "default_power_limit_watts": 700,
    "max_sm_mhz": 1980,
    "max_pcie_generation": 5,
    "max_pcie_width": 16,
    "busy_percent": 0,
    "processes": [],
}
AT_WORK = {
    "busy_percent": 99,
    "memory_busy_percent": 55,
    "watts": 560,
    "sm_mhz": 1980,
    "celsius": 55,
    "clock_reasons": 0,
    "pcie_generation": 5,
    "pcie_width": 16,
    "used_memory_bytes": 9_000_000_000,
    "process_count": 1,
}
HOST = {"online_cpus": 16, "allowed_cpus": 16, "memory_nodes": 1}


def machine(gpu=None, host=None, **rest):
    return {"host": HOST | (host or {}), "gpus": [H100 | (gpu or {})], "cuda_version": 13000} | rest


def samples(gpu=None, job=None, host=None, state=None, seconds=4):
    """Ten a second. `job` and `host` give the growth of their totals in a second, and `state` the rest of the job."""
    job = {"running_seconds": 1, "launching_seconds": 1} | (job or {})
    host = {"busy_seconds": job["running_seconds"]} | (host or {})
    return [
        {
            "seconds": tenth / 10,
            "gpus": [AT_WORK | (gpu or {})],
            "host": {key: rate * tenth / 10 for key, rate in host.items()},
            "job": {key: rate * tenth / 10 for key, rate in job.items()} | {"gpu_processes": 1} | (state or {}),
        }
        for tenth in range(10 * seconds + 1)
    ]


def recording(folder, **parts):
    (folder / "probes.json").write_text(json.dumps(parts))
    return os.environ | {"KEELRT_PROBE_DATA": str(folder / "probes.json")}


def doctor(*arguments, **options):
    return json.loads(keelrt("doctor", "--json", *arguments, **options).stdout)


def watch_python(source, **options):
    return doctor("--", sys.executable, "-S", "-c", source, **options)


def causes(report):
    return {finding["cause"]: finding["severity"] for finding in report["findings"]}


def finding(report, cause):
    return next(each for each in report["findings"] if each["cause"] == cause)


def mock_driver(folder):
    """Gives a function from the answers of mock_nvidia.c to an environment in which it is the driver."""
    toolkit = Path(shutil.which("nvcc") or "/").resolve().parent.parent
    headers = [*toolkit.glob("include/nvml.h"), *toolkit.glob("targets/*/include/nvml.h")]
    if not headers:
        pytest.skip("needs nvml.h")
    source = Path(__file__).with_name("mock_nvidia.c")
    tool(CC, "-shared", "-fPIC", f"-I{headers[0].parent}", source, "-o", folder / "libcuda.so.1")
    shutil.copy(folder / "libcuda.so.1", folder / "libnvidia-ml.so.1")

    def environment(**answers):
        mocked = {f"MOCK_{name.upper()}": str(value) for name, value in answers.items()}
        return os.environ | mocked | {"LD_LIBRARY_PATH": str(folder), "CUDA_CACHE_PATH": str(folder)}

    return environment
