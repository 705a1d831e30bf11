"""Each format of MoE's and QMoE's weights, against float64. ONNX Runtime rounds the activations for some of them."""

import dataclasses
import os

import numpy as np
import onnx
import pytest
from checking import Setting, assert_close
from graphs import Graph, codes, normal

import keelrt

ALPHA, BETA, LIMIT = 1.7, 1.0, 2.5
FLOAT4 = np.array([0, 0.5, 1, 1.5, 2, 3, 4, 6, 0, -0.5, -1, -1.5, -2, -3, -4, -6])


def fields_of(packed, bits):
    fields = (packed[..., None] >> np.arange(0, 8, bits, dtype=np.uint8)) & (2**bits - 1)
    return fields.reshape(*packed.shape[:-1], -1)


@dataclasses.dataclass(frozen=True)
class Format:
    bits: int | str = 0
    block: int = 0
    has_zero_points: bool = False

    def layer(self, experts, outputs, inputs):
        """The weights as reals, their operands, and their zero points or global scales."""
        if not self.bits:
            weights = normal(experts, outputs, inputs) / np.float32(inputs**0.5)
            return weights, [weights], ""
        if self.bits == "fp4":
            packed = codes(np.uint8, experts, inputs, outputs // 2)
            exponents = 119 + codes(np.uint8, experts, outputs, inputs // 32) % 4
            factors = np.linspace(0.5, 1, experts, dtype=np.float32)
            scales = 2.0 ** (exponents - 127.0) * factors[:, None, None]
            coded = exponents.view(onnx.helper.tensor_dtype_to_np_dtype(onnx.TensorProto.FLOAT8E8M0))
            return FLOAT4[fields_of(packed, 4)].swapaxes(1, 2) * scales.repeat(32, 2), [packed, coded], factors
        block = self.block or inputs
        packed = codes(np.uint8, experts, outputs, inputs * self.bits // 8)
        scales = normal(experts, outputs, inputs // block) * np.float32(2 / 2**self.bits / inputs**0.5)
        zero_points, centres = "", 2 ** (self.bits - 1)
        if self.has_zero_points:
            zero_points = codes(np.uint8, experts, outputs, -(-inputs // block * self.bits // 8))
            centres = fields_of(zero_points, self.bits)[..., : inputs // block].repeat(block, 2)
        weights = (np.float64(fields_of(packed, self.bits)) - centres) * scales.repeat(block, 2)
        return weights, [packed, scales if self.block else scales[..., 0]], zero_points

    def operator(self, g, operands, extras, **attributes):
        if not self.bits:
            return g.MoE(*operands, **attributes)
        if self.bits == "fp4":
            return g.QMoE(*operands, *[""] * 7, *extras, quant_type="fp4", **attributes)
        attributes |= {"block_size": self.block} if self.block else {}
        return g.QMoE(*operands, "", "", "", *extras, expert_weight_bits=self.bits, **attributes)


FORMATS = [
    Format(),
    Format(8),
    Format(8, 32, True),
    Format(4, 32),
    Format(4, 32, True),
    Format(4, 16, True),
    Format(2, 16),
    Format("fp4"),
]


class Mixture:
    def __init__(self, form, experts, width, inner, k=3):
        self.k, self.layers, self.shape = k, [], (width, experts)
        g = Graph(opset=21)
        operands, extras = [g.input("x", ["tokens", width]), g.input("scores", ["tokens", experts])], []
        for outputs, inputs in [(2 * inner, width), (width, inner)]:
            weights, stored, extra = form.layer(experts, outputs, inputs)
            self.layers.append((np.float64(weights), normal(experts, outputs) / 4))
            operands += [*stored, self.layers[-1][1]]
            extras.append(extra)
        swiglu = {"activation_alpha": ALPHA, "activation_beta": BETA, "swiglu_limit": LIMIT, "swiglu_fusion": 1}
        attributes = {"k": k, "activation_type": "swiglu", "normalize_routing_weights": 1, "domain": "com.microsoft"}
        self.model = g.model(form.operator(g, operands, extras, **attributes, **swiglu))

    def feed(self, tokens):
        """The first expert gets every token, and the last none."""
        width, experts = self.shape
        return {
            "x": normal(tokens, width),
            "scores": normal(tokens, experts) + np.float32([4, *[0] * (experts - 2), -9]),
        }

    def wanted(self, x, scores):
        chosen = np.argsort(-scores, 1, kind="stable")[:, : self.k]
        shares = np.exp(np.float64(np.take_along_axis(scores, chosen, 1)))
        shares, y = shares / shares.sum(1, keepdims=True), np.zeros(x.shape)
        (first, first_bias), (second, second_bias) = self.layers
        for expert in np.unique(chosen):
            rows, places = np.nonzero(chosen == expert)
            pairs = x[rows] @ first[expert].T + first_bias[expert]
            gate = np.minimum(pairs[:, ::2], LIMIT)
            inner = gate / (1 + np.exp(-ALPHA * gate)) * (np.clip(pairs[:, 1::2], -LIMIT, LIMIT) + BETA)
            y[rows] += shares[rows, places, None] * (inner @ second[expert].T + second_bias[expert])
        return np.float32(y)

    def check(self, setting, counts):
        session = setting.load(self.model)
        for feed in map(self.feed, counts):
            limit = 1e-5 if setting.precision == "fp32" else setting.limit
            assert_close(session.run(None, feed)[0], self.wanted(**feed), limit, what=f"{len(feed['x'])} tokens")


@pytest.mark.parametrize("form", FORMATS, ids=str)
def test_groups_of_each_size_on_each_tier(every_tier, form):
    """A GPU has kernels for small and for large groups, and sorts the choices once there are more than 64."""
    is_simulated = every_tier.device == "cuda" and os.environ.get("KEELRT_SIMULATE_GPU") == "1"  # which is slow
    Mixture(form, 13, 32 if is_simulated else 288, 32).check(every_tier, [2] if is_simulated else [1, 11, 20, 23, 67])


@pytest.mark.gpu
@pytest.mark.parametrize("form", FORMATS, ids=str)
def test_bfloat16(form):
    Mixture(form, 5, 64, 32).check(Setting("cuda", "bf16"), [2, 15, 30])


def test_odd_sizes(setting):
    Mixture(Format(), 4, 37, 19).check(setting, [1, 30])


@pytest.mark.parametrize("experts", [33, 300, 1100])
def test_equal_scores_choose_the_first_expert(device, experts):
    mixture = Mixture(Format(), experts, 8, 4, k=6)
    feed = {"x": normal(9, 8), "scores": np.round(normal(9, experts))}
    feed["scores"][0, 2:] = -np.inf
    feed["scores"][1] = np.where(np.arange(experts) % 2, 0.0, -0.0)
    assert_close(device.load(mixture.model).run(None, feed)[0], mixture.wanted(**feed))


def test_a_nan_stays_in_its_token(setting):
    mixture = Mixture(Format(4, 32), 5, 64, 32)
    feed = mixture.feed(6)
    wanted = mixture.wanted(**feed)
    feed["x"][1, 7] = feed["scores"][4, 2] = wanted[[1, 4]] = np.nan
    assert_close(setting.load(mixture.model).run(None, feed)[0], wanted, setting.limit)


@pytest.mark.parametrize("form", [Format(4, 32, True), Format("fp4")], ids=str)
def test_the_kernels_agree_with_their_definition(setting, form):
    mixture = Mixture(form, 4, 64, 32)
    assert setting.load(mixture.model).verify(mixture.feed(20)).verdict == "agrees"


@pytest.mark.parametrize(
    ("index", "shape", "cause"),
    [(0, (4, 48, 32), "whole blocks"), (1, (4, 64, 1), "the scales have shape"), (6, (3,), "global scales")],
)
def test_float4_weights_of_the_wrong_shape(index, shape, cause):
    model = Mixture(Format("fp4"), 4, 64, 32).model
    tensor = model.graph.initializer[index]
    tensor.CopyFrom(onnx.numpy_helper.from_array(np.resize(onnx.numpy_helper.to_array(tensor), shape), tensor.name))
    with pytest.raises(keelrt.InvalidModel, match=f"QMoE.*{cause}"):
        Setting("cpu").load(model)


def test_tokens_are_proved_independent():
    facts = Setting("cpu").load(Mixture(Format("fp4"), 4, 64, 32).model).batching()
    assert facts.rows_are_independent, facts.why_not_independent
