#include "ir/simplify.h"

#include <algorithm>

#include "ir/build.h"

namespace keel {
namespace {

struct Simplifier {
  const Values& inputs;
  const Type& type;

  [[nodiscard]] Value if_unchanged(bool condition = true) const {
    return condition && inputs[0].type() == type ? inputs[0] : Value();
  }

  Value operator()(const op::Cast& /*cast*/) const { return if_unchanged(); }

  Value operator()(const op::Slice& cut) const {
    const auto* joined = inputs[0].as<op::Concat>();
    if (joined == nullptr || joined->axis != cut.axis || cut.step != 1)
      return if_unchanged(cut.start == 0 && cut.step == 1);
    // A slice within one part of a concatenation is a slice of that part.
    const Dim& size = type.shape[cut.axis];
    Dim start = cut.start;
    for (const Value& part : inputs[0].operands()) {
      if (provably_at_most(0, start) && provably_at_most(start + size, part.dim(cut.axis)))
        return slice(part, cut.axis, start, size);
      start = start - part.dim(cut.axis);
    }
    return if_unchanged(cut.start == 0);
  }

  Value operator()(const op::Pad& pad) const { return if_unchanged(pad.before == 0); }

  Value operator()(const op::Reshape& outer) const {
    const auto* inner = inputs[0].as<op::Reshape>();
    if (inner == nullptr || inputs[0].type() == type) return if_unchanged();
    return inputs[0].builder().add(op::Reshape{outer.keeps_axes && inner->keeps_axes}, {inputs[0].operand(0)}, type);
  }

  Value operator()(const op::Broadcast& /*broadcast*/) const {
    return inputs[0].as<op::Broadcast>() != nullptr ? broadcast(inputs[0].operand(0), type.shape) : if_unchanged();
  }

  Value operator()(const op::Transpose& outer) const {
    const Value x = inputs[0];
    if (const auto* inner = x.as<op::Transpose>()) return transpose(x.operand(0), permuted(inner->order, outer.order));
    std::vector<int> moved = outer.order;
    std::erase_if(moved, [&](int axis) { return x.dim(axis) == 1; });
    return std::ranges::is_sorted(moved) ? reshape(x, type.shape) : Value();
  }

  Value operator()(const op::Concat& concat) const {
    Values parts = inputs;
    std::erase_if(parts, [&](const Value& part) { return part.dim(concat.axis) == 0; });
    if (parts.size() <= 1) return parts.empty() ? inputs[0] : parts[0];
    return parts.size() < inputs.size() ? parts[0].builder().add(concat, parts, type) : Value();
  }

  Value operator()(const op::Gather& gather) const {
    const std::optional<double> position = inputs[1].scalar();
    if (!position || !gather.in_range) return {};
    return reshape(slice(inputs[0], gather.axis, static_cast<int64_t>(*position), 1), type.shape);
  }

  Value operator()(const op::Reduce& reduce) const {
    op::Reduce fewer = reduce;
    std::erase_if(fewer.axes, [&](int axis) { return inputs[0].dim(axis) == 1; });
    if (fewer.axes.empty()) return cast(inputs[0], type.dtype);
    return fewer == reduce ? Value() : inputs[0].builder().add(fewer, inputs, type);
  }

  Value operator()(const op::Map& map) const {
    if ((map.op == MapOp::Mul || map.op == MapOp::Div) && inputs[1].scalar() == 1.0) return if_unchanged();
    // Compute before broadcasting, on fewer elements.
    Values narrow = inputs;
    Shape shape(type.shape.size(), 1);
    for (Value& operand : narrow) {
      if (operand.as<op::Broadcast>() != nullptr) operand = operand.operand(0);
      for (int axis = 0; axis < operand.rank(); ++axis) {
        if (operand.dim(axis) != 1) shape[axis] = operand.dim(axis);
      }
    }
    if (narrow == inputs) return {};
    return broadcast(inputs[0].builder().add(map, narrow, {type.dtype, shape}), type.shape);
  }

  Value operator()(const auto& /*other*/) const { return {}; }
};

}  // namespace

Value simplify(const Op& op, const Values& inputs, const Type& type) {
  return std::visit(Simplifier{inputs, type}, op);
}

}  // namespace keel
