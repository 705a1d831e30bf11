"""SmolLM2-135M-Instruct, in the forms that onnxruntime-genai's model builder writes for the CPU."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from checking import Setting, load_oracle
from settings import error
from sources import FOLDER, SMOLLM, hub_file, skipping_if_unreachable
from tokenizers import Tokenizer

import keelrt

QUESTION = "<|im_start|>user\nWhat keeps a sailing boat upright?<|im_end|>\n<|im_start|>assistant\n"
QUIET = os.environ | {"ORT_DISABLE_TELEMETRY": "1"}


@pytest.fixture(scope="module")
def genai(tmp_path_factory):
    """It has a folder of its own, since it asks for newer packages than the other tests use."""
    folder = tmp_path_factory.mktemp("genai")
    pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--no-compile", "--target", folder]
    with skipping_if_unreachable("onnxruntime-genai"):
        subprocess.run([*pip, "onnxruntime-genai==0.18.0", "onnx-ir==1.2.0"], check=True, capture_output=True)
    return folder


def built(genai, precision):
    folder = FOLDER / f"smollm2_{precision}"
    if not (folder / "tokenizer.json").exists():  # the builder writes it last
        for name in ("config.json", "generation_config.json", "tokenizer.json", "tokenizer_config.json"):
            hub_file(SMOLLM, name)
        source = hub_file(SMOLLM, "model.safetensors").parent
        builder = ["-m", "onnxruntime_genai.models.builder", "-i", source, "-o", folder, "-p", precision, "-e", "cpu"]
        subprocess.run([sys.executable, *builder], cwd=genai, env=QUIET, check=True)
    return folder


def encoded(text):
    return Tokenizer.from_file(str(hub_file(SMOLLM, "tokenizer.json"))).encode(text).ids


def generated(genai, runtime):
    program = [sys.executable, Path(__file__).with_name("genai_in_c.py")]
    arguments = [genai / "onnxruntime_genai/libonnxruntime-genai.so", built(genai, "fp32"), 128, *encoded(QUESTION)]
    environment = QUIET | {"ORT_LIB_PATH": str(runtime)}
    return list(map(int, subprocess.check_output([*program, *map(str, arguments)], env=environment).split()))


@pytest.fixture(scope="module")
def their_tokens(genai):
    return generated(genai, next(Path(onnxruntime.__file__).parent.glob("capi/libonnxruntime.so*")))


def test_greedy_tokens_through_the_c_library(genai, their_tokens, build_dir):
    assert len(set(their_tokens)) > 30
    assert generated(genai, build_dir / "lib/keelrt-onnxruntime/libonnxruntime.so.1") == their_tokens


def test_greedy_tokens_of_the_generator(genai, their_tokens):
    prompt = encoded(QUESTION)
    generator = keelrt.Generator(built(genai, "fp32"), Setting("cpu").options())
    tokens = prompt + list(generator.generate(prompt, max_new_tokens=len(their_tokens) - len(prompt), temperature=0))
    print(f"{len(tokens)} tokens")
    assert tokens == their_tokens


def test_four_bit_logits_are_as_accurate(genai, their_tokens):
    exact, model = load_oracle(built(genai, "fp32") / "model.onnx"), built(genai, "int4") / "model.onnx"
    feed = {"input_ids": np.int64([their_tokens]), "attention_mask": np.ones((1, len(their_tokens)), np.int64)}
    feed |= {past.name: np.zeros((1, 3, 0, 64), np.float32) for past in exact.get_inputs()[2:]}
    wanted = exact.run(["logits"], feed)[0]
    ours, theirs = (error(load(model).run(["logits"], feed)[0], wanted) for load in (Setting("cpu").load, load_oracle))
    print(f"error {ours:.4f}, ONNX Runtime's {theirs:.4f}")
    assert ours <= 1.05 * theirs
