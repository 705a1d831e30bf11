// The protocol has no form for a sequence of maps, such as the probabilities of a scikit-learn classifier. It is served
// as a matrix, with a row for each map and a column for each key.
#pragma once

#include <string>
#include <vector>

#include "keelrt/values.h"

namespace keelrt::server {

// The element type of the maps' values, or 0 for any other type than a sequence of maps of numbers.
int32_t map_rows_dtype(const KeelrtValueType& type);

class MapRows {
 public:
  // All the maps have the same keys.
  MapRows(const KeelrtTensor& maps, int32_t dtype);

  // It has the name of `maps`, and lives as long as this.
  [[nodiscard]] KeelrtTensor matrix();
  [[nodiscard]] const std::vector<std::string>& keys() const { return keys_; }

 private:
  KeelrtTensor matrix_;
  std::string values_;
  std::vector<std::string> keys_;
};

}  // namespace keelrt::server
