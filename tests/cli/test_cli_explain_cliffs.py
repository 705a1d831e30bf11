"""`explain` and profiles judge a step by the work that its operator needs, and show the time outside the kernels."""

import json

import numpy as np
import onnx
import pytest
from cli_support import keelrt, save_model
from explain_support import explain, findings, normal, recorded, reread, save_layers, save_with_weights

FRAMES, FRAME = 64, 2048
STFT = f"""g (float[1, n, 1] x) => (float[1, ?, ?, 2] y) <int64 hop = {{128}}, int64 length = {{{FRAME}}}> {{
    [spectrum] y = STFT(x, hop, "", length)
}}"""
STFT_FLAGS = "--shapes", f"x:1x{FRAME + 128 * (FRAMES - 1)}x1"
FFT_FLOPS = 5 * FRAMES * FRAME * np.log2(FRAME)


def with_slow_step(tmp_path, op_type, report=None, **step):
    """The findings of a healthy report to which one long step is added."""
    report = report or recorded()
    run = report["seconds"]["resident"]
    step = {
        "kind": "selection",
        "kernel": "planted",
        "op_types": [op_type],
        "seconds": run,
        "least_seconds": run,
    } | step
    report["steps"].append({"nodes": f'node "slow" ({op_type})', "bytes": 1e6} | step)
    report["seconds"]["resident"] = 2 * run
    return findings(reread(tmp_path, report))


def profile(model, *flags):
    return json.loads(keelrt("bench", model, "--runs", 1, "--warm-up", 0, "--profile", "--json", *flags).stdout)[
        "profile"
    ]


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_a_transform_needs_an_fft_s_arithmetic_however_it_is_computed(tmp_path, device):
    model = save_model(tmp_path / "g.onnx", STFT)
    steps = explain(model, *STFT_FLAGS, device=device)["steps"]
    assert 0.25 < sum(step["needed_flops"] for step in steps) / FFT_FLOPS < 4
    assert 0.25 < sum(step["flops"] for step in profile(model, "--device", device, *STFT_FLAGS)) / FFT_FLOPS < 4


def test_a_matmul_needs_what_it_does(tmp_path):
    steps = explain(save_layers(tmp_path / "layers.onnx"))["steps"]
    assert [(step["needed_flops"], step["needed_bytes"]) for step in steps] == [
        (2 * 256**3, step["bytes"]) for step in steps
    ]


def test_a_quadratic_transform_at_the_ceiling_is_a_fault(tmp_path):
    report = recorded()
    flops = 0.9 * report["seconds"]["resident"] * report["ceilings"]["half_flops_per_second"]
    product = {"kind": "product", "operands": "f16", "flops": flops}
    assert not {"excess-work", "poor-kernel"} & set(with_slow_step(tmp_path, "MatMul", **product))
    finding = with_slow_step(tmp_path, "STFT", **product, needed_flops=flops / 75)["excess-work"]
    assert finding["severity"] == "slow" and finding["lost_share"] == pytest.approx(0.5, abs=0.01)
    assert "FLOP would do" in finding["evidence"] and "FFT library" in finding["fix"]


def test_passes_over_memory_that_an_operator_does_not_need(tmp_path):
    report = recorded()
    moved = report["seconds"]["resident"] * report["ceilings"]["bytes_per_second"]
    finding = with_slow_step(tmp_path, "Col2Im", kind="region", bytes=moved, needed_bytes=moved / 30)["excess-work"]
    assert "It moves" in finding["evidence"]


@pytest.mark.parametrize(
    ("op_type", "step", "advice"),
    [
        ("TreeEnsembleClassifier", {}, "shallower trees"),
        ("TopK", {}, "TopK"),
        ("MatMul", {"kind": "product", "operands": "f16"}, "keelrt build"),
        ("MatMul", {"kind": "region"}, "float32"),
        ("STFT", {}, None),
        ("Erf", {"kind": "region"}, None),
    ],
)
def test_the_advice_is_only_for_the_slow_operator(tmp_path, op_type, step, advice):
    fix = with_slow_step(tmp_path, op_type, **step)["poor-kernel"]["fix"]
    given = [each for each in ("shallower trees", "TopK", "keelrt build", "float32", "FFT") if each in fix]
    assert given == ([advice] if advice else [])


def test_a_forest_needs_the_nodes_that_its_rows_pass(tmp_path):
    trees, depth, rows = 8, 6, 500
    nodes = np.arange(2 ** (depth + 1) - 1)
    inner, leaves = nodes < 2**depth - 1, nodes[2**depth - 1 :]
    each = {
        "nodes_nodeids": nodes,
        "nodes_featureids": nodes % 4,
        "nodes_values": normal(len(nodes)),
        "nodes_modes": np.where(inner, "BRANCH_LEQ", "LEAF"),
        "nodes_truenodeids": inner * (2 * nodes + 1),
        "nodes_falsenodeids": inner * (2 * nodes + 2),
        "target_nodeids": leaves,
        "target_ids": 0 * leaves,
        "target_weights": normal(len(leaves)),
    }
    attributes = {key: values.tolist() * trees for key, values in each.items()} | {"post_transform": "LOGISTIC"}
    for key, count in ("nodes_treeids", len(nodes)), ("target_treeids", len(leaves)):
        attributes[key] = np.repeat(range(trees), count).tolist()
    model = onnx.load(save_with_weights(path := tmp_path / "g.onnx", f"g (float[{rows}, 4] x) => (float[?, 1] y) {{}}"))
    model.graph.node.append(
        onnx.helper.make_node("TreeEnsembleRegressor", ["x"], ["y"], domain="ai.onnx.ml", n_targets=1, **attributes)
    )
    model.opset_import.add(domain="ai.onnx.ml", version=3)
    onnx.save(model, path)
    (forest,) = [step for step in explain(path)["steps"] if step["needed_bytes"] > step["bytes"]]
    assert "forest" in forest["kernel"] and 1 < forest["needed_bytes"] / (16 * rows * trees * depth) < 1.5


def test_converting_strings_is_a_step(tmp_path):
    model = save_model(tmp_path / "g.onnx", "g (string[n] x) => (string[n] y) { y = Identity(x) }")
    np.save(tmp_path / "x.npy", np.array([f"word {number}" for number in range(20_000)]))
    flags = "-i", tmp_path / "x.npy"
    kernels = [step["kernel"] for step in profile(model, "--device", "cpu", *flags)]
    assert (kernels[0], kernels[-1]) == ("convert inputs", "convert outputs")
    report = explain(model, *flags)
    finding = findings(report)["host-steps"]
    assert "convert inputs" in finding["evidence"] and "such as ids" in finding["fix"] and not report["healthy"]


def test_time_that_no_step_accounts_for_is_a_fault(tmp_path):
    report = recorded()
    assert "outside-steps" not in findings(reread(tmp_path, report))
    report["seconds"]["resident"] *= 8
    assert findings(reread(tmp_path, report))["outside-steps"]["lost_share"] == pytest.approx(7 / 8, abs=0.01)
    report["machine_findings"] = [
        {"cause": "cpu-contention", "severity": "slow", "lost_share": 0.5}
        | dict.fromkeys(("title", "evidence", "fix"), "")
    ]
    assert "outside-steps" not in findings(reread(tmp_path, report))
