#include "backends/cuda/loops/value.h"

#include <algorithm>
#include <bit>
#include <utility>

#include "backends/cuda/loops/scalar_code.h"

namespace keel::cuda {
namespace {

uint64_t wrapping(int64_t number) { return static_cast<uint64_t>(number); }

}  // namespace

int64_t alignment_of(int64_t number) { return int64_t{1} << std::countr_zero(wrapping(number | kVectorBytes)); }

Operand immediate(DType type, int64_t number) {
  return formatted("{}", size_of(type) == 8 ? number : static_cast<int32_t>(number));
}

Operand in_register(PtxWriter& ptx, DType type, const Value& value) {
  if (value.base.empty()) return write_literal(ptx, type, wrapping(value.constant));
  return value.constant == 0 ? value.base : ptx.compute(type, "add", {value.base, immediate(type, value.constant)});
}

Value multiply_add(PtxWriter& ptx, DType type, const Value& a, const Value& b, Value sum) {
  const auto add_product = [&](const Operand& x, const Operand& y, int64_t alignment) {
    if (x.empty() || y.empty() || y == "0") return;
    if (y == "1") {
      sum.base = sum.base.empty() ? x : ptx.compute(type, "add", {x, sum.base});
    } else {
      sum.base = ptx.compute(type, "mad.lo", {x, y, sum.base.empty() ? "0" : sum.base});
    }
    sum.alignment = std::min(sum.alignment, alignment);
  };
  add_product(a.base, b.base, a.alignment * b.alignment);
  add_product(a.base, immediate(type, b.constant), a.alignment * alignment_of(b.constant));
  add_product(b.base, immediate(type, a.constant), b.alignment * alignment_of(a.constant));
  sum.constant = static_cast<int64_t>(wrapping(sum.constant) + (wrapping(a.constant) * wrapping(b.constant)));
  return sum;
}

void align_comparison(MapOp op, Value& a, Value& b) {
  const int64_t step = std::min(a.alignment, b.alignment);
  if (step == 1 || (a.base.empty() && b.base.empty())) return;
  // The bases differ by a multiple of `step`, so the constants' difference may be rounded to one as well.
  const uint64_t difference = wrapping(a.constant) - wrapping(b.constant);
  const uint64_t mask = wrapping(step - 1);
  const auto shift =
      op == MapOp::Less ? -static_cast<int64_t>(difference & mask) : static_cast<int64_t>(-difference & mask);
  if (a.base.empty()) {
    b.constant -= shift;
    return;
  }
  a.constant += shift;
  if (!b.base.empty()) a.constant -= std::exchange(b.constant, 0);
}

}  // namespace keel::cuda
