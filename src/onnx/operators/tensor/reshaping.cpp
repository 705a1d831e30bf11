// Operators that regroup, reorder or repeat axes.
#include <algorithm>
#include <array>

#include "onnx/import/registry.h"

namespace keel::onnx {
namespace {

constexpr int64_t kMostAxes = 64;

// In the target of a Reshape, 0 may copy the input's size and -1 stands for the rest.
struct ReshapeTarget {
  Dims wanted;
  Shape shape;
};

// A symbolic entry is taken to be neither 0 nor -1, where that can be assumed.
ReshapeTarget resolve_now(Value x, const Dims& wanted, bool zero_copies) {
  Builder& builder = x.builder();
  Shape shape = wanted;
  Dim known = 1;
  for (int axis = 0; axis < std::ssize(shape); ++axis) {
    Dim& dim = shape[axis];
    if (zero_copies && axis < x.rank() && dim != x.dim(axis) && !builder.assume(1 - is_equal(dim, 0))) {
      dim = select(is_equal(dim, 0), x.dim(axis), dim);
    }
    if (builder.assume(is_at_most(0, dim))) dim = max(dim, 0);
    known = known * select(is_less(dim, 0), 1, dim);
  }
  const Dim rest = exact_div(x.size(), known).value_or(floor_div(x.size(), known));
  for (Dim& dim : shape) dim = max(select(is_less(dim, 0), rest, dim), 0);
  return {wanted, shape};
}

// Resolves 0 and -1 on the device, before the host reads the sizes. As Dims, each size would be an expression in all
// the others.
ReshapeTarget resolve_when_run(NodeContext& node, Value x, Value wanted, bool zero_copies) {
  Builder& builder = node.builder();
  const int64_t length = fixed_size(wanted.size(), "the length of its shape");
  if (!is_integer(wanted.dtype()) || length > kMostAxes) fail(ErrorCode::InvalidModel, "{} is no shape", wanted.type());
  const auto rank = static_cast<int>(length);
  wanted = cast(reshape(wanted, {rank}), DType::I64);
  Shape copied = zero_copies ? x.shape() : Shape();
  copied.resize(rank);
  const Value sizes = where(equal(wanted, 0.0), builder.sizes(copied, {rank}), wanted);
  const Value is_rest = less(sizes, 0.0);
  const Value rest = builder.size(x.size()) / reduce(ReduceOp::Product, where(is_rest, 1.0, sizes), {0});
  const Dims both = node.dims(concat({wanted, where(is_rest, rest, sizes)}, 0));
  ReshapeTarget target{subshape(both, 0, rank), subshape(both, rank, 2 * rank)};
  for (Dim& dim : target.shape) dim = max(dim, 0);
  return target;
}

Values reshape_to(NodeContext& node) {
  const Value x = node.input(0);
  const Value target = node.input(1);
  const bool zero_copies = !node.flag("allowzero");
  const auto [wanted, shape] = target.is_constant() || target.as<op::Sizes>() != nullptr || target.size() == 0
                                   ? resolve_now(x, node.dims(target), zero_copies)
                                   : resolve_when_run(node, x, target, zero_copies);
  Dim unknowns = 0;
  for (const Dim& dim : wanted) unknowns = unknowns + max(-dim, 0);
  node.builder().require(min(is_at_most(unknowns, 1), is_equal(product(shape), x.size())),
                         "a tensor of shape {} cannot be reshaped to {}", {x.shape(), wanted});
  return {reshape(x, shape)};
}

Values flatten(NodeContext& node) {
  const Value x = node.input(0);
  const int64_t given = node.integer("axis", 1);
  const int axis = given == x.rank() ? x.rank() : to_axis(given, x.rank());
  return {reshape(x, {product(subshape(x.shape(), 0, axis)), product(subshape(x.shape(), axis, x.rank()))})};
}

Values squeeze(NodeContext& node) {
  const Value x = node.input(0);
  const Integers given = node.integers("axes", 1).value_or(Integers());
  const std::vector<int> axes = to_axis_set(given, x.rank());
  Shape shape;
  for (int axis = 0; axis < x.rank(); ++axis) {
    const Dim is_one = is_equal(x.dim(axis), 1);
    if (given.empty()) {
      if (!node.scope().guess(is_one, false)) shape.push_back(x.dim(axis));
    } else if (std::ranges::find(axes, axis) != axes.end()) {
      node.builder().require(is_one, "the axis {} of shape {} cannot be squeezed", {{axis}, x.shape()});
    } else {
      shape.push_back(x.dim(axis));
    }
  }
  return {reshape(x, shape)};
}

Values unsqueeze(NodeContext& node) {
  const Value x = node.input(0);
  const Integers given = node.integers("axes", 1).value_or(Integers());
  std::vector<int> axes = to_axes(given, x.rank() + static_cast<int>(given.size()));
  std::ranges::sort(axes);
  Shape shape = x.shape();
  for (const int axis : axes) shape.insert(shape.begin() + axis, 1);
  return {reshape(x, shape)};
}

Values permute(NodeContext& node) {
  const Value x = node.input(0);
  std::vector<int> order = axis_range(0, x.rank());
  std::ranges::reverse(order);
  if (const auto given = node.find<Integers>("perm")) order = to_axes(*given, x.rank());
  if (std::ssize(order) != x.rank())
    fail(ErrorCode::InvalidModel, "perm has {} axes, but the input has {}", order.size(), x.rank());
  return {transpose(x, order)};
}

Values expand(NodeContext& node) {
  Shape shape = node.dims(node.input(1));
  for (Dim& dim : shape) dim = node.as_size(dim);
  return {broadcast(node.input(0), broadcast_shapes(node.builder(), node.input(0).shape(), shape))};
}

Values tile(NodeContext& node) {
  const Value x = node.input(0);
  const Dims repeats = node.dims(node.input(1));
  if (std::ssize(repeats) != x.rank())
    fail(ErrorCode::InvalidModel, "it has {} repeats for {} axes", repeats.size(), x.rank());
  Shape spread;
  Shape repeated;
  Shape tiled;
  for (int axis = 0; axis < x.rank(); ++axis) {
    const Dim times = node.as_size(repeats[axis]);
    spread.insert(spread.end(), {1, x.dim(axis)});
    repeated.insert(repeated.end(), {times, x.dim(axis)});
    tiled.push_back(times * x.dim(axis));
  }
  return {reshape(broadcast(reshape(x, spread), repeated), tiled)};
}

Dim block_size(NodeContext& node) {
  const auto size = node.required<int64_t>("blocksize");
  if (size < 1 || node.input(0).rank() != 4)
    fail(ErrorCode::InvalidModel, "it needs four axes and a positive blocksize");
  return size;
}

Dim whole_blocks(NodeContext& node, const Dim& size, const Dim& block) {
  Dim count = floor_div(size, block);
  node.builder().require(is_equal(count * block, size), "the size {} is not a multiple of {}", {{size}, {block}});
  return count;
}

bool channels_are_outermost(NodeContext& node) { return node.choice("mode", {"DCR", "CRD"}) == "CRD"; }

Values depth_to_space(NodeContext& node) {
  const Dim block = block_size(node);
  const Value x = node.input(0);
  const Dim channels = whole_blocks(node, x.dim(1), block * block);
  const Value blocks =
      channels_are_outermost(node)
          ? transpose(reshape(x, spliced(x.shape(), 1, 2, {channels, block, block})), {0, 1, 4, 2, 5, 3})
          : transpose(reshape(x, spliced(x.shape(), 1, 2, {block, block, channels})), {0, 3, 4, 1, 5, 2});
  return {reshape(blocks, {x.dim(0), channels, x.dim(2) * block, x.dim(3) * block})};
}

Values space_to_depth(NodeContext& node) {
  const Dim block = block_size(node);
  const Value x = node.input(0);
  const Dim height = whole_blocks(node, x.dim(2), block);
  const Dim width = whole_blocks(node, x.dim(3), block);
  const Value blocks =
      transpose(reshape(x, {x.dim(0), x.dim(1), height, block, width, block}),
                channels_are_outermost(node) ? std::vector{0, 1, 3, 5, 2, 4} : std::vector{0, 3, 5, 1, 2, 4});
  return {reshape(blocks, {x.dim(0), x.dim(1) * block * block, height, width})};
}

}  // namespace

Operators reshaping_operators() {
  static constexpr auto kRows = std::to_array<Operator>({
      {"Reshape", reshape_to},
      {"Flatten", flatten},
      {"Squeeze", squeeze},
      {"Unsqueeze", unsqueeze},
      {"Transpose", permute},
      {"Expand", expand},
      {"Tile", tile},
      {"DepthToSpace", depth_to_space},
      {"SpaceToDepth", space_to_depth},
  });
  return kRows;
}

}  // namespace keel::onnx
