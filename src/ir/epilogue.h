// What a matmul or convolution does to its sums before it stores them: an ordered list of steps. epilogue.cpp defines
// each step's arithmetic, operand and text. Any list is valid; a target says which ones its kernels run.
#pragma once

#include <algorithm>
#include <string>
#include <variant>
#include <vector>

#include "base/quantisation.h"
#include "base/scalar_ops.h"

namespace keel::op {
namespace step {

struct Scale {
  float factor = 1;
  bool operator==(const Scale&) const = default;
};

// Makes reals of integer sums, with the F32 operand kScales[channels].
struct ColumnScales {
  bool operator==(const ColumnScales&) const = default;
};

// Divides each row by the deviation of `count` numbers, whose sums and sums of squares the F32 operand
// kRowSums[parts, rows, 2] holds in parts. A row of numbers that are all but equal becomes 0, as its norm would.
struct RowScales {
  int64_t count = 0;
  float epsilon = 0;
  bool centred = true;  // if not, the mean is taken as 0
  bool operator==(const RowScales&) const = default;
};

// Adds the F32 operand kBias[channels].
struct Bias {
  bool operator==(const Bias&) const = default;
};

// Adds the reals that the operand kTensor stands for.
struct Residual {
  Grid grid;
  bool operator==(const Residual&) const = default;
};

// Multiplies by the operand kTensor.
struct Gate {
  bool operator==(const Gate&) const = default;
};

// Rotary embedding of the first `columns`, whose neighbours are pairs. The F32 operand kAngles[positions, pairs, 2] has
// the cosines and sines, and repeats down the rows and across the heads.
struct Rotary {
  int64_t columns = 0;
  bool operator==(const Rotary&) const = default;
};

struct Quantise {
  Grid grid;
  bool operator==(const Quantise&) const = default;
};

struct Dequantise {
  Grid grid;
  bool operator==(const Dequantise&) const = default;
};

}  // namespace step

struct Epilogue {
  // Operands of the product, each present only if a step reads it. The tensor has the result's shape.
  static constexpr size_t kBias = 2, kTensor = 3, kScales = 5;
  static constexpr size_t kRowSums = 4, kAngles = 6;  // only of a MatMul

  using Step = std::variant<step::Scale, step::ColumnScales, step::RowScales, step::Bias, step::Rotary, step::Residual,
                            step::Gate, Activation, step::Quantise, step::Dequantise>;

  std::vector<Step> steps;

  template <class Kind>
  [[nodiscard]] bool has() const {
    return std::ranges::any_of(steps, [](const Step& each) { return std::holds_alternative<Kind>(each); });
  }
  template <class... Kinds>
  [[nodiscard]] bool has_only() const {
    return std::ranges::all_of(steps, [](const Step& each) { return (std::holds_alternative<Kinds>(each) || ...); });
  }

  // Scales the sums, ahead of all other steps.
  void scale_sums(float factor);
  // Puts a Bias after the steps that scale the sums, unless there is one.
  void bias_sums();

  bool operator==(const Epilogue&) const = default;
};

}  // namespace keel::op

namespace keel {

class Ref;
class Value;

// The steps as element-wise nodes after `sums`. Reals stay in the type that the sums or the scales are widened to.
Value apply_epilogue(const op::Epilogue& epilogue, Value sums, const std::vector<Value>& operands);

// Whether the operands and the result of a product with sums of that type are those that the steps call for.
bool fits_epilogue(const op::Epilogue& epilogue, DType sums, const std::vector<Ref>& operands, Ref result);

std::string to_string(const op::Epilogue& epilogue);

}  // namespace keel
