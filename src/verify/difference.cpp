#include "verify/difference.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "base/error.h"

namespace keel::verify {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();

// Masks such as -FLT_MAX stand for infinity, and would drown every other element in a sum of squares.
bool is_ordinary(double value) { return std::abs(value) < 1e30; }

double relative_error(const std::vector<double>& got, const std::vector<double>& wanted) {
  double errors = 0;
  double squares = 0;
  for (size_t i = 0; i < got.size(); ++i) {
    const double difference = got[i] - wanted[i];
    if (is_ordinary(wanted[i]) && std::isfinite(got[i])) {
      errors += difference * difference;
      squares += wanted[i] * wanted[i];
    } else if (std::isnan(got[i]) != std::isnan(wanted[i]) || is_ordinary(got[i]) != is_ordinary(wanted[i]) ||
               got[i] * wanted[i] < 0) {
      return kInfinity;
    }
  }
  // Kernels may flush subnormal numbers.
  constexpr double kNegligible = 1e-30;
  return std::sqrt(errors / std::max(squares, kNegligible * kNegligible));
}

double share_differing(const std::vector<int64_t>& got, const std::vector<int64_t>& wanted, bool allows_one_step) {
  int64_t count = 0;
  for (size_t i = 0; i < got.size(); ++i)
    count += (allows_one_step ? std::abs(got[i] - wanted[i]) > 1 : got[i] != wanted[i]) ? 1 : 0;
  return count == 0 ? 0 : static_cast<double>(count) / static_cast<double>(got.size());
}

}  // namespace

double error_of(const Tensor& got, const Tensor& wanted, bool requantised) {
  if (got.shape() != wanted.shape()) return kInfinity;
  if (is_float(got.dtype())) return relative_error(got.reals(), wanted.reals());
  return share_differing(got.integers(), wanted.integers(),
                         requantised && (got.dtype() == DType::U8 || got.dtype() == DType::I8));
}

std::string difference_text(const Tensor& got, const Tensor& wanted, double error, double limit) {
  if (got.shape() != wanted.shape())
    return formatted("has the shape [{}], and the reference [{}]", joined(got.shape(), ", "),
                     joined(wanted.shape(), ", "));
  if (std::isinf(error)) return "and the reference are not infinite or NaN in the same places";
  if (!is_float(got.dtype())) return formatted("differs from the reference in {:.3g}% of its elements", 100 * error);
  return formatted("differs from the reference by {:.2e}, where the limit is {:.2e}", error, limit);
}

double greatest_lost(const Tensor& got, const Tensor& wanted) {
  if (got.shape() != wanted.shape() || !is_float(got.dtype())) return 0;
  const std::vector<double> results = got.reals();
  const std::vector<double> numbers = wanted.reals();
  double greatest = 0;
  for (size_t i = 0; i < results.size(); ++i) {
    if (!std::isfinite(results[i]) && is_ordinary(numbers[i])) greatest = std::max(greatest, std::abs(numbers[i]));
  }
  return greatest;
}

Precision coarser(Precision precision, DType dtype) {
  if (precision == Precision::Bf16 || dtype == DType::BF16) return Precision::Bf16;
  return dtype == DType::F16 ? Precision::Fp16 : precision;
}

double default_tolerance(Precision precision) {
  switch (precision) {
    case Precision::Tf32: return 5e-3;
    case Precision::Fp16: return 1e-2;
    case Precision::Bf16: return 6e-2;
    case Precision::Fp32: break;
  }
  return 2e-4;
}

}  // namespace keel::verify
