// The Kernel of Attention, and the launches of its flash kernels.
#include <algorithm>

#include "backends/cuda/device/stream.h"
#include "backends/cuda/ops/attention_launch.h"
#include "backends/cuda/ops/makers.h"
#include "backends/cuda/ops/product_maps.h"
#include "backends/cuda/ops/split_attention.h"
#include "base/checked.h"
#include "plan/resizing.h"
#include "plan/tunable.h"

namespace keel::cuda {
namespace attention {
namespace {

#define KEEL_DEPTH(type, depth) depth,
constexpr std::array kDepths{KEEL_ATTENTION_DEPTHS(KEEL_DEPTH, )};
constexpr std::array kGeneralDepths{KEEL_GENERAL_ATTENTION_DEPTHS(KEEL_DEPTH, )};
constexpr std::array kDeepDepths{KEEL_DEEP_ATTENTION_DEPTHS(KEEL_DEPTH, )};
constexpr std::array kHopperDepths{KEEL_HOPPER_ATTENTION_DEPTHS(KEEL_DEPTH, )};
constexpr std::array kFloatDepths{KEEL_FLOAT_ATTENTION_DEPTHS(KEEL_DEPTH, )};

// One compiled kernel.
struct Variant {
  Tier tier = Tier::Mma;
  int depth = 0;
  bool is_float32 = false;
  std::string name;
  FunctionSlot function;
};

std::span<const int> flash_depths(DType dtype, Tier tier, bool is_general) {
  if (is_general) return is_half(dtype) && tier >= Tier::Mma ? std::span<const int>(kDeepDepths) : kGeneralDepths;
  if (dtype == DType::F32) return kFloatDepths;
  return tier == Tier::Hopper ? std::span<const int>(kHopperDepths) : kDepths;
}

bool has_flash_kernel(DType dtype, Tier tier, int64_t depth) {
  return tier >= (dtype == DType::F16 ? Tier::Mma75 : Tier::Mma) && depth <= flash_depths(dtype, tier, true).back();
}

Variant variant_of(KernelLoader& loader, const operation::Attention& attention, Tier tier) {
  const bool is_float32 = attention.dtype == DType::F32;
  std::string_view family = tier == Tier::Mma75 ? "flash_turing" : "flash";
  if (tier == Tier::Hopper) family = "flash_hopper";
  if (is_float32 && loader.machine().precision == Precision::Fp32) family = "flash_triple";
  const int64_t least = std::max(attention.depth, attention.value_depth);
  const bool is_general = attention.window.hides() || attention.has_lengths || attention.softcap != 0 ||
                          attention.has_sinks || least > kDepths.back();
  const int depth = *std::ranges::lower_bound(flash_depths(attention.dtype, tier, is_general), least);
  const std::string name =
      formatted("{}{}_{}_{}", family, is_general ? "_general" : "", type_tag(attention.dtype), depth);
  return {tier, depth, is_float32, name,
          loader.precompiled(is_float32 ? "attention_float32" : "attention", tier, name)};
}

struct Tactic {
  const Variant* variant = nullptr;
  int64_t warps = 0;
  int64_t stages = 0;
  const Function* find_ranges = nullptr;  // if a first launch finds the keys that the bias masks

  [[nodiscard]] bool is_hopper() const { return variant->tier == Tier::Hopper; }

  [[nodiscard]] int64_t shared_bytes() const {
    const int depth = variant->depth;
    if (variant->is_float32) return ((warps * kWarpQueries) + (stages * 2 * kFloatKeys)) * row_bytes(2 * depth);
    if (!is_hopper()) return ((warps * kWarpQueries) + (stages * 2 * kBlockKeys)) * row_bytes(depth);
    return kBarrierBytes + (stages * 2 * kBlockKeys * depth * 2) + (warps / 4 * warpgroup_bytes(depth));
  }
};

int64_t query_tiles(const Problem& problem, int64_t warps) {
  return ceil_div(problem.params.queries, warps * kWarpQueries);
}
int64_t flash_blocks(const Problem& problem, int64_t warps) {
  return problem.batch * problem.params.heads.value * query_tiles(problem, warps);
}

int64_t bias_rows(const Problem& problem) {
  return (problem.params.bias.batch_stride == 0 ? 1 : problem.batch) * problem.params.queries;
}

void point_split_at(SplitParams& params, Addresses operands, const CudaStream& /*stream*/) {
  point_at(params.common, operands);
  params.cache.step.q = params.common.q;
}

class FlashLaunch final : public AttentionLaunch {
 public:
  FlashLaunch(const Problem& problem, const Outline& outline, const Tactic& tactic)
      : AttentionLaunch(outline), params_{.stages = static_cast<int>(tactic.stages)}, tactic_(tactic) {
    resize(problem, {});
  }

  // The addresses are forgotten, so the next run makes the maps again.
  void resize(const Problem& problem, const CacheStep& /*step*/) override {
    problem_ = problem;
    params_.common = problem.params;
    params_.common.query_tiles = product::make_divisor(query_tiles(problem, tactic_.warps));
  }

  [[nodiscard]] LaunchShape shape() const override {
    return {.blocks = {flash_blocks(problem_, tactic_.warps)},
            .threads = {32 * tactic_.warps},
            .shared_bytes = tactic_.shared_bytes()};
  }

  [[nodiscard]] std::string name() const override {
    return formatted("{}/w{}/s{}{}", tactic_.variant->name, tactic_.warps, tactic_.stages,
                     tactic_.find_ranges != nullptr ? "/skip-masked" : "");
  }

  [[nodiscard]] int64_t shared_bytes() const override { return tactic_.shared_bytes(); }

  [[nodiscard]] int64_t workspace_bytes() const override {
    return tactic_.find_ranges != nullptr ? bias_rows(problem_) * static_cast<int64_t>(sizeof(KeyRange)) : 0;
  }

  void run_with(CudaStream& stream, Addresses operands, void* workspace, const PromptParams& prompt) override {
    Params& common = params_.common;
    if (prompt.jobs == 0) remap(params_.q, common.q, operands[0], common.queries, common.heads.value, common.depth);
    remap(params_.k, common.k, operands[1], common.keys, problem_.kv_heads(), common.depth);
    remap(params_.v, common.v, operands[2], common.keys, problem_.kv_heads(), common.value_depth);
    point_at(common, operands);
    if (tactic_.find_ranges != nullptr) {
      common.ranges = static_cast<KeyRange*>(workspace);
      stream.launch(*tactic_.find_ranges,
                    {.blocks = {ceil_div(bias_rows(problem_), kRangeWarps)}, .threads = {32 * kRangeWarps}}, common,
                    static_cast<int>(bias_rows(problem_)));
    }
    if (tactic_.is_hopper()) {
      stream.launch(*tactic_.variant->function, shape(), params_, prompt);
    } else {
      stream.launch(*tactic_.variant->function, shape(), common, prompt);
    }
  }

 private:
  void remap(product::TensorMap& map, const Operand& operand, void* address, int rows, int64_t heads, int depth) const {
    if (!tactic_.is_hopper() || address == operand.data) return;
    product::map_tensor(
        map, problem_.dtype, address, depth,
        {{rows, operand.row_stride}, {heads, operand.head_stride}, {problem_.batch, operand.batch_stride}},
        std::min(tactic_.variant->depth, 64), kBlockKeys);
  }

  HopperParams params_;
  Problem problem_;
  Tactic tactic_;
};

class AttentionKernel final : public TunableKernel, public Resizer {
 public:
  AttentionKernel(KernelLoader& loader, const operation::Attention& attention)
      : attention_(attention),
        gpu_(loader.machine().gpu),
        split_(loader, attention.dtype, std::max(attention.depth, attention.value_depth)) {
    const Tier tier = loader.machine().tier;
    if (!has_flash_kernel(attention.dtype, tier, std::max(attention.depth, attention.value_depth))) return;
    portable_ = variant_of(loader, attention, std::min(tier, Tier::Mma));
    if (attention.bias) find_ranges_ = loader.precompiled("key_ranges", Tier::Fma, "find_key_ranges");
    if (tier == Tier::Hopper && is_half(attention.dtype)) hopper_ = variant_of(loader, attention, Tier::Hopper);
  }

  [[nodiscard]] std::unique_ptr<Launch> bind(SymbolValues symbols) const override {
    return std::move(bind_all(symbols, 1).front());
  }

  [[nodiscard]] std::vector<std::unique_ptr<Launch>> bind_all(SymbolValues symbols, size_t most) const override {
    const Problem problem = problem_of(attention_, symbols);
    const Outline outline = outline_for(problem);
    std::vector<std::unique_ptr<Launch>> launches;
    if (!portable_ || splitting_pays(outline))
      launches = split_.launches(problem, outline, {.depth = problem.params.depth}, point_split_at, most);
    if (!portable_ || launches.size() >= most) return launches;
    for (const Tactic& tactic : ranked(problem, outline)) {
      launches.push_back(std::make_unique<FlashLaunch>(problem, outline, tactic));
      if (launches.size() >= most) break;
    }
    return launches;
  }

  [[nodiscard]] bool resize(Launch& launch, SymbolValues symbols) const override {
    auto& own = static_cast<AttentionLaunch&>(launch);
    const Problem problem = problem_of(attention_, symbols);
    if (own.outline() != outline_for(problem)) return false;
    own.resize(problem, {.depth = problem.params.depth});
    return true;
  }

 private:
  [[nodiscard]] Outline outline_for(const Problem& problem) const {
    return outline_of(problem, !attention_.keys.is_constant() && problem.params.queries <= kTileRows);
  }

  // A flash block passes over all the keys of one query head, so few of them leave the GPU idle.
  [[nodiscard]] bool splitting_pays(const Outline& outline) const {
    return outline.queries <= (outline.group > 1 ? 4 : kTileRows) && outline.keys >= 4 * kBlockKeys &&
           (outline.group > 1 || outline.batch * outline.heads <= gpu_.multiprocessors);
  }

  [[nodiscard]] std::vector<Tactic> ranked(const Problem& problem, const Outline& outline) const {
    std::vector<Tactic> tactics;
    for (int64_t warps = 2; warps <= kMaxWarps; ++warps) {
      tactics.push_back({&*portable_, warps, portable_->tier == Tier::Mma75 || is_deep(portable_->depth) ? 1 : 2});
      if (!hopper_ || warps % 4 != 0 || !outline.fits_tma) continue;
      const int64_t most = std::min<int64_t>(ceil_div(outline.keys, kBlockKeys), kMaxStages);
      for (int64_t stages = most; stages >= std::min<int64_t>(most, 2); --stages)
        tactics.push_back({&*hopper_, warps, stages});
    }
    std::erase_if(tactics, [&](const Tactic& tactic) { return tactic.shared_bytes() > gpu_.shared_bytes_per_block; });
    for (size_t i = 0, count = tactics.size(); i < count && outline.has_shared_bias_rows; ++i) {
      tactics.emplace_back(tactics[i]).find_ranges = find_ranges_.get();
    }
    const bool skipping_pays = outline.keys >= 4 * kBlockKeys;
    // More warps to a block load the keys less often, but spread less evenly.
    std::ranges::stable_sort(tactics, {}, [&](const Tactic& tactic) {
      const int64_t rounds = ceil_div(flash_blocks(problem, tactic.warps), gpu_.multiprocessors);
      return std::tuple{!tactic.is_hopper(), (tactic.find_ranges != nullptr) != skipping_pays,
                        round_up(rounds * tactic.warps, 4) + (2 * rounds), std::abs(tactic.warps - 4)};
    });
    return tactics;
  }

  operation::Attention attention_;
  GpuProperties gpu_;
  FunctionSlot find_ranges_;
  SplitKernels split_;
  std::optional<Variant> portable_, hopper_;
};

}  // namespace
}  // namespace attention

bool has_attention(const Machine& machine, DType dtype, int64_t depth, int64_t value_depth, int64_t most_queries) {
  return attention::has_split_kernel(dtype, depth) && attention::has_split_kernel(dtype, value_depth) &&
         (most_queries <= attention::kTileRows ||
          attention::has_flash_kernel(dtype, machine.tier, std::max(depth, value_depth)));
}

std::unique_ptr<Kernel> make_kernel(KernelLoader& loader, const operation::Attention& attention) {
  if (!has_attention(loader.machine(), attention.dtype, attention.depth, attention.value_depth, 1))
    fail(ErrorCode::Unsupported, "the GPU has no kernel for this attention");
  return std::make_unique<attention::AttentionKernel>(loader, attention);
}

}  // namespace keel::cuda
