// A plan takes and gives only tensors of numbers, so each other input or output of a model is replaced by its parts:
// those that Container lists; for an input sequence whose rank is not declared, a scalar with that rank; and for an
// optional, its presence (see Item). The first part keeps the name.
#pragma once

#include <span>
#include <vector>

#include "frontend/declaration.h"

namespace keel {

// In place of the rank of a sequence's tensors.
constexpr int64_t kMixedRanks = -1;
constexpr int64_t kNoTensors = -2;

bool is_plain(const Declaration& value);
// Whether an input sequence has the part with the rank.
bool is_given_rank(const Declaration& input);

void split_into_parts(std::vector<Declaration>& values, bool are_inputs);

// A declared value, and where its parts lie in a graph's inputs or outputs.
struct Whole {
  const Declaration* declared = nullptr;
  size_t first_part = 0;
  size_t part_count = 0;
};

std::vector<Whole> wholes_of(std::span<const Declaration> parts);

}  // namespace keel
