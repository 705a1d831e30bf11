// The bindings of one segment in one context. New sizes get a binding of their own, unless one that exists can follow
// them cheaply, as a decoder's does from token to token.
#pragma once

#include <memory>
#include <vector>

#include "runtime/binding.h"

namespace keel::runtime {

class BindingCache {
 public:
  // `records` is that of the device.
  BindingCache(const Plan& plan, const Segment& segment, bool records, const std::vector<bool>& is_skipped)
      : index_(plan, segment, is_skipped), records_(records) {}

  // Null if an assumption fails at these sizes, which is then left in `refuted`. Throws if a requirement fails.
  Binding* find(SymbolValues symbols, const Guard*& refuted);

 private:
  using Place = std::vector<std::unique_ptr<Binding>>::iterator;

  // Sizes that a binding has moved on from. It can return to them without allocating.
  struct Departure {
    uint64_t key_hash = 0;
    const Binding* binding = nullptr;
  };

  // Sets `repeats` if it makes a binding for sizes that another has had.
  Place bind(SymbolValues symbols, bool& repeats);
  Place nearest();
  // `departures_ago` is 0 unless the binding has had the new sizes before.
  [[nodiscard]] bool should_move(Binding& binding, size_t departures_ago) const;

  SegmentIndex index_;
  bool records_;
  std::vector<std::unique_ptr<Binding>> bindings_;  // the most recently used first
  std::vector<int64_t> key_;                        // of the new sizes
  std::vector<Departure> departures_;               // a ring
  size_t departure_count_ = 0;
  uint64_t runs_ = 0;
};

}  // namespace keel::runtime
