// One walk from the last region back. A group runs where its last member would, and a region joins it only if nothing
// else needs that region's result any sooner. No group ever moves, so there are no cycles to look for.
#include "compiler/regions/group_regions.h"

#include <algorithm>
#include <limits>
#include <map>
#include <ranges>
#include <set>
#include <utility>

namespace keel::compiler {
namespace {

// Bounds on a group, and so on its code and its registers.
constexpr size_t kMostResults = 8;
constexpr int kMostGroupNodes = 128;
// Of the groups that read a value, only this many of the nearest are tried, which keeps the time linear.
constexpr size_t kMostSiblingsTried = 4;

constexpr int kNever = std::numeric_limits<int>::max();

// Which elements of a value the points of a region read. The later ones include the earlier.
enum class Reach : std::uint8_t {
  Own,        // each point reads the element at its own position
  Moved,      // any
  Broadcast,  // few, so that reading them twice costs little
};

Shape without_unit_axes(Shape shape) {
  std::erase(shape, Dim(1));
  return shape;
}

Reach reach_of_operand(Ref user, size_t index, Reach reach) {
  const Op& op = user.node()->op;
  const bool is_same = without_unit_axes(user.input(index).shape()) == without_unit_axes(user.shape());
  if (is_same && is<op::Map, op::Cast, op::CheckIndex, op::Reshape>(op)) return reach;
  return is<op::Map, op::Broadcast>(op) ? Reach::Broadcast : std::max(reach, Reach::Moved);
}

// Reductions share a loop only if they walk through memory in the same order.
struct ReductionForm {
  std::vector<int> axes;
  Type operand;  // in its register type
  std::set<ValueId> transposes;

  bool operator==(const ReductionForm&) const = default;
};

// What decides whether regions can share a kernel.
struct LoopForm {
  int segment = 0;
  Shape extents;
  std::optional<ReductionForm> reduction;
  int nodes = 0;
  bool stays_alone = false;

  [[nodiscard]] bool admits(const LoopForm& other) const {
    return segment == other.segment && !stays_alone && !other.stays_alone && nodes + other.nodes <= kMostGroupNodes &&
           extents == other.extents && (!reduction || !other.reduction || reduction == other.reduction);
  }
};

struct LoneRegion {
  int node = 0;
  RegionResult result;
  LoopForm form;
  std::vector<std::pair<ValueId, Reach>> reads;  // of the stored values that are not constant
};

class RegionGrouper {
 public:
  RegionGrouper(const Graph& graph, const passes::Fusion& fusion)
      : graph_(graph), fusion_(fusion), readers_(graph.values.size()) {}

  std::vector<RegionGroup> run() {
    list_regions();
    note_other_readers();
    groups_.resize(regions_.size());
    for (int index = static_cast<int>(regions_.size()) - 1; index >= 0; --index) join(index, choose_group(index));
    std::vector<RegionGroup> groups;
    for (Group& group : groups_) {
      if (!group.has_members) continue;
      std::ranges::reverse(group.work.results);
      groups.push_back(std::move(group.work));
    }
    return groups;
  }

 private:
  // A group has the index of its last region.
  struct Group {
    RegionGroup work;
    LoopForm form;
    bool has_members = false;
    int feeder = kNever;  // the group that the latest of its smaller operands joined
  };

  // Of a stored value.
  struct Readers {
    int first_node = kNever;  // that is in no region; the graph's outputs count as a last node
    int first_group = kNever;
    bool first_reads_own = true;  // that group reads it only with Reach::Own
    bool has_other_groups = false;
    std::vector<int> siblings;  // the groups that read much of it
  };

  void list_regions() {
    std::map<ValueId, size_t> unclaimed;  // the region of each root that no concatenation has claimed
    int segment = 0;
    for (int index = 0; index < std::ssize(graph_.nodes); ++index) {
      const Node& node = graph_.nodes[index];
      if (has_effect(node.op) && !is<op::Require, op::Bitcast>(node.op)) ++segment;
      if (!is_fusable(node.op)) continue;
      const Ref root(graph_, node.outputs[0]);
      if (!fusion_.stored[root.id()] || root.is_constant()) continue;
      if (fusion_.by_parts[root.id()]) {
        list_parts(root, segment, unclaimed);
      } else {
        regions_.push_back(survey(index, segment, {root.id(), {root.id(), dense_layout(root.shape())}}));
        unclaimed[root.id()] = regions_.size() - 1;
      }
    }
    std::ranges::stable_sort(regions_, {}, &LoneRegion::node);
  }

  // A part that a region stores is copied right after it, so that the two can become one. A value does that for one
  // concatenation only, since each holds its memory from then on.
  void list_parts(Ref concat, int segment, std::map<ValueId, size_t>& unclaimed) {
    const int axis = concat.as<op::Concat>()->axis;
    auto [base, layout] = fusion_.place_of(concat);
    for (const ValueId id : concat.node()->inputs) {
      const Ref part(graph_, id);
      const ValueId source = part.unreshaped().id();
      if (!fusion_.results.contains(source)) {
        LoneRegion copy = survey(graph_.values[concat.id()].producer, segment, {id, {base, layout}});
        if (const auto root = unclaimed.extract(source); root && regions_[root.mapped()].form.admits(copy.form))
          copy.node = regions_[root.mapped()].node;
        regions_.push_back(std::move(copy));
      }
      layout.offset = layout.offset + part.dim(axis) * layout.strides[axis];
    }
  }

  [[nodiscard]] LoneRegion survey(int node, int segment, const RegionResult& result) const {
    LoneRegion region{node, result, {segment, without_unit_axes(graph_.values[result.value].type.shape)}};
    LoopForm& form = region.form;
    std::set<ValueId> transposes;
    std::set<std::pair<ValueId, Reach>> seen;
    for (std::vector<std::pair<ValueId, Reach>> pending{{result.value, Reach::Own}}; !pending.empty();) {
      const auto [id, reach] = pending.back();
      pending.pop_back();
      const Ref value(graph_, id);
      if (value.is_constant() || !seen.emplace(id, reach).second) continue;
      if (fusion_.stored[id] && id != result.place.base) {
        region.reads.emplace_back(id, reach);
        continue;
      }
      ++form.nodes;
      if (value.as<op::Transpose>() != nullptr) transposes.insert(id);
      if (const auto* reduce = value.as<op::Reduce>())
        form.reduction = {reduce->axes, {register_type(value.input(0).dtype()), value.input(0).shape()}};
      for (size_t i = 0; i < value.node()->inputs.size(); ++i)
        pending.emplace_back(value.input(i).id(), reach_of_operand(value, i, reach));
    }
    if (form.reduction) form.reduction->transposes = std::move(transposes);
    // A back end can look a function of one byte up in a table.
    form.stays_alone = !result.is_part() && !form.extents.empty() && region.reads.size() == 1 &&
                       region.reads[0].second == Reach::Own &&
                       Grid{graph_.values[region.reads[0].first].type.dtype}.is_quantised();
    return region;
  }

  void note_other_readers() {
    const auto note = [&](ValueId value, int node) {
      if (value != kAbsent) readers_[value].first_node = std::min(readers_[value].first_node, node);
    };
    const int count = static_cast<int>(graph_.nodes.size());
    for (const ValueId output : graph_.outputs) note(output, count);
    for (int index = count - 1; index >= 0; --index) {
      const Node& node = graph_.nodes[index];
      // A kernel reads through views.
      if (is_view(node.op)) note(node.inputs[0], readers_[node.outputs[0]].first_node);
      if (is_fusable(node.op)) continue;
      for (const ValueId input : node.inputs) note(input, index);
    }
    for (const auto& [part, place] : fusion_.results) note(place.base, readers_[part].first_node);
  }

  [[nodiscard]] bool can_join(const LoneRegion& region, int index) const {
    const Readers& readers = readers_[region.result.place.base];
    const Group& group = groups_[index];
    const bool is_in_time = index < readers.first_group ||
                            (index == readers.first_group && readers.first_reads_own && !region.result.is_part());
    return is_in_time && group.work.node < readers.first_node &&
           (group.work.results.size() < kMostResults || is_private(region, index)) && group.form.admits(region.form);
  }

  // Whether only that group reads the region's result, which is then not stored.
  [[nodiscard]] bool is_private(const LoneRegion& region, int group) const {
    const Readers& readers = readers_[region.result.place.base];
    return readers.first_node == kNever && readers.first_group == group && !readers.has_other_groups;
  }

  // The first group that reads the region's result, if that has more axes, as an interpolation has than its positions
  // and weights. Such operands are small, so their launches cost more than their work.
  [[nodiscard]] int larger_reader(const LoneRegion& region) const {
    const int reader = readers_[region.result.place.base].first_group;
    const bool is_larger = reader != kNever && !region.form.reduction && !region.result.is_part() &&
                           groups_[reader].form.extents.size() > region.form.extents.size();
    return is_larger ? reader : kNever;
  }

  // The group that reads the region's result, one that reads the same values, one that computes other small
  // operands of its reader, or else one of its own.
  [[nodiscard]] int choose_group(int index) const {
    const LoneRegion& region = regions_[index];
    const int reader = readers_[region.result.place.base].first_group;
    if (reader != kNever && can_join(region, reader)) return reader;
    for (const auto& [value, reach] : region.reads) {
      if (reach == Reach::Broadcast) continue;
      for (const int sibling : readers_[value].siblings | std::views::reverse | std::views::take(kMostSiblingsTried)) {
        if (can_join(region, sibling)) return sibling;
      }
    }
    const int larger = larger_reader(region);
    const int feeder = larger != kNever ? groups_[larger].feeder : kNever;
    return feeder != kNever && can_join(region, feeder) ? feeder : index;
  }

  void join(int member, int index) {
    const LoneRegion& region = regions_[member];
    Group& group = groups_[index];
    if (!std::exchange(group.has_members, true)) {
      group.work.node = region.node;
      group.form = region.form;
    } else {
      group.form.nodes += region.form.nodes;
      if (region.form.reduction) group.form.reduction = region.form.reduction;
    }
    if (const int larger = larger_reader(region); larger != kNever && larger != index) groups_[larger].feeder = index;
    if (!is_private(region, index)) group.work.results.push_back(region.result);
    if (!region.result.is_part()) group.work.roots.push_back(region.result.value);
    for (const auto& [value, reach] : region.reads) note_read(readers_[value], index, reach);
  }

  static void note_read(Readers& readers, int group, Reach reach) {
    if (readers.first_group != kNever && readers.first_group != group) readers.has_other_groups = true;
    if (group < readers.first_group) {
      readers.first_group = group;
      readers.first_reads_own = true;
    }
    if (group == readers.first_group && reach != Reach::Own) readers.first_reads_own = false;
    if (reach != Reach::Broadcast && (readers.siblings.empty() || readers.siblings.back() != group))
      readers.siblings.push_back(group);
  }

  const Graph& graph_;
  const passes::Fusion& fusion_;
  std::vector<LoneRegion> regions_;  // in the order in which they would run
  std::vector<Group> groups_;
  std::vector<Readers> readers_;
};

}  // namespace

std::vector<RegionGroup> group_regions(const Graph& graph, const passes::Fusion& fusion) {
  return RegionGrouper(graph, fusion).run();
}

}  // namespace keel::compiler
