// The cost model. A multiprocessor's time is its share of the blocks of k, each limited by arithmetic or by loading,
// plus the epilogues that nothing hides; the whole is no faster than memory.
#include <algorithm>
#include <cmath>

#include "cuda/target/product_tactics.h"

namespace keel::cuda::product {

double estimate_microseconds(const Tactic& tactic, const Problem& problem, const GpuProperties& gpu) {
  const Variant& variant = *tactic.variant;
  const double area = variant.rows * variant.columns;
  const int64_t copies = tactic.sharing == Sharing::None ? tactic.parts : 2;
  const auto rounds = static_cast<double>(ceil_div(tactic.tiles * copies, gpu.multiprocessors));
  double rate = variant.is_hopper() ? 2048 : 1100;
  if (variant.family == Family::Fma) rate = 45 * size_of(problem.dtype);
  double bytes = variant.stage_bytes();
  if (tactic.sharing == Sharing::Input) bytes -= variant.rows * kBlockBytes * 0.3;
  if (tactic.sharing == Sharing::Weights) bytes -= variant.columns * kBlockBytes * 0.3;
  const double block = std::hypot(area * 64 / rate, bytes / (variant.is_hopper() ? 64 : 32));
  const double epilogue = area / (variant.family >= Family::Stream ? 20.0 * variant.teams : 8);
  double fixed = tactic.sharing == Sharing::None ? 3000 : 3500;
  if (tactic.parts > 1) fixed += variant.is_hopper() ? 1000 : 3500;
  return (fixed + (rounds * ((tactic.blocks_per_part() * block) + epilogue))) / 1750;
}

}  // namespace keel::cuda::product
