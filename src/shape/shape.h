// Symbolic shapes, and the conditions that a run checks on them.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "base/dtype.h"
#include "shape/dim.h"

namespace keel {

using Shape = std::vector<Dim>;

struct Type {
  DType dtype = DType::F32;
  Shape shape;

  bool operator==(const Type&) const = default;
};

Dim product(std::span<const Dim> dims);
Dim byte_size(const Type& type);
bool is_static(std::span<const Dim> dims);
std::vector<int64_t> evaluate(std::span<const Dim> dims, SymbolValues symbols);
// Row-major, in elements.
std::vector<Dim> dense_strides(const Shape& shape);

// "1x3x224x224", or "scalar".
std::string shape_text(std::span<const Dim> dims);
std::string shape_text(std::span<const int64_t> sizes);
std::string to_string(const Type& type);

// Runs of axes that hold the same elements before and after a reshape: the smallest that can be proved to.
struct AxisGroup {
  size_t from_begin = 0, from_end = 0;
  size_t to_begin = 0, to_end = 0;
};
std::vector<AxisGroup> reshape_groups(const Shape& from, const Shape& to);

// A condition that could not be decided when the model was compiled.
struct Guard {
  Dim condition;
  // Each {} stands for one of the shapes. Empty for an assumption: if that fails the input is valid, but needs a plan
  // compiled for it.
  std::string message;
  std::vector<Shape> shapes;

  [[nodiscard]] bool is_assumption() const { return message.empty(); }
  // Without symbols the shapes are written symbolically.
  [[nodiscard]] std::string explain(SymbolValues symbols = {}) const;
  bool operator==(const Guard&) const = default;
};

// A symbol that takes one of two values, as control flow decides.
struct SymbolChoice {
  SymbolId symbol = 0;
  Dim first;   // after the then branch, or before the first iteration
  Dim second;  // after the else branch, or after an iteration

  bool operator==(const SymbolChoice&) const = default;
};

// How often a loop runs, and the sizes that change as it does.
struct LoopControl {
  Dim most_trips;
  Dim enters;     // a condition
  Dim continues;  // a condition, known after each iteration
  SymbolId trips = 0;
  int carried = 0;  // how many values pass from one iteration to the next
  std::vector<SymbolChoice> sizes;
  // The sizes of stacked values that are known only within an iteration. They must be the same in each.
  std::vector<SymbolChoice> stacked_sizes;

  // Gives every size its value before the first iteration.
  void start(std::span<int64_t> symbols) const;
  // Sets the stacked sizes from an iteration that has just ended.
  void settle_stacked_sizes(int64_t iteration, std::span<int64_t> symbols) const;
  bool operator==(const LoopControl&) const = default;
};

}  // namespace keel

template <>
struct std::formatter<keel::Type> : keel::FormatsByToString {};
