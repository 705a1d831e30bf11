"""What the compiler makes of the test networks, read from `keelrt dump`. Needs no GPU."""

import shutil
import subprocess

import networks
import pytest
import test_near_misses
from random_graphs import RandomGraph, sibling_graph

TARGETS = pytest.mark.parametrize("target", [("cpu", "fp32"), ("cuda", "fp16")], ids="-".join)


@TARGETS
@pytest.mark.parametrize("spelling", networks.SPELLINGS)
def test_encoder_layer_is_seven_kernels(steps, target, spelling):
    layer = [
        "matmul +bias",
        "attention +bias",
        "matmul +bias +residual",
        "norm",
        "matmul +bias +gelu",
        "matmul +bias +residual",
        "norm",
    ]
    plan = ", ".join(each for each in steps(networks.Encoder(spelling).model(), target) if not each.startswith("gemv"))
    assert ", ".join(layer) in plan
    assert [plan.count(kind) for kind in ("attention", "softmax", "norm")] == [2, 0, 5]


@TARGETS
def test_vision_transformer(steps, target):
    assert {"attention", "norm", "matmul +bias +gelu_tanh"} <= set(steps(networks.vision_transformer(), target))


@TARGETS
def test_convolutions_take_their_norms_residuals_and_activations(steps, target):
    plan = steps(networks.classifier(), target)
    assert {
        "conv +bias +clip",
        "conv +bias +residual +clip",
        {"cpu": "expanded_depthwise_conv +bias +hard_swish +bias +clip", "cuda": "depthwise_conv +bias +hard_swish"}[
            target[0]
        ],
        "conv +bias +residual",
    } <= set(plan)
    # Two changes of layout, three pools and the gating. The GPU also pads the gate's channels and widens two outputs.
    assert plan.count("region") <= {"cpu": 6, "cuda": 9}[target[0]]


@pytest.mark.parametrize(
    ("case", "kernel"),
    [("gelu", "matmul +bias +gelu"), ("norm", "norm"), ("attention", "attention"), ("convs_added", "+residual +clip")],
)
def test_near_misses_are_near_to_something_that_is_fused(steps, case, kernel):
    assert any(step.endswith(kernel) for step in steps(test_near_misses.build(case), ("cpu", "fp32")))


MODELS = {
    "classifier": networks.classifier,
    "segmenter": networks.segmenter,
    "generator": networks.modulated_generator,
    "encoder": lambda: networks.Encoder("sdpa").model(),
    "detector": networks.detector_tail,
    "recurrence": networks.recurrence,
} | {f"random{seed}": lambda seed=seed: RandomGraph(seed).model for seed in range(20)}
MODELS |= {f"siblings{seed}": lambda seed=seed: sibling_graph(seed).model for seed in range(4)}


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_generated_code_assembles(dump, tmp_path, name, precision):
    if not shutil.which("ptxas"):
        pytest.skip("ptxas is not on the PATH")
    (source := tmp_path / "model.ptx").write_text(dump(MODELS[name](), "source", "cuda", precision))
    result = subprocess.run(
        ["ptxas", "-O0", "-arch=sm_90", "-o", tmp_path / "model.cubin", source], capture_output=True, text=True
    )
    assert result.returncode == 0, result.stderr
