// What the patterns share that take a convolution together with the transpositions of its input and its result.
#pragma once

#include <memory>
#include <utility>

#include "backends/cpu/patterns/patterns.h"
#include "ir/build.h"
#include "ir/composite.h"

namespace keel::cpu {

// What `planar` is the only copy of, if that has a convolution's operands but no residual, and alone reads a
// channels-last copy of a planar image. Otherwise absent.
inline Ref between_planar_images(const passes::Rewriter& rewriter, Ref planar) {
  const int last = planar.rank() - 1;
  const auto moves_axis = [](Ref value, int from, int to) {
    const auto* moved = value.as<op::Transpose>();
    return moved != nullptr && moved->order == moving_axis(value.rank(), from, to);
  };
  if (!moves_axis(planar, last, 1)) return {};
  const Ref result = planar.input(0);
  if (result.node() == nullptr || result.node()->inputs.size() != operation::kProduct || rewriter.uses(result) != 1 ||
      result.input(operation::kResidual))
    return {};
  const Ref copy = result.input(operation::kInput);
  return copy && copy.rank() == planar.rank() && moves_axis(copy, 1, last) && rewriter.uses(copy) == 1 ? result : Ref();
}

// A composite in place of all three, for a `result` of between_planar_images().
inline Value add_planar_conv(passes::Rewriter& rewriter, Ref result, std::shared_ptr<const CpuKind> kind,
                             const Dim& applies) {
  const int last = result.rank() - 1;
  Values operands = rewriter.inputs(result);
  operands[operation::kInput] = rewriter(result.input(operation::kInput).input(0));
  rewriter.builder().add_origins(result.node()->origins);
  const auto body = [&](Values given) {
    given[operation::kInput] = move_axis(given[operation::kInput], 1, last);
    return Values{move_axis(given[0].builder().add(result.node()->op, given, result.type()), last, 1)};
  };
  return add_composite(std::move(kind), operands, body, applies)[0];
}

}  // namespace keel::cpu
