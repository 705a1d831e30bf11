"""Packages that were written for ONNX Runtime give the same answers under `python -m keelrt`. See run.sh."""

import json
import os
import shutil
import subprocess
from collections import Counter
from pathlib import Path

import numpy as np
import onnx
import pytest
import sources
import uses
from kokoro_cuts import PHASE, SPECTRUM
from numpy.testing import assert_array_equal
from sources import GPT2, KOKORO, MINILM, PIPER, SMOLLM, WHISPER

from models import decoder

PYTHON = os.environ.get("KEELRT_DROP_IN_PYTHON")
pytestmark = pytest.mark.skipif(not PYTHON, reason="tests/drop_in/run.sh installs the packages and runs these")

VOICE_RATE, RECORDING_RATE = 22050, 16000
MODELS = Path(os.environ.get("KEELRT_DROP_IN_MODELS", ""))
FLAN_T5 = "google/flan-t5-small"
REVISIONS = sources.REVISIONS | {FLAN_T5: "0fc9ddf78a1e988dac52e2dac162b0ede4fd74ab"}
EXPORT = """
import sys
from optimum.exporters.onnx import main_export

repository, folder = sys.argv[1:3]
main_export(repository, folder, revision=sys.argv[3], do_validation=False)
"""


def download(repository, patterns):
    import huggingface_hub

    return Path(huggingface_hub.snapshot_download(repository, revision=REVISIONS[repository], allow_patterns=patterns))


def made(name, program, *more):
    """The folder that the program fills, which appears only when it is whole."""
    folder = MODELS / name
    if not folder.exists():
        partial = MODELS / f"{name}.partial"
        quiet = {"ORT_DISABLE_TELEMETRY": "1", "HF_HUB_DISABLE_TELEMETRY": "1"}
        subprocess.run([PYTHON, *program, name, partial, *more], env=os.environ | quiet, check=True)
        partial.rename(folder)
    return folder


def exported(repository):
    """optimum's float32 export."""
    return made(repository, ["-c", EXPORT], REVISIONS[repository])


def seeded(name):
    return made(name, [Path(__file__).with_name("seeded.py")])


@pytest.fixture(scope="module")
def minilm(tmp_path_factory):
    """The model beside its tokenizer, as all the packages can take it."""
    source, folder = download(MINILM, ["*.json", "vocab.txt", "onnx/model.onnx"]), tmp_path_factory.mktemp("minilm")
    for file in [*source.glob("*.json"), source / "vocab.txt", source / "onnx/model.onnx"]:
        shutil.copy(file, folder)
    return folder


@pytest.fixture(scope="module")
def voice():
    name = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
    return download(PIPER, [name, f"{name}.json"]) / name


@pytest.fixture(scope="module")
def speech(answers, voice):
    return answers("piper", voice)


@pytest.fixture(scope="module")
def recording(speech, tmp_path_factory):
    silence = np.zeros(VOICE_RATE)
    audio = np.concatenate([part for sentence in speech[0].values() for part in (silence, sentence)] + [silence])
    moments = np.arange(0, len(audio), VOICE_RATE / RECORDING_RATE)
    path = tmp_path_factory.mktemp("speech") / "recording.npy"
    np.save(path, np.interp(moments, np.arange(len(audio)), audio).astype(np.float32))
    return path


def assert_same_tokens(theirs, ours, words):
    print(*ours["texts"], sep="\n")
    assert words in " ".join(theirs["texts"])
    for name, wanted in theirs.items():
        assert ours[name].tolist() == wanted.tolist(), name


def error(got, wanted):
    assert got.shape == wanted.shape
    return np.linalg.norm(got - wanted) / np.linalg.norm(wanted)


def assert_close(theirs, ours, names):
    for name in names:
        print(f"{name}: relative L2 error {error(ours[name], theirs[name]):.1e}")
        assert error(ours[name], theirs[name]) < 2e-4, name


def assert_same_embeddings(theirs, ours):
    boat, ship, baking = ours["embeddings"][:3]
    assert boat @ ship > boat @ baking + 0.2
    assert_close(theirs, ours, ["embeddings"])


@pytest.mark.parametrize("package", ["rapidocr", "rapidocr_onnxruntime"])
def test_rapidocr(answers, package):
    theirs, ours = answers(package)
    assert "".join(ours["texts"]).replace(" ", "") == "".join(uses.LINES).replace(" ", "")
    assert_array_equal(ours["texts"], theirs["texts"])
    assert_array_equal(ours["boxes"], theirs["boxes"])
    assert_close(theirs, ours, ["scores"])


def test_rembg(answers):
    theirs, ours = (each["cutout"].astype(int) for each in answers("rembg", seeded("u2net")))
    assert theirs[:, :, 3].std() > 10
    # The mask is truncated to bytes and then enlarged, so a last bit can move a few pixels by a level or two.
    print(f"{np.mean(ours != theirs):.1e} of the bytes differ")
    assert np.abs(ours - theirs).max() <= 2 and np.mean(ours != theirs) < 0.01


def test_insightface(answers, tmp_path):
    theirs, ours = answers("insightface", seeded("faces"))
    assert theirs["embedding"].shape == (4, 512)
    assert_close(theirs, ours, ["bbox", "kps", "det_score"])
    # Faces are cropped in bytes, where the last bit of a key point can change a pixel by a level. So ONNX Runtime
    # crops at KeelRT's key points.
    np.save(key_points := tmp_path / "key_points.npy", ours["kps"])
    theirs, _ = answers("insightface", seeded("faces"), key_points, timed=False)
    assert_close(theirs, ours, ["embedding"])


def test_piper(speech):
    theirs, ours = speech
    assert all(len(sentence) > VOICE_RATE for sentence in ours.values())
    assert_close(theirs, ours, ["sentence_0", "sentence_1"])


def test_kokoro_onnx(answers, tmp_path):
    """The model magnifies rounding in two places, as tests/real/kokoro_cuts.py says.

    So the package runs copies of it that end at each place in turn, and have ONNX Runtime's values at the earlier ones.
    """
    style = np.random.default_rng(0).normal(0, 0.1, (1, 1, 256))
    np.savez(voices := tmp_path / "voices.npz", seeded=np.float32(style.repeat(510, 0)))
    published = download(KOKORO, ["onnx/model.onnx"]) / "onnx/model.onnx"
    theirs, ours = answers("kokoro_onnx", published, voices)
    assert len(theirs["audio"]) == len(ours["audio"]) > 48000 and np.isfinite(ours["audio"]).all()

    model = onnx.load(published)
    graph = model.graph
    for end, shape in [(PHASE, (1, 9, -1)), (SPECTRUM, (1, -1, 11, 2)), (graph.output[0].name, -1)]:
        graph.output[0].CopyFrom(onnx.helper.make_tensor_value_info(end, onnx.TensorProto.FLOAT, None))
        onnx.save(model, tmp_path / "part.onnx")
        theirs, ours = answers("kokoro_onnx", tmp_path / "part.onnx", voices, timed=False)
        assert_close(theirs, ours, ["audio"])
        graph.initializer.append(onnx.numpy_helper.from_array(theirs["audio"].reshape(shape), f"{end} given"))
        for node in graph.node:
            node.input[:] = [f"{end} given" if name == end else name for name in node.input]


def test_sherpa_onnx(answers, voice, recording, tmp_path):
    model, config = onnx.load(voice), json.loads(Path(f"{voice}.json").read_text())
    facts = {"model_type": "vits", "comment": "piper", "language": "English", "voice": config["espeak"]["voice"]}
    onnx.helper.set_model_props(model, facts | {"has_espeak": "1", "n_speakers": "1", "sample_rate": str(VOICE_RATE)})
    onnx.save(model, tmp_path / "voice.onnx")
    (tmp_path / "tokens.txt").write_text("".join(f"{key} {ids[0]}\n" for key, ids in config["phoneme_id_map"].items()))
    theirs, ours = answers("sherpa_onnx", tmp_path, recording)
    assert len(ours["spans"]) == 2 and len(ours["audio"]) > 2 * VOICE_RATE
    assert_array_equal(ours["spans"], theirs["spans"])
    assert_close(theirs, ours, ["audio"])


def test_silero_vad(answers, recording):
    theirs, ours = answers("silero_vad", recording)
    assert len(ours["spans"]) == 2
    assert_array_equal(ours["spans"], theirs["spans"])
    assert_close(theirs, ours, ["wide", "narrow"])


def test_faster_whisper(answers, recording):
    theirs, ours = answers("faster_whisper", recording)
    assert len(ours["spans"]) == 20
    assert_array_equal(ours["spans"], theirs["spans"])
    assert_close(theirs, ours, ["probabilities"])


def test_workers_of_joblib(answers, recording):
    assert_close(*answers("joblib_workers", recording, processes=2, timed=False), ["probabilities"])


def test_onnx_asr(answers, recording):
    assert_same_tokens(*answers("onnx_asr", exported(WHISPER), recording), "minutes")


def test_fastembed(answers, minilm):
    assert_same_embeddings(*answers("fastembed", minilm))


def test_workers_of_fastembed(answers, minilm):
    assert_same_embeddings(*answers("fastembed", minilm, "2", processes=3, timed=False))


def test_chromadb(answers, minilm):
    theirs, ours = answers("chromadb", minilm)
    assert ours["nearest"][0] == "baking"
    assert_array_equal(ours["nearest"], theirs["nearest"])
    assert_same_embeddings(theirs, ours)


def test_sentence_transformers(answers, minilm):
    assert_same_embeddings(*answers("sentence_transformers", minilm))


def test_optimum(answers, minilm):
    assert_close(*answers("optimum", minilm), ["plain", "bound"])


@pytest.mark.parametrize("batch", [1, 2])
def test_greedy_tokens_of_smollm2(answers, batch):
    questions = ["Describe the capital of France.", "What keeps a sailing boat upright in a strong wind?"]
    assert_same_tokens(*answers("optimum_chat", exported(SMOLLM), *questions[:batch], timed=batch == 1), "Paris")


def test_greedy_tokens_of_flan_t5(answers):
    assert_same_tokens(*answers("optimum_translation", exported(FLAN_T5)), "Minuten")


def test_greedy_tokens_of_whisper(answers, recording):
    assert_same_tokens(*answers("optimum_transcription", exported(WHISPER), recording), "minutes")


@pytest.mark.parametrize(("size", "searches"), [("tiny", list(uses.SEARCHES)), ("135m", ["greedy"])])
def test_onnxruntime_genai(answers, tmp_path, size, searches):
    decoder.write_folder(tmp_path, size, "f32")
    theirs, ours = answers("onnxruntime_genai", tmp_path, *searches, timed=size != "tiny")
    for search in searches:
        assert_array_equal(ours[search], theirs[search], search)
    assert_close(theirs, ours, ["greedy logits"])


def test_onnxruntime_extensions(answers, minilm):
    if subprocess.run([PYTHON, "-c", "import sys; sys.exit(sys.version_info >= (3, 14))"]).returncode:
        pytest.skip("onnxruntime-extensions has no wheel for this Python")
    theirs, ours = answers("onnxruntime_extensions", minilm, download(GPT2, ["*.json", "merges.txt"]))
    for name, wanted in theirs.items():
        assert wanted.size > 30
        assert_array_equal(ours[name], wanted, name)


def test_onnx_runtimes_optimisers(answers, minilm):
    tools = ["optimize_model", "in_memory", "optimum", "pre_process"]
    theirs, ours = answers("made_by_tools", minilm, *tools, timed=False)
    assert_close(theirs, ours, tools)
    for tool in tools[:3]:
        wanted, got = (Counter(each[f"{tool} operators"].tolist()) for each in (theirs, ours))
        print(tool, wanted, got, sep="\n")
        assert wanted["Attention"] == got["Attention"] and got["SkipLayerNormalization"] >= 12


@pytest.mark.parametrize(("tool", "operator"), [("eight_bits", "MatMulInteger"), ("four_bits", "MatMulNBits")])
def test_onnx_runtimes_quantisers(answers, minilm, tool, operator):
    """The 4-bit quantiser rounds the weights in ONNX Runtime's native module, so that is loaded."""
    both = answers("made_by_tools", minilm, tool, borrows=tool == "four_bits", timed=False)
    assert [each[f"{tool} operators"].tolist().count(operator) for each in both] == [36, 36]
    theirs, ours = (error(each[tool], both[0]["source"]) for each in both)
    print(f"relative L2 error against the float model: {ours:.3f}, and {theirs:.3f} on ONNX Runtime")
    assert ours < 1.2 * theirs
