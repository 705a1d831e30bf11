// Einsum, as a chain of batched matmuls.
#include <algorithm>
#include <array>
#include <functional>
#include <string>

#include "base/ascii.h"
#include "onnx/import/registry.h"

namespace keel::onnx {
namespace {

// A value with a label for each axis. The axes of an ellipsis have the labels 1, 2, ..., counted from the last.
struct Labelled {
  Value value;
  std::string labels;

  [[nodiscard]] bool has(char label) const { return labels.find(label) != std::string::npos; }
  [[nodiscard]] std::vector<int> axes(std::string_view wanted) const {
    std::vector<int> found;
    for (const char label : wanted) found.push_back(static_cast<int>(labels.find(label)));
    return found;
  }
  [[nodiscard]] Shape sizes(std::string_view wanted) const { return permuted(value.shape(), axes(wanted)); }
};

constexpr int kMostEllipsisAxes = 32;

std::string with_ellipsis(std::string term, int axes) {
  const size_t place = term.find("...");
  if (place != std::string::npos) term.erase(place, 3);
  if (axes < 0 || axes > kMostEllipsisAxes || !std::ranges::all_of(term, is_ascii_letter)) {
    fail(ErrorCode::InvalidModel, "the term \"{}\" of its equation does not fit its input", term);
  }
  for (int axis = 1; axis <= axes && place != std::string::npos; ++axis) term.insert(place, 1, static_cast<char>(axis));
  return term;
}

template <class Predicate>
std::string those_of(std::string labels, const Predicate& keeps) {
  std::erase_if(labels, [&](char label) { return !keeps(label); });
  return labels;
}

Labelled diagonals(Labelled x) {
  for (size_t later = x.labels.size(); later-- > 0;) {
    const size_t first = x.labels.find(x.labels[later]);
    if (first == later) continue;
    const auto axis = static_cast<int>(first);
    const Value pair = move_axis(x.value, static_cast<int>(later), axis + 1);
    const Dim size = pair.dim(axis);
    x.value.builder().require(is_equal(size, pair.dim(axis + 1)), "a repeated label has the sizes {} and {}",
                              {{size}, {pair.dim(axis + 1)}});
    x.value = slice(reshape(pair, spliced(pair.shape(), axis, axis + 2, {size * size})), axis, 0, size, size + 1);
    x.labels.erase(later, 1);
  }
  return x;
}

Labelled summed_to(const Labelled& x, const std::string& needed) {
  const auto is_needed = [&](char label) { return needed.find(label) != std::string::npos; };
  const std::string kept = those_of(x.labels, is_needed);
  return {reshape(reduce(ReduceOp::Sum, x.value, x.axes(those_of(x.labels, std::not_fn(is_needed)))), x.sizes(kept)),
          kept};
}

Labelled contracted(Labelled a, Labelled b, const std::string& needed) {
  a = summed_to(a, needed + b.labels);
  b = summed_to(b, needed + a.labels);
  const std::string batch =
      those_of(a.labels, [&](char label) { return b.has(label) && needed.find(label) != std::string::npos; });
  const std::string inner = those_of(a.labels, [&](char label) { return needed.find(label) == std::string::npos; });
  const std::string rows = those_of(a.labels, [&](char label) { return !b.has(label); });
  const std::string columns = those_of(b.labels, [&](char label) { return !a.has(label); });
  const Shape depth = broadcast_shapes(a.value.builder(), a.sizes(inner), b.sizes(inner));
  const auto matrices = [&](const Labelled& x, const std::string& own) {
    const Value ordered =
        broadcast(transpose(x.value, x.axes(batch + own + inner)), spliced(depth, 0, 0, x.sizes(batch + own)));
    return reshape(ordered, spliced({product(x.sizes(own)), product(depth)}, 0, 0, x.sizes(batch)));
  };
  const Value y = dot(matrices(a, rows), matrices(b, columns));
  return {reshape(y, spliced(y.shape(), y.rank() - 2, y.rank(), spliced(b.sizes(columns), 0, 0, a.sizes(rows)))),
          batch + rows + columns};
}

Values einsum(NodeContext& node) {
  const std::string equation =
      those_of(std::string(node.required<std::string_view>("equation")), [](char c) { return c != ' '; });
  const size_t arrow = equation.find("->");
  std::string_view terms = std::string_view(equation).substr(0, arrow);
  if (std::ranges::count(terms, ',') + 1 != std::ssize(node.inputs()))
    fail(ErrorCode::InvalidModel, "its equation and its inputs differ in number");
  std::vector<Labelled> operands;
  std::string all;
  int ellipsis_axes = 0;
  for (const Value& x : node.inputs()) {
    const std::string term(terms.substr(0, terms.find(',')));
    terms.remove_prefix(std::min(term.size() + 1, terms.size()));
    const int hidden = x.rank() - static_cast<int>(with_ellipsis(term, 0).size());
    const std::string labels = with_ellipsis(term, hidden);
    if (std::ssize(labels) != x.rank())
      fail(ErrorCode::InvalidModel, "the term \"{}\" does not fit an input with {} axes", term, x.rank());
    ellipsis_axes = std::max(ellipsis_axes, hidden);
    all += labels;
    operands.push_back(diagonals({x, labels}));
  }
  std::string once =
      those_of(all, [&](char label) { return label > kMostEllipsisAxes && std::ranges::count(all, label) == 1; });
  std::ranges::sort(once);
  const std::string output =
      with_ellipsis(arrow == std::string::npos ? "..." + once : equation.substr(arrow + 2), ellipsis_axes);

  Labelled result = operands[0];
  for (size_t next = 1; next < operands.size(); ++next) {
    std::string needed = output;
    for (size_t later = next + 1; later < operands.size(); ++later) needed += operands[later].labels;
    result = contracted(result, operands[next], needed);
  }
  result = summed_to(result, output);
  if (!std::ranges::is_permutation(result.labels, output))
    fail(ErrorCode::InvalidModel, "its output has a label twice, or one that no input has");
  return {transpose(result.value, result.axes(output))};
}

}  // namespace

Operators einsum_operators() {
  static constexpr auto kRows = std::to_array<Operator>({
      {"Einsum", einsum},
  });
  return kRows;
}

}  // namespace keel::onnx
