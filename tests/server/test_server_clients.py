"""NVIDIA's tritonclient against the server, over HTTP and gRPC."""

import queue
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import networks
import numpy as np
import onnxruntime
import pytest
from server_support import LOOKUP, Server, add_model, scaled
from triton_clients import Client, triton

TYPES = {
    "bool": bool, "uint8": np.uint8, "uint16": np.uint16, "uint32": np.uint32, "uint64": np.uint64, "int8": np.int8,
    "int16": np.int16, "int32": np.int32, "int64": np.int64, "float16": np.float16, "float": np.float32,
    "double": np.float64, "string": object,
}  # fmt: skip
X = np.array([[1, 3, 2], [6, 5, 4]], np.float32)


def extremes(dtype):
    if dtype is object:
        return np.array([[b"", 'é"\n'.encode()], [b"a" * 300, b"b"]], object)
    if dtype is bool:
        return np.array([[True, False], [False, True]])
    limits = np.finfo(dtype) if np.issubdtype(dtype, np.floating) else np.iinfo(dtype)
    return np.array([[limits.min, limits.max], [0, 1]], dtype)


@pytest.fixture(scope="module")
def server(device_name, tmp_path_factory):
    repository = tmp_path_factory.mktemp("repository")
    for version in (1, 2, 3):
        config = (
            'version_policy { latest { num_versions: 2 } } output { name: "y" dims: 3 label_filename: "labels.txt" }'
        )
        add_model(repository, "scaled", scaled(version), config, version)
    (repository / "scaled/labels.txt").write_bytes(b"\xef\xbb\xbfcat\r\ndog\r\nbird\r\n")
    add_model(repository, "lookup", LOOKUP)
    add_model(repository, "classifier", networks.classifier(), "max_batch_size: 8 instance_group { count: 2 }")
    for name in TYPES:
        add_model(repository, name, f"echo ({name}[n, 2] x) => ({name}[n, 2] y) {{ y = Identity(x) }}")
    add_model(repository, "found", "found (float[n] x) => (int64[1, m] y) { y = NonZero(x) }")
    add_model(repository, "places", "places (float[n, 3] x) => (int64[m, 2] y) { at = NonZero(x) y = Transpose(at) }")
    with Server(
        "--model-repository", repository, "--model-control-mode", "explicit", "--load-model", "*", device=device_name
    ) as started:
        started.repository = repository
        yield started


@pytest.fixture
def client(protocol, server):
    with Client(protocol, server) as connected:
        yield connected


def test_health_and_metadata(client):
    assert client.raw.is_server_live() and client.raw.is_server_ready()
    assert [client.raw.is_model_ready("scaled", version) for version in ("", "1", "2", "3")] == [
        True,
        False,
        True,
        True,
    ]
    assert not client.raw.is_model_ready("absent")
    assert {"statistics", "binary_tensor_data"} <= set(client.ask("get_server_metadata")["extensions"])
    metadata = client.ask("get_model_metadata", "scaled")
    assert metadata["versions"] == ["2", "3"]
    (x,) = metadata["inputs"]
    assert (x["name"], x["datatype"], list(map(int, x["shape"]))) == ("x", "FP32", [-1, 3])
    config = client.ask("get_model_config", "lookup")
    config = config.get("config", config)
    assert (config["max_batch_size"], config["input"][0]["data_type"]) == (4, "TYPE_INT64")
    assert "dynamic_batching" in config and "sequence_batching" not in config


@pytest.mark.parametrize(("version", "factor"), [("", 3), ("2", 2)])
def test_inference_by_version(client, version, factor):
    result = client.raw.infer("scaled", client.inputs(x=X), model_version=version, request_id='a "b"')
    np.testing.assert_array_equal(result.as_numpy("y"), X * factor, strict=True)
    response = result.get_response(as_json=True) if client.protocol == "grpc" else result.get_response()
    assert (response["id"], response["model_version"]) == ('a "b"', str(factor))


@pytest.mark.parametrize("name", TYPES)
def test_every_datatype(client, name):
    x = extremes(TYPES[name])
    np.testing.assert_array_equal(client.raw.infer(name, client.inputs(x=x)).as_numpy("y"), x, strict=True)
    if client.protocol == "http" and name != "float16":  # the client has no JSON for it
        (given,) = client.inputs(x=x)
        given.set_data_from_numpy(x, binary_data=False)
        found = client.raw.infer(name, [given], outputs=[client.module.InferRequestedOutput("y", False)]).as_numpy("y")
        assert found.tolist() == (np.vectorize(bytes.decode)(x) if name == "string" else x).tolist()


def test_chosen_outputs(client):
    ids = np.array([[3, 0, 1]])
    result = client.raw.infer("lookup", client.inputs(ids=ids), outputs=[client.module.InferRequestedOutput("doubled")])
    assert result.as_numpy("doubled").tolist() == [[6, 0, 2]]
    assert result.as_numpy("found") is None


def test_outputs_whose_size_the_data_decides(client):
    for size in (3, 5000, 1):
        x = np.arange(size, dtype=np.float32)
        assert client.raw.infer("found", client.inputs(x=x)).as_numpy("y").tolist() == [list(range(1, size))]
    assert client.raw.infer("places", client.inputs(x=X // 5)).as_numpy("y").tolist() == [[1, 0], [1, 1]]


def test_classification(client):
    wanted = client.module.InferRequestedOutput("y", class_count=2)
    assert client.raw.infer("scaled", client.inputs(x=X), outputs=[wanted]).as_numpy("y").tolist() == [
        [b"9.000000:1:dog", b"6.000000:2:bird"],
        [b"18.000000:0:cat", b"15.000000:1:dog"],
    ]


@pytest.mark.parametrize("algorithm", ["gzip", "deflate"])
def test_compression(client, algorithm):
    names = (
        ["compression_algorithm"]
        if client.protocol == "grpc"
        else ["request_compression_algorithm", "response_compression_algorithm"]
    )
    result = client.raw.infer("scaled", client.inputs(x=X), **dict.fromkeys(names, algorithm))
    np.testing.assert_array_equal(result.as_numpy("y"), X * 3)


def test_a_network_under_concurrent_clients(protocol, server):
    session = onnxruntime.InferenceSession(server.repository / "classifier/1/model.onnx")
    (name,), output = [each.name for each in session.get_inputs()], session.get_outputs()[0].name

    def errors(seed):
        random = np.random.default_rng(seed)
        with Client(protocol, server) as client:
            for _ in range(4):
                feed = {name: random.standard_normal((random.integers(1, 4), 3, 64, 64), np.float32)}
                (expected,) = session.run([output], feed)
                found = client.raw.infer("classifier", client.inputs(**feed)).as_numpy(output)
                yield np.linalg.norm(found - expected) / np.linalg.norm(expected)

    with ThreadPoolExecutor(6) as pool:
        assert max(pool.map(lambda seed: max(errors(seed)), range(6))) < 2e-4


def test_errors_name_their_cause(client):
    for model, arrays, message in [
        ("absent", {"x": X}, 'no model "absent" is loaded'),
        ("scaled", {"z": X}, 'no input "z"; its inputs are x'),
        ("scaled", {"x": X.astype(np.float64)}, "is FP64, but the model takes FP32"),
        ("scaled", {"x": X.T.copy()}, r"has the shape \[3,2\], but the model takes \[-1,3\]"),
        ("lookup", {"ids": np.array([[4]])}, "Gather"),
    ]:
        with pytest.raises(client.Error, match=message):
            client.raw.infer(model, client.inputs(**arrays))
    with pytest.raises(client.Error, match="does not offer TraceSetting"):
        client.raw.get_trace_settings()


def test_statistics_and_model_control(client):
    client.raw.unload_model("lookup")
    assert not client.raw.is_model_ready("lookup")
    index = client.ask("get_model_repository_index")
    rows = index["models"] if client.protocol == "grpc" else index
    assert {"name": "lookup", "state": "UNAVAILABLE", "reason": "unloaded"} in rows
    assert {"name": "scaled", "version": "3", "state": "READY"} in rows
    client.raw.load_model("lookup")
    for count in (1, 3):
        client.raw.infer("lookup", client.inputs(ids=np.zeros((count, 2), np.int64)))
    with pytest.raises(client.Error):
        client.raw.infer("lookup", client.inputs(ids=np.array([[9]])))
    (found,) = client.ask("get_inference_statistics", "lookup")["model_stats"]
    assert (int(found["inference_count"]), int(found["execution_count"])) == (4, 2)
    counts = {name: int(each.get("count", 0)) for name, each in found["inference_stats"].items()}
    timed = dict.fromkeys(["success", "queue", "compute_input", "compute_infer", "compute_output"], 2)
    assert counts == {**timed, "fail": 1, "cache_hit": 0, "cache_miss": 0}
    assert [int(each["batch_size"]) for each in found["batch_stats"]] == [1, 3]


def test_no_model_is_accepted_over_the_network(client, server):
    files = {"file:1/model.onnx": (server.repository / "lookup/1/model.onnx").read_bytes()}
    for options in ({"config": "{}"}, {"config": "{}", "files": files}):
        with pytest.raises(client.Error, match="no model or config is accepted over the network"):
            client.raw.load_model("lookup", **options)


def test_a_stream_answers_in_order_and_outlives_an_error(server):
    answers = queue.Queue()
    with Client("grpc", server) as client:
        client.raw.start_stream(lambda result, error: answers.put(error or result.as_numpy("doubled").item()))
        for index in range(600):
            client.raw.async_stream_infer("lookup", client.inputs(ids=np.array([[index % 5]])))
        found = [answers.get(timeout=60) for _ in range(600)]
        client.raw.stop_stream()
    assert ["error" if isinstance(each, Exception) else each for each in found] == [0, 2, 4, 6, "error"] * 120


def test_typed_contents(server):
    messages = triton("grpc").service_pb2
    with Client("grpc", server) as client:
        request = messages.ModelInferRequest(model_name="int8")
        request.inputs.add(name="x", datatype="INT8", shape=[1, 2]).contents.int_contents.extend([-128, 127])
        assert client.raw._client_stub.ModelInfer(request).raw_output_contents == [b"\x80\x7f"]
        request.inputs[0].contents.int_contents[1] = 128
        with pytest.raises(Exception, match="INT8, which cannot hold 128"):
            client.raw._client_stub.ModelInfer(request)


@pytest.mark.skipif(not shutil.which("protoc"), reason="needs the toolchain")
def test_every_field_has_tritons_number_and_type(tmp_path):
    from google.protobuf import descriptor_pb2, descriptor_pool

    source = Path(__file__).parents[2] / "src/tools/kserve"
    flags = [f"--proto_path={source}", "--include_imports", f"--descriptor_set_out={tmp_path / 'set'}"]
    subprocess.run(["protoc", *flags, source / "protocol/grpc_service.proto"], check=True)
    pool = descriptor_pool.DescriptorPool()
    files = descriptor_pb2.FileDescriptorSet.FromString((tmp_path / "set").read_bytes()).file
    for file in files:
        pool.Add(file)

    def form(field):
        is_choice = bool(field.containing_oneof) and not field.containing_oneof.name.startswith("_")  # not `optional`
        kind = field.message_type or field.enum_type
        values = field.enum_type and {value.name: value.number for value in field.enum_type.values}
        return (
            field.number,
            field.type,
            field.is_repeated,
            is_choice,
            kind and kind.full_name,
            values,
        )

    theirs = triton("grpc").service_pb2.DESCRIPTOR.pool
    ours = [message for file in files for message in pool.FindFileByName(file.name).message_types_by_name.values()]
    extra = []
    for message in ours:
        ours += [nested for nested in message.nested_types if nested.name != "BatchCloseReasonsEntry"]
        expected = {field.name: form(field) for field in theirs.FindMessageTypeByName(message.full_name).fields}
        found = {field.name: form(field) for field in message.fields}
        assert found.items() >= expected.items(), message.full_name
        extra += found.keys() - expected.keys()
    assert len(ours) > 100
    assert set(extra) <= {"batch_close_reasons", "max_inflight_requests"}  # the second is newer than this client
