#include "backends/cuda/loops/arguments.h"

#include <algorithm>
#include <bit>

#include "backends/cuda/kernels/product/params.h"

namespace keel::cuda {

uint64_t Arguments::derive(Use use, int64_t size) {
  if (use == Use::Itself) return static_cast<uint64_t>(size);
  const product::Divisor divisor = product::make_divisor(std::clamp<int64_t>(size, 1, int64_t{1} << 31));
  return use == Use::Shift ? divisor.shift : divisor.multiplier;
}

void Arguments::set_sizes(std::span<uint64_t> slots, SymbolValues symbols) const {
  for (size_t slot = first_size_slot(); const auto& [use, dim] : sizes_)
    slots[slot++] = derive(use, dim.evaluate(symbols));
}

Operand Arguments::read(PtxWriter& ptx, DType type, size_t slot) {
  return ptx.compute(type, "ld.param", {formatted("[arguments+{}]", 8 * slot)});
}

Operand Arguments::operand(PtxWriter& ptx, DType type, Use use, const Dim& dim) {
  if (dim.is_constant()) return formatted("{}", derive(use, dim.value()));
  const auto index = static_cast<size_t>(std::ranges::find(sizes_, std::pair(use, dim)) - sizes_.begin());
  if (index == sizes_.size()) sizes_.emplace_back(use, dim);
  return read(ptx, type, first_size_slot() + index);
}

Value Arguments::size(PtxWriter& ptx, DType type, const Dim& dim) {
  if (dim.is_constant()) return Value::of(dim.value());
  int64_t alignment = kVectorBytes;
  while (!dim.divisible_by(alignment)) alignment /= 2;
  return {.base = operand(ptx, type, Use::Itself, dim), .alignment = alignment};
}

std::pair<Operand, Operand> Arguments::divide(PtxWriter& ptx, const Operand& dividend, const Dim& divisor) {
  constexpr DType kType = DType::U32;
  Operand scaled = dividend;
  if (!divisor.is_constant() || !std::has_single_bit(static_cast<uint64_t>(divisor.value()))) {
    const Operand high = ptx.compute(kType, "mul.hi", {dividend, operand(ptx, kType, Use::Multiplier, divisor)});
    scaled = ptx.compute(kType, "add", {high, dividend});
  }
  const Operand quotient = ptx.compute(kType, "shr", {scaled, operand(ptx, kType, Use::Shift, divisor)});
  const Operand whole = ptx.compute(kType, "mul.lo", {quotient, operand(ptx, kType, Use::Itself, divisor)});
  return {quotient, ptx.compute(kType, "sub", {dividend, whole})};
}

}  // namespace keel::cuda
