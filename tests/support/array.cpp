#include "support/array.h"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "base/scalar_math.h"

namespace keel::test {
namespace {

template <class To, class From>
To converted(From value) {
  if constexpr (std::is_class_v<From> || std::is_class_v<To>) {
    if constexpr (std::is_class_v<To>) {
      return To(static_cast<float>(value));
    } else {
      return scalar::convert<To>(static_cast<float>(value));
    }
  } else {
    return scalar::convert<To>(value);
  }
}

template <class Value>
Value read(DType dtype, const uint8_t* address) {
  return with_storage_type(dtype, [&]<class T>(std::type_identity<T>) {
    T element;
    std::memcpy(&element, address, sizeof(T));
    return converted<Value>(element);
  });
}

template <class Value>
void write(DType dtype, uint8_t* address, Value value) {
  with_storage_type(dtype, [&]<class T>(std::type_identity<T>) {
    const T element = converted<T>(value);
    std::memcpy(address, &element, sizeof(T));
  });
}

bool is_close(double actual, double expected, Tolerance tolerance) {
  if (std::isnan(expected)) return std::isnan(actual);
  if (std::isinf(expected)) return actual == expected;
  return std::abs(actual - expected) <= tolerance.absolute + (tolerance.relative * std::abs(expected));
}

std::string describe(const Array& array, int64_t index) {
  if (!is_float(array.dtype())) return formatted("{}", array.integer_at(index));
  return array.is_poison(index) ? "poison (not written, or made from memory outside the inputs)"
                                : formatted("{}", array.at(index));
}

class Report {
 public:
  void add(int64_t index, FunctionRef<std::string()> describe_fault) {
    if (++count_ <= kShown) text_ += formatted("\n  [{}] {}", index, describe_fault());
  }

  [[nodiscard]] std::string text(int64_t size) const {
    return count_ == 0 ? "" : formatted("found {} wrong elements among {}:{}", count_, size, text_);
  }

 private:
  static constexpr int kShown = 5;
  int64_t count_ = 0;
  std::string text_;
};

}  // namespace

Array::Array(DType dtype, int64_t size) : dtype_(dtype), bytes_(size * size_of(dtype), kPoison) {}

Array Array::of(DType dtype, std::initializer_list<double> values) {
  Array array(dtype, std::ssize(values));
  int64_t index = 0;
  for (const double value : values) array.set(index++, value);
  return array;
}

size_t Array::byte_offset(int64_t index) const {
  const int64_t offset = index * size_of(dtype_);
  if (offset < 0 || offset >= bytes()) fail(ErrorCode::Internal, "the test uses element {} of {}", index, size());
  return offset;
}

double Array::at(int64_t index) const { return read<double>(dtype_, &bytes_[byte_offset(index)]); }
int64_t Array::integer_at(int64_t index) const { return read<int64_t>(dtype_, &bytes_[byte_offset(index)]); }
void Array::set(int64_t index, double value) { write(dtype_, &bytes_[byte_offset(index)], value); }
void Array::set_integer(int64_t index, int64_t value) { write(dtype_, &bytes_[byte_offset(index)], value); }

bool Array::is_poison(int64_t index) const {
  const uint8_t* first = &bytes_[byte_offset(index)];
  return std::all_of(first, first + size_of(dtype_), [](uint8_t byte) { return byte == kPoison; });
}

void Array::copy_element(int64_t index, const Array& from, int64_t from_index) {
  std::memcpy(&bytes_[byte_offset(index)], &from.bytes_[from.byte_offset(from_index)], size_of(dtype_));
}

uint64_t Random::bits() {
  uint64_t word = state_ += 0x9e3779b97f4a7c15U;
  word = (word ^ (word >> 30)) * 0xbf58476d1ce4e5b9U;
  word = (word ^ (word >> 27)) * 0x94d049bb133111ebU;
  return word ^ (word >> 31);
}

double Random::real(double low, double high) {
  return low + ((high - low) * static_cast<double>(bits() >> 11) * 0x1p-53);
}

int64_t Random::integer(int64_t low, int64_t high) {
  return low + static_cast<int64_t>(bits() % static_cast<uint64_t>(high - low + 1));
}

Array Random::array(DType dtype, int64_t size, double low, double high) {
  Array array(dtype, size);
  for (int64_t i = 0; i < size; ++i) array.set(i, is_float(dtype) ? real(low, high) : std::floor(real(low, high)));
  return array;
}

std::string mismatch(const Array& actual, const Array& expected, Tolerance tolerance) {
  const int64_t size = actual.size();
  if (actual.dtype() != expected.dtype() || size != expected.size()) {
    return formatted("{}[{}], not {}[{}]", actual.dtype(), size, expected.dtype(), expected.size());
  }
  if (actual == expected) return "";
  Report report;
  for (int64_t i = 0; i < size; ++i) {
    const bool matches = is_float(actual.dtype()) ? actual.is_poison(i) == expected.is_poison(i) &&
                                                        is_close(actual.at(i), expected.at(i), tolerance)
                                                  : actual.integer_at(i) == expected.integer_at(i);
    if (!matches) report.add(i, [&] { return describe(actual, i) + ", not " + describe(expected, i); });
  }
  return report.text(size);
}

std::string mismatch(const Array& actual, FunctionRef<double(int64_t)> oracle, int64_t cost, Tolerance tolerance) {
  constexpr int64_t kSteps = 1'000'000;
  constexpr int64_t kFewestSamples = 1000;
  constexpr int64_t kEdge = 64;  // the first and last elements are always compared
  const int64_t size = actual.size();
  const int64_t gap = size / std::max(kFewestSamples, kSteps / (cost + 10));
  Random random;
  Report report;
  int64_t next_sample = 0;
  for (int64_t i = 0; i < size; ++i) {
    if (actual.is_poison(i)) {
      report.add(i, [&] { return describe(actual, i); });
    } else if (i >= next_sample || i < kEdge || i >= size - kEdge) {
      next_sample = i + random.integer(1, std::max<int64_t>(1, (2 * gap) - 1));
      const double expected = oracle(i);
      if (is_close(actual.at(i), expected, tolerance)) continue;
      report.add(i, [&] { return formatted("{}, not {}", actual.at(i), expected); });
    }
  }
  return report.text(size);
}

}  // namespace keel::test
