#include "backends/cuda/ops/machine.h"

#include <algorithm>
#include <optional>
#include <ranges>
#include <utility>

#include "nvidia/architectures.h"

namespace keel::cuda {
namespace {

std::string capability(int architecture) { return formatted("{}.{}", architecture / 10, architecture % 10); }

std::optional<Tier> forced_tier(const BackendOptions& options) {
  if (options.kernels.empty()) return std::nullopt;
  if (const std::optional<Tier> tier = nvidia::tier_named(options.kernels)) return tier;
  fail(ErrorCode::InvalidArgument, "\"{}\" is not a tier of GPU kernels; the tiers are {}", options.kernels,
       nvidia::tier_names("and"));
}

bool has_code(const BuiltTier& built, int architecture) {
  const auto serves = [&](int cubin) { return nvidia::cubin_serves(cubin, architecture); };
  return std::ranges::any_of(built.cubins, serves) || (built.ptx != 0 && built.ptx <= architecture);
}

// The fma tier stores fp16 and computes in fp32, so every tier has fp16.
bool has_precision(Tier tier, Precision precision) {
  return precision == Precision::Fp32 || precision == Precision::Fp16 || tier_facts(tier).has_tf32;
}

}  // namespace

std::string to_string(const BuiltTier& built) {
  std::vector<std::string> codes;
  codes.reserve(built.cubins.size() + 1);
  for (const int cubin : built.cubins)
    codes.push_back(formatted("sm_{}{}", cubin, tier_facts(built.tier).runs_on_later ? "" : "a"));
  if (built.ptx != 0) codes.push_back(formatted("compute_{}", built.ptx));
  return formatted("{} ({})", built.tier, joined(codes, ", "));
}

Machine choose_machine(GpuProperties gpu, const BackendOptions& options, const std::vector<BuiltTier>& built) {
  const std::optional<Tier> forced = forced_tier(options);
  const std::string card = formatted("{} (compute capability {})", gpu.name, capability(gpu.architecture));
  const Tier least = forced.value_or(Tier::Fma);
  if (!tier_facts(least).runs_on(gpu.architecture)) {
    fail(ErrorCode::DeviceUnavailable, "the {} cannot run the {} kernels, which need {}{}", card, least,
         capability(tier_facts(least).architecture), tier_facts(least).runs_on_later ? " or later" : "");
  }

  std::vector<Tier> usable;
  for (const BuiltTier& each : built) {
    if (tier_facts(each.tier).runs_on(gpu.architecture) && has_code(each, gpu.architecture))
      usable.push_back(each.tier);
  }
  if (std::ranges::find(usable, least) == usable.end()) {
    fail(ErrorCode::DeviceUnavailable,
         "this build has no {}kernels for the {}; it holds {}. Rebuild with -DKEELRT_CUDA_ARCHS={}.",
         forced ? formatted("{} ", least) : "", card, built.empty() ? "no GPU kernels" : joined(built, ", "),
         gpu.architecture);
  }

  const Tier tier = forced.value_or(usable.back());
  if (!has_precision(tier, options.precision)) {
    fail(ErrorCode::DeviceUnavailable,
         "the {} kernels on the {} lack {}, which needs the mma or hopper kernels and 8.0 or later. Use fp16 or fp32.",
         tier, card, options.precision);
  }
  int oldest_served = gpu.architecture;
  if (tier != usable.back()) {
    oldest_served = tier_facts(tier).architecture;
    gpu.shared_bytes_per_block =
        std::min(gpu.shared_bytes_per_block, tier_facts(tier).shared_kibibytes_per_block << 10);
    gpu.shared_bytes_per_multiprocessor =
        std::min(gpu.shared_bytes_per_multiprocessor, tier_facts(tier).shared_kibibytes_per_multiprocessor << 10);
  }
  return {.gpu = std::move(gpu), .tier = tier, .precision = options.precision, .oldest_served = oldest_served};
}

Machine offline_machine(const BackendOptions& options) {
  const nvidia::TierFacts& tier = tier_facts(forced_tier(options).value_or(Tier::Hopper));
  return {.gpu = {.name = "offline GPU",
                  .architecture = tier.architecture,
                  .multiprocessors = 132,
                  .shared_bytes_per_block = tier.shared_kibibytes_per_block << 10,
                  .shared_bytes_per_multiprocessor = tier.shared_kibibytes_per_multiprocessor << 10,
                  .l2_bytes = 50 << 20},
          .tier = tier.tier,
          .precision = options.precision,
          .oldest_served = tier.architecture};
}

bool has_fast_tf32(const Machine& machine) {
  return tier_facts(machine.tier).has_tf32 && nvidia::architecture_facts(machine.gpu.architecture).has_fast_tf32;
}

}  // namespace keel::cuda
