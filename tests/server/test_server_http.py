"""Request bodies as people write them, and HTTP that is malformed, slow, large or too much."""

import contextlib
import gzip
import json
import re
import socket
import struct
import threading

import pytest
from server_support import Server, add_model, receive, scaled, tensor, wait_until, x_request

grpc = pytest.importorskip("grpc")

INFER = "/v2/models/m/infer"
BODY = """{
  "inputs": [
    {
      "name": "x",
      "shape": [2, 3],
      "datatype": "FP32",
      "data": [1, 2, 3, 4, 5, 6]
    }
  ]
}"""
ROWS = "[1, 2, 3, 4, 5, 6]"


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    repository = add_model(tmp_path_factory.mktemp("repository"), "m", scaled(2))
    return add_model(repository, "bytes", "echo (uint8[n, m] x) => (uint8[n, m] y) { y = Identity(x) }")


@pytest.fixture(scope="module")
def server(models):
    with Server(models, "--max-request-bytes", 100_000) as started:
        yield started


def post(body, *headers, path=INFER):
    return "\r\n".join([f"POST {path} HTTP/1.1", f"Content-Length: {len(body)}", *headers, "", ""]).encode() + body


@pytest.mark.parametrize(
    "body",
    [
        BODY,
        "\ufeff" + BODY.replace("\n", "\r\n") + "\r\n",
        BODY.encode("utf-16"),
        "// from the notebook\n" + BODY.replace(ROWS, f"/* two rows */ {ROWS} // end"),
        BODY.replace(ROWS, "[[1, 2, 3], [4, 5, 6]]"),
        BODY.replace(ROWS, "[[[1.0, 2e0, 0.3E1, 4, 5, 6]]]"),
        BODY.replace("FP32", "fp32").replace("[2, 3]", "[2.0, 3.0]"),
        json.dumps(json.loads(BODY), sort_keys=True),
        json.dumps({"id": None, "outputs": None, "more": [{"inputs": 1}], "parameters": {"a": {}}, **json.loads(BODY)}),
    ],
    ids=["plain", "windows", "utf-16", "comments", "nested", "floats", "case", "data first", "nulls and extras"],
)
def test_a_body_as_people_save_it(server, body):
    assert server.ok(INFER, body if isinstance(body, bytes) else body.encode()) == {
        "model_name": "m",
        "model_version": "1",
        "outputs": [{"name": "y", "datatype": "FP32", "shape": [2, 3], "data": [2, 4, 6, 8, 10, 12]}],
    }


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("6]", "6,]", "line 7 .*not valid JSON: unexpected ']'"),
        ('"x",', '"x"', "line 5 .*expected '}'"),
        ('"name"', "'name'", "line 4 .*not valid JSON"),
        ("6]", "1e999]", "line 7 .*overflow"),
        ("6]", "1e39]", "line 7 .*FP32, which cannot hold 1e"),
        ("6]", '"6"]', 'line 7 .*has the string "6"'),
        ("6]", "NaN]", "line 7 .*no NaN or Infinity"),
        ("6]", "-Infinity]", "line 7 .*no NaN or Infinity"),
        ("6]", "null]", "line 7 .*holds a null"),
        (", 6]", "]", r"line 8 .*has 5 values, but its shape \[2,3\] needs 6"),
        (ROWS, "[[1, 2], [3, 4], [5, 6]]", r"line 8 .*nested as \[3,2\]"),
        (ROWS, "[[1, 2], [3, 4, 5, 6]]", "line 7 .*rows of 2 and of 4"),
        (ROWS, "[" * 9000, "line 7 .*nested more than 64 deep"),
        (ROWS, "7", 'line 7 .*"data" must be an array'),
        ("[2, 3]", "[-1, 3]", 'line 5 .*"shape" must be an array of whole numbers'),
        ("[2, 3]", "[4294967296, 4294967296]", "line 8 .*too large"),
        ("FP32", "FLOAT", 'line 6 .*datatype "FLOAT" is unknown; use one of BOOL'),
        ('"datatype"', '"dtype"', 'line 8 .*no "datatype"'),
        ('"name": "x"', '"name": "x", "name": "z"', 'line 4 .*"name" is given twice'),
        ('"data"', '"values"', "has none of: data, binary data"),
        ('"inputs"', '"instances"', 'the input "x" is missing'),
        ('"inputs"', '"outputs": [{"name": "q"}], "inputs"', 'no output "q"; its outputs are y'),
        ('"inputs"', '"parameters": {"timeout": -1}, "inputs"', 'line 2 .*"timeout" must be a whole number'),
        (BODY, "[]", "line 1 .*must be a JSON object"),
        (BODY, "", "the request has no body"),
    ],
    ids=lambda value: value[:12],
)
def test_a_mistake_gets_its_line_and_cause(server, old, new, message):
    assert re.search(message, server.error(400, INFER, BODY.replace(old, new).replace("\n", "\r\n").encode()))


def test_numbers_are_never_wrapped_or_cut(server):
    for value in (256, -1, 1.5):
        body = {"inputs": [tensor("x", [[value]], "UINT8")]}
        assert f"UINT8, which cannot hold {value}" in server.error(400, "/v2/models/bytes/infer", body)
    assert server.infer("m", x_request([3e38, -3e38, 0.05])) == [float("inf"), float("-inf"), 0.1]


def test_long_json_in_and_out(models):
    values = [index % 251 for index in range(100_000)]
    with Server(models) as server:
        assert server.infer("bytes", {"inputs": [tensor("x", [values], "UINT8")]}) == values
        assert "cannot hold 256" in server.error(
            400, "/v2/models/bytes/infer", {"inputs": [tensor("x", [[*values, 256]], "UINT8")]}
        )


def test_the_binary_extension(server):
    def error(size, payload, length=None):
        head = json.dumps(
            {"inputs": [{"name": "x", "datatype": "FP32", "shape": [1, 3], "parameters": {"binary_data_size": size}}]}
        )
        return server.error(
            400, INFER, head.encode() + payload, {"Inference-Header-Content-Length": length or len(head)}
        )

    assert "but 8 bytes are left" in error(12, bytes(8))
    assert "ends with 4 bytes that no input" in error(12, bytes(16))
    assert "has 8 bytes, but FP32 of shape [1,3] needs 12" in error(8, bytes(8))
    assert "but the body has" in error(12, bytes(12), 9999)
    assert "must be a number" in error(12, bytes(12), "-1")
    assert server.ok("/v2/models/bytes/infer", b"hello", {"Inference-Header-Content-Length": 0}).endswith(b"}hello")


def test_routes(server):
    assert "nothing at /v1/models" in server.error(404, "/v1/models")
    assert "takes POST, not GET" in server.error(405, INFER)
    assert 'no version "2" loaded, only 1' in server.error(404, "/v2/models/m/versions/2/infer", x_request())
    assert "line 2 of the request" in server.error(400, "/v2/repository/index", b'{\n"ready" true}')
    assert "wrong kind" in server.error(400, "/v2/repository/index", {"ready": [1]})
    assert [each["name"] for each in server.ok("/v2/models/stats")["model_stats"]] == ["bytes", "m"]


def test_pipelining_chunks_and_continue(server):
    body = BODY.encode()
    with server.connect() as connection:
        connection.sendall(post(body, "Expect: 100-continue")[: -len(body)])
        assert connection.recv(100) == b"HTTP/1.1 100 Continue\r\n\r\n"
        chunks = b"".join(b"%x\r\n%s\r\n" % (len(part), part) for part in (body[:9], body[9:], b""))
        chunked = f"POST {INFER} HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n".encode() + chunks
        connection.sendall(body + chunked + post(b"{") + post(body, "Connection: close"))
        assert re.findall(r"HTTP/1.1 (\d+)", connection.makefile().read()) == ["200", "200", "400", "200"]


@pytest.mark.parametrize(
    ("request_bytes", "status", "message"),
    [
        (b"hello\r\n\r\n", 400, "not a valid HTTP/1.1 request"),
        (post(b"{}", "Content-Length: 3"), 400, "not a valid HTTP/1.1 request"),
        (post(b"", "X: " + "a" * 20_000), 413, "header is larger than 16384 bytes"),
        (post(bytes(100_001))[:100], 413, "--max-request-bytes"),
        (post(bytes(3_000_000)), 413, "--max-request-bytes"),
        (post(gzip.compress(bytes(50_000_000)), "Content-Encoding: gzip"), 413, "--max-request-bytes"),
        (post(gzip.compress(BODY.encode())[:-9], "Content-Encoding: gzip"), 400, "not valid gzip"),
        (post(b"{}", "Content-Encoding: br"), 501, "use gzip or deflate"),
        (b"POST /v2 HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n1;" + b"a" * 70_000, 400, "bad chunk extension"),
    ],
    ids=["text", "two lengths", "header", "declared", "sent", "inflated", "cut gzip", "brotli", "chunk header"],
)
def test_bad_http_gets_a_quick_refusal(server, request_bytes, status, message):
    with server.connect() as connection:
        connection.sendall(request_bytes)
        found, answer = receive(connection)
    assert (found, message in answer["error"]) == (status, True), answer


def test_bad_grpc(server):
    with grpc.insecure_channel(server.grpc) as channel:
        for method, message, code in [
            ("ModelInfer", b"\xff\xff", grpc.StatusCode.INVALID_ARGUMENT),
            ("ModelInfer", bytes(100_001), grpc.StatusCode.RESOURCE_EXHAUSTED),
            ("ModelMetadata", b"\x0a\x01z", grpc.StatusCode.NOT_FOUND),
            ("Other", b"", grpc.StatusCode.UNIMPLEMENTED),
        ]:
            with pytest.raises(grpc.RpcError) as raised:
                channel.unary_unary(f"/inference.GRPCInferenceService/{method}")(message)
            assert raised.value.code() == code
        wait_until(lambda: channel.unary_unary("/grpc.health.v1.Health/Check")(b"") == b"\x08\x01")


def test_a_grpc_message_of_countless_fields_is_not_parsed(models):
    with (
        Server(models) as server,
        grpc.insecure_channel(server.grpc) as channel,
        pytest.raises(grpc.RpcError, match="more than 1000000 fields"),
    ):
        channel.unary_unary("/inference.GRPCInferenceService/ModelInfer")(b"\x2a\x00" * 1_000_001)


def test_slow_and_silent_clients_are_let_go(models):
    with Server(models, "--transfer-timeout-secs", 0.5) as server, server.connect() as slow, server.connect() as silent:
        slow.sendall(post(BODY.encode())[:-5])
        released = threading.Event()
        with grpc.insecure_channel(server.grpc) as channel, pytest.raises(grpc.RpcError, match="did not arrive within"):
            channel.stream_unary("/inference.GRPCInferenceService/ModelInfer")(iter(released.wait, True))
        released.set()
        assert receive(slow) == (408, {"error": "the request did not arrive within 0.5 s"})
        assert silent.recv(1) == b""


def status_past_the_spare_connections(server):
    """None if the spare ones had timed out by then."""
    with contextlib.ExitStack() as stack, contextlib.suppress(ConnectionError):
        return receive([stack.enter_context(server.connect()) for _ in range(65)][-1])[0]


def test_too_many_connections_and_bytes(models):
    with Server(models, "--max-connections", 2, "--max-buffered-bytes", 1000) as server:
        with server.connect() as first, server.connect() as second:
            for connection in (first, second):
                connection.sendall(post(BODY.encode()))
                assert receive(connection)[0] == 200
            assert "--max-connections" in server.error(503, INFER, x_request())
            server.ok("/v2/health/live")
            wait_until(lambda: status_past_the_spare_connections(server) == 503)
            second.sendall(post(bytes(1001)))
            assert "--max-buffered-bytes" in receive(second)[1]["error"]
            first.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        wait_until(lambda: server.call(INFER, x_request())[0] == 200)
