"""SessionOptions.optimized_model_filepath, whose file ONNX Runtime must run with the same result."""

import ml_dtypes
import numpy as np
import onnx
import onnxruntime
import pytest
from numpy.testing import assert_array_equal
from onnx import numpy_helper
from python_support import X, both_libraries

import keelrt

DATA_FILE = "session.optimized_model_external_initializers_file_name"
LEAST_SIZE = "session.optimized_model_external_initializers_min_size_in_bytes"
FEED = {"x": X, "go": np.array(True)}
# It has tensors in each place: an initializer, a Constant, a nested graph and a function.
TEXT = """<ir_version: 10, opset_import: ["" : 21, "own" : 1], doc_string: "Kept", metadata_props: ["key" : "value"]>
g (float[batch, 3] x, bool go) => (float[batch, 3] y) <float[3] w = {1, 2, 3}, float step = {2}> {
    shift = Constant<value = float[3] other_name {10, 20, 30}>()
    levels = DequantizeLinear(nibbles, step)
    a = Sum(x, w, shift, levels)
    b = own.Triple(a)
    y = If(go) <then_branch = t () => (float[batch, 3] c) <float[3] inner = {5, 6, 7}> { c = Sub(b, inner) },
                else_branch = e () => (float[batch, 3] d) { d = Neg(b) }>
}
<domain: "own", opset_import: ["" : 21]> Triple (p) => (q) {
    three = Constant<value = float[3] {3, 3, 3}>()
    q = Mul(p, three)
}"""


def expected(w=(1, 2, 3), nibbles=(-8, 1, 7)):
    return (X + w + [10, 20, 30] + 2 * np.array(nibbles)) * 3 - [5, 6, 7]


@pytest.fixture
def source(tmp_path):
    """All its tensors are in source/weights.bin."""
    model = onnx.parser.parse_model(TEXT)
    for tensor in onnx.external_data_helper._get_all_tensors(model):
        tensor.CopyFrom(numpy_helper.from_array(numpy_helper.to_array(tensor), tensor.name))
    model.graph.initializer.append(numpy_helper.from_array(np.array([-8, 1, 7], ml_dtypes.int4), "nibbles"))
    (tmp_path / "source").mkdir()
    external = {"location": "weights.bin", "size_threshold": 0, "convert_attribute": True}
    onnx.save(model, tmp_path / "source/model.onnx", save_as_external_data=True, **external)
    return tmp_path / "source/model.onnx"


def saving_to(path, config=None):
    options = keelrt.SessionOptions(device="cpu", optimized_model_filepath=str(path))
    for key, value in (config or {}).items():
        options.add_session_config_entry(key, value)
    return options


def result_of(path):
    onnx.checker.check_model(path)
    theirs, ours = (ort.InferenceSession(path).run(None, FEED)[0] for ort in (onnxruntime, keelrt))
    assert_array_equal(ours, theirs)
    return theirs


@pytest.mark.parametrize("kind", ["path", "bytes", "engine"])
@pytest.mark.parametrize("config", [{}, {DATA_FILE: "saved.data", LEAST_SIZE: "5"}], ids=["inline", "external"])
def test_the_file_needs_nothing_of_its_source(source, tmp_path, kind, config):
    if kind == "engine":
        keelrt.InferenceSession(source, keelrt.SessionOptions(device="cpu")).save(source.with_suffix(".plan"))
    model = {"path": source, "bytes": onnx.load(source).SerializeToString(), "engine": source.with_suffix(".plan")}
    keelrt.InferenceSession(model[kind], saving_to(tmp_path / "saved.onnx", config))
    source.parent.rename(tmp_path / "gone")
    assert_array_equal(result_of(tmp_path / "saved.onnx"), expected())
    saved = onnx.load(tmp_path / "saved.onnx", load_external_data=False)
    assert (saved.doc_string, saved.metadata_props[0].value) == ("Kept", "value")
    is_external = {tensor.name: tensor.data_location == tensor.EXTERNAL for tensor in saved.graph.initializer}
    assert is_external == {"w": bool(config), "shift": bool(config), "step": False, "nibbles": False}


def test_overrides_are_written(source, tmp_path):
    options = saving_to(tmp_path / "saved.onnx")
    options.add_free_dimension_override_by_name("batch", 2)
    options.add_initializer("w", keelrt.OrtValue.ortvalue_from_numpy(X[1]))
    options.add_initializer("nibbles", keelrt.OrtValue.ortvalue_from_numpy(np.array([3, -2, -1], ml_dtypes.int4)))
    keelrt.InferenceSession(source, options)
    assert_array_equal(result_of(tmp_path / "saved.onnx"), expected(X[1], [3, -2, -1]))
    session = onnxruntime.InferenceSession(tmp_path / "saved.onnx")
    assert session.get_inputs()[0].shape == session.get_outputs()[0].shape == [2, 3]


@both_libraries
def test_external_initializers_need_no_file(ort, tmp_path):
    model = onnx.parser.parse_model(
        '<ir_version: 9, opset_import: ["" : 17]> g (float[2, 3] x) => (float[2, 3] y) { y = Mul(x, w) }'
    )
    model.graph.initializer.append(numpy_helper.from_array(X, "w"))
    onnx.external_data_helper.set_external_data(model.graph.initializer[0], "absent.bin")
    model.graph.initializer[0].ClearField("raw_data")
    options, value = ort.SessionOptions(), ort.OrtValue.ortvalue_from_numpy(X)
    options.add_external_initializers(["w"], [value])
    options.optimized_model_filepath = str(tmp_path / "saved.onnx")
    assert_array_equal(ort.InferenceSession(model.SerializeToString(), options).run(None, {"x": X})[0], X * X)
    assert_array_equal(onnxruntime.InferenceSession(tmp_path / "saved.onnx").run(None, {"x": X})[0], X * X)


@pytest.mark.parametrize(
    ("name", "config", "pattern"),
    [
        ("../source/model.onnx", {}, "is the model that is being read"),
        ("weights.bin", {}, "holds data of the model"),
        ("saved.onnx", {DATA_FILE: "weights.bin", LEAST_SIZE: "0"}, "holds data of the model"),
        ("saved.onnx", {DATA_FILE: "model.onnx", LEAST_SIZE: "0"}, "is the model that is being read"),
        ("saved.onnx", {DATA_FILE: "saved.onnx", LEAST_SIZE: "0"}, "both named"),
        ("saved.onnx", {DATA_FILE: "../saved.data"}, "lie within it"),
        ("saved.onnx", {LEAST_SIZE: "1k"}, 'is "1k", but must be a count'),
        ("saved.ORT", {}, "not the .ort format"),
        ("saved.onnx", {"session.save_model_format": "ORT"}, "not the .ort format"),
        ("absent/saved.onnx", {}, "there is no folder"),
    ],
)
def test_a_refusal_leaves_every_file_as_it_was(source, tmp_path, name, config, pattern):
    def files():
        return {file: file.read_bytes() for file in tmp_path.rglob("*") if file.is_file()}

    before = files()
    with pytest.raises(keelrt.Error, match=pattern):
        keelrt.InferenceSession(source, saving_to(source.parent / name, config))
    assert files() == before


def test_the_data_file_of_a_replaced_initializer_is_spared(tmp_path):
    model = onnx.parser.parse_model(
        '<ir_version: 9, opset_import: ["" : 17]> g (float[2, 3] x) => (float[2, 3] y) { y = Mul(x, w) }'
    )
    model.graph.initializer.append(numpy_helper.from_array(X, "w"))
    onnx.save(model, tmp_path / "m.onnx", save_as_external_data=True, location="w.bin", size_threshold=0)
    options = saving_to(tmp_path / "saved.onnx", {DATA_FILE: "w.bin", LEAST_SIZE: "0"})
    options.add_initializer("w", keelrt.OrtValue.ortvalue_from_numpy(X + 1))
    with pytest.raises(keelrt.InvalidArgument, match="holds data of the model"):
        keelrt.InferenceSession(tmp_path / "m.onnx", options)
    assert (tmp_path / "w.bin").read_bytes() == X.tobytes()


def test_a_model_that_cannot_be_written_leaves_the_earlier_ones_data(source, tmp_path):
    resource = pytest.importorskip("resource")
    options = saving_to(tmp_path / "saved.onnx", {DATA_FILE: "saved.data", LEAST_SIZE: "5"})
    keelrt.InferenceSession(source, options)
    options.add_initializer("w", keelrt.OrtValue.ortvalue_from_numpy(X[1]))
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, ((tmp_path / "saved.data").stat().st_size, limits[1]))
    try:
        with pytest.raises(keelrt.Error, match="File too large"):
            keelrt.InferenceSession(source, options)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert_array_equal(result_of(tmp_path / "saved.onnx"), expected())
