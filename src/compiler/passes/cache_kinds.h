// What the back ends share of taking the composites of ir/cached_attention.h. `Base` is a back end's KernelKind.
#pragma once

#include <memory>
#include <utility>

#include "base/function_ref.h"
#include "ir/builder.h"
#include "ir/cached_attention.h"
#include "plan/composite.h"

namespace keel::passes {

template <class Base>
class CachedAttentionKind : public Base {
 public:
  explicit CachedAttentionKind(CachedAttention form) : form_(std::move(form)) {}

  [[nodiscard]] std::string name() const override { return form_.name(); }
  [[nodiscard]] std::vector<std::string> faults() const override { return form_.faults(); }

  // Q, K and V are often parts of one projection, and a bias is often broadcast.
  [[nodiscard]] bool reads_strided(size_t index, const operation::Operand& operand) const override {
    return (index <= CachedAttention::kValues || index == CachedAttention::kBias) && operand.strides.back() == 1;
  }

  [[nodiscard]] std::optional<size_t> tied_operand(size_t result) const override {
    if (result == CachedAttention::kMixed || form_.presents == CachedAttention::Presents::NewRows) return std::nullopt;
    return result == CachedAttention::kPresentKeys ? CachedAttention::kPastKeys : CachedAttention::kPastValues;
  }

 protected:
  [[nodiscard]] const CachedAttention& form() const { return form_; }

 private:
  CachedAttention form_;
};

template <class Base>
class CacheEvictionKind : public Base {
 public:
  [[nodiscard]] std::string name() const override { return CacheEviction().name(); }
  [[nodiscard]] std::optional<size_t> tied_operand(size_t result) const override {
    return (result * CacheEviction::kOperandsOfCache) + CacheEviction::kPast;
  }
  [[nodiscard]] bool is_repeatable_in_place() const override { return false; }
};

// The sizes of a CachedAttention that its kernel is made for.
class CacheSizes {
 public:
  CacheSizes(const CachedAttention& form, const operation::Composite& op);

  // How many keys any sample may have.
  [[nodiscard]] const Dim& keys() const { return keys_; }
  [[nodiscard]] CacheLimits limits(SymbolValues symbols) const;

 private:
  Dim tokens_, most_before_, keys_, is_prompt_;
};

// Each gives the kind that has a kernel for the node, or null.
struct CacheKinds {
  FunctionRef<std::shared_ptr<const KernelKind>(const CachedAttention& form, const Values& operands)> attention;
  FunctionRef<std::shared_ptr<const KernelKind>(const Type& cache)> eviction;
};

// Also moves the evictions whose results only the caller reads to the graph's end, and joins them.
Graph take_caches(const Graph& graph, const CacheKinds& kinds);

}  // namespace keel::passes
