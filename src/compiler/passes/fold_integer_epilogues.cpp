// An IntegerProduct takes in the nodes after it in the order of its epilogue: offsets, scales, bias, rounding,
// residual, activation, and the output's grid.
#include "compiler/passes/anchor.h"
#include "compiler/passes/match.h"
#include "compiler/passes/quantised_forms.h"

namespace keel::passes {
namespace {

using Product = op::IntegerProduct;

struct IntegerAnchor : Anchor {
  using Anchor::Anchor;

  [[nodiscard]] Product& product() { return std::get<Product>(op); }
  [[nodiscard]] Requantisation& grids() { return product().grids; }
  [[nodiscard]] Activation& activation() { return product().conv.epilogue.activation; }
  [[nodiscard]] Value& bias() { return operands[2]; }
  [[nodiscard]] Value& residual() { return operands[3]; }

  [[nodiscard]] bool is_activated() { return activation().kind != ActivationKind::None; }
  [[nodiscard]] bool is_linear() { return !grids().rounding && !residual() && !is_activated(); }
  [[nodiscard]] Value finished() {
    original.builder().add_origins(absorbed);
    return rebuilt(grids().output.dtype);
  }

  Origins absorbed;  // of the conversions that it takes in
};

// Takes in the nodes after `source` up to `last`, along first operands. False unless each is used only on that way.
bool absorb_private_chain(IntegerAnchor& anchor, const Rewriter& rewriter, Ref source, Ref last) {
  while (last != source) {
    merge_origins(anchor.absorbed, last.node()->origins);
    last = last.input(last.input(0).scalar() ? 1 : 0);
    if (rewriter.uses(last) != 1) return false;
  }
  return true;
}

// The product that gives `old`, perhaps by way of quantised elements that nothing else reads.
std::optional<IntegerAnchor> anchor_of(const Rewriter& rewriter, Ref old) {
  if (rewriter(old).as<Product>() != nullptr) return IntegerAnchor(rewriter(old));
  const std::optional<OnGrid> source = as_dequantised(old);
  if (!source || rewriter(source->value).as<Product>() == nullptr) return std::nullopt;
  IntegerAnchor anchor(rewriter(source->value));
  if (!absorb_private_chain(anchor, rewriter, source->value, old)) return std::nullopt;
  if (!anchor.is_linear() || anchor.grids().output != source->grid) return std::nullopt;
  anchor.grids() = {.rounding = source->grid};
  return anchor;
}

bool fold_addend(IntegerAnchor& anchor, const Rewriter& rewriter, Ref other) {
  const DType dtype = anchor.grids().output.dtype;
  if (const Value vector = anchor.is_linear() ? anchor.per_channel(rewriter(other), dtype) : Value();
      vector && (other.is_constant() || other.shape() != anchor.original.shape())) {
    Value& addend = dtype == DType::I32 ? anchor.operands[Product::kOffsets] : anchor.bias();
    addend = addend ? addend + vector : vector;
    return true;
  }
  if (anchor.residual() || anchor.is_activated() || other.type() != Type{DType::F32, anchor.original.shape()})
    return false;
  const OnGrid residual = as_dequantised(other).value_or(OnGrid{other, {}});
  anchor.residual() = rewriter(residual.value);
  anchor.grids().residual = residual.grid;
  return true;
}

bool fold_factor(IntegerAnchor& anchor, Value other) {
  const Value vector = anchor.is_linear() && other.dtype() == DType::F32 ? anchor.per_channel(other) : Value();
  if (!vector) return false;
  Value& scales = anchor.operands[Product::kScales];
  scales = vector * scales;
  if (anchor.bias()) anchor.bias() = anchor.bias() * vector;
  return true;
}

Value fold_integer_binary(Rewriter& rewriter, Ref old) {
  const auto [scaled, factor] = as_scaled(old);
  if (!old.is_map(MapOp::Add) && !old.is_map(MapOp::Mul) && !scaled) return {};
  for (size_t side = 0; side < 2; ++side) {
    const Ref input = old.input(side);
    std::optional<IntegerAnchor> anchor = anchor_of(rewriter, input);
    if (!anchor || input.type() != old.type() || rewriter.uses(input) != 1 || anchor->grids().output.is_quantised())
      continue;
    const Ref other = old.input(1 - side);
    if (old.is_map(MapOp::Add)
            ? fold_addend(*anchor, rewriter, other)
            : fold_factor(*anchor, scaled ? rewriter.builder().scalar(DType::F32, factor) : rewriter(other)))
      return anchor->finished();
  }
  return {};
}

Value fold_integer_activation(Rewriter& rewriter, Ref old) {
  for (const Ref& source : sole_sources(rewriter, old)) {
    std::optional<IntegerAnchor> anchor = source.type() == old.type() ? anchor_of(rewriter, source) : std::nullopt;
    if (!anchor || anchor->is_activated()) continue;
    const std::optional<Activation> activation = match_activation(old, source);
    if (!activation) continue;
    anchor->activation() = *activation;
    rewriter.absorb(old, {source});
    return anchor->finished();
  }
  return {};
}

Value fold_cast(Rewriter& rewriter, Ref old) {
  const std::optional<OnGrid> reals = as_quantised(old);
  const Ref source = reals ? reals->value : old.input(0);
  if (!reals && (source.dtype() != DType::I32 || old.dtype() != DType::F32)) return {};
  std::optional<IntegerAnchor> anchor = anchor_of(rewriter, source);
  if (!anchor || !absorb_private_chain(*anchor, rewriter, source, old)) return {};
  anchor->grids().output = reals ? reals->grid : Grid{};
  if (!reals) anchor->operands[Product::kScales] = anchor->per_channel(rewriter.builder().scalar(DType::F32, 1));
  return anchor->finished();
}

}  // namespace

Value fold_into_integer_product(Rewriter& rewriter, Ref old) {
  if (old.as<op::Cast>() != nullptr) return fold_cast(rewriter, old);
  if (old.as<op::Map>() == nullptr) return {};
  const Value activated = old.dtype() == DType::F32 ? fold_integer_activation(rewriter, old) : Value();
  return activated ? activated : fold_integer_binary(rewriter, old);
}

}  // namespace keel::passes
