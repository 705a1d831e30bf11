// Launches the kernels of kernels/gemv/unpack_hopper.cu.
#include <algorithm>
#include <vector>

#include "backends/cuda/ops/gemv.h"
#include "backends/cuda/ops/product_maps.h"
#include "base/checked.h"

namespace keel::cuda {
namespace {

class WgmmaUnpacking {
 public:
  WgmmaUnpacking(KernelLoader& loader, const Projections& op) : op_(op), gpu_(loader.machine().gpu) {
#define KEEL_ADD_TILE(type, rows, resident) \
  tiles_.push_back(                         \
      {rows, resident,                      \
       loader.precompiled("unpack", Tier::Hopper, formatted("int{}_{}_" #rows, op.format.bits, type_tag(op.dtype)))});
    KEEL_UNPACK_WGMMA_TILES(KEEL_ADD_TILE, )
#undef KEEL_ADD_TILE
  }

  void operator()(SymbolValues symbols, std::vector<PackedTactic>& tactics) const {
    const int64_t rows = op_.rows.evaluate(symbols);
    for (const Tile& tile : tiles_) {
      const int64_t rounds = ceil_div(blocks_of(tile, rows).count(), gpu_.multiprocessors);
      // Unpacking a tile's weights costs as much as multiplying them by some more rows.
      const double round = bits() == 4 ? 5.4e-5 * (tile.rows + 48) : 3e-5 * (tile.rows + 120);
      tactics.push_back({7.1 + (round * static_cast<double>(rounds * op_.k)), work_of(tile, rows)});
    }
  }

 private:
  struct Tile {
    int rows = 0;
    int resident = 0;
    FunctionSlot function;
  };

  [[nodiscard]] int bits() const { return static_cast<int>(op_.format.bits); }
  [[nodiscard]] Extent3 blocks_of(const Tile& tile, int64_t rows) const {
    return {ceil_div(rows, tile.rows), ceil_div(op_.projections[0].n, gemv::kWgmmaColumns)};
  }

  [[nodiscard]] BoundWork work_of(const Tile& tile, int64_t rows) const {
    const int64_t n = op_.projections[0].n;
    // Blocks that are too large to share a multiprocessor spread over all of them.
    const int64_t resident = blocks_of(tile, rows).count() > gpu_.multiprocessors ? tile.resident : 1;
    const int64_t stage_bytes = gemv::wgmma_stage_bytes(tile.rows, bits());
    const int64_t stages = std::min<int64_t>(
        ((gpu_.shared_bytes_per_block / resident) - (int64_t{2} * gemv::kWgmmaBarrierBytes)) / stage_bytes,
        gemv::kWgmmaMostStages);
    const int64_t shared_bytes = std::max<int64_t>(gemv::kWgmmaBarrierBytes + (stages * stage_bytes),
                                                   resident == 1 ? gpu_.shared_bytes_per_multiprocessor / 2 : 0);
    const LaunchShape shape{
        .blocks = blocks_of(tile, rows), .threads = {gemv::kWgmmaThreads}, .shared_bytes = shared_bytes};
    return {.name = formatted("int{}_{}_{}x{}", bits(), type_tag(op_.dtype), tile.rows, gemv::kWgmmaColumns),
            .run =
                [=, this, &tile](CudaStream& stream, Addresses operands, void* /*workspace*/) {
                  gemv::WgmmaParams params{.storage = storage_of(op_),
                                           .rows = static_cast<int>(rows),
                                           .steps = static_cast<int>(ceil_div(op_.k, gemv::kWgmmaDepth)),
                                           .stages = static_cast<int>(stages),
                                           .parts_per_block = product::make_divisor(op_.format.block / 32)};
                  set_epilogues({&params.matrix, 1}, op_);
                  set_addresses({&params.matrix, 1}, op_, operands);
                  const int64_t row_bytes = params.storage.row_bytes;
                  product::map_tensor(params.x, op_.dtype, operands[Projections::kInput], op_.k, {{rows, op_.k}},
                                      gemv::kWgmmaDepth / 2, tile.rows);
                  product::map_tensor(params.fields, DType::U8,
                                      operands[Projections::index_of(0, Projections::kWeights)], row_bytes,
                                      {{n, row_bytes}}, gemv::wgmma_field_bytes(bits()), gemv::kWgmmaColumns);
                  stream.launch(*tile.function, shape, params);
                },
            .shared_bytes = shared_bytes};
  }

  Projections op_;
  GpuProperties gpu_;
  std::vector<Tile> tiles_;
};

}  // namespace

bool has_wgmma_unpacking(const Machine& machine, DType dtype, const WeightFormat& format, int64_t n) {
  // TMA needs rows of whole vectors.
  return machine.tier == Tier::Hopper && is_half(dtype) && format.block % 32 == 0 &&
         format.blocks * format.block * format.bits % 128 == 0 && n % 2 == 0 &&
         (!format.has_zero_points || format.zero_bits != 0);
}

PackedTactics wgmma_unpacking(KernelLoader& loader, const Projections& op) { return WgmmaUnpacking(loader, op); }

}  // namespace keel::cuda
