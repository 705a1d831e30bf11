// Unique, by sorting.
#include <array>

#include "onnx/import/registry.h"
#include "onnx/operators/control/nested.h"
#include "onnx/operators/tensor/sort_and_search.h"
#include "onnx/operators/text/text_values.h"

namespace keel::onnx {
namespace {

// Stable sorts by each column, the last one first.
Value row_order(NodeContext& node, Value rows) {
  const auto refine = [&](Scope& scope, Value iteration, const Values& order) {
    const Value column = take(scope.capture(rows), 1, scope.builder().size(rows.dim(1) - 1) - iteration);
    return Values{take(order[0], 0, sort_order(take(column, 0, order[0])))};
  };
  return repeat(node, rows.dim(1), {node.builder().iota(rows.dim(0))}, refine)[0];
}

// The values, their first positions, the value at each position, and their counts.
Items distinct_values(NodeContext& node, bool is_sorted) {
  Builder& builder = node.builder();
  const bool is_text = node.item(0).form.is_text;
  const std::optional<int64_t> given = node.find<int64_t>("axis");
  const Value x = given ? node.item(0).tensor() : flat(node.item(0).tensor());
  const int axis = to_axis(given.value_or(0), x.rank());
  const Dim count = x.dim(axis);
  const Value keys = move_axis(is_text && is_sorted ? alphabetical_ranks(node, x) : x, axis, 0);
  const Value rows = reshape(keys, {count, product(subshape(keys.shape(), 1, keys.rank()))});

  const Value order = row_order(node, rows);
  const Value sorted = take(rows, 0, order);
  const Value repeats = flat(reduce(ReduceOp::Min, equal(sorted, pad_zeros(sorted, 0, 1, count)), {1}));
  const Value is_first = either(map(MapOp::Not, {repeats}), equal(builder.iota(count), 0.0));
  const Value starts = true_positions(node, is_first);
  Value firsts = take(order, 0, starts);
  Value counts = pad(starts, 0, -1, starts.dim(0), builder.size(count)) - starts;
  Value groups = running_sums(cast(is_first, DType::I64)) - 1.0;
  if (!is_sorted) {
    const Value by_appearance = sort_order(firsts);
    firsts = take(firsts, 0, by_appearance);
    counts = take(counts, 0, by_appearance);
    groups = take(sort_order(by_appearance), 0, groups);
  }
  return {Item(take(x, axis, firsts), is_text), firsts, scattered(count, order, groups), counts};
}

Items unique(NodeContext& node) { return distinct_values(node, node.flag("sorted", true)); }

Items contrib_unique(NodeContext& node) {
  const Items found = distinct_values(node, false);
  return {found[0], found[2], found[3]};
}

}  // namespace

Operators unique_operators() {
  static constexpr auto kRows = std::to_array<Operator>({
      {"Unique", unique},
      {"com.microsoft.Unique", contrib_unique},
  });
  return kRows;
}

}  // namespace keel::onnx
