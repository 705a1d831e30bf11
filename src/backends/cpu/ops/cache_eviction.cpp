#include "backends/cpu/ops/cache_eviction.h"

#include <cstring>

#include "ir/cached_attention.h"

namespace keel::cpu {
namespace {

// One head of one cache.
struct EvictedHead {
  const std::byte* past;
  const std::byte* new_rows;
  std::byte* present;
  int64_t capacity, row_bytes;

  void apply(const CacheMove& move) const {
    const int64_t kept = std::max(move.before - move.dropped, 0);
    const int64_t skipped = std::max(move.dropped - move.before, 0);
    const int64_t added = std::min(move.count - skipped, capacity - kept);
    if (kept > 0 && (present != past || move.dropped > 0))
      std::memmove(present, past + (move.dropped * row_bytes), kept * row_bytes);
    std::byte* tail = std::copy_n(new_rows + (skipped * row_bytes), added * row_bytes, present + (kept * row_bytes));
    if (present != past) std::fill(tail, present + (capacity * row_bytes), std::byte{0});
  }
};

}  // namespace

std::unique_ptr<Kernel> make_eviction_kernel(const Machine& machine, const operation::Composite& op) {
  return kernel_of([=](SymbolValues symbols) {
    const std::vector<int64_t> shape = evaluate(op.results[0].shape, symbols);
    const int64_t kv_heads = shape[1];
    const int64_t heads = shape[0] * kv_heads;
    const int64_t capacity = shape[2];
    const int64_t row_bytes = shape[3] * size_of(op.results[0].dtype);
    const int64_t tokens = op.operands[CacheEviction::kNewRows].shape[2].evaluate(symbols);
    const int64_t caches = std::ssize(op.results);
    const Split split(machine, caches * heads, static_cast<double>(capacity * row_bytes) / 16);
    return launch_of("cache eviction", 0, [=](const Call& call) {
      if (call.fault != 0) return;
      split.run(call.team, [&](int64_t first, int64_t end, int /*seat*/) {
        for (int64_t item = first; item < end; ++item) {
          const int64_t cache = item / heads;
          const int64_t head = item % heads;
          const auto operand = [&](int64_t which) { return (cache * CacheEviction::kOperandsOfCache) + which; };
          const EvictedHead rows{
              call.operand<std::byte>(operand(CacheEviction::kPast)) + (head * capacity * row_bytes),
              call.operand<std::byte>(operand(CacheEviction::kNewRows)) + (head * tokens * row_bytes),
              call.operand<std::byte>((caches * CacheEviction::kOperandsOfCache) + cache) +
                  (head * capacity * row_bytes),
              capacity, row_bytes};
          rows.apply(CacheMove::within(call.operand<int>(operand(CacheEviction::kMoves)) + (head / kv_heads * 3),
                                       static_cast<int>(capacity), static_cast<int>(tokens)));
        }
      });
    });
  });
}

}  // namespace keel::cpu
