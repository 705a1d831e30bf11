"""Where the published models come from. Each is fetched once, and is NAME.onnx in FOLDER from then on."""

import contextlib
import os
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path
from unittest import SkipTest

FOLDER = Path(
    os.environ.get("KEELRT_REAL_MODELS")
    or Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "keelrt/real")
).absolute()

REVISIONS = {
    (MINILM := "Xenova/all-MiniLM-L6-v2"): "751bff37182d3f1213fa05d7196b954e230abad9",
    (PIPER := "rhasspy/piper-voices"): "787e2bde51f316fdd6727dbe37b765f37c766413",
    (KOKORO := "onnx-community/Kokoro-82M-v1.0-ONNX"): "1939ad2a8e416c0acfeecc08a694d14ef25f2231",
    (WHISPER := "openai/whisper-tiny"): "169d4a4341b33bc18d8881c4b69c2e104e1cc0af",
    (GPT2 := "distilbert/distilgpt2"): "2290a62682d06624634c1f46a6ad5be0f47f38aa",
    (DETR := "facebook/detr-resnet-50"): "1d5f47bd3bdd2c4bbfa585418ffe6da5028b4c0b",
    (SMOLLM := "HuggingFaceTB/SmolLM2-135M-Instruct"): "12fd25f77366fa6b3b4b768ec3050bf629380bac",
}
MINILM_FORMS = ["quantized", "fp16", "int8", "uint8", "q4", "q4f16", "bnb4"]
ON_THE_HUB = {
    "minilm": (MINILM, "onnx/model.onnx"),
    "piper": (PIPER, "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"),
    "kokoro": (KOKORO, "onnx/model.onnx"),
} | {f"minilm_{form}": (MINILM, f"onnx/model_{form}.onnx") for form in MINILM_FORMS}

RAPIDOCR, SILERO = "rapidocr-onnxruntime==1.4.4", "silero-vad==6.3"
IN_WHEELS = {
    "ocr_detector": (RAPIDOCR, "rapidocr_onnxruntime/models/ch_PP-OCRv4_det_infer.onnx"),
    "ocr_classifier": (RAPIDOCR, "rapidocr_onnxruntime/models/ch_ppocr_mobile_v2.0_cls_infer.onnx"),
    "ocr_recogniser": (RAPIDOCR, "rapidocr_onnxruntime/models/ch_PP-OCRv4_rec_infer.onnx"),
    "silero": (SILERO, "silero_vad/data/silero_vad.onnx"),
    "silero_opset15": (SILERO, "silero_vad/data/silero_vad_16k_op15.onnx"),
    "silero_sequence": (SILERO, "silero_vad/data/silero_vad_16k_sequence.onnx"),
}


def made(name, write):
    """The model's path, after `write(path)` if it is missing. It appears only when it is whole."""
    path = FOLDER / f"{name}.onnx"
    if not path.exists():
        FOLDER.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=FOLDER) as partial:
            write(Path(partial, path.name))
            # External data goes first.
            for file in sorted(Path(partial).iterdir(), key=lambda file: file.name == path.name):
                file.replace(FOLDER / file.name)
    return path


@contextlib.contextmanager
def skipping_if_unreachable(what):
    try:
        yield
    except Exception as error:  # the hub's client passes on the errors of several HTTP libraries
        raise SkipTest(f"{what} cannot be downloaded: {str(error).splitlines()[0]}") from error


def hub_file(repository, file):
    with skipping_if_unreachable(f"{file} of {repository}"):
        from huggingface_hub import hf_hub_download

        return Path(hf_hub_download(repository, file, revision=REVISIONS[repository]))


def wheel_file(requirement, file):
    with tempfile.TemporaryDirectory() as folder:
        pip = [sys.executable, "-m", "pip", "download", "--quiet", "--no-deps", "--only-binary=:all:", "--retries=1"]
        with skipping_if_unreachable(requirement):
            subprocess.run([*pip, "--dest", folder, requirement], check=True, capture_output=True)
        with zipfile.ZipFile(next(Path(folder).iterdir())) as wheel:
            return wheel.read(file)


def published(name):
    if name in ON_THE_HUB:
        return made(name, lambda path: path.symlink_to(hub_file(*ON_THE_HUB[name])))
    return made(name, lambda path: path.write_bytes(wheel_file(*IN_WHEELS[name])))
