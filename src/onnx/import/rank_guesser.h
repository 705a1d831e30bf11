// A plan has fixed ranks, but Squeeze without axes, and the If that PyTorch writes for squeeze(), let a size decide
// one. So that such a model still has one plan for its usual inputs, the importer guesses, and leaves an assumption.
#pragma once

#include <optional>
#include <utility>
#include <vector>

#include "ir/builder.h"

namespace keel::onnx {

// Unlike Builder::assume, it also takes a condition that data decides. If that fails, the model runs in pieces.
void assume_of_run(Builder& builder, const Dim& condition, std::optional<size_t> guess = std::nullopt);

// For each guess in the order of import, whether it is the unusual one. Those past the end are usual.
using RankGuesses = std::vector<bool>;

// The number of the guess that an assumption stands for, if data decides it.
std::optional<size_t> guess_behind(const Guard& assumption);

class RankGuesser {
 public:
  explicit RankGuesser(RankGuesses guesses = {}) : is_unusual_(std::move(guesses)) {}

  // Whether to compile for the case that the condition holds. Nothing once there have been too many guesses.
  std::optional<bool> holds(Builder& builder, const Dim& condition, bool usually);
  // How often holds() has been called.
  [[nodiscard]] int64_t uses() const { return uses_; }
  // After an import that failed, perhaps for a guess: changes the latest one that is still open, if there is any.
  bool try_another();
  void try_all_unusual() { is_unusual_.assign(kMostGuesses, true); }

 private:
  static constexpr size_t kMostGuesses = 1024;

  RankGuesses is_unusual_;
  std::vector<Dim> conditions_;  // met in this import
  int64_t uses_ = 0;
};

}  // namespace keel::onnx
