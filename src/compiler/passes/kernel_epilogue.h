// Matches the steps of an epilogue to the forms that the kernels of both back ends take.
#pragma once

#include <optional>

#include "ir/epilogue.h"
#include "plan/operations.h"

namespace keel::passes {

struct KernelEpilogue {
  operation::Epilogue epilogue;
  Requantisation grids;  // of an integer product
  // These need a composite's kernel, since operation::Epilogue lacks them.
  std::optional<op::step::RowScales> row_scales;
  std::optional<op::step::Rotary> rotary;
};

// Nothing unless the steps are some of one list, in its order, and read the tensor operand at most once:
//   Scale, RowScales, Bias, Residual, Activation, Residual or Gate
//   Scale, RowScales, Bias, Rotary
//   ColumnScales, Bias, Quantise with Dequantise, Residual, Activation, Quantise
std::optional<KernelEpilogue> match_kernel_epilogue(const op::Epilogue& epilogue);

}  // namespace keel::passes
