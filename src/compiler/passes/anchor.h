// What the folding of epilogues shares between its kinds of product.
#pragma once

#include <vector>

#include "compiler/passes/rewrite.h"

namespace keel::passes {

// A product or norm that is being extended.
struct Anchor {
  explicit Anchor(Value value) : op(value.node()->op), operands(value.operands()), original(value) {}

  [[nodiscard]] Value rebuilt() const { return rebuilt(original.dtype()); }
  [[nodiscard]] Value rebuilt(DType dtype) const {
    original.builder().add_origins(original.node()->origins);
    return original.builder().add(op, operands, {dtype, original.shape()});
  }

  // x as a vector, if it varies only along the last axis.
  [[nodiscard]] Value per_channel(Value x, DType dtype = DType::F32) const {
    if (x.rank() > 0 && x.size() != x.dim(-1)) return {};
    return broadcast(cast(reshape(x, {x.size()}), dtype), {original.dim(-1)});
  }

  Op op;
  Values operands;
  Value original;
};

// Each value from which a few maps and scalars alone compute `root`, where nothing else uses it or any of those maps.
std::vector<Ref> sole_sources(const Rewriter& rewriter, Ref root);

// The rule of fold_epilogues for integer products.
Value fold_into_integer_product(Rewriter& rewriter, Ref old);

}  // namespace keel::passes
