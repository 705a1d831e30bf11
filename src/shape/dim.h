// Symbolic sizes. A Dim is an integer polynomial over symbols and over floor divisions, minima and maxima of other
// Dims, kept in one canonical form: two Dims that compare equal have the same value for every input.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <vector>

#include "base/error.h"

namespace keel {

using SymbolId = int;

// The current value of each symbol, indexed by SymbolId.
using SymbolValues = std::span<const int64_t>;

// No size or position is taken to lie outside [-kDimLimit, kDimLimit].
constexpr int64_t kDimLimit = int64_t{1} << 48;

// Both ends are included; the limits of int64_t stand for "unbounded".
struct Range {
  int64_t low = 0;
  int64_t high = 0;
};

struct Symbol {
  SymbolId id = 0;
  std::string name;
  Range range;
  bool from_input_shape = false;  // otherwise its value comes from tensor data, in the middle of a run
};

// Thrown by arithmetic whose result would take too long to evaluate.
struct DimTooLarge : Error {
  DimTooLarge() : Error(ErrorCode::Unsupported, "a size is computed by too large an expression") {}
};

struct DimTerm;

class Dim {
 public:
  Dim() = default;
  Dim(int64_t value) : constant_(value) {}
  explicit Dim(Symbol symbol);

  [[nodiscard]] bool is_constant() const { return terms_ == nullptr; }
  // Only for a constant.
  [[nodiscard]] int64_t value() const;
  // Null unless this is exactly one symbol.
  [[nodiscard]] const Symbol* symbol() const;
  [[nodiscard]] Range range() const;
  // True if that holds whatever the symbols are.
  [[nodiscard]] bool divisible_by(int64_t divisor) const;
  [[nodiscard]] bool depends_on_data() const;
  void collect_symbols(std::set<SymbolId>& symbols) const;
  // Allocates nothing.
  [[nodiscard]] int64_t evaluate(SymbolValues symbols) const;
  [[nodiscard]] uint64_t hash() const;

  // Equality of form. Dims that differ may still have equal values.
  friend bool operator==(const Dim& a, const Dim& b);
  friend Dim operator+(const Dim& a, const Dim& b);
  friend Dim operator*(const Dim& a, const Dim& b);
  friend Dim operator-(const Dim& a) { return a * -1; }
  friend Dim operator-(const Dim& a, const Dim& b) { return a + -b; }

 private:
  friend struct DimAlgebra;

  int64_t constant_ = 0;
  std::shared_ptr<const std::vector<DimTerm>> terms_;
};

// Division by zero gives 0.
Dim floor_div(const Dim& a, const Dim& b);
// For b > 0.
Dim ceil_div(const Dim& a, const Dim& b);
// The quotient, if b divides a as a polynomial.
std::optional<Dim> exact_div(const Dim& a, const Dim& b);
Dim min(const Dim& a, const Dim& b);
Dim max(const Dim& a, const Dim& b);
Dim clamp(const Dim& x, const Dim& low, const Dim& high);
bool provably_at_most(const Dim& a, const Dim& b);

// Conditions are Dims that are 0 or 1.
Dim is_less(const Dim& a, const Dim& b);
Dim is_at_most(const Dim& a, const Dim& b);
Dim is_equal(const Dim& a, const Dim& b);
Dim select(const Dim& condition, const Dim& if_true, const Dim& if_false);

std::string to_string(const Dim& dim);

}  // namespace keel

template <>
struct std::formatter<keel::Dim> : keel::FormatsByToString {};
