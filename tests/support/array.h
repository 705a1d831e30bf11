// Flat host arrays of any element type, seeded random contents for them, and comparisons that explain a mismatch.
#pragma once

#include <cstdint>
#include <initializer_list>
#include <string>
#include <vector>

#include "base/dtype.h"
#include "base/function_ref.h"

namespace keel::test {

// Memory that nothing has written holds this byte. It makes a NaN of every floating-point type, but not one that
// arithmetic produces.
constexpr uint8_t kPoison = 0xff;

class Array {
 public:
  // Poisoned.
  Array(DType dtype, int64_t size);
  static Array of(DType dtype, std::initializer_list<double> values);

  [[nodiscard]] DType dtype() const { return dtype_; }
  [[nodiscard]] int64_t size() const { return bytes() / size_of(dtype_); }
  [[nodiscard]] int64_t bytes() const { return static_cast<int64_t>(bytes_.size()); }
  [[nodiscard]] const uint8_t* data() const { return bytes_.data(); }
  [[nodiscard]] uint8_t* data() { return bytes_.data(); }

  // These throw for an index out of range.
  [[nodiscard]] double at(int64_t index) const;
  [[nodiscard]] int64_t integer_at(int64_t index) const;
  [[nodiscard]] bool is_poison(int64_t index) const;
  // Floating-point types round; integers saturate.
  void set(int64_t index, double value);
  // Integers wrap.
  void set_integer(int64_t index, int64_t value);
  void copy_element(int64_t index, const Array& from, int64_t from_index);

  bool operator==(const Array&) const = default;

 private:
  [[nodiscard]] size_t byte_offset(int64_t index) const;

  DType dtype_;
  std::vector<uint8_t> bytes_;
};

// SplitMix64: the same numbers with every standard library.
class Random {
 public:
  explicit Random(uint64_t seed = 1) : state_(seed) {}

  uint64_t bits();
  // In [low, high).
  double real(double low, double high);
  // In [low, high].
  int64_t integer(int64_t low, int64_t high);
  // In [low, high); rounded down for an integer type.
  Array array(DType dtype, int64_t size, double low = -1, double high = 1);

 private:
  uint64_t state_;
};

// |actual - expected| <= absolute + relative * |expected|. Infinities and NaN match only themselves.
struct Tolerance {
  double absolute = 0;
  double relative = 0;
};

// Each returns "" for a match, and otherwise describes the first wrong elements.

// Integers must be equal, and poison must have stayed poison.
std::string mismatch(const Array& actual, const Array& expected, Tolerance tolerance = {});
// For a floating-point array whose oracle takes `cost` steps an element. Where that is too slow, a sample is compared,
// and the other elements need only have been written.
std::string mismatch(const Array& actual, FunctionRef<double(int64_t)> oracle, int64_t cost, Tolerance tolerance);

}  // namespace keel::test
