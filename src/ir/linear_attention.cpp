#include "ir/linear_attention.h"

#include <algorithm>
#include <cmath>

#include "ir/attention.h"
#include "ir/build.h"
#include "ir/decompose.h"

namespace keel {
namespace {

// Gives the next state, the token's outputs, and the state again if each one is kept. The terms are float32 and have
// the state's heads, and the queries have a further axis for those that read one head.
Values advance_state(const LinearRecurrence& form, Value token, Value state, const Values& terms) {
  using enum LinearRecurrence::Operand;
  const int key_axis = form.has_keys_last ? 3 : 2;
  const int value_axis = 5 - key_axis;
  const auto now = [&](size_t term, int unit_axis) { return with_unit_axis(take(terms[term], 1, token), unit_axis); };
  const Value key = now(kKeys, value_axis);
  const Value decay = terms[kDecay] ? exp(now(kDecay, value_axis)) : scalar_like(state, 1);
  Value update = now(kValues, key_axis);
  // The decay goes with the key here, so that the decayed state is never stored.
  if (terms[kRate]) update = now(kRate, 2) * (update - reduce(ReduceOp::Sum, state * (decay * key), {key_axis}));
  state = state * decay + key * update;
  const Value read = reduce(ReduceOp::Sum, with_unit_axis(state, 2) * now(kQueries, value_axis + 1), {key_axis + 1});
  Values outputs{state, reshape(read, spliced(read.shape(), key_axis + 1, key_axis + 2, {}))};
  if (form.keeps_states) outputs.push_back(state);
  return outputs;
}

// As advance_state() for all the tokens, which become the first axis of what is stacked.
Values loop_over_tokens(const LinearRecurrence& form, Value state, const Values& terms) {
  Builder body(state.builder().folder());
  body.set_origins(state.builder().origins());
  const Value token = body.input({DType::I64, {}});
  const Value carried = body.input(state.type());
  Values operands{state};
  Values captured;
  for (const Value& term : terms) {
    captured.push_back(term ? body.input(term.type()) : Value());
    if (term) operands.push_back(term);
  }
  const Values outputs = advance_state(form, token, carried, captured);
  const Dim tokens = terms[LinearRecurrence::kKeys].dim(1);
  std::vector<Type> types{state.type()};
  for (const Value& stacked : std::span(outputs).subspan(1))
    types.push_back({DType::F32, spliced(stacked.shape(), 0, 0, {tokens})});
  const LoopControl control{.most_trips = tokens, .enters = 1, .continues = 1, .trips = form.trips, .carried = 1};
  return state.builder().append(op::Loop{control, std::make_shared<const Graph>(body.finish(outputs))}, operands,
                                std::move(types));
}

}  // namespace

std::string LinearRecurrence::name() const { return has_keys_last ? "linear_attention keys_last" : "linear_attention"; }

float LinearRecurrence::scale_for(int64_t key_depth) const {
  return scale != 0 ? scale : 1 / std::sqrt(static_cast<float>(key_depth));
}

bool LinearRecurrence::suits_kernels(const Graph& graph, const Node& node) const {
  return !keeps_states && std::ranges::all_of(node.inputs, [&](ValueId id) {
    const Shape head = id != kAbsent ? subshape(graph.values[id].type.shape, 2, 4) : Shape();
    return is_static(head) && product(head) != 0;
  });
}

Values linear_recurrence(const LinearRecurrence& form, const Values& operands) {
  using enum LinearRecurrence::Operand;
  return add_composite(std::make_shared<LinearRecurrence>(form), operands, [&](const Values& given) {
    Builder& builder = given[kState].builder();
    const Dim heads = given[kValues].dim(2);
    const Dim output_heads = max(given[kQueries].dim(2), heads);
    Values terms(given.begin(), given.begin() + kState);
    for (Value& term : terms) term = term ? cast(term, DType::F32) : Value();
    terms[kKeys] = for_each_head(terms[kKeys], heads, 2);
    terms[kQueries] = split_axis(for_each_head(terms[kQueries], output_heads, 2), 2, heads, "{} heads cannot share {}");

    const Values found = loop_over_tokens(form, cast(given[kState], DType::F32), terms);
    const Value scale = form.scale != 0 ? builder.scalar(DType::F32, form.scale)
                                        : 1.0 / sqrt(size_as(builder, given[kKeys].dim(3), DType::F32));
    const Value outputs = reshape(move_axis(found[1], 0, 1), with_dim(given[kValues].shape(), 2, output_heads));
    Values results{cast(outputs * scale, given[kValues].dtype()), cast(found[0], given[kState].dtype())};
    if (form.keeps_states) results.push_back(cast(move_axis(found[2], 0, 1), given[kState].dtype()));
    return results;
  });
}

std::string CausalConv::name() const { return has_silu ? "causal_conv +silu" : "causal_conv"; }

Values causal_conv(const CausalConv& form, const Values& operands) {
  return add_composite(std::make_shared<CausalConv>(form), operands, [&](const Values& given) {
    const auto oriented = [&](Value state) { return form.has_channels_last ? transposed(state) : state; };
    const Value x = transposed(given[CausalConv::kInput]);
    const Value weights = widened(with_unit_axis(given[CausalConv::kWeights], 1));
    const Value past = oriented(given[CausalConv::kPast]);
    const Value all = concat({past, x}, 2);
    const Value products = window(widened(all), 2, x.dim(2), weights.dim(2), 1, form.dilation) * weights;
    Value y = reshape(reduce(ReduceOp::Sum, products, {3}), x.shape());
    if (given[CausalConv::kBias]) y = y + with_unit_axis(widened(given[CausalConv::kBias]), 1);
    if (form.has_silu) y = activate({ActivationKind::Silu}, y);
    return Values{cast(transposed(y), x.dtype()), oriented(slice(all, 2, x.dim(2), past.dim(2)))};
  });
}

}  // namespace keel
