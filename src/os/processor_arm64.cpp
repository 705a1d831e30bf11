// The part of cpu.h that depends on the processor, for Linux on Arm64.
#include <sys/auxv.h>

#include <fstream>

#include "base/error.h"
#include "os/cpu.h"
#include "os/processor.h"

namespace keel::os {
namespace {

// Bits of the floating-point control register, in which 0 is FloatMode::Standard.
constexpr uint32_t kFlushToZero = 1U << 24;
// Marks a FloatMode that holds the register itself: one that the host program chose, and that has no name.
constexpr uint32_t kUnnamedMode = 1U << 31;

// An Arm processor has numbers in place of a name.
std::string core_name() {
  uint64_t identity = 0;
  std::ifstream("/sys/devices/system/cpu/cpu0/regs/identification/midr_el1") >> std::hex >> identity;
  if (identity == 0) return "Arm64";
  return formatted("Arm64 (implementer {:#04x}, part {:#05x})", (identity >> 24) & 0xff, (identity >> 4) & 0xfff);
}

}  // namespace

const Processor& processor() {
  static const Processor detected{.name = core_name(), .level1_bytes = cache_bytes(1), .level2_bytes = cache_bytes(2)};
  return detected;
}

bool has_neon_dot() { return (getauxval(AT_HWCAP) & HWCAP_ASIMDDP) != 0; }

// `yield` does nothing on most cores.
void relax() { asm volatile("isb"); }

FloatMode float_mode() {
  uint64_t control = 0;
  asm volatile("mrs %0, fpcr" : "=r"(control));
  if (control == 0) return FloatMode::Standard;
  return control == kFlushToZero ? FloatMode::FlushSubnormals : static_cast<FloatMode>(control | kUnnamedMode);
}

void write_float_mode(FloatMode mode) {
  const uint32_t named = mode == FloatMode::FlushSubnormals ? kFlushToZero : 0;
  const auto bits = static_cast<uint32_t>(mode);
  const uint64_t control = (bits & kUnnamedMode) != 0 ? bits & ~kUnnamedMode : named;
  asm volatile("msr fpcr, %0" : : "r"(control) : "memory");
}

}  // namespace keel::os
