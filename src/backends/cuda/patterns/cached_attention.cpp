// Gives attention with a KV cache, and the eviction from a window-sized one, their kernels.
#include "backends/cuda/ops/cached_attention.h"

#include "backends/cuda/ops/cache_eviction.h"
#include "backends/cuda/ops/split_attention.h"
#include "backends/cuda/patterns/patterns.h"
#include "compiler/passes/cache_kinds.h"

namespace keel::cuda {
namespace {

class GpuCachedAttention final : public passes::CachedAttentionKind<GpuKind> {
 public:
  using CachedAttentionKind::CachedAttentionKind;

  [[nodiscard]] std::string text(const operation::Composite& op) const override {
    const auto mark = [&](size_t index, const char* text) { return op.operands[index] ? text : ""; };
    return formatted("cached_{}{}{}{}{}", keel::to_string(Operation(attention_within(form(), op))),
                     mark(CachedAttention::kQueryNorm, " +norms"), mark(CachedAttention::kCosines, " +rotary"),
                     form().coding_text(), mark(CachedAttention::kBeams, " +beams"));
  }

  [[nodiscard]] std::optional<Operation> nearest(const operation::Composite& op) const override {
    return attention_within(form(), op);
  }

  [[nodiscard]] std::unique_ptr<Kernel> make_kernel(KernelLoader& loader,
                                                    const operation::Composite& op) const override {
    return cuda::make_kernel(loader, form(), op);
  }
};

class GpuCacheEviction final : public passes::CacheEvictionKind<GpuKind> {
 public:
  [[nodiscard]] std::unique_ptr<Kernel> make_kernel(KernelLoader& loader,
                                                    const operation::Composite& op) const override {
    return make_eviction_kernel(loader, op);
  }
};

// The kernels move a cache's rows 16 bytes at a time.
bool has_whole_pieces(const Type& cache) { return (cache.shape.back() * size_of(cache.dtype)).divisible_by(16); }

}  // namespace

Graph take_cached_attention(const Graph& graph, const PatternContext& /*context*/) {
  const auto attention = [](const CachedAttention& form, const Values& x) {
    const auto moves = [&](size_t index) { return !x[index] || has_whole_pieces(x[index].type()); };
    const Value q = x[CachedAttention::kQueries];
    return attention::has_split_kernel(q.dtype(), q.dim(3).value()) && moves(CachedAttention::kPastKeys) &&
                   moves(CachedAttention::kPastValues)
               ? std::make_shared<GpuCachedAttention>(form)
               : nullptr;
  };
  const auto eviction = [](const Type& cache) {
    return has_whole_pieces(cache) ? std::make_shared<GpuCacheEviction>() : nullptr;
  };
  return passes::take_caches(graph, {attention, eviction});
}

}  // namespace keel::cuda
