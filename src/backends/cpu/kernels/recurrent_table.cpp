// Compiled once for each vector width, as table.cpp is. KEEL_RECURRENT names the function to define.
#include "backends/cpu/kernels/recurrent_table.h"

#include "backends/cpu/kernels/simd/recurrent.h"

const keel::cpu::RecurrentTable& keel::cpu::KEEL_RECURRENT() {
  static constexpr RecurrentTable kTable{.update = HWY_NAMESPACE::update_cells,
                                         .quantise = HWY_NAMESPACE::quantise_state};
  return kTable;
}
