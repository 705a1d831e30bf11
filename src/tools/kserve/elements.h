// From the numbers that a request spells out to the binary form of a tensor's elements.
#pragma once

#include <cmath>
#include <limits>
#include <string>
#include <utility>

#include "tools/kserve/inference.h"

namespace keelrt::server {

// Whether T holds the value: exactly if it is an integer type, and else without overflowing.
template <class T, class Number>
bool converts(Number value, T& element) {
  if constexpr (std::is_same_v<T, double>) {
    element = static_cast<double>(value);
    return true;
  } else if constexpr (!std::is_integral_v<T>) {
    element = T(static_cast<float>(value));
    return std::isfinite(static_cast<float>(element)) || !std::isfinite(static_cast<double>(value));
  } else if constexpr (std::is_integral_v<Number>) {
    element = static_cast<T>(value);
    return std::in_range<T>(value);
  } else {
    // Past this a double may not be the integer that was written.
    constexpr double kExact = 0x1p53;
    return std::abs(value) <= kExact && value == std::trunc(value) && converts(static_cast<int64_t>(value), element);
  }
}

// `Number` is int64_t, uint64_t or double.
template <class Number>
void append_number(Input& input, Number value) {
  const Datatype& type = *input.type;
  const bool fits = !type.is_bytes() && keel::with_storage_type(type.element(), [&]<class T>(std::type_identity<T>) {
    T element{};
    if (!converts(value, element) || (type.element() == keel::DType::Bool && value > 1)) return false;
    input.decoded->append(reinterpret_cast<const char*>(&element), sizeof(element));
    return true;
  });
  if (!fits) reject("the input \"{}\" is {}, which cannot hold {}", input.name, type.name, value);
}

}  // namespace keelrt::server
