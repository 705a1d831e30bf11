// A step takes a fixed latency, and then the longer of two times that partly overlap: that of its bytes at the card's
// bandwidth, and that of the cycles in which the multiprocessors multiply and finish its results.
//
// The constants belong to kinds of kernel, and none to a model or a card. They were fitted to steps that were timed on
// an H100, in each tier (bench/fit_step_model.py), and are in cycles so that they carry over to cards with other clocks
// and multiprocessors.
#include "tools/diagnose/explain/step_model.h"

#include <algorithm>
#include <cmath>

#include "nvidia/architectures.h"
#include "tools/diagnose/explain/analysis.h"

namespace keelrt::diagnose {
namespace {

using keel::nvidia::Card;

// These are the shares of a card's published figures that a kernel reaches when nothing else holds it up.
constexpr double kArithmeticShare = 0.8;
constexpr double kBandwidthShare = 0.9;
// This much of the cache holds what the step before has written.
constexpr double kCacheShare = 0.72;
constexpr double kCacheBytesPerCycle = 14.2;  // for each multiprocessor
// Weights come from memory, and the first of them are waited for.
constexpr double kFirstWeightBytes = 4.8e6;
// A step with less work than this is bound by its launch, as in a measured report.
constexpr double kLaunchCycles = 1400;

// A family of GEMM kernels. Rates are per multiprocessor and cycle.
struct Family {
  double latency_cycles;
  double cycles_per_byte_of_depth;  // that one tile takes however many run beside it
  double operand_bytes;             // counting one operand for each product that is summed
  double outputs;
  double overlap;  // see overlapped()
};

constexpr Family kHopper{4120, 0.23, 5650, 5.6, 3.3};
constexpr Family kMma{3470, 3.7, 1480, 3.1, 2.1};
constexpr Family kTriple{3470, 3.7, 440, 3.1, 2.1};  // float32 as three products of tf32
constexpr Family kFma{3470, 3.7, 250, 3.1, 2.1};

// The cost of one launch.
struct Cost {
  double latency_cycles = 0;
  double work_cycles = 0;  // of all the multiprocessors together
  double overlap = 4;
  double teraflops = 0;  // its ceiling, unless that is plain float32's
  double weight_bytes = 0;
};

// Combines two times that partly overlap. It gives their sum at an `overlap` of 1, and nears the longer one as that
// grows.
double overlapped(double a, double b, double overlap) {
  return std::pow(std::pow(a, overlap) + std::pow(b, overlap), 1 / overlap);
}

// Of all the multiprocessors together.
double cycles_per_second(const Card& card) {
  const double lanes = keel::nvidia::architecture_facts(card.architecture).float32_lanes;
  return card.float32_teraflops * 1e12 / (2 * lanes);
}

struct Multiplier {
  Family family;
  double teraflops;
  double operand_bytes;
};

// Chooses the family of GEMM kernels as the CUDA back end does.
Multiplier multiplier_of(std::string_view operands, const Card& card, std::string_view precision) {
  const bool is_hopper = keel::nvidia::best_tier(card.architecture) == keel::nvidia::Tier::Hopper;
  const Family& best = is_hopper ? kHopper : kMma;
  if (card.half_teraflops > 0 && operands == "i8") return {best, card.int8_teraops, 1};
  if (card.half_teraflops > 0 && operands != "f32") return {best, card.half_teraflops, 2};
  if (precision == "tf32") return {best, card.half_teraflops / 2, 4};
  // Hopper's mma.sync reaches two thirds of its wgmma.
  if (keel::nvidia::architecture_facts(card.architecture).has_fast_tf32)
    return {kTriple, card.half_teraflops / (is_hopper ? 9 : 6), 4};
  return {kFma, card.float32_teraflops, 4};
}

Cost product_cost(const StepReport& step, const Card& card, std::string_view precision) {
  const auto [family, teraflops, operand_bytes] = multiplier_of(step.operands, card, precision);
  const auto in_tiles = [](int64_t size, double tile) { return std::ceil(static_cast<double>(size) / tile) * tile; };
  const double outputs = static_cast<double>(step.batches) * in_tiles(step.m, 64) * in_tiles(step.n, 32);
  const auto depth = static_cast<double>(step.k);
  const bool is_attention = step.kind == "attention";
  const double sums = is_attention ? step.flops / 2 / static_cast<double>(step.calls) : outputs * depth;
  const double multiplying = overlapped(sums * operand_bytes / family.operand_bytes,
                                        2 * sums / (kArithmeticShare * teraflops * 1e12) * cycles_per_second(card), 4);
  if (is_attention) return {5750, multiplying + (outputs / 5.7), 4, teraflops};
  // Past this depth, a GEMM with few tiles uses split-K.
  const double chain = family.cycles_per_byte_of_depth * std::min(depth * operand_bytes, 4096.0);
  return {family.latency_cycles + chain, multiplying + (outputs / family.outputs), family.overlap, teraflops,
          static_cast<double>(step.batches) * static_cast<double>(step.n) * depth * operand_bytes};
}

Cost cost_of(const StepReport& step, const Card& card, std::string_view precision) {
  if (!step.operands.empty()) return product_cost(step, card, precision);
  const auto calls = static_cast<double>(step.calls);
  if (step.kind == "depthwise") return {2310, ((step.flops / 156) + (step.bytes / 10.3)) / calls};
  if (step.kind == "rows") return {2550, step.flops / calls / 24};
  if (step.kind == "region") return {3170, static_cast<double>(step.m) * static_cast<double>(step.k) / 79};
  // No timing lies behind this one: sorts and scans are taken to pass over their data a few times.
  return {10'000, step.bytes / calls / 4};
}

}  // namespace

void estimate_step(StepReport& step, const Card& card, std::string_view precision) {
  const auto calls = static_cast<double>(step.calls);
  const Cost cost = cost_of(step, card, precision);
  const double cycles = cycles_per_second(card);
  const double hertz = cycles / card.multiprocessors;
  const double bandwidth = kBandwidthShare * card.gigabytes_per_second * 1e9;
  const double bytes = step.bytes / calls;
  const double weights = std::min(cost.weight_bytes, bytes);
  const double cached = std::min(bytes - weights, kCacheShare * card.cache_mebibytes * (1 << 20));
  const double moving = ((bytes - cached) / bandwidth) + (cached / std::max(kCacheBytesPerCycle * cycles, bandwidth));
  const double latency = (cost.latency_cycles / hertz) + (std::min(weights, kFirstWeightBytes) / bandwidth);
  step.seconds = calls * (latency + overlapped(moving, cost.work_cycles / cycles, cost.overlap));
  if (!step.is_kernel()) step.seconds = calls * kRoundTripSeconds;
  set_roofline(step, (cost.teraflops > 0 ? cost.teraflops : card.float32_teraflops) * 1e12,
               card.gigabytes_per_second * 1e9, kLaunchCycles / hertz);
}

}  // namespace keelrt::diagnose
