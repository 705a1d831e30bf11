"""A request gets the answer that it would get alone. A run is held while others queue, so that they meet."""

import http.client
import json

import networks
import numpy as np
import pytest
from batched_graphs import BatchedGraph, model_of, rows_of, with_hostile_values
from checking import assert_close
from graphs import Graph, codes, normal
from server_support import LOOKUP, PATIENCE, Server, add_model, scaled, tensor, wait_until, x_request
from triton_clients import Client

DATATYPES = {"FP32": np.float32, "INT32": np.int32, "INT64": np.int64}
ASKS_FOR_BATCHES = "max_batch_size: 8 dynamic_batching {}"


def send(server, model, feed):
    """As binary data, which can hold NaN."""
    inputs = [
        {
            "name": name,
            "datatype": next(key for key, dtype in DATATYPES.items() if dtype == value.dtype),
            "shape": value.shape,
            "parameters": {"binary_data_size": value.nbytes},
        }
        for name, value in feed.items()
    ]
    head = json.dumps({"inputs": inputs}).encode()
    connection = http.client.HTTPConnection(server.http, timeout=PATIENCE)
    body = head + b"".join(value.tobytes() for value in feed.values())
    connection.request("POST", f"/v2/models/{model}/infer", body, {"Inference-Header-Content-Length": len(head)})
    return connection


def answer_of(connection):
    """The outputs, or the status of a failure."""
    response = connection.getresponse()
    answer = json.loads(response.read())
    connection.close()
    if response.status != 200:
        return response.status
    return [np.array(each["data"], DATATYPES[each["datatype"]]).reshape(each["shape"]) for each in answer["outputs"]]


def check_together(server, model, feeds):
    """Sends the feeds one by one and then twice at once, and returns whether any shared a run."""
    alone = [answer_of(send(server, model, feed)) for feed in feeds]
    before = server.statistics(model)
    with server.busy(model, feeds[0], send) as first:
        waiting = [send(server, model, feed) for feed in 2 * feeds]
        wait_until(lambda: server.waiting() >= len(waiting) - 4)  # a GPU's second lane takes a batch
    answer_of(first)
    for index, (connection, wanted) in enumerate(zip(waiting, 2 * alone, strict=True)):
        assert_same(answer_of(connection), wanted, f"request {index} to {model}")
    after = server.statistics(model)
    answers = after["inference_stats"]["success"]["count"] - before["inference_stats"]["success"]["count"]
    return after["execution_count"] - before["execution_count"] < answers


def assert_same(got, wanted, what):
    if isinstance(wanted, int) or isinstance(got, int):
        assert got == wanted, what
    else:
        assert_close(got, wanted, floor=0.5, what=what)


def test_random_graphs_with_hostile_neighbours(tmp_path, device_name):
    graphs = {f"graph{seed}": BatchedGraph(seed) for seed in range(1000, 1040)}
    for index, (name, graph) in enumerate(graphs.items()):
        add_model(tmp_path / "models", name, graph.model, "dynamic_batching {}" if index % 2 else None)
    random, merged = np.random.default_rng(0), 0
    with Server(tmp_path / "models", switches=tmp_path, device=device_name) as server:
        for name, graph in graphs.items():
            ranks = {each["name"]: len(each["shape"]) for each in server.ok(f"/v2/models/{name}")["inputs"]}
            feeds = [*rows_of(graph.feeds[1]), *rows_of(graph.feeds[2]), graph.feeds[2]]
            feeds[2::3] = [with_hostile_values(feed, random) for feed in feeds[2::3]]
            # With a batch axis, a vector is served as a column.
            feeds = [
                {key: np.c_[value] if value.ndim < ranks[key] else value for key, value in feed.items()}
                for feed in feeds
            ]
            merged += check_together(server, name, feeds)
        assert merged >= 0.4 * len(graphs)
        assert server.log.count("requests are not merged, since node") >= 5


@pytest.mark.parametrize(
    ("model", "feed"),
    [
        (networks.classifier, networks.images((5, 16, 16))),
        (networks.segmenter, networks.images((5, 8, 8))),
        (networks.Encoder("sdpa").model, networks.sentences((5, 6))),
    ],
    ids=["classifier", "segmenter", "encoder"],
)
def test_usual_networks_are_merged(tmp_path, device_name, model, feed):
    with Server(add_model(tmp_path / "models", "m", model()), switches=tmp_path, device=device_name) as server:
        feeds = rows_of(feed[0])
        feeds[2] = with_hostile_values(feeds[2], np.random.default_rng(0))
        feeds[3] = feeds[3] | ({"input_ids": feeds[3]["input_ids"] + 1000} if "input_ids" in feeds[3] else {})
        assert check_together(server, "m", feeds)
        assert "and dynamic batching" in server.log


@pytest.mark.parametrize("config", [None, ASKS_FOR_BATCHES])
def test_a_detector_gives_no_one_another_clients_rows(tmp_path, config):
    """Together these find as many entries as they have rows."""
    body = "all = Reshape(x, last) keep = Greater(all, half) y = Compress(all, keep)"
    repository = add_model(tmp_path / "models", "m", model_of("(float[n, 2] x) => (float[found] y)", body), config)
    with Server(repository, switches=tmp_path) as server:
        feeds = [{"x": np.float32([row])} for row in ([1, 1], [-1, -1], [3, -1], [4, -1])]
        assert not check_together(server, "m", feeds)
        assert server.infer("m", x_request([5, -1], [6, 7])) == [5, 6, 7]
        assert "(Compress) makes a size or a branch depend on the values" in server.log


@pytest.mark.parametrize("config", [None, ASKS_FOR_BATCHES])
def test_a_neighbour_does_not_change_the_scale_of_dynamic_quantisation(tmp_path, config):
    g = Graph()
    x, scale, zero_point = g.DynamicQuantizeLinear(g.input("x", ("n", 32)), outputs=3)
    model = g.model(g.Mul(g.Cast(g.MatMulInteger(x, codes(np.int8, 32, 4), zero_point), to=1), scale))
    with Server(add_model(tmp_path / "models", "m", model, config), switches=tmp_path) as server:
        assert not check_together(server, "m", [{"x": normal(1, 32) * np.float32(k)} for k in (1, 255, 1, np.nan)])
        assert "(DynamicQuantizeLinear) reduces across the batch" in server.log


def test_a_size_that_changes_the_model_is_not_merged(tmp_path):
    body = """c = Shape<start = 1>(x) k = Equal(c, second)
        s = If(k) <then_branch = a () => (float[n] t) { t = Squeeze(x, second) },
                   else_branch = b () => (float[n, m] e) { e = Identity(x) }>
        p = Softmax(s) shape = Shape(x) y = Reshape(p, shape)"""
    repository = add_model(tmp_path / "models", "m", model_of("(float[n, m] x) => (float[n, m] y)", body))
    with Server(repository, switches=tmp_path) as server:
        merged = [check_together(server, "m", rows_of({"x": normal(4, size)})) for size in (3, 1, 2)]
        assert merged == [True, False, True]


def test_without_a_config_any_batch_is_served(tmp_path, device_name):
    add_model(tmp_path / "models", "apart", scaled(2))
    add_model(tmp_path / "models", "mixed", model_of("(float[n, 3] x) => (float[n, 3] y)", "y = CumSum(x, zero)"))
    add_model(
        tmp_path / "models", "pair", model_of("(float[n, 3] x, float[m, 3] k) => (float[r, 3] y)", "y = Add(x, k)")
    )
    add_model(tmp_path / "models", "bounded", LOOKUP, "max_batch_size: 2")
    with Server(tmp_path / "models", switches=tmp_path, device=device_name) as server:
        assert server.infer("apart", x_request(*[[1, 2, 3]] * 100)) == [2, 4, 6] * 100
        assert server.infer("mixed", x_request(*[[1, 0, 0]] * 8))[::3] == list(range(1, 9))
        assert check_together(server, "apart", [{"x": normal(rows, 3)} for rows in (1, 9, 1, 0, 2, 4, 1, 1)])
        check_together(
            server, "pair", [{"x": normal(n, 3), "k": normal(m, 3)} for n, m in ((2, 1), (1, 2), (1, 1), (2, 3))]
        )
        too_many = {"inputs": [tensor("ids", [[0]] * 3, "INT64")]}
        assert "must be from 1 to 2" in server.error(400, "/v2/models/bounded/infer", too_many)


@pytest.mark.parametrize(
    ("key", "labels", "best"),
    [("int64", "classlabels_int64s = [7, 3, 5]", "3"), ("string", 'classlabels_strings = ["z", "é", "a"]', "é")],
)
def test_the_probabilities_of_a_zipmap_are_served(tmp_path, device_name, key, labels, best):
    signature = f"(float[n, 3] x) => (int64[n] label, seq(map({key}, float[])) probabilities)"
    body = f"label = ArgMax<axis = 1, keepdims = 0>(x) probabilities = ai.onnx.ml.ZipMap<{labels}>(x)"
    repository = add_model(tmp_path / "models", "m", model_of(signature, body))
    with Server(repository, switches=tmp_path, device=device_name) as server:
        assert server.ok("/v2/models/m")["outputs"][1] == {
            "name": "probabilities",
            "datatype": "FP32",
            "shape": [-1, -1],
        }
        x = normal(5, 3)
        np.testing.assert_array_equal(answer_of(send(server, "m", {"x": x}))[1], x)
        assert check_together(server, "m", rows_of({"x": x}))
        for protocol in ("http", "grpc"):
            with Client(protocol, server) as client:
                np.testing.assert_array_equal(client.raw.infer("m", client.inputs(x=x)).as_numpy("probabilities"), x)
        top = x_request([0.25, 0.5, 0.25]) | {
            "outputs": [{"name": "probabilities", "parameters": {"classification": 1}}]
        }
        assert server.infer("m", top) == [f"0.500000:1:{best}"]
