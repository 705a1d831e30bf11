"""Each port gives the known answers and those of Linux on x86-64."""

import json
import os
from pathlib import Path

import networks
import node_cases
import numpy as np
import onnx
import pytest
from graphs import normal
from PIL import Image

from harness.cases import Case

KNOWN_FAULTS = json.loads((Path(networks.__file__).with_name("known_faults.json")).read_text())
NODE_FAILURES = Path(networks.__file__).with_name("node_failures.txt").read_text().split()
SUITE = Path(os.environ.get("KEELRT_MODELS") or Path.home() / ".cache/keelrt/models")


def assert_same(found, expected, limit=2e-4):
    """Only finite floats may differ, by that relative L2 error."""
    for got, wanted in zip(found, expected, strict=True):
        assert (got.dtype, got.shape) == (wanted.dtype, wanted.shape)
        inexact = np.isfinite(wanted) if wanted.dtype.kind == "f" else np.zeros(wanted.shape, bool)
        np.testing.assert_array_equal(got[~inexact], wanted[~inexact])
        got, wanted = (each[inexact].astype(np.float64) for each in (got, wanted))
        assert np.linalg.norm(got - wanted) <= limit * max(np.linalg.norm(wanted), 1e-6)


@pytest.mark.parametrize("case", KNOWN_FAULTS, ids=lambda case: case["name"])
def test_known_fault(port, case, folder):
    def array(description):
        dtype = description["dtype"].replace("object", "str")  # The command reads no pickled objects.
        return np.array(description["values"], dtype).reshape(description["shape"])

    onnx.save(onnx.parser.parse_model(case["model"]), model := folder / "model.onnx")
    feed = {name: array(value) for name, value in case["inputs"].items()}
    assert_same(port.outputs(model, feed, folder), [array(each) for each in case["outputs"]])


def is_plain(value):
    """NumPy's files hold it."""
    return isinstance(value, np.ndarray) and value.dtype.isbuiltin == 1 and value.dtype.kind in "fiub"


@pytest.mark.long
def test_the_node_tests_of_onnx(port, native, folder):
    """They reach the functions that each platform takes from its own C library."""
    model, compared, failures = folder / "model.onnx", 0, {}
    for name in node_cases.names():
        case = node_cases.load(name)
        if name in NODE_FAILURES or not all(map(is_plain, case.inputs + case.outputs)):
            continue
        onnx.save(case.model, model)
        feed = {value.name: given for value, given in zip(case.model.graph.input, case.inputs, strict=True)}
        expected = native.outputs(model, feed, folder)
        try:
            assert_same(port.outputs(model, feed, folder), expected)
        except AssertionError as error:
            failures[name] = str(error)[:500]
        compared += 1
    assert failures == {}
    assert compared > 1000


NETWORKS = {
    "classifier": lambda: (networks.classifier(), *networks.images((2, 40, 56))),
    "encoder": lambda: (networks.Encoder("sdpa").model(), *networks.sentences((2, 19))),
    "quantised": lambda: (networks.quantised(), *networks.images((2, 16, 16))),
}


@pytest.mark.parametrize("name", NETWORKS)
def test_small_networks(port, native, name, folder):
    network, feed = NETWORKS[name]()
    onnx.save(network, model := folder / "réseau.onnx", save_as_external_data=True, location="poids é.bin")
    expected = native.outputs(model, feed, folder)
    for flags in (("--threads", 3), ("--cpu-isa", "baseline")):
        assert_same(port.outputs(model, feed, folder, *flags), expected)


@pytest.mark.parametrize("name", ["mobilenetv2", "minilm", "tiny_int8"])
def test_models_of_the_benchmark(port, native, name, folder):
    if not (model := SUITE / f"{name}.onnx").exists():
        pytest.skip(f"there is no {model}; `bench/run.sh {name}` makes it")
    feed = Case(name, 1).feed()
    assert_same(port.outputs(model, feed, folder), native.outputs(model, feed, folder))


def assert_alike(got, wanted):
    """Of JSON values."""
    if isinstance(wanted, dict):
        assert_alike(list(got.items()), list(wanted.items()))
    elif isinstance(wanted, list | tuple):
        for pair in zip(got, wanted, strict=True):
            assert_alike(*pair)
    else:
        assert got == pytest.approx(wanted, rel=2e-4, abs=1e-4)


def test_a_folder_of_images(port, native, folder):
    onnx.save(networks.classifier(("batch", 3, 32, 32)), model := folder / "model.onnx")
    (images := folder / "images/été").mkdir(parents=True)
    for seed, name in enumerate(["猫.png", "b c.JPG", "d.webp", "e.tif", "f.bmp"]):
        Image.fromarray((normal(40, 50, 3, seed=seed) * 40 + 128).clip(0, 255).astype(np.uint8)).save(
            images / name, **({"compression": "tiff_adobe_deflate"} if name == "e.tif" else {})
        )
    for name in ("cut.png", "cut.jpg"):
        (images / name).write_bytes((images / ("猫.png" if name == "cut.png" else "b c.JPG")).read_bytes()[:150])
    rows = {}
    for platform in (port, native):
        results = folder / f"{platform.name}.jsonl"
        platform.keelrt("run", model, "--images", images.parent, "--output", results, status=3)
        rows[platform.name] = [json.loads(line) for line in results.read_text().splitlines()]
    assert [row["file"] for row in rows[port.name]] == sorted(f"été/{path.name}" for path in images.iterdir())
    assert [row["file"] for row in rows[port.name] if "error" in row] == ["été/cut.jpg", "été/cut.png"]
    assert_alike(rows[port.name], rows[native.name])


def test_without_a_driver_the_cpu_is_used_and_the_reason_given(port, folder):
    onnx.save(networks.classifier((1, 3, 32, 32)), model := folder / "model.onnx")
    done = port.keelrt("run", model, "--device", "auto")
    library = "nvcuda.dll" if port.is_windows else "libcuda.so.1"
    assert done.stderr.startswith("Device cpu")
    refusal = port.keelrt("run", model, "--device", "cuda", status=1).stderr
    assert (library in done.stderr) == (library in refusal) == ("has no NVIDIA GPU" not in refusal)


def test_the_server_is_said_to_be_elsewhere(port):
    assert "only in the packages for Linux on x86-64" in port.keelrt("serve", status=1).stderr


@pytest.mark.long
def test_files_of_one_platform_open_on_the_others(native, arm64, windows, folder):
    network, feed = NETWORKS["encoder"]()
    onnx.save(network, model := folder / "model.onnx")
    expected = native.outputs(model, feed, folder)
    platforms, shapes = (native, arm64, windows), ("--shapes", "*:2x19")
    for writer in platforms:
        engine, report = folder / f"{writer.name}.plan", folder / f"{writer.name}.json"
        built = writer.keelrt("build", model, *shapes, "--level", 1, "-o", engine, "--timing-cache", folder / "timings")
        assert "damaged" not in built.stderr
        report.write_text(writer.keelrt("explain", model, *shapes, "--seconds", 0.1, "--json").stdout)
        as_written = writer.keelrt("explain", report).stdout
        assert "model.onnx takes" in as_written
        for reader in (each for each in platforms if each is not writer):
            assert_same(reader.outputs(engine, feed, folder), expected)
            assert reader.keelrt("explain", report).stdout == as_written
