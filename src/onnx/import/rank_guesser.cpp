#include "onnx/import/rank_guesser.h"

#include <algorithm>

namespace keel::onnx {

void assume_of_run(Builder& builder, const Dim& condition, std::optional<size_t> guess) {
  if (builder.assume(condition)) return;
  // An assumption has no message, so its shapes are free to hold the number.
  std::vector<Shape> number;
  if (guess) number.push_back({Dim(static_cast<int64_t>(*guess))});
  builder.append(op::Require{{condition, {}, std::move(number)}}, {}, {});
}

std::optional<size_t> guess_behind(const Guard& assumption) {
  if (assumption.shapes.empty()) return std::nullopt;
  return static_cast<size_t>(assumption.shapes[0][0].value());
}

std::optional<bool> RankGuesser::holds(Builder& builder, const Dim& condition, bool usually) {
  const size_t index = std::ranges::find(conditions_, condition) - conditions_.begin();
  if (index == kMostGuesses) return std::nullopt;
  ++uses_;
  if (index == conditions_.size()) conditions_.push_back(condition);
  if (index == is_unusual_.size()) is_unusual_.push_back(false);
  const bool result = usually != is_unusual_[index];
  assume_of_run(builder, result ? condition : 1 - condition, index);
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
