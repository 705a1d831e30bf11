#include "compiler/passes/integer_products.h"

#include <algorithm>

#include "compiler/passes/match.h"
#include "ir/build.h"

namespace keel::passes {
namespace {

// Float32 holds every integer up to here, so sums that stay below it are exact in any order.
constexpr int64_t kExactSum = int64_t{1} << 24;
// And tf32 every operand up to here.
constexpr int64_t kExactOperand = 511;
// Keeps each part's operands aligned.
constexpr int64_t kDepthMultiple = 16;

// Of an 8-bit value that was widened, moved and perhaps had a zero point subtracted.
std::optional<Range> range_of(Ref value, int subtractions = 1) {
  value = behind_views(value);
  if (value.as<op::Cast>() != nullptr && value.input(0).dtype() == DType::U8) return Range{0, 255};
  if (value.as<op::Cast>() != nullptr && value.input(0).dtype() == DType::I8) return Range{-128, 127};
  if (const auto* constant = value.as<op::Constant>(); constant != nullptr && constant->tensor.size() > 0) {
    const auto [least, greatest] = std::ranges::minmax(constant->tensor.integers());
    return Range{least, greatest};
  }
  if (value.as<op::Pad>() != nullptr && value.input(1).scalar() == 0.0) return range_of(value.input(0), subtractions);
  if (!value.is_map(MapOp::Sub) || subtractions == 0) return std::nullopt;
  const std::optional<Range> a = range_of(value.input(0), 0);
  const std::optional<Range> b = range_of(value.input(1), 0);
  return a && b ? std::optional(Range{a->low - b->high, a->high - b->low}) : std::nullopt;
}

int64_t magnitude_of(Ref value) {
  const Range range = range_of(value).value_or(Range{0, kExactSum});
  return std::max({-range.low, range.high, int64_t{1}});
}

}  // namespace

Value product_in_float32(Value a, Value b) {
  if (a.dtype() != DType::I32 || !a.dim(-1).is_constant()) return {};
  const int64_t left = magnitude_of(a);
  const int64_t right = magnitude_of(b);
  if (left > kExactOperand || right > kExactOperand) return {};
  const int64_t depth = a.dim(-1).value();
  const int64_t most = kExactSum / (left * right) / kDepthMultiple * kDepthMultiple;
  Value sum;
  for (int64_t start = 0; start < depth; start += most) {
    const auto part = [&](Value x) {
      return slice(cast(x, DType::F32), x.rank() - 1, start, std::min(most, depth - start));
    };
    const Value partial = cast(dot(part(a), part(b)), DType::I32);
    sum = sum ? sum + partial : partial;
  }
  return sum;
}

}  // namespace keel::passes
