#include "runtime/binding_cache.h"

#include <algorithm>
#include <functional>
#include <numeric>

#include "base/hash.h"

namespace keel::runtime {
namespace {

// Up to this share of its steps, a change costs a binding next to nothing.
constexpr double kSlightChange = 0.125;
// Up to this one, a binding follows sizes that creep upwards, since each is likely to come only once.
constexpr double kModerateChange = 0.75;
constexpr int64_t kLongestCreep = 16;
// Sizes that return within this many changes alternate, and are worth a recording each.
constexpr size_t kShortCycle = 4;
constexpr size_t kSpareBindings = 16;

uint64_t hash_of_key(std::span<const int64_t> key) {
  return hash_of(std::string_view(reinterpret_cast<const char*>(key.data()), key.size_bytes()));
}

}  // namespace

Binding* BindingCache::find(SymbolValues symbols, const Guard*& refuted) {
  auto found = std::ranges::find_if(bindings_, [&](const auto& binding) { return binding->is_for(symbols); });
  bool repeats = found != bindings_.end();
  if (!repeats) {
    refuted = index_.evaluate(symbols);
    if (refuted != nullptr) return nullptr;
    found = bind(symbols, repeats);
  }
  (*found)->count_run(++runs_, repeats);
  std::rotate(bindings_.begin(), found, found + 1);
  // Destroying a recording is slow, so it is left to the runs that are slow anyway, because they make one. Work that is
  // queued needs nothing of its binding, so this takes no wait.
  if (bindings_.size() > kRememberedSizes + (bindings_.front()->is_first_repeat() || !records_ ? 0 : kSpareBindings))
    bindings_.pop_back();
  return bindings_.front().get();
}

BindingCache::Place BindingCache::nearest() {
  return std::ranges::min_element(bindings_, {}, [&](const auto& binding) {
    return std::inner_product(key_.begin(), key_.end(), binding->key().begin(), 0, std::plus(), std::not_equal_to());
  });
}

bool BindingCache::should_move(Binding& binding, size_t departures_ago) const {
  const std::optional<double> share = binding.share_to_bind();
  if (!share) return false;
  if (*share <= kSlightChange && !binding.is_unstable()) return true;
  if (records_ && binding.has_repeated()) return false;
  if (departures_ago > 0) return !records_ || departures_ago > kShortCycle;
  const auto creeps = [](int64_t from, int64_t to) { return from <= to && to <= from + kLongestCreep; };
  return *share <= kModerateChange && std::ranges::equal(binding.key(), key_, creeps);
}

BindingCache::Place BindingCache::bind(SymbolValues symbols, bool& repeats) {
  key_.clear();
  for (const SymbolId symbol : index_.segment.symbols) key_.push_back(symbols[symbol]);
  const uint64_t hash = hash_of_key(key_);
  auto place = bindings_.end();
  size_t departures_ago = 0;
  for (size_t ago = 1; ago <= departures_.size() && place == bindings_.end(); ++ago) {
    const Departure& departure = departures_[(departure_count_ - ago) % kRememberedSizes];
    if (departure.key_hash != hash) continue;
    place = std::ranges::find(bindings_, departure.binding, &std::unique_ptr<Binding>::get);
    if (place != bindings_.end()) departures_ago = ago;
  }
  if (place == bindings_.end()) place = nearest();

  if (place != bindings_.end() && should_move(**place, departures_ago)) {
    departures_.reserve(kRememberedSizes);
    if (departures_.size() < kRememberedSizes) departures_.emplace_back();
    departures_[departure_count_++ % kRememberedSizes] = {hash_of_key((*place)->key()), place->get()};
    try {
      (*place)->move_to(symbols);
    } catch (...) {
      bindings_.erase(place);
      throw;
    }
    return place;
  }
  auto binding = std::make_unique<Binding>(index_, symbols);
  repeats = departures_ago > 0;
  return bindings_.insert(bindings_.end(), std::move(binding));
}

}  // namespace keel::runtime
