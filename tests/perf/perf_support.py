"""Runs `keelrt perf`, and a KServe v2 server that is not KeelRT's, whose timing and faults a test chooses."""

import csv
import json
import re
import subprocess
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from cli_support import BUILD

FAILURE, MISUSE, UNSTABLE = 1, 2, 3
TRITON_EXTENSIONS = ["model_configuration", "binary_tensor_data", "statistics"]
# What the stand-in claims that each request took.
PARTS_MICROSECONDS = {"success": 150, "queue": 10, "compute_input": 20, "compute_infer": 40, "compute_output": 30}


def command(*arguments):
    return [BUILD / "bin/keelrt", "perf", *map(str, arguments)]


def perf(*arguments, status=0):
    result = subprocess.run(command(*arguments), capture_output=True, text=True, errors="replace", timeout=120)
    assert result.returncode == status, result.stderr
    return result


def figures(text, label):
    return [float(each) for each in re.findall(rf"{re.escape(label)}:? ([\d.]+)", text)]


def rows_of(path):
    with path.open() as file:
        return list(csv.DictReader(file))


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def reply(self, body, status=200):
        data = json.dumps(body).encode()
        self.send_response(status)
        if self.server.framing == "chunks":
            self.send_header("Transfer-Encoding", "chunked")
            data = b"".join(b"%x\r\n%s\r\n" % (len(piece), piece) for piece in (data[:1], data[1:], b""))
        elif self.server.framing == "close":
            self.send_header("Connection", "close")
        else:
            self.send_header("Content-Length", str(len(data)))
        self.end_headers()
        self.wfile.write(data)
        self.close_connection |= self.server.framing == "silent close"

    def do_GET(self):
        stand_in = self.server
        served = len(stand_in.requests)
        parts = {name: {"count": served, "ns": str(served * 1000 * each)} for name, each in PARTS_MICROSECONDS.items()}
        answers = {
            "/v2": {"extensions": stand_in.extensions},
            "/v2/models/m": {"name": "m", "inputs": stand_in.inputs, "outputs": []},
            "/v2/models/m/config": {"max_batch_size": "8"},
            "/v2/models/m/stats": {"model_stats": [{"inference_count": served, "inference_stats": parts}]},
        }
        self.reply(*([answers[self.path]] if self.path in answers else [{"error": f"no {self.path}"}, 404]))

    def do_POST(self):
        stand_in = self.server
        body = self.rfile.read(int(self.headers["Content-Length"]))
        split = int(self.headers.get("Inference-Header-Content-Length", len(body)))
        with stand_in.lock:
            number = len(stand_in.requests)
            stand_in.requests.append((json.loads(body[:split]), body[split:], self.headers))
            stand_in.arrivals.append(time.monotonic())
            stand_in.in_flight += 1
            stand_in.most_in_flight = max(stand_in.most_in_flight, stand_in.in_flight)
        error = stand_in.on_request(number)
        with stand_in.lock:
            stand_in.in_flight -= 1
        self.reply(*([{"error": error}, 400] if error else [{"outputs": []}]))


class StandIn(ThreadingHTTPServer):
    """It serves the model `m`. `on_request(number)` may sleep, and may return an error."""

    request_queue_size = 256

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.inputs = [{"name": "x", "datatype": "INT32", "shape": [-1, 2]}]
        self.extensions, self.framing, self.on_request = TRITON_EXTENSIONS, "length", lambda _: None
        self.requests, self.arrivals, self.in_flight, self.most_in_flight = [], [], 0, 0
        self.lock = threading.Lock()
        self.flags = ["-u", f"127.0.0.1:{self.server_port}", "-m", "m"]
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def handle_error(self, *_):
        """Some tests make the client hang up."""

    def perf(self, *arguments, **options):
        return perf(*self.flags, *arguments, **options)

    def refusal(self, *arguments):
        return self.perf(*arguments, status=FAILURE).stderr
