#include "onnx/operators/control/item_loop.h"

#include <algorithm>
#include <unordered_map>

#include "onnx/format/node_order.h"
#include "onnx/import/packed_sequence.h"

namespace keel::onnx {
namespace {

// Thrown out of a body whose results do not fit the way in which its values were passed.
struct LowerAgain : std::exception {};

bool is_stackable(const Item& grown) {
  return grown.is(Container::Tuple) && grown.parts.size() == 1 && !grown.presence &&
         std::ranges::none_of(grown.parts[0].shape(), &Dim::depends_on_data);
}

class ItemLoop {
 public:
  ItemLoop(const Items& initial, std::vector<bool> only_grows)
      : initial_(initial), merged_forms_(initial.begin(), initial.end()), stacks_(std::move(only_grows)) {
    for (size_t i = 0; i < initial.size(); ++i) {
      const bool is_sequence = initial[i].is(Container::Tuple) || initial[i].is(Container::Sequence);
      stacks_[i] = stacks_[i] && is_sequence && !initial[i].presence;
    }
  }

  Items lower(NodeContext& node, LoopControl& control, ItemLoopBody body) {
    const Values results = lower_loop(node, control, carried_parts(node.builder(), initial_),
                                      [&](Scope& scope, Value iteration, const Values& parts) {
                                        std::span<const Value> rest = parts;
                                        return passed_on(scope.builder(), body(scope, iteration, carried(rest)));
                                      });
    std::span<const Value> rest = results;
    Items outputs = carried(rest);
    auto stack = rest.begin();
    for (size_t i = 0; i < is_text_.size(); ++i) {
      if (i >= initial_.size()) {
        outputs.emplace_back(*stack++, is_text_[i]);
      } else if (stacks_[i]) {
        outputs[i] = concatenated({initial_[i], unstacked(*stack++, is_text_[i])});
      }
    }
    return outputs;
  }

 private:
  Values carried_parts(Builder& builder, const Items& items) const {
    Values parts;
    for (size_t i = 0; i < merged_forms_.size(); ++i) {
      if (!stacks_[i]) merged_forms_[i].append_parts(builder, items[i], parts);
    }
    return parts;
  }

  Items carried(std::span<const Value>& parts) const {
    Items items;
    for (size_t i = 0; i < merged_forms_.size(); ++i)
      items.push_back(stacks_[i] ? Item({Container::Tuple}, {}) : merged_forms_[i].take(parts));
    return items;
  }

  Values passed_on(Builder& builder, const Items& next) {
    if (next.size() < initial_.size()) fail(ErrorCode::InvalidModel, "its body has too few outputs");
    bool changed = false;
    for (size_t i = 0; i < initial_.size(); ++i) {
      if (stacks_[i] ? is_stackable(next[i]) : !merged_forms_[i].widen(next[i])) continue;
      stacks_[i] = false;
      changed = true;
    }
    if (changed) throw LowerAgain();
    Values parts = carried_parts(builder, next);
    is_text_.clear();
    for (size_t i = 0; i < next.size(); ++i) {
      is_text_.push_back(next[i].form.is_text);
      if (i >= initial_.size() || stacks_[i])
        parts.push_back(i < initial_.size() ? next[i].parts[0] : next[i].tensor());
    }
    return parts;
  }

  const Items& initial_;
  std::vector<MergedForm> merged_forms_;
  std::vector<bool> stacks_;
  std::vector<bool> is_text_;  // of each of the body's results
};

}  // namespace

Items lower_item_loop(NodeContext& node, LoopControl& control, const Items& initial, std::vector<bool> only_grows,
                      ItemLoopBody body) {
  // Each failed attempt makes the form of a carried value more general, which can happen only a few times.
  for (ItemLoop loop(initial, std::move(only_grows));;) {
    try {
      return loop.lower(node, control, body);
    } catch (const LowerAgain&) {
      continue;
    }
  }
}

std::pair<int, int> control_ranks(const GraphProto& body, int given_condition_rank) {
  const auto rank_of = [&](size_t index, int otherwise) {
    if (index >= body.inputs.size()) return otherwise;
    const std::optional<std::vector<DeclaredDim>>& shape = body.inputs[index].shape;
    return shape ? static_cast<int>(!shape->empty()) : otherwise;
  };
  return {rank_of(0, 0), rank_of(1, given_condition_rank)};
}

std::vector<bool> growing_sequences(const GraphProto& body, size_t carried) {
  std::unordered_map<std::string_view, int> uses;
  std::unordered_map<std::string_view, const NodeProto*> producers;
  for (const NodeProto& node : body.nodes) {
    for_each_name_used(node, [&](std::string_view name) { ++uses[name]; });
    if (node.domain.empty() && !node.inputs.empty() && !node.outputs.empty()) producers[node.outputs[0]] = &node;
  }
  for (const Declaration& output : body.outputs) ++uses[output.name];

  std::vector<bool> grows(carried);
  for (size_t i = 0; i < carried && i + 2 < body.inputs.size() && i + 1 < body.outputs.size(); ++i) {
    // Follows the sequence back from the body's output to its input, through values that nothing else uses.
    std::string_view name = body.outputs[i + 1].name;
    for (size_t steps = 0; steps < body.nodes.size() && uses[name] == 1 && producers.contains(name); ++steps) {
      const NodeProto& node = *producers[name];
      const bool appends = node.op_type == "SequenceInsert" && (node.inputs.size() < 3 || node.inputs[2].empty());
      if (!appends && node.op_type != "Identity") break;
      name = node.inputs[0];
    }
    grows[i] = name == body.inputs[i + 2].name && uses[name] == 1;
  }
  return grows;
}

}  // namespace keel::onnx
