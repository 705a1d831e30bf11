#include "runtime/launch_cache.h"

#include <algorithm>
#include <utility>

namespace keel::runtime {

bool LaunchCache::is_for(size_t entry, std::span<const int64_t> values) const {
  if (!launches_[entry]) return false;
  const int64_t* key = keys_.data() + (entry * dims_.size());
  return std::ranges::all_of(dims_, [&](int dim) { return *key++ == values[dim]; });
}

// The launch is dropped if that throws.
bool LaunchCache::resize(size_t entry, SymbolValues symbols) {
  if (launches_[entry].use_count() != 1) return false;
  std::shared_ptr<Launch> launch = std::move(launches_[entry]);
  const bool has_resized = resizer_->resize(*launch, symbols);
  launches_[entry] = std::move(launch);
  return has_resized;
}

const std::shared_ptr<Launch>& LaunchCache::file(size_t entry, std::span<const int64_t> values) {
  std::ranges::transform(dims_, keys_.data() + (entry * dims_.size()), [&](int dim) { return values[dim]; });
  return launches_[latest_ = entry];
}

const std::shared_ptr<Launch>& LaunchCache::get(std::span<const int64_t> values, SymbolValues symbols) {
  if (!launches_.empty() && is_for(latest_, values)) return launches_[latest_];
  for (size_t entry = 0; entry < launches_.size(); ++entry) {
    if (is_for(entry, values)) return launches_[latest_ = entry];
  }
  for (size_t i = 0; resizer_ != nullptr && i < launches_.size(); ++i) {
    if (const size_t entry = (latest_ + i) % launches_.size(); resize(entry, symbols)) return file(entry, values);
  }
  std::shared_ptr<Launch> launch = step_->kernel->bind(symbols);
  const size_t entry = made_ % kRememberedSizes;
  if (entry == launches_.size()) {
    keys_.resize((entry + 1) * dims_.size());
    launches_.emplace_back();
  }
  ++made_;
  launches_[entry] = std::move(launch);
  return file(entry, values);
}

}  // namespace keel::runtime
