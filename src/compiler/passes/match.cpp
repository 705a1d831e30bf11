#include "compiler/passes/match.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numbers>

namespace keel::passes {
namespace {

// A polynomial in x, times at most one other factor. Exporters group and order the parts of an activation in many
// ways, and all of them multiply out to the same thing.
struct Form {
  std::vector<double> coefficients;  // of 1, x, x^2, ...
  Ref factor;

  // Whether this is a multiple of x * factor.
  [[nodiscard]] bool is_gate() const { return factor && coefficients.size() == 2 && coefficients[0] == 0; }
};

constexpr int kDeepest = 6;
constexpr size_t kMostCoefficients = 4;

std::optional<Form> multiplied(const Form& a, const Form& b) {
  Form product{std::vector<double>(a.coefficients.size() + b.coefficients.size() - 1), a.factor ? a.factor : b.factor};
  if ((a.factor && b.factor) || product.coefficients.size() > kMostCoefficients) return std::nullopt;
  for (size_t i = 0; i < a.coefficients.size(); ++i) {
    for (size_t j = 0; j < b.coefficients.size(); ++j)
      product.coefficients[i + j] += a.coefficients[i] * b.coefficients[j];
  }
  return product;
}

Form form_of(Ref value, Ref x, int depth = kDeepest) {
  if (value == x) return {{0, 1}, {}};
  if (const auto scalar = value.scalar()) return {{*scalar}, {}};
  Form opaque{{1}, value};
  if (depth == 0) return opaque;
  if (const auto [other, scalar] = as_scaled(value); other)
    return multiplied(form_of(other, x, depth - 1), {{scalar}, {}}).value_or(opaque);
  if (!value.is_map(MapOp::Mul) && !value.is_map(MapOp::Add)) return opaque;
  Form a = form_of(value.input(0), x, depth - 1);
  const Form b = form_of(value.input(1), x, depth - 1);
  if (value.is_map(MapOp::Mul)) return multiplied(a, b).value_or(opaque);
  if (a.factor || b.factor) return opaque;
  a.coefficients.resize(std::max(a.coefficients.size(), b.coefficients.size()));
  for (size_t i = 0; i < b.coefficients.size(); ++i) a.coefficients[i] += b.coefficients[i];
  return a;
}

class ActivationMatcher {
 public:
  explicit ActivationMatcher(Ref x) : x_(x), tolerance_(is_half(x.dtype()) ? 1e-3 : 1e-6) {}

  [[nodiscard]] std::optional<Activation> match(Ref value) const {
    if (operand_of(MapOp::Sigmoid, value) == x_) return Activation{ActivationKind::Sigmoid};
    if (operand_of(MapOp::Tanh, value) == x_) return Activation{ActivationKind::Tanh};
    if (const Clip clip = clip_of(value); clip.input == x_ && clip.input != value) {
      return Activation{ActivationKind::Clip, static_cast<float>(clip.low), static_cast<float>(clip.high)};
    }
    if (value.is_map(MapOp::Select)) return leaky_relu(value);
    const Form form = form_of(value, x_);
    if (!form.is_gate()) return std::nullopt;
    const ActivationKind kind = gate(form.coefficients[1], form.factor);
    return kind != ActivationKind::None ? std::optional(Activation{kind}) : std::nullopt;
  }

  // Compares coefficient * x * factor.
  [[nodiscard]] GeluLikeness gelu(double coefficient, Ref factor) const {
    const auto [curve, one] = with_scalar(MapOp::Add, factor);
    const bool is_erf = curve.is_map(MapOp::Erf);
    if (!is_erf && !curve.is_map(MapOp::Tanh)) return {};
    constexpr double kSlope = std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
    if (is_erf && !is_polynomial(curve.input(0), {0, 1 / std::numbers::sqrt2}))
      return {curve, "multiplies x by the erf of something other than x / sqrt(2)"};
    if (!is_erf && !is_polynomial(curve.input(0), {0, kSlope, 0, kSlope * 0.044715}))
      return {curve, "multiplies x by the tanh of something other than sqrt(2 / pi) * (x + 0.044715 * x^3)"};
    if (one != 1) return {curve, formatted("has the curve plus {:.7g}, not plus 1", one)};
    return {curve, near(coefficient, 0.5) ? "" : formatted("has the factor {:.7g}, not 0.5", coefficient)};
  }

 private:
  struct Clip {
    Ref input;
    double low = -std::numeric_limits<double>::infinity();
    double high = std::numeric_limits<double>::infinity();
  };

  [[nodiscard]] Clip clip_of(Ref value) const {
    Clip clip{value};
    if (const auto [other, high] = with_scalar(MapOp::Min, clip.input); other && !std::isnan(high))
      clip = {other, clip.low, high};
    if (const auto [other, low] = with_scalar(MapOp::Max, clip.input); other && clip.input != x_ && !std::isnan(low))
      clip = {other, low, clip.high};
    return clip;
  }

  [[nodiscard]] bool near(double a, double b) const { return std::abs(a - b) <= tolerance_ * std::abs(b); }

  [[nodiscard]] bool is_polynomial(Ref value, const std::vector<double>& wanted) const {
    if (!value) return false;
    const Form form = form_of(value, x_);
    return !form.factor &&
           std::ranges::equal(form.coefficients, wanted, [&](double a, double b) { return near(a, b); });
  }

  [[nodiscard]] std::optional<Activation> leaky_relu(Ref select) const {
    const auto [compared, zero] = with_scalar(MapOp::Less, select.input(0));
    const auto [scaled, slope] = as_scaled(select.input(1));
    if (compared != x_ || zero != 0 || scaled != x_ || select.input(2) != x_) return std::nullopt;
    return Activation{ActivationKind::LeakyRelu, static_cast<float>(slope)};
  }

  // The activation that is coefficient * x * factor.
  [[nodiscard]] ActivationKind gate(double coefficient, Ref factor) const {
    if (near(coefficient, 1) && operand_of(MapOp::Sigmoid, factor) == x_) return ActivationKind::Silu;
    if (const GeluLikeness like = gelu(coefficient, factor); like.curve && like.fault.empty())
      return like.curve.is_map(MapOp::Erf) ? ActivationKind::Gelu : ActivationKind::GeluTanh;
    const Clip clip = clip_of(factor);
    const bool is_ramp =
        clip.low == 0 && near(coefficient * clip.high, 1) && is_polynomial(clip.input, {clip.high / 2, clip.high / 6});
    return is_ramp ? ActivationKind::HardSwish : ActivationKind::None;
  }

  Ref x_;
  double tolerance_;
};

}  // namespace

Ref operand_of(MapOp op, Ref value) { return value.is_map(op) ? value.input(0) : Ref(); }

WithScalar with_scalar(MapOp op, Ref value) {
  if (!value.is_map(op)) return {};
  if (const auto scalar = value.input(1).scalar()) return {value.input(0), *scalar};
  const bool commutes = op == MapOp::Add || op == MapOp::Mul || op == MapOp::Min || op == MapOp::Max;
  if (const auto scalar = value.input(0).scalar(); scalar && commutes) return {value.input(1), *scalar};
  return {};
}

WithScalar as_scaled(Ref value) {
  const bool divides = value.is_map(MapOp::Div);
  const auto [other, given] = with_scalar(divides ? MapOp::Div : MapOp::Mul, value);
  const double scalar = divides ? 1 / given : given;
  return other && is_float(value.dtype()) && std::isnormal(static_cast<float>(scalar)) ? WithScalar{other, scalar}
                                                                                       : WithScalar{};
}

bool is_float_cast(Ref value) {
  return value.as<op::Cast>() != nullptr && register_type(value.dtype()) == DType::F32 &&
         register_type(value.input(0).dtype()) == DType::F32;
}

Ref behind_views(Ref value, Through also) {
  while (value.node() != nullptr) {
    if (const Ref unscaled = also.scales ? as_scaled(value).other : Ref()) {
      value = unscaled;
    } else if (is_view(value.node()->op) || (also.float_casts && is_float_cast(value))) {
      value = value.input(0);
    } else {
      break;
    }
  }
  return value;
}

std::optional<Activation> match_activation(Ref value, Ref x) { return ActivationMatcher(x).match(value); }

GeluLikeness compare_with_gelu(Ref value, Ref x) {
  const Form form = form_of(value, x);
  return form.is_gate() ? ActivationMatcher(x).gelu(form.coefficients[1], form.factor) : GeluLikeness{};
}

}  // namespace keel::passes
