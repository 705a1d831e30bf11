"""Line ends in the files of a repository, the engine's memory, and which card the metrics describe."""

import copy
import re

import onnx
import pytest
from doctor_support import mock_driver
from memory_support import GROWING, MIB, mebibytes_held, rows_for
from server_support import BUILD, Server, add_model, scaled, tensor, x_request

UNBATCHED = ["--default-max-batch-size", 0]
LABELLED = '# a comment{0}output {{ name: "y" dims: 3 label_filename: "labels.txt" }}{1}'


def test_lines_end_in_any_way(tmp_path):
    ends = {"lf": "\n\n", "crlf": ("\r\n", "\r\n"), "cr": "\r\r", "mixed": "\r\n"}
    for name, (first, second) in ends.items():
        add_model(tmp_path, name, scaled(1), LABELLED.format(first, second))
        (tmp_path / name / "labels.txt").write_bytes(f"cat{first}dog{second}bird".encode())
    request = x_request() | {"outputs": [{"name": "y", "parameters": {"classification": 3}}]}
    with Server("--model-repository", tmp_path) as server:
        for name in ends:
            assert [each.split(":")[-1] for each in server.infer(name, request)] == ["bird", "dog", "cat"], name


def rows(mebibytes):
    return {"inputs": [tensor("x", rows_for(mebibytes))]}


@pytest.mark.gpu
def test_the_gpu_memory_limit(tmp_path):
    add_model(tmp_path, "by_flag", GROWING)
    add_model(
        tmp_path, "by_config", GROWING, f'parameters {{ key: "gpu_mem_limit" value {{ string_value: "{MIB * 9}" }} }}'
    )
    cuda = f'gpu_execution_accelerator {{ name: "cuda" parameters {{ key: "gpu_mem_limit" value: "{MIB * 11}" }} }}'
    add_model(tmp_path, "by_provider", GROWING, f"optimization {{ execution_accelerators {{ {cuda} }} }}")
    with Server("--model-repository", tmp_path, "--gpu-memory-limit", "20M", *UNBATCHED, device="cuda") as server:
        for name, limit in (("by_flag", 20), ("by_config", 9), ("by_provider", 11)):
            status, answer = server.call(f"/v2/models/{name}/infer", rows(limit + 2))
            assert status != 200 and f"{limit}.0 MiB that the GPU memory limit allows" in answer["error"]
            assert server.infer(name, rows(4))[0] == pytest.approx(1024, rel=1e-3)


@pytest.mark.alone
@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_working_memory_goes_back_after_one_large_request(tmp_path, device):
    with Server("--model-repository", add_model(tmp_path, "growing", GROWING), *UNBATCHED, device=device) as server:
        server.infer("growing", rows(1))
        before = mebibytes_held(device, server.process.pid)
        server.infer("growing", rows(200))
        assert mebibytes_held(device, server.process.pid) < before + 50


@pytest.mark.gpu
def test_a_request_that_fits_the_limit_alone_is_served_after_any_other(tmp_path):
    model = copy.deepcopy(GROWING)
    model.graph.input.append(onnx.helper.make_tensor_value_info("ballast", onnx.TensorProto.FLOAT, ["m"]))
    add_model(tmp_path, "m", model)
    with Server("--model-repository", tmp_path, "--gpu-memory-limit", "3M", *UNBATCHED, device="cuda") as server:
        for working, ballast in ((1.5, 1), (0.1, 300_000), (1.5, 1)):
            body = {"inputs": [*rows(working)["inputs"], tensor("ballast", [0] * ballast)]}
            assert server.infer("m", body)[0] == pytest.approx(len(rows_for(working)), rel=1e-3)


@pytest.mark.alone
@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_arena_shrinkage_in_a_config(tmp_path, device):
    config = 'parameters { key: "memory.enable_memory_arena_shrinkage" value { string_value: "cpu:0;gpu:0" } }'
    with Server("--model-repository", add_model(tmp_path, "m", GROWING, config), *UNBATCHED, device=device) as server:
        server.infer("m", rows(1))
        before = mebibytes_held(device, server.process.pid)
        for _ in range(2):
            server.infer("m", rows(100))
        assert mebibytes_held(device, server.process.pid) < before + 50


def test_the_metrics_are_of_the_card_that_cuda_uses(tmp_path):
    env = mock_driver(tmp_path)(cards=3, limit_milliwatts=700_000)
    env["LD_PRELOAD"] = str(BUILD / "lib/tests/simulated/libkeelrt.so")
    with Server("--model-repository", add_model(tmp_path / "models", "m", scaled(1)), device="cuda", env=env) as server:
        server.http = server.metrics
        page = str(server.ok("/metrics"))
    assert re.findall(r'nv_gpu_power_limit\{gpu_uuid="GPU-\S*?(..)"\} (\d+)', page) == [("02", "702")]
