// ONNX Runtime's operators for language models that carry several residual streams, which it also calls branches.
#include <array>

#include "onnx/import/registry.h"

namespace keel::onnx {
namespace {

// The first input as [..., stream, feature]. With num_branches, those two axes come as one.
Value residual_streams(NodeContext& node) {
  const int64_t count = node.integer("num_branches", 0);
  if (count == 0) return widened(node.input(0, 2));
  const Value x = widened(node.input(0, 1));
  return split_axis(x, x.rank() - 1, count, "{} features do not make {} branches");
}

// Gates for each stream, or for each of their features, as they broadcast against the streams.
Value stream_gates(Value gates, Value streams) {
  gates = widened(gates);
  if (gates.rank() != streams.rank()) {
    gates = split_axis(gates, gates.rank() - 1, streams.dim(-2), "{} gates do not fit {} branches");
  }
  return broadcast(gates, streams.shape());
}

Value shaped_as_input(NodeContext& node, Value streams) {
  return cast(reshape(streams, node.input(0).shape()), node.input(0).dtype());
}

Values branchwise_norm(NodeContext& node) {
  const Value streams = residual_streams(node);
  const Value y = normalise(streams, node.real("epsilon", 1e-5F), false);
  if (!node.has_input(1)) return {shaped_as_input(node, y)};
  // One row of scales for all the streams, or one for each.
  const Value scale = widened(node.input(1));
  const Dim count = floor_div(scale.size(), y.dim(-1));
  const Value rows = split_axis(flat(scale), 0, count, "{} scales do not make {} rows");
  return {shaped_as_input(node, y * broadcast(rows, y.shape()))};
}

Values mix_streams_in(NodeContext& node) {
  const Value streams = residual_streams(node);
  const int axis = streams.rank() - 2;
  const Value sum = reduce(ReduceOp::Sum, streams * stream_gates(node.input(1, 1), streams), {axis});
  return {cast(reshape(sum * node.real("reduction_scale", 1), spliced(sum.shape(), axis, axis + 1, {})),
               node.input(0).dtype())};
}

Values mix_streams_out(NodeContext& node) {
  const Value streams = residual_streams(node);
  const Value block = widened(node.input(1, 1));
  const Value mixed = node.has_input(3) ? matrix_product(transposed(widened(node.input(3, 2))), streams) : streams;
  const Value injected =
      stream_gates(node.input(2, 1), streams) * broadcast(with_unit_axis(block, block.rank() - 1), streams.shape());
  return {shaped_as_input(node, broadcast(mixed, streams.shape()) + injected)};
}

Values engram_gate(NodeContext& node) {
  const Value keys = widened(node.input(0, 4));
  const auto normalised = [&](Value x, size_t scale) {
    return normalise(x, node.real("epsilon", 1e-5F), false) * widened(node.input(scale));
  };
  const Value products = normalised(keys, 3) * normalised(widened(node.input(1, 4)), 4);
  const Value score = reduce(ReduceOp::Sum, products, {3}) / sqrt(size_as(node.builder(), keys.dim(3), keys.dtype()));
  const Value root = sqrt(maximum(abs(score), 1e-6));
  const Value gate = sigmoid(where(equal(score, 0.0), 0.0, where(less(score, 0.0), -root, root)));
  const Value y = broadcast(gate * with_unit_axis(widened(node.input(2, 3)), 2), keys.shape());
  return {shaped_as_input(node, y), node.has_input(5) ? shaped_as_input(node, normalised(y, 5)) : Value()};
}

}  // namespace

Operators hyper_connection_operators() {
  static constexpr auto kRows = std::to_array<Operator>({
      {"com.microsoft.BranchwiseRMSNorm", branchwise_norm},
      {"com.microsoft.EngramGate", engram_gate},
      {"com.microsoft.HyperConnectionPostMix", mix_streams_out},
      {"com.microsoft.HyperConnectionPreMix", mix_streams_in},
  });
  return kRows;
}

}  // namespace keel::onnx
