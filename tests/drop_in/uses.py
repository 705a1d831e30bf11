"""Uses a package as its own documentation does, and saves what it gives.

    uses.py PACKAGE onnxruntime|keelrt RESULTS.npz [ARGUMENT...]

The only difference between the two libraries is in main().
"""

import importlib
import os
import sys
from pathlib import Path

import numpy as np

SENTENCES = [
    "The keel keeps a boat upright.",
    "A sailing ship leans into the wind, and rights itself again when the gust has passed.",
    "Bake for twenty minutes.",
]
LINES = ["KeelRT reads this line", "Invoice 2048: total 31.50"]
SEARCHES = {
    "greedy": {},
    "padded batch": {"batch_size": 3},
    "growing cache": {"past_present_share_buffer": False},
    "beams": {"num_beams": 2, "past_present_share_buffer": False},
}


def rapidocr_onnxruntime():
    from PIL import Image, ImageDraw, ImageFont
    from rapidocr_onnxruntime import RapidOCR

    page = Image.new("RGB", (640, 200), "white")
    for row, line in enumerate(LINES):
        ImageDraw.Draw(page).text((30, 30 + 80 * row), line, "black", ImageFont.load_default(40))
    boxes, texts, scores = zip(*RapidOCR()(page)[0], strict=True)
    return {"boxes": boxes, "texts": texts, "scores": scores}


def piper(voice):
    from piper import PiperVoice, SynthesisConfig

    # Without noise, since the two libraries draw different random numbers.
    chunks = PiperVoice.load(voice).synthesize(
        " ".join(SENTENCES[::2]), SynthesisConfig(noise_scale=0, noise_w_scale=0)
    )
    return {f"sentence_{index}": chunk.audio_float_array for index, chunk in enumerate(chunks)}


def silero_vad(recording):
    import torch
    from silero_vad import get_speech_timestamps, load_silero_vad

    model, audio = load_silero_vad(onnx=True), torch.from_numpy(np.load(recording))
    spans = [(span["start"], span["end"]) for span in get_speech_timestamps(audio, model)]
    return {"spans": spans, "wide": model.audio_forward(audio, 16000), "narrow": model.audio_forward(audio[::2], 8000)}


def fastembed(folder):
    from fastembed import TextEmbedding
    from fastembed.common.model_description import ModelSource, PoolingType

    name = "Xenova/all-MiniLM-L6-v2"
    TextEmbedding.add_custom_model(name, PoolingType.MEAN, True, ModelSource(hf=name), 384)
    return {"embeddings": list(TextEmbedding(name, specific_model_path=folder).embed(SENTENCES, batch_size=2))}


def optimum(folder):
    from optimum.onnxruntime import ORTModelForFeatureExtraction
    from transformers import AutoTokenizer

    tokens = AutoTokenizer.from_pretrained(folder)(SENTENCES, padding=True, return_tensors="pt")
    model = ORTModelForFeatureExtraction.from_pretrained(folder, subfolder="onnx", file_name="model.onnx")
    plain = model(**tokens).last_hidden_state
    model.use_io_binding = True
    return {"plain": plain, "bound": model(**tokens).last_hidden_state}


def greedy(model, inputs, decode, ways=("plain", "bound")):
    answers = {}
    for way in ways:
        model.use_io_binding = way == "bound"
        answers[way] = model.generate(**inputs, max_new_tokens=48, do_sample=False, num_beams=1)
    return answers | {"texts": decode(answers["plain"], skip_special_tokens=True)}


def optimum_chat(folder, *questions):
    from optimum.onnxruntime import ORTModelForCausalLM
    from transformers import AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(folder, padding_side="left")
    chats = [[{"role": "user", "content": question}] for question in questions]
    inputs = tokenizer.apply_chat_template(
        chats, add_generation_prompt=True, padding=True, return_dict=True, return_tensors="pt"
    )
    return greedy(ORTModelForCausalLM.from_pretrained(folder), inputs, tokenizer.batch_decode)


def optimum_translation(folder):
    from optimum.onnxruntime import ORTModelForSeq2SeqLM
    from transformers import AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(folder)
    inputs = tokenizer([f"Translate to German: {text}" for text in SENTENCES], padding=True, return_tensors="pt")
    # optimum miscalculates flan-t5-small's head depth, so its merged decoder and its IOBinding fail on ONNX Runtime.
    model = ORTModelForSeq2SeqLM.from_pretrained(folder, use_merged=False)
    return greedy(model, inputs, tokenizer.batch_decode, ways=["plain"])


def optimum_transcription(folder, recording):
    from optimum.onnxruntime import ORTModelForSpeechSeq2Seq
    from transformers import AutoProcessor

    processor = AutoProcessor.from_pretrained(folder)
    inputs = processor(np.load(recording), sampling_rate=16000, return_tensors="pt")
    return greedy(ORTModelForSpeechSeq2Seq.from_pretrained(folder), inputs, processor.batch_decode)


def onnxruntime_genai(folder, *searches):
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime_genai as genai

    model, answers = genai.Model(folder), {}
    prompts = np.int32([[5, 17, 900, 3, 41], [8, 9, 0, 0, 0], [70, 6, 6, 12, 0]])  # 0 is the padding
    for search in searches:
        options, parameters = {"batch_size": 1, "max_length": 72} | SEARCHES[search], genai.GeneratorParams(model)
        parameters.set_search_options(**options)
        generator = genai.Generator(model, parameters)
        generator.append_tokens(prompts[: options["batch_size"]])
        answers[f"{search} logits"] = generator.get_output("logits").copy()
        while not generator.is_done():
            generator.generate_next_token()
        answers[search] = [generator.get_sequence(i).copy() for i in range(options["batch_size"])]
    return answers


def main(package, library, results, *arguments):
    if library == "keelrt":
        sys.modules["onnxruntime"] = None  # as if it were not installed
        importlib.import_module("keelrt").replace_onnxruntime()
    answers = globals()[package](*arguments)
    has_loaded_onnxruntime = "/onnxruntime/capi/" in Path("/proc/self/maps").read_text()
    assert has_loaded_onnxruntime == (library == "onnxruntime")
    np.savez(results, **{name: np.asarray(value) for name, value in answers.items()})


if __name__ == "__main__":
    main(*sys.argv[1:])
