#include "backends/cuda/ops/product_quantisation.h"

#include <utility>

namespace keel::cuda::product {
namespace {

// A Line in double precision, so that joining several rounds once.
struct ExactLine {
  double factor = 1;
  double offset = 0;

  [[nodiscard]] ExactLine then(const ExactLine& next) const {
    return {factor * next.factor, (offset * next.factor) + next.offset};
  }
  [[nodiscard]] Line rounded() const { return {static_cast<float>(factor), static_cast<float>(offset)}; }
};

ExactLine reals_to_bytes(const Grid& grid) {
  if (!grid.is_quantised()) return {};
  return {1.0 / grid.scale, static_cast<double>(grid.zero_point - grid.least())};
}

ExactLine bytes_to_reals(const Grid& grid) {
  if (!grid.is_quantised()) return {};
  return {grid.scale, static_cast<double>(grid.least() - grid.zero_point) * grid.scale};
}

}  // namespace

Activation remaining_activation(const operation::IntegerProduct& product) {
  const Activation& activation = product.conv.epilogue.activation;
  const Grid& output = product.grids.output;
  const auto [factor, offset] = reals_to_bytes(output);
  const bool is_redundant = activation.kind == ActivationKind::Clip && output.is_quantised() &&
                            (activation.alpha * factor) + offset < 0.5 && (activation.beta * factor) + offset > 254.5;
  return is_redundant ? Activation{} : activation;
}

Quantisation quantisation_of(const operation::IntegerProduct& product) {
  const auto& [rounding, residual, output] = product.grids;
  const bool has_residual = product.conv.epilogue.has_residual;
  const ExactLine addend = has_residual ? bytes_to_reals(residual) : ExactLine{0, 0};
  const ExactLine last = reals_to_bytes(output);
  const ExactLine early = remaining_activation(product).kind == ActivationKind::None ? last : ExactLine{};

  ExactLine first = rounding ? reals_to_bytes(*rounding) : ExactLine{};
  ExactLine second = bytes_to_reals(rounding.value_or(Grid{})).then({1, addend.offset}).then(early);
  if (!rounding && !has_residual) std::swap(first, second);
  const Stored wide = output.dtype == DType::I32 ? Stored::Sums : Stored::Floats;
  return {.first = first.rounded(),
          .second = second.rounded(),
          .last = last.rounded(),
          .residual_factor = static_cast<float>(addend.factor * early.factor),
          .stored = output.is_quantised() ? Stored::Bytes : wide,
          .rounds = rounding.has_value(),
          .float_residual = has_residual && !residual.is_quantised(),
          .signed_input = product.conv.dtype == DType::I8,
          .signed_residual = residual.dtype == DType::I8,
          .signed_output = output.dtype == DType::I8};
}

}  // namespace keel::cuda::product
