#include "reference/folding_limit.h"

#include <algorithm>

#include "base/checked.h"
#include "os/memory.h"

namespace keel::reference {
namespace {

constexpr int64_t kAlwaysAllowed = int64_t{1} << 30;
// Two-bit weights pass through 64-bit integers as they are unpacked, and may be padded.
constexpr int64_t kMostGrowth = 64;

}  // namespace

int64_t constant_bytes(Ref value) { return checked_mul(value.size().value(), size_of(value.dtype())); }

void check_folded_bytes(int64_t computed, int64_t stored) {
  if ((computed - kAlwaysAllowed) / kMostGrowth <= stored) return;
  fail(ErrorCode::Unsupported,
       "the model computes {} of constants from {} of weights; the limit is {} plus {} times the weights",
       os::size_text(computed), os::size_text(stored), os::size_text(kAlwaysAllowed), kMostGrowth);
}

void check_folded_bytes(const Graph& graph, const std::vector<const Node*>& steps) {
  int64_t largest = 0;
  int64_t stored = 0;
  for (const Node* step : steps) {
    const int64_t bytes = constant_bytes({graph, step->outputs[0]});
    largest = std::max(largest, bytes);
    if (is<op::Constant>(step->op)) stored += bytes;
  }
  check_folded_bytes(largest, stored);
}

}  // namespace keel::reference
