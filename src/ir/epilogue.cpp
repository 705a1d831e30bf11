#include "ir/epilogue.h"

#include <map>

#include "base/overloaded.h"
#include "base/scalar_names.h"
#include "ir/build.h"
#include "ir/decompose.h"

namespace keel {

using op::Epilogue;
namespace step = op::step;

void Epilogue::scale_sums(float factor) {
  if (const auto* scale = steps.empty() ? nullptr : std::get_if<step::Scale>(steps.data())) {
    factor *= scale->factor;
    steps.erase(steps.begin());
  }
  if (factor != 1) steps.insert(steps.begin(), step::Scale{factor});
}

void Epilogue::bias_sums() {
  const auto scales = [](const Step& each) {
    return std::holds_alternative<step::Scale>(each) || std::holds_alternative<step::ColumnScales>(each);
  };
  if (!has<step::Bias>()) steps.insert(std::ranges::find_if_not(steps, scales), step::Bias{});
}

Value apply_epilogue(const Epilogue& epilogue, Value sums, const Values& operands) {
  Value x = widened(sums);
  const DType real = epilogue.has<step::ColumnScales>() ? operands[Epilogue::kScales].dtype() : x.dtype();
  const Value tensor = operands[Epilogue::kTensor];
  const auto apply = Overloaded{
      [&](const step::Scale& scale) { return x * scale.factor; },
      [&](const step::ColumnScales&) { return cast(x, real) * operands[Epilogue::kScales]; },
      [&](const step::Bias&) { return x + cast(operands[Epilogue::kBias], real); },
      [&](const step::Residual& residual) { return x + cast(off_grid(tensor, residual.grid), real); },
      [&](const step::Gate&) { return x * cast(tensor, real); },
      [&](const Activation& activation) { return activate(activation, x); },
      [&](const step::Quantise& onto) { return onto_grid(x, onto.grid); },
      [&](const step::Dequantise& from) { return cast(off_grid(x, from.grid), real); },
  };
  for (const Epilogue::Step& each : epilogue.steps) x = std::visit(apply, each);
  return x;
}

bool fits_epilogue(const Epilogue& epilogue, DType sums, const std::vector<Ref>& operands, Ref result) {
  const Type vector{DType::F32, {result.dim(-1)}};
  DType dtype = sums;
  std::map<size_t, Type> wanted;
  const auto follow = Overloaded{
      [&](const step::ColumnScales&) {
        wanted[Epilogue::kScales] = vector;
        dtype = DType::F32;
      },
      [&](const step::Bias&) { wanted[Epilogue::kBias] = vector; },
      [&](const step::Residual& residual) {
        wanted[Epilogue::kTensor] = {residual.grid.is_quantised() ? residual.grid.dtype : dtype, result.shape()};
      },
      [&](const step::Gate&) { wanted[Epilogue::kTensor] = {dtype, result.shape()}; },
      [&](const step::Quantise& onto) { dtype = onto.grid.dtype; },
      [&](const step::Dequantise&) { dtype = DType::F32; },
      [](const auto&) {},
  };
  for (const Epilogue::Step& each : epilogue.steps) std::visit(follow, each);
  const auto fits = [&](size_t index) {
    if (index >= operands.size() || !operands[index]) return !wanted.contains(index);
    return wanted.contains(index) && wanted.at(index) == operands[index].type();
  };
  return dtype == result.dtype() && fits(Epilogue::kBias) && fits(Epilogue::kTensor) && fits(Epilogue::kScales);
}

std::string to_string(const Epilogue& epilogue) {
  const auto on_grid = [](const std::string& name, const Grid& grid) {
    return grid.is_quantised() ? formatted("{}=({} - {}) * {}", name, grid.dtype, grid.zero_point, grid.scale) : name;
  };
  const auto text_of = Overloaded{
      [](const step::Scale& scale) { return formatted("scale={}", scale.factor); },
      [](const step::ColumnScales&) { return std::string("column_scales"); },
      [](const step::Bias&) { return std::string("bias"); },
      [&](const step::Residual& residual) { return on_grid("residual", residual.grid); },
      [](const step::Gate&) { return std::string("gate"); },
      [](const Activation& activation) { return formatted("activation={}", activation.kind); },
      [&](const step::Quantise& onto) { return on_grid("quantise", onto.grid); },
      [&](const step::Dequantise& from) { return on_grid("dequantise", from.grid); },
  };
  std::string text;
  for (const Epilogue::Step& each : epilogue.steps) text += " " + std::visit(text_of, each);
  return text;
}

}  // namespace keel
