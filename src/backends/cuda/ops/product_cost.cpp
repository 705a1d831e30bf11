// The cost model. The busiest multiprocessor works through its blocks of k, each limited by arithmetic, loading or
// latency, and through the epilogues that nothing hides; memory limits the whole. Times are microseconds. The
// constants are fitted to keel_tactics' timings on an H100 so as to rank tactics, and are no hardware figures.
#include <algorithm>
#include <cmath>

#include "backends/cuda/ops/product_tactics.h"

namespace keel::cuda::product {
namespace {

// Limits that are close together add up somewhat.
double soft_max(std::initializer_list<double> limits) {
  double sum = 0;
  for (const double limit : limits) sum += limit * limit * limit * limit;
  return std::sqrt(std::sqrt(sum));
}

double when(bool condition, double value) { return condition ? value : 0; }

class Estimate {
 public:
  Estimate(const Tactic& tactic, const Problem& problem, const GpuProperties& gpu)
      : tactic_(tactic),
        variant_(*tactic.variant),
        problem_(problem),
        gpu_(gpu),
        area_(variant_.rows * variant_.columns) {
    const int64_t work = tactic.tiles * (is_paired() ? 2 : tactic.parts);
    // Large clusters leave some multiprocessors out.
    const int64_t unused = variant_.family == Family::Split && tactic.parts > 2 ? 3 * tactic.parts : 0;
    rounds_ = ceil_div(work, std::max<int64_t>(gpu.multiprocessors - unused, 1));
    load_ = static_cast<double>(work) / gpu.multiprocessors;
    residents_ = std::min<double>(capacity(), rounds_);
  }

  [[nodiscard]] double total() const {
    const double working = multiprocessor();
    const double moving = memory();
    return std::sqrt((working * working) + (moving * moving)) + overhead();
  }

 private:
  [[nodiscard]] bool is_paired() const { return tactic_.sharing != Sharing::None; }
  [[nodiscard]] double busy_share() const { return std::min(load_, 1.0); }
  [[nodiscard]] double outputs() const { return problem_.groups * problem_.m() * problem_.n; }
  [[nodiscard]] double weight_bytes() const {
    return problem_.groups * problem_.n * problem_.k() * size_of(problem_.dtype);
  }

  // How many thread blocks fit a multiprocessor.
  [[nodiscard]] int64_t capacity() const {
    if (variant_.is_streaming()) return tactic_.compact ? 2 : 1;
    const int sums_in_registers = variant_.family == Family::Fma || variant_.family == Family::Triple ? 16384 : 32768;
    const int64_t by_registers =
        variant_.is_hopper() ? 2 : sums_in_registers / std::max(variant_.rows * variant_.columns, 4096);
    return std::clamp<int64_t>(gpu_.shared_bytes_per_multiprocessor / (tactic_.shared_bytes + kReservedBytes), 1,
                               by_registers);
  }

  [[nodiscard]] int64_t row_bytes() const { return variant_.is_hopper() ? problem_.block_bytes() : kBlockBytes; }

  // What one block of k loads of each operand.
  [[nodiscard]] double block_input_bytes() const {
    if (variant_.family == Family::Patch) return variant_.rows / 64.0 * problem_.slab_bytes() / problem_.taps();
    return std::min<int64_t>(variant_.rows, problem_.m()) * row_bytes();
  }
  [[nodiscard]] double block_weight_bytes() const {
    return std::min<int64_t>(variant_.columns, problem_.n) * row_bytes() / (tactic_.keeps_weights ? rounds_ : 1);
  }

  [[nodiscard]] double tiled_block() const {
    const double edges = variant_.rows + variant_.columns;
    const double loading = 1.34e-5 * (block_input_bytes() + block_weight_bytes());
    if (variant_.family == Family::Triple)
      return soft_max({9e-5 * (area_ + (16.8 * edges)), loading, 0.5 / residents_});
    if (variant_.family != Family::Fma) {
      return soft_max({5.12e-5 * (area_ + (16.8 * edges)), loading, 0.351 / residents_});
    }
    // Fewer threads read less of shared memory for each product, but hide its latency only if blocks are plentiful.
    const bool is_small_block = variant_.threads < 256;
    const double reading = 27.7 * edges * (is_small_block ? 0.5 : 1);
    const double slowness = (is_half(problem_.dtype) ? 2 : 1) * (is_small_block && load_ < 2 ? 2 : 1);
    return soft_max({1.57e-4 * slowness * (area_ + reading), loading, 0.673 / residents_});
  }

  [[nodiscard]] double hopper_block() const {
    // The clock falls as more tensor cores work.
    const double arithmetic =
        1.33e-5 * area_ * row_bytes() / kBlockBytes * (1 + (22.6 / variant_.columns)) * (1 + (0.553 * busy_share()));
    const bool is_ragged = problem_.channels % problem_.block_depth() != 0;
    const double bytes = (block_input_bytes() + block_weight_bytes()) * (1 + when(is_ragged, 0.45));
    // Small weights lie in few slices of the L2 cache, at which all the blocks queue.
    const bool are_weights_small = weight_bytes() < 65536.0 * problem_.groups;
    const double queueing = when(are_weights_small, 5.97e-6 * block_weight_bytes() * busy_share() /
                                                        (tactic_.sharing == Sharing::Weights ? 2 : 1));
    const double in_flight = tactic_.stages * residents_;
    const double latency = when(in_flight < tactic_.blocks_per_part() * rounds_, 0.936 / in_flight);
    const double loop = 0.112 / residents_;
    return soft_max({arithmetic, 1.38e-6 * bytes, 1.20e-5 * bytes * busy_share(), queueing, latency, loop}) *
           (is_paired() ? 1.16 : 1);
  }

  [[nodiscard]] double epilogue() const {
    const bool has_residual = problem_.epilogue.has_residual;
    const bool is_smooth = problem_.epilogue.activation.kind >= ActivationKind::Gelu;
    const double effort = area_ * (1 + when(has_residual, 0.395) + when(is_smooth, 0.571));
    if (!variant_.is_hopper()) return 0.684 + (1.03e-4 * effort);
    if (variant_.family == Family::Split) {
      return (2.56e-4 * effort / tactic_.parts / (variant_.rows / 64.0)) + when(tactic_.parts > 1, 1.56e-4 * area_);
    }
    const int64_t refills = (ceil_div(variant_.chunks(), tactic_.slots) - 1) * (has_residual ? 2 : 1);
    return 0.239 + (1.37e-5 * effort * (1 + (1.91 / variant_.warpgroups))) + (0.143 * refills);
  }

  [[nodiscard]] double multiprocessor() const {
    const double sums = tactic_.blocks_per_part() * (variant_.is_hopper() ? hopper_block() : tiled_block());
    const double finish = epilogue();
    // A last round that is partly empty runs faster.
    const double rounds = rounds_ - (0.35 * (rounds_ - std::max(load_, 1.0)));
    const double overlap = std::min(residents_ * variant_.teams, rounds_);
    if (overlap <= 1) return rounds * (sums + finish);
    return (rounds * soft_max({sums, (sums + finish) / overlap})) + (1.11 * finish);
  }

  [[nodiscard]] double memory() const {
    const double pixels = problem_.images * problem_.height.input * problem_.width.input;
    const double inputs = pixels * problem_.groups * problem_.channels;
    const double bytes = (inputs + (outputs() * (problem_.epilogue.has_residual ? 2 : 1))) * size_of(problem_.dtype);
    return (bytes * (bytes > 0.6 * gpu_.l2_bytes ? 1.72e-7 : 1.40e-7)) + (2.45e-7 * weight_bytes());
  }

  [[nodiscard]] double overhead() const {
    const bool delays_next_kernel =
        2 * (tactic_.shared_bytes + kReservedBytes) > gpu_.shared_bytes_per_multiprocessor ||
        tactic_.thread_blocks > gpu_.multiprocessors;
    const double gathering = variant_.is_hopper() ? 0.108 + (0.179 * tactic_.parts * busy_share())
                                                  : 1.34 + (1.02e-6 * tactic_.parts * outputs());
    const bool is_general_epilogue = variant_.family == Family::Split && problem_.dtype == DType::I8;
    return 0.888 + when(is_general_epilogue, 0.6) + when(is_paired(), 0.0798) +
           when(variant_.family == Family::Patch, 0.202) + when(delays_next_kernel, 0.369) +
           when(tactic_.parts > 1, gathering);
  }

  const Tactic& tactic_;
  const Variant& variant_;
  const Problem& problem_;
  const GpuProperties& gpu_;
  double area_;
  double rounds_ = 0;     // the tiles of the busiest multiprocessor
  double load_ = 0;       // the tiles of an average one
  double residents_ = 0;  // the thread blocks that share the busiest
};

}  // namespace

double estimate_microseconds(const Tactic& tactic, const Problem& problem, const GpuProperties& gpu) {
  return Estimate(tactic, problem, gpu).total();
}

}  // namespace keel::cuda::product
