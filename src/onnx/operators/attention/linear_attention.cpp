// The layers of linear-attention and state-space models, which carry a state of fixed size from one run to the next.
#include <array>

#include "ir/decompose.h"
#include "ir/linear_attention.h"
#include "onnx/import/registry.h"
#include "onnx/operators/control/nested.h"
#include "onnx/operators/nn/named_activation.h"

namespace keel::onnx {
namespace {

// In a type that a recurrence takes.
Value as_term(Value x) { return is_half(x.dtype()) ? x : cast(x, DType::F32); }

LinearRecurrence recurrence_form(NodeContext& node) {
  node.ignore("chunk_size");  // a hint for speed
  LinearRecurrence form;
  form.trips = node.scope().state().symbol_count;
  new_size(node);
  form.scale = node.real("scale", 0);
  return form;
}

Values recur_over_tokens(NodeContext& node, const Dim& key_heads, const Dim& state_heads) {
  LinearRecurrence form = recurrence_form(node);
  form.keeps_states = node.wants_output(2);
  const Value first = node.input(0, 3);
  const auto by_head = [&](size_t index, const Dim& heads) {
    const Value x = expect_shape(node.input(index), {first.dim(0), first.dim(1), node.input(index, 3).dim(2)},
                                 "an input has shape {}, but the queries need {}");
    return split_axis(as_term(x), 2, heads, "the size {} cannot be split into {} heads");
  };
  const Value q = by_head(0, node.required<int64_t>("q_num_heads"));
  const Value k = expect_shape(by_head(1, key_heads), with_dim(q.shape(), 2, key_heads),
                               "the keys' heads have shape {}, but the queries need {}");
  const Value v = by_head(2, state_heads);
  const Shape state_shape{q.dim(0), state_heads, q.dim(3), v.dim(3)};
  const Shape per_key_element = with_dim(q.shape(), 2, state_heads);

  const std::string_view rule = node.choice("update_rule", {"gated_delta", "linear", "gated", "delta"});
  Value decay = rule.starts_with("gated") ? by_head(4, state_heads) : Value();
  if (decay && decay.dim(3) != 1) decay = broadcast(decay, per_key_element);
  const Value rate = rule.ends_with("delta")
                         ? with_unit_axis(broadcast(as_term(node.input(5)), subshape(per_key_element, 0, 3)), 3)
                         : Value();
  const Value past = node.has_input(3)
                         ? expect_shape(node.input(3), state_shape, "the state has shape {}, but needs {}")
                         : blank(node.builder(), {first.dtype(), state_shape});
  Values results = linear_recurrence(form, {q, k, v, decay, rate, as_term(past)});
  for (Value& state : std::span(results).subspan(1)) state = cast(state, past.dtype());
  results[0] = cast(reshape(results[0], {q.dim(0), q.dim(1), results[0].dim(2) * v.dim(3)}), first.dtype());
  results.resize(3);
  return results;
}

int64_t head_count(NodeContext& node, std::string_view name) {
  const auto count = node.required<int64_t>(name);
  if (count < 1) fail(ErrorCode::InvalidModel, "{} is {}", name, count);
  return count;
}

Values linear_attention(NodeContext& node) {
  const int64_t key_heads = head_count(node, "kv_num_heads");
  head_count(node, "q_num_heads");
  return recur_over_tokens(node, key_heads,
                           node.integer("v_num_heads", 0) == 0 ? key_heads : head_count(node, "v_num_heads"));
}

// ONNX Runtime counts the values' heads, and lets the keys' width say how many they have.
Values microsoft_linear_attention(NodeContext& node) {
  if (node.integer("state_window", 0) != 0) fail(ErrorCode::Unsupported, "state_window is not supported");
  // It accepts gates that the update rule has no use for.
  node.ignore_input(4);
  node.ignore_input(5);
  const Dim key_heads = floor_div(node.input(1, 3).dim(2) * head_count(node, "q_num_heads"), node.input(0, 3).dim(2));
  return recur_over_tokens(node, fixed_size(key_heads, "the number of heads"), head_count(node, "kv_num_heads"));
}

// GatedDeltaNet's tokens lie along two axes, or one. Without keys, its first input holds them and the values too.
int delta_net_token_axes(NodeContext& node) {
  const int count = node.input(0).rank() - (node.has_input(1) ? 2 : 1);
  if (count < 1 || count > 2) fail(ErrorCode::InvalidModel, "the queries cannot be {}", node.input(0).type());
  return count;
}

// The queries, keys and values, as [batch, token, head, depth].
Values delta_net_heads(NodeContext& node) {
  const Value first = node.input(0);
  const int token_axes = delta_net_token_axes(node);
  const auto by_sample = [&](size_t index) {
    const Value x = as_term(node.input(index, first.rank()));
    return token_axes == 2 ? x : split_axis(x, 0, node.input(6, 4).dim(0), "{} tokens do not make {} equal samples");
  };
  if (node.has_input(1)) return {by_sample(0), by_sample(1), by_sample(2)};
  const Shape state = node.input(6, 4).shape();
  const Dim key_heads = floor_div(first.dim(-1) - state[1] * state[2], 2 * max(state[3], 1));
  Values qkv = split_into(node, by_sample(0), 2, {key_heads * state[3], key_heads * state[3], state[1] * state[2]});
  for (size_t i = 0; i < qkv.size(); ++i)
    qkv[i] = split_axis(qkv[i], 2, i < 2 ? key_heads : state[1], "the size {} cannot be split into {} heads");
  return qkv;
}

// The logarithm of the decay. `shape` is [batch, token, head, key element]; the last may be left out of the input.
Value delta_net_decay(NodeContext& node, const Shape& shape, std::string_view activation, float lower_bound) {
  const auto laid_out = [&](size_t index, int first_axis, bool by_element) {
    const Shape wanted = subshape(by_element ? shape : with_dim(shape, 3, 1), first_axis, 4);
    const Value x = flat(cast(node.input(index), DType::F32));
    return reshape(expect_shape(x, {product(wanted)}, "a gate has {} elements, but the heads need {}"), wanted);
  };
  const Value decay = laid_out(4, 0, node.input(4).rank() == delta_net_token_axes(node) + 2);
  if (activation == "none") return decay;
  const Value x = decay + laid_out(8, 2, node.input(8).size() != shape[2]);
  const Value rate = exp(laid_out(7, 2, false));
  return activation == "softplus" || activation == "qwen" ? -rate * soft_plus(x) : lower_bound * sigmoid(rate * x);
}

// The same recurrence with its gates and norms inside, and a state whose last axis is the keys'.
Values gated_delta_net(NodeContext& node) {
  LinearRecurrence form = recurrence_form(node);
  form.has_keys_last = true;
  if (node.has_input(3)) fail(ErrorCode::Unsupported, "cu_seqlens is not supported");
  if (node.integer("state_update_capacity", 0) != 0)
    fail(ErrorCode::Unsupported, "state_update_capacity is not supported");
  Values qkv = delta_net_heads(node);
  const Shape queries = qkv[0].shape();
  const Dim heads = qkv[2].dim(2);
  const Shape per_head{queries[0], queries[1], heads};
  const std::string_view gate = node.choice("gate_activation", {"none", "softplus", "qwen", "sigmoid", "kda"});
  const double epsilon = gate == "sigmoid" || gate == "kda" ? 1e-6 : 1e-12;
  const bool normalises = node.flag("qk_l2_norm");
  for (Value& x : std::span(qkv).first(2)) {
    x = expect_shape(x, queries, "the keys have shape {}, but the queries have {}");
    if (normalises) x = widened(x) / sqrt(reduce(ReduceOp::Sum, widened(x) * widened(x), {3}) + epsilon);
  }
  const Value v =
      expect_shape(qkv[2], spliced(per_head, 3, 3, {qkv[2].dim(3)}), "the values have shape {}, but need {}");

  const std::string_view rule = node.choice("update_rule", {"gated_delta", "linear", "gated", "delta"});
  const float lower_bound = node.real("gate_lower_bound", -5);
  const Value decay =
      rule.starts_with("gated") ? delta_net_decay(node, with_dim(queries, 2, heads), gate, lower_bound) : Value();
  const bool squashes = node.choice("beta_activation", {"none", "sigmoid"}) == "sigmoid";
  Value rate;
  if (rule.ends_with("delta")) {
    const Value rates = expect_shape(flat(cast(node.input(5), DType::F32)), {product(per_head)},
                                     "beta has {} elements, but the heads need {}");
    rate = reshape(squashes ? sigmoid(rates) : rates, spliced(per_head, 3, 3, {1}));
  }

  const Shape state_shape{queries[0], heads, v.dim(3), queries[3]};
  const Value past = node.has_input(6)
                         ? expect_shape(node.input(6), state_shape, "the state has shape {}, but needs {}")
                         : blank(node.builder(), {DType::F32, state_shape});
  const Values results = linear_recurrence(form, {qkv[0], qkv[1], v, decay, rate, cast(past, DType::F32)});
  const Value first = node.input(0);
  const Value y =
      reshape(results[0], spliced(first.shape(), delta_net_token_axes(node), first.rank(), {heads, v.dim(3)}));
  return {cast(y, first.dtype()), results[1]};
}

// The decay and the rate of a gated delta rule, from their projections.
Values linear_attention_gates(NodeContext& node) {
  const Value decay = node.input(2) * soft_plus(widened(node.input(0)) + node.input(1));
  return {cast(decay, node.input(0).dtype()), node.has_input(3) ? sigmoid(node.input(3)) : Value()};
}

// x is [batch, token, channel]. Gives the result and the next state.
Values convolve_causally(NodeContext& node, Value x, Value past, bool has_channels_last) {
  CausalConv form;
  form.dilation = node.integer("dilation", 1);
  form.has_silu = node.choice("activation", {"none", "silu", "swish"}) != "none";
  form.has_channels_last = has_channels_last;
  if (x.rank() != 3 || form.dilation < 1)
    fail(ErrorCode::InvalidModel, "it needs an input of 3 axes and a positive dilation");
  const auto expect_like_x = [&](Value operand, const Shape& shape, const char* message) {
    return operand ? cast(expect_shape(operand, shape, message), x.dtype()) : Value();
  };
  const Dim channels = x.dim(2);
  const Dim taps = node.input(1, 3).dim(2);
  const Value weights =
      expect_like_x(node.input(1), {channels, 1, taps}, "the weights have shape {}, but the input needs {}");
  const Value bias = expect_like_x(node.optional_input(2), {channels}, "the bias has shape {}, but needs {}");
  const Dim history = node.as_size((taps - 1) * form.dilation);
  const Shape state = has_channels_last ? Shape{x.dim(0), history, channels} : Shape{x.dim(0), channels, history};
  past = past ? expect_like_x(past, state, "the state has shape {}, but needs {}")
              : blank(node.builder(), {x.dtype(), state});
  return keel::causal_conv(form, {x, reshape(weights, {channels, taps}), bias, past});
}

Values causal_conv(NodeContext& node) {
  const Values results = convolve_causally(node, transposed(node.input(0, 3)), node.optional_input(3), false);
  return {transposed(results[0]), results[1]};
}

Values microsoft_causal_conv(NodeContext& node) {
  constexpr auto kFixed = std::to_array<std::pair<std::string_view, int64_t>>({{"ndim", 1},
                                                                               {"state_window", 0},
                                                                               {"state_length", 0},
                                                                               {"state_channels_last", -1},
                                                                               {"state_update_capacity", 0},
                                                                               {"input_channels", 0},
                                                                               {"input_channel_offset", 0}});
  for (const auto& [name, value] : kFixed) {
    if (node.integer(name, value) != value) fail(ErrorCode::Unsupported, "its {} can only be {}", name, value);
  }
  if (!node.flag("channels_last")) return causal_conv(node);
  const Shape shape = node.input(0, 3).shape();
  const auto by_channel = [&](size_t index) {
    const Value x = node.input(index, 3);
    return reshape(x, {x.dim(0), x.dim(1), product(subshape(x.shape(), 2, x.rank()))});
  };
  Values outputs = convolve_causally(node, by_channel(0), node.has_input(3) ? by_channel(3) : Value(), true);
  for (Value& y : outputs) y = reshape(y, with_dim(shape, 1, y.dim(1)));
  return outputs;
}

}  // namespace

Operators linear_attention_operators() {
  static constexpr auto kRows = std::to_array<Operator>({
      {"LinearAttention", linear_attention},
      {"CausalConvWithState", causal_conv},
      {"com.microsoft.GatedDeltaNet", gated_delta_net},
      {"com.microsoft.LinearAttention", microsoft_linear_attention},
      {"com.microsoft.LinearAttentionGate", linear_attention_gates},
      {"com.microsoft.CausalConvWithState", microsoft_causal_conv},
  });
  return kRows;
}

}  // namespace keel::onnx
