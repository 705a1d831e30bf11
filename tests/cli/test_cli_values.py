"""Strings, sequences, maps and optionals in the command."""

import numpy as np
import onnx
import pytest
from cli_support import assert_same, keelrt, outputs_of, refusal

MODEL = """<ir_version: 9, opset_import: ["" : 17, "ai.onnx.ml" : 3]>
g (string[2, 2] words, optional(float[2]) extra)
    => (string[2, 2] same, seq(float[2]) rows, seq(map(string, float)) shares, optional(float[2]) none) {
    same = Identity(words)
    numbers = ai.onnx.ml.LabelEncoder<keys_strings = ["a", "bc"], values_floats = [1.0, 2.0],
                                      default_float = 0.5>(words)
    rows = SplitToSequence<keepdims = 0>(numbers)
    shares = ai.onnx.ml.ZipMap<classlabels_strings = ["x", "y"]>(numbers)
    none = Identity(extra)
}"""
WORDS = np.array([["a", "bc"], ['é"\n', ""]])


@pytest.fixture
def model(tmp_path):
    onnx.save(onnx.parser.parse_model(MODEL), tmp_path / "model.onnx")
    return tmp_path / "model.onnx"


@pytest.mark.parametrize(
    "words",
    [WORDS, np.asfortranarray(WORDS), WORDS.astype(">U5"), np.char.encode(WORDS)],
    ids=["C", "F", "big", "bytes"],
)
def test_outputs_are_saved(model, words):
    np.save(model.with_name("words.npy"), words)
    saved = outputs_of(model, "-i", model.with_name("words.npy"))
    assert saved.keys() == {"same", "rows/0", "rows/1", "shares/keys", "shares/values"}
    assert_same(saved["same"], WORDS)
    assert_same(saved["rows/0"], np.float32([1, 2]))
    assert_same(saved["shares/keys"], np.array(["x", "y"]))
    assert_same(saved["shares/values"], np.float32([[1, 2], [0.5, 0.5]]))


def test_outputs_are_shown_and_timed(model):
    np.save(model.with_name("words.npy"), WORDS)
    shown = keelrt("run", model, "--device", "cpu", "-i", model.with_name("words.npy")).stdout
    assert 'same: string 2x2\n  ["a", "bc", "é\\"\\x0a", ""]\n' in shown
    assert "rows: sequence of 2\n  0: float32 2 [1, 2]\n" in shown
    assert '  1: map of 2 {"x": 0.5, "y": 0.5}\nnone: no value\n' in shown
    keelrt("bench", model, "--device", "cpu", "-i", model.with_name("words.npy"), "--runs", 2, "--warm-up", 0)


def test_strings_are_never_random(model):
    assert "give it with --input" in refusal("run", model, "--device", "cpu")
