"""The sizes and values that the command makes up for dynamic models."""

import json
import re
import shlex

import numpy as np
import onnx
import pytest
from cli_support import assert_same, keelrt, outputs_of, refusal, save_echo, save_model
from explain_support import normal, save_with_weights

from models import decoder

CACHE = ("f4", ["batch_size", 2, "past_sequence_length", 4])
DECODER = {
    "input_ids": ("i8", ["batch_size", "sequence_length"]),
    "attention_mask": ("i8", ["batch_size", "past_sequence_length + 1"]),
    "position_ids": ("i8", ["batch_size", "sequence_length"]),
    **{f"past_key_values.{layer}.key": CACHE for layer in range(3)},
    "use_cache_branch": ("?", [1]),
}
# Two branches meet only if the sides are multiples of 32, as in YOLO's neck.
NECK = """neck (float[batch, 3, height, width] images) => (float[batch, 6, ?, ?] y) <float[4] twice = {1, 1, 2, 2}> {
    fine = MaxPool <kernel_shape = [16, 16], strides = [16, 16]> (images)
    coarse = MaxPool <kernel_shape = [2, 2], strides = [2, 2]> (fine)
    enlarged = Resize(coarse, "", twice)
    y = Concat <axis = 1> (fine, enlarged)
}"""


def made_up(tmp_path, inputs, *flags):
    outputs = outputs_of(save_echo(tmp_path / "echo.onnx", **inputs), *flags)
    return {name.removesuffix("_out"): values for name, values in outputs.items()}


def shapes_of(model, *flags):
    report = json.loads(keelrt("bench", model, "--device", "cpu", "--runs", 1, "--warm-up", 0, "--json", *flags).stdout)
    return [each["shape"] for each in report["inputs"]]


@pytest.mark.parametrize(
    ("name", "dtype", "declared", "shape"),
    [
        ("input_ids", "i8", ["b", "n"], (1, 128)),
        ("images", "f4", ["batch", 3, "height", "width"], (1, 3, 640, 640)),
        ("pixel_values", "f2", ["batch_size", "num_channels", "height", "width"], (1, 3, 224, 224)),
        ("serving_default", "u1", [None, None, None, 3], (1, 224, 224, 3)),
        ("x", "f4", [None, 3, 48, None], (1, 3, 48, 224)),
        ("image", "f4", [3, "H", "W"], (3, 224, 224)),
        ("sample", "f4", ["n", 4, "a", "b"], (1, 4, 64, 64)),
        ("input_values", "f4", ["batch_size", "sequence_length"], (1, 16000)),
        ("speech", "f4", ["N", "T", 80], (1, 128, 80)),
        ("x", "f4", ["seq_len", "batch", 8], (128, 1, 8)),
        ("state", "f4", [2, None, 128], (2, 1, 128)),
        ("encoder_hidden_states", "f4", [1, None, 8], (1, 128, 8)),
        ("rows", "f4", [None, 30], (1, 30)),
    ],
)
def test_axes_get_the_sizes_of_their_conventional_roles(tmp_path, name, dtype, declared, shape):
    assert made_up(tmp_path, {name: (dtype, declared)})[name].shape == shape


@pytest.mark.parametrize(
    ("flags", "past", "new"),
    [
        ([], 127, 1),
        (["--shapes", "input_ids:2x16"], 0, 16),
        (["--shapes", "input_ids:1x4,attention_mask:1x20"], 16, 4),
        (["--shapes", "past*:1x2x9x4"], 9, 1),
        (["--shapes", "past*:1x2x0x4"], 0, 128),
    ],
)
def test_a_decoder_s_cache_mask_and_positions_agree(tmp_path, flags, past, new):
    made = made_up(tmp_path, DECODER, *flags)
    batch = len(made["input_ids"])
    assert made["input_ids"].shape == (batch, new)
    assert {made[f"past_key_values.{layer}.key"].shape for layer in range(3)} == {(batch, 2, past, 4)}
    assert_same(made["attention_mask"], np.ones((batch, past + new), np.int64))
    assert_same(made["position_ids"], np.tile(np.arange(past, past + new), (batch, 1)))
    assert made["use_cache_branch"].tolist() == [past > 0]


def test_a_cache_of_the_encoder_has_its_length(tmp_path):
    inputs = {
        "encoder_attention_mask": ("i8", ["b", "encoder_sequence_length"]),
        "input_ids": ("i8", ["b", 1]),
        "past_key_values.0.decoder.key": ("f4", ["b", 2, "past_decoder_sequence_length", 4]),
        "past_key_values.0.encoder.key": ("f4", ["b", 2, "encoder_sequence_length_out", 4]),
    }
    made = made_up(tmp_path, inputs, "--shapes", "encoder_attention_mask:1x30")
    assert [values.shape for values in made.values()] == [(1, 30), (1, 1), (1, 2, 127, 4), (1, 2, 30, 4)]


def test_settings_and_lengths_have_usable_values(tmp_path):
    inputs = {"input": ("i8", ["n", "phonemes"]), "input_lengths": ("i8", ["n"]), "scales": ("f4", [3])}
    inputs |= {"sid": ("i8", ["n"]), "sr": ("i8", []), "orig_target_sizes": ("i8", ["n", 2])}
    made = made_up(tmp_path, inputs | {"x": ("f4", ["n", 3, 8, 12])}, "--shapes", "input:2x31")
    assert [made[name].tolist() for name in list(inputs)[1:5]] == [[31, 31], [1, 1, 1], [0, 0], 16000]
    assert made["orig_target_sizes"].tolist() == [[8, 12], [8, 12]]


def test_the_model_s_own_nodes_decide_what_its_declarations_leave_open(tmp_path):
    """As Whisper's encoder is exported: every axis is dynamic, but the weights fix two of them."""
    graph = """g (float[batch_size, feature_size, encoder_sequence_length] input_features) => (float[?, 2, 1500] y) {
        frames = Conv <pads = [1, 1], strides = [2]> (input_features, w)
        y = Add(frames, positions)
    }"""
    model = save_with_weights(tmp_path / "g.onnx", graph, w=normal(2, 80, 3), positions=normal(2, 1500))
    assert shapes_of(model) == [[1, 80, 3000]]


def test_an_image_stays_square_and_round(tmp_path):
    graph = """g (float[n, c, h, w] x) => (float[n, 1, 144] y) <int64[3] flat = {0, 0, -1}> {
        patches = Conv <strides = [16, 16]> (x, weights)
        tokens = Reshape(patches, flat)
        y = Add(tokens, positions)
    }"""
    model = save_with_weights(tmp_path / "g.onnx", graph, weights=normal(1, 1, 16, 16), positions=normal(144))
    assert shapes_of(model) == [[1, 1, 192, 192]]


def test_the_size_in_the_metadata_is_used_if_the_model_takes_it(tmp_path):
    model = onnx.load(save_model(path := tmp_path / "neck.onnx", NECK))
    for size, shape in ("[320, 480]", [1, 3, 320, 480]), ("[336, 336]", [1, 3, 352, 352]), ("wide", [1, 3, 640, 640]):
        onnx.helper.set_model_props(model, {"imgsz": size})
        onnx.save(model, path)
        assert shapes_of(path) == [shape]


def test_one_line_gives_the_flag_that_repeats_the_guess(tmp_path):
    decoder.write(model := tmp_path / "model.onnx", "tiny", "f32")
    log = keelrt("run", model, "--device", "cpu").stderr
    (flag,) = re.findall(r"guessed; set others with (.*)", log)
    assert flag == "--shapes input_ids:1x1,attention_mask:1x128"
    assert keelrt("run", model, "--device", "cpu", *shlex.split(flag)).stderr.count("Input ") == log.count("Input ")
    assert shapes_of(model, *shlex.split(flag)) == shapes_of(model) == [[1, 1], [1, 128]] + [[1, 2, 127, 16]] * 4


def test_a_name_in_that_flag_is_quoted_for_the_shell(tmp_path):
    model = save_echo(tmp_path / "echo.onnx", **{"it's $(x)": ("f4", ["n", 2])})
    (flag,) = re.findall(r"set others with (.*)", keelrt("run", model).stderr)
    assert shlex.split(flag) == ["--shapes", "it's $(x):1x2"]


def test_the_inputs_of_each_layer_share_a_line(tmp_path):
    log = keelrt("run", save_echo(tmp_path / "echo.onnx", **DECODER)).stderr
    assert "Input past_key_values.{0..2}.key: float32 1x2x127x4 (random)" in log and log.count("Input ") == 5


def test_it_asks_if_no_size_will_do(tmp_path):
    graph = "g (float[n, m] x) => (float[n, 1] y) { y = MatMul(x, w) }"
    model = save_with_weights(tmp_path / "g.onnx", graph, w=normal(5000, 1))
    assert (
        refusal("bench", model) == "no sizes were found that the model takes; give the right ones in --shapes x:1x1\n"
    )
    # The user's own mistake is explained by the node.
    assert "(MatMul)" in refusal("bench", model, "--shapes", "x:1x7")
