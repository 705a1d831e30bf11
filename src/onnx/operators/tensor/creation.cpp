// Operators that make a tensor from attributes and sizes.
#include <algorithm>
#include <array>

#include "onnx/import/registry.h"
#include "onnx/operators/text/text_values.h"

namespace keel::onnx {
namespace {

Items constant(NodeContext& node) {
  const auto made = [&](Tensor tensor, bool is_text = false) {
    return Items{{node.builder().constant(std::move(tensor)), is_text}};
  };
  for (const std::string_view name : {"value", "sparse_value"}) {
    if (const auto found = node.find_constant(name)) return made(found->tensor, found->is_text);
  }
  if (const auto text = node.find<std::string_view>("value_string"))
    return made(ids_of(node, {*text}).reshaped({}), true);
  if (const auto texts = node.find<Texts>("value_strings")) return made(ids_of(node, *texts), true);
  if (const auto real = node.find<float>("value_float")) return made(Tensor::of<float>(DType::F32, {}, {*real}));
  if (const auto number = node.find<int64_t>("value_int")) return made(Tensor::of<int64_t>(DType::I64, {}, {*number}));
  if (const auto reals = node.find<std::vector<float>>("value_floats"))
    return made(Tensor::of(DType::F32, {std::ssize(*reals)}, *reals));
  if (const auto numbers = node.find<Integers>("value_ints"))
    return made(Tensor::of(DType::I64, {std::ssize(*numbers)}, *numbers));
  fail(ErrorCode::InvalidModel, "it has no value");
}

Values constant_of_shape(NodeContext& node) {
  const Tensor value = node.find<Tensor>("value").value_or(Tensor::of<float>(DType::F32, {}, {0}));
  if (value.size() != 1) fail(ErrorCode::InvalidModel, "its value must have one element, not {}", value.size());
  Shape shape = node.dims(node.input(0));
  for (Dim& dim : shape) dim = node.as_size(dim);
  return {broadcast(node.builder().constant(value.reshaped({})), shape)};
}

Values shape_of(NodeContext& node) {
  const Value x = node.input(0);
  const auto bound = [&](int64_t axis) {
    return static_cast<int>(std::clamp<int64_t>(axis < 0 ? axis + x.rank() : axis, 0, x.rank()));
  };
  const int start = bound(node.integer("start", 0));
  const int end = std::max(start, bound(node.integer("end", x.rank())));
  return {node.builder().sizes(subshape(x.shape(), start, end), {end - start})};
}

Values size_of_input(NodeContext& node) { return {node.builder().size(node.input(0).size())}; }

Values range(NodeContext& node) {
  node.ignore("stash_type");
  const DType dtype = node.input(0).dtype();
  const DType computed = is_float(dtype) ? register_type(dtype) : DType::I64;
  const Value start = cast(node.scalar_input(0), computed);
  const Value delta = cast(node.scalar_input(2), computed);
  const Value distance = cast(node.scalar_input(1), computed) - start;
  const Value count = is_float(dtype) ? cast(map(MapOp::Ceil, {distance / delta}), DType::I64)
                                      : (where(less(delta, 0.0), -distance, distance) + abs(delta) - 1.0) / abs(delta);
  node.builder().require(1 - node.dim(equal(delta, 0.0)), "its delta is 0");
  return {cast(cast(node.builder().iota(max(node.dim(count), 0)), computed) * delta + start, dtype)};
}

Values eye_like(NodeContext& node) {
  Builder& builder = node.builder();
  const Value x = node.input(0);
  if (x.rank() != 2) fail(ErrorCode::InvalidModel, "it needs a matrix, not {}", x.type());
  const Value is_on_diagonal =
      equal(builder.iota(x.dim(1)) - along_axis(builder.iota(x.dim(0)), 0, 2), builder.size(node.integer("k", 0)));
  return {cast(is_on_diagonal, element_type(node.integer("dtype", static_cast<int64_t>(x.dtype()))))};
}

Values one_hot(NodeContext& node) {
  Builder& builder = node.builder();
  const int rank = node.input(0).rank() + 1;
  const int axis = to_axis(node.integer("axis", -1), rank);
  const Dim depth = node.as_size(node.dim(cast(node.input(1), DType::I64)));
  const Value indices = with_unit_axis(cast(node.input(0), DType::I64), axis);
  const Value values = expect_shape(node.input(2), {2}, "its values have shape {}, not {}");
  const Value is_hot = equal(where(less(indices, 0.0), indices + builder.size(depth), indices),
                             along_axis(builder.iota(depth), axis, rank));
  return {where(is_hot, slice(values, 0, 1, 1), slice(values, 0, 0, 1))};
}

}  // namespace

Operators creation_operators() {
  static constexpr auto kRows = std::to_array<Operator>({
      {"Constant", constant},
      {"ConstantOfShape", constant_of_shape},
      {"Shape", shape_of},
      {"Size", size_of_input},
      {"Range", range},
      {"EyeLike", eye_like},
      {"OneHot", one_hot},
  });
  return kRows;
}

}  // namespace keel::onnx
