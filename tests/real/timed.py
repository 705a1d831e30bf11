"""The real models as the benchmark times them, each at a size that its users would give it."""

import feeds
import numpy as np
import onnx
import onnxruntime
from kokoro_cuts import kokoro, with_cuts
from sources import made, published

GPT2_LAYERS = 6


def network(name, feed_of):
    """The trained network as the tests export it. PyTorch takes seconds to import, so only these do."""
    import architectures
    from exporting import exported

    return exported(name, "torchscript", 17, getattr(architectures, name), True), feed_of(architectures)


def cut_kokoro():
    """Every node still runs, and the waveform can be compared."""
    feed = feeds.kokoro_phrase(0)
    return kokoro(cut=True), with_cuts(feed, onnxruntime.InferenceSession(kokoro(cut=False)).run(None, feed))


def with_4_bit_weights(source):
    """MatMulNBits in blocks of 32, for every product with constant weights."""
    from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer
    from onnxruntime.transformers.onnx_model import OnnxModel

    def write(path):
        model = onnx.load(source)
        # The quantiser passes over Gemm, as which GPT-2's layers are exported.
        for node in [node for node in model.graph.node if node.op_type == "Gemm"]:
            product = f"{node.output[0]}/product"
            model.graph.node.append(onnx.helper.make_node("Add", [product, node.input[2]], node.output))
            node.CopyFrom(onnx.helper.make_node("MatMul", node.input[:2], [product], node.name))
        OnnxModel.graph_topological_sort(model.graph)
        quantiser = MatMulNBitsQuantizer(model, block_size=32, is_symmetric=True)
        quantiser.process()
        OnnxModel.graph_topological_sort(quantiser.model.model.graph)
        onnx.save(quantiser.model.model, path)

    return made(f"{source.stem}_matmul_nbits", write)


FEEDS = {
    "minilm": lambda: feeds.sentences(1, 37),
    "minilm_quantized": lambda: feeds.sentences(1, 37),
    # Its noise is drawn, and then scaled to nothing.
    "piper": lambda: feeds.piper_phonemes(1, 61) | {"scales": np.float32([0, 1, 0])},
    "silero": lambda: feeds.silero_chunk(1, 16000),
    "ocr_detector": lambda: feeds.writing(1, 480, 640),
    "ocr_classifier": lambda: feeds.writing(1, 48, 192),
    "ocr_recogniser": lambda: feeds.writing(1, 48, 320),
}
MADE = {
    "kokoro": cut_kokoro,
    "whisper_encoder": lambda: network("whisper_encoder", lambda nets: nets.spectrogram(1)),
    "whisper_decoder": lambda: network("whisper_decoder", lambda nets: nets.transcript(1, 16, 1500)),
    "gpt2_prompt": lambda: network("gpt2", lambda nets: nets.continuation(GPT2_LAYERS, 1, 64, 8)),
    "gpt2_step": lambda: network("gpt2", lambda nets: nets.continuation(GPT2_LAYERS, 1, 1, 127)),
    "detr": lambda: network("detr", lambda nets: nets.photographs(1, 480, 640)),
}


def model_and_feed(name):
    if name.endswith("_q4"):
        source, feed = model_and_feed(name.removesuffix("_q4"))
        return with_4_bit_weights(source), feed
    return MADE[name]() if name in MADE else (published(name), FEEDS[name]())


def prepare(model, inputs):
    """Saves the inputs of the case that `model` is named after, and then makes `model` a link to its file."""
    source, feed = model_and_feed(model.stem)
    model.parent.mkdir(parents=True, exist_ok=True)
    np.savez(inputs, **feed)
    model.unlink(missing_ok=True)  # a link whose file has gone
    model.symlink_to(source)
