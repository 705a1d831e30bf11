// The layers of linear-attention and state-space models, which carry a state of fixed size from one run to the next.
#include <array>

#include "ir/decompose.h"
#include "onnx/import/registry.h"
#include "onnx/operators/attention/attending.h"
#include "onnx/operators/control/nested.h"
#include "onnx/operators/nn/named_activation.h"

namespace keel::onnx {
namespace {

// Each is [batch, token, state head, ...], and broadcasts against a state's [key element, value element].
struct TokenTerms {
  Value queries;  // with one more axis after the heads, for the queries that read one state
  Value keys, values;
  Value decay, rate;  // absent unless the update rule has them
};

// Gives the next state, the token's output, and the state again if each one is kept.
Values update_state(Scope& scope, Value token, Value state, const TokenTerms& terms, bool keeps_states) {
  const auto now = [&](Value x) { return take(scope.capture(x), 1, token); };
  if (terms.decay) state = state * exp(now(terms.decay));
  Value update = now(terms.values);
  if (terms.rate) update = now(terms.rate) * (update - reduce(ReduceOp::Sum, state * now(terms.keys), {2}));
  state = state + now(terms.keys) * update;
  Values outputs{state, reduce(ReduceOp::Sum, with_unit_axis(state, 2) * now(terms.queries), {3})};
  if (keeps_states) outputs.push_back(state);
  return outputs;
}

Values recur_over_tokens(NodeContext& node, const Dim& key_heads, const Dim& state_heads) {
  node.ignore("chunk_size");  // a hint for speed
  const Value first = node.input(0, 3);
  const auto by_head = [&](size_t index, const Dim& heads) {
    const Value x = expect_shape(node.input(index), {first.dim(0), first.dim(1), node.input(index, 3).dim(2)},
                                 "an input has shape {}, but the queries need {}");
    return split_axis(cast(x, DType::F32), 2, heads, "the size {} cannot be split into {} heads");
  };
  const auto query_heads = node.required<int64_t>("q_num_heads");
  const Dim output_heads = max(query_heads, state_heads);
  const Value q = for_each_head(by_head(0, query_heads), output_heads, 2);
  const Value v = by_head(2, state_heads);
  const Shape state_shape{q.dim(0), state_heads, q.dim(3), v.dim(3)};
  const Shape per_key_element{q.dim(0), q.dim(1), state_heads, q.dim(3)};

  TokenTerms terms;
  terms.queries = with_unit_axis(split_axis(q, 2, state_heads, "{} heads cannot share {}"), 5);
  terms.keys = with_unit_axis(expect_shape(for_each_head(by_head(1, key_heads), state_heads, 2), per_key_element,
                                           "the keys' heads have shape {}, but the queries need {}"),
                              4);
  terms.values = with_unit_axis(v, 3);
  const std::string_view rule = node.choice("update_rule", {"gated_delta", "linear", "gated", "delta"});
  if (rule.starts_with("gated")) terms.decay = with_unit_axis(broadcast(by_head(4, state_heads), per_key_element), 4);
  if (rule.ends_with("delta")) {
    const Value rates = broadcast(cast(node.input(5), DType::F32), subshape(per_key_element, 0, 3));
    terms.rate = reshape(rates, spliced(rates.shape(), 3, 3, {1, 1}));
  }

  const Value past = node.has_input(3)
                         ? expect_shape(node.input(3), state_shape, "the state has shape {}, but needs {}")
                         : blank(node.builder(), {first.dtype(), state_shape});
  const bool keeps_states = node.wants_output(2);
  const Values results =
      repeat(node, q.dim(1), {cast(past, DType::F32)}, [&](Scope& scope, Value token, const Values& carried) {
        return update_state(scope, token, carried[0], terms, keeps_states);
      });
  const Value y = reshape(move_axis(results[1], 0, 1), {q.dim(0), q.dim(1), output_heads * v.dim(3)});
  return {cast(y * score_factor(node.builder(), node.real("scale", 0), q.dim(3)), first.dtype()),
          cast(results[0], past.dtype()), keeps_states ? cast(move_axis(results[2], 0, 1), past.dtype()) : Value()};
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

// The decay and the rate of a gated delta rule, from their projections.
Values linear_attention_gates(NodeContext& node) {
  const Value decay = node.input(2) * soft_plus(widened(node.input(0)) + node.input(1));
  return {cast(decay, node.input(0).dtype()), node.has_input(3) ? sigmoid(node.input(3)) : Value()};
}

// x and the past are [batch, channel, time]. Gives the result and the next state.
Values convolve_causally(NodeContext& node, Value x, Value past) {
  const Value weights = expect_shape(node.input(1), {x.dim(1), 1, node.input(1, 3).dim(2)},
                                     "the weights have shape {}, but the input needs {}");
  const Dim taps = weights.dim(2);
  const int64_t dilation = node.integer("dilation", 1);
  if (x.rank() != 3 || dilation < 1)
    fail(ErrorCode::InvalidModel, "it needs an input of 3 axes and a positive dilation");
  const Dim history = node.as_size((taps - 1) * dilation);
  const Shape state_shape = with_dim(x.shape(), 2, history);
  const Value all = past ? concat({expect_shape(past, state_shape, "the state has shape {}, but needs {}"), x}, 2)
                         : pad_zeros(x, 2, history, history + x.dim(2));
  const Value products = window(widened(all), 2, x.dim(2), taps, 1, dilation) * widened(weights);
  Value y = reshape(reduce(ReduceOp::Sum, products, {3}), x.shape());
  if (node.has_input(2))
    y = y + with_unit_axis(widened(expect_shape(node.input(2), {x.dim(1)}, "the bias has shape {}, but needs {}")), 1);
  if (node.choice("activation", {"none", "silu", "swish"}) != "none") y = activate({ActivationKind::Silu}, y);
  return {cast(y, x.dtype()), slice(all, 2, x.dim(2), history)};
}

Values causal_conv(NodeContext& node) { return convolve_causally(node, node.input(0, 3), node.optional_input(3)); }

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
  const auto time_last = [&](size_t index) {
    const Value x = node.input(index, 3);
    return transposed(reshape(x, {x.dim(0), x.dim(1), product(subshape(x.shape(), 2, x.rank()))}));
  };
  Values outputs = convolve_causally(node, time_last(0), node.has_input(3) ? time_last(3) : Value());
  for (Value& y : outputs) y = reshape(transposed(y), with_dim(shape, 1, y.dim(2)));
  return outputs;
}

}  // namespace

Operators linear_attention_operators() {
  static constexpr auto kRows = std::to_array<Operator>({
      {"LinearAttention", linear_attention},
      {"CausalConvWithState", causal_conv},
      {"com.microsoft.LinearAttention", microsoft_linear_attention},
      {"com.microsoft.LinearAttentionGate", linear_attention_gates},
      {"com.microsoft.CausalConvWithState", microsoft_causal_conv},
  });
  return kRows;
}

}  // namespace keel::onnx
