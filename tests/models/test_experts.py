"""MoE and QMoE, against ONNX Runtime."""

import re

import numpy as np
import pytest
from checking import LIMITS, Setting, assert_close, load_oracle
from graphs import Graph, codes, normal
from onnx import TensorProto, numpy_helper

import keelrt

EXPERTS, WIDTH, INNER = 5, 32, 64
SWIGLU = {"activation_type": "swiglu", "swiglu_fusion": 1, "activation_alpha": 1.7, "activation_beta": 1.0}
FEEDS = [
    {"x": normal(*tokens, WIDTH), "scores": normal(np.prod(tokens), EXPERTS)} for tokens in [(2, 3), (1, 1), (3, 15)]
]


def mixture(operator, parameters, dtype=np.float32, **attributes):
    g = Graph(opset=21)
    x, scores = g.input("x", ["batch", "length", WIDTH], dtype), g.input("scores", ["tokens", EXPERTS], dtype)
    parameters = [each(g, scores) if callable(each) else each for each in parameters]
    return g.model(getattr(g, operator)(x, scores, *parameters, domain="com.microsoft", **attributes))


def layers(rows=INNER):
    first, second = normal(EXPERTS, rows, WIDTH) / 5, normal(EXPERTS, WIDTH, INNER) / 8
    return [first, normal(EXPERTS, rows), second, normal(EXPERTS, WIDTH)]


@pytest.mark.parametrize(
    "attributes",
    [
        {},
        {"k": 2, "activation_type": "gelu"},
        {"k": 5, "activation_type": "silu"},
        {"k": 3, "activation_type": "identity", "normalize_routing_weights": 1},
        {"k": 2, **SWIGLU},
        {"k": 2, "swiglu_limit": 0.8, **SWIGLU},
    ],
    ids=str,
)
def test_mixture(device, attributes):
    device.check(mixture("MoE", layers(INNER * (1 + attributes.get("swiglu_fusion", 0))), **attributes), FEEDS)


def quantised_layers(bits, block=0, has_zero_points=False):
    parameters, zero_points = [], []
    for rows, columns in [(2 * INNER, WIDTH), (WIDTH, INNER)]:
        grid = (EXPERTS, rows, columns // block) if block else (EXPERTS, rows)
        scales = np.abs(normal(*grid)) / 2**bits
        parameters += [codes(np.uint8, EXPERTS, rows, columns * bits // 8), scales, normal(EXPERTS, rows)]
        zero_points.append(codes(np.uint8, *grid[:-1], -(-grid[-1] * bits // 8)) if has_zero_points else "")
    return [*parameters, "", "", "", *zero_points, ""]


@pytest.mark.parametrize("has_zero_points", [False, True])
@pytest.mark.parametrize(("bits", "block"), [(4, 0), (4, 16), (4, 32), (8, 0), (2, 16)])
def test_quantised_mixture(device, bits, block, has_zero_points):
    attributes = {"k": 2, "normalize_routing_weights": 1, "expert_weight_bits": bits, **SWIGLU}
    blocks = {"block_size": block} if block else {}
    device.check(mixture("QMoE", quantised_layers(bits, block, has_zero_points), **attributes, **blocks), FEEDS)


@pytest.mark.parametrize("normalises", [0, 1])
def test_other_weights_than_the_scores(device, normalises):
    parameters = [*quantised_layers(4), lambda g, scores: g.Sigmoid(scores)]
    device.check(mixture("QMoE", parameters, k=2, normalize_routing_weights=normalises, **SWIGLU), FEEDS)


def test_quantised_mixture_normalises_only_when_asked(device):
    """ONNX Runtime's CPU kernel obeys the attribute only for weights that are given."""
    got = device.load(mixture("QMoE", quantised_layers(4), k=2, **SWIGLU)).run(None, FEEDS[0])
    given = [*quantised_layers(4), lambda g, scores: g.Softmax(scores)]
    assert_close(got, load_oracle(mixture("QMoE", given, k=2, **SWIGLU)).run(None, FEEDS[0]))


def grouped(rows, experts, width, inner, bits, block, **attributes):
    """A layer of other sizes, and feeds in which the first expert gets every token and the last none."""
    g = Graph(opset=21)
    x, scores, parameters = g.input("x", ["tokens", width]), g.input("scores", ["tokens", experts]), []
    for shape in [(experts, 2 * inner, width), (experts, width, inner)]:
        if bits:
            scales = np.abs(normal(*shape[:2], *([shape[2] // block] if block else []))) / 2**bits / 4
            parameters += [codes(np.uint8, *shape[:2], shape[2] * bits // 8), scales]
        else:
            parameters.append(normal(*shape) / 16)
        parameters.append(normal(*shape[:2]))
    attributes |= {"expert_weight_bits": bits, **({"block_size": block} if block else {})} if bits else {}
    operator = g.QMoE if bits else g.MoE
    y = operator(
        x, scores, *parameters, k=3, normalize_routing_weights=1, domain="com.microsoft", **SWIGLU, **attributes
    )
    bias = np.float32([9, *[0] * (experts - 2), -9])
    return g.model(y), [{"x": normal(n, width), "scores": normal(n, experts) + bias} for n in rows]


@pytest.mark.parametrize(
    ("width", "inner", "bits", "block"), [(803, 75, 0, 0), (800, 96, 4, 32), (80, 208, 8, 0), (24, 40, 4, 0)]
)
def test_groups_of_every_size(device, width, inner, bits, block):
    device.check(*grouped([1, 5, 31, 250 if device.device == "cpu" else 40], 7, width, inner, bits, block))


def test_the_cpu_multiplies_each_layer_in_one_step(dump):
    assert dump(grouped([], 8, 256, 128, 4, 32)[0], "plan", "cpu", "fp32").count("experts bits=4") == 2


@pytest.mark.gpu
def test_weights_stay_packed_and_no_token_gets_a_copy():
    """The weights as float16, or one matrix for each token, would not fit the limit."""
    model, feeds = grouped([24], 32, 256, 128, 4, 32)
    options = Setting("cuda").options()
    options.gpu_memory_limit = 4 << 20
    got = keelrt.InferenceSession(model.SerializeToString(), options).run(None, feeds[0])
    assert_close(got, load_oracle(model).run(None, feeds[0]))


def in_cuda_layout(weights, bits):
    """As onnxruntime-genai's builder packs [expert, output, byte] for ONNX Runtime's CUDA kernels."""
    experts, outputs, _ = weights.shape
    fields = (weights[..., None] >> np.arange(0, 8, bits, dtype=np.uint8)) & (2**bits - 1)
    run = [8 * step + 2 * word + half for word in range(4) for half in range(2) for step in range(16 // bits)]
    fields = fields.reshape(-1, len(run))[:, run].reshape(experts, outputs * bits // 16, 16 // bits, -1, 64)
    fields = fields.swapaxes(2, 3).reshape(experts, -1, outputs * bits // 8, 8 // bits)
    return (fields << np.arange(0, 8, bits, dtype=np.uint8)).sum(-1, np.uint8)


@pytest.mark.parametrize(("bits", "block", "packing"), [(4, 32, {}), (4, 0, {}), (8, 0, {"weights_prepacked": 1})])
def test_weights_that_are_packed_for_cuda(device, bits, block, packing):
    plain, feeds = grouped([1, 20], 4, 128, 64, bits, block)
    model, _ = grouped([], 4, 128, 64, bits, block, **packing)
    for tensor in model.graph.initializer:
        array = numpy_helper.to_array(tensor)
        array = in_cuda_layout(array, bits) if array.dtype == np.uint8 else np.float16(array)
        tensor.CopyFrom(numpy_helper.from_array(array, tensor.name))
    for value in [*model.graph.input, *model.graph.output]:
        value.type.tensor_type.elem_type = TensorProto.FLOAT16
    session, oracle = device.load(model), load_oracle(plain)
    for feed in feeds:
        (got,) = session.run(None, {name: np.float16(value) for name, value in feed.items()})
        assert_close(np.float32(got), oracle.run(None, feed)[0], LIMITS["fp16"])


@pytest.mark.parametrize(
    ("model", "cause"),
    [
        (mixture("MoE", layers(), use_sparse_mixer=1), "use_sparse_mixer"),
        (mixture("MoE", layers(2 * INNER), activation_type="swiglu", swiglu_fusion=2), "swiglu_fusion"),
        (mixture("MoE", [*layers(), layers()[0]]), "its input 6"),
        (mixture("QMoE", quantised_layers(4), quant_type="fp8", **SWIGLU), "quant_type"),
        (mixture("QMoE", quantised_layers(4), np.float16, **SWIGLU), "weights_prepacked"),
    ],
    ids=["sparse mixer", "halves", "third layer", "fp8", "perhaps packed"],
)
def test_other_forms_are_refused(device, model, cause):
    with pytest.raises(keelrt.Unsupported, match=cause):
        device.load(model)


def test_no_tokens(device):
    model, feeds = grouped([0], 4, 64, 32, 4, 32)
    assert device.load(model).run(None, feeds[0])[0].shape == (0, 64)


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_a_gpu_has_kernels_and_never_waits_for_the_host(steps, dump, precision):
    model, _ = grouped([], 4, 64, 32, 4, 32)
    kinds = [step for step in steps(model, ("cuda", precision)) if step != "region"]
    assert kinds == ["route +normalise", "experts +swiglu", "experts"]
    assert not re.search(r"^ +(if|loop|read) ", dump(model, "plan", "cuda", precision), re.MULTILINE)


def test_a_step_counts_the_bytes_of_its_chosen_experts():
    steps = Setting("cpu").load(mixture("MoE", layers())).profile(FEEDS[1])
    one_expert = INNER * WIDTH * 4
    assert one_expert < max(step.bytes for step in steps) < 2 * one_expert
