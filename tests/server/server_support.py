"""Starts the server as a user does, and makes the repositories that its tests share."""

import contextlib
import http.client
import json
import os
import re
import signal
import socket
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np
import onnx

BUILD = Path(os.environ.get("KEELRT_BUILD_DIR") or Path(__file__).parents[2] / "build/release").resolve()
PATIENCE = 60
FREE_PORTS = ["--http-port", 0, "--grpc-port", 0, "--metrics-port", 0]


def scaled(factor):
    return f"scaled (float[n, 3] x) => (float[n, 3] y) <float k = {{{factor}}}> {{ y = Mul(x, k) }}"


# An index past 3 is a fault that only the run can find.
LOOKUP = """lookup (int64[n, m] ids) => (float[n, m] found, int64[n, m] doubled)
    <float[4] table = {10, 11, 12, 13}> { found = Gather(table, ids) doubled = Add(ids, ids) }"""


def add_model(repository, name, graph, config=None, version=1):
    """`graph` is in ONNX's text form, or is a model."""
    folder = repository / name / str(version)
    folder.mkdir(parents=True, exist_ok=True)
    if isinstance(graph, str):
        graph = onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["" : 17]> {graph}')
    onnx.save(graph, folder / "model.onnx")
    if config is not None:
        (repository / name / "config.pbtxt").write_bytes(config.encode() if isinstance(config, str) else config)
    return repository


def wait_until(condition):
    deadline = time.monotonic() + PATIENCE
    while not (result := condition()):
        assert time.monotonic() < deadline, "it did not happen"
        time.sleep(0.005)
    return result


def tensor(name, values, datatype="FP32"):
    return {"name": name, "datatype": datatype, "shape": list(np.shape(values)), "data": np.asarray(values).tolist()}


def x_request(*rows):
    return {"inputs": [tensor("x", rows or [[1, 2, 3]])]}


def command(*flags):
    program = [path] if (path := os.environ.get("KEELRT_SERVER_PROGRAM")) else [BUILD / "bin/keelrt", "serve"]
    return [str(word) for word in (*program, *flags)]


def refusal(*flags, status=1):
    """The messages of a server that must not start."""
    done = subprocess.run(command(*flags), capture_output=True, text=True, timeout=PATIENCE)
    assert done.returncode == status, done.stderr
    assert "Ready" not in done.stdout
    return done.stderr


class Server:
    """`http`, `grpc` and `metrics` are its addresses. With `switches` it runs over held_engine.c."""

    def __init__(self, *flags, device="cpu", switches=None, env=None, waits=True):
        preloads = [BUILD / "lib/tests/libkeel_held_engine.so"] if switches else []
        if device != "cpu" and os.environ.get("KEELRT_SIMULATE_GPU") == "1":
            preloads.append(BUILD / "lib/tests/simulated/libkeelrt.so")
        env = {
            **os.environ,
            "LD_PRELOAD": ":".join(map(str, preloads)),
            "KEELRT_TEST_SWITCHES": str(switches),
            **(env or {}),
        }
        self.switches = switches
        self.output = tempfile.NamedTemporaryFile(suffix=".log")  # noqa: SIM115
        words = command(*FREE_PORTS, "--device", device, *flags)
        self.process = subprocess.Popen(words, stdout=self.output, stderr=self.output, env=env)
        awaited = "\nReady\n" if waits else "gRPC on"
        try:
            wait_until(lambda: awaited in self.log or self.process.poll() is not None)
            assert self.process.poll() is None, self.log
        except BaseException:
            self.process.kill()
            raise
        addresses = dict(re.findall(r"^(\w+) on (\S+)$", self.log, re.MULTILINE))
        self.http, self.grpc, self.metrics = addresses["HTTP"], addresses["gRPC"], addresses["Metrics"]

    def __enter__(self):
        return self

    def __exit__(self, *_):
        try:
            if self.process.returncode is None:
                self.process.send_signal(signal.SIGTERM)
                assert self.process.wait(PATIENCE) == 0, self.log
            assert "Sanitizer" not in self.log, self.log
        finally:
            self.process.kill()
            self.output.close()

    @property
    def log(self):
        return Path(self.output.name).read_text(errors="replace")

    def connect(self):
        host, port = self.http.rsplit(":", 1)
        return socket.create_connection((host, int(port)), PATIENCE)

    def call(self, path, body=None, headers=None, method=None):
        """The status, and the body as JSON if it is that."""
        with contextlib.closing(http.client.HTTPConnection(self.http, timeout=PATIENCE)) as connection:
            data = json.dumps(body) if isinstance(body, dict) else body
            connection.request(method or ("GET" if body is None else "POST"), path, data, headers or {})
            return decoded(connection.getresponse())

    def ok(self, path, body=None, headers=None):
        status, answer = self.call(path, body, headers)
        assert status == 200, answer
        return answer

    def error(self, status, path, body=None, headers=None):
        found, answer = self.call(path, body, headers)
        assert found == status, answer
        return answer["error"]

    def infer(self, model, body):
        """The data of the first output."""
        return self.ok(f"/v2/models/{model}/infer", body)["outputs"][0]["data"]

    def statistics(self, model):
        return self.ok(f"/v2/models/{model}/stats")["model_stats"][0]

    def index(self):
        return {row["name"]: row for row in self.ok("/v2/repository/index", {})}

    def waiting(self):
        return sum(map(int, re.findall(r"^nv_inference_pending_request_count\S* (\d+)", self.ok("/metrics"), re.M)))

    def send(self, model, body):
        """Starts an inference. `receive` ends it."""
        connection = http.client.HTTPConnection(self.http, timeout=PATIENCE)
        connection.request("POST", f"/v2/models/{model}/infer", json.dumps(body))
        return connection

    def enqueue(self, model, body):
        """The same, for a request that has to wait. It is in the queue when this returns."""
        before = self.waiting()
        connection = self.send(model, body)
        wait_until(lambda: self.waiting() > before)
        return connection

    @contextlib.contextmanager
    def busy(self, model, body, send=send):
        """The model runs this request until the block ends."""
        (self.switches / "held").unlink(missing_ok=True)
        (self.switches / "hold").touch()
        try:
            connection = send(self, model, body)
            wait_until((self.switches / "held").exists)
            yield connection
        finally:
            (self.switches / "hold").unlink()


def decoded(response):
    data = response.read()
    if data and response.getheader("Content-Type") == "application/json":
        return response.status, json.loads(data)
    return response.status, data.decode() if response.getheader("Content-Type").startswith("text") else data


def receive(connection):
    """The status and the body of the next response on an HTTPConnection or a socket."""
    if isinstance(connection, http.client.HTTPConnection):
        with contextlib.closing(connection):
            return decoded(connection.getresponse())
    response = http.client.HTTPResponse(connection)
    response.begin()
    return decoded(response)


def data_of(connection):
    status, answer = receive(connection)
    assert status == 200, answer
    return answer["outputs"][0]["data"]
