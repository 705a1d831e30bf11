// Each fold removes a region that fusion left with nothing to do but copy, repeat or add stored values.
#include <algorithm>
#include <bit>

#include "compiler/passes/fuse.h"
#include "reference/evaluate.h"

namespace keel::passes {
namespace {

constexpr int64_t kMostRepeatsAcross = 16;

// How often a gather repeats each element in turn, as nearest-neighbour enlargement does; 0 if it does something else.
int64_t repeats_of(Ref gather) {
  const Ref positions = gather.input(1);
  if (positions.rank() != 1) return 0;
  const Dim& from = gather.input(0).dim(gather.as<op::Gather>()->axis);
  if (positions.is_map(MapOp::Div) && positions.input(0).as<op::Iota>() != nullptr) {
    const auto repeats = static_cast<int64_t>(std::clamp(positions.input(1).scalar().value_or(0), 0.0, 1e6));
    return positions.size() == from * repeats ? repeats : 0;
  }
  if (!positions.is_constant() || !is_static(Shape{from}) || from == 0) return 0;
  const std::vector<int64_t> places = reference::evaluate_constant(positions).integers();
  const int64_t repeats = std::ssize(places) / from.value();
  if (repeats * from.value() != std::ssize(places)) return 0;
  for (int64_t i = 0; i < std::ssize(places); ++i) {
    if (places[i] != i / repeats) return 0;
  }
  return repeats;
}

class NeighbourFolder {
 public:
  NeighbourFolder(const Graph& graph, int64_t alignment, Fusion& fusion)
      : graph_(graph), alignment_(alignment), fusion_(fusion), readers_(graph.values.size()) {
    for (int index = 0; index < std::ssize(graph.nodes); ++index) {
      const Node& node = graph.nodes[index];
      for (const ValueId input : node.inputs) {
        if (input != kAbsent && !is<op::Reshape>(node.op)) note_reader({graph, input}, index);
      }
    }
    for (const ValueId output : graph.outputs) note_reader({graph, output}, static_cast<int>(graph.nodes.size()));
  }

  void run() {
    for (int index = 0; index < std::ssize(graph_.nodes); ++index) {
      const Node& node = graph_.nodes[index];
      if (has_effect(node.op)) {
        if (!is<op::Require>(node.op)) segment_start_ = index;
        continue;
      }
      const Ref value(graph_, node.outputs[0]);
      if (value.is_constant() || !fusion_.stored[value.id()]) continue;
      if (is<op::Concat>(node.op)) join_parts(value);
      if (is_plain_conv(value) && value.input(3)) repeat_residual(value);
      if (const auto* norm = value.as<op::Norm>(); norm != nullptr && norm->groups == 0) add_in_norm(value, index);
    }
  }

 private:
  // Of a value or of its reshapes.
  struct Readers {
    int count = 0;
    int first = 0;  // node
  };

  void note_reader(Ref value, int node) {
    Readers& readers = readers_[value.unreshaped().id()];
    if (readers.count++ == 0) readers.first = node;
  }

  [[nodiscard]] bool has_one_reader(Ref value) const { return readers_[value.unreshaped().id()].count == 1; }
  [[nodiscard]] bool is_stored(Ref value) const { return fusion_.stored[value.unreshaped().id()]; }
  [[nodiscard]] static View dense_view(Ref value) { return {value.unreshaped().id(), dense_layout(value.shape())}; }

  [[nodiscard]] static bool is_plain_conv(Ref value) {
    const auto* conv = value.as<op::Conv>();
    return conv != nullptr && conv->groups * conv->merged_groups == 1 && !value.is_constant();
  }

  void join_parts(Ref concat) {
    const std::vector<ValueId>& parts = concat.node()->inputs;
    const int64_t multiple = alignment_ / size_of(concat.dtype());
    if (concat.as<op::Concat>()->axis != concat.rank() - 1 || !is_static(Shape{concat.dim(-1)}) ||
        !concat.dim(-1).divisible_by(multiple))
      return;
    std::map<ValueId, Join> joins;
    Dim channel;
    for (const ValueId id : parts) {
      const Ref part(graph_, id);
      const Ref conv = part.unreshaped();
      if (is_plain_conv(conv) && !conv.input(3) && has_one_reader(conv) && conv.dim(-1) == part.dim(-1) &&
          channel.divisible_by(multiple) && graph_.values[conv.id()].producer > segment_start_)
        joins[conv.id()] = {concat.id(), channel};
      channel = channel + part.dim(-1);
    }
    // Each of the other parts would need a launch of its own.
    if (joins.empty() || (!fusion_.by_parts[concat.id()] && parts.size() - joins.size() > 1)) return;
    fusion_.by_parts[concat.id()] = true;
    fusion_.joins.merge(joins);
  }

  // Convolutions with more taps would lose their fastest kernels.
  void repeat_residual(Ref conv) {
    if (conv.input(1).dim(1) != 1 || conv.input(1).dim(2) != 1) return;
    Ref enlarged = conv.input(3);
    while (enlarged.as<op::Reshape>() != nullptr && enlarged.as<op::Reshape>()->keeps_axes)
      enlarged = enlarged.input(0);
    std::array<int64_t, 2> repeats{1, 1};
    Ref source = enlarged;
    for (; source.as<op::Gather>() != nullptr && source.rank() == 4; source = source.input(0)) {
      const int axis = source.as<op::Gather>()->axis;
      const bool is_only_for_conv = has_one_reader(source) && (source == enlarged || !is_stored(source));
      const int64_t count = is_only_for_conv && (axis == 1 || axis == 2) ? repeats_of(source) : 0;
      if (count == 0) break;
      repeats.at(axis - 1) *= count;
    }
    if (repeats[1] == 1 || repeats[1] > kMostRepeatsAcross || !std::has_single_bit(static_cast<uint64_t>(repeats[1])) ||
        !is_stored(source))
      return;
    fusion_.stored[enlarged.id()] = false;
    fusion_.operands.at(conv.id())[3] = dense_view(source);
    fusion_.residual_repeats[conv.id()] = repeats;
  }

  void add_in_norm(Ref norm, int index) {
    const Ref sum = norm.input(0).unreshaped();
    const auto is_addend = [&](ValueId id) { return graph_.values[id].type == sum.type() && is_stored({graph_, id}); };
    if (!sum.is_map(MapOp::Add) || sum.is_constant() || readers_[sum.id()].first != index ||
        !std::ranges::all_of(sum.node()->inputs, is_addend))
      return;
    std::vector<View>& operands = fusion_.operands.at(norm.id());
    if (std::ranges::count(operands, sum.id(), &View::base) > 1) return;
    operands[0] = dense_view(sum.input(0));
    operands.push_back(dense_view(sum.input(1)));
    fusion_.stored[sum.id()] = !has_one_reader(sum);
    fusion_.sums_in_norms.insert(sum.id());
  }

  const Graph& graph_;
  int64_t alignment_;
  Fusion& fusion_;
  std::vector<Readers> readers_;
  int segment_start_ = -1;
};

}  // namespace

void fold_neighbours(const Graph& graph, int64_t alignment, Fusion& fusion) {
  NeighbourFolder(graph, alignment, fusion).run();
}

}  // namespace keel::passes
