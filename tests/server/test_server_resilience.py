"""The server outlasts files that are overwritten, runs that no one awaits, and one request that needs much memory."""

import json
import subprocess
import threading

import numpy as np
import onnx
import pytest
from batched_graphs import model_of
from graphs import Graph, normal
from server_support import BUILD, Server, add_model, receive, tensor, wait_until
from triton_clients import Client

ENDLESS = 10**12
COUNTER = model_of(
    "(int64[1] steps) => (float y)",
    "y = Loop(steps, yes, half) <body = b (int64 i, bool c, float h) => (bool d, float k) "
    "{ d = Identity(c) k = Add(h, half) }>",
)


def steps(count, **parameters):
    return {"inputs": [tensor("steps", [count], "INT64")], "parameters": parameters}


def is_counted(server, reason):
    return f'reason="{reason}"}} 1\n' in server.ok("/metrics")


@pytest.fixture
def counter(tmp_path, device_name):
    with Server(add_model(tmp_path / "models", "m", COUNTER), switches=tmp_path, device=device_name) as server:
        yield server
        assert server.infer("m", steps(3)) == [2]


@pytest.mark.parametrize("unread", [b"", b"GET /v2 HTTP/1.1\r\n\r\n"], ids=["idle", "pipelined"])
def test_a_run_whose_http_client_has_gone_is_cancelled(counter, unread):
    with counter.busy("m", steps(ENDLESS)) as connection:
        connection.sock.sendall(unread)
    connection.close()
    wait_until(lambda: is_counted(counter, "CANCELED"))


def test_a_run_whose_grpc_call_has_ended_is_cancelled(counter):
    with Client("grpc", counter) as client:
        with pytest.raises(client.Error, match="DEADLINE"):
            client.raw.infer("m", client.inputs(steps=np.array([ENDLESS])), client_timeout=0.5)
        wait_until(lambda: is_counted(counter, "CANCELED"))


def test_a_run_past_its_requests_timeout_is_cancelled(counter):
    assert "timed out after 200 ms" in counter.error(503, "/v2/models/m/infer", steps(ENDLESS, timeout=200_000))


@pytest.mark.parametrize("flag", ["--run-timeout-secs", "--queue-timeout-secs"])
def test_a_run_past_the_servers_limit_is_cancelled(tmp_path, flag):
    with Server(add_model(tmp_path, "m", COUNTER), flag, 0.5) as server:
        assert "the run timed out after 0.5 s" in server.error(503, "/v2/models/m/infer", steps(ENDLESS))


def test_a_batch_goes_on_for_the_client_that_stays(tmp_path):
    config = "max_batch_size: 2 dynamic_batching { max_queue_delay_microseconds: 600000000 }"
    model = model_of("(float[n, 1] x) => (float[n, 1] y)", "y = Neg(x)")
    with Server(add_model(tmp_path / "models", "m", model, config), switches=tmp_path) as server:
        leaving = server.enqueue("m", {"inputs": [tensor("x", [[1]])]})
        with server.busy("m", {"inputs": [tensor("x", [[2]])]}) as staying:
            leaving.close()
            threading.Event().wait(0.5)  # the server looks a few times a second
        assert receive(staying)[1]["outputs"][0]["data"] == [-2]


def test_a_batch_past_the_servers_limit_is_run_in_parts(tmp_path):
    config = "max_batch_size: 2 dynamic_batching { max_queue_delay_microseconds: 600000000 }"
    repository = add_model(
        tmp_path / "models", "m", model_of("(float[n, 1] x) => (float[n, 1] y)", "y = Neg(x)"), config
    )
    with Server(repository, "--run-timeout-secs", 0.5, switches=tmp_path) as server:
        first = server.enqueue("m", {"inputs": [tensor("x", [[1]])]})
        with server.busy("m", {"inputs": [tensor("x", [[2]])]}) as second:
            threading.Event().wait(0.6)
        assert [receive(each)[1]["outputs"][0]["data"] for each in (first, second)] == [[-1], [-2]]
        assert server.statistics("m")["execution_count"] == 2


def save_product(folder, form):
    """Returns the file that holds the weights. Rows of one element make a run compile another plan from them."""
    g = Graph()
    model = g.model(
        g.MatMul(g.Add(g.input("x", ("n", "k")), g.input("z", ("n", "j"))), np.ones((512, 2048), np.float32))
    )
    folder.mkdir(parents=True)
    onnx.save(model, folder / "model.onnx", save_as_external_data=form == "external", location="weights")
    if form == "engine":
        build = [BUILD / "bin/keelrt", "build", folder / "model.onnx", "--device", "cpu", "-o", folder / "model.plan"]
        subprocess.run(build, check=True, capture_output=True)
    return folder / {"whole": "model.onnx", "external": "weights", "engine": "model.plan"}[form]


@pytest.mark.parametrize("temporary", [".", "missing"])
@pytest.mark.parametrize("form", ["whole", "external", "engine"])
def test_overwriting_a_model_fails_its_load_and_nothing_else(tmp_path, form, temporary):
    file = save_product(tmp_path / "m/1", form)
    contents, is_over = file.read_bytes(), threading.Event()

    def overwrite():
        while not is_over.is_set():
            file.write_bytes(contents)
            is_over.wait(0.002)

    def product(server, width):
        return server.infer("m", {"inputs": [tensor("x", np.ones((1, 512))), tensor("z", np.ones((1, width)))]})

    flags = ["--model-control-mode", "explicit", "--load-model", "m"]
    with Server(tmp_path, *flags, env={"TMPDIR": str(tmp_path / temporary)}) as server:
        writer = threading.Thread(target=overwrite)
        writer.start()
        try:
            failures = []
            while len(failures) < 20:
                status, answer = server.call("/v2/repository/models/m/load", {})
                failures += [answer["error"]] if status != 200 else []
        finally:
            is_over.set()
            writer.join()
        assert all("cannot be loaded" in failure for failure in failures)
        file.write_bytes(b"")
        assert product(server, 512) == product(server, 1) == [1024] * 2048
        assert "this run compiled a plan" in server.log


@pytest.mark.parametrize("is_external", [False, True])
def test_the_copy_of_a_model_takes_no_memory(tmp_path, is_external):
    psutil = pytest.importorskip("psutil")
    g = Graph()
    model = g.model(g.MatMul(g.input("x", ("n", 4096)), np.ones((4096, 4096), np.float32)))
    onnx.save(model, tmp_path / "m.onnx", save_as_external_data=is_external, location="weights")
    (tmp_path / "copies").mkdir()

    def memory(temporary):
        with Server(tmp_path / "m.onnx", env={"TMPDIR": str(tmp_path / temporary)}) as server:
            assert not list((tmp_path / "copies").iterdir())
            sizes = psutil.Process(server.process.pid).memory_info()
            return sizes.rss - sizes.shared

    assert memory("copies") < memory("missing") - (48 << 20)


def test_memory_is_given_back_after_one_large_request(tmp_path):
    psutil = pytest.importorskip("psutil")
    model = model_of(
        "(float[n, 1024] x) => (float[n, 1024] y)",
        "c = Concat<axis = 1>(x, x) a = Softmax(c) y, z = Split<axis = 1, num_outputs = 2>(a)",
    )
    with Server(add_model(tmp_path, "m", model)) as server:

        def infer(rows):
            head = json.dumps(
                {
                    "inputs": [
                        {
                            "name": "x",
                            "datatype": "FP32",
                            "shape": [rows, 1024],
                            "parameters": {"binary_data_size": rows * 4096},
                        }
                    ],
                    "parameters": {"binary_data_output": True},
                }
            ).encode()
            answer = server.ok(
                "/v2/models/m/infer",
                head + normal(rows, 1024).tobytes(),
                {"Inference-Header-Content-Length": len(head)},
            )
            assert len(answer) > rows * 4096
            return psutil.Process(server.process.pid).memory_info().rss

        usual = [infer(1) for _ in range(3)][-1]
        infer(12_000)  # 47 MiB each way, and twice that in each value between
        wait_until(lambda: infer(1) < usual + (20 << 20))
