#include "tools/common/values.h"

#include <cmath>
#include <limits>
#include <ranges>

#include "tools/common/text.h"

namespace keelrt::tools {
namespace {

constexpr size_t kShownValues = 8;
constexpr size_t kShownItems = 3;

template <class T>
auto as_number(T value) {
  if constexpr (std::is_arithmetic_v<T>) {
    return +value;
  } else {
    return static_cast<float>(value);
  }
}

// Integers keep all their digits.
template <class Number>
std::string number_text(Number value) {
  if constexpr (std::is_integral_v<Number>) {
    return std::to_string(value);
  } else {
    return formatted("{:.6g}", value);
  }
}

template <class T>
void print_statistics(std::span<T> elements) {
  using Number = decltype(as_number(T{}));
  Number low = std::numeric_limits<Number>::max();
  Number high = std::numeric_limits<Number>::lowest();
  double sum = 0;
  size_t finite = 0;
  for (const T element : elements) {
    const Number value = as_number(element);
    if (!std::isfinite(value)) continue;
    low = std::min(low, value);
    high = std::max(high, value);
    sum += static_cast<double>(value);
    ++finite;
  }
  if (finite > 0) print_line("  min {}, max {}, mean {:.6g}", number_text(low), number_text(high), sum / finite);
  if (finite < elements.size()) print_line("  {} values are NaN or infinite", elements.size() - finite);
}

// Control characters are escaped, so that a string cannot steer the terminal.
std::string quoted_text(std::string_view text) {
  std::string shown;
  for (const char c : text) {
    const auto code = static_cast<unsigned char>(c);
    if (c == '"' || c == '\\') shown += '\\';
    shown += code < ' ' || code == 0x7f ? formatted("\\x{:02x}", code) : std::string(1, c);
  }
  return formatted("\"{}\"", shown);
}

std::vector<std::string> first_elements(const TensorView& tensor) {
  std::vector<std::string> shown;
  const size_t count = std::min(tensor.size(), kShownValues);
  if (tensor.dtype() == kString) {
    std::ranges::transform(std::views::take(strings_of(tensor), count), std::back_inserter(shown), quoted_text);
    return shown;
  }
  with_elements(tensor, [&]<class T>(std::span<T> elements) {
    for (const T value : elements.first(count)) shown.push_back(number_text(as_number(value)));
  });
  return shown;
}

// Of a tensor or a map.
std::string contents(const TensorView& value) {
  const bool is_map = value.dtype() == kMap;
  const TensorView& listed = is_map ? parts_of(value)[0] : value;
  std::vector<std::string> shown = first_elements(listed);
  const std::vector<std::string> values = is_map ? first_elements(parts_of(value)[1]) : std::vector<std::string>();
  for (size_t i = 0; i < values.size(); ++i) shown[i] += ": " + values[i];
  if (listed.size() > shown.size()) shown.emplace_back("...");
  return is_map ? formatted("{{{}}}", joined(shown, ", ")) : formatted("[{}]", joined(shown, ", "));
}

}  // namespace

void print_summary(const TensorView& output) {
  print_line("{}", describe(output));
  if (output.dtype() == kSequence) {
    for (size_t index = 0; index < std::min(output.size(), kShownItems); ++index) {
      const TensorView item = parts_of(output)[index].named("");
      print_line("  {}{} {}", index, describe(item), contents(item));
    }
    if (output.size() > kShownItems) print_line("  ...");
  } else if (output.dtype() != kNone) {
    print_line("  {}", contents(output));
  }
  if (holds_numbers(output.dtype()) && output.size() > kShownValues)
    with_elements(output, []<class T>(std::span<T> elements) { print_statistics(elements); });
}

std::optional<HostTensor> rows_of_maps(const TensorView& value) {
  if (value.dtype() != kSequence || value.size() == 0 || parts_of(value)[0].dtype() != kMap) return std::nullopt;
  const TensorView& first = parts_of(parts_of(value)[0])[1];
  HostTensor rows{.dtype = first.dtype(), .shape = {value.shape()[0], first.shape()[0]}};
  for (const TensorView& map : parts_of(value)) {
    const auto* row = static_cast<const std::byte*>(parts_of(map)[1].data());
    rows.data.insert(rows.data.end(), row, row + byte_count(first.dtype(), first.shape()));
  }
  return rows;
}

}  // namespace keelrt::tools
