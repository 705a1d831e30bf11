"""Ranks sentences by their similarity to a query, with a sentence-embedding model.

python examples/embeddings.py FOLDER QUERY SENTENCE...
"""

import argparse
from pathlib import Path

import numpy as np
from tokenizers import Tokenizer

import keelrt

parser = argparse.ArgumentParser(description="Ranks sentences by their similarity to a query.")
parser.add_argument("folder", type=Path, help="holds onnx/model.onnx and tokenizer.json")
parser.add_argument("query")
parser.add_argument("sentences", nargs="+")
given = parser.parse_args()

session = keelrt.InferenceSession(given.folder / "onnx/model.onnx")
tokenizer = Tokenizer.from_file(str(given.folder / "tokenizer.json"))
# A new length needs no compiling, so pad to the longest sentence and not to a fixed length.
tokenizer.enable_padding(pad_id=(tokenizer.padding or {}).get("pad_id", 0))

encodings = tokenizer.encode_batch([given.query, *given.sentences])
tokens = {
    "input_ids": np.array([each.ids for each in encodings], np.int64),
    "attention_mask": np.array([each.attention_mask for each in encodings], np.int64),
    "token_type_ids": np.array([each.type_ids for each in encodings], np.int64),
}
states = session.run(None, {each.name: tokens[each.name] for each in session.get_inputs()})[0]

# A sentence's embedding is the direction of the mean of its tokens' states, without the padding.
embeddings = (states * tokens["attention_mask"][:, :, None]).sum(axis=1)
embeddings /= np.linalg.norm(embeddings, axis=1, keepdims=True)
for similarity, sentence in sorted(zip(embeddings[1:] @ embeddings[0], given.sentences, strict=True), reverse=True):
    print(f"{similarity:.2f}  {sentence}")
