#include "onnx/rank_guesser.h"

#include <algorithm>

namespace keel::onnx {

std::optional<RankGuesses> guesses_after(const Guard& refuted) {
  if (refuted.shapes.empty()) return std::nullopt;
  RankGuesses guesses;
  for (const Dim& unusual : refuted.shapes[0]) guesses.push_back(unusual != 0);
  return guesses;
}

bool RankGuesser::holds(Builder& builder, const Dim& condition, bool usually) {
  if (condition.is_constant()) return condition != 0;
  constexpr size_t kMostGuesses = 1024;
  const size_t index = std::ranges::find(conditions_, condition) - conditions_.begin();
  if (index == kMostGuesses) fail(ErrorCode::Unsupported, "more than {} sizes decide ranks", kMostGuesses);
  if (index == conditions_.size()) conditions_.push_back(condition);
  if (index == guesses_.size()) guesses_.push_back(false);

  const bool result = usually != guesses_[index];
  const Dim assumed = result ? condition : 1 - condition;
  if (builder.assume(assumed)) return result;
  Shape next;
  for (size_t i = 0; i <= index; ++i) next.emplace_back(guesses_[i] != (i == index) ? 1 : 0);
  builder.append(op::Require{{assumed, {}, {next}}}, {}, {});
  return result;
}

bool RankGuesser::try_another() {
  conditions_.clear();
  while (guesses_.size() > known_ && guesses_.back()) guesses_.pop_back();
  if (guesses_.size() == known_) return false;
  guesses_.back() = true;
  return true;
}

}  // namespace keel::onnx
