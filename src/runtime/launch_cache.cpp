#include "runtime/launch_cache.h"

#include <algorithm>
#include <utility>

namespace keel::runtime {

bool LaunchCache::is_for(size_t entry, std::span<const int64_t> values) const {
  const int64_t* key = keys_.data() + (entry * dims_.size());
  return std::ranges::all_of(dims_, [&](int dim) { return *key++ == values[dim]; });
}

const std::shared_ptr<Launch>& LaunchCache::get(std::span<const int64_t> values, SymbolValues symbols) {
  if (!launches_.empty() && is_for(latest_, values)) return launches_[latest_];
  for (size_t entry = 0; entry < launches_.size(); ++entry) {
    if (is_for(entry, values)) return launches_[latest_ = entry];
  }
  std::shared_ptr<Launch> launch = step_->kernel->bind(symbols);
  const size_t entry = made_ % kRememberedSizes;
  if (entry == launches_.size()) {
    keys_.resize((entry + 1) * dims_.size());
    launches_.emplace_back();
  }
  ++made_;
  std::ranges::transform(dims_, keys_.data() + (entry * dims_.size()), [&](int dim) { return values[dim]; });
  return launches_[latest_ = entry] = std::move(launch);
}

}  // namespace keel::runtime
