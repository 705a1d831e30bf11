"""Each lowering follows the definition that the pinned onnx or ONNX Runtime has, and newer opsets are refused.

schemas.txt records the definitions that the lowerings were written to. After a pin is raised, follow each change that
this test reports, raise the limit in src/onnx/import/registry.cpp, and run this file to write the record anew.
"""

import hashlib
import re
from pathlib import Path

import numpy as np
import onnx
import pytest
from checking import Setting
from onnxruntime.capi._pybind_state import get_all_operator_schema

import keelrt

RECORD = Path(__file__).with_name("schemas.txt")
TABLES = Path(__file__).parents[2] / "src/onnx/operators"


def definitions():
    """The version of each operator that has a lowering, and a digest: ONNX also corrects its texts in place."""
    lowered = {
        name for path in TABLES.rglob("*.cpp") for name in re.findall(r'^ +\{"([\w.]+)",', path.read_text(), re.M)
    }
    oldest_first = sorted(get_all_operator_schema(), key=lambda schema: schema.since_version)
    found = {}
    for schema in [*oldest_first, *onnx.defs.get_all_schemas()]:
        parameters = [(each.name, each.description) for each in [*schema.inputs, *schema.outputs]]
        attributes = sorted((name, each.description) for name, each in schema.attributes.items())
        digest = hashlib.sha256(repr((schema.doc, parameters, attributes)).encode()).hexdigest()[:8]
        found[f"{schema.domain}.{schema.name}".lstrip(".")] = f"{schema.since_version} {digest}"
    return {name: found[name] for name in sorted(lowered & found.keys())}


def test_no_definition_has_changed_since_its_lowering_was_written():
    recorded = dict(line.split(" ", 1) for line in RECORD.read_text().splitlines())
    assert len(recorded) > 250
    assert definitions() == recorded


NODES = {
    "": "Relu(x)",
    "ai.onnx.ml": "ai.onnx.ml.Binarizer(x)",
    "ai.onnx.preview": "ai.onnx.preview.FlexAttention(x, x, x)",
    "com.microsoft": "com.microsoft.Gelu(x)",
}


@pytest.mark.parametrize("domain", NODES)
def test_the_newest_opset_loads_and_the_next_is_refused(domain):
    newest = {"": onnx.defs.onnx_opset_version(), "ai.onnx.ml": onnx.defs.onnx_ml_opset_version()}.get(domain, 1)

    def load(version):
        header = f'<ir_version: 10, opset_import: ["{domain}" : {version}]>'
        return Setting("cpu").load(f"{header} g (float[1, 1, 2, 2] x) => (float[] y) {{ y = {NODES[domain]} }}")

    assert not load(newest).run(None, {"x": np.zeros((1, 1, 2, 2), np.float32)})[0].any()
    with pytest.raises(keelrt.Unsupported, match=f"opset {newest + 1} of .* the newest supported is {newest}"):
        load(newest + 1)


def test_a_function_of_a_newer_opset_is_refused():
    with pytest.raises(keelrt.Unsupported, match="the model uses opset 99"):
        Setting("cpu").load("""<ir_version: 10, opset_import: ["" : 18, "local" : 1]>
            g (float[2] x) => (float[2] y) { y = local.F(x) }
            <domain: "local", opset_import: ["" : 99]> F(a) => (b) { b = Relu(a) }""")


if __name__ == "__main__":
    RECORD.write_text("".join(f"{name} {state}\n" for name, state in definitions().items()))
