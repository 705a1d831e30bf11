// Attention with a KV cache, as GroupQueryAttention has it: one step of a decoder's layer, from the projections to the
// updated cache and the mixed values. The lengths in use are data, so the sizes of a kernel are only the cache's.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "base/attention_rules.h"
#include "base/composite_kind.h"
#include "shape/dim.h"

namespace keel {

// All floats but the sinks and the bias have one type: F32, F16 or BF16. The numbers of heads, the depth and the pairs
// are constant and positive, kv_heads divides heads, and 2 * pairs <= depth. The presents have `rows` >= capacity rows.
//
// For each sample, with `new` tokens:
// 1. length = last[sample] + 1 and before = is_prompt ? 0 : length - new. A prompt shorter than `new` is padded on the
//    right. It is the fault kBadLength unless 0 <= before <= capacity, before + new <= rows and
//    0 <= length <= before + new.
// 2. With norms, each vector of q and k becomes x / sqrt(mean(x * x) + epsilon) * weights.
// 3. With tables, token i of q and k turns by the row positions[sample, i], or without positions before + i. It is the
//    fault kBadPosition if there is no such row. Pair j is the elements (2j, 2j + 1) if `interleaved`, else
//    (j, j + pairs). (a, b) becomes (a * cos - b * sin, a * sin + b * cos), and the elements after the pairs stay.
// 4. Each present gets the past's rows [0, before), then the `new` rows, padding included, then zeros. It is tied to
//    its past. Given one address for both, which implies rows == capacity, a kernel writes only the new rows.
// 5. y is operation::Attention of q over the presents, with the lengths (before, length) and ZeroedQueries::Masked.
//
// No row of a past from `before` on affects a result. After a fault the results are undefined, but nothing has been
// read or written out of bounds, and a kBadLength leaves that sample's part of a shared cache as it was.
class CachedAttention final : public CompositeKind {
 public:
  enum Operand : std::uint8_t {
    kQueries,     // [batch, new, heads, depth]
    kKeys,        // [batch, new, kv_heads, depth]
    kValues,      // the same
    kPastKeys,    // [batch, kv_heads, capacity, depth]
    kPastValues,  // the same
    kLast,        // I32 [batch]; the operands after this may be absent
    kCosines,     // [table rows, pairs]
    kSines,       // the same, and present together
    kPositions,   // I64 [batch, new]; only with the tables
    kQueryNorm,   // [depth]
    kKeyNorm,     // the same, and present together
    kSinks,       // F32 [heads]
    kBias,        // F32 [batch, heads, new, rows]
    kOperands,
  };
  enum Result : std::uint8_t {
    kMixed,          // y[batch, new, heads, depth]
    kPresentKeys,    // [batch, kv_heads, rows, depth]
    kPresentValues,  // the same
  };
  enum Fault : std::uint8_t { kBadLength, kBadPosition };

  [[nodiscard]] std::string name() const override;
  // The text of each Fault.
  [[nodiscard]] static std::vector<std::string> faults();

  float scale = 1;
  float softcap = 0;
  KeyWindow window;
  Dim is_prompt;  // a condition
  bool interleaved = false;
  float query_epsilon = 0;
  float key_epsilon = 0;
};

}  // namespace keel
