"""NVIDIA's perf_analyzer against the server. Its C++ client reads responses less forgivingly than the Python one."""

import csv
import os
import re
from ctypes.util import find_library

import pytest
from server_support import Server, add_model, scaled
from triton_clients import perf_analyzer

from package.release_tools import run

REQUESTS = 40


@pytest.fixture(scope="module")
def server(device_name, tmp_path_factory):
    repository = add_model(tmp_path_factory.mktemp("repository"), "m", scaled(2))
    with Server(repository, "--allow-shared-memory", device=device_name) as started:
        yield started


def analyse(server, protocol, table, *flags):
    before = server.statistics("m")["inference_count"]
    load = ["-b", 2, "--concurrency-range", 4, "--request-count", REQUESTS, "--percentile", 95]
    said = run(*perf_analyzer(), "-m", "m", "-i", protocol, "-u", getattr(server, protocol), *load, "-f", table, *flags)
    assert server.statistics("m")["inference_count"] == before + 2 * REQUESTS
    assert int(re.search(r"Successful request count: (\d+)", said)[1]) > 0, said
    with table.open() as file:
        (row,) = csv.DictReader(file)
    assert float(row["Inferences/Second"]) > 0 and "Server Compute Infer" in row
    return said


@pytest.mark.parametrize(
    ("protocol", "flags"),
    [
        ("http", ""),
        ("http", "--input-tensor-format json --output-tensor-format json --input-data zero"),
        ("http", "--shared-memory system"),
        ("grpc", "--shared-memory system"),
        ("grpc", "--async --streaming"),
    ],
)
def test_it_measures_and_reads_the_statistics(server, protocol, flags, tmp_path):
    analyse(server, protocol, tmp_path / "perf.csv", *flags.split())


@pytest.mark.gpu
@pytest.mark.parametrize("device_name", ["cuda"], indirect=True)
def test_cuda_memory_and_gpu_metrics(server, protocol, tmp_path):
    if os.environ.get("KEELRT_SIMULATE_GPU") == "1" or not find_library("cudart"):
        pytest.skip("perf_analyzer needs a GPU and the CUDA runtime for this")
    metrics = ["--collect-metrics", "--metrics-url", f"{server.metrics}/metrics", "--metrics-interval", 100]
    said = analyse(server, protocol, tmp_path / "perf.csv", "--shared-memory", "cuda", *metrics)
    assert re.search(r"Total GPU Memory:\s+GPU-\S+ : [1-9]", said), said
