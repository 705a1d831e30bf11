// The epilogue of the integer products: a pass over sums that are still in the first-level cache.
#pragma once

#include <limits>

#include "backends/cpu/kernels/simd/bytes.h"
#include "backends/cpu/kernels/simd/multiply.h"

HWY_BEFORE_NAMESPACE();
namespace keel::cpu::HWY_NAMESPACE {

constexpr int64_t kFinishedRows = 8;

template <class Access>
HWY_INLINE Integers read_integers(const int32_t* from, Access access) {
  return hn::BitCast(kIntegers, access.read(reinterpret_cast<const float*>(from)));
}

// Clips values, which count in steps of the output's grid, and stores them.
template <class Element>
struct Writer {
  Vector low, high;
  Integers zero_point;

  HWY_INLINE Writer(const Grid& grid, const Activation& activation) : zero_point(hn::Set(kIntegers, grid.zero_point)) {
    constexpr float kInfinity = std::numeric_limits<float>::infinity();
    const bool clips = activation.kind == ActivationKind::Clip;
    low = splat(clips ? activation.alpha / grid.scale : -kInfinity);
    high = splat(clips ? activation.beta / grid.scale : kInfinity);
    if (!grid.is_quantised()) return;
    const Vector least = splat(static_cast<float>(grid.least() - grid.zero_point));
    const Vector greatest = splat(static_cast<float>(grid.greatest() - grid.zero_point));
    low = clip(low, least, greatest);
    high = clip(high, least, greatest);
  }

  template <class Access>
  HWY_INLINE void write(Vector value, Element* to, Access access) const {
    if constexpr (std::is_same_v<Element, float>) {
      access.write(clip(value, low, high), to);
    } else {
      // Adding 1.5 * 2^23 rounds to an integer and leaves it in the low bits.
      narrow(hn::BitCast(kIntegers, clip(value, low, high) + splat(0x1.8p23F)) + zero_point, to, access);
    }
  }
};

// Residual is void where there is none. Of the activations this applies only Clip.
template <bool kRounds, class Residual, class Element>
HWY_NOINLINE HWY_FLATTEN void finish_rows(const IntegerFinish& shared, const Grid& output, Element* to,
                                          int64_t to_stride) {
  const IntegerFinish job = shared;  // a copy, which no store can alias
  const Grid rounding = job.grids.rounding.value_or(Grid{});
  const Writer<Element> writer(output, job.activation);
  const Vector to_steps = splat(1 / (kRounds ? rounding.scale : output.scale));
  const Vector rounding_low = splat(static_cast<float>(rounding.least() - rounding.zero_point));
  const Vector rounding_high = splat(static_cast<float>(rounding.greatest() - rounding.zero_point));
  const Vector rounding_scale = splat(rounding.scale / output.scale);
  const Vector residual_scale = splat(job.grids.residual.scale / output.scale);
  const Integers residual_zero = hn::Set(kIntegers, job.grids.residual.zero_point);
  // A few rows at a time share the loads of each channel's parameters.
  for (int64_t first = 0; first < job.rows; first += kFinishedRows) {
    const int64_t end = std::min(first + kFinishedRows, job.rows);
    for_each_vector(job.columns, [&](int64_t i, auto access) {
      const Integers offsets = read_integers(job.offsets + i, access);
      const Vector scales = access.read(job.scales + i) * to_steps;
      const Vector bias = job.bias != nullptr ? access.read(job.bias + i) * to_steps : splat(0);
      for (int64_t row = first; row < end; ++row) {
        const Integers sums = hn::LoadU(kIntegers, job.sums + (row * job.sums_stride) + i) + offsets;
        Vector v = hn::MulAdd(hn::ConvertTo(kFloats, sums), scales, bias);
        if constexpr (kRounds) v = hn::Round(clip(v, rounding_low, rounding_high)) * rounding_scale;
        if constexpr (!std::is_void_v<Residual>) {
          const Residual* from = static_cast<const Residual*>(job.residual) + (row * job.stride) + i;
          prefetch(reinterpret_cast<uintptr_t>(from) +
                   (job.rows * job.stride * sizeof(Residual)));  // for the next strip
          if constexpr (std::is_same_v<Residual, float>) {
            v = hn::MulAdd(access.read(from), residual_scale, v);
          } else {
            v = hn::MulAdd(hn::ConvertTo(kFloats, widen(from, access) - residual_zero), residual_scale, v);
          }
        }
        writer.write(v, to + (row * to_stride) + i, access);
      }
    });
  }
}

template <class Element>
HWY_INLINE void finish_into(const IntegerFinish& job, const Grid& output, Element* to, int64_t to_stride) {
  const auto with_residual = [&]<class Residual>() {
    (job.grids.rounding ? finish_rows<true, Residual, Element> : finish_rows<false, Residual, Element>)(job, output, to,
                                                                                                        to_stride);
  };
  if (job.residual == nullptr) return with_residual.template operator()<void>();
  if (job.grids.residual.dtype == DType::U8) return with_residual.template operator()<uint8_t>();
  if (job.grids.residual.dtype == DType::I8) return with_residual.template operator()<int8_t>();
  with_residual.template operator()<float>();
}

inline HWY_FLATTEN void finish_integers(const IntegerFinish& job) {
  const Grid& output = job.grids.output;
  const auto each_vector = [&](const auto& body) {
    for (int64_t row = 0; row < job.rows; ++row)
      for_each_vector(job.columns, [&](int64_t i, auto access) { body(row, i, access); });
  };
  if (output.dtype == DType::I32) {
    return each_vector([&](int64_t row, int64_t i, auto access) {
      const Integers sums =
          hn::LoadU(kIntegers, job.sums + (row * job.sums_stride) + i) + read_integers(job.offsets + i, access);
      access.write(hn::BitCast(kFloats, sums), static_cast<float*>(job.output) + (row * job.stride) + i);
    });
  }
  auto* const bytes = static_cast<uint8_t*>(job.output);
  if (output.is_quantised() && job.activation.kind <= ActivationKind::Clip)
    return finish_into(job, output, bytes, job.stride);

  // Reals that are still to be quantised take the place of their sums.
  float* const reals = output.is_quantised() ? reinterpret_cast<float*>(job.sums) : static_cast<float*>(job.output);
  const int64_t stride = output.is_quantised() ? job.sums_stride : job.stride;
  finish_into(job, Grid{}, reals, stride);
  if (needs_pass(job.activation)) activate(job.activation, reals, job.rows, stride, job.columns);
  for (int64_t row = 0; row < job.rows && job.activation.kind == ActivationKind::LeakyRelu; ++row) {
    transform_row(reals + (row * stride), reals + (row * stride), job.columns,
                  [slope = splat(job.activation.alpha)](Vector x) { return hn::IfNegativeThenElse(x, x * slope, x); });
  }
  if (!output.is_quantised()) return;
  const Writer<uint8_t> writer(output, {});
  const Vector to_output = splat(1 / output.scale);
  each_vector([&](int64_t row, int64_t i, auto access) {
    writer.write(load(reals + (row * stride) + i) * to_output, bytes + (row * job.stride) + i, access);
  });
}

inline HWY_FLATTEN void centre(const IntegerFinish& job, const int32_t* totals, const int8_t* zero_points) {
  for_each_vector(job.columns, [&](int64_t i, auto access) {
    const Integers zero_point = widen(zero_points + i, access);
    int32_t* sums = job.sums + i;
    for (int64_t row = 0; row < job.rows; ++row, sums += job.sums_stride)
      hn::StoreU(hn::LoadU(kIntegers, sums) - (zero_point * hn::Set(kIntegers, totals[row])), kIntegers, sums);
  });
}

}  // namespace keel::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
