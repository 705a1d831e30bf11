"""Times onnxruntime-extensions' tokenizers and a Python callback beside ONNX Runtime, and compares their answers.

It needs onnxruntime-extensions, sentencepiece and tokenizers, with which it trains small vocabularies on seeded words.
"""

import io
import json
import random
import statistics
import sys
import time
from collections.abc import Callable
from typing import Any

import numpy as np
import onnx
import onnxruntime
import onnxruntime_extensions as extensions
import sentencepiece
import tokenizers

import keelrt

DOMAIN = "ai.onnx.contrib"
VOCABULARY = 4000
Case = tuple[onnx.ModelProto, dict[str, Any]]


@extensions.onnx_op(op_type="Twice")  # type: ignore[untyped-decorator]
def twice(x: Any) -> Any:
    return x + x


def sentences(count: int) -> list[str]:
    seeded = random.Random(0)
    words = ["".join(seeded.choices("aaeeiioustnrlmkdpé", k=seeded.randint(2, 9))) for _ in range(3000)]
    return [" ".join(seeded.choices(words, k=seeded.randint(10, 30))).capitalize() + "." for _ in range(count)]


def one_node(op_type: str, **attributes: object) -> onnx.ModelProto:
    return extensions.make_onnx_model(extensions.SingleOpGraph.build_graph(op_type, **attributes), 18)  # type: ignore[no-any-return]


def cases() -> dict[str, Case]:
    corpus = sentences(2000)
    word_piece, pairs = tokenizers.BertWordPieceTokenizer(), tokenizers.ByteLevelBPETokenizer()
    for tokenizer in (word_piece, pairs):
        tokenizer.train_from_iterator(corpus, VOCABULARY, show_progress=False)
    pairs.add_special_tokens(["<|endoftext|>"])
    pieces = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(corpus), model_writer=pieces, vocab_size=VOCABULARY // 2, minloglevel=2
    )
    words = word_piece.get_vocab()
    merges = "\n".join(" ".join(pair) for pair in json.loads(pairs.to_str())["model"]["merges"])
    bert = one_node("BertTokenizer", vocab="\n".join(sorted(words, key=words.__getitem__)))
    gpt2 = one_node("GPT2Tokenizer", vocab=json.dumps(pairs.get_vocab()), merges=merges)
    unigram = one_node("SentencepieceTokenizer", model=pieces.getvalue())
    flags = {"nbest_size": np.array([0]), "alpha": np.zeros(1, np.float32)} | dict.fromkeys(
        ["add_bos", "add_eos", "reverse", "fairseq"], np.array([False])
    )
    header = f'<ir_version: 9, opset_import: ["" : 18, "{DOMAIN}" : 1]>'
    callback = onnx.parser.parse_model(f"{header} g (float[n] x) => (float[n] y) {{ y = {DOMAIN}.Twice(x) }}")
    signs = onnx.parser.parse_model(
        f"{header} g (float[n] x) => (float[n] a, float[n] b) {{ a, b = {DOMAIN}.NegPos(x) }}"
    )
    one, many = np.array(corpus[:1], object), np.array(corpus[:64], object)
    return {
        "BERT, 1 sentence": (bert, {"text": one}),
        "GPT-2, 1 sentence": (gpt2, {"input_text": one}),
        "GPT-2, 64 sentences": (gpt2, {"input_text": many}),
        "SentencePiece, 1 sentence": (unigram, {"inputs": one} | flags),
        "SentencePiece, 64 sentences": (unigram, {"inputs": many} | flags),
        "NegPos, 1,000,000 floats": (signs, {"x": np.linspace(-1, 1, 1_000_000, dtype=np.float32)}),
        "Python callback, 4 floats": (callback, {"x": np.ones(4, np.float32)}),
        "Python callback, 100,000 floats": (callback, {"x": np.ones(100_000, np.float32)}),
    }


def open_run(runtime: Any, case: Case) -> Callable[[], list[Any]]:
    model, feed = case
    options = runtime.SessionOptions()
    options.register_custom_ops_library(extensions.get_library_path())
    if runtime is keelrt:
        options.register_callback(DOMAIN, "Twice", twice.body)
    session = runtime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])
    return lambda: session.run(None, feed)


def seconds_of(run: Callable[[], object]) -> list[float]:
    times, end = [], time.perf_counter() + 0.1
    while (start := time.perf_counter()) < end:
        run()
        times.append(time.perf_counter() - start)
    return times


def main() -> int:
    print("| Case | KeelRT, us | ONNX Runtime, us | Speed-up |\n|---|---|---|---|")
    wrong = []
    for name, case in cases().items():
        runs = [open_run(runtime, case) for runtime in (keelrt, onnxruntime)]
        if not all(map(np.array_equal, runs[0](), runs[1]())):
            wrong.append(name)
        rounds = [[statistics.median(seconds_of(run)) for run in runs] for _ in range(7)]
        ours, theirs = np.median(rounds, axis=0) * 1e6
        print(f"| {name} | {ours:.1f} | {theirs:.1f} | {theirs / ours:.2f} |")
    if wrong:
        print(f"The answers differ for: {'; '.join(wrong)}", file=sys.stderr)
    return 1 if wrong else 0


if __name__ == "__main__":
    sys.exit(main())
