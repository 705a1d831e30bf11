"""Runs each guide's commands as the page gives them. tests/release has the guide for C#.

By default small stand-ins take the place of the section "Prepare". tests/guides/run.sh runs that section too, each
guide in a new environment that holds only the wheel.
"""

import json
import os
import re
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import pytest
import stand_ins
from guide_pages import ROOT, commands, promised

from models import decoder

sys.path.append(str(ROOT / "tests/real"))
import sources

WHEEL = os.environ.get("KEELRT_GUIDES_WHEEL")
BOX = r"  0\.\d\d ( \d+){4}\n"


class Reader:
    def __init__(self, folder, build_dir):
        self.folder = folder
        shutil.copytree(ROOT / "examples", folder / "examples")
        programs = [folder / "venv/bin"] if WHEEL else [build_dir / "bin", Path(sys.executable).parent]
        self.variables = os.environ | {
            "PATH": os.pathsep.join([*map(str, programs), os.environ["PATH"]]),
            "PYTHONPATH": "" if WHEEL else str(build_dir / "python"),
        }

    def run(self, script, status=0):
        done = subprocess.run(
            ["bash", "-ec", script], cwd=self.folder, env=self.variables, capture_output=True, text=True, timeout=1200
        )
        assert done.returncode == status, done.stdout + done.stderr
        return done.stderr if status else done.stdout

    def prepare(self, guide, stand_in):
        if WHEEL:
            self.run(commands(guide, "Prepare"))
        else:
            stand_in(self.folder)


@pytest.fixture
def reader(tmp_path, build_dir):
    reader = Reader(tmp_path, build_dir)
    if WHEEL:
        reader.run(f"'{sys.executable}' -m venv venv && venv/bin/pip install '{WHEEL}'")
    yield reader
    # With PyTorch it takes gigabytes.
    shutil.rmtree(tmp_path / "venv", ignore_errors=True)


def published_minilm(folder):
    (folder / "minilm/onnx").mkdir(parents=True)
    for file in ("onnx/model.onnx", "tokenizer.json"):
        (folder / "minilm" / file).symlink_to(sources.hub_file(sources.MINILM, file))


def test_embeddings(reader):
    reader.prepare("embeddings", published_minilm)
    assert reader.run(commands("embeddings", "Run")) == promised("embeddings")


@pytest.mark.skipif(bool(WHEEL), reason="the next test has the real export")
def test_yolo(reader):
    stand_ins.detector(reader.folder)
    lines = reader.run(commands("yolo", "Run")).splitlines()
    assert lines[:3] == ["cat  0.90  540 220 740 420", "dog  0.70  544 220 744 420", "cat  0.60  0 40 140 120"]
    assert not lines[3].startswith(("cat", "dog"))


@pytest.mark.skipif(not WHEEL, reason="needs tests/guides/run.sh")
def test_yolo_as_ultralytics_exports_it(reader):
    """The network is untrained, so that nothing is downloaded, and all its scores are low."""
    stand_ins.detector(reader.folder)
    reader.variables["YOLO_OFFLINE"] = "true"
    reader.run(commands("yolo", "Prepare").replace("yolo11n.pt", "yolo11n.yaml"))
    assert not re.search(BOX, reader.run(commands("yolo", "Run")))
    assert re.search(BOX, reader.run("python examples/yolo.py yolo11n.onnx photo.jpg --confidence 0"))


def test_a_language_model(reader):
    def seeded(folder):
        decoder.write_folder(folder / "smollm2", "tiny", "f32")
        stand_ins.word_tokenizer(folder / "smollm2/tokenizer.json", [f"Paris{token}" for token in range(1003)])
        template = {"chat_template": "{{ messages[-1].content }}"}
        (folder / "smollm2/tokenizer_config.json").write_text(json.dumps(template))

    reader.prepare("language-model", seeded)
    assert "Paris" in reader.run(commands("language-model", "Run"))


@pytest.mark.skipif(bool(WHEEL), reason="the next test has the real model")
def test_whisper(reader):
    stand_ins.whisper(reader.folder)
    assert reader.run(commands("whisper", "Run")) == "one two\none two\n"
    assert 'no language "xx"' in reader.run("python examples/transcribe.py whisper speech.wav --language xx", status=2)
    (reader.folder / "my talk.mp3").write_bytes(b"ID3" + bytes(100))
    assert "ffmpeg -i 'my talk.mp3'" in reader.run("python examples/transcribe.py whisper 'my talk.mp3'", status=2)


@pytest.mark.skipif(not WHEEL, reason="needs tests/guides/run.sh")
def test_whisper_hears_what_piper_says(reader):
    reader.run(commands("whisper", "Prepare") + "\npip install piper-tts scipy")
    voice = sources.hub_file(*sources.ON_THE_HUB["piper"])
    sources.hub_file(sources.PIPER, sources.ON_THE_HUB["piper"][1] + ".json")
    reader.run(f"python -m piper -m '{voice}' -f said.wav -- The weather is very nice today.")
    resample = "w.write('speech.wav', 16000, s.resample_poly(w.read('said.wav')[1] / 2, 320, 441).astype('i2'))"
    reader.run(f'python -c "import scipy.io.wavfile as w, scipy.signal as s; {resample}"')
    assert "the weather is very nice today" in reader.run(commands("whisper", "Run")).lower()


def test_tabular_models(reader):
    table = "".join(line.rpartition(",")[0] + "\n" for line in promised("tabular").splitlines())
    reader.prepare("tabular", lambda folder: stand_ins.forest(folder, table))
    assert reader.run(commands("tabular", "Run")) == promised("tabular")
    (reader.folder / "table.csv").write_text("\ufeff" + table.replace(",", ", ") + ",,,\n\n", "utf-8", newline="\r\n")
    assert reader.run(commands("tabular", "Run")) == promised("tabular")
    (reader.folder / "table.csv").write_text(table.replace(",", ";").replace(".", ","))
    european = commands("tabular", "Run") + " --delimiter ';'"
    assert "line 2: " in reader.run(european, status=2)
    assert reader.run(european + " --decimal ,") == promised("tabular").replace(",", ";").replace(".", ",")
    (reader.folder / "table.csv").write_text(table.replace("4.7", ""))
    assert "line 3: petal_length is ''" in reader.run(commands("tabular", "Run"), status=2)
    (reader.folder / "table.csv").write_text(table.replace("petal_width", "width"))
    assert "no column 'petal_width'" in reader.run(commands("tabular", "Run"), status=2)


def test_from_tensorrt(reader, build_dir):
    if not (WHEEL or (build_dir / "bin/keelrt-server").exists()):
        pytest.skip("needs the server")
    reader.prepare("embeddings", stand_ins.encoder)
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    said = reader.run(f"{commands('from-tensorrt', 'Run')} {port}")
    assert "&&&& PASSED" in said and "Concurrency: 2" in said
    (states,) = json.loads((reader.folder / "answer.json").read_text())["outputs"]
    assert states["shape"][:2] == [1, 3]


def test_why_slow(reader):
    reader.prepare("embeddings", stand_ins.encoder)
    said = reader.run(commands("why-slow", "Run"))
    assert "last_hidden_state: error" in said and "3090" in said
    assert "healthy" in json.loads((reader.folder / "here.json").read_text())
    assert "<html" in (reader.folder / "report.html").read_text(encoding="utf-8")
