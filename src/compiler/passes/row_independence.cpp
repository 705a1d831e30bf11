// Each value is shown to be one of two kinds. A shared value depends neither on the inputs' elements nor on the batch's
// size. A batched value has one axis that carries the batch, and its part for each row is the whole value of a run of
// that row alone, but for the shift that IndexFacts allows. The batch's size may appear nowhere else.
//
// A fixed batch has no smaller run to agree with, so its size is a number like any other and nothing counts its rows.
#include "compiler/passes/row_independence.h"

#include <algorithm>
#include <set>

#include "base/host_function.h"
#include "compiler/passes/index_facts.h"
#include "ir/text.h"

namespace keel::passes {
namespace {

// The axis, seen as three, is [outer, batch, inner].
struct BatchLayout {
  int axis = 0;
  Dim outer = 1;
  Dim inner = 1;

  [[nodiscard]] BatchLayout at(int other_axis) const { return {other_axis, outer, inner}; }
  bool operator==(const BatchLayout&) const = default;
};

// Nothing for a shared value.
using Batched = std::optional<BatchLayout>;

struct RowFacts {
  Batched layout;
  IndexFacts index;
  bool is_run_number = false;
};

// Ends the proof.
struct RowObstacle {
  const Node* node = nullptr;
  const char* does = "";
};

constexpr const char* kMixesRows = "combines different rows of the batch";
constexpr const char* kUsesBatchSize = "depends on the size of the batch";
constexpr const char* kUsesRowNumber = "depends on a row's place in the batch";
constexpr const char* kSizeFromData = "makes a size or a branch depend on the values of the rows";
constexpr const char* kHasNoRule = "is not known to keep rows apart";

bool mentions(const Dim& dim, const Dim& batch) {
  if (dim.is_constant() || batch.is_constant()) return false;
  std::set<SymbolId> symbols;
  dim.collect_symbols(symbols);
  return symbols.contains(batch.symbol()->id);
}

// Where the batch lies in the result of a node without nested graphs.
class LayoutRules {
 public:
  LayoutRules(const Graph& graph, const Node& node, std::span<const RowFacts> operands, const Dim& batch)
      : graph_(graph), node_(node), operands_(operands), batch_(batch) {}

  Batched operator()(const op::Constant& /*op*/) const { return {}; }
  Batched operator()(const op::Sizes& /*op*/) const { return {}; }
  Batched operator()(const op::Iota& /*op*/) const { return in_new_axis(); }
  Batched operator()(const op::Map& /*op*/) const { return in_place(); }
  Batched operator()(const op::Cast& /*op*/) const { return in_place(); }
  Batched operator()(const op::Bitcast& /*op*/) const { return in_place(); }
  Batched operator()(const op::CheckIndex& /*op*/) const { return in_place(); }
  Batched operator()(const op::Broadcast& /*op*/) const { return layout(0) ? layout(0) : in_new_axis(); }
  Batched operator()(const op::Pad& pad) const { return across(pad.axis); }
  Batched operator()(const op::CumSum& /*op*/) const { return across(1); }
  Batched operator()(const op::Sort& /*op*/) const { return across(last_axis()); }
  Batched operator()(const op::Softmax& /*op*/) const { return across(last_axis()); }
  Batched operator()(const op::Conv& /*op*/) const { return with_shared_weights(in_first_axis()); }
  Batched operator()(const op::Attention& /*op*/) const { return in_first_axis(); }
  Batched operator()(const op::NonZero& /*op*/) const { return only_shared(kSizeFromData); }
  Batched operator()(const op::NonMaxSuppression& /*op*/) const { return only_shared(kSizeFromData); }
  Batched operator()(const op::Read& /*op*/) const { return only_shared(kSizeFromData); }

  Batched operator()(const op::Norm& norm) const {
    return with_shared_weights(norm.groups > 0 ? in_first_axis() : across(last_axis()));
  }

  Batched operator()(const op::Host& host) const {
    if (!host.function->is_pure) refuse("is a callback, which may mix rows or keep state");
    return host.function->is_elementwise ? in_place() : only_shared(kHasNoRule);
  }

  Batched operator()(const op::Reduce& reduce) const {
    if (layout(0) && std::ranges::count(reduce.axes, layout(0)->axis) > 0) refuse("reduces across the batch");
    return layout(0);
  }

  Batched operator()(const op::Transpose& transpose) const {
    const Batched& x = layout(0);
    if (!x) return {};
    return x->at(static_cast<int>(std::ranges::find(transpose.order, x->axis) - transpose.order.begin()));
  }

  Batched operator()(const op::Window& window) const {
    Batched x = across(window.axis);
    return x && x->axis > window.axis ? x->at(x->axis + 1) : x;
  }

  // Row-major order stays, so the axes before the batch must hold as many elements as they did. Those after it then
  // do too, even where their sizes have changed their form.
  Batched operator()(const op::Reshape& reshape) const {
    const Batched& x = layout(0);
    if (!x || reshape.keeps_axes) return x;
    const std::span<const Dim> from = operand(0).shape();
    const std::span<const Dim> to = result().shape();
    const Dim before = product(from.first(x->axis)) * x->outer;
    for (int axis = 0; axis < std::ssize(to); ++axis) {
      const std::optional<Dim> outer = exact_div(before, product(to.first(axis)));
      const std::optional<Dim> inner = outer ? exact_div(to[axis], *outer * batch_) : std::nullopt;
      if (inner && (batch_.is_constant() || mentions(to[axis], batch_))) return BatchLayout{axis, *outer, *inner};
    }
    refuse("regroups the elements of different rows");
  }

  // Whole batches may be joined and cut apart again, as in a Siamese network.
  Batched operator()(const op::Concat& concat) const {
    if (!layout(0) || layout(0)->axis != concat.axis) return across(concat.axis);
    BatchLayout joined{concat.axis, 0, layout(0)->inner};
    for (const RowFacts& part : operands_) {
      if (!part.layout || part.layout->axis != joined.axis || part.layout->inner != joined.inner) refuse(kMixesRows);
      joined.outer = joined.outer + part.layout->outer;
    }
    return joined;
  }

  Batched operator()(const op::Slice& slice) const {
    const Batched& x = layout(0);
    if (!x || x->axis != slice.axis) {
      if (mentions(slice.start, batch_) || mentions(slice.step, batch_)) refuse(kUsesBatchSize);
      return x;
    }
    const std::optional<Dim> skipped = exact_div(slice.start, batch_ * x->inner);
    const std::optional<Dim> kept = exact_div(result().dim(slice.axis), batch_ * x->inner);
    if (slice.step != 1 || !skipped || !kept || mentions(*skipped, batch_)) refuse("selects among the batch's rows");
    return BatchLayout{x->axis, *kept, x->inner};
  }

  Batched operator()(const op::Gather& gather) const {
    const Batched& x = layout(0);
    const Batched& positions = layout(1);
    Batched by_positions = positions ? Batched(positions->at(gather.axis + positions->axis)) : Batched();
    if (x && x->axis == gather.axis) {
      if (!positions || !selects_own_row(*x, operands_[1].index, gather.in_range)) refuse("gathers across the batch");
      return by_positions;
    }
    if (operands_[1].index.counts_rows()) refuse(kUsesRowNumber);
    if (x && positions) refuse(kMixesRows);
    if (!x) return by_positions;
    return x->axis < gather.axis ? x : x->at(x->axis + operand(1).rank() - 1);
  }

  // The operands are data[rows, columns], indices[updates] and updates[updates, columns].
  Batched operator()(const op::Scatter& /*op*/) const {
    const Batched& data = layout(0);
    const bool is_by_column = !layout(1) && layout(2) == data && (!data || data->axis == 1);
    const bool is_by_row = data && data->axis == 0 && layout(1) && layout(1) == layout(2) &&
                           selects_own_row(*data, operands_[1].index, false);
    if (!is_by_column && !is_by_row) refuse("scatters across the batch");
    return data;
  }

  // a[..., m, k] with b[n, k] or b[..., n, k].
  Batched operator()(const op::MatMul& /*op*/) const {
    const Batched& a = layout(0);
    Batched b = layout(1);
    const int columns = operand(1).rank() - 2;
    if ((a && a->axis == last_axis()) || (b && b->axis > columns)) refuse("sums across the batch");
    if (b && b->axis == columns) b = b->at(last_axis());
    if ((a && b && a != b) || any_batched_from(2)) refuse(kMixesRows);
    return a ? a : b;
  }

  Batched operator()(const auto& /*other*/) const { refuse(kHasNoRule); }

 private:
  [[noreturn]] void refuse(const char* does) const { throw RowObstacle{&node_, does}; }

  [[nodiscard]] Ref operand(size_t index) const { return {graph_, node_.inputs[index]}; }
  [[nodiscard]] Ref result() const { return {graph_, node_.outputs[0]}; }
  [[nodiscard]] const Batched& layout(size_t index) const { return operands_[index].layout; }
  [[nodiscard]] int last_axis() const { return operand(0).rank() - 1; }

  [[nodiscard]] bool any_batched_from(size_t first) const {
    return std::ranges::any_of(operands_.subspan(first), [](const RowFacts& each) { return each.layout.has_value(); });
  }

  [[nodiscard]] int first_axis_with_batch() const {
    const Shape& shape = result().shape();
    const auto found = std::ranges::find_if(shape, [&](const Dim& size) { return mentions(size, batch_); });
    return static_cast<int>(found - shape.begin());
  }

  // With `is_in_range`, the graph promises that a row alone has no position outside it.
  static bool selects_own_row(const BatchLayout& x, const IndexFacts& positions, bool is_in_range) {
    return x.outer == 1 && (is_in_range ? positions.per_row == x.inner : positions.stays_in_row(x.inner));
  }

  // For a result that makes an axis of its own. The batch is taken to be outermost in it, as it nearly always is.
  [[nodiscard]] Batched in_new_axis() const {
    const int axis = first_axis_with_batch();
    if (axis == result().rank()) return {};
    const std::optional<Dim> inner = exact_div(result().dim(axis), batch_);
    if (!inner) refuse(kUsesBatchSize);
    return BatchLayout{axis, 1, *inner};
  }

  // For an op whose operands and result have the same axes.
  [[nodiscard]] Batched in_place() const {
    Batched common;
    for (const RowFacts& each : operands_) {
      if (common && each.layout && each.layout != common) refuse(kMixesRows);
      if (each.layout) common = each.layout;
    }
    return common;
  }

  // The same, where the op works along one of them.
  [[nodiscard]] Batched across(int axis) const {
    Batched common = in_place();
    if (common && common->axis == axis) refuse("works along the batch's axis");
    return common;
  }

  [[nodiscard]] Batched in_first_axis() const {
    Batched common = in_place();
    if (common && common->axis != 0) refuse(kMixesRows);
    return common;
  }

  [[nodiscard]] Batched with_shared_weights(Batched layout) const {
    if (any_batched_from(1)) refuse("takes its weights from the batch");
    return layout;
  }

  [[nodiscard]] Batched only_shared(const char* otherwise) const {
    if (any_batched_from(0)) refuse(otherwise);
    return {};
  }

  const Graph& graph_;
  const Node& node_;
  std::span<const RowFacts> operands_;
  const Dim& batch_;
};

class RowTracker {
 public:
  explicit RowTracker(const Dim& batch) : batch_(batch) {}

  // From the facts of a graph's inputs to those of its outputs.
  std::vector<RowFacts> follow(const Graph& graph, std::span<const RowFacts> inputs) {
    std::vector<RowFacts> known(graph.values.size());
    const auto facts_of = [&](const std::vector<ValueId>& values) {
      std::vector<RowFacts> facts;
      facts.reserve(values.size());
      for (const ValueId value : values) facts.push_back(value == kAbsent ? RowFacts() : known[value]);
      return facts;
    };
    ensure(inputs.size() == graph.inputs.size(), "a graph is given the wrong number of inputs");
    for (size_t index = 0; index < inputs.size(); ++index) known[graph.inputs[index]] = inputs[index];
    for (const Node& node : graph.nodes) {
      const std::vector<RowFacts> results = follow(graph, node, facts_of(node.inputs));
      for (size_t index = 0; index < node.outputs.size(); ++index) {
        check_shape(node, Ref(graph, node.outputs[index]).shape(), results[index].layout);
        known[node.outputs[index]] = results[index];
      }
    }
    return facts_of(graph.outputs);
  }

 private:
  std::vector<RowFacts> follow(const Graph& graph, const Node& node, const std::vector<RowFacts>& operands) {
    if (const auto* branch = std::get_if<op::If>(&node.op)) return follow(node, *branch, operands);
    if (const auto* loop = std::get_if<op::Loop>(&node.op)) return follow(graph, node, *loop, operands);
    if (const auto* composite = std::get_if<op::Composite>(&node.op)) return follow(*composite->body, operands);
    if (std::ranges::any_of(operands, &RowFacts::is_run_number)) throw RowObstacle{&node, "draws random numbers"};
    const Batched layout = is<op::Require>(node.op) ? Batched() : layout_of(graph, node, operands);
    // The rules of these two say where the batch's size may stand.
    if (!is<op::Slice, op::CheckIndex>(node.op)) refuse_batch_size(node, dims_of(node.op));

    std::vector<IndexFacts> indices;
    indices.reserve(operands.size());
    for (const RowFacts& operand : operands) indices.push_back(operand.index);
    if (is<op::Gather, op::Scatter>(node.op)) indices[1] = {};  // the layout's rule has seen to the positions
    if (node.outputs.size() != 1) {
      if (std::ranges::any_of(indices, &IndexFacts::counts_rows)) throw RowObstacle{&node, kUsesRowNumber};
      return std::vector<RowFacts>(node.outputs.size(), {layout});
    }
    const std::optional<IndexFacts> index = index_facts({graph, node.outputs[0]}, indices, batch_);
    if (const auto* check = std::get_if<op::CheckIndex>(&node.op); check != nullptr && mentions(check->size, batch_)) {
      if (!index || !index->counts_rows()) throw RowObstacle{&node, "indexes across the batch"};
    }
    if (!index) throw RowObstacle{&node, kUsesRowNumber};
    return {{layout, *index}};
  }

  [[nodiscard]] Batched layout_of(const Graph& graph, const Node& node, std::span<const RowFacts> operands) const {
    return std::visit(LayoutRules(graph, node, operands, batch_), node.op);
  }

  std::vector<RowFacts> follow(const Node& node, const op::If& branch, const std::vector<RowFacts>& operands) {
    refuse_batch_size(node, {branch.condition});
    refuse_batch_size(node, branch.sizes);
    std::vector<RowFacts> results = only_layouts(node, follow(*branch.then_branch, operands));
    expect_same_layouts(node, results, only_layouts(node, follow(*branch.else_branch, operands)));
    return results;
  }

  // By induction: the body must give the carried values back as it was given them.
  std::vector<RowFacts> follow(const Graph& graph, const Node& node, const op::Loop& loop,
                               std::vector<RowFacts> operands) {
    const LoopControl& control = loop.control;
    refuse_batch_size(node, {control.most_trips, control.enters, control.continues});
    refuse_batch_size(node, control.sizes);
    refuse_batch_size(node, control.stacked_sizes);
    const std::vector<RowFacts> carried = only_layouts(node, {operands.begin(), operands.begin() + control.carried});
    std::ranges::copy(carried, operands.begin());
    operands.insert(operands.begin(), RowFacts());  // the iteration's number
    std::vector<RowFacts> results = only_layouts(node, follow(*loop.body, operands));
    expect_same_layouts(node, carried, std::span(results).first(control.carried));
    for (size_t index = control.carried; index < results.size(); ++index) {
      Batched& layout = results[index].layout;
      const bool is_stacked =
          Ref(graph, node.outputs[index]).rank() > Ref(*loop.body, loop.body->outputs[index]).rank();
      if (layout && is_stacked) ++layout->axis;
      if (layout && layout->axis == 0) throw RowObstacle{&node, kMixesRows};
    }
    return results;
  }

  // Where values of different branches or iterations meet, what was known of their elements no longer holds.
  static std::vector<RowFacts> only_layouts(const Node& node, std::vector<RowFacts> values) {
    for (RowFacts& value : values) {
      if (value.index.counts_rows() || value.is_run_number) throw RowObstacle{&node, kUsesRowNumber};
      value.index = {};
    }
    return values;
  }

  static void expect_same_layouts(const Node& node, std::span<const RowFacts> a, std::span<const RowFacts> b) {
    if (!std::ranges::equal(a, b, {}, &RowFacts::layout, &RowFacts::layout)) throw RowObstacle{&node, kMixesRows};
  }

  void refuse_batch_size(const Node& node, const std::vector<Dim>& dims) const {
    if (std::ranges::any_of(dims, [&](const Dim& dim) { return mentions(dim, batch_); }))
      throw RowObstacle{&node, kUsesBatchSize};
  }

  void refuse_batch_size(const Node& node, const std::vector<SymbolChoice>& sizes) const {
    for (const SymbolChoice& size : sizes) refuse_batch_size(node, {size.first, size.second});
  }

  void check_shape(const Node& node, Shape shape, const Batched& layout) const {
    if (layout) {
      if (shape.at(layout->axis) != layout->outer * batch_ * layout->inner) throw RowObstacle{&node, kUsesBatchSize};
      shape[layout->axis] = layout->outer;
      shape.push_back(layout->inner);
    }
    refuse_batch_size(node, shape);
  }

  const Dim& batch_;
};

// A row alone must run on the same graph as the batch, so no assumption may tell them apart.
void collect_assumptions(const Graph& graph, const Dim& batch, std::vector<Dim>& assumptions) {
  for (const Node& node : graph.nodes) {
    for (const auto* nested : nested_graphs(node.op)) collect_assumptions(**nested, batch, assumptions);
    const auto* require = std::get_if<op::Require>(&node.op);
    if (require == nullptr || !require->guard.is_assumption()) continue;
    const Dim& condition = require->guard.condition;
    if (condition.depends_on_data()) throw RowObstacle{&node, "has a rank that the data decides"};
    if (mentions(condition, batch)) throw RowObstacle{&node, "changes its meaning with the size of the batch"};
    assumptions.push_back(condition);
  }
}

std::string culprit_text(const Module& module, const Node* node) {
  return node == nullptr || node->origins.empty() ? "the graph" : origin_text(node->origins, module.origins);
}

std::string no_batch_axis_text(const Module& module, const Node* producer, std::string_view output) {
  return formatted("{} gives the output \"{}\", whose first axis is not known to be the batch",
                   culprit_text(module, producer), output);
}

std::string why_no_batch_axis(const Module& module, const Dim& batch, std::span<const std::string> output_names) {
  for (size_t index = 0; index < output_names.size(); ++index) {
    const Ref output(module.graph, module.graph.outputs[index]);
    if (output.rank() > 0 && output.dim(0) == batch) continue;
    return no_batch_axis_text(module, output.node(), output_names[index]);
  }
  return {};
}

}  // namespace

RowProof prove_rows_independent(const Module& module, const Dim& batch, std::span<const std::string> output_names) {
  const Graph& graph = module.graph;
  RowProof proof;
  const auto text_of = [&](const RowObstacle& obstacle) {
    return formatted("{} {}", culprit_text(module, obstacle.node), obstacle.does);
  };
  try {
    collect_assumptions(graph, batch, proof.assumptions);
  } catch (const RowObstacle& obstacle) {
    return {text_of(obstacle), text_of(obstacle)};
  }
  proof.why_no_batch_axis = why_no_batch_axis(module, batch, output_names);
  proof.why_not_independent = proof.why_no_batch_axis;
  std::vector<RowFacts> inputs(graph.inputs.size(), {BatchLayout()});
  if (module.counts_runs) inputs.back() = {.is_run_number = true};
  try {
    const std::vector<RowFacts> outputs = RowTracker(batch).follow(graph, inputs);
    for (size_t index = 0; index < outputs.size(); ++index) {
      const Node* producer = Ref(graph, graph.outputs[index]).node();
      if (outputs[index].index.counts_rows()) throw RowObstacle{producer, kUsesRowNumber};
      // Another axis may be as long as a fixed batch.
      if (proof.why_no_batch_axis.empty() && outputs[index].layout.value_or(BatchLayout()) != BatchLayout()) {
        proof.why_no_batch_axis = proof.why_not_independent = no_batch_axis_text(module, producer, output_names[index]);
      }
    }
  } catch (const RowObstacle& obstacle) {
    proof.why_not_independent = text_of(obstacle);
  }
  return proof;
}

}  // namespace keel::passes
