"""Runs `keelrt explain` on a machine that is recorded as quiet, and makes the models that its tests share."""

import json
import os
from pathlib import Path

import numpy as np
import onnx
import pytest
from cli_support import keelrt, save_model

FIXTURES = Path(__file__).parent / "fixtures"
# Measured on an H100: resnet50 at batch 32, in fp16.
RECORDED = FIXTURES / "explain-format1.json"
SIMULATED = os.environ.get("KEELRT_SIMULATE_GPU") == "1"
DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]
real_gpu = pytest.mark.skipif(SIMULATED, reason="the simulated GPU has no bus and no tiers")


def explain(model, *flags, device="cpu", seconds=0.1, machine=None, **variables):
    """The report. The machine's facts are `machine`, so that other work here raises no alarm."""
    probes = model.with_name("probes.json")
    probes.write_text(json.dumps({"machine": machine or {}, "samples": []}))
    environment = os.environ | {"KEELRT_PROBE_DATA": str(probes)} | variables
    flags = "--device", device, "--threads", 1, "--seconds", seconds, "--json", *flags
    return json.loads(keelrt("explain", model, *flags, env=environment).stdout)


def recorded():
    return json.loads(RECORDED.read_text(encoding="utf-8"))


def save_report(path, report):
    path.write_text(json.dumps(report), encoding="utf-8")
    return path


def reread(folder, report):
    """What `explain` makes of these measurements."""
    return json.loads(keelrt("explain", save_report(folder / "report.json", report), "--json").stdout)


def findings(report):
    return {finding["cause"]: finding for finding in report["findings"]}


def save_with_weights(path, graph, **weights):
    model = onnx.load(save_model(path, graph))
    model.graph.initializer.extend(onnx.numpy_helper.from_array(values, name) for name, values in weights.items())
    onnx.save(model, path)
    return path


def normal(*shape, dtype=np.float32):
    return (np.random.default_rng(0).standard_normal(shape) / 16).astype(dtype)


def save_layers(path, rows=256, weights=None):
    """Three products, with nothing wrong with them. `rows` may be a name."""
    weights = normal(256, 256) if weights is None else weights
    kind = {"float16": "float16", "float32": "float", "float64": "double"}[weights.dtype.name]
    graph = f"""layers ({kind}[{rows}, 256] x) => ({kind}[{rows}, 256] y) {{
        [first] a = MatMul(x, w)
        b = Relu(a)
        [second] c = MatMul(b, w)
        [third] y = MatMul(c, w)
    }}"""
    return save_with_weights(path, graph, w=weights)
