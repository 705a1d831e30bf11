// Concat. As in ONNX Runtime, a part that is empty along the joined axis may have any other sizes.
#include <algorithm>
#include <array>
#include <set>

#include "onnx/import/registry.h"

namespace keel::onnx {
namespace {

// Whether the part has this shape, but for the axis.
Dim fits_beside(Value part, const Shape& shape, int axis) {
  Dim fits = 1;
  for (int other = 0; other < part.rank(); ++other) {
    if (other != axis) fits = min(fits, is_equal(part.dim(other), shape[other]));
  }
  return fits;
}

// The size, along `other`, of the parts that are not empty along `axis`; of the first part if all are.
Dim size_of_filled(const Values& parts, int axis, int other) {
  std::set<int64_t> fixed;
  for (const Value& part : parts) {
    if (!part.dim(other).is_constant()) continue;
    if (provably_at_most(1, part.dim(axis))) return part.dim(other);
    if (part.dim(other) != 0) fixed.insert(part.dim(other).value());
  }
  // A fixed size is worth keeping, since later kernels may need one.
  if (fixed.size() == 1) return *fixed.begin();
  Dim size = 0;
  Dim total = 0;
  for (const Value& part : parts) {
    if (provably_at_most(1, part.dim(axis))) return part.dim(other);
    size = max(size, part.dim(other) * is_less(0, part.dim(axis)));
    total = total + part.dim(axis);
  }
  return max(size, parts[0].dim(other) * is_equal(total, 0));
}

// Whether the parts' other sizes must agree, or can be assumed to. A part that is empty when the model runs is excused.
bool fit_as_they_are(const Values& parts, int axis) {
  Builder& builder = parts[0].builder();
  return std::ranges::all_of(parts, [&](const Value& part) {
    const Dim fits = fits_beside(part, parts[0].shape(), axis);
    const Dim is_excused = max(is_equal(part.dim(axis), 0), is_equal(parts[0].dim(axis), 0));
    if (fits == 1 || is_excused == 0) return true;
    builder.require(max(fits, is_excused), "parts of the shapes {} and {} cannot be concatenated",
                    {parts[0].shape(), part.shape()});
    return builder.assume(fits);
  });
}

// Exporters start lists and caches from empty tensors of any shape.
Values join_axis(NodeContext& node) {
  Values parts = node.inputs();
  const int axis = to_axis(node.required<int64_t>("axis"), parts[0].rank());
  const auto adds_nothing = [&](const Value& part) { return part.rank() > axis && part.dim(axis) == 0; };
  if (std::ranges::all_of(parts, adds_nothing)) return {parts[0]};
  std::erase_if(parts, adds_nothing);
  const int rank = parts[0].rank();
  const bool has_one_rank = std::ranges::all_of(parts, [&](const Value& part) { return part.rank() == rank; });
  if (!has_one_rank || fit_as_they_are(parts, to_axis(axis, rank))) return {concat(parts, to_axis(axis, rank))};

  Shape shape = parts[0].shape();
  for (int other = 0; other < rank; ++other) {
    const auto agrees = [&](const Value& part) { return part.dim(other) == shape[other]; };
    if (other != axis && !std::ranges::all_of(parts, agrees)) shape[other] = size_of_filled(parts, axis, other);
  }
  for (Value& part : parts) {
    shape[axis] = part.dim(axis);
    const Dim fits = fits_beside(part, shape, axis);
    node.builder().require(max(fits, is_equal(shape[axis], 0)), "a part has shape {}, but the others need {}",
                           {part.shape(), shape});
    // Either every axis keeps its size, or no element is read.
    part = fits == 0 ? broadcast(node.builder().scalar(part.dtype(), 0), shape)
                     : node.builder().add(op::Reshape{true}, {part}, {part.dtype(), shape});
  }
  return {concat(parts, axis)};
}

}  // namespace

Operators joining_operators() {
  static constexpr auto kRows = std::to_array<Operator>({
      {"Concat", join_axis},
  });
  return kRows;
}

}  // namespace keel::onnx
