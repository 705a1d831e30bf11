"""Each form in blocks.py, from both exporters at several opsets, becomes one kernel and gives the right answer."""

import re

import blocks
import onnx
import pytest
from checking import Setting, assert_close, load_oracle
from exporting import exported
from settings import each_setting

import keelrt

# LayerNormalization came in opset 17, Gelu in 20, and Attention and RMSNormalization in 23.
EXPORTS = [
    ("torchscript", 13),
    ("torchscript", 14),
    ("torchscript", 17),
    ("torchscript", 20),
    ("dynamo", 18),
    ("dynamo", 23),
]
each_export = pytest.mark.parametrize(("exporter", "opset"), EXPORTS)


def export(exporter, opset):
    return exported("blocks", exporter, opset, blocks.module, exporter, opset)


def kernel_of(name):
    if name.startswith("gelu"):
        return "gelu_tanh" if "tanh" in name else "gelu"
    if name.startswith("rms"):
        return "rms_norm"
    return "norm" if name in blocks.NORMS else "attention"


@each_export
def test_recognised(tmp_path, exporter, opset):
    model = onnx.load(export(exporter, opset))
    found = {}
    for name, output in zip(blocks.names(exporter, opset), list(model.graph.output), strict=True):
        model.graph.ClearField("output")
        model.graph.output.append(output)
        onnx.save(model, path := tmp_path / f"{name}.onnx")
        text = keelrt.dump(path, "epilogues", Setting("cpu").options())
        found[name] = re.findall(r"(?:= |activation=)(attention|softmax|\w*norm|reduce\w+|erf|tanh|gelu\w*)", text)
    assert found == {name: [kernel_of(name)] for name in found}


@each_setting
@each_export
def test_right(setting, exporter, opset):
    path = export(exporter, opset)
    # ONNX Runtime 1.24's Attention refuses masks that broadcast, and the weights are the same at every opset.
    session, oracle = setting.load(path), load_oracle(export(exporter, 18) if opset == 23 else path)
    # TorchScript fixes the number of keys in nn.MultiheadAttention, so they add up to the example's.
    for feed in [blocks.feed(2, 5, 3), blocks.feed(3, 2, 6), blocks.feed(1, 1, 7)]:
        results = zip(blocks.names(exporter, opset), session.run(None, feed), oracle.run(None, feed), strict=True)
        for name, got, wanted in results:
            assert_close(got, wanted, max(setting.limit, 3e-3 if name in ("in_half", "rms_llama") else 0), what=name)
