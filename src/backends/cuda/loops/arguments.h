// A generated kernel's one parameter, an array of 64-bit slots: the operands' addresses, the slots of FixedSlot, then
// whatever the code needs to know about symbolic sizes.
#pragma once

#include <cstdint>
#include <span>
#include <utility>
#include <vector>

#include "backends/cuda/loops/value.h"
#include "shape/dim.h"

namespace keel::cuda {

enum class FixedSlot : std::uint8_t {
  Fault,
  Workspace,
  PartsToMerge,  // not 0 in the launch that combines the partial results of a reduction
};

class Arguments {
 public:
  explicit Arguments(size_t operands) : operands_(operands) {}

  [[nodiscard]] size_t slot(FixedSlot which) const { return operands_ + static_cast<size_t>(which); }
  [[nodiscard]] size_t slot_count() const { return first_size_slot() + sizes_.size(); }
  // Fills in those of sizes, among all the slots.
  void set_sizes(std::span<uint64_t> slots, SymbolValues symbols) const;

  static Operand read(PtxWriter& ptx, DType type, size_t slot);
  // Constants need no slot.
  Value size(PtxWriter& ptx, DType type, const Dim& dim);
  // The quotient and remainder of a register in [0, 2^31).
  std::pair<Operand, Operand> divide(PtxWriter& ptx, const Operand& dividend, const Dim& divisor);

 private:
  enum class Use : std::uint8_t { Itself, Multiplier, Shift };

  static uint64_t derive(Use use, int64_t size);
  [[nodiscard]] size_t first_size_slot() const { return slot(FixedSlot::PartsToMerge) + 1; }
  Operand operand(PtxWriter& ptx, DType type, Use use, const Dim& dim);

  size_t operands_;
  std::vector<std::pair<Use, Dim>> sizes_;
};

}  // namespace keel::cuda
