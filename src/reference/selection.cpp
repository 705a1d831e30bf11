// The primitives whose results are positions or masks.
#include <algorithm>
#include <cmath>
#include <numeric>

#include "reference/primitives.h"

namespace keel::reference {
namespace {

template <class T>
void sort_rows(bool descending, const std::vector<T>& keys, const Tensor& result) {
  const auto ascends = [](T a, T b) { return a < b || (std::isnan(b) && !std::isnan(a)); };
  const int64_t columns = result.shape().back();
  for (int64_t first = 0; first < result.size(); first += columns) {
    const std::span<int64_t> order = result.elements<int64_t>().subspan(first, columns);
    std::iota(order.begin(), order.end(), 0);
    std::ranges::stable_sort(order, [&](int64_t i, int64_t j) {
      return descending ? ascends(keys[first + j], keys[first + i]) : ascends(keys[first + i], keys[first + j]);
    });
  }
}

bool overlaps(const float* a, const float* b, float threshold) {
  const auto area = [](const float* box) { return (box[2] - box[0]) * (box[3] - box[1]); };
  const auto common = [&](int low) {
    return std::max(std::min(a[low + 2], b[low + 2]) - std::max(a[low], b[low]), 0.0F);
  };
  const float intersection = common(0) * common(1);
  return area(a) > 0 && area(b) > 0 && intersection / (area(a) + area(b) - intersection) > threshold;
}

}  // namespace

void check_index(int64_t size, const Tensor& indices, const Tensor& result) {
  std::ranges::transform(indices.elements<int64_t>(), result.elements<int64_t>().begin(), [&](int64_t index) {
    if (index < -size || index >= size) {
      fail(ErrorCode::InvalidArgument, "the index {} is out of range for an axis of size {}", index, size);
    }
    return index < 0 ? index + size : index;
  });
}

void sort(bool descending, const Tensor& keys, const Tensor& result) {
  if (is_float(keys.dtype())) {
    sort_rows(descending, keys.reals(), result);
  } else {
    sort_rows(descending, keys.integers(), result);
  }
}

Tensors non_zero(const Tensor& mask) {
  std::vector<int64_t> positions;
  for (int64_t i = 0; i < mask.size(); ++i) {
    if (mask.bytes()[i] != 0) positions.push_back(i);
  }
  const std::vector<int64_t> count{std::ssize(positions)};
  positions.resize(mask.size());
  return {Tensor::of(DType::I64, mask.shape(), positions), Tensor::of(DType::I64, {1}, count)};
}

void non_max_suppression(int64_t limit, const Tensors& inputs, const Tensor& result) {
  const float threshold = inputs[2].elements<float>()[0];
  std::vector<const float*> kept;
  for (int64_t i = 0; i < result.size(); ++i) {
    if (i % result.shape()[1] == 0) kept.clear();
    const float* box = &inputs[0].elements<float>()[i * 4];
    const bool keeps = inputs[1].bytes()[i] != 0 && std::ssize(kept) < limit &&
                       std::ranges::none_of(kept, [&](const float* other) { return overlaps(box, other, threshold); });
    if (keeps) kept.push_back(box);
    result.elements<uint8_t>()[i] = keeps ? 1 : 0;
  }
}

}  // namespace keel::reference
