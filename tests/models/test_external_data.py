"""Weights in files beside the model: mapped, large, behind links, and never outside the model's folders."""

import os
import resource
from pathlib import Path

import numpy as np
import onnx
import pytest
from checking import Setting
from graphs import Graph, normal

import keelrt

CPU = Setting("cpu")
WEIGHTS = normal(6)
GIGABYTE = 2**30


def external(g, location, shape, **entries):
    tensor = onnx.TensorProto(name=f"w{len(g.initializers)}", data_type=1, dims=shape, data_location=1)
    for key, value in ({"location": location} | entries).items():
        tensor.external_data.add(key=key, value=str(value))
    g.initializers.append(tensor)
    return tensor.name


def write(path, contents):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(contents)
    return path


def link(path, target):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.symlink_to(os.path.relpath(target, path.parent))
    return path


def save(path, location, **entries):
    """A model that adds WEIGHTS."""
    g = Graph()
    model = g.model(g.Add(g.input("x", [6]), external(g, location, [6], **entries)))
    return write(path, model.SerializeToString())


def assert_has_weights(path):
    np.testing.assert_array_equal(CPU.load(path).run(None, {"x": np.zeros(6, np.float32)})[0], WEIGHTS)


def write_sparse(path, size, pieces):
    with path.open("wb") as file:
        file.truncate(size)
        for offset, array in pieces.items():
            file.seek(offset)
            file.write(array.tobytes())


def resident_bytes():
    return int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize()


@pytest.mark.parametrize("one_file", [True, False])
def test_as_onnx_saves_it(device, tmp_path, one_file):
    model = onnx.parser.parse_model("""<ir_version: 9, opset_import: ["" : 18]> g (bool c, float[2] x) => (float[2] y) {
        k = Constant<value = float[2] {3, 4}>()
        y = If(c) <then_branch = t () => (float[2] p) <float[2] inner = {5, 6}> { p = Mul(x, inner) },
                   else_branch = e () => (float[2] q) { q = Mul(x, k) }> }""")
    for tensor in (model.graph.node[0].attribute[0].t, model.graph.node[1].attribute[0].g.initializer[0]):
        tensor.CopyFrom(onnx.numpy_helper.from_array(onnx.numpy_helper.to_array(tensor), tensor.name))
    (folder := tmp_path / "modèle final").mkdir()
    options = {"all_tensors_to_one_file": one_file, "size_threshold": 0, "convert_attribute": True}
    onnx.save(model, folder / "model.onnx", save_as_external_data=True, location="poids été.bin", **options)
    assert len(list(folder.iterdir())) == (2 if one_file else 3)
    session = device.load(folder / "model.onnx")
    outputs = [session.run(None, {"c": np.array(c), "x": np.float32([1, 2])})[0].tolist() for c in (True, False)]
    assert outputs == [[5, 12], [3, 8]]


def test_the_file_is_mapped_and_only_what_is_used_is_read(tmp_path):
    g = Graph()
    external(g, "data", [16 * GIGABYTE])
    # Past both limits of 32 bits, and not aligned.
    offsets = [2 * GIGABYTE + 1, 64 * GIGABYTE + 2]
    model = g.model(g.Sum(g.input("x", [6]), *(external(g, "data", [6], offset=at, length=24) for at in offsets)))
    write_sparse(tmp_path / "data", 65 * GIGABYTE, dict.fromkeys(offsets, WEIGHTS))
    before = resident_bytes()
    session = CPU.load(write(tmp_path / "model.onnx", model.SerializeToString()))
    np.testing.assert_array_equal(session.run(None, {"x": -WEIGHTS})[0], WEIGHTS)
    assert str(tmp_path / "data") in Path("/proc/self/maps").read_text()
    assert resident_bytes() - before < GIGABYTE // 8


def test_more_than_two_gigabytes_in_use(tmp_path):
    rows, row = 2**19 + 8, normal(1024)
    g = Graph()
    model = g.model(g.Gather(external(g, "table", [rows, 1024]), g.input("ids", ["n"], np.int64)))
    write_sparse(tmp_path / "table", rows * row.nbytes, {0: -row, (rows - 1) * row.nbytes: row})
    before = resident_bytes()
    session = CPU.load(write(tmp_path / "model.onnx", model.SerializeToString()))
    np.testing.assert_array_equal(session.run(None, {"ids": np.int64([rows - 1, 0, 2**19])})[0], [row, -row, 0 * row])
    assert resident_bytes() - before < 3 * GIGABYTE, "the weights are held twice"


def test_more_files_than_a_process_may_hold_open(tmp_path):
    g = Graph()
    count = len(os.listdir("/proc/self/fd")) + 100
    for index in range(count):
        write(tmp_path / f"{index}", np.float32([1] * 6).tobytes())
    model = g.model(g.Sum(g.input("x", [6]), *(external(g, f"{index}", [6]) for index in range(count))))
    path = write(tmp_path / "model.onnx", model.SerializeToString())
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (count - 50, limits[1]))
    try:
        session = CPU.load(path)
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)
    assert session.run(None, {"x": np.zeros(6, np.float32)})[0].tolist() == [count] * 6


def test_a_hugging_face_cache(tmp_path):
    blobs, snapshot = tmp_path / "models--acme--net/blobs", tmp_path / "models--acme--net/snapshots/0a1b/onnx"
    link(snapshot / "model.onnx_data", write(blobs / "9f8e", WEIGHTS.tobytes()))
    assert_has_weights(link(snapshot / "model.onnx", save(blobs / "7d6c", "model.onnx_data")))


@pytest.mark.parametrize("folder", ["given", "resolved"])
def test_only_the_model_is_a_link(tmp_path, folder):
    write(tmp_path / folder / "data", WEIGHTS.tobytes())
    assert_has_weights(link(tmp_path / "given/model.onnx", save(tmp_path / "resolved/v2.onnx", "data")))


@pytest.mark.parametrize("location", ["data", "./data", "weights/data", "weights/../data", "..data", "alias"])
def test_locations_within_the_folder(tmp_path, monkeypatch, location):
    for name in ("data", "weights/data", "..data"):
        write(tmp_path / "model" / name, WEIGHTS.tobytes())
    link(tmp_path / "model/alias", tmp_path / "model/weights/data")
    save(tmp_path / "model/model.onnx", location)
    assert_has_weights(link(tmp_path / "latest", tmp_path / "model") / "model.onnx")
    monkeypatch.chdir(tmp_path / "model")
    assert_has_weights(Path("model.onnx"))


@pytest.mark.parametrize(
    "location",
    [
        "../other/data",
        "../other/missing",
        "../model2/data",
        "{}/other/data",
        "file_link",
        "folder_link/data",
        "folder_link/../model2/data",
        "file_link\0.bin",
    ],
)
@pytest.mark.parametrize("is_link", [False, True])
def test_locations_outside_are_refused(tmp_path, location, is_link):
    for folder in ("other", "model2"):
        write(tmp_path / folder / "data", WEIGHTS.tobytes())
    link(tmp_path / "model/file_link", tmp_path / "other/data")
    link(tmp_path / "model/folder_link", tmp_path / "other")
    path = save(tmp_path / ("blobs" if is_link else "model") / "model.onnx", location.format(tmp_path))
    with pytest.raises(keelrt.InvalidModel, match=r"outside the model's folder|null character"):
        CPU.load(link(tmp_path / "model/model.onnx", path) if is_link else path)


@pytest.mark.parametrize(
    ("location", "entries", "error", "message"),
    [
        ("absent", {}, keelrt.NoSuchFile, "absent.*No such file"),
        ("absent/../data", {}, keelrt.NoSuchFile, "No such file"),
        ("folder", {}, keelrt.NoSuchFile, "directory"),
        ("", {}, keelrt.InvalidModel, "no location"),
        ("data", {"offset": 4}, keelrt.InvalidModel, "truncated: 24 bytes at offset 4"),
        ("data", {"offset": 2**64 - 8}, keelrt.InvalidModel, "truncated"),
        ("data", {"offset": -4}, keelrt.InvalidModel, 'offset "-4"'),
        ("data", {"length": 20}, keelrt.InvalidModel, "holds 20 bytes, but its shape needs 24"),
    ],
)
def test_faults_are_named(tmp_path, location, entries, error, message):
    write(tmp_path / "data", WEIGHTS.tobytes())
    (tmp_path / "folder").mkdir()
    with pytest.raises(error, match=f'tensor "w0".*{message}'):
        CPU.load(save(tmp_path / "model.onnx", location, **entries))


def test_a_model_given_as_bytes_has_no_folder(tmp_path, monkeypatch):
    write(tmp_path / "data", WEIGHTS.tobytes())
    monkeypatch.chdir(tmp_path)
    with pytest.raises(keelrt.InvalidArgument, match="load the model by its path"):
        keelrt.InferenceSession(save(tmp_path / "model.onnx", "data").read_bytes(), CPU.options())
