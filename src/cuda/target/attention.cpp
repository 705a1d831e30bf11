// The Kernel of Attention, and its launch.
#include <algorithm>

#include "base/checked.h"
#include "cuda/device/stream.h"
#include "cuda/kernels/attention/params.h"
#include "cuda/target/makers.h"
#include "cuda/target/product_tunable.h"

namespace keel::cuda {
namespace attention {
namespace {

#define KEEL_DEPTH(type, depth) depth,
constexpr std::array kDepths{KEEL_ATTENTION_DEPTHS(KEEL_DEPTH, )};

Operand operand_of(const operation::HeadStrides& strides, SymbolValues symbols) {
  return {.batch_stride = strides.batch.evaluate(symbols),
          .row_stride = strides.row.evaluate(symbols),
          .head_stride = strides.head.evaluate(symbols)};
}

class FlashLaunch final : public Launch {
 public:
  FlashLaunch(std::string name, const Function& function, const LaunchShape& shape, const Params& params)
      : name_(std::move(name)), function_(function), shape_(shape), params_(params) {}

  [[nodiscard]] std::string name() const override { return name_; }

  void run(Stream& stream, std::span<void* const> operands, void* /*workspace*/) override {
    params_.q.data = operands[0];
    params_.k.data = operands[1];
    params_.v.data = operands[2];
    params_.bias.data = operands[3];
    params_.y = operands[4];
    CudaStream::of(stream).launch(function_, shape_, params_);
  }

 private:
  std::string name_;
  const Function& function_;
  LaunchShape shape_;
  Params params_;
};

class FlashKernel final : public TunableKernel {
 public:
  FlashKernel(Workshop& workshop, const operation::Attention& attention)
      : attention_(attention),
        gpu_(workshop.machine().gpu),
        is_turing_(workshop.machine().tier == Tier::Mma75),
        depth_(*std::ranges::lower_bound(kDepths, std::max(attention.depth, attention.value_depth))),
        name_(formatted("flash{}_{}_{}", is_turing_ ? "_turing" : "", attention.dtype == DType::F16 ? "F16" : "BF16",
                        depth_)),
        function_(workshop.precompiled("attention", is_turing_ ? Tier::Mma75 : Tier::Mma, name_)) {}

  [[nodiscard]] std::unique_ptr<Launch> bind(SymbolValues symbols) const override {
    return launch(symbols, ranked_warps(symbols).front());
  }

  [[nodiscard]] std::vector<std::unique_ptr<Launch>> bind_all(SymbolValues symbols) const override {
    std::vector<std::unique_ptr<Launch>> launches;
    for (const int64_t warps : ranked_warps(symbols)) launches.push_back(launch(symbols, warps));
    return launches;
  }

 private:
  [[nodiscard]] int64_t shared_bytes(int64_t warps) const {
    return ((warps * kWarpQueries) + ((is_turing_ ? 2 : 4) * kBlockKeys)) * row_bytes(depth_);
  }

  [[nodiscard]] int64_t all_heads(SymbolValues symbols) const {
    return checked_mul(attention_.batch.evaluate(symbols), attention_.heads.evaluate(symbols));
  }

  // More warps to a block load the keys less often, but spread less evenly.
  [[nodiscard]] std::vector<int64_t> ranked_warps(SymbolValues symbols) const {
    const int64_t needed = ceil_div(attention_.queries.evaluate(symbols), kWarpQueries);
    const int64_t heads = all_heads(symbols);
    const auto cost = [&](int64_t warps) {
      const int64_t rounds = ceil_div(heads * ceil_div(needed, warps), gpu_.multiprocessors);
      return std::pair{ceil_div(rounds * warps, 4) * 4 + (2 * rounds), std::abs(warps - 4)};
    };
    std::vector<int64_t> counts;
    for (int64_t warps = 2; warps <= kMaxWarps && shared_bytes(warps) <= gpu_.shared_bytes_per_block; ++warps) {
      counts.push_back(warps);
    }
    std::ranges::stable_sort(counts, {}, cost);
    return counts;
  }

  [[nodiscard]] std::unique_ptr<Launch> launch(SymbolValues symbols, int64_t warps) const {
    const int64_t queries = attention_.queries.evaluate(symbols);
    const int64_t keys = attention_.keys.evaluate(symbols);
    const int64_t tiles = ceil_div(queries, warps * kWarpQueries);
    index_sized(tiles * warps * kWarpQueries, "queries");
    index_sized(keys + (2 * kBlockKeys), "keys");
    const Params params{.q = operand_of(attention_.q, symbols),
                        .k = operand_of(attention_.k, symbols),
                        .v = operand_of(attention_.v, symbols),
                        .bias = attention_.bias ? operand_of(*attention_.bias, symbols) : Operand{},
                        .heads = product::make_divisor(attention_.heads.evaluate(symbols)),
                        .query_tiles = product::make_divisor(tiles),
                        .queries = static_cast<int>(queries),
                        .keys = static_cast<int>(keys),
                        .depth = static_cast<int>(attention_.depth),
                        .value_depth = static_cast<int>(attention_.value_depth),
                        .scale = attention_.scale,
                        .zero_masked_rows = attention_.zero_masked_rows};
    const LaunchShape shape{
        .blocks = {all_heads(symbols) * tiles}, .threads = {32 * warps}, .shared_bytes = shared_bytes(warps)};
    return std::make_unique<FlashLaunch>(formatted("{}/w{}", name_, warps), *function_, shape, params);
  }

  operation::Attention attention_;
  GpuProperties gpu_;
  bool is_turing_;
  int depth_;
  std::string name_;
  FunctionSlot function_;
};

}  // namespace
}  // namespace attention

bool has_attention(const Machine& machine, DType dtype, int64_t depth, int64_t value_depth) {
  const auto fits = [](int64_t size) { return size > 0 && size % 8 == 0 && size <= attention::kDepths.back(); };
  return is_half(dtype) && machine.tier >= (dtype == DType::F16 ? Tier::Mma75 : Tier::Mma) && fits(depth) &&
         fits(value_depth);
}

std::unique_ptr<Kernel> make_kernel(Workshop& workshop, const operation::Attention& attention) {
  ensure(has_attention(workshop.machine(), attention.dtype, attention.depth, attention.value_depth),
         "the GPU has no kernel for this attention");
  return std::make_unique<attention::FlashKernel>(workshop, attention);
}

}  // namespace keel::cuda
