"""all-MiniLM-L6-v2 in half precision and quantised: the published files, and the like from ONNX Runtime's tools."""

import onnx
import pytest
from onnxruntime.quantization import QuantType, quantize_dynamic
from onnxruntime.quantization.matmul_bnb4_quantizer import MatMulBnb4Quantizer
from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer
from onnxruntime.transformers.float16 import convert_float_to_float16
from onnxruntime.transformers.onnx_model import OnnxModel
from settings import assert_as_accurate, each_device
from sources import MINILM_FORMS, made, published


def converted(form, path):
    if form.endswith("int8"):
        weights = QuantType.QInt8 if form == "int8" else QuantType.QUInt8
        # Without the reduced range ONNX Runtime saturates on AVX2, which would make it easy to beat.
        quantize_dynamic(published("minilm"), path, per_channel=True, reduce_range=True, weight_type=weights)
        return
    model = onnx.load(published("minilm"))
    if form != "fp16":
        nf4 = MatMulBnb4Quantizer.NF4
        quantiser = (
            MatMulBnb4Quantizer(model, nf4, 64) if form == "bnb4" else MatMulNBitsQuantizer(model, block_size=32)
        )
        quantiser.process()
        model = quantiser.model.model
    if form.endswith("16"):
        model = convert_float_to_float16(model, keep_io_types=True)
    OnnxModel.graph_topological_sort(model.graph)
    onnx.save(model, path)


FORMS = pytest.mark.parametrize("form", [form for form in MINILM_FORMS if form != "quantized"])


@each_device
@FORMS
def test_published(device, form):
    assert_as_accurate(device, published(f"minilm_{form}"))


@each_device
@FORMS
def test_converted(device, form):
    assert_as_accurate(device, made(f"minilm_converted_to_{form}", lambda path: converted(form, path)))
