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

// The sizes that data decides are known only inside the loop.
Form form_outside(Form form) {
  if (!form.element_shape) return form;
  for (Dim& size : *form.element_shape) size = size.depends_on_data() ? kVaries : size;
  return form;
}

class ItemLoop {
 public:
  ItemLoop(const Items& initial, std::span<const Growth> growth) : initial_(initial) {
    for (size_t i = 0; i < initial.size(); ++i) {
      const Item& item = initial[i];
      Passing& passing = passings_.emplace_back(MergedForm(item));
      if (item.presence) continue;
      if (growth[i].inserts && (item.is(Container::Tuple) || item.is(Container::Sequence))) passing.way = Way::Stacked;
      const int rank = item.is(Container::Tensor) ? item.tensor().rank() : 0;
      if (const std::optional<int64_t> axis = growth[i].axis; axis && *axis >= -rank && *axis < rank) {
        passing.way = Way::JoinedTensor;
        passing.axis = static_cast<int>((*axis + rank) % rank);
      }
    }
  }

  Items lower(NodeContext& node, LoopControl& control, ItemLoopBody body) {
    const auto count = [&](Way way) { return static_cast<size_t>(std::ranges::count(passings_, way, &Passing::way)); };
    const size_t joined = count(Way::JoinedTensor) + (2 * count(Way::JoinedSequence));
    const auto iterate = [&](Scope& scope, Value iteration, const Values& parts) {
      std::span<const Value> rest = parts;
      return passed_on(scope.builder(), body(scope, iteration, carried(scope.builder(), rest)));
    };
    const Values results = lower_loop(node, control, carried_parts(node.builder(), initial_), iterate, {}, joined);
    std::span<const Value> rest = results;
    Items outputs = carried(node.builder(), rest);
    auto stack = rest.begin();
    auto join = results.end() - static_cast<int64_t>(joined);
    for (size_t i = 0; i < forms_.size(); ++i) {
      const bool is_text = forms_[i].is_text;
      if (i >= initial_.size()) {
        outputs.emplace_back(*stack++, is_text);
      } else if (passings_[i].way == Way::Stacked) {
        outputs[i] = concatenated({initial_[i], unstacked(*stack++, is_text)});
      } else if (passings_[i].way == Way::JoinedSequence) {
        outputs[i] = concatenated({initial_[i], Item(forms_[i], {join[0], join[1]})});
        join += 2;
      } else if (const int axis = passings_[i].axis; passings_[i].way == Way::JoinedTensor) {
        outputs[i] = Item(concat({initial_[i].tensor(), move_axis(*join++, 0, axis)}, axis), is_text);
      }
    }
    return outputs;
  }

 private:
  // Unless a value is carried, the body is given an empty one, and so gives back only the new part.
  enum class Way : std::uint8_t { Carried, Stacked, JoinedSequence, JoinedTensor };

  struct Passing {
    MergedForm form;
    Way way = Way::Carried;
    int axis = 0;
  };

  Values carried_parts(Builder& builder, const Items& items) const {
    Values parts;
    for (size_t i = 0; i < passings_.size(); ++i) {
      if (passings_[i].way == Way::Carried) passings_[i].form.append_parts(builder, items[i], parts);
    }
    return parts;
  }

  [[nodiscard]] Type emptied(Value tensor, size_t index) const {
    return {tensor.dtype(), with_dim(tensor.shape(), passings_[index].axis, 0)};
  }

  Items carried(Builder& builder, std::span<const Value>& parts) const {
    Items items;
    for (size_t i = 0; i < passings_.size(); ++i) {
      if (passings_[i].way == Way::JoinedTensor) {
        items.emplace_back(blank(builder, emptied(initial_[i].tensor(), i)), initial_[i].form.is_text);
      } else {
        items.push_back(passings_[i].way == Way::Carried ? passings_[i].form.take(parts)
                                                         : Item({Container::Tuple}, {}));
      }
    }
    return items;
  }

  // Makes the way in which a value is passed more general if `next` does not fit it. Returns whether it did.
  bool widen(size_t index, const Item& next) {
    Passing& passing = passings_[index];
    const Way before = passing.way;
    if (before == Way::Carried) return passing.form.widen(next);
    if (before == Way::JoinedTensor) {
      const Value first = initial_[index].tensor();
      if (next.tensor().rank() != first.rank() || emptied(next.tensor(), index) != emptied(first, index))
        passing.way = Way::Carried;
    } else if (next.parts.empty() || next.presence) {
      passing.way = Way::Carried;
    } else if (!is_stackable(next)) {
      passing.way = Way::JoinedSequence;
    }
    return passing.way != before;
  }

  Values passed_on(Builder& builder, const Items& next) {
    if (next.size() < initial_.size()) fail(ErrorCode::InvalidModel, "its body has too few outputs");
    bool changed = false;
    for (size_t i = 0; i < initial_.size(); ++i) changed |= widen(i, next[i]);
    if (changed) throw LowerAgain();
    Values parts = carried_parts(builder, next);
    Values joined;
    forms_.clear();
    for (size_t i = 0; i < next.size(); ++i) {
      forms_.push_back(next[i].form);
      if (i >= initial_.size()) {
        parts.push_back(next[i].tensor());
      } else if (passings_[i].way == Way::Stacked) {
        parts.push_back(next[i].parts[0]);
      } else if (passings_[i].way == Way::JoinedSequence) {
        const Item sequence = packed(next[i]);
        forms_.back() = form_outside(sequence.form);
        joined.insert(joined.end(), sequence.parts.begin(), sequence.parts.end());
      } else if (passings_[i].way == Way::JoinedTensor) {
        joined.push_back(move_axis(next[i].tensor(), passings_[i].axis, 0));
      }
    }
    parts.insert(parts.end(), joined.begin(), joined.end());
    return parts;
  }

  const Items& initial_;
  std::vector<Passing> passings_;
  std::vector<Form> forms_;  // of each of the body's results
};

std::optional<int64_t> concat_axis(const NodeProto& node) {
  const auto axis = std::ranges::find(node.attributes, "axis", &Attribute::name);
  if (node.op_type != "Concat" || axis == node.attributes.end() || !axis->reference.empty()) return std::nullopt;
  const auto* number = std::get_if<int64_t>(&axis->value);
  return number != nullptr ? std::optional(*number) : std::nullopt;
}

}  // namespace

Items lower_item_loop(NodeContext& node, LoopControl& control, const Items& initial, std::span<const Growth> growth,
                      ItemLoopBody body) {
  // Each failed attempt makes the form of a carried value more general, which can happen only a few times.
  for (ItemLoop loop(initial, growth);;) {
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

std::vector<Growth> growth_in(const GraphProto& body, size_t carried) {
  std::unordered_map<std::string_view, int> uses;
  std::unordered_map<std::string_view, const NodeProto*> producers;
  for (const NodeProto& node : body.nodes) {
    for_each_name_used(node, [&](std::string_view name) { ++uses[name]; });
    if (node.domain.empty() && !node.inputs.empty() && !node.outputs.empty()) producers[node.outputs[0]] = &node;
  }
  for (const Declaration& output : body.outputs) ++uses[output.name];

  std::vector<Growth> growth(carried);
  for (size_t i = 0; i < carried && i + 2 < body.inputs.size() && i + 1 < body.outputs.size(); ++i) {
    // Follows the value back from the body's output to its input, through values that nothing else uses.
    std::string_view name = body.outputs[i + 1].name;
    std::optional<int64_t> axis;
    for (size_t steps = 0; steps < body.nodes.size() && uses[name] == 1 && producers.contains(name); ++steps) {
      const NodeProto& node = *producers[name];
      const bool appends = node.op_type == "SequenceInsert" && (node.inputs.size() < 3 || node.inputs[2].empty());
      const std::optional<int64_t> own = concat_axis(node);
      if (own ? own != axis.value_or(*own) : !appends && node.op_type != "Identity") break;
      if (own) axis = own;
      name = node.inputs[0];
    }
    if (name == body.inputs[i + 2].name && uses[name] == 1) growth[i] = {!axis, axis};
  }
  return growth;
}

}  // namespace keel::onnx
