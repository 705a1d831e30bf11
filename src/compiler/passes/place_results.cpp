// A concatenation along the last axis costs nothing where the kernels of its parts write straight into it.
// That goes for a part that is itself a concatenation too, if the kernels that read it can do so in place.
#include <algorithm>
#include <ranges>

#include "compiler/passes/fuse.h"
#include "ir/build.h"
#include "ir/composite.h"
#include "plan/composite.h"

namespace keel::passes {
namespace {

class ResultPlacer {
 public:
  ResultPlacer(const Graph& graph, const TargetRules& rules, Fusion& fusion)
      : graph_(graph), rules_(rules), fusion_(fusion), readers_(graph) {}

  void run() {
    std::vector<std::pair<Ref, int>> concats;
    int segment_start = -1;
    for (int index = 0; index < std::ssize(graph_.nodes); ++index) {
      const Node& node = graph_.nodes[index];
      if (has_effect(node.op) && !is<op::Require>(node.op)) segment_start = index;
      if (is<op::Concat>(node.op)) concats.emplace_back(Ref(graph_, node.outputs[0]), segment_start);
      if (kind_of<KernelKind>(node.op) == nullptr || !nested_graphs(node.op).empty()) continue;
      for (size_t i = 0; i < node.inputs.size(); ++i) {
        if (node.inputs[i] == kAbsent) continue;
        reads_[Ref(graph_, node.inputs[i]).unreshaped().id()].push_back({Ref(graph_, node.outputs[0]), i});
      }
    }
    // A concatenation finds its own place before its parts do.
    for (const auto& [concat, start] : std::views::reverse(concats)) place_parts(concat, start);
  }

 private:
  // An operand of a composite's kernel.
  struct Read {
    Ref kernel;
    size_t index = 0;
  };

  // The value as a run of the last axis of `place.base`.
  [[nodiscard]] View view_at(const View& place, Ref value) const {
    const Shape wide = with_dim(value.shape(), value.rank() - 1, Ref(graph_, place.base).dim(-1));
    return {place.base, {place.layout.offset, dense_layout(wide).strides}};
  }

  // Whether this is a concatenation that has readers besides the one that it is a part of, which all can read it there.
  [[nodiscard]] bool is_readable_at(const View& place, Ref part) const {
    const auto* concat = part.as<op::Concat>();
    const auto reads = reads_.find(part.id());
    if (concat == nullptr || concat->axis != part.rank() - 1 || part.is_constant() || reads == reads_.end() ||
        readers_.count(part) != std::ssize(reads->second) + 1)
      return false;
    return std::ranges::all_of(reads->second, [&](const Read& read) {
      const Ref operand = read.kernel.input(read.index);
      return operand.rank() > 0 && operand.dim(-1) == part.dim(-1) &&
             kind_of<KernelKind>(read.kernel)
                 ->reads_strided(read.index,
                                 {operand.dtype(), operand.shape(), view_at(place, operand).layout.strides});
    });
  }

  // The parts that can be written in place. Nodes up to `segment_start` run before the concatenation's buffer exists.
  [[nodiscard]] std::map<ValueId, View> parts_in_place(Ref concat, int segment_start) const {
    const int64_t multiple = std::max<int64_t>(rules_.traits().alignment / size_of(concat.dtype()), 1);
    const Dim& width = concat.dim(-1);
    std::map<ValueId, View> places;
    if (concat.as<op::Concat>()->axis != concat.rank() - 1 || !width.is_constant() || !width.divisible_by(multiple))
      return places;
    View place = fusion_.place_of(concat);
    for (const ValueId id : concat.node()->inputs) {
      const Ref part(graph_, id);
      const Ref result = part.unreshaped();
      if (graph_.values[result.id()].producer > segment_start && place.layout.offset.divisible_by(multiple) &&
          ((rules_.writes_strided(result) && readers_.count(result) == 1) || is_readable_at(place, result)) &&
          result.dim(-1) == part.dim(-1))
        places[result.id()] = view_at(place, result);
      place.layout.offset = place.layout.offset + part.dim(-1);
    }
    return places;
  }

  void place_parts(Ref concat, int segment_start) {
    if (concat.is_constant() || !fusion_.stored[concat.id()]) return;
    std::map<ValueId, View> places = parts_in_place(concat, segment_start);
    // Each of the other parts would need a launch of its own.
    if (places.empty() || (!fusion_.by_parts[concat.id()] && concat.node()->inputs.size() - places.size() > 1)) return;
    fusion_.by_parts[concat.id()] = true;
    for (const auto& [id, place] : places) {
      if (Ref(graph_, id).as<op::Concat>() == nullptr) continue;
      fusion_.by_parts[id] = true;
      for (const auto& [kernel, index] : reads_.at(id))
        fusion_.operands.at(kernel.id())[index] = view_at(place, kernel.input(index));
    }
    fusion_.results.merge(places);
  }

  const Graph& graph_;
  const TargetRules& rules_;
  Fusion& fusion_;
  Readers readers_;
  std::map<ValueId, std::vector<Read>> reads_;
};

}  // namespace

Readers::Readers(const Graph& graph) : all_(graph.values.size()) {
  const auto note = [&](ValueId value, int node) {
    Entry& entry = all_[Ref(graph, value).unreshaped().id()];
    if (entry.count++ == 0) entry.first = node;
  };
  for (int index = 0; index < std::ssize(graph.nodes); ++index) {
    const Node& node = graph.nodes[index];
    for (const ValueId input : node.inputs) {
      if (input != kAbsent && !is<op::Reshape>(node.op)) note(input, index);
    }
  }
  for (const ValueId output : graph.outputs) note(output, static_cast<int>(graph.nodes.size()));
}

View Fusion::place_of(Ref value) const {
  const auto found = results.find(value.id());
  return found != results.end() ? found->second : View{value.id(), dense_layout(value.shape())};
}

void place_results(const Graph& graph, const TargetRules& rules, Fusion& fusion) {
  ResultPlacer(graph, rules, fusion).run();
}

}  // namespace keel::passes
