// One walk from the outputs back. A value is computed inside its users' region if that computes each element once, or
// if it is cheap enough to compute again. Movement is only index arithmetic, so it is always taken in.
#include "compiler/passes/fuse.h"

#include <algorithm>
#include <ranges>
#include <set>

#include "ir/composite.h"
#include "plan/composite.h"

namespace keel::passes {
namespace {

// Bounds on a region, and so on the size of generated code and the depth of recursion over it.
constexpr int kMostNodes = 192;
constexpr size_t kMostReadings = 16;
constexpr int kMostOuterSums = 6;

// About two additions.
constexpr int kCheap = 4;

int own_cost(const Op& op) {
  if (const auto* map = std::get_if<op::Map>(&op))
    return is_float_only(map->op) || map->op == MapOp::Rem ? kCheap + 1 : 2;
  return is<op::Cast, op::CheckIndex>(op) ? 1 : 0;
}

class Fuser {
 public:
  Fuser(const Graph& graph, const TargetTraits& traits)
      : graph_(graph),
        traits_(traits),
        readings_(graph.values.size()),
        costs_(graph.values.size()),
        is_broadcast_(graph.values.size()),
        uses_(count_uses(graph)),
        splits_(graph.values.size()),
        fusion_{std::vector<bool>(graph.values.size()), std::vector<bool>(graph.values.size()), {}} {}

  Fusion run() {
    for (const ValueId input : graph_.inputs) fusion_.stored[input] = true;
    for (const ValueId output : graph_.outputs) store({graph_, output});
    for (const Node& node : graph_.nodes) survey(node);
    for (const Node& node : std::views::reverse(graph_.nodes)) {
      if (is_fusable(node.op)) place({graph_, node.outputs[0]});
    }
    return std::move(fusion_);
  }

 private:
  struct Region {
    int nodes = 0;
    bool reduces = false;
  };

  // One way in which a region reads a value. Users that read it at the same positions share a Reading.
  struct Reading {
    int region = 0;
    bool repeats = false;     // some elements are read more than once
    bool may_reduce = false;  // each point of the region reads its own element, unconditionally
    ValueId part = kAbsent;   // the slice of a split value that it goes through, if any
  };

  // The slices of a value that follow each other along one axis, as those of a Split do.
  struct Split {
    int parts = 0;
    int axis = 0;
    Dim end;
  };

  void store(Ref value) { fusion_.stored[value.unreshaped().id()] = true; }

  void survey(const Node& node) {
    if (is_fusable(node.op)) {
      const Ref value(graph_, node.outputs[0]);
      const bool by_parts = is<op::Concat>(node.op) && !fuses_parts(value);
      fusion_.by_parts[value.id()] = by_parts;
      if (is<op::Slice>(node.op)) note_slice(value);
      if (by_parts || (value.is_constant() && !is_compact_constant(value))) store(value);
      if (value.is_constant() || by_parts || is<op::Reduce>(node.op)) return;
      int cost = is<op::Concat>(node.op) ? static_cast<int>(node.inputs.size()) - 1 : own_cost(node.op);
      for (const ValueId input : node.inputs) {
        cost += costs_[input];
        const Ref operand(graph_, input);
        if (is<op::Map>(node.op) && operand.shape() != value.shape()) is_broadcast_[operand.unreshaped().id()] = true;
      }
      costs_[value.id()] = std::min(cost, kCheap + 1);
      return;
    }
    for (const ValueId output : node.outputs) fusion_.stored[output] = true;
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      const Ref operand(graph_, node.inputs[i]);
      if (has_effect(node.op)) {
        store(operand);
      } else {
        fusion_.operands[node.outputs[0]].push_back(operand ? operand_view(node.op, i, operand) : View{});
      }
    }
  }

  void note_slice(Ref part) {
    const op::Slice& slice = *part.as<op::Slice>();
    Split& split = splits_[part.input(0).id()];
    if (slice.step == 1 && (split.parts == 0 || (slice.axis == split.axis && provably_at_most(split.end, slice.start))))
      split = {split.parts + 1, slice.axis, slice.start + part.dim(slice.axis)};
  }

  // Whether no element is read twice: there is one reading, or one through each of several parts of a split value.
  [[nodiscard]] bool are_disjoint(const std::vector<int>& readings) const {
    std::set<ValueId> parts;
    std::set<ValueId> wholes;
    for (const int index : readings) {
      const Reading& reading = all_readings_[index];
      if (reading.repeats) return false;
      if (reading.part == kAbsent) continue;
      parts.insert(reading.part);
      wholes.insert(Ref(graph_, reading.part).input(0).id());
    }
    return readings.size() == 1 || (parts.size() == readings.size() && wholes.size() == 1);
  }

  // Whether each part of a concatenation is cheap, or has other users and may as well be stored, which this then does.
  bool fuses_parts(Ref concat) {
    const std::vector<ValueId>& parts = concat.node()->inputs;
    const auto is_cheap = [&](ValueId part) {
      return costs_[part] <= kCheap && Ref(graph_, part).as<op::Reduce>() == nullptr;
    };
    if (concat.is_constant() || parts.size() > traits_.most_fused_parts ||
        std::ranges::any_of(parts, [&](ValueId part) { return !is_cheap(part) && uses_[part] == 1; }))
      return false;
    for (const ValueId part : parts) {
      if (is_cheap(part)) continue;
      store({graph_, part});
      costs_[part] = 0;
    }
    return true;
  }

  // Constants that are smaller as code than as data.
  [[nodiscard]] bool is_compact_constant(Ref value) const {
    const Op& op = value.node()->op;
    return is<op::Broadcast, op::Iota, op::Window>(op) || (is_view(op) && !fusion_.stored[value.input(0).id()]) ||
           is_outer_sum(value);
  }

  // Positions that add up the offsets along several axes, from tables that are each smaller than their sum.
  static bool is_outer_sum(Ref value, int depth = kMostOuterSums) {
    if (depth == 0 || !value.is_map(MapOp::Add) || value.dtype() != DType::I64) return false;
    const auto is_smaller = [&](size_t side) { return value.input(side).size() != value.size(); };
    if (is_smaller(0)) return is_smaller(1) || is_outer_sum(value.input(1), depth - 1);
    return is_smaller(1) && is_outer_sum(value.input(0), depth - 1);
  }

  [[nodiscard]] bool is_readable(const Op& op, size_t index, Ref operand, const Layout& layout) const {
    const int64_t multiple = std::max<int64_t>(traits_.alignment / size_of(operand.dtype()), 1);
    if (!layout.offset.divisible_by(multiple)) return false;
    if (const auto* kind = kind_of<KernelKind>(op)) {
      return is_dense(layout, operand.shape()) ||
             kind->reads_strided(index, {operand.dtype(), operand.shape(), layout.strides});
    }
    const bool is_matrix = is<op::MatMul>(op) && index < 2;
    if (!is_matrix && !(is<op::Attention>(op) && index <= op::Attention::kBias))
      return is_dense(layout, operand.shape());
    if (is_matrix && index == 1 && traits_.packs_weights) return true;
    return has_aligned_rows(operand.shape(), layout.strides, index == op::Attention::kBias ? 1 : multiple);
  }

  View operand_view(const Op& op, size_t index, Ref operand) {
    std::optional<View> view = view_of(operand, [](ValueId) { return false; });
    // The steps of a body read its operands as whole buffers.
    if (!view || !nested_graphs(op).empty() || !is_readable(op, index, operand, view->layout))
      view = View{operand.unreshaped().id(), dense_layout(operand.shape())};
    store({graph_, view->base});
    return *view;
  }

  [[nodiscard]] bool can_inline(Ref value) const {
    const Op& op = value.node()->op;
    const std::vector<int>& readings = readings_[value.id()];
    if (is<op::Reshape>(op)) return true;
    if (readings.size() > kMostReadings || std::ranges::any_of(readings, [&](int reading) {
          return regions_[all_readings_[reading].region].nodes >= kMostNodes;
        })) {
      return false;
    }
    const Reading& first = all_readings_[readings[0]];
    const bool computed_once = are_disjoint(readings);
    if (is<op::Reduce>(op)) return computed_once && first.may_reduce && !regions_[first.region].reduces;
    return computed_once || is_movement(op) || costs_[value.id()] <= kCheap || tests_stored_value(value);
  }

  // Comparing a number that is loaded anyway costs less than loading the answer as well.
  [[nodiscard]] bool tests_stored_value(Ref value) const {
    const auto* map = value.as<op::Map>();
    if (map == nullptr || !is_comparison(map->op) || !value.input(1).scalar()) return false;
    const ValueId tested = value.input(0).unreshaped().id();
    return is_broadcast_[tested] && costs_[tested] > kCheap;
  }

  int add_reading(Reading reading) {
    all_readings_.push_back(reading);
    return static_cast<int>(all_readings_.size()) - 1;
  }

  int start_region() {
    regions_.emplace_back();
    return add_reading({static_cast<int>(regions_.size()) - 1, false, true});
  }

  void read(Ref value, int reading) {
    std::vector<int>& readings = readings_[value.id()];
    if (std::ranges::find(readings, reading) == readings.end()) readings.push_back(reading);
  }

  void place(Ref value) {
    std::vector<int>& readings = readings_[value.id()];
    if (!readings.empty() && !can_inline(value)) store(value);
    if (fusion_.stored[value.id()]) {
      if (value.is_constant()) return;
      readings = {start_region()};
    }
    for (const int reading : readings) {
      Region& region = regions_[all_readings_[reading].region];
      ++region.nodes;
      region.reduces = region.reduces || value.as<op::Reduce>() != nullptr;
      for (size_t i = 0; i < value.node()->inputs.size(); ++i) read(value.input(i), operand_reading(value, i, reading));
    }
  }

  int operand_reading(Ref user, size_t index, int reading) {
    const Op& op = user.node()->op;
    if (fusion_.by_parts[user.id()]) return start_region();
    if (is<op::Concat>(op)) return add_reading({all_readings_[reading].region, true, false});
    const bool elementwise = is<op::Map, op::Cast, op::CheckIndex>(op);
    if (elementwise && user.input(index).shape() == user.shape()) return reading;
    Reading moved = all_readings_[reading];
    const bool one_for_one =
        is<op::Reshape, op::Transpose>(op) || ((elementwise || index == 1) && user.input(index).size() == user.size());
    moved.repeats = moved.repeats || !(one_for_one || (is<op::Slice, op::Pad, op::Reduce>(op) && index == 0));
    moved.may_reduce = moved.may_reduce && one_for_one && !is<op::Pad>(op);
    const ValueId source = user.input(index).id();
    if (uses_[source] > 1 && splits_[source].parts == uses_[source]) moved.part = user.id();
    return add_reading(moved);
  }

  const Graph& graph_;
  TargetTraits traits_;
  std::vector<Region> regions_;
  std::vector<Reading> all_readings_;
  std::vector<std::vector<int>> readings_;
  std::vector<int> costs_;          // of computing one element from what is certain to be stored
  std::vector<bool> is_broadcast_;  // by a map, so that it is stored unless it is cheap
  std::vector<int> uses_;
  std::vector<Split> splits_;
  Fusion fusion_;
};

}  // namespace

bool has_aligned_rows(const Shape& shape, const std::vector<Dim>& strides, int64_t multiple) {
  return (strides.back() == 1 || shape.back() == 1) &&
         std::all_of(strides.begin(), strides.end() - 1,
                     [&](const Dim& stride) { return stride.range().low >= 0 && stride.divisible_by(multiple); });
}

const Fusion& Fusions::of(const Graph& graph) {
  if (const auto found = known_.find(&graph); found != known_.end()) return found->second;
  Fusion fusion = Fuser(graph, rules_.traits()).run();
  place_results(graph, rules_, fusion);
  return known_[&graph] = std::move(fusion);
}

}  // namespace keel::passes
