#include "session/operator_needs.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <set>

#include "ir/composite.h"
#include "ir/forest.h"

namespace keel::session {
namespace {

constexpr double kUnbounded = std::numeric_limits<double>::infinity();
// The bounds are rough, so a step is judged by its own work unless that is this many times what is needed.
constexpr double kClearExcess = 4;
// For each element of the inputs and outputs of an operator that takes linear time.
constexpr double kLinearFlops = 8;
// A tree's node has a feature's number, a threshold and a link, and the sample has the feature.
constexpr double kTreeNodeBytes = 16;

// These are lowered to sums, but running sums or separable passes do them in linear time.
constexpr auto kLinearOperators = std::to_array<std::string_view>(
    {"AveragePool", "Col2Im", "CumSum", "LpPool", "MaxPool", "OneHot", "Resize", "Upsample"});

template <class... Ops>
bool is_any_of(const Op& op) {
  return (std::holds_alternative<Ops>(op) || ...);
}

double value_or_unbounded(const Dim& dim, SymbolValues symbols) {
  return dim.depends_on_data() ? kUnbounded : static_cast<double>(dim.evaluate(symbols));
}

double elements_in(const Type& type, SymbolValues symbols) {
  double count = 1;
  for (const Dim& dim : type.shape) count *= value_or_unbounded(dim, symbols);
  return std::isnan(count) ? 0 : count;
}

// An FFT of n points is usually counted as 5 n log2(n), and a one-sided spectrum has about n reals. A DFT may be along
// any axis, so it is taken to be along the longest.
double fft_flops(const Type& spectrum, bool has_frames, SymbolValues symbols) {
  const std::span<const Dim> shape = spectrum.shape;
  const std::span<const Dim> axes = has_frames && shape.size() > 1 ? shape.last(2) : shape;
  double frequencies = 1;
  for (const Dim& dim : axes) frequencies = std::max(frequencies, value_or_unbounded(dim, symbols));
  return 5 * elements_in(spectrum, symbols) * std::log2(2 * frequencies);
}

}  // namespace

struct OperatorNeeds::Need {
  double flops = kUnbounded;
  double bytes = kUnbounded;
  double walked_bytes = 0;  // which no step counts as its own
  double selection_bytes = 0;
  StepWork done;  // by all the steps that come from the node
};

OperatorNeeds::OperatorNeeds(const Module& module) {
  const Graph& graph = module.graph;
  const auto lowered = [&](int origin) -> Lowered& {
    return nodes_[{module.origins[origin].name, module.origins[origin].op_type}];
  };
  std::set<std::pair<int, ValueId>> seen;
  const auto cross = [&](ValueId value, const Origins& readers) {
    const int producer = graph.values[value].producer;
    const Origins writers = producer >= 0 ? graph.nodes[producer].origins : Origins();
    const auto note = [&](const Origins& these, const Origins& others, std::vector<Type> Lowered::* side) {
      for (const int origin : these) {
        if (!std::ranges::binary_search(others, origin) && seen.emplace(origin, value).second)
          (lowered(origin).*side).push_back(graph.values[value].type);
      }
    };
    note(readers, writers, &Lowered::inputs);
    note(writers, readers, &Lowered::outputs);
  };
  for (const Node& node : graph.nodes) {
    for (const ValueId input : node.inputs) {
      if (input != kAbsent) cross(input, node.origins);
    }
    for (const int origin : node.origins) {
      Lowered& each = lowered(origin);
      each.has_sums |=
          is_any_of<op::MatMul, op::Conv, op::IntegerProduct, op::Attention, op::Reduce, op::Composite>(node.op);
      each.is_open_ended |= is_any_of<op::If, op::Loop, op::Host>(node.op);
      if (const auto* forest = kind_of<ForestScores>(node.op)) {
        const auto rows_of = [&](size_t operand) { return Ref(graph, node.inputs[operand]).dim(0); };
        each.walks = rows_of(ForestScores::kSamples) * forest->trees;
        each.nodes_in_each_walk =
            std::log2(static_cast<double>(rows_of(ForestScores::kNext).value()) / static_cast<double>(forest->trees));
      }
    }
  }
  for (const ValueId output : graph.outputs) cross(output, {});
}

OperatorNeeds::Need OperatorNeeds::need_of(const std::string& op_type, const Lowered& node, SymbolValues symbols) {
  const bool is_fourier = op_type == "DFT" || op_type == "STFT";
  // A transform of a dynamic length only chooses its method by an If.
  if (node.is_open_ended && !is_fourier) return {};
  Need need{.flops = 0, .bytes = 0};
  for (const std::vector<Type>* side : {&node.inputs, &node.outputs}) {
    for (const Type& type : *side) {
      need.flops += kLinearFlops * elements_in(type, symbols);
      need.bytes += static_cast<double>(size_of(type.dtype)) * elements_in(type, symbols);
    }
  }
  if (is_fourier) {
    need.flops = 0;
    for (const Type& spectrum : node.outputs) need.flops += fft_flops(spectrum, op_type == "STFT", symbols);
  } else if (node.has_sums && std::ranges::count(kLinearOperators, op_type) == 0) {
    need.flops = kUnbounded;
  }
  if (!node.walks.depends_on_data())
    need.walked_bytes = value_or_unbounded(node.walks, symbols) * node.nodes_in_each_walk * kTreeNodeBytes;
  return need;
}

void OperatorNeeds::judge(std::span<StepWork> steps, SymbolValues symbols) const {
  std::map<Key, Need> needs;
  for (const StepWork& step : steps) {
    for (const Origin& origin : step.origins) {
      const auto [entry, is_new] = needs.try_emplace({origin.name, origin.op_type});
      // The nodes inside an If or a Loop are not known here.
      if (const auto node = nodes_.find(entry->first); is_new && node != nodes_.end())
        entry->second = need_of(origin.op_type, node->second, symbols);
      entry->second.done.flops += step.flops;
      entry->second.done.bytes += step.bytes;
      if (step.is_selection) entry->second.selection_bytes += step.bytes;
    }
  }
  const auto share = [](double needed, double own, double all) { return own > 0 ? needed * own / all : 0; };
  for (StepWork& step : steps) {
    if (step.origins.empty()) continue;
    double flops = 0;
    double bytes = 0;
    double walked_bytes = 0;
    for (const Origin& origin : step.origins) {
      const Need& need = needs.at({origin.name, origin.op_type});
      flops += share(need.flops, step.flops, need.done.flops);
      bytes += share(need.bytes, step.bytes, need.done.bytes);
      if (step.is_selection) walked_bytes += share(need.walked_bytes, step.bytes, need.selection_bytes);
    }
    if (kClearExcess * flops < step.flops) step.flops = flops;
    if (kClearExcess * bytes < step.bytes) step.bytes = bytes;
    step.bytes += walked_bytes;
  }
}

}  // namespace keel::session
