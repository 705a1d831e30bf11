"""MoE and QMoE, against ONNX Runtime."""

import numpy as np
import pytest
from checking import assert_close, load_oracle
from graphs import Graph, codes, normal

import keelrt

EXPERTS, WIDTH, INNER = 5, 32, 64
SWIGLU = {"activation_type": "swiglu", "swiglu_fusion": 1, "activation_alpha": 1.7, "activation_beta": 1.0}
FEEDS = [{"x": normal(*tokens, WIDTH), "scores": normal(np.prod(tokens), EXPERTS)} for tokens in [(2, 3), (1, 1)]]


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


def test_blocks_of_8_bits(device):
    """ONNX Runtime rounds the activations for these, so it gets the weights expanded."""
    parameters = quantised_layers(8, 32)
    expanded = []
    for weights, scales, bias in (parameters[:3], parameters[3:6]):
        expanded += [(np.float32(weights) - 128) * np.repeat(scales, 32, 2), bias]
    session = device.load(mixture("QMoE", parameters, k=2, expert_weight_bits=8, block_size=32, **SWIGLU))
    assert_close(session.run(None, FEEDS[0]), load_oracle(mixture("MoE", expanded, k=2, **SWIGLU)).run(None, FEEDS[0]))


@pytest.mark.parametrize("normalises", [0, 1])
def test_other_weights_than_the_scores(device, normalises):
    parameters = [*quantised_layers(4), lambda g, scores: g.Sigmoid(scores)]
    device.check(mixture("QMoE", parameters, k=2, normalize_routing_weights=normalises, **SWIGLU), FEEDS)


def test_quantised_mixture_normalises_only_when_asked(device):
    """ONNX Runtime's CPU kernel obeys the attribute only for weights that are given."""
    got = device.load(mixture("QMoE", quantised_layers(4), k=2, **SWIGLU)).run(None, FEEDS[0])
    given = [*quantised_layers(4), lambda g, scores: g.Softmax(scores)]
    assert_close(got, load_oracle(mixture("QMoE", given, k=2, **SWIGLU)).run(None, FEEDS[0]))


@pytest.mark.parametrize(
    ("model", "cause"),
    [
        (mixture("MoE", layers(), use_sparse_mixer=1), "use_sparse_mixer"),
        (mixture("MoE", layers(2 * INNER), activation_type="swiglu", swiglu_fusion=2), "swiglu_fusion"),
        (mixture("MoE", [*layers(), layers()[0]]), "its input 6"),
        (mixture("QMoE", quantised_layers(4), weights_prepacked=1, **SWIGLU), "weights_prepacked"),
        (mixture("QMoE", quantised_layers(4), np.float16, **SWIGLU), "weights_prepacked"),
    ],
    ids=["sparse mixer", "halves", "third layer", "packed", "perhaps packed"],
)
def test_other_forms_are_refused(device, model, cause):
    with pytest.raises(keelrt.Unsupported, match=cause):
        device.load(model)
