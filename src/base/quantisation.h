// What the IR, the plan and the back ends share about 8-bit values.
#pragma once

#include <cstdint>
#include <optional>

#include "base/dtype.h"

namespace keel {

// Element q of this type stands for (q - zero_point) * scale. A real x becomes round_even(x / scale) + zero_point,
// saturated. F32 and I32 elements stand for themselves.
struct Grid {
  DType dtype = DType::F32;
  float scale = 1;  // positive and normal
  int32_t zero_point = 0;

  [[nodiscard]] constexpr bool is_quantised() const { return dtype == DType::U8 || dtype == DType::I8; }
  [[nodiscard]] constexpr int32_t least() const { return dtype == DType::I8 ? -128 : 0; }
  [[nodiscard]] constexpr int32_t greatest() const { return least() + 255; }
  bool operator==(const Grid&) const = default;
};

// The grids in the epilogue of an integer product; see operation::IntegerProduct.
struct Requantisation {
  std::optional<Grid> rounding;  // U8 or I8
  Grid residual;                 // U8, I8 or F32
  Grid output;                   // U8, I8, F32 or I32
  bool operator==(const Requantisation&) const = default;
};

// The forms of operation::IntegerProduct that a target has kernels for. The others run on its float32 kernels.
struct IntegerKernels {
  bool dense = false;  // matrix products, and convolutions with one group
  bool grouped = false;
  bool depthwise = false;
  bool weight_zero_points = false;
  bool padding_values = false;  // without this, an input whose padding is not 0 is padded beforehand
};

}  // namespace keel
