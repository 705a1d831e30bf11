// Each element-wise node after a product or norm is folded into a copy of it; the original is then unused. A node
// changes a step that the product's epilogue has, or appends one, and stays as it is if the target cannot run the list.
#include <algorithm>
#include <map>

#include "compiler/passes/fuse.h"
#include "compiler/passes/match.h"
#include "compiler/passes/passes.h"
#include "compiler/passes/quantised_forms.h"
#include "compiler/passes/rewrite.h"
#include "ir/packed_weights.h"
#include "reference/evaluate.h"

namespace keel::passes {
namespace {

using op::Epilogue;
namespace step = op::step;

// An activation is spelled with fewer nodes than this.
constexpr size_t kLargestPattern = 16;

// A product or norm that is being extended.
struct Anchor {
  explicit Anchor(Value value) : op(value.node()->op), operands(value.operands()), original(value) {}

  [[nodiscard]] bool is_integer() const { return is<op::IntegerProduct>(op); }
  [[nodiscard]] Epilogue& epilogue() { return *epilogue_of(op); }

  void append(const Epilogue::Step& next) { epilogue().steps.push_back(next); }

  // Absent if the target has no kernel for it.
  [[nodiscard]] Value rebuilt(DType dtype, const TargetRules& rules) const {
    if (!is<op::Norm>(op) && !rules.runs_epilogue(op)) return {};
    original.builder().add_origins(original.node()->origins);
    original.builder().add_origins(absorbed);
    return original.builder().add(op, operands, {dtype, original.shape()});
  }

  // x as a vector, if it varies only along the last axis.
  [[nodiscard]] Value per_channel(Value x, DType dtype = DType::F32) const {
    if (x.rank() > 0 && x.size() != x.dim(-1)) return {};
    return broadcast(cast(reshape(x, {x.size()}), dtype), {original.dim(-1)});
  }

  // Takes in the nodes after `source` up to `last`, along first operands. False unless each is used only on that way.
  bool absorb_private_chain(const Rewriter& rewriter, Ref source, Ref last) {
    while (last != source) {
      merge_origins(absorbed, last.node()->origins);
      last = last.input(last.input(0).scalar() ? 1 : 0);
      if (rewriter.uses(last) != 1) return false;
    }
    return true;
  }

  Op op;
  Values operands;
  Value original;
  Origins absorbed;  // of the conversions that it takes in
};

// The product or norm that gives `old`, perhaps by way of quantised elements that nothing else reads.
std::optional<Anchor> anchor_of(const Rewriter& rewriter, Ref old) {
  const Value value = rewriter(old);
  if (value.node() == nullptr) return std::nullopt;
  const bool is_real = register_type(value.dtype()) == DType::F32;
  if (is<op::IntegerProduct>(value.node()->op) || (is_real && is<op::MatMul, op::Conv, op::Norm>(value.node()->op)))
    return Anchor(value);
  const std::optional<OnGrid> source = as_dequantised(old);
  if (!source || rewriter(source->value).as<op::IntegerProduct>() == nullptr) return std::nullopt;
  Anchor anchor(rewriter(source->value));
  anchor.append(step::Dequantise{source->grid});
  return anchor.absorb_private_chain(rewriter, source->value, old) ? std::optional(anchor) : std::nullopt;
}

// Each value from which a few maps and scalars alone compute `root`, where nothing else uses it or any of those maps.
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

// An addend for each channel joins the bias, or the offsets of integer sums. Any other is a residual.
bool fold_addend(Anchor& product, const Rewriter& rewriter, Ref old, Ref other) {
  Epilogue& epilogue = product.epilogue();
  const bool is_exact = old.dtype() == DType::I32;
  const bool may_be_residual = !is_exact && other.type() == old.type() && !product.operands[Epilogue::kTensor];
  const bool commutes = epilogue.has_only<step::Scale, step::ColumnScales, step::Bias, step::Residual>();
  const Value vector = commutes && (!may_be_residual || other.is_constant())
                           ? product.per_channel(rewriter(other), is_exact ? DType::I32 : DType::F32)
                           : Value();
  if (vector) {
    Value& addend = product.operands[is_exact ? op::IntegerProduct::kOffsets : Epilogue::kBias];
    addend = sum(addend, vector);
    if (!is_exact) epilogue.bias_sums();
  } else if (may_be_residual) {
    const OnGrid residual = (product.is_integer() ? as_dequantised(other) : std::nullopt).value_or(OnGrid{other, {}});
    product.operands[Epilogue::kTensor] = rewriter(residual.value);
    product.append(step::Residual{residual.grid});
  }
  return vector || may_be_residual;
}

// A constant factor for each channel, as batch normalisation leaves, goes into the weights.
bool scale_weights(Anchor& product, Value vector) {
  Value& weights = product.operands[1];
  const auto* packed = kind_of<PackedWeights>(weights);
  const Value scaled = packed != nullptr ? weights.operand(PackedWeights::kScales) : weights;
  if (!scaled.is_constant() || !reference::is_finite_constant(vector)) return false;
  const Value factors = along_axis(vector, is<op::Conv>(product.op) ? 0 : weights.rank() - 2, weights.rank());
  weights = packed == nullptr
                ? weights * factors
                : expanded_weights(*packed, weights.operand(PackedWeights::kBytes), widened(scaled) * factors,
                                   weights.operand(PackedWeights::kZeroPoints), weights.type());
  return true;
}

// A factor that is the same for all rows scales the sums and the bias.
bool fold_factor(Anchor& product, Ref old, Value other) {
  if (!is_float(old.dtype()) || !product.epilogue().has_only<step::Scale, step::ColumnScales, step::Bias>())
    return false;
  Value& bias = product.operands[Epilogue::kBias];
  const auto [scaled, scalar] = as_scaled(old);
  if (scaled && !product.is_integer()) {
    product.epilogue().scale_sums(static_cast<float>(scalar));
    if (bias) bias = bias * scalar;
    return true;
  }
  if (!scaled && !old.is_map(MapOp::Mul)) return false;
  const Value vector = product.per_channel(scaled ? other.builder().scalar(DType::F32, scalar) : other);
  if (!vector || (!product.is_integer() && !scale_weights(product, vector))) return false;
  if (product.is_integer()) product.operands[Epilogue::kScales] = vector * product.operands[Epilogue::kScales];
  if (bias) bias = bias * vector;
  return true;
}

bool fold_operand(Anchor& anchor, const Rewriter& rewriter, Ref old, Ref other) {
  if (is<op::Norm>(anchor.op)) return fold_into_norm(anchor, old.as<op::Map>()->op, rewriter(other));
  // What follows an activation is left to fold_late_epilogues.
  if (anchor.epilogue().has<Activation>() || Grid{old.dtype()}.is_quantised()) return false;
  return old.is_map(MapOp::Add) ? fold_addend(anchor, rewriter, old, other) : fold_factor(anchor, old, rewriter(other));
}

Value fold_binary(Rewriter& rewriter, Ref old, const TargetRules& rules) {
  if (arity(old.as<op::Map>()->op) != 2) return {};
  // An integer product goes first, since it can also take in the quantisation that follows.
  for (const bool integer : {true, false}) {
    for (size_t side = 0; side < 2; ++side) {
      const Ref input = old.input(side);
      if (input.type() != old.type() || rewriter.uses(input) != 1) continue;
      std::optional<Anchor> anchor = anchor_of(rewriter, input);
      if (!anchor || anchor->is_integer() != integer || !fold_operand(*anchor, rewriter, old, old.input(1 - side)))
        continue;
      if (const Value folded = anchor->rebuilt(old.dtype(), rules)) return folded;
    }
  }
  return {};
}

Value fold_activation(Rewriter& rewriter, Ref old, const TargetRules& rules) {
  for (const Ref& source : sole_sources(rewriter, old)) {
    std::optional<Anchor> anchor = source.type() == old.type() ? anchor_of(rewriter, source) : std::nullopt;
    const std::optional<Activation> activation = anchor ? match_activation(old, source) : std::nullopt;
    if (!activation) continue;
    if (auto* norm = std::get_if<op::Norm>(&anchor->op)) {
      if (norm->groups == 0 || norm->activation.kind != ActivationKind::None) continue;
      norm->activation = *activation;
    } else {
      anchor->append(*activation);
      if (!rules.runs_epilogue(anchor->op)) continue;
    }
    rewriter.absorb(old, {source});
    return anchor->rebuilt(old.dtype(), rules);
  }
  return {};
}

// Whether the only use of each is in activation(half) * other.
bool is_activated_half(const Rewriter& rewriter, Ref half, Ref other) {
  if (rewriter.uses(other) != 1 || rewriter.users(other).empty()) return false;
  const Ref gated = rewriter.users(other)[0];
  if (!gated.is_map(MapOp::Mul) || gated.type() != other.type()) return false;
  const Ref factor = gated.input(gated.input(0) == other ? 1 : 0);
  return rewriter.uses(factor) == 1 && std::ranges::count(sole_sources(rewriter, factor), half) > 0 &&
         match_activation(factor, half);
}

// Weights that are dequantised must stay whole, for a back end to recognise them and keep them packed.
bool is_stored_as_floats(Ref weights) {
  weights = behind_views(weights, {.float_casts = true});
  return weights.as<op::Constant>() != nullptr && is_float(weights.dtype());
}

// A gated unit such as GEGLU may come as one matmul whose result is split. Each half gets a matmul of its own, so that
// the activation and the gate become epilogues and the whole result is never stored.
Value split_gated_unit(Rewriter& rewriter, Ref old) {
  // The next matmul would pad another width in a region, which takes the gate for nothing.
  constexpr int64_t kWidthMultiple = 8;
  const Ref whole = old.input(0);
  const Value product = rewriter(whole);
  const auto* matmul = product.as<op::MatMul>();
  const std::vector<Ref>& halves = rewriter.users(whole);
  const auto is_half = [&](Ref part) {
    const auto* slice = part.as<op::Slice>();
    return slice != nullptr && slice->axis == whole.rank() - 1 && slice->step == 1 && slice->start.is_constant() &&
           2 * part.dim(-1) == whole.dim(-1) && part.dim(-1).divisible_by(kWidthMultiple);
  };
  if (matmul == nullptr || register_type(product.dtype()) != DType::F32 ||
      !matmul->epilogue.has_only<step::Scale, step::Bias>() || !is_stored_as_floats(product.input(1)) ||
      rewriter.uses(whole) != 2 || halves.size() != 2 || !std::ranges::all_of(halves, is_half) ||
      !(is_activated_half(rewriter, halves[0], halves[1]) || is_activated_half(rewriter, halves[1], halves[0])))
    return {};
  const Dim& start = old.as<op::Slice>()->start;
  const op::MatMul half = *matmul;  // building a node may move the others
  Values operands = product.operands();
  operands[1] = slice(operands[1], operands[1].rank() - 2, start, old.dim(-1));
  if (Value& bias = operands[Epilogue::kBias]) bias = slice(bias, 0, start, old.dim(-1));
  rewriter.builder().add_origins(product.node()->origins);
  return rewriter.builder().add(half, operands, old.type());
}

// Reals are quantised, or integer sums become reals.
Value fold_cast(Rewriter& rewriter, Ref old, const TargetRules& rules) {
  const std::optional<OnGrid> reals = as_quantised(old);
  const Ref source = reals ? reals->value : old.input(0);
  if (!reals && (source.dtype() != DType::I32 || old.dtype() != DType::F32)) return {};
  std::optional<Anchor> anchor = anchor_of(rewriter, source);
  if (!anchor || is<op::Norm>(anchor->op) || !anchor->absorb_private_chain(rewriter, source, old)) return {};
  if (reals) {
    anchor->append(step::Quantise{reals->grid});
  } else {
    anchor->append(step::ColumnScales{});
    anchor->operands[Epilogue::kScales] = anchor->per_channel(rewriter.builder().scalar(DType::F32, 1));
  }
  return anchor->rebuilt(old.dtype(), rules);
}

// Only where a region would be left with nothing to do but add or multiply two stored values.
Value fold_late_operand(Rewriter& rewriter, Ref old, const Precisions& precisions, const TargetRules& rules,
                        Fusions& fusions) {
  // The product that runs last takes it, so that neither moves.
  const size_t later = old.input(1).unreshaped().id() > old.input(0).unreshaped().id() ? 1 : 0;
  for (const size_t side : {later, 1 - later}) {
    const Ref product = old.input(side).unreshaped();
    const Ref other = old.input(1 - side);
    if (product.node() == nullptr || !is<op::MatMul, op::Conv>(product.node()->op) ||
        product.input(Epilogue::kTensor) || old.input(side).type() != old.type() || other.type() != old.type() ||
        rewriter.uses(old.input(side)) != 1 ||
        precisions.of(product.node()->origins) != precisions.of(old.node()->origins))
      continue;
    Anchor anchor(rewriter(product));
    if (!anchor.absorb_private_chain(rewriter, product, old.input(side))) continue;
    const std::vector<bool>& stored = fusions.of(old.graph()).stored;
    if (!stored[old.id()] || !stored[other.unreshaped().id()]) continue;
    anchor.append(old.is_map(MapOp::Add) ? Epilogue::Step(step::Residual{}) : step::Gate{});
    anchor.operands[Epilogue::kTensor] = reshape(rewriter(other), product.shape());
    if (const Value folded = anchor.rebuilt(old.dtype(), rules)) return reshape(folded, old.shape());
  }
  return {};
}

}  // namespace

Graph fold_epilogues(const Graph& graph, const TargetRules& rules) {
  return rewrite(graph, [&](Rewriter& rewriter, Ref old) {
    if (old.as<op::Cast>() != nullptr) return fold_cast(rewriter, old, rules);
    if (old.as<op::Slice>() != nullptr) return split_gated_unit(rewriter, old);
    if (old.as<op::Map>() == nullptr) return Value();
    const Value activated = is_float(old.dtype()) ? fold_activation(rewriter, old, rules) : Value();
    return activated ? activated : fold_binary(rewriter, old, rules);
  });
}

Graph fold_late_epilogues(Graph graph, const Precisions& precisions, const TargetRules& rules) {
  if (!has_node(graph, [](const Node& node) { return is<op::MatMul, op::Conv>(node.op); })) return graph;
  Fusions fusions(rules);
  return rewrite(graph, [&](Rewriter& rewriter, Ref old) {
    const bool combines = old.is_map(MapOp::Add) || old.is_map(MapOp::Mul);
    return combines ? fold_late_operand(rewriter, old, precisions, rules, fusions) : Value();
  });
}

}  // namespace keel::passes
