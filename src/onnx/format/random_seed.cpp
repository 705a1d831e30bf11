#include "onnx/format/random_seed.h"

#include <array>
#include <atomic>
#include <random>

namespace keel::onnx {
namespace {

std::atomic<bool> has_seed = false;
std::atomic<uint64_t> process_seed = 0;

}  // namespace

void set_random_seed(uint64_t seed) {
  process_seed = seed;
  has_seed = true;
}

uint32_t default_seed() {
  if (!has_seed) return std::random_device()();
  const uint64_t seed = process_seed;
  std::array<uint32_t, 1> mixed{};
  std::seed_seq{seed, seed >> 32}.generate(mixed.begin(), mixed.end());
  return mixed[0];
}

}  // namespace keel::onnx
