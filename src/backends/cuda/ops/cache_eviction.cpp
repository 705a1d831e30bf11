#include "backends/cuda/ops/cache_eviction.h"

#include "backends/cuda/kernels/attention/eviction_params.h"
#include "backends/cuda/ops/simple_kernel.h"
#include "base/checked.h"
#include "ir/cached_attention.h"

namespace keel::cuda {

std::unique_ptr<Kernel> make_eviction_kernel(KernelLoader& loader, const operation::Composite& op) {
  const FunctionSlot copy_fault = loader.precompiled("cache_eviction", Tier::Fma, "copy_fault");
  const FunctionSlot evict = loader.precompiled("cache_eviction", Tier::Fma, "evict_rows");
  return simple_kernel([=](SymbolValues symbols) {
    const std::vector<int64_t> shape = evaluate(op.results[0].shape, symbols);
    const attention::EvictionParams sizes{
        .kv_heads = index_sized(shape[1], "heads"),
        .capacity = index_sized(shape[2], "rows"),
        .tokens = index_sized(op.operands[CacheEviction::kNewRows].shape[2].evaluate(symbols), "tokens"),
        .row_pieces = index_sized(shape[3] * size_of(op.results[0].dtype) / 16, "columns")};
    const int64_t blocks = shape[0] * shape[1] * ceil_div(sizes.row_pieces, attention::kStripPieces);
    const int64_t caches = std::ssize(op.results);
    const auto run = [=](CudaStream& stream, Addresses operands, void* workspace) {
      attention::EvictionParams params = sizes;
      params.halted = static_cast<const uint32_t*>(workspace);
      for (int64_t i = 0; i < caches; ++i) {
        const Addresses own = operands.subspan(i * CacheEviction::kOperandsOfCache);
        params.caches[i] = {own[CacheEviction::kPast], own[CacheEviction::kNewRows],
                            static_cast<const int*>(own[CacheEviction::kMoves]), operands.last(caches)[i]};
      }
      stream.launch(*copy_fault, {.blocks = {1}, .threads = {1}}, stream.fault_address(), workspace);
      stream.launch(*evict, {.blocks = {blocks, caches}, .threads = {attention::kEvictionThreads}}, params);
    };
    return BoundWork{"evict_rows", sizeof(uint32_t), run};
  });
}

}  // namespace keel::cuda
