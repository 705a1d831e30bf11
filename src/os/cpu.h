// What the operating system and the processor say about the CPU, and the calling thread's floating-point mode.
#pragma once

#include <cstdint>
#include <string>

namespace keel::os {

struct Processor {
  std::string name;
  // Each level includes the extensions that every processor of its generation has, and the system's support.
  bool has_avx2 = false;
  bool has_avx512 = false;
  bool has_avx_vnni = false;
  bool has_avx512_vnni = false;
  bool has_amx = false;      // see enable_amx()
  int64_t level1_bytes = 0;  // of one core, for data
  int64_t level2_bytes = 0;
};

const Processor& processor();

// Asks the system to let this process use the tile registers, which makes its signal frames larger. False if refused.
bool enable_amx();

// The physical cores in the process's affinity mask, capped by its cgroup quota. At least 1.
int usable_cores();

// `handler` runs in the child of each later fork.
void on_fork_in_child(void (*handler)());

// A hint inside a spin loop.
void relax();

// Rounding, exception masks and the treatment of subnormal numbers. Both named modes round to nearest and never trap.
enum class FloatMode : std::uint32_t { Standard = 0x1f80, FlushSubnormals = 0x9fc0 };

FloatMode float_mode();
// It is slow even if the mode stays the same.
void write_float_mode(FloatMode mode);

// Returns the earlier mode.
inline FloatMode set_float_mode(FloatMode mode) {
  const FloatMode earlier = float_mode();
  if (mode != earlier) write_float_mode(mode);
  return earlier;
}

class FloatModeScope {
 public:
  explicit FloatModeScope(FloatMode mode) : saved_(set_float_mode(mode)) {}
  ~FloatModeScope() { set_float_mode(saved_); }
  FloatModeScope(const FloatModeScope&) = delete;
  FloatModeScope& operator=(const FloatModeScope&) = delete;

 private:
  FloatMode saved_;
};

}  // namespace keel::os
