#include "tools/images/scores.h"

#include <cmath>
#include <numeric>

#include "tools/common/axis_roles.h"
#include "tools/common/text.h"

namespace keelrt::tools::images {
namespace {

template <class T>
double real_of(T value) {
  if constexpr (std::is_arithmetic_v<T>) {
    return static_cast<double>(value);
  } else {
    return static_cast<float>(value);
  }
}

}  // namespace

void apply_softmax(const TensorView& row) {
  // With more axes, the classes could be on any of them.
  if (!is_float(row.dtype()) || std::ranges::count_if(row.shape(), [](int64_t size) { return size != 1; }) != 1)
    reject("--softmax needs a float for each of several classes, but a row of the output is {}", describe(row));
  with_elements(row, [&]<class T>(std::span<T> scores) {
    double greatest = -HUGE_VAL;
    for (const T score : scores) greatest = std::max(greatest, real_of(score));
    double sum = 0;
    for (const T score : scores) sum += std::exp(real_of(score) - greatest);
    using Real = std::conditional_t<std::is_same_v<T, double>, double, float>;
    for (T& score : scores) score = static_cast<T>(static_cast<Real>(std::exp(real_of(score) - greatest) / sum));
  });
}

std::vector<TensorView> TopK::of(const TensorView& row, int64_t count) {
  values_.clear();
  with_elements(row, [&](auto elements) {
    for (const auto element : elements) values_.push_back(static_cast<float>(real_of(element)));
  });
  if (count > std::ssize(values_)) reject("--top is {}, but a row of the output is only {}", count, describe(row));
  places_.resize(values_.size());
  std::iota(places_.begin(), places_.end(), 0);
  // NaN ranks highest, so that the user sees it.
  const auto key = [&](int64_t at) { return std::pair(std::isnan(values_[at]) ? -HUGE_VALF : -values_[at], at); };
  std::ranges::partial_sort(places_, places_.begin() + count, {}, key);
  places_.resize(count);
  scores_.clear();
  for (const int64_t place : places_) scores_.push_back(values_[place]);
  return {TensorView("class", places_, {count}), TensorView("score", scores_, {count})};
}

TensorView row_at(const TensorView& output, int64_t row) {
  const std::span<const int64_t> shape = output.shape().subspan(1);
  const size_t bytes = byte_count(output.dtype(), shape);
  return {output.raw().name, output.dtype(), shape, static_cast<const char*>(output.data()) + row * bytes, bytes};
}

}  // namespace keelrt::tools::images
