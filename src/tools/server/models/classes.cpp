#include "tools/server/models/classes.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <numeric>

namespace keelrt::server {
namespace {

std::vector<double> values_of(const Output& tensor) {
  std::vector<double> values(element_count(tensor.shape));
  keel::with_storage_type(tensor.type->element(), [&]<class T>(std::type_identity<T>) {
    for (size_t index = 0; index < values.size(); ++index) {
      T element{};
      std::memcpy(static_cast<void*>(&element), &tensor.contents[index * sizeof(T)], sizeof(T));
      values[index] = static_cast<double>(static_cast<std::conditional_t<std::is_arithmetic_v<T>, T, float>>(element));
    }
  });
  return values;
}

}  // namespace

Output best_classes(const Output& scores, bool has_batch_axis, size_t count, std::span<const std::string> labels) {
  const std::vector<double> values = values_of(scores);
  has_batch_axis &= !scores.shape.empty();
  const size_t rows = has_batch_axis ? scores.shape.front() : 1;
  std::vector<size_t> order(values.size() / std::max<size_t>(rows, 1));
  const auto kept = static_cast<int64_t>(std::min(count, order.size()));
  Output best{&datatype_named("BYTES"), has_batch_axis ? Shape{scores.shape.front(), kept} : Shape{kept}};
  for (size_t row = 0; row < rows && kept > 0; ++row) {
    const double* of_row = values.data() + (row * order.size());
    const auto rank = [&](size_t index) {
      return std::pair(std::isnan(of_row[index]) ? INFINITY : -of_row[index], index);
    };
    std::iota(order.begin(), order.end(), 0);
    std::ranges::partial_sort(order, order.begin() + kept, {}, rank);
    for (const size_t index : std::span(order).first(kept)) {
      const int decimals = keel::is_float(scores.type->element()) ? 6 : 0;
      const std::string label = index < labels.size() && !labels[index].empty() ? ":" + labels[index] : "";
      append_element(best.contents, formatted("{:.{}f}:{}{}", of_row[index], decimals, index, label));
    }
  }
  best.bytes = best.contents.size();
  return best;
}

}  // namespace keelrt::server
