// The epilogue of the products. Sums are finished while they are in registers, except that the longer
// activations follow as a pass over the rows just written.
#pragma once

#include <array>
#include <numbers>
#include <utility>

#include "backends/cpu/kernels/simd/math.h"
#include "backends/cpu/kernels/table.h"

HWY_BEFORE_NAMESPACE();
namespace keel::cpu::HWY_NAMESPACE {

template <size_t RowCount, size_t VectorCount>
using Sums = std::array<std::array<Vector, VectorCount>, RowCount>;

// Calls `body(row, vector)` for each of the sums, unrolled so that they stay in registers.
template <size_t RowCount, size_t VectorCount, class Body>
HWY_INLINE void for_each_sum(const Body& body) {
#pragma GCC unroll 8
  for (int64_t row = 0; row < int64_t{RowCount}; ++row) {
#pragma GCC unroll 8
    for (int64_t vector = 0; vector < int64_t{VectorCount}; ++vector) body(row, vector);
  }
}

// Finishes the sums for `first_row` and `column` onwards, and stores them there. `last` is for each row's last
// vector; the others are whole.
template <size_t RowCount, size_t VectorCount, class Access>
HWY_INLINE void finish_sums(Sums<RowCount, VectorCount>& sums, const Finish& finish, int64_t first_row, int64_t column,
                            float* output, int64_t output_stride, Access last) {
  const auto read = [=](const float* row, int64_t v) {
    return v + 1 < int64_t{VectorCount} ? load(row + (v * kLanes)) : last.read(row + (v * kLanes));
  };
  const auto each = [](const auto& body) HWY_ATTR { for_each_sum<RowCount, VectorCount>(body); };
  if (finish.scale != 1) {
    const Vector scale = splat(finish.scale);
    each([&](int64_t r, int64_t v) { sums[r][v] = sums[r][v] * scale; });
  }
  if (finish.bias != nullptr) {
    const float* bias = finish.bias + column;
    each([&](int64_t r, int64_t v) { sums[r][v] = sums[r][v] + read(bias, v); });
  }
  if (finish.addend != nullptr) {
    const int64_t stride = finish.addend_stride;
    const float* addend = finish.addend + (first_row * stride) + column;
    each([&](int64_t r, int64_t v) { sums[r][v] = sums[r][v] + read(addend + (r * stride), v); });
  }
  if (finish.activation.kind == ActivationKind::Clip) {
    const Vector low = splat(finish.activation.alpha);
    const Vector high = splat(finish.activation.beta);
    each([&](int64_t r, int64_t v) { sums[r][v] = clip(sums[r][v], low, high); });
  } else if (finish.activation.kind == ActivationKind::LeakyRelu) {
    const Vector slope = splat(finish.activation.alpha);
    each(
        [&](int64_t r, int64_t v) { sums[r][v] = hn::IfNegativeThenElse(sums[r][v], sums[r][v] * slope, sums[r][v]); });
  }
  float* to = output + (first_row * output_stride) + column;
  each([&](int64_t r, int64_t v) {
    float* vector = to + (r * output_stride) + (v * kLanes);
    v + 1 < int64_t{VectorCount} ? store(sums[r][v], vector) : last.write(sums[r][v], vector);
  });
}

// Applies in place any activation that finish_sums() leaves out.
inline KEEL_INTERLEAVED void activate(const Activation& activation, float* first, int64_t rows, int64_t stride,
                                      int64_t columns) {
  if (stride == columns) columns *= std::exchange(rows, 1);
  const auto apply = [=](const auto& function) {
    for (int64_t row = 0; row < rows; ++row)
      transform_row(first + (row * stride), first + (row * stride), columns, function);
  };
  switch (activation.kind) {
    case ActivationKind::Gelu: apply([](Vector x) { return gelu(x); }); break;
    case ActivationKind::GeluTanh:
      // (1 + tanh(u)) / 2 = sigmoid(2 u)
      apply([](Vector x) {
        constexpr float kTwiceRoot = 2 * std::numbers::sqrt2_v<float> * std::numbers::inv_sqrtpi_v<float>;
        return x * sigmoid(x * polynomial(x * x, kTwiceRoot, kTwiceRoot * 0.044715F));
      });
      break;
    case ActivationKind::Sigmoid: apply([](Vector x) { return sigmoid(x); }); break;
    case ActivationKind::Silu: apply([](Vector x) { return x * sigmoid(x); }); break;
    case ActivationKind::HardSwish:
      apply([](Vector x) { return x * clip(polynomial(x, 0.5F, 1.0F / 6), splat(0), splat(1)); });
      break;
    case ActivationKind::Tanh: apply([](Vector x) { return tanh(x); }); break;
    case ActivationKind::None:
    case ActivationKind::Clip:
    case ActivationKind::LeakyRelu: break;
  }
}

HWY_INLINE bool needs_pass(const Activation& activation) { return activation.kind > ActivationKind::LeakyRelu; }

}  // namespace keel::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
