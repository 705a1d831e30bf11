"""Mixed requests with bad ones, dropped connections and reloads among them. Each good one must get its own answer.

KEELRT_SOAK_REQUESTS sets how many. From 200,000 the server's memory must also stay flat.
"""

import collections
import json
import os
import random
import socket
import struct
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from server_support import PATIENCE, Server, add_model
from triton_clients import triton

grpc = pytest.importorskip("grpc")
psutil = pytest.importorskip("psutil")

REQUESTS = int(os.environ.get("KEELRT_SOAK_REQUESTS", "12000"))
CONNECTIONS, BURST = 8, 20
# The table's one element is 1, so y is 2 * x + 1, and any index but 0 fails in the run.
MODEL = """m (int32[n, m] x, int64[n, 1] at) => (int32[n, m] y) <int32[1] table = {1}> {
    one = Gather(table, at) twice = Add(x, x) y = Add(twice, one) }"""
CONFIG = "max_batch_size: 16 instance_group { count: 2 }"
HEAD = b"POST /v2/models/%s/infer HTTP/1.1\r\nContent-Length: %d\r\nInference-Header-Content-Length: %d\r\n\r\n"
INPUTS = (
    b'{"id":"%d","parameters":{"binary_data_output":%s},"inputs":[{"name":"x","datatype":"INT32","shape":[%d,%d],%s},'
    b'{"name":"at","datatype":"INT64","shape":[%d,1],"data":%a}]}'
)
KINDS = {"binary": 70, "json": 20, "bad index": 3, "bad shape": 2, "bad JSON": 3, "bad model": 2}
STATUSES = {"bad index": 400, "bad shape": 400, "bad JSON": 400, "bad model": 404}


def values_of(dice):
    """A request's number, its shape, its values, and the right answer."""
    number, rows, columns = dice.getrandbits(29), 1 + dice.getrandbits(2), 1 + dice.getrandbits(1)
    x = list(range(number, number + rows * columns))
    return number, rows, columns, x, [2 * value + 1 for value in x]


def packed(values):
    return struct.pack(f"<{len(values)}i", *values)


def http_request(kind, dice):
    number, rows, columns, x, y = values_of(dice)
    binary = packed(x) if kind != "json" else b""
    data = b'"parameters":{"binary_data_size":%d}' % len(binary) if binary else b'"data":%a' % x
    at = [7 if kind == "bad index" else 0] * rows
    text = INPUTS % (number, b"true" if binary else b"false", rows, columns + (kind == "bad shape"), data, rows, at)
    text = text[: dice.randrange(1, len(text))] if kind == "bad JSON" else text
    head = HEAD % (b"absent" if kind == "bad model" else b"m", len(text) + len(binary), len(text))
    return head + text + binary, (kind, number, y)


def check_response(reader, kind, number, y):
    status, length = int(reader.readline()[9:12]), 0
    while (line := reader.readline()) != b"\r\n":
        assert line, "the server closed the connection"
        length = int(line[15:]) if line.startswith(b"Content-Length:") else length
    body = reader.read(length)
    assert status == STATUSES.get(kind, 200), (kind, body)
    if kind == "binary":
        assert body.startswith(b'{"id":"%d"' % number) and body.endswith(b"}" + packed(y)), body
    elif kind == "json":
        answer = json.loads(body)
        assert (answer["id"], answer["outputs"][0]["data"]) == (str(number), y)


def over_http(server, seed, counts, is_over):
    dice = random.Random(seed)
    while not is_over():
        with server.connect() as connection, connection.makefile("rb") as reader:
            for _ in range(dice.randrange(1, 20)):
                kinds = dice.choices(list(KINDS), KINDS.values(), k=BURST)
                requests, expected = zip(*(http_request(kind, dice) for kind in kinds), strict=True)
                connection.sendall(b"".join(requests))
                for each in expected:
                    check_response(reader, *each)
                for kind in kinds:
                    counts[kind] += 1
            # It goes within a request or before the answer, with a reset or without.
            last, _ = http_request("binary", dice)
            connection.sendall(last[: dice.choice([len(last), dice.randrange(len(last))])])
            connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", dice.getrandbits(1), 0))
            counts["dropped"] += 1


def over_grpc(server, seed, counts, is_over):
    dice, client = random.Random(seed), triton("grpc")

    def request(is_bad):
        number, rows, columns, x, y = values_of(dice)
        message = client.service_pb2.ModelInferRequest(model_name="m", id=str(number))
        message.inputs.add(name="x", datatype="INT32", shape=[rows, columns])
        message.inputs.add(name="at", datatype="INT64", shape=[rows, 1])
        message.raw_input_contents.extend([packed(x), struct.pack("<q", 7 * is_bad) * rows])
        return message, None if is_bad else (str(number), [packed(y)])

    while not is_over():
        with grpc.insecure_channel(server.grpc) as channel:
            stub = client.service_pb2_grpc.GRPCInferenceServiceStub(channel)
            messages, expected = zip(*(request(dice.random() < 0.05) for _ in range(10 * BURST)), strict=True)
            for answer, right in zip(stub.ModelStreamInfer(iter(messages), timeout=PATIENCE), expected, strict=True):
                response = answer.infer_response
                assert (None if answer.error_message else (response.id, response.raw_output_contents)) == right
            for message, right in (request(False) for _ in range(BURST)):
                response = stub.ModelInfer(message, timeout=PATIENCE)
                assert (response.id, response.raw_output_contents) == right
            abandoned = stub.ModelStreamInfer(iter(messages))
            next(abandoned)
            abandoned.cancel()
            counts["gRPC"] += 11 * BURST
            counts["dropped"] += 1


def test_soak(tmp_path, device_name):
    triton("grpc")
    counts = [collections.Counter(dict.fromkeys([*KINDS, "gRPC", "dropped"], 0)) for _ in range(CONNECTIONS + 1)]
    stop, memory, reloads, start = threading.Event(), [], 0, time.monotonic()
    flags = ["--model-control-mode", "explicit", "--load-model", "m", "--network-threads", 2, "--threads", 1]
    with (
        Server(add_model(tmp_path, "m", MODEL, CONFIG), *flags, device=device_name) as server,
        ThreadPoolExecutor(len(counts)) as pool,
    ):
        clients = [
            pool.submit(over_http if seed else over_grpc, server, seed, count, stop.is_set)
            for seed, count in enumerate(counts)
        ]
        try:
            while (sum(count.total() for count in counts) < REQUESTS or reloads < 3) and not any(
                each.done() for each in clients
            ):
                time.sleep(0.2)
                server.ok("/v2/repository/models/m/load", b"")
                server.ok("/metrics")
                reloads += 1
                memory.append(psutil.Process(server.process.pid).memory_info().rss / 1e6)
        finally:
            stop.set()
        for each in clients:
            each.result()
    total = sum(counts, collections.Counter())
    quarters = [max(memory[len(memory) * i // 4 : len(memory) * (i + 1) // 4 + 1]) for i in range(4)]
    print(f"\n{total.total()} requests and {reloads} reloads in {time.monotonic() - start:.0f} s: {dict(total)}")
    print("The most resident memory in each quarter, MB:", *(f"{each:.1f}" for each in quarters))
    assert total.keys() == counts[0].keys()
    assert REQUESTS < 200_000 or quarters[3] < 1.1 * quarters[1]
