// The discrete Fourier transform, as a composite.
#pragma once

#include <cstdint>
#include <string>
#include <utility>

#include "base/composite_kind.h"
#include "shape/dim.h"

namespace keel {

// From x[row, time, 1 or 2] to y[row, frequency, 2], whose last axes hold real and imaginary parts. The signal is
// multiplied by the F64 factors, of which there is one or one for each time, and padded with zeros to `length`. y has
// the first of the `length` frequencies.
class Fourier final : public CompositeKind {
 public:
  enum Operand : std::uint8_t { kSignal, kFactors, kSpectrum };

  // The mean of a real signal has no imaginary part. Exporters write its phase as `imaginary > 0 ? pi : -pi` where it
  // is negative, but the model was trained with pi, which ONNX Runtime's rounding happens to give as well. So in a
  // forward transform the imaginary part is this share of the real one.
  static constexpr double kVanishing = -0x1p-60;

  Fourier(Dim size, bool inverts) : length(std::move(size)), is_inverse(inverts) {}

  [[nodiscard]] std::string name() const override { return is_inverse ? "inverse_fft" : "fft"; }

  Dim length;
  bool is_inverse;
};

}  // namespace keel
