// The part of cpu.h that x86-64 answers in the same way under every system.
#include <cpuid.h>
#include <xmmintrin.h>

#include <array>

#include "os/cpu.h"
#include "os/processor.h"

namespace keel::os {
namespace {

std::string brand_name() {
  std::array<unsigned, 13> words{};  // the last one ends the string
  for (size_t leaf = 0; leaf < 3; ++leaf) {
    unsigned* word = &words[4 * leaf];
    __get_cpuid(0x80000002U + leaf, word, word + 1, word + 2, word + 3);
  }
  const std::string name(reinterpret_cast<const char*>(words.data()));
  const size_t first = name.find_first_not_of(' ');
  return first == std::string::npos ? "x86-64" : name.substr(first, name.find_last_not_of(' ') - first + 1);
}

Processor detect_processor() {
  __builtin_cpu_init();
  const bool avx2 = __builtin_cpu_supports("x86-64-v3") != 0;
  const bool avx512 = avx2 && __builtin_cpu_supports("x86-64-v4") != 0;
  const bool avx512_vnni = avx512 && __builtin_cpu_supports("avx512vnni") != 0;
  return {.name = brand_name(),
          .has_avx2 = avx2,
          .has_avx512 = avx512,
          .has_avx_vnni = avx2 && __builtin_cpu_supports("avxvnni") != 0,
          .has_avx512_vnni = avx512_vnni,
          .has_amx = avx512_vnni && __builtin_cpu_supports("amx-tile") != 0 && __builtin_cpu_supports("amx-int8") != 0,
          .level1_bytes = cache_bytes(1),
          .level2_bytes = cache_bytes(2)};
}

}  // namespace

const Processor& processor() {
  static const Processor detected = detect_processor();
  return detected;
}

void relax() { _mm_pause(); }

FloatMode float_mode() {
  constexpr unsigned kStatusFlags = 0x3f;
  return static_cast<FloatMode>(_mm_getcsr() & ~kStatusFlags);
}

void write_float_mode(FloatMode mode) { _mm_setcsr(static_cast<unsigned>(mode)); }

}  // namespace keel::os
