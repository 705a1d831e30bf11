// Launches the kernels of kernels/gemv/unpack_mma.cu, unpack_f32.cu and unpack_fma.cu.
#include <algorithm>
#include <vector>

#include "backends/cuda/kernels/product/variants.h"
#include "backends/cuda/ops/gemv.h"
#include "backends/cuda/ops/product_parts.h"
#include "backends/cuda/ops/product_problem.h"
#include "base/checked.h"

namespace keel::cuda {
namespace {

// What the names of the kernels that multiply float32 on tensor cores add; empty for all others.
std::string_view float32_family(const Machine& machine, DType dtype) {
  if (dtype != DType::F32) return "";
  if (machine.precision == Precision::Tf32) return "_tf32";
  return has_fast_tf32(machine) ? "_triple" : "";
}

class UnpackingProduct {
 public:
  UnpackingProduct(KernelLoader& loader, const Projections& op)
      : op_(op),
        gpu_(loader.machine().gpu),
        tier_(gemv_tier(loader.machine(), op.dtype)),
        family_(float32_family(loader.machine(), op.dtype)),
        blocks_of_k_(ceil_div(op.k * size_of(op.dtype), product::kBlockBytes)),
        gather_(loader.precompiled("product", Tier::Fma, formatted("gather_{}", op.dtype))) {
    const auto add = [&](int rows, int resident) {
      const int64_t shared_bytes = shared_bytes_of(rows);
      const std::string name = name_of(rows);
      tiles_.push_back({rows, std::clamp<int64_t>(gpu_.shared_bytes_per_multiprocessor / shared_bytes, 1, resident),
                        shared_bytes,
                        family_.empty() ? loader.precompiled("unpack", tier_, name)
                                        : loader.precompiled("unpack_float32", Tier::Mma, name)});
    };
#define KEEL_ADD_UNPACKING(type, rows, resident) add(rows, resident);
    if (!family_.empty()) {
      KEEL_UNPACK_TF32_TILES(KEEL_ADD_UNPACKING, )
    } else if (tier_ == Tier::Fma) {
      KEEL_UNPACK_FMA_TILES(KEEL_ADD_UNPACKING, )
    } else if (tier_ == Tier::Mma75) {
      KEEL_UNPACK_TURING_TILES(KEEL_ADD_UNPACKING, )
    } else {
      KEEL_UNPACK_MMA_TILES(KEEL_ADD_UNPACKING, )
    }
#undef KEEL_ADD_UNPACKING
  }

  void operator()(SymbolValues symbols, std::vector<PackedTactic>& tactics) const {
    const int64_t rows = op_.rows.evaluate(symbols);
    for (const Tile& tile : tiles_) {
      for (const int64_t parts : {1, 2, 3, 4, 6, 8, 12, 16}) {
        // Splitting k serves only to fill the GPU, and each part must have some of it.
        if (parts > 1 && parts * tile_count(tile, rows) > 2 * tile.resident * gpu_.multiprocessors) break;
        if ((parts - 1) * ceil_div(blocks_of_k_, parts) >= blocks_of_k_) continue;
        tactics.push_back({estimate(tile, rows, parts), work_of(tile, rows, parts)});
      }
    }
  }

 private:
  struct Tile {
    int rows = 0;
    int64_t resident = 0;
    int64_t shared_bytes = 0;
    FunctionSlot function;
  };

  [[nodiscard]] std::string name_of(int rows) const {
    return formatted("unpack{}_{}_{}", family_, type_tag(op_.dtype), rows);
  }
  [[nodiscard]] int64_t n() const { return op_.projections[0].n; }
  [[nodiscard]] int64_t tile_count(const Tile& tile, int64_t rows) const {
    return ceil_div(rows, tile.rows) * ceil_div(n(), gemv::kUnpackColumns);
  }

  // The stages, whose place the sums take at the end.
  [[nodiscard]] int64_t shared_bytes_of(int64_t rows) const {
    const int64_t stages = tier_ == Tier::Mma ? product::kAsyncStages : product::kRegisterStages;
    return std::max(stages * (rows + (tier_ == Tier::Fma ? gemv::kUnpackColumns : 0)) * product::kBlockBytes,
                    std::min<int64_t>(rows, gemv::kUnpackFinishedRows) * gemv::kUnpackColumns * size_of(DType::F32));
  }

  [[nodiscard]] double estimate(const Tile& tile, int64_t rows, int64_t parts) const {
    const auto real = [](int64_t number) { return static_cast<double>(number); };
    const int64_t blocks = tile_count(tile, rows) * parts;
    // After the kernel that adds up the parts, the GPU puts blocks together although multiprocessors are left.
    const int64_t least_rounds = parts > 1 && 2 * blocks > gpu_.multiprocessors ? 2 : 1;
    const int64_t rounds = std::max(ceil_div(blocks, gpu_.multiprocessors), least_rounds);
    double work = tier_ == Tier::Fma ? 6.3 / real(size_of(op_.dtype)) : 0.21 + (0.0024 * tile.rows);
    if (!family_.empty()) work = 0.3 + ((family_ == "_tf32" ? 0.004 : 0.012) * tile.rows);
    const double latency = tier_ == Tier::Fma ? 2.3 / real(size_of(op_.dtype)) : 0.4;
    const double step = (real(rounds) * work) + (real(ceil_div(rounds, tile.resident)) * latency);
    const double gathering = parts > 1 ? 0.84 + (2.6e-6 * real(parts * rows * n())) : 0;
    return 2.6 + (real(ceil_div(blocks_of_k_, parts)) * step) + gathering;
  }

  [[nodiscard]] BoundWork work_of(const Tile& tile, int64_t rows, int64_t parts) const {
    gemv::UnpackParams sized{
        {.k = static_cast<int>(op_.k),
         .blocks_per_part = static_cast<int>(ceil_div(blocks_of_k_, parts)),
         .grid = {product::make_divisor(ceil_div(rows, tile.rows)),
                  product::make_divisor(ceil_div(n(), gemv::kUnpackColumns))},
         .partials = product::partials_of(rows, n()),
         .output = product::output_of(
             {.width = {rows, rows}, .n = n(), .y_row_stride = n(), .epilogue = op_.projections[0].epilogue})}};
    sized.storage = storage_of(op_);
    sized.bits = static_cast<int>(op_.format.bits);
    sized.pieces_per_block = product::make_divisor(op_.format.block / gemv::kLeastBlock);
    sized.constant_weights = op_.constant_operands;
    const LaunchShape shape{.blocks = {tile_count(tile, rows), parts},
                            .threads = {gemv::kUnpackThreads},
                            .shared_bytes = tile.shared_bytes};
    return {.name = formatted("{}x{}{}", name_of(tile.rows), gemv::kUnpackColumns,
                              parts > 1 ? formatted("/k{}", parts) : ""),
            .workspace_bytes = parts > 1 ? parts * sized.partials.part_stride * size_of(DType::F32) : 0,
            .run =
                [=, this, &tile](CudaStream& stream, Addresses operands, void* workspace) {
                  gemv::UnpackParams params = sized;
                  params.a = operands[Projections::kInput];
                  params.weights = weights_at(operands, 0);
                  params.partials.sums = static_cast<float*>(workspace);
                  params.output.bias =
                      static_cast<const float*>(operands[Projections::index_of(0, Projections::kBias)]);
                  params.output.residual = operands[Projections::index_of(0, Projections::kResidual)];
                  params.output.y = operands.back();
                  stream.launch(*tile.function, shape, params);
                  product::gather_parts(stream, *gather_, params, 1, parts);
                },
            .shared_bytes = tile.shared_bytes};
  }

  Projections op_;
  GpuProperties gpu_;
  Tier tier_;
  std::string_view family_;
  int64_t blocks_of_k_;
  FunctionSlot gather_;
  std::vector<Tile> tiles_;
};

}  // namespace

PackedTactics unpacking_product(KernelLoader& loader, const Projections& op) { return UnpackingProduct(loader, op); }

}  // namespace keel::cuda
