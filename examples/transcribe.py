"""Writes down the speech in a WAV file, with a Whisper model that optimum exported.

python examples/transcribe.py FOLDER SPEECH.wav
"""

import argparse
import json
import shlex
import wave
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from tokenizers import Tokenizer

import keelrt

RATE, WINDOW, HOP = 16000, 400, 160
CHUNK = 30 * RATE


def log_mel(samples: NDArray[np.float64], bands: int) -> NDArray[np.float32]:
    """Whisper's spectrogram of 30 seconds, on Slaney's mel scale, which is linear up to 1 kHz."""
    padded = np.pad(np.pad(samples, (0, CHUNK - len(samples))), WINDOW // 2, mode="reflect")
    frames = np.lib.stride_tricks.sliding_window_view(padded, WINDOW)[:CHUNK:HOP]
    power = np.abs(np.fft.rfft(frames * np.hanning(WINDOW + 1)[:-1])) ** 2
    mels = np.linspace(0, 15 + 27 * np.log(8) / np.log(6.4), bands + 2)
    edges = np.where(mels < 15, mels * 200 / 3, 1000 * 6.4 ** ((mels - 15) / 27))
    hertz = np.fft.rfftfreq(WINDOW, 1 / RATE)
    filters = [np.interp(hertz, edges[i : i + 3], [0, 2 / (edges[i + 2] - edges[i]), 0]) for i in range(bands)]
    levels = np.log10(np.maximum(np.array(filters) @ power.T, 1e-10))
    return np.asarray((np.maximum(levels, levels.max() - 8) + 4) / 4, np.float32)


parser = argparse.ArgumentParser(description="Writes down the speech in a WAV file.")
parser.add_argument("folder", type=Path)
parser.add_argument("speech", type=Path)
parser.add_argument("--language", default="en", help="the code of the spoken language")
given = parser.parse_args()

try:
    with wave.open(str(given.speech)) as file:
        if (file.getframerate(), file.getnchannels(), file.getsampwidth()) != (RATE, 1, 2):
            raise wave.Error("it is not 16-bit mono at 16 kHz")
        speech = np.frombuffer(file.readframes(file.getnframes()), "<i2") / 32768
except wave.Error as error:
    parser.error(f"{error}; convert it: ffmpeg -i {shlex.quote(str(given.speech))} -ar 16000 -ac 1 converted.wav")

config = json.loads((given.folder / "generation_config.json").read_bytes())
bands = json.loads((given.folder / "preprocessor_config.json").read_bytes())["feature_size"]
tokenizer = Tokenizer.from_file(str(given.folder / "tokenizer.json"))
task = [f"<|{given.language}|>", "<|transcribe|>"] if config["is_multilingual"] else []
prompt = [tokenizer.token_to_id(token) for token in ("<|startoftranscript|>", *task, "<|notimestamps|>")]
if None in prompt:
    parser.error(f'the model has no language "{given.language}"')

encoder = keelrt.InferenceSession(given.folder / "onnx/encoder_model.onnx")
decoder = keelrt.InferenceSession(given.folder / "onnx/decoder_model_merged.onnx")
pasts = [each for each in decoder.get_inputs() if each.name.startswith("past_key_values")]
presents = [each.name.replace("past_key_values", "present") for each in pasts]

for start in range(0, len(speech), CHUNK):
    features = log_mel(speech[start : start + CHUNK], bands)
    # On a GPU, run_on_device leaves the encoder's states and the KV cache there between the steps.
    (states,) = encoder.run_on_device(["last_hidden_state"], {"input_features": features[None]})
    feed = {"encoder_hidden_states": states, "input_ids": [prompt], "use_cache_branch": [False]}
    feed |= {
        each.name: np.zeros((1, int(each.shape[1] or 0), 0, int(each.shape[3] or 0)), np.float32) for each in pasts
    }
    tokens: list[int] = []
    while len(prompt) + len(tokens) < config["max_length"]:
        logits, *cache = decoder.run_on_device(["logits", *presents], feed)
        scores = logits.numpy()[0, -1]
        scores[config["suppress_tokens"] + ([] if tokens else config["begin_suppress_tokens"])] = -np.inf
        if (token := int(scores.argmax())) == config["eos_token_id"]:
            break
        # Only the first step computes the cache of the attention to the encoder.
        feed |= {each.name: new for each, new in zip(pasts, cache, strict=True) if not tokens or "decoder" in each.name}
        feed |= {"input_ids": [[token]], "use_cache_branch": [True]}
        tokens.append(token)
    print(tokenizer.decode(tokens).strip(), flush=True)
