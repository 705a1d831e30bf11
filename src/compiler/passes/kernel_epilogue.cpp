#include "compiler/passes/kernel_epilogue.h"

#include <span>

namespace keel::passes {

std::optional<KernelEpilogue> match_kernel_epilogue(const op::Epilogue& epilogue) {
  namespace step = op::step;
  std::span<const op::Epilogue::Step> rest = epilogue.steps;
  // Consumes the next step if it is of the argument's kind.
  const auto take = [&]<class Kind>(const Kind& /*kind*/) {
    const Kind* next = rest.empty() ? nullptr : std::get_if<Kind>(rest.data());
    if (next != nullptr) rest = rest.subspan(1);
    return next;
  };

  operation::Epilogue form;
  Requantisation grids;
  const bool is_integer = take(step::ColumnScales{}) != nullptr;
  if (const auto* scale = is_integer ? nullptr : take(step::Scale{})) form.scale = scale->factor;
  std::optional<step::RowScales> row_scales;
  if (const auto* norm = is_integer ? nullptr : take(step::RowScales{})) row_scales = *norm;
  form.has_bias = take(step::Bias{}) != nullptr;
  if (const auto* rotary = is_integer || rest.size() != 1 ? nullptr : take(step::Rotary{}))
    return KernelEpilogue{form, grids, row_scales, *rotary};
  if (const auto* onto = is_integer && rest.size() > 1 ? take(step::Quantise{}) : nullptr) {
    const auto* from = take(step::Dequantise{});
    if (from == nullptr || from->grid != onto->grid) return std::nullopt;
    grids.rounding = onto->grid;
  }
  const auto* residual = take(step::Residual{});
  if (const auto* activation = take(Activation{})) form.activation = *activation;
  if (is_integer) {
    if (const auto* onto = take(step::Quantise{})) grids.output = onto->grid;
  } else if (residual == nullptr) {
    residual = take(step::Residual{});
    if (residual != nullptr) {
      form.role = ResidualRole::LateAddend;
    } else if (take(step::Gate{}) != nullptr) {
      form.role = ResidualRole::LateFactor;
    }
  }
  form.has_residual = residual != nullptr || form.is_late();
  if (residual != nullptr) grids.residual = residual->grid;
  if (!rest.empty() || (!is_integer && grids.residual.is_quantised())) return std::nullopt;
  return KernelEpilogue{form, grids, row_scales};
}

}  // namespace keel::passes
