// What is known of an integer tensor that may index the batch, for the proof in row_independence.h.
//
// Exporters and lowerings address a flattened tensor as row * stride + position. Such an index differs from the one
// that its row would have alone, yet it still selects from that row, provided that the position stays below the stride.
#pragma once

#include <optional>
#include <span>

#include "ir/graph.h"

namespace keel::passes {

// An element of row r is r * per_row plus the value that it has when the row runs alone. That value is within `bounds`.
// Both hold modulo the width of the type.
struct IndexFacts {
  struct Bounds {
    Dim low, high;
  };

  [[nodiscard]] bool counts_rows() const { return per_row != 0; }
  // Whether each element is a position in its own row, of a tensor whose rows of `size` elements follow each other.
  [[nodiscard]] bool stays_in_row(const Dim& size) const;

  Dim per_row;
  std::optional<Bounds> bounds;
};

// Of a node's one result, where `batch` is the number of rows. Nothing if the result depends on the number of its row
// in any other way.
std::optional<IndexFacts> index_facts(Ref result, std::span<const IndexFacts> operands, const Dim& batch);

}  // namespace keel::passes
