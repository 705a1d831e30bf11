"""Graphs that resemble what the compiler fuses or folds, but differ in one point that changes the answer."""

import numpy as np
import pytest
from graphs import Graph, normal
from networks import batch_norm, conv, linear, spelled_gelu, spelled_norm, spelled_tanh_gelu

SIDE = 16  # of every axis but the batch, so that a wrong axis is no shape error


def project(g, x):
    return linear(g, x, SIDE, SIDE)


def convolve(g, x, **attributes):
    return conv(g, x, SIDE, SIDE, **attributes)


def attention(g, x, scores=lambda g, s: s, weights=lambda g, w: w, axis=-1, key_order=(0, 1, 3, 2), swap=False):
    """Returns the result, the weights and the scores."""
    raw = g.MatMul(g.Mul(project(g, x), 0.25), g.Transpose(project(g, x), perm=key_order))
    soft = g.Softmax(scores(g, raw), axis=axis)
    operands = [weights(g, soft), project(g, x)]
    return g.MatMul(*(operands[::-1] if swap else operands)), soft, raw


def shared(g, value, use):
    """Both a value and something made from it are outputs."""
    return use(value), value


def spelled_softmax(g, x, axis):
    powers = g.Exp(g.Sub(x, g.ReduceMax(x, axes=[-1])))
    return g.Div(powers, g.ReduceSum(powers, [axis]))


CAUSAL = np.tri(SIDE, dtype=bool)
CASES = {
    "gelu": lambda g, x: spelled_gelu(g, project(g, x)),
    "gelu_other_root": lambda g, x: spelled_gelu(g, project(g, x), root=1.42),
    "gelu_other_one": lambda g, x: spelled_gelu(g, project(g, x), one=1.01),
    "gelu_other_half": lambda g, x: spelled_gelu(g, project(g, x), half=0.505),
    "gelu_of_two_values": lambda g, x: g.Mul(g.Mul(x, g.Add(g.Erf(g.Div(project(g, x), 2**0.5)), 1.0)), 0.5),
    "gelu_input_is_output": lambda g, x: shared(g, project(g, x), lambda y: spelled_gelu(g, y)),
    "tanh_gelu_other_cubic": lambda g, x: spelled_tanh_gelu(g, project(g, x), cubic=0.06),
    "tanh_gelu_other_power": lambda g, x: spelled_tanh_gelu(g, project(g, x), power=2.0),
    "silu_of_two_values": lambda g, x: g.Mul(project(g, x), g.Sigmoid(project(g, x))),
    "quick_gelu": lambda g, x: g.Mul(y := project(g, x), g.Sigmoid(g.Mul(y, 1.702))),
    "hard_swish_other_slope": lambda g, x: g.Mul(y := convolve(g, x), g.HardSigmoid(y, alpha=0.2)),
    "leaky_relu_swapped": lambda g, x: g.Where(g.Less(y := project(g, x), 0.0), y, g.Mul(y, 0.1)),
    "leaky_relu_steep_max": lambda g, x: g.Max(y := project(g, x), g.Mul(y, 1.5)),
    "clip_crossed": lambda g, x: g.Max(g.Min(project(g, x), -1.0), 1.0),
    "norm": spelled_norm,
    "norm_other_mean_axis": lambda g, x: spelled_norm(g, x, mean_axis=2),
    "norm_other_variance_axis": lambda g, x: spelled_norm(g, x, variance_axis=2),
    "norm_of_channels": lambda g, x: spelled_norm(g, convolve(g, x), 1, 1),
    "norm_other_power": lambda g, x: spelled_norm(g, x, power=4.0),
    "norm_large_epsilon": lambda g, x: spelled_norm(g, x, epsilon=0.5),
    "norm_epsilon_by_row": lambda g, x: spelled_norm(g, x, epsilon=abs(g.weights(SIDE, 1))),
    "norm_epsilon_outside": lambda g, x: g.Div(x, g.Add(g.Sqrt(g.ReduceMean(g.Mul(x, x), axes=[-1])), 0.5)),
    "norm_of_sum": lambda g, x: g.Div(x, g.Sqrt(g.Add(g.ReduceSum(g.Mul(x, x), [-1]), 1e-5))),
    "norm_drops_axis": lambda g, x: g.Div(x, g.Sqrt(g.Add(g.ReduceMean(g.Mul(x, x), axes=[0, -1], keepdims=0), 1e-5))),
    "norm_variance_not_centred": lambda g, x: g.Div(
        g.Sub(x, g.ReduceMean(x, axes=[-1])), g.Sqrt(g.Add(g.ReduceMean(g.Pow(x, 2.0), axes=[-1]), 1e-5))
    ),
    "norm_scaled_by_row": lambda g, x: g.Add(g.Mul(spelled_norm(g, x), g.weights(SIDE, 1)), g.weights(SIDE)),
    "norm_shifted_then_scaled": lambda g, x: g.Mul(g.Add(spelled_norm(g, x), g.weights(SIDE)), g.weights(SIDE)),
    "norm_over_two_axes": lambda g, x: g.LayerNormalization(x, g.weights(SIDE, SIDE), g.weights(SIDE, SIDE), axis=2),
    "norm_is_output": lambda g, x: shared(g, spelled_norm(g, x), lambda y: g.Mul(y, g.weights(SIDE))),
    "softmax": lambda g, x: spelled_softmax(g, x, -1),
    "softmax_other_sum_axis": lambda g, x: spelled_softmax(g, x, 2),
    "attention": lambda g, x: attention(g, x)[0],
    "attention_over_queries": lambda g, x: attention(g, x, axis=2)[0],
    "attention_over_heads": lambda g, x: attention(g, x, axis=1)[0],
    "attention_keys_not_transposed": lambda g, x: attention(g, x, key_order=(0, 1, 2, 3))[0],
    "attention_heads_and_keys_swapped": lambda g, x: attention(g, x, key_order=(0, 2, 3, 1))[0],
    "attention_weights_on_the_right": lambda g, x: attention(g, x, swap=True)[0],
    "attention_weights_transposed": lambda g, x: attention(
        g, x, weights=lambda g, w: g.Transpose(w, perm=[0, 1, 3, 2])
    )[0],
    "attention_weights_scaled": lambda g, x: attention(g, x, weights=lambda g, w: g.Mul(w, g.weights(SIDE)))[0],
    "attention_weights_are_output": lambda g, x: attention(g, x)[:2],
    "attention_scores_are_output": lambda g, x: attention(g, x)[::2],
    "attention_capped": lambda g, x: attention(g, x, lambda g, s: g.Tanh(s))[0],
    "attention_scale_by_head": lambda g, x: attention(g, x, lambda g, s: g.Mul(s, g.weights(SIDE, 1, 1)))[0],
    "attention_scale_after_bias": lambda g, x: attention(g, x, lambda g, s: g.Mul(g.Add(s, x), -0.5))[0],
    "attention_two_biases": lambda g, x: attention(g, x, lambda g, s: g.Sub(g.Add(g.weights(SIDE), s), x))[0],
    "attention_bias_by_query": lambda g, x: attention(g, x, lambda g, s: g.Add(s, g.weights(SIDE, 1)))[0],
    "attention_scores_subtracted": lambda g, x: attention(g, x, lambda g, s: g.Sub(x, s))[0],
    "attention_causal": lambda g, x: attention(g, x, lambda g, s: g.Where(CAUSAL, s, -np.inf))[0],
    "attention_filled_with_small_value": lambda g, x: attention(g, x, lambda g, s: g.Where(CAUSAL, s, -1.0))[0],
    "attention_row_all_filled": lambda g, x: attention(g, x, lambda g, s: g.Where(CAUSAL, -1e4, s))[0],
    "attention_row_all_lowest": lambda g, x: attention(g, x, lambda g, s: g.Where(CAUSAL, np.finfo("f4").min, s))[0],
    "attention_shared_keys": lambda g, x: g.MatMul(
        g.Softmax(g.MatMul(x, g.weights(SIDE, 5, scale=0.3))), g.weights(5, 24)
    ),
    "product_bias_by_row": lambda g, x: g.Relu(g.Add(g.MatMul(x, g.weights(SIDE, SIDE)), g.weights(SIDE, 1))),
    "product_subtracted": lambda g, x: g.Relu(g.Sub(x, project(g, x))),
    "product_divides": lambda g, x: g.Div(2.0, g.Add(g.Relu(project(g, x)), 1.0)),
    "product_scaled_after_bias": lambda g, x: g.Mul(g.Add(project(g, x), x), -3.0),
    "product_scaled_after_activation": lambda g, x: g.Mul(g.Relu(project(g, x)), -2.0),
    "product_residual_after_activation": lambda g, x: g.Add(g.Relu(project(g, x)), x),
    "product_two_activations": lambda g, x: g.Sigmoid(g.Relu(project(g, x))),
    "product_added_to_itself": lambda g, x: g.Add(y := project(g, x), y),
    "product_added_to_its_activation": lambda g, x: g.Add(y := project(g, x), g.Relu(y)),
    "product_residual_transposed": lambda g, x: g.Add(project(g, x), g.Transpose(x, perm=[0, 1, 3, 2])),
    "product_is_broadcast": lambda g, x: g.Add(project(g, g.ReduceMean(x, axes=[1])), x),
    "product_is_output": lambda g, x: shared(g, project(g, x), g.Relu),
    "products_share_weights": lambda g, x: (
        g.Mul(g.MatMul(x, w := g.operand(g.weights(SIDE, SIDE))), g.weights(SIDE)),
        g.MatMul(g.Neg(x), w),
    ),
    "conv_bias_by_column": lambda g, x: g.Add(convolve(g, x), g.weights(SIDE)),
    "conv_scale_by_row": lambda g, x: g.Mul(convolve(g, x), g.weights(SIDE, 1)),
    "conv_norm_after_activation": lambda g, x: batch_norm(g, g.Relu(convolve(g, x)), SIDE),
    "conv_norm_before_padding": lambda g, x: convolve(g, batch_norm(g, x, SIDE)),
    "conv_is_output": lambda g, x: shared(g, convolve(g, x), lambda y: batch_norm(g, y, SIDE)),
    "conv_padded_with_ones": lambda g, x: convolve(g, g.Pad(x, [0, 0, 1, 1] * 2, 1.0)),
    "conv_padded_by_reflection": lambda g, x: convolve(g, g.Pad(x, [0, 0, 1, 1] * 2, mode="reflect"), pads=[0] * 4),
    "conv_cropped": lambda g, x: convolve(g, g.Pad(x, [0, 0, -1, 2, 0, 0, 1, -2])),
    "convs_added": lambda g, x: g.Relu(g.Add(convolve(g, x), convolve(g, x, group=SIDE))),
}


def build(name):
    g = Graph()
    outputs = CASES[name](g, g.input("x", ("batch", SIDE, SIDE, SIDE)))
    return g.model(*([outputs] if isinstance(outputs, str) else outputs))


@pytest.mark.parametrize("name", CASES)
def test_near_miss(setting, name):
    setting.check(build(name), [{"x": normal(batch, SIDE, SIDE, SIDE)} for batch in (1, 2)])
