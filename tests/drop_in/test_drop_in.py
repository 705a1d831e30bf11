"""Packages that were written for ONNX Runtime give the same answers after replace_onnxruntime(). See run.sh."""

import os
import subprocess
from pathlib import Path

import numpy as np
import pytest
import uses
from numpy.testing import assert_array_equal

from models import decoder

PYTHON = os.environ.get("KEELRT_DROP_IN_PYTHON")
pytestmark = pytest.mark.skipif(not PYTHON, reason="tests/drop_in/run.sh installs the packages and runs these")

VOICE_RATE, RECORDING_RATE = 22050, 16000
EXPORTS = Path(os.environ.get("KEELRT_DROP_IN_EXPORTS", ""))
EXPORT = """
import sys
from optimum.exporters.onnx import main_export

repository, revision, folder = sys.argv[1:]
main_export(repository, folder, revision=revision, do_validation=False)
"""


@pytest.fixture(scope="module")
def answers(tmp_path_factory, build_dir):
    """Gives ONNX Runtime's, then KeelRT's."""

    def answer(package, library, arguments):
        results = tmp_path_factory.mktemp(package) / f"{library}.npz"
        environment = os.environ | {"PYTHONPATH": str(build_dir / "python")}
        subprocess.run([PYTHON, uses.__file__, package, library, results, *arguments], env=environment, check=True)
        return dict(np.load(results))

    return lambda package, *arguments: [answer(package, library, arguments) for library in ("onnxruntime", "keelrt")]


def download(repository, revision, patterns):
    import huggingface_hub

    return Path(huggingface_hub.snapshot_download(repository, revision=revision, allow_patterns=patterns))


@pytest.fixture(scope="module")
def minilm():
    return download(
        "Xenova/all-MiniLM-L6-v2", "751bff37182d3f1213fa05d7196b954e230abad9", ["*.json", "onnx/model.onnx"]
    )


@pytest.fixture(scope="module")
def speech(answers):
    voice = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
    folder = download("rhasspy/piper-voices", "787e2bde51f316fdd6727dbe37b765f37c766413", [voice, f"{voice}.json"])
    return answers("piper", folder / voice)


@pytest.fixture(scope="module")
def recording(speech, tmp_path_factory):
    silence = np.zeros(VOICE_RATE)
    audio = np.concatenate([part for sentence in speech[0].values() for part in (silence, sentence)] + [silence])
    moments = np.arange(0, len(audio), VOICE_RATE / RECORDING_RATE)
    path = tmp_path_factory.mktemp("speech") / "recording.npy"
    np.save(path, np.interp(moments, np.arange(len(audio)), audio).astype(np.float32))
    return path


def exported(repository, revision):
    """The folder of optimum's float32 export, which appears only when it is whole."""
    folder = EXPORTS / revision
    if not folder.exists():
        partial = folder.with_suffix(".partial")
        subprocess.run([PYTHON, "-c", EXPORT, repository, revision, partial], check=True)
        partial.rename(folder)
    return folder


def assert_same_tokens(theirs, ours, words):
    print(*ours["texts"], sep="\n")
    assert words in " ".join(theirs["texts"])
    for name, wanted in theirs.items():
        assert ours[name].tolist() == wanted.tolist(), name


def assert_close(theirs, ours, names, limit=2e-4):
    for name in names:
        assert ours[name].shape == theirs[name].shape, name
        error = np.linalg.norm(ours[name] - theirs[name]) / np.linalg.norm(theirs[name])
        print(f"{name}: relative L2 error {error:.1e}")
        assert error < limit, name


def test_rapidocr(answers):
    theirs, ours = answers("rapidocr_onnxruntime")
    assert "".join(ours["texts"]).replace(" ", "") == "".join(uses.LINES).replace(" ", "")
    assert_array_equal(ours["texts"], theirs["texts"])
    assert_array_equal(ours["boxes"], theirs["boxes"])
    assert_close(theirs, ours, ["scores"])


def test_piper(speech):
    theirs, ours = speech
    assert all(len(sentence) > VOICE_RATE for sentence in ours.values())
    assert_close(theirs, ours, ["sentence_0", "sentence_1"])


def test_silero_vad(answers, recording):
    theirs, ours = answers("silero_vad", recording)
    assert len(ours["spans"]) == 2
    assert_array_equal(ours["spans"], theirs["spans"])
    assert_close(theirs, ours, ["wide", "narrow"])


def test_fastembed(answers, minilm):
    theirs, ours = answers("fastembed", minilm)
    boat, ship, baking = ours["embeddings"]
    assert boat @ ship > boat @ baking + 0.2
    assert_close(theirs, ours, ["embeddings"])


def test_optimum(answers, minilm):
    assert_close(*answers("optimum", minilm), ["plain", "bound"])


@pytest.mark.parametrize("batch", [1, 2])
def test_greedy_tokens_of_smollm2(answers, batch):
    folder = exported("HuggingFaceTB/SmolLM2-135M-Instruct", "12fd25f77366fa6b3b4b768ec3050bf629380bac")
    questions = ["Describe the capital of France.", "What keeps a sailing boat upright in a strong wind?"]
    assert_same_tokens(*answers("optimum_chat", folder, *questions[:batch]), "Paris")


def test_greedy_tokens_of_flan_t5(answers):
    folder = exported("google/flan-t5-small", "0fc9ddf78a1e988dac52e2dac162b0ede4fd74ab")
    assert_same_tokens(*answers("optimum_translation", folder), "Minuten")


def test_greedy_tokens_of_whisper(answers, recording):
    folder = exported("openai/whisper-tiny", "169d4a4341b33bc18d8881c4b69c2e104e1cc0af")
    assert_same_tokens(*answers("optimum_transcription", folder, recording), "minutes")


def test_onnxruntime_genai(answers, tmp_path):
    decoder.write_folder(tmp_path, "tiny", "f32")
    theirs, ours = answers("onnxruntime_genai", tmp_path, *uses.SEARCHES)
    for search in uses.SEARCHES:
        assert_array_equal(ours[search], theirs[search], search)
    assert_close(theirs, ours, ["greedy logits"])
