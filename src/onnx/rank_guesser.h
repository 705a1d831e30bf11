// A plan has fixed ranks, but Squeeze without axes, and the If that PyTorch writes for squeeze(), let a size decide
// one. The importer guesses, and leaves an assumption. Where data decides, that assumption also carries the guesses for
// the plan that has to follow if it fails.
#pragma once

#include <optional>
#include <vector>

#include "ir/builder.h"

namespace keel::onnx {

// For each guess in the order of import, whether it is the unusual one. Those past the end are usual.
using RankGuesses = std::vector<bool>;

// Nothing unless the assumption is such a guess.
std::optional<RankGuesses> guesses_after(const Guard& refuted);

class RankGuesser {
 public:
  // The given guesses are known to be right.
  explicit RankGuesser(RankGuesses known) : known_(known.size()), guesses_(std::move(known)) {}

  // Whether to compile for the case that the condition holds.
  bool holds(Builder& builder, const Dim& condition, bool usually);
  // After an import that failed, perhaps for a guess: changes the latest one that is still open, if there is any.
  bool try_another();

 private:
  size_t known_;
  RankGuesses guesses_;
  std::vector<Dim> conditions_;  // met in this import
};

}  // namespace keel::onnx
