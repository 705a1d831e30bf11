"""`keelrt inspect` on models and engine files."""

import json
from pathlib import Path

import onnx
import pytest
from cli_support import AFFINE, keelrt, refusal, save_echo, save_model
from explain_support import save_layers


def inspect(path):
    return json.loads(keelrt("inspect", path, "--json").stdout)


def test_a_model(tmp_path):
    model = save_model(tmp_path / "modèle 1.ONNX", AFFINE)
    report = inspect(model)
    assert (report["kind"], report["opset"], report["nodes"], report["weights"]) == ("ONNX model", 17, 2, 6)
    assert report["bytes"] == model.stat().st_size
    assert report["inputs"] == [{"name": name, "type": "float32", "shape": ["batch", 3]} for name in ("x", "shift")]
    assert [output["name"] for output in report["outputs"]] == ["y", "moved"]
    assert "engine" not in report
    assert "shift float32 batch x 3" in " ".join(keelrt("inspect", model).stdout.split())


def test_weights_in_constant_nodes_are_counted(tmp_path):
    graph = "g (float[3] x) => (float[3] y) { w = Constant <value = float[3] {1, 2, 3}> () y = Mul(x, w) }"
    assert inspect(save_model(tmp_path / "model.onnx", graph))["weights"] == 3


def test_external_data_is_counted_once(tmp_path):
    model = onnx.load(save_layers(path := tmp_path / "layers.onnx"))
    assert inspect(path)["data_file_bytes"] == 0
    onnx.save(model, path, save_as_external_data=True, location="weights")
    assert (inspect(path)["data_files"], inspect(path)["data_file_bytes"]) == (1, 4 * 256 * 256)
    assert ", and 262 kB of external data in 1 file" in keelrt("inspect", path).stdout
    keelrt("build", path, "--device", "cpu")
    assert inspect(path.with_suffix(".plan"))["data_files"] == 0


def test_inputs_that_repeat_are_folded(tmp_path):
    inputs = {f"l1.{layer}.{part}": ("f4", ["n", 8]) for layer in range(12) for part in ("key", "value")}
    inputs |= {"l1.5.value": ("f2", ["n", 8])} | {name: ("f4", [1]) for name in ("a0", "a1", "b07", "b08", "b09")}
    model = save_echo(tmp_path / "model.onnx", **inputs)
    lines = keelrt("inspect", model).stdout.split("Inputs\n")[1].split("\n\n")[0].splitlines()[1:]
    folded = ["l1.{0..11}.key", "l1.{0..4}.value", "l1.5.value", "l1.{6..11}.value"]
    assert [line.split()[0] for line in lines] == [*folded, "a0", "a1", "b07", "b08", "b09"]
    assert len(inspect(model)["inputs"]) == len(inputs)


def test_metadata(tmp_path):
    model = onnx.load(save_model(path := tmp_path / "model.onnx", AFFINE))
    onnx.helper.set_model_props(model, properties := {"task": "detect", "names": "\x1b[J" + "cat, " * 500})
    onnx.save(model, path)
    assert inspect(path)["metadata"] == properties
    text = keelrt("inspect", path).stdout
    assert "task detect" in " ".join(text.split()) and "\x1b" not in text and len(text) < 1000


def test_a_model_that_cannot_run_and_its_nested_graphs(tmp_path):
    graph = """g (bool go, float[?] x, seq(float[2]) list) => (float[?] y) {
        a = Relu(x)
        y = If(go) <then_branch = t () => (float[?] b) { b = Relu(a) },
                    else_branch = e () => (float[?] c) { c = acme.Magic(a) }>
    }"""
    model = save_model(tmp_path / "model.onnx", graph)
    report = inspect(model)
    assert [tuple(operator.values()) for operator in report["operators"]] == [
        ("Relu", 2, True),
        ("If", 1, True),
        ("acme.Magic", 1, False),
    ]
    assert [(value["type"], value["shape"]) for value in report["inputs"]] == [
        ("bool", []),
        ("float32", [None]),
        ("seq(tensor(float))", None),
    ]
    assert "acme.Magic 1 not supported" in " ".join(keelrt("inspect", model).stdout.split())


def test_an_engine_file_tells_its_tuning(tmp_path):
    weights = ", ".join(["1"] * 64 * 64)
    graph = f"g (float[n, 64] x) => (float[n, 64] y) <float[64, 64] w = {{{weights}}}> {{ [mm] y = MatMul(x, w) }}"
    engine = tmp_path / "model.plan"
    shapes = ["--min-shapes", "x:1x64", "--opt-shapes", "x:32x64", "--max-shapes", "x:64x64"]
    options = ["--device", "cpu", "--level", 1, "--workspace", "1M", "--node-precision", "mm:fp32", "-o", engine]
    keelrt("build", save_model(tmp_path / "model.onnx", graph), *shapes, *options)
    report = inspect(engine)
    assert (report["kind"], report["operators"][0]["name"]) == ("engine file", "MatMul")
    built = report["engine"]
    assert (built["level"], built["precision"], built["workspace_limit"]) == (1, "fp32", 1 << 20)
    assert built["shapes"] == [{"profile": 0, "input": "x", "min": [1, 64], "opt": [32, 64], "max": [64, 64]}]
    assert built["node_precisions"] == [{"nodes": "mm", "precision": "fp32"}]
    assert "1 x 64 32 x 64 64 x 64" in " ".join(keelrt("inspect", engine).stdout.split())


def test_the_records_of_an_old_engine_file():
    (tuning,) = inspect(Path(__file__).parent / "fixtures/format1.plan")["engine"]["tuning"]
    assert tuning["records"] > 0
    assert tuning["device"]


def test_names_cannot_drive_the_terminal(tmp_path):
    model = save_model(tmp_path / "model.onnx", AFFINE)
    model.write_bytes(model.read_bytes().replace(b"shift", b'\x1b[J"\xff'))
    assert "\x1b" not in keelrt("inspect", model).stdout
    assert inspect(model)["inputs"][1]["name"] == '\x1b[J"\ufffd'


@pytest.mark.parametrize(
    ("contents", "said"),
    [
        (b"", "empty"),
        (b"just words\n", "Nor is it a library"),
        (b"\x7fELF\x02\x01", "truncated"),
        (b"!<thin>\n", "thin"),
    ],
)
def test_other_files(tmp_path, contents, said):
    (tmp_path / "file").write_bytes(contents)
    assert said in refusal("inspect", tmp_path / "file").removeprefix(str(tmp_path))


def test_mistakes(tmp_path):
    assert "No such file" in refusal("inspect", tmp_path / "absent")
    assert "directory" in refusal("inspect", tmp_path)
    assert "holds no GPU code" in refusal("inspect", save_model(tmp_path / "model.onnx", AFFINE), "--on", "a30")
