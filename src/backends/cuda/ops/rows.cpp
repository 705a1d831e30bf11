// Chooses and launches the Norm and Softmax kernels of kernels/rows.cu.
#include "backends/cuda/kernels/rows.h"

#include <algorithm>
#include <array>
#include <bit>

#include "backends/cuda/ops/makers.h"
#include "backends/cuda/ops/simple_kernel.h"
#include "base/checked.h"

namespace keel::cuda {
namespace {

constexpr int64_t kWarp = 32;

struct RowVariant {
  std::string_view name;
  int64_t lanes, packs;
};

#define KEEL_ENTRY(name, ...) RowVariant{#name, __VA_ARGS__},
constexpr std::array kVariants{KEEL_ROW_VARIANTS(KEEL_ENTRY)};
#undef KEEL_ENTRY

int64_t team_size(const RowVariant& variant, int64_t columns) {
  if (variant.packs == 0) return kLargestRowTeam;
  const int64_t least = ceil_div(columns, variant.lanes * variant.packs);
  return least > kWarp ? round_up(least, kWarp) : static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(least)));
}

class RowKernels {
 public:
  struct Choice {
    std::string name;
    FunctionSlot function;
    LaunchShape shape;
    RowParams params;
  };

  RowKernels(KernelLoader& loader, std::string_view kind, std::string_view types)
      : kind_(kind), multiprocessors_(loader.machine().gpu.multiprocessors) {
    for (const RowVariant& variant : kVariants) {
      functions_.push_back(loader.precompiled("rows", Tier::Fma, formatted("{}_{}_{}", kind, variant.name, types)));
    }
  }

  [[nodiscard]] Choice choose(int64_t rows, int64_t columns) const {
    index_sized(checked_mul(rows, columns), "elements");
    const auto suits = [&](const RowVariant& variant) {
      const int64_t team = team_size(variant, columns);
      // A pack for each thread has the least latency, but costs more in reductions once the GPU is full.
      const bool too_spread = variant.packs == 1 && columns > 2 * variant.lanes && rows * team > 512 * multiprocessors_;
      return columns % variant.lanes == 0 && team <= kLargestRowTeam && !too_spread;
    };
    const auto index = static_cast<size_t>(std::ranges::find_if(kVariants, suits) - kVariants.begin());
    const int64_t team = team_size(kVariants[index], columns);
    const int64_t teams = team > kWarp ? 1 : 4 * kWarp / team;
    return {.name = formatted("{} {}", kind_, kVariants[index].name),
            .function = functions_[index],
            .shape = {.blocks = {ceil_div(rows, teams)}, .threads = {team, teams}},
            .params = {.rows = static_cast<int>(rows), .columns = static_cast<int>(columns)}};
  }

 private:
  std::string kind_;
  int64_t multiprocessors_;
  std::vector<FunctionSlot> functions_;
};

}  // namespace

std::unique_ptr<Kernel> make_kernel(KernelLoader& loader, const operation::Norm& norm) {
  if (norm.grouping) return make_group_norm(loader, norm);
  const RowKernels kernels(loader, "norm", formatted("{}_{}", type_tag(norm.input), type_tag(norm.output)));
  return simple_kernel([norm, kernels](SymbolValues symbols) -> BoundWork {
    RowKernels::Choice choice = kernels.choose(norm.rows.evaluate(symbols), norm.columns.evaluate(symbols));
    choice.params.epsilon = norm.epsilon;
    choice.params.inverse_columns = 1 / static_cast<float>(choice.params.columns);
    choice.params.centred = norm.centred;
    return {.name = choice.name,
            .run = [choice, adds = norm.adds](CudaStream& stream, Addresses operands, void*) mutable {
              choice.params.x = operands[0];
              choice.params.scale = static_cast<const float*>(operands[1]);
              choice.params.shift = static_cast<const float*>(operands[2]);
              choice.params.addend = adds ? operands[3] : nullptr;
              choice.params.sum = adds ? operands[4] : nullptr;
              choice.params.y = operands.back();
              stream.launch(*choice.function, choice.shape, choice.params);
            }};
  });
}

std::unique_ptr<Kernel> make_kernel(KernelLoader& loader, const operation::Softmax& softmax) {
  const RowKernels kernels(loader, "softmax", type_tag(softmax.dtype));
  return simple_kernel([softmax, kernels](SymbolValues symbols) -> BoundWork {
    RowKernels::Choice choice = kernels.choose(softmax.rows.evaluate(symbols), softmax.columns.evaluate(symbols));
    return {.name = choice.name, .run = [choice](CudaStream& stream, Addresses operands, void*) mutable {
              choice.params.x = operands[0];
              choice.params.y = operands[1];
              stream.launch(*choice.function, choice.shape, choice.params);
            }};
  });
}

}  // namespace keel::cuda
