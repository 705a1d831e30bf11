"""Small models that take the place of those that the guides download or export, with answers that are known."""

import json
import wave

import numpy as np
import onnx
from onnx import helper
from PIL import Image
from tokenizers import Tokenizer, models, pre_tokenizers


def save(path, text, metadata=(), **weights):
    model = onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["" : 18, "ai.onnx.ml" : 3]> {text}')
    model.graph.initializer.extend(onnx.numpy_helper.from_array(array, name) for name, array in weights.items())
    helper.set_model_props(model, dict(metadata))
    path.parent.mkdir(parents=True, exist_ok=True)
    onnx.save(model, path)


def word_tokenizer(path, words):
    tokenizer = Tokenizer(models.WordLevel({word: token for token, word in enumerate(words)}, words[0]))
    tokenizer.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    tokenizer.save(str(path))


def encoder(folder):
    text = """encoder (int64[n, t] input_ids, int64[n, t] attention_mask, int64[n, t] token_type_ids)
        => (float[n, t, 8] last_hidden_state) {
        masked = Mul(input_ids, attention_mask)
        ids = Add(masked, token_type_ids)
        last_hidden_state = Gather(table, ids)
    }"""
    save(folder / "minilm/onnx/model.onnx", text, table=np.arange(8 * 8000, dtype=np.float32).reshape(-1, 8))


def detector(folder):
    """Its scores are scaled by the red of the image's centre, so they show that the photograph reached it."""
    candidates = [
        [320, 320, 100, 100, 0.9, 0.1],
        [322, 320, 100, 100, 0.8, 0.1],  # The first suppresses it.
        [322, 320, 100, 100, 0.1, 0.7],  # It is of another class.
        [20, 200, 100, 40, 0.6, 0.1],  # It reaches past the edge.
        [500, 300, 50, 50, 0.2, 0.1],  # Its score is too low.
    ]
    text = """detector (float[n, 3, h, w] images) => (float[n, 6, 5] output0)
        <int64[3] starts = {0, 320, 320}, int64[3] ends = {1, 321, 321}, int64[3] axes = {1, 2, 3},
         int64[1] one = {1}> {
        pixel = Slice(images, starts, ends, axes)
        red = Squeeze(pixel, one)
        scaled = Mul(red, candidates)
        output0 = Where(is_score, scaled, candidates)
    }"""
    metadata = {"names": "{0: 'cat', 1: 'dog'}", "imgsz": "[640, 640]"}
    weights = {"candidates": np.float32(candidates).T, "is_score": np.arange(6)[:, None] >= 4}
    save(folder / "yolo11n.onnx", text, metadata, **weights)
    Image.new("RGB", (1280, 640), (255, 0, 0)).save(folder / "photo.jpg", quality=100)


def whisper(folder):
    """The decoder says the word that its cache's length names, and a suppressed one if it gets the chance."""
    words = ["<|end|>", "<|startoftranscript|>", "<|en|>", "<|transcribe|>", "<|notimestamps|>", "one", "two", "um"]
    said = np.eye(len(words), dtype=np.float32)[[0, 0, 0, 0, 5, 6, 0]] + np.float32([0] * 7 + [2])
    save(
        folder / "whisper/onnx/encoder_model.onnx",
        """encoder (float[1, 80, 3000] input_features) => (float[1, 1, 1, 1] last_hidden_state) <int64[1] first = {0}> {
            mean = ReduceMean(input_features)
            last_hidden_state = Unsqueeze(mean, first)
        }""",
    )
    save(
        folder / "whisper/onnx/decoder_model_merged.onnx",
        """decoder (int64[1, t] input_ids, float[1, 1, 1, 1] encoder_hidden_states, bool[1] use_cache_branch,
                    float[1, 1, p, 1] "past_key_values.0.decoder.key")
            => (float[1, 1, 8] logits, float[1, 1, q, 1] "present.0.decoder.key")
            <int64[4] column = {1, 1, -1, 1}, int64[1] first = {0}> {
            real = Cast<to = 1>(input_ids)
            new = Reshape(real, column)
            "present.0.decoder.key" = Concat<axis = 2>("past_key_values.0.decoder.key", new)
            length = Shape<start = 2, end = 3>("present.0.decoder.key")
            row = Gather(said, length)
            logits = Unsqueeze(row, first)
        }""",
        said=said,
    )
    word_tokenizer(folder / "whisper/tokenizer.json", words)
    config = {"is_multilingual": True, "max_length": 448, "eos_token_id": 0}
    config |= {"suppress_tokens": [7], "begin_suppress_tokens": [0]}
    (folder / "whisper/generation_config.json").write_text(json.dumps(config))
    (folder / "whisper/preprocessor_config.json").write_text('{"feature_size": 80}')
    with wave.open(str(folder / "speech.wav"), "wb") as file:
        file.setparams((1, 2, 16000, 0, "NONE", ""))
        file.writeframes(bytes(2 * 16000 * 31))


def forest(folder, table):
    text = """forest (float[n, 1] petal_length, float[n, 1] petal_width)
        => (string[n] label, float[n, 3] probabilities) {
        features = Concat<axis = 1>(petal_length, petal_width)
        label, probabilities = ai.onnx.ml.TreeEnsembleClassifier<
            nodes_treeids = [0, 0, 0, 0, 0], nodes_nodeids = [0, 1, 2, 3, 4], nodes_featureids = [0, 0, 1, 0, 0],
            nodes_modes = ["BRANCH_LEQ", "LEAF", "BRANCH_LEQ", "LEAF", "LEAF"],
            nodes_values = [2.45, 0.0, 1.75, 0.0, 0.0],
            nodes_truenodeids = [1, 0, 3, 0, 0], nodes_falsenodeids = [2, 0, 4, 0, 0],
            class_treeids = [0, 0, 0], class_nodeids = [1, 3, 4], class_ids = [0, 1, 2],
            class_weights = [1.0, 1.0, 1.0],
            classlabels_strings = ["setosa", "versicolor", "virginica"]>(features)
    }"""
    save(folder / "forest.onnx", text)
    (folder / "table.csv").write_text(table)
