"""--functions, and how the command shows a model that needs custom operators."""

import numpy as np
import onnx
from cli_support import assert_same, keelrt, outputs_of, refusal, save_model


def test_a_file_of_functions_serves_a_model_and_its_engine_file(tmp_path):
    model = save_model(tmp_path / "m.onnx", "g (float[2] x) => (float[2] y) { y = acme.Double(x) }")
    double = '<domain: "acme", opset_import: ["" : 17]> Double (x) => (y) { y = Add(x, x) }'
    onnx.save(onnx.ModelProto(functions=[onnx.parser.parse_function(double)]), functions := tmp_path / "f.onnx")
    np.save(x := tmp_path / "x.npy", np.float32([1, 2]))
    assert "unsupported operators: acme.Double" in refusal("run", model, "--device", "cpu")
    keelrt("build", model, "--device", "cpu", "--functions", functions, "--output", engine := tmp_path / "m.plan")
    for source in (model, engine):
        assert_same(outputs_of(source, "--input", x, "--functions", functions)["y"], np.float32([2, 4]))
    assert "not registered: acme.Double" in refusal("run", engine, "--device", "cpu")
    if "GPU kernels: none" not in keelrt("--version").stdout:
        assert "h100" in keelrt("explain", model, "--functions", functions, "--on", "h100").stdout.lower()
    assert "add" in keelrt("dump", model, "--functions", functions, "--shapes", "x:2").stdout
    assert "absent.onnx" in refusal("run", model, "--functions", tmp_path / "absent.onnx")
