"""`keelrt perf` against `keelrt serve`: both protocols, shared memory and TLS."""

import json
import os
from pathlib import Path

import pytest
from perf_support import FAILURE, figures, perf
from server_support import LOOKUP, Server, add_model, scaled
from test_server_security import make_certificate

both_protocols = pytest.mark.parametrize("protocol", ["http", "grpc"])


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    add_model(folder, "bounded", scaled(3), "max_batch_size: 4")
    return ["--model-repository", add_model(add_model(folder, "triple", scaled(3)), "lookup", LOOKUP)]


@pytest.fixture(scope="module")
def server(repository):
    with Server(*repository, "--allow-shared-memory") as running:
        yield running


def at(server, protocol):
    return ["-u", getattr(server, protocol), "-i", protocol]


@both_protocols
@pytest.mark.parametrize("load", [["--concurrency-range", 128], ["--request-rate-range", 2000, "--max-threads", 2]])
def test_both_sides_count_alike(server, protocol, load):
    text = perf(*at(server, protocol), "-m", "triple", "-x", 1, "-b", 2, "--request-count", 400, *load).stdout
    assert figures(text, "Request count") == figures(text, "Successful request count") == [400]
    assert figures(text, "Inference count") == [800]
    assert 0 < figures(text, "Avg request latency")[0] < figures(text, "Avg latency")[0]


@both_protocols
def test_the_server_decides_how_large_a_batch_may_be(server, protocol):
    flags = [*at(server, protocol), "-b", 8, "--request-count", 5]
    assert figures(perf(*flags, "-m", "triple").stdout, "Inference count") == [40]
    assert "must be from 1 to 4" in perf(*flags, "-m", "bounded", status=FAILURE).stderr


def check_shared_memory(server, protocol, kind, folder):
    """The model fails on an index past 3, which shows that the values arrive."""
    flags = [*at(server, protocol), "-m", "lookup", "--shared-memory", kind, "--request-count", 6]
    for last, status in ((3, 0), (77, FAILURE)):
        (folder / "ids.json").write_text(json.dumps({"data": [{"ids": [0, 1]}, {"ids": [2, last]}]}))
        result = perf(*flags, "--shape", "ids:2", "--input-data", folder / "ids.json", status=status)
    assert "Gather" in result.stderr
    assert (
        "the server answered"
        in perf(*flags, "-z", "--shape", "ids:2", "--output-shared-memory-size", 4, status=FAILURE).stderr
    )
    assert server.ok(f"/v2/{kind}sharedmemory/status") == []


@both_protocols
def test_system_shared_memory(server, protocol, tmp_path):
    before = set(Path("/dev/shm").glob("keelrt-*"))
    check_shared_memory(server, protocol, "system", tmp_path)
    assert not [path for path in set(Path("/dev/shm").glob("keelrt-*")) - before if path.exists()]


@pytest.mark.gpu
@pytest.mark.skipif(os.environ.get("KEELRT_SIMULATE_GPU") == "1", reason="the simulated GPU shares no memory")
@both_protocols
def test_cuda_shared_memory(repository, protocol, tmp_path):
    with Server(*repository, "--allow-shared-memory", device="cuda") as server:
        check_shared_memory(server, protocol, "cuda", tmp_path)


@both_protocols
def test_tls_and_a_token(repository, protocol, tmp_path):
    certificate, key = make_certificate(tmp_path, "server")
    other, _ = make_certificate(tmp_path, "other")
    with Server(*repository, "--tls-cert", certificate, "--tls-key", key, env={"KEELRT_TOKEN": "abc"}) as server:
        flags = ["-u", f"https://{getattr(server, protocol)}", "-i", protocol, "-m", "triple", "--request-count", 5]
        token, trust = ["-H", "Authorization: Bearer abc"], "--ssl-https-ca-certificates-file"
        assert figures(perf(*flags, *token, trust, certificate).stdout, "Successful request count") == [5]
        assert "Bearer" in perf(*flags, trust, certificate, status=FAILURE).stderr
        assert "verify failed" in perf(*flags, *token, trust, other, status=FAILURE).stderr


@both_protocols
def test_an_unknown_model(server, protocol):
    assert "nothing" in perf(*at(server, protocol), "-m", "nothing", status=FAILURE).stderr
