// Takes the imported attention with a KV cache, and the eviction from a window-sized one, as they are.
#include "backends/cpu/ops/cached_attention.h"

#include "backends/cpu/ops/cache_eviction.h"
#include "backends/cpu/patterns/patterns.h"
#include "compiler/passes/cache_kinds.h"

namespace keel::cpu {
namespace {

class CpuCachedAttention final : public passes::CachedAttentionKind<CpuKind> {
 public:
  using CachedAttentionKind::CachedAttentionKind;

  [[nodiscard]] std::unique_ptr<Kernel> make_kernel(const Machine& machine, const operation::Composite& op,
                                                    PackedOperands /*packed*/) const override {
    return cpu::make_kernel(machine, form(), op);
  }
};

class CpuCacheEviction final : public passes::CacheEvictionKind<CpuKind> {
 public:
  [[nodiscard]] std::unique_ptr<Kernel> make_kernel(const Machine& machine, const operation::Composite& op,
                                                    PackedOperands /*packed*/) const override {
    return make_eviction_kernel(machine, op);
  }
};

}  // namespace

Graph take_cached_attention(const Graph& graph) {
  return passes::take_caches(graph, {[](const CachedAttention& form, const Values& /*x*/) {
                                       return std::make_shared<CpuCachedAttention>(form);
                                     },
                                     [](const Type& /*cache*/) { return std::make_shared<CpuCacheEviction>(); }});
}

}  // namespace keel::cpu
