#include "compiler/passes/precisions.h"

#include "base/text.h"

namespace keel::passes {
namespace {

// ONNX Runtime computes these in float32 even where its matmuls use tf32, which would change nearly tied labels.
bool is_classical_model(const Origin& origin) {
  return origin.op_type == "LinearClassifier" || origin.op_type == "LinearRegressor" ||
         origin.op_type == "SVMClassifier" || origin.op_type == "SVMRegressor";
}

}  // namespace

Precisions::Precisions(Precision general, std::span<const NodePrecision> overrides, const std::vector<Origin>& origins)
    : general_(general), asked_(overrides.empty() ? 0 : origins.size()) {
  for (size_t index = 0; general == Precision::Tf32 && index < origins.size(); ++index) {
    if (!is_classical_model(origins[index])) continue;
    asked_.resize(origins.size());
    asked_[index] = Precision::Fp32;
  }
  for (const auto& [pattern, precision] : overrides) {
    std::vector<bool> covered(origins.size());
    bool matched = false;
    for (size_t index = 0; index < origins.size(); ++index) {
      const Origin& origin = origins[index];
      covered[index] = matches_pattern(origin.name, pattern) || (origin.enclosing >= 0 && covered[origin.enclosing]);
      if (!covered[index]) continue;
      asked_[index] = precision;
      matched = true;
    }
    if (!matched) unmatched_.push_back(pattern);
  }
}

std::optional<Precision> Precisions::asked_for(const Origins& origins) const {
  std::optional<Precision> best;
  if (asked_.empty()) return best;
  // The enumerators go from the most digits to the fewest.
  for (const int origin : origins) {
    if (asked_[origin] && (!best || *asked_[origin] < *best)) best = asked_[origin];
  }
  // Any node between the ends of a shortened list may have been on it, so one that asks for more digits gets them.
  if (origins.size() < 2 * kOriginsAtEachEnd) return best;
  for (int origin = origins[kOriginsAtEachEnd - 1]; origin < origins[kOriginsAtEachEnd]; ++origin) {
    if (asked_[origin] && *asked_[origin] < best.value_or(general_)) best = asked_[origin];
  }
  return best;
}

}  // namespace keel::passes
