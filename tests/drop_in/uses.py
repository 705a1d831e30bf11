"""Uses a package as its own documentation does, and saves what it gives in answers.npz. It knows nothing of KeelRT.

    uses.py USE IS_TIMED [ARGUMENT...]

Each use loads its models, and returns a function that does the work.
"""

import os
import socket
import statistics
import sys
import time
from pathlib import Path

import numpy as np

SENTENCES = [
    "The keel keeps a boat upright.",
    "A sailing ship leans into the wind, and rights itself again when the gust has passed.",
    "Bake for twenty minutes.",
]
SPOKEN = " ".join(SENTENCES[::2])
PHONEMES = ["ðə kˈiːl kˈiːps ɐ bˈoʊt ˈʌpɹaɪt.", "bˈeɪk fɔːɹ twˈɛnti mˈɪnɪts."]  # noqa: RUF001
LINES = ["KeelRT reads this line", "Invoice 2048: total 31.50"]
SEARCHES = {
    "greedy": {},
    "padded batch": {"batch_size": 3},
    "growing cache": {"past_present_share_buffer": False},
    "beams": {"num_beams": 2, "past_present_share_buffer": False},
}


def folder_of(package):
    from importlib.util import find_spec

    return Path(find_spec(package).origin).parent


def page():
    from PIL import Image, ImageDraw, ImageFont

    image = Image.new("RGB", (640, 200), "white")
    for row, line in enumerate(LINES):
        ImageDraw.Draw(image).text((30, 30 + 80 * row), line, "black", ImageFont.load_default(40))
    return image


def photograph():
    from PIL import Image

    return Image.open(folder_of("insightface") / "data/images/t1.jpg").resize((640, 443))


def rapidocr_onnxruntime():
    from rapidocr_onnxruntime import RapidOCR

    engine, image = RapidOCR(), page()
    return lambda: dict(zip(("boxes", "texts", "scores"), zip(*engine(image)[0], strict=True), strict=True))


def rapidocr():
    from rapidocr import RapidOCR

    names = {"Det": "PP-OCRv6_det_small", "Cls": "ch_ppocr_mobile_v2.0_cls_mobile", "Rec": "PP-OCRv6_rec_small"}
    paths = {f"{part}.model_path": str(folder_of("rapidocr") / f"models/{name}.onnx") for part, name in names.items()}
    engine, image = RapidOCR(params=paths), page()

    def work():
        result = engine(image)
        return {"boxes": result.boxes, "texts": result.txts, "scores": result.scores}

    return work


def rembg(folder):
    os.environ["U2NET_HOME"] = folder
    from rembg import new_session, remove

    session, image = new_session("u2net_custom", model_path=f"{folder}/u2net.onnx"), photograph()
    return lambda: {"cutout": remove(image, session=session)}


def insightface(folder, key_points=None):
    import pickle

    from insightface.app import FaceAnalysis

    analysis, image = FaceAnalysis(folder), np.array(photograph())[:, :, ::-1].copy()
    analysis.prepare(ctx_id=-1, det_size=(640, 640))
    recognition = analysis.models["recognition"]
    recognition.session = pickle.loads(pickle.dumps(recognition.session))

    def work():
        faces = analysis.get(image, max_num=4)
        for face, points in zip(faces, np.load(key_points) if key_points else [], strict=False):
            face.kps = points
            recognition.get(image, face)
        return {field: [face[field] for face in faces] for field in ("bbox", "kps", "det_score", "embedding")}

    return work


def piper(voice):
    from piper import PiperVoice, SynthesisConfig

    # Without noise, since the two libraries draw different random numbers.
    speaker, config = PiperVoice.load(voice), SynthesisConfig(noise_scale=0, noise_w_scale=0)
    return lambda: {
        f"sentence_{i}": each.audio_float_array for i, each in enumerate(speaker.synthesize(SPOKEN, config))
    }


def kokoro_onnx(model, voices):
    from kokoro_onnx import Kokoro

    kokoro = Kokoro(model, voices)
    return lambda: {"audio": kokoro.create(SPOKEN, "seeded", trim=False)[0]}


def sherpa_onnx(folder, recording):
    import sherpa_onnx as sherpa

    speech = sherpa.GenerationConfig()
    speech.phoneme_codepoints = [[ord(each) for each in sentence] for sentence in PHONEMES]
    vits = sherpa.OfflineTtsVitsModelConfig(
        model=f"{folder}/voice.onnx",
        tokens=f"{folder}/tokens.txt",
        noise_scale=0,
        noise_scale_w=0,
    )
    speaker = sherpa.OfflineTts(sherpa.OfflineTtsConfig(sherpa.OfflineTtsModelConfig(vits=vits, num_threads=2)))
    config = sherpa.VadModelConfig()
    config.silero_vad.model = str(folder_of("silero_vad") / "data/silero_vad.onnx")
    detector, audio = sherpa.VoiceActivityDetector(config), np.load(recording)

    def work():
        detector.reset()
        for start in range(0, len(audio), 512):
            detector.accept_waveform(audio[start : start + 512])
        detector.flush()
        spans = []
        while not detector.empty():
            spans.append((detector.front.start, len(detector.front.samples)))
            detector.pop()
        return {"spans": spans, "audio": speaker.generate(SPOKEN, speech).samples}

    return work


def silero_vad(recording):
    import torch
    from silero_vad import get_speech_timestamps, load_silero_vad

    model, audio = load_silero_vad(onnx=True), torch.from_numpy(np.load(recording))
    return lambda: {
        "spans": [(span["start"], span["end"]) for span in get_speech_timestamps(audio, model)],
        "wide": model.audio_forward(audio, 16000),
        "narrow": model.audio_forward(audio[::2], 8000),
    }


def faster_whisper(recording):
    from faster_whisper.vad import VadOptions, get_speech_timestamps, get_vad_model

    audio, options = np.tile(np.load(recording), 10), VadOptions(min_silence_duration_ms=500, speech_pad_ms=100)
    return lambda: {
        "spans": [(span["start"], span["end"]) for span in get_speech_timestamps(audio, options)],
        "probabilities": get_vad_model()(audio[: len(audio) // 512 * 512].copy()),
    }


def detect_speech(recording):
    return faster_whisper(recording)()["probabilities"]


def joblib_workers(recording):
    from joblib import Parallel, delayed

    return lambda: {"probabilities": [detect_speech(recording), *Parallel(2)([delayed(detect_speech)(recording)] * 4)]}


def onnx_asr(folder, recording):
    from onnx_asr import load_model

    model = load_model("whisper", folder, preprocessor_config={"use_numpy_preprocessors": False})
    audio = np.load(recording)
    return lambda: {"texts": [model.recognize(audio), model.recognize(audio[::2].copy(), sample_rate=8000)]}


def fastembed(folder, workers="0"):
    from fastembed import TextEmbedding

    model = TextEmbedding("sentence-transformers/all-MiniLM-L6-v2", specific_model_path=folder)
    return lambda: {"embeddings": list(model.embed(SENTENCES * 8, batch_size=8, parallel=int(workers) or None))}


def chromadb(folder):
    import chromadb
    from chromadb.utils.embedding_functions import ONNXMiniLM_L6_V2

    ONNXMiniLM_L6_V2.DOWNLOAD_PATH.mkdir(parents=True)
    (ONNXMiniLM_L6_V2.DOWNLOAD_PATH / "onnx").symlink_to(folder)
    embed, client = ONNXMiniLM_L6_V2(), chromadb.EphemeralClient(chromadb.Settings(anonymized_telemetry=False))
    collection = client.create_collection("sentences", embedding_function=embed)
    collection.add(ids=["boat", "ship", "baking"], documents=SENTENCES)
    return lambda: {"embeddings": embed(SENTENCES), "nearest": collection.query(query_texts=["A hot oven"])["ids"][0]}


def sentence_transformers(folder):
    from sentence_transformers import SentenceTransformer

    model = SentenceTransformer(folder, backend="onnx")
    return lambda: {"embeddings": model.encode(SENTENCES * 8, normalize_embeddings=True)}


def optimum(folder):
    from optimum.onnxruntime import ORTModelForFeatureExtraction
    from transformers import AutoTokenizer

    tokens = AutoTokenizer.from_pretrained(folder)(SENTENCES, padding=True, return_tensors="pt")
    model = ORTModelForFeatureExtraction.from_pretrained(folder)
    return lambda: each_way(model, lambda: model(**tokens).last_hidden_state)


def each_way(model, work, ways=("plain", "bound")):
    answers = {}
    for way in ways:
        model.use_io_binding = way == "bound"
        answers[way] = work()
    return answers


def greedy(model, inputs, decode, ways=("plain", "bound")):
    def work():
        answers = each_way(
            model, lambda: model.generate(**inputs, max_new_tokens=48, do_sample=False, num_beams=1), ways
        )
        return answers | {"texts": decode(answers["plain"], skip_special_tokens=True)}

    return work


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
    import onnxruntime_genai as genai

    model = genai.Model(folder)
    prompts = np.int32([[5, 17, 900, 3, 41], [8, 9, 0, 0, 0], [70, 6, 6, 12, 0]])  # 0 is the padding

    def work():
        answers = {}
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

    return work


def onnxruntime_extensions(*folders):
    from onnxruntime_extensions import OrtPyFunction, gen_processing_models
    from transformers import AutoTokenizer

    tokenizers = (AutoTokenizer.from_pretrained(folder, use_fast=False) for folder in folders)
    encoders = [OrtPyFunction(gen_processing_models(each, pre_kwargs={})[0]) for each in tokenizers]
    text = [" ".join([*SENTENCES, "Žádná loď, 没有船."])]
    return lambda: {f"ids_{index}": encode(text)[0] for index, encode in enumerate(encoders)}


def made_by_tools(folder, *tools):
    """The outputs and the operators of the model that each of ONNX Runtime's tools makes."""
    import onnx
    import onnxruntime
    from onnxruntime import quantization
    from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer
    from onnxruntime.transformers.optimizer import optimize_model
    from optimum.onnxruntime import AutoOptimizationConfig, ORTOptimizer
    from transformers import AutoTokenizer

    source, made = f"{folder}/model.onnx", Path("model_optimized.onnx")

    def four_bits():
        quantiser = MatMulNBitsQuantizer(source, block_size=32)
        quantiser.process()
        quantiser.model.save_model_to_file(str(made))

    def pre_process():
        quantization.quant_pre_process(source, made, auto_merge=True)

    def eight_bits():
        pre_process()
        quantization.quantize_dynamic(made, made)

    makers = {
        "optimize_model": lambda: optimize_model(source, "bert", 12, 384).save_model_to_file(str(made)),
        "in_memory": lambda: optimize_model(onnx.load(source), "bert", 12, 384).save_model_to_file(str(made)),
        "optimum": lambda: ORTOptimizer.from_pretrained(folder).optimize(AutoOptimizationConfig.O2(), "."),
        "pre_process": pre_process,
        "eight_bits": eight_bits,
        "four_bits": four_bits,
    }
    feed = dict(AutoTokenizer.from_pretrained(folder)(SENTENCES, padding=True, return_tensors="np"))
    answers = {"source": onnxruntime.InferenceSession(source).run(None, feed)[0]}
    for tool in tools:
        made.unlink(missing_ok=True)
        makers[tool]()
        answers[tool] = onnxruntime.InferenceSession(made).run(None, feed)[0]
        answers[f"{tool} operators"] = [node.op_type for node in onnx.load(made).graph.node]
    return lambda: answers


def refuse_network(event, arguments):
    if event == "socket.getaddrinfo" or (event == "socket.connect" and arguments[0].family != socket.AF_UNIX):
        os.write(2, f"The package tried to reach the network: {arguments}\n".encode())
        os._exit(1)  # A package might catch an exception.


def median_seconds(work):
    times = []
    while len(times) < 3 or sum(times) < 2:
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def main(use, is_timed, *arguments):
    work = globals()[use](*arguments)
    answers = {name: np.asarray(value).copy() for name, value in work().items()}
    np.savez("answers.npz", seconds=median_seconds(work) if is_timed == "1" else 0, **answers)


if __name__ in ("__main__", "__mp_main__"):
    sys.addaudithook(refuse_network)
if __name__ == "__main__":
    main(*sys.argv[1:])
