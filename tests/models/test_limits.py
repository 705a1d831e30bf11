"""Models past each stated limit are refused by name, in a process that may use only 2 GB.

`pytest -s` prints how long each refusal took.
"""

import os
import subprocess
import sys

import numpy as np
import pytest
from graphs import Graph, value_info
from onnx import TensorProto, helper

import keelrt

CAPPED = """
import resource, sys, time
import numpy as np, keelrt
resource.setrlimit(resource.RLIMIT_AS, (2 * 10**9, 2 * 10**9))
start = time.process_time()
try:
    session = keelrt.InferenceSession(sys.argv[1], keelrt.SessionOptions(device="cpu", intra_op_num_threads=1))
    session.run(None, {"x": np.ones(1, np.float32)})
except keelrt.Error as error:
    print(f"{time.process_time() - start:.3f} s: {type(error).__name__}: {error}")
"""


def serialised(nodes, initializers=(), functions=()):
    graph = helper.make_graph(nodes, "g", [value_info("x", [1])], [value_info("y", None)], initializers)
    opsets = [helper.make_opsetid("", 17), helper.make_opsetid("own", 1)]
    return helper.make_model(graph, opset_imports=opsets, functions=functions).SerializeToString()


def field(number, payload):
    """Protobuf's own writer refuses deep nesting, and is slow for millions of nodes."""
    length, size = bytearray(), len(payload)
    while size >= 128:
        length.append(size & 127 | 128)
        size >>= 7
    return bytes([number << 3 | 2, *length, size]) + payload


def around(graph):
    return b"\x08\x08" + field(7, graph) + field(8, b"\x10\x11")


def nested_graphs(_folder):
    graph = b""
    for _ in range(5000):
        graph = field(1, field(4, b"If") + field(5, field(1, b"then_branch") + field(6, graph)))
    return around(graph)


def calls(levels, width):
    def body(level):
        op, domain = (f"f{level - 1}", "own") if level else ("Sin", "")
        names = ["x", *(f"t{i}" for i in range(width - 1)), "y"]
        return [helper.make_node(op, [names[i]], [names[i + 1]], domain=domain) for i in range(width)]

    opsets = [helper.make_opsetid("", 17)]
    functions = [helper.make_function("own", f"f{i}", ["x"], ["y"], body(i), opsets) for i in range(levels)]
    return serialised(body(levels), functions=functions)


def nested_loops(_folder):
    """Each loop's value grows, so each body is lowered twice for every time that the one around it is."""
    nodes = [helper.make_node("Identity", ["v30"], ["w30"])]
    for level in range(30, 0, -1):
        inputs = [value_info(f"i{level}", [], np.int64), value_info(f"c{level}", [], bool)]
        grow = helper.make_node("Concat", [f"w{level}", "x"], [f"g{level}"], axis=0)
        state, grown = value_info(f"v{level}", None), value_info(f"g{level}", None)
        body = helper.make_graph([*nodes, grow], "body", [*inputs, state], [inputs[1], grown])
        nodes = [helper.make_node("Loop", ["n", "", "x"], [f"w{level - 1}" if level > 1 else "y"], body=body)]
    return serialised(nodes, [helper.make_tensor("n", TensorProto.INT64, [], [2])])


def built(write):
    def make(_folder):
        g = Graph()
        return serialised([*finish(g, write(g, "x"))], g.initializers)

    def finish(g, result):
        return [*g.nodes, helper.make_node("Identity", [result], ["y"])]

    return make


def ramp(g, count, start=0):
    return g.Sin(g.Cast(g.Range(start, start + count, 1), to=TensorProto.FLOAT))


def growing_rank(g, x):
    for _ in range(20_000):
        x = g.Unsqueeze(x, [0])
    return g.ReduceSum(x, keepdims=0)


def square(g, x):
    column = g.Expand(x, [100_000, 1])
    return g.MatMul(g.MatMul(column, g.Transpose(column)), column)


def large_weights(folder, count):
    with open(folder / "weights", "wb") as file:
        file.truncate(4 * count)
    table = TensorProto(name="w", data_type=TensorProto.FLOAT, dims=[count], data_location=TensorProto.EXTERNAL)
    table.external_data.add(key="location", value="weights")
    return serialised([helper.make_node("Add", ["x", "w"], ["y"])], [table])


CASES = {
    "nested graphs": (nested_graphs, "Unsupported", "nested more than 32 deep"),
    "nested calls": (lambda _: calls(5000, 1), "Unsupported", "nested more than 64 deep"),
    "nested loops": (nested_loops, "Unsupported", "loops are nested so deeply"),
    "nodes": (lambda _: around(field(1, field(4, b"Sin")) * 20_000_000), "Unsupported", "more than 2000000 nodes"),
    "nodes by calls": (lambda _: calls(40, 2), "Unsupported", "more than 2000000 nodes"),
    "rank by steps": (built(growing_rank), "Unsupported", "65 axes"),
    "rank at once": (built(lambda g, x: g.Reshape(x, np.ones(1_000_000, np.int64))), "Unsupported", "1000000 sizes"),
    "one constant": (built(lambda g, x: g.Add(x, ramp(g, 10**12))), "Unsupported", "3.6 TiB of constants"),
    "a constant on the way": (
        built(lambda g, x: g.Add(x, g.Slice(g.Cos(g.Gather(ramp(g, 10**11), np.arange(9000))), [0], [1]))),
        "Unsupported",
        "of constants",
    ),
    "many constants": (
        built(lambda g, x: g.Sum(x, *(g.Add(x, ramp(g, 2**24, start)) for start in range(500)))),
        "Unsupported",
        "31.2 GiB of constants",
    ),
    "weights to map": (lambda folder: large_weights(folder, 750_000_000), "OutOfMemory", "2.8 GiB more were needed"),
    "weights to hold": (lambda folder: large_weights(folder, 300_000_000), "OutOfMemory", "1.1 GiB more were needed"),
    "working memory": (built(square), "OutOfMemory", "37.3 GiB more were needed"),
}


@pytest.mark.parametrize("name", CASES)
def test_a_model_past_a_limit_is_refused(name, tmp_path, build_dir):
    make, kind, cause = CASES[name]
    path = tmp_path / "model.onnx"
    path.write_bytes(make(tmp_path))
    environment = os.environ | {"PYTHONPATH": str(build_dir / "python"), "OPENBLAS_NUM_THREADS": "1"}
    answer = subprocess.check_output([sys.executable, "-c", CAPPED, path], env=environment, text=True, timeout=60)
    print(f"{name}: {answer}", end="")
    assert f": {kind}: " in answer
    assert cause in answer


def test_an_engine_works_after_a_run_that_did_not_fit(device):
    """800 tensors of 6.4 GB, each small enough for a GPU to index, are alive at once."""
    g = Graph()
    x = g.input("x", ["n", 1])
    squares = [g.Softmax(g.MatMul(g.Add(x, float(shift)), g.Transpose(x))) for shift in range(800)]
    y = x
    for each in squares:
        y = g.Tanh(g.MatMul(each, y))
    session = device.load(g.model(y))
    small = {"x": np.full((3, 1), 0.25, np.float32)}
    before = session.run(None, small)[0]
    with pytest.raises(keelrt.OutOfMemory, match=r"4\.7 TiB more"):
        session.run(None, {"x": np.ones((40_000, 1), np.float32)})
    np.testing.assert_array_equal(session.run(None, small)[0], before)
