// Attention with a KV cache: one step of a decoder's layer, from the projections to the updated cache and the mixed
// values. The lengths in use are data, so the sizes of a kernel are only the cache's.
#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <vector>

#include "base/attention_rules.h"
#include "base/cache_rules.h"
#include "base/composite_kind.h"
#include "shape/dim.h"

namespace keel {

// All floats but the sinks, the bias and the scales have one type: F32, F16 or BF16. The numbers of heads, the depth
// and the pairs are constant and positive, kv_heads divides heads, and 2 * pairs <= depth. A cache's row holds `depth`
// floats, or as many codes. The step has `rows` >= capacity rows to work in.
//
// For each sample, with `new` tokens of which `count` are stored, which is its query length or else `new`:
// 1. length = last[sample] + 1 and before = is_prompt ? 0 : length - count. A prompt shorter than `new` is padded on
//    the right. It is the fault kBadLength unless 0 <= count <= new, 0 <= before <= capacity, before + new <= rows and
//    0 <= length <= before + count, or if the bias is narrower than `length` or the beams than `before`.
// 2. With norms, each vector of q and k becomes x / sqrt(mean(x * x) + epsilon) * weights.
// 3. With tables, token i of q and k turns by the row positions[sample, i], or without positions before + i. It is the
//    fault kBadPosition if there is no such row. Pair j is the elements (2j, 2j + 1) if `interleaved`, else
//    (j, j + pairs). (a, b) becomes (a * cos - b * sin, a * sin + b * cos), and the elements after the pairs stay.
// 4. Each present gets the past's rows [0, before), then the `count` new rows in its coding, then what `presents` says.
//    Unless that is NewRows it is tied to its past. Given one address for both, which implies rows == capacity, a
//    kernel writes only the new rows.
// 5. y is operation::Attention of q over those rows, decoded, with the lengths (before, length) and
//    ZeroedQueries::Masked. With beams, each row below `before` comes from the past of the beam that they name, among
//    the samples of the same input. Then all samples have one `before`, and a beam out of range is the fault kBadBeam.
//
// No row of a past from `before` on affects y. After a fault the results are undefined, but nothing has been read or
// written out of bounds, and a kBadLength leaves that sample's part of a shared cache as it was.
class CachedAttention final : public CompositeKind {
 public:
  enum Operand : std::uint8_t {
    kQueries,       // [batch, new, heads, depth]
    kKeys,          // [batch, new, kv_heads, depth]
    kValues,        // the same
    kPastKeys,      // [batch, kv_heads, capacity, row]
    kPastValues,    // the same; if absent, the keys' past and present are twice the batch, and end with the values
    kLast,          // I32 [batch]; the operands after this may be absent
    kCosines,       // [table rows, pairs]
    kSines,         // the same, and present together
    kPositions,     // I64 [batch, new]; only with the tables
    kQueryNorm,     // [depth]
    kKeyNorm,       // the same, and present together
    kSinks,         // F32 [heads]
    kBias,          // F32 [batch, heads, new, width]
    kQueryLengths,  // I32 [batch]
    kKeyScales,     // F32 [kv_heads, depth], if the keys are coded
    kValueScales,   // likewise
    kBeams,         // I32 [inputs, beams, width], where inputs * beams = batch
    kOperands,
  };
  enum Result : std::uint8_t {
    kMixed,          // y[batch, new, heads, depth]
    kPresentKeys,    // [batch, kv_heads, rows, row]
    kPresentValues,  // the same, unless it has no past of its own
  };
  enum Fault : std::uint8_t { kBadLength, kBadPosition, kBadBeam };
  enum class Presents : std::uint8_t {
    ZeroTail,
    PastTail,  // rows == capacity
    NewRows,   // they are only the `new` rows, for a CacheEviction, and rows == capacity + new
  };

  [[nodiscard]] std::string name() const override;
  // As names show it: " +int8".
  [[nodiscard]] std::string coding_text() const;
  // The text of each Fault.
  [[nodiscard]] std::vector<std::string> faults() const;

  float scale = 1;
  float softcap = 0;
  KeyWindow window;
  Dim is_prompt;  // a condition
  bool interleaved = false;
  float query_epsilon = 0;
  float key_epsilon = 0;
  std::array<CacheCoding, 2> codings{};  // of the keys and the values
  Presents presents = Presents::ZeroTail;
  std::string length_name;  // the input of the ONNX node that kLast comes from
};

// Moves window-sized caches on by a step. Each has three operands and one result, and all have the same types; see
// kMostEvictedCaches. With a sample's (before, count, dropped), the result is the past's rows [0, before) and then
// `count` new rows, without the first `dropped` of all those, and then zeros. Given one address for a past and its
// result, a kernel leaves the rows that do not move, and the tail.
//
// Dropping rows in place cannot be repeated, so this is apart from the attention, and waits for all that may fail.
class CacheEviction final : public CompositeKind {
 public:
  enum Operand : std::uint8_t {
    kPast,     // [batch, kv_heads, capacity, row]
    kNewRows,  // [batch, kv_heads, new, row]
    kMoves,    // I32 [batch, 3]; see CacheMove
    kOperandsOfCache,
  };

  [[nodiscard]] std::string name() const override { return "cache_eviction"; }
};

}  // namespace keel
