#include "onnx/rank_guesser.h"

#include <algorithm>

namespace keel::onnx {

void assume_of_run(Builder& builder, const Dim& condition) {
  if (!builder.assume(condition)) builder.append(op::Require{{condition, {}, {}}}, {}, {});
}

std::optional<bool> RankGuesser::holds(Builder& builder, const Dim& condition, bool usually) {
  const size_t index = std::ranges::find(conditions_, condition) - conditions_.begin();
  if (index == kMostGuesses) return std::nullopt;
  ++uses_;
  if (index == conditions_.size()) conditions_.push_back(condition);
  if (index == is_unusual_.size()) is_unusual_.push_back(false);
  const bool result = usually != is_unusual_[index];
  assume_of_run(builder, result ? condition : 1 - condition);
  return result;
}

bool RankGuesser::try_another() {
  conditions_.clear();
  while (!is_unusual_.empty() && is_unusual_.back()) is_unusual_.pop_back();
  if (is_unusual_.empty()) return false;
  is_unusual_.back() = true;
  return true;
}

}  // namespace keel::onnx
