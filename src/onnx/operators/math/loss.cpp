// Losses, which models keep for scoring.
#include <array>

#include "onnx/import/registry.h"

namespace keel::onnx {
namespace {

Value loss_of(NodeContext& node, Value log_probabilities) {
  Builder& builder = node.builder();
  const Value x =
      cast(move_axis(log_probabilities, 1, log_probabilities.rank() - 1), register_type(log_probabilities.dtype()));
  const Dim& classes = x.dim(-1);
  Value targets = cast(expect_shape(node.input(1), subshape(x.shape(), 0, x.rank() - 1),
                                    "the targets have shape {}, but the scores need {}"),
                       DType::I64);
  const std::optional<int64_t> ignored = node.find<int64_t>("ignore_index");
  const Value is_ignored = ignored ? equal(targets, builder.size(*ignored)) : builder.scalar(DType::Bool, 0);
  targets = checked_positions(where(is_ignored, 0.0, targets), classes);
  Value weights = broadcast(scalar_like(x, 1), targets.shape());
  if (node.has_input(2))
    weights = gather(cast(expect_shape(node.input(2), {classes}, "the weights have shape {}, not {}"), x.dtype()), 0,
                     targets);
  const Value picked =
      gather(flat(x), 0, reshape(builder.iota(targets.size()), targets.shape()) * builder.size(classes) + targets);
  const auto total = [](Value v) { return reshape(reduce(ReduceOp::Sum, v, axis_range(0, v.rank())), {}); };
  Value loss = where(is_ignored, 0.0, -picked * weights);
  const std::string_view reduction = node.choice("reduction", {"mean", "sum", "none"});
  if (reduction != "none") loss = total(loss);
  return cast(reduction == "mean" ? loss / total(where(is_ignored, 0.0, weights)) : loss, log_probabilities.dtype());
}

Values likelihood_loss(NodeContext& node) { return {loss_of(node, node.input(0, 2))}; }

Values cross_entropy_loss(NodeContext& node) {
  const int last = node.input(0, 2).rank() - 1;
  const Value log_probabilities = move_axis(log_softmax(move_axis(node.input(0), 1, last)), last, 1);
  return {loss_of(node, log_probabilities), log_probabilities};
}

}  // namespace

Operators loss_operators() {
  static constexpr auto kRows = std::to_array<Operator>({
      {"NegativeLogLikelihoodLoss", likelihood_loss},
      {"SoftmaxCrossEntropyLoss", cross_entropy_loss},
  });
  return kRows;
}

}  // namespace keel::onnx
