// Each element-wise node after a product or norm is folded into a copy of it; the original is then unused.
#include <map>

#include "compiler/passes/anchor.h"
#include "compiler/passes/match.h"
#include "compiler/passes/passes.h"
#include "compiler/passes/rewrite.h"
#include "ir/packed_weights.h"
#include "reference/evaluate.h"

namespace keel::passes {
namespace {

// An activation is spelled with fewer nodes than this.
constexpr size_t kLargestPattern = 16;

bool is_anchor(const Value& value) {
  return value.node() != nullptr && is<op::MatMul, op::Conv, op::Norm>(value.node()->op) &&
         register_type(value.dtype()) == DType::F32;
}

Value sum(Value maybe_absent, Value x) { return maybe_absent ? maybe_absent + x : x; }

bool fold_into_norm(Anchor& norm, MapOp op, Value other) {
  const Value vector = norm.per_channel(other);
  Value& scale = norm.operands[1];
  Value& shift = norm.operands[2];
  if (!vector || (op == MapOp::Mul && shift) || std::get<op::Norm>(norm.op).activation.kind != ActivationKind::None)
    return false;
  if (op == MapOp::Add) shift = sum(shift, vector);
  if (op == MapOp::Mul) scale = scale ? scale * vector : vector;
  return op == MapOp::Add || op == MapOp::Mul;
}

bool fold_addend(Anchor& product, Value other) {
  Value& bias = product.operands[2];
  Value& residual = product.operands[3];
  if (other.type() == product.original.type() && !residual && !(other.is_constant() && product.per_channel(other))) {
    residual = other;
    return true;
  }
  const Value vector = product.per_channel(other);
  if (vector) bias = sum(bias, vector);
  return static_cast<bool>(vector);
}

// A constant factor for each channel, as batch normalisation leaves, goes into the weights.
bool fold_factors(Anchor& product, Value other) {
  Value& weights = product.operands[1];
  Value& bias = product.operands[2];
  const Value vector = product.per_channel(other);
  const auto* packed = kind_of<PackedWeights>(weights);
  const Value scaled = packed != nullptr ? weights.operand(PackedWeights::kScales) : weights;
  if (!vector || !scaled.is_constant() || !reference::is_finite_constant(vector)) return false;
  const Value factors = along_axis(vector, is<op::Conv>(product.op) ? 0 : weights.rank() - 2, weights.rank());
  weights = packed == nullptr
                ? weights * factors
                : expanded_weights(*packed, weights.operand(PackedWeights::kBytes), widened(scaled) * factors,
                                   weights.operand(PackedWeights::kZeroPoints), weights.type());
  if (bias) bias = bias * vector;
  return true;
}

bool fold_into_product(Anchor& product, Ref old, Value other) {
  op::Epilogue& epilogue = *epilogue_of(product.op);
  if (epilogue.activation.kind != ActivationKind::None) return false;
  if (old.is_map(MapOp::Add)) return fold_addend(product, other);
  if (product.operands[3]) return false;
  if (const auto [scaled, scalar] = as_scaled(old); scaled) {
    epilogue.scale *= static_cast<float>(scalar);
    if (product.operands[2]) product.operands[2] = product.operands[2] * scalar;
    return true;
  }
  return old.is_map(MapOp::Mul) && fold_factors(product, other);
}

Value fold_binary(Rewriter& rewriter, Ref old) {
  const MapOp op = old.as<op::Map>()->op;
  for (size_t side = 0; side < 2 && arity(op) == 2; ++side) {
    const Value candidate = rewriter(old.input(side));
    if (!is_anchor(candidate) || candidate.type() != old.type() || rewriter.uses(old.input(side)) != 1) continue;
    Anchor anchor(candidate);
    const Value other = rewriter(old.input(1 - side));
    if (is<op::Norm>(anchor.op) ? fold_into_norm(anchor, op, other) : fold_into_product(anchor, old, other))
      return anchor.rebuilt();
  }
  return {};
}

// Null unless the op can have one.
Activation* activation_of(Op& op) {
  if (auto* norm = std::get_if<op::Norm>(&op)) return norm->groups > 0 ? &norm->activation : nullptr;
  return &epilogue_of(op)->activation;
}

Value fold_activation(Rewriter& rewriter, Ref old) {
  for (const Ref& source : sole_sources(rewriter, old)) {
    const Value candidate = rewriter(source);
    if (!is_anchor(candidate) || candidate.type() != old.type()) continue;
    Anchor anchor(candidate);
    Activation* held = activation_of(anchor.op);
    const std::optional<Activation> activation = match_activation(old, source);
    if (held == nullptr || held->kind != ActivationKind::None || !activation) continue;
    *held = *activation;
    rewriter.absorb(old, {source});
    return anchor.rebuilt();
  }
  return {};
}

}  // namespace

std::vector<Ref> sole_sources(const Rewriter& rewriter, Ref root) {
  std::vector<Ref> sources;
  std::map<ValueId, int> frontier{{root.id(), rewriter.uses(root)}};
  for (size_t steps = 0; steps < kLargestPattern && !frontier.empty(); ++steps) {
    const auto [id, uses] = *frontier.rbegin();
    const Ref latest(root.graph(), id);
    if (uses != rewriter.uses(latest)) break;
    frontier.erase(id);
    if (frontier.empty() && latest != root) sources.push_back(latest);
    if (latest.as<op::Map>() == nullptr) break;
    for (const ValueId input : latest.node()->inputs) {
      if (!Ref(root.graph(), input).scalar()) ++frontier[input];
    }
  }
  return sources;
}

Graph fold_epilogues(const Graph& graph) {
  return rewrite(graph, [](Rewriter& rewriter, Ref old) {
    if (const Value integer = fold_into_integer_product(rewriter, old)) return integer;
    if (old.as<op::Map>() == nullptr) return Value();
    const Value activated = fold_activation(rewriter, old);
    return activated ? activated : fold_binary(rewriter, old);
  });
}

}  // namespace keel::passes
