#include "compiler/planning/banded_constant.h"

#include <algorithm>
#include <map>
#include <optional>
#include <ranges>
#include <set>

#include "ir/view.h"
#include "reference/evaluate.h"

namespace keel::compiler {
namespace {

// The axis of a reshape's input that has the same elements as one of its result.
std::optional<int> axis_before_reshape(Ref result, int axis) {
  const auto outer = [](Ref value, int end) {
    return product(Shape(value.shape().begin(), value.shape().begin() + end));
  };
  const Ref input = result.input(0);
  for (int own = 0; own < input.rank(); ++own) {
    if (input.dim(own) == result.dim(axis) && outer(input, own) == outer(result, axis)) return own;
  }
  return std::nullopt;
}

std::optional<int> axis_of_input(Ref result, int axis) {
  if (const auto* transpose = result.as<op::Transpose>()) return transpose->order[axis];
  if (result.as<op::Reshape>() != nullptr) return axis_before_reshape(result, axis);
  const auto* slice = result.as<op::Slice>();
  const auto* pad = result.as<op::Pad>();
  const bool keeps_axis = is<op::Map, op::Cast, op::Broadcast>(result.node()->op) ||
                          (slice != nullptr && slice->axis != axis) || (pad != nullptr && pad->axis != axis);
  return keeps_axis ? std::optional(axis) : std::nullopt;
}

}  // namespace

BandedConstant::BandedConstant(Ref value) : graph_(value.graph()) {
  std::map<ValueId, std::set<int>> needed{{value.id(), {0}}};
  const std::vector<const Node*> nodes = ancestors(value);
  for (const Node* node : std::views::reverse(nodes)) {
    for (const ValueId id : node->outputs) {
      for (const int axis : needed[id]) {
        Step& step = steps_.emplace_back(Step{.result = {id, axis}, .operands = operands_of({id, axis})});
        if (step.operands.empty()) step.whole = reference::evaluate_constant({graph_, id});
        for (const auto& [operand, its_axis] : step.operands) needed[operand].insert(its_axis);
      }
    }
  }
  std::ranges::reverse(steps_);
}

std::vector<BandedConstant::Cut> BandedConstant::operands_of(Cut cut) const {
  const Ref result(graph_, cut.first);
  const std::optional<int> axis = cut.second == kWhole ? std::nullopt : axis_of_input(result, cut.second);
  std::vector<Cut> operands;
  if (!axis) return operands;
  for (const ValueId id : result.node()->inputs) {
    const Ref operand(graph_, id);
    operands.emplace_back(id, operand.rank() > 0 && operand.dim(*axis) == result.dim(cut.second) ? *axis : kWhole);
  }
  return operands;
}

Tensor BandedConstant::band(int64_t first, int64_t count) const {
  std::map<Cut, Tensor> bands;
  for (const auto& [cut, operands, whole] : steps_) {
    const Ref value(graph_, cut.first);
    const int axis = cut.second;
    if (axis == kWhole) {
      bands[cut] = whole;
      continue;
    }
    Type type = value.type();
    type.shape[axis] = count;
    if (operands.empty()) {
      const std::vector<int64_t> strides = evaluate(dense_layout(value.shape()).strides, {});
      bands[cut] = reference::strided_copy(whole, evaluate(type.shape, {}), strides, first * strides[axis]);
      continue;
    }
    reference::Tensors inputs;
    for (const Cut& operand : operands) inputs.push_back(bands.at(operand));
    bands[cut] = reference::evaluate(value.node()->op, inputs, type, {});
  }
  return bands.at(steps_.back().result);
}

}  // namespace keel::compiler
