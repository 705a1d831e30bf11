"""Saves the models of the API tests in the given folder."""

import sys
from pathlib import Path

import networks
import onnx

AFFINE = """
<ir_version: 9, opset_import: ["" : 17]>
affine (float[n, 2] x, float[2] shift) => (float[n, 2] y, int64[1, found] positive, float[n, 2] same)
<float[2, 2] w = {0, 1, 2, 0}, int64[1] flat = {-1}> {
    product = MatMul(x, w)
    y = Add(product, shift)
    row = Reshape(x, flat)
    clipped = Relu(row)
    positive = NonZero(clipped)
    same = Identity(x)
}
"""

WITH_DEFAULT = """
<ir_version: 9, opset_import: ["" : 17]>
with_default (float[1] x) => (float[1] y) <float[1] x = {1}> {
    y = Neg(x)
}
"""

# Its working memory grows with the square of the input's length, which is also the answer for an input of ones.
GROWING = """
<ir_version: 9, opset_import: ["" : 17]>
growing (float[n, 1] x) => (float[n, 1] y) {
    row = Transpose(x)
    square = MatMul(x, row)
    pair = Concat<axis = 1>(x, x)
    twice = MatMul(square, pair)
    first = Constant<value_ints = [0]>()
    y = Gather<axis = 1>(twice, first)
}
"""

CACHE = """
<ir_version: 9, opset_import: ["" : 17]>
cache (float[past, 2] old, float[1, 2] row) => (float[total, 2] new) {
    new = Concat<axis = 0>(old, row)
}
"""

# A language model whose likeliest token is the one after the last.
COUNTER = """
<ir_version: 9, opset_import: ["" : 17]>
counter (int32[1, n] input_ids, float[1, 1, past, 1] past_0) => (float[1, n, 3] logits, float[1, 1, all, 1] now_0)
<float[3, 3] table = {0, 1, 0, 0, 0, 1, 1, 0, 0}, int64[2] axes = {1, 3}> {
    logits = Gather(table, input_ids)
    floats = Cast<to = 1>(input_ids)
    new = Unsqueeze(floats, axes)
    now_0 = Concat<axis = 2>(past_0, new)
}
"""
COUNTER_CONFIG = """{"model": {"vocab_size": 3, "context_length": 7, "eos_token_id": 2, "decoder": {
    "filename": "counter.onnx", "num_hidden_layers": 1,
    "inputs": {"past_key_names": "past_%d"}, "outputs": {"present_key_names": "now_%d"}}}}"""

VALUES = """
<ir_version: 9, opset_import: ["" : 20, "ai.onnx.ml" : 3]>
values (string[n] words, seq(float[?]) pieces, optional(float[2]) extra, map(string, float) counts)
    => (string[n] doubled, seq(float[?]) more, optional(float[2]) same,
        seq(map(string, float)) shares, float[1, 2] row) {
    doubled = StringConcat(words, words)
    all = ConcatFromSequence<axis = 0>(pieces)
    more = SequenceInsert(pieces, all)
    same = Identity(extra)
    row = ai.onnx.ml.DictVectorizer<string_vocabulary = ["a", "b"]>(counts)
    shares = ai.onnx.ml.ZipMap<classlabels_strings = ["first", "second"]>(row)
}
"""

CUSTOM = """
<ir_version: 9, opset_import: ["" : 17, "my" : 1]>
custom (float[n] x) => (float[n] y, string[n] texts) {
    doubled = my.Double(x)
    [scaling] y = my.Scale<by = 10.0>(doubled)
    texts = my.Print(x)
}
"""
DOUBLE = '<domain: "my", opset_import: ["" : 17]> Double (x) => (y) { y = Add(x, x) }'

for name, model in {
    "custom": onnx.parser.parse_model(CUSTOM),
    "functions": onnx.ModelProto(functions=[onnx.parser.parse_function(DOUBLE)]),
    "values": onnx.parser.parse_model(VALUES),
    "growing": onnx.parser.parse_model(GROWING),
    "cache": onnx.parser.parse_model(CACHE),
    "counter": onnx.parser.parse_model(COUNTER),
    "with_default": onnx.parser.parse_model(WITH_DEFAULT),
    "affine": onnx.parser.parse_model(AFFINE),
    "classifier": networks.classifier(),
    "detector": networks.detector_tail(),
    "encoder": networks.Encoder("sdpa").model(),
    "quantised": networks.quantised(),
    "recurrence": networks.recurrence(),
}.items():
    onnx.save(model, Path(sys.argv[1], f"{name}.onnx"))
Path(sys.argv[1], "genai_config.json").write_text(COUNTER_CONFIG)
