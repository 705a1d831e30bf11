#include "tuning/related_steps.h"

#include <algorithm>
#include <bit>
#include <numeric>
#include <string>

#include "base/hash.h"
#include "plan/operations.h"

namespace keel::tuning {
namespace {

// Only the last so many options are left out in every combination.
constexpr size_t kMostOptionsVaried = 8;

// A step's text, cut before and after its options. Each option keeps the space before it.
struct StepText {
  explicit StepText(std::string_view text) {
    while (!text.empty()) {
      const std::string_view word = text.substr(0, text.find(' ', 1));
      text.remove_prefix(word.size());
      // A plus sign alone is part of a size.
      if (word.starts_with(" +") && word.size() > 2) {
        options.push_back(word);
      } else {
        (options.empty() ? head : tail) += word;
      }
    }
  }

  [[nodiscard]] uint64_t hash_with(const std::string& others) const { return hash_of(head + others + tail); }

  std::string head, tail;
  std::vector<std::string_view> options;
};

// "+bias" is among them, which is also how attention shows a dense mask.
std::vector<std::string> plain_epilogues() {
  std::vector<std::string> texts;
  for (int kind = 0; kind <= static_cast<int>(ActivationKind::Tanh); ++kind) {
    for (unsigned parts = 0; parts < 8; ++parts) {
      texts.push_back(to_string(operation::Epilogue{.scale = (parts & 4U) != 0 ? 2.0F : 1.0F,
                                                    .has_bias = (parts & 1U) != 0,
                                                    .has_residual = (parts & 2U) != 0,
                                                    .activation = {static_cast<ActivationKind>(kind)}}));
    }
  }
  return texts;
}

}  // namespace

std::vector<uint64_t> hashes_of_relatives(std::string_view text) {
  const StepText step(text);
  // Bit i drops the i-th option from the end. Of equally many, the later ones go first, being the rarer.
  std::vector<unsigned> drops((size_t{1} << std::min(step.options.size(), kMostOptionsVaried)) - 1);
  std::iota(drops.begin(), drops.end(), 1U);
  std::ranges::stable_sort(drops, {}, [](unsigned dropped) { return std::popcount(dropped); });
  std::vector<uint64_t> hashes;
  for (const unsigned dropped : drops) {
    std::string kept;
    for (size_t after = step.options.size(); const std::string_view option : step.options) {
      --after;
      if (after >= kMostOptionsVaried || ((dropped >> after) & 1U) == 0) kept += option;
    }
    hashes.push_back(step.hash_with(kept));
  }
  for (const std::string& epilogue : plain_epilogues()) hashes.push_back(step.hash_with(epilogue));
  return hashes;
}

}  // namespace keel::tuning
