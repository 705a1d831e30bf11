"""The small models that the programs in C++ and C# run."""

import onnx

HEADER = '<ir_version: 9, opset_import: ["" : 20, "ai.onnx.ml" : 3]>'
MODELS = {
    "affine": """
        affine (float[n, 2] x, float[2] shift) => (float[n, 2] y, int64[1, ?] positive)
        <float[2, 2] w = {0, 1, 2, 0}, int64[1] flat = {-1}> {
            product = MatMul(x, w)
            y = Add(product, shift)
            row = Reshape(x, flat)
            clipped = Relu(row)
            positive = NonZero(clipped)
        }""",
    "scale": """
        scale (float[n] x, float[1] gain) => (float[?] y) <float[1] gain = {3}> { y = Mul(x, gain) }""",
    "halve": """
        halve (uint8[n, 4] x) => (float[n, 4] y) <float two = {2}> {
            wide = Cast<to = 1>(x)
            y = Div(wide, two)
        }""",
    "containers": """
        containers (string[n] words, seq(float) rows, optional(float[2]) extra)
            => (string[n] doubled, float[?, 2] stacked, seq(float) longer, seq(map(int64, float)) scores, bool given) {
            doubled = StringConcat(words, words)
            stacked = ConcatFromSequence<axis = 0>(rows)
            longer = SequenceInsert(rows, stacked)
            scores = ai.onnx.ml.ZipMap<classlabels_int64s = [7, 9]>(stacked)
            given = OptionalHasElement(extra)
        }""",
}


def save_models(folder):
    for name, text in MODELS.items():
        model = onnx.parser.parse_model(HEADER + text)
        if name == "containers":
            # The text form would declare these elements to be scalars.
            for value in (model.graph.input[1], model.graph.output[2]):
                value.type.sequence_type.elem_type.tensor_type.ClearField("shape")
        model.producer_name, model.domain, model.doc_string, model.model_version = "tests", "org.keel", "Größe", 7
        model.graph.doc_string = "a graph"
        onnx.helper.set_model_props(model, {"labels": "cat\ndog", "empty": ""})
        onnx.save(model, folder / f"{name}.onnx")
    (folder / "garbage.onnx").write_bytes(b"not a model")
    return folder
