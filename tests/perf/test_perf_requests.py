"""What the requests of `keelrt perf` hold."""

import base64
import json
import struct

import numpy as np
import pytest


def tensor(name, datatype, *shape):
    return {"name": name, "datatype": datatype, "shape": list(shape)}


def test_shapes_batches_and_made_up_values(stand_in):
    stand_in.inputs = [tensor("a:0", "FP32", -1, -1, 3), tensor("ids", "INT64", -1, 4), tensor("text", "BYTES", -1, 1)]
    flags = ["--request-count", 1, "-b", 2, "--shape", "a:0:5,3", "--string-length", 3]
    stand_in.perf(*flags, "-H", "Authorization: Bearer abc")
    stand_in.perf(*flags, "-z")
    (request, data, headers), (_, zeros, _) = stand_in.requests
    assert [(each["shape"], each["parameters"]["binary_data_size"]) for each in request["inputs"]] == [
        ([2, 5, 3], 120),
        ([2, 4], 64),
        ([2, 1], 14),
    ]
    assert request["parameters"] == {"binary_data_output": True} and headers["Authorization"] == "Bearer abc"
    floats, ids = np.frombuffer(data[:120], np.float32), np.frombuffer(data[120:184], np.int64)
    assert len(set(floats)) == 30 and abs(floats).max() < 6 and ids.min() >= 0 and 0 < ids.max() < 100
    assert zeros == bytes(184) + 2 * (struct.pack("<I", 3) + b"000")


def test_a_server_without_tritons_extensions(stand_in):
    stand_in.extensions = []
    text = stand_in.perf("--request-count", 1, "--shape", "x:3,2", "-z").stdout
    assert stand_in.requests[0][:2] == ({"inputs": [tensor("x", "INT32", 3, 2) | {"data": [0] * 6}]}, b"")
    assert "Using JSON inputs and JSON outputs" in text and "Server:" not in text


@pytest.mark.parametrize("saved", [lambda text: text, lambda text: "\ufeff// mine\r\n" + text.replace("\n", "\r\n")])
def test_steps_from_a_file_go_round(stand_in, tmp_path, saved):
    encoded = base64.b64encode(np.int32([5, 6]).tobytes()).decode()
    steps = [{"x": [1, 2]}, {"x": {"content": [[3], [-4.0]], "shape": [2]}}, {"x": {"b64": encoded}}]
    (tmp_path / "données.json").write_text(saved(json.dumps({"data": steps}, indent=1)))
    stand_in.perf(
        "--request-count", 3, "-b", 2, "--input-data", tmp_path / "données.json", "--input-tensor-format", "json"
    )
    assert [each[0]["inputs"][0]["data"] for each in stand_in.requests] == [[1, 2, 3, -4], [5, 6, 1, 2], [1, 2, 3, -4]]


def test_a_folder_of_raw_files(stand_in, tmp_path):
    stand_in.inputs.append(tensor("text", "BYTES", -1, 2))
    np.int32([7, 8]).tofile(tmp_path / "x")
    (tmp_path / "text").write_bytes(b"\xef\xbb\xbfone\r\ntwo\r\n")
    stand_in.perf("--request-count", 1, "--input-data", tmp_path, "--input-tensor-format", "json")
    assert [each["data"] for each in stand_in.requests[0][0]["inputs"]] == [[7, 8], ["one", "two"]]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"data": [\n{"x": [1, 2}]}', "line 2: this is not valid JSON"),
        ("[1, 2]", "it must hold steps"),
        ('{"data": [{"x": [1, 2]}, {"x": [1]}]}', 'step 2: the input "x" has 1 values, but its shape [2] takes 2'),
        ('{"data": [{"x": [1, 2.5]}]}', "INT32, which cannot hold 2.5"),
        ('{"data": [{"x": [1, "2"]}]}', 'cannot hold "2"'),
        ('{"data": [{"y": [1, 2]}]}', 'no input "y"'),
        ('{"data": [{}]}', 'lacks the input "x"'),
        ("[" * 100_000, "nested more than"),
    ],
    ids=range(8),
)
def test_bad_files(stand_in, tmp_path, text, message):
    (tmp_path / "data.json").write_text(text)
    assert message in stand_in.refusal("--input-data", tmp_path / "data.json")


def test_flags_that_do_not_fit_the_model(stand_in):
    assert "the model takes [2] for each item" in stand_in.refusal("--shape", "x:1,2")
    assert "no such input" in stand_in.refusal("--shape", "y:2")
    stand_in.inputs = [tensor("x", "FP16", -1, -1)]
    assert 'the input "x" has the open shape [-1]' in stand_in.refusal()
    assert "-b 1000000000: out of host memory" in stand_in.refusal("-b", 10**9, "--shape", "x:100000")
    assert "JSON cannot carry" in stand_in.refusal("--shape", "x:1", "--input-tensor-format", "json")


def test_usual_shapes_are_offered_for_open_ones(stand_in):
    stand_in.inputs = [tensor("input_ids", "INT64", -1, -1), tensor("images", "FP32", -1, 3, -1, -1)]
    assert stand_in.refusal().endswith("as in --shape input_ids:128 --shape images:3,640,640\n")
