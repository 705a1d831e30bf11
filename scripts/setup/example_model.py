"""Prints the path of all-MiniLM-L6-v2 or, if that cannot be had, of a small model saved at the given path."""

import sys

import numpy as np
import onnx
from huggingface_hub import hf_hub_download

REPOSITORY = "Xenova/all-MiniLM-L6-v2"

ENCODER = """
<ir_version: 9, opset_import: ["" : 17]>
encoder (int64[batch, sequence] input_ids) => (float[batch, sequence, 64] last_hidden_state) {
    embedded = Gather(table, input_ids)
    queries = MatMul(embedded, projection)
    keys = Transpose<perm = [0, 2, 1]>(embedded)
    scores = MatMul(queries, keys)
    weights = Softmax(scores)
    attended = MatMul(weights, embedded)
    summed = Add(attended, embedded)
    last_hidden_state = LayerNormalization(summed, gain)
}
"""


def save_small_encoder(path: str) -> None:
    model, random = onnx.parser.parse_model(ENCODER), np.random.default_rng(0)
    for name, shape in {"table": (1000, 64), "projection": (64, 64), "gain": (64,)}.items():
        weights = random.normal(scale=0.2, size=shape).astype(np.float32)
        model.graph.initializer.append(onnx.numpy_helper.from_array(weights, name))
    onnx.save(model, path)


def main(fallback: str) -> str:
    print(f"Fetching {REPOSITORY} (90 MB) from huggingface.co", file=sys.stderr)
    try:
        return hf_hub_download(REPOSITORY, "onnx/model.onnx")
    except Exception as error:  # The hub's client passes on the errors of several HTTP libraries.
        print(f"That failed: {error}\nUsing a small model with random weights, made here, instead.", file=sys.stderr)
        save_small_encoder(fallback)
        return fallback


if __name__ == "__main__":
    print(main(sys.argv[1]))
