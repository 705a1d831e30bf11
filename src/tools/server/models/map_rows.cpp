#include "tools/server/models/map_rows.h"

#include <span>

namespace keelrt::server {
namespace {

template <class T>
std::span<const T> items_in(const KeelrtTensor& vector) {
  return {static_cast<const T*>(vector.data), static_cast<size_t>(vector.shape[0])};
}

}  // namespace

int32_t map_rows_dtype(const KeelrtValueType& type) {
  if (type.dtype != KEELRT_SEQUENCE || type.element->dtype != KEELRT_MAP) return 0;
  const int32_t values = type.element->element->dtype;
  return keelrt_dtype_size(values) > 0 ? values : 0;
}

MapRows::MapRows(const KeelrtTensor& maps, int32_t dtype)
    : matrix_{.name = maps.name, .dtype = dtype, .rank = 2, .shape = {maps.shape[0], 0}} {
  for (const KeelrtTensor& map : items_in<KeelrtTensor>(maps)) {
    const KeelrtTensor& values = items_in<KeelrtTensor>(map)[1];
    values_.append(static_cast<const char*>(values.data), values.shape[0] * keelrt_dtype_size(dtype));
  }
  if (maps.shape[0] == 0) return;
  const KeelrtTensor& keys = items_in<KeelrtTensor>(items_in<KeelrtTensor>(maps)[0])[0];
  matrix_.shape[1] = keys.shape[0];
  if (keys.dtype == KEELRT_STRING) {
    for (const KeelrtString& key : items_in<KeelrtString>(keys)) keys_.emplace_back(key.data, key.size);
  } else {
    for (const int64_t key : items_in<int64_t>(keys)) keys_.push_back(std::to_string(key));
  }
}

KeelrtTensor MapRows::matrix() {
  matrix_.data = values_.data();
  matrix_.bytes = values_.size();
  return matrix_;
}

}  // namespace keelrt::server
