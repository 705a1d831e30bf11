// The Kernel of Attention, and its launches.
#include <algorithm>
#include <numbers>

#include "backends/cuda/device/stream.h"
#include "backends/cuda/kernels/attention/params.h"
#include "backends/cuda/ops/makers.h"
#include "backends/cuda/ops/product_maps.h"
#include "backends/cuda/ops/shared_launch.h"
#include "backends/cuda/ops/simple_kernel.h"
#include "base/checked.h"
#include "plan/tunable.h"

namespace keel::cuda {
namespace attention {
namespace {

#define KEEL_DEPTH(type, depth) depth,
constexpr std::array kDepths{KEEL_ATTENTION_DEPTHS(KEEL_DEPTH, )};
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

Variant variant_of(KernelLoader& loader, const operation::Attention& attention, Tier tier) {
  const int64_t least = std::max(attention.depth, attention.value_depth);
  const bool is_float32 = attention.dtype == DType::F32;
  std::span<const int> depths = kDepths;
  std::string_view family = tier == Tier::Mma75 ? "flash_turing" : "flash";
  if (tier == Tier::Hopper) {
    depths = kHopperDepths;
    family = "flash_hopper";
  } else if (is_float32) {
    depths = kFloatDepths;
    if (loader.machine().precision != Precision::Tf32) family = "flash_triple";
  }
  const int depth = *std::ranges::lower_bound(depths, least);
  const std::string name = formatted("{}_{}_{}", family, type_tag(attention.dtype), depth);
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

// With its sizes fixed; `params` lacks the addresses and the tiles.
struct Problem {
  DType dtype = DType::F16;
  int64_t batch = 0;
  Params params;

  [[nodiscard]] int64_t query_tiles(int64_t warps) const { return ceil_div(params.queries, warps * kWarpQueries); }
  [[nodiscard]] int64_t blocks(int64_t warps) const { return batch * params.heads.value * query_tiles(warps); }

  [[nodiscard]] int64_t bias_rows() const { return (params.bias.batch_stride == 0 ? 1 : batch) * params.queries; }
  // As a causal mask has, which is worth reading once for all heads.
  [[nodiscard]] bool has_shared_bias_rows() const {
    return params.bias.row_stride != 0 && params.bias.head_stride == 0 && params.keys > kBlockKeys;
  }

  // TMA cannot repeat an element.
  [[nodiscard]] bool fits_tma() const {
    const auto moves = [&](const Operand& operand) {
      return operand.row_stride > 0 && (operand.head_stride > 0 || params.heads.value == 1) &&
             (operand.batch_stride > 0 || batch == 1);
    };
    return params.keys > 0 && moves(params.q) && moves(params.k) && moves(params.v);
  }
};

Problem problem_of(const operation::Attention& attention, SymbolValues symbols) {
  const auto operand = [&](const operation::HeadStrides& strides) {
    return Operand{.batch_stride = strides.batch.evaluate(symbols),
                   .row_stride = strides.row.evaluate(symbols),
                   .head_stride = strides.head.evaluate(symbols)};
  };
  const auto rows = [&](const Dim& count, std::string_view what) {
    constexpr int kOverhang = 1024;
    return index_sized(count.evaluate(symbols) + kOverhang, what) - kOverhang;
  };
  const bool scales_late = !attention.bias && attention.scale > 0;
  return {attention.dtype,
          attention.batch.evaluate(symbols),
          {.q = operand(attention.q),
           .k = operand(attention.k),
           .v = operand(attention.v),
           .bias = attention.bias ? operand(*attention.bias) : Operand{},
           .heads = product::make_divisor(index_sized(attention.heads.evaluate(symbols), "heads")),
           .queries = rows(attention.queries, "queries"),
           .keys = rows(attention.keys, "keys"),
           .depth = static_cast<int>(attention.depth),
           .value_depth = static_cast<int>(attention.value_depth),
           .scale = scales_late ? 1 : attention.scale,
           .exponent = (scales_late ? attention.scale : 1) * std::numbers::log2e_v<float>,
           .zeroed = attention.zeroed}};
}

class FlashLaunch final : public SharedMemoryLaunch {
 public:
  FlashLaunch(const Problem& problem, const Tactic& tactic)
      : params_{.stages = static_cast<int>(tactic.stages), .common = problem.params},
        problem_(problem),
        tactic_(tactic) {
    params_.common.query_tiles = product::make_divisor(problem.query_tiles(tactic.warps));
  }

  [[nodiscard]] std::string name() const override {
    return formatted("{}/w{}/s{}{}", tactic_.variant->name, tactic_.warps, tactic_.stages,
                     tactic_.find_ranges != nullptr ? "/skip-masked" : "");
  }

  [[nodiscard]] int64_t shared_bytes() const override { return tactic_.shared_bytes(); }

  [[nodiscard]] int64_t workspace_bytes() const override {
    return tactic_.find_ranges != nullptr ? problem_.bias_rows() * static_cast<int64_t>(sizeof(KeyRange)) : 0;
  }

  void run(Stream& stream, std::span<void* const> operands, void* workspace) override {
    Params& common = params_.common;
    point(common.q, params_.q, operands[0], common.queries, common.depth);
    point(common.k, params_.k, operands[1], common.keys, common.depth);
    point(common.v, params_.v, operands[2], common.keys, common.value_depth);
    common.bias.data = operands[3];
    common.y = operands.back();
    if (tactic_.find_ranges != nullptr) {
      common.ranges = static_cast<KeyRange*>(workspace);
      CudaStream::of(stream).launch(
          *tactic_.find_ranges,
          {.blocks = {ceil_div(problem_.bias_rows(), kRangeWarps)}, .threads = {32 * kRangeWarps}}, common,
          static_cast<int>(problem_.bias_rows()));
    }
    const LaunchShape shape{.blocks = {problem_.blocks(tactic_.warps)},
                            .threads = {32 * tactic_.warps},
                            .shared_bytes = tactic_.shared_bytes()};
    if (tactic_.is_hopper()) {
      CudaStream::of(stream).launch(*tactic_.variant->function, shape, params_);
    } else {
      CudaStream::of(stream).launch(*tactic_.variant->function, shape, common);
    }
  }

 private:
  void point(Operand& operand, product::TensorMap& map, void* address, int rows, int depth) const {
    if (tactic_.is_hopper() && address != operand.data) {
      product::map_tensor(map, problem_.dtype, address, depth,
                          {{rows, operand.row_stride},
                           {problem_.params.heads.value, operand.head_stride},
                           {problem_.batch, operand.batch_stride}},
                          std::min(tactic_.variant->depth, 64), kBlockKeys);
    }
    operand.data = address;
  }

  HopperParams params_;
  Problem problem_;
  Tactic tactic_;
};

class FlashKernel final : public TunableKernel {
 public:
  FlashKernel(KernelLoader& loader, const operation::Attention& attention)
      : attention_(attention),
        gpu_(loader.machine().gpu),
        portable_(variant_of(loader, attention, std::min(loader.machine().tier, Tier::Mma))) {
    if (attention.bias) find_ranges_ = loader.precompiled("key_ranges", Tier::Fma, "find_key_ranges");
    if (loader.machine().tier == Tier::Hopper && is_half(attention.dtype))
      hopper_ = variant_of(loader, attention, Tier::Hopper);
  }

  [[nodiscard]] std::unique_ptr<Launch> bind(SymbolValues symbols) const override {
    const Problem problem = problem_of(attention_, symbols);
    return std::make_unique<FlashLaunch>(problem, ranked(problem).front());
  }

  [[nodiscard]] std::vector<std::unique_ptr<Launch>> bind_all(SymbolValues symbols, size_t most) const override {
    const Problem problem = problem_of(attention_, symbols);
    std::vector<std::unique_ptr<Launch>> launches;
    for (const Tactic& tactic : ranked(problem)) {
      launches.push_back(std::make_unique<FlashLaunch>(problem, tactic));
      if (launches.size() >= most) break;
    }
    return launches;
  }

 private:
  [[nodiscard]] std::vector<Tactic> ranked(const Problem& problem) const {
    std::vector<Tactic> tactics;
    for (int64_t warps = 2; warps <= kMaxWarps; ++warps) {
      tactics.push_back({&portable_, warps, portable_.tier == Tier::Mma75 ? 1 : 2});
      if (!hopper_ || warps % 4 != 0 || !problem.fits_tma()) continue;
      const int64_t most = std::min<int64_t>(ceil_div(problem.params.keys, kBlockKeys), kMaxStages);
      for (int64_t stages = most; stages >= std::min<int64_t>(most, 2); --stages)
        tactics.push_back({&*hopper_, warps, stages});
    }
    std::erase_if(tactics, [&](const Tactic& tactic) { return tactic.shared_bytes() > gpu_.shared_bytes_per_block; });
    for (size_t i = 0, count = tactics.size(); i < count && problem.has_shared_bias_rows(); ++i) {
      tactics.emplace_back(tactics[i]).find_ranges = find_ranges_.get();
    }
    const bool skipping_pays = problem.params.keys >= 4 * kBlockKeys;
    // More warps to a block load the keys less often, but spread less evenly.
    std::ranges::stable_sort(tactics, {}, [&](const Tactic& tactic) {
      const int64_t rounds = ceil_div(problem.blocks(tactic.warps), gpu_.multiprocessors);
      return std::tuple{!tactic.is_hopper(), (tactic.find_ranges != nullptr) != skipping_pays,
                        round_up(rounds * tactic.warps, 4) + (2 * rounds), std::abs(tactic.warps - 4)};
    });
    return tactics;
  }

  operation::Attention attention_;
  GpuProperties gpu_;
  FunctionSlot find_ranges_;
  Variant portable_;
  std::optional<Variant> hopper_;
};

}  // namespace
}  // namespace attention

bool has_attention(const Machine& machine, DType dtype, int64_t depth, int64_t value_depth) {
  const auto fits = [](int64_t size) { return size > 0 && size % 8 == 0 && size <= attention::kDepths.back(); };
  return (is_half(dtype) || dtype == DType::F32) && machine.tier >= (dtype == DType::F16 ? Tier::Mma75 : Tier::Mma) &&
         fits(depth) && fits(value_depth);
}

std::unique_ptr<Kernel> make_kernel(KernelLoader& loader, const operation::Attention& attention) {
  if (!has_attention(loader.machine(), attention.dtype, attention.depth, attention.value_depth))
    fail(ErrorCode::Unsupported, "the GPU has no kernel for this attention");
  return std::make_unique<attention::FlashKernel>(loader, attention);
}

}  // namespace keel::cuda
