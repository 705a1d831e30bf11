// A list of distinct Dims, so that a size which many steps or tensors share is evaluated once.
#pragma once

#include <cstddef>
#include <unordered_map>
#include <vector>

#include "shape/dim.h"

namespace keel::runtime {

class DimTable {
 public:
  // Gives the Dim's place in the list.
  int add(const Dim& dim) {
    const auto [entry, is_new] = places_.try_emplace(dim, size());
    if (is_new) dims_.push_back(dim);
    return entry->second;
  }

  [[nodiscard]] int size() const { return static_cast<int>(dims_.size()); }
  [[nodiscard]] const Dim& operator[](int place) const { return dims_[place]; }

 private:
  struct Hash {
    size_t operator()(const Dim& dim) const { return dim.hash(); }
  };

  std::vector<Dim> dims_;
  std::unordered_map<Dim, int, Hash> places_;
};

}  // namespace keel::runtime
