#include "ir/epilogue.h"

#include <map>

#include "base/overloaded.h"
#include "base/row_variance.h"
#include "base/scalar_names.h"
#include "ir/build.h"
#include "ir/decompose.h"

namespace keel {

using op::Epilogue;
namespace step = op::step;

namespace {

Value scaled_by_rows(Value x, const step::RowScales& norm, Value row_sums) {
  const Value means = reduce(ReduceOp::Sum, cast(row_sums, x.dtype()), {0}) / static_cast<double>(norm.count);
  const auto mean_of = [&](int power) {
    return reshape(slice(means, 2, power - 1, 1), with_dim(x.shape(), x.rank() - 1, 1));
  };
  const Value square = norm.centred ? mean_of(1) * mean_of(1) : scalar_like(x, 0);
  const Value variance = mean_of(2) - square;
  return x * where(less(variance, square * kLeastRelativeVariance), 0.0, 1.0 / sqrt(variance + norm.epsilon));
}

Value rotated(Value x, int64_t columns, Value angles) {
  const int last = x.rank() - 1;
  const Dim& positions = angles.dim(0);
  const Dim& pairs = angles.dim(1);
  const Dim repeats = floor_div(product(subshape(x.shape(), 0, last)), max(positions, 1));
  const Value heads =
      reshape(slice(x, last, 0, columns), {repeats, positions, floor_div(columns, 2 * pairs), pairs, 2});
  const Value table = reshape(cast(angles, x.dtype()), {1, positions, 1, pairs, 2});
  const auto part = [](Value of, int index) { return slice(of, 4, index, 1); };
  const Value turned = concat({part(heads, 0) * part(table, 0) - part(heads, 1) * part(table, 1),
                               part(heads, 0) * part(table, 1) + part(heads, 1) * part(table, 0)},
                              4);
  return concat({reshape(turned, with_dim(x.shape(), last, columns)), slice(x, last, columns, x.dim(last) - columns)},
                last);
}

}  // namespace

void Epilogue::scale_sums(float factor) {
  if (const auto* scale = steps.empty() ? nullptr : std::get_if<step::Scale>(steps.data())) {
    factor *= scale->factor;
    steps.erase(steps.begin());
  }
  if (factor != 1) steps.insert(steps.begin(), step::Scale{factor});
}

void Epilogue::bias_sums() {
  const auto scales = [](const Step& each) {
    return std::holds_alternative<step::Scale>(each) || std::holds_alternative<step::ColumnScales>(each) ||
           std::holds_alternative<step::RowScales>(each);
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
      [&](const step::RowScales& norm) { return scaled_by_rows(x, norm, operands[Epilogue::kRowSums]); },
      [&](const step::Bias&) { return x + cast(operands[Epilogue::kBias], real); },
      [&](const step::Rotary& rotary) { return rotated(x, rotary.columns, operands[Epilogue::kAngles]); },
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
  const auto holds_pairs = [&](size_t index) {
    return index < operands.size() && operands[index] && operands[index].dtype() == DType::F32 &&
           operands[index].rank() == 3 && operands[index].dim(2) == 2;
  };
  if (epilogue.has<step::RowScales>() && !holds_pairs(Epilogue::kRowSums)) return false;
  if (epilogue.has<step::Rotary>() && !holds_pairs(Epilogue::kAngles)) return false;
  return dtype == result.dtype() && fits(Epilogue::kBias) && fits(Epilogue::kTensor) && fits(Epilogue::kScales);
}

std::string to_string(const Epilogue& epilogue) {
  const auto on_grid = [](const std::string& name, const Grid& grid) {
    return grid.is_quantised() ? formatted("{}=({} - {}) * {}", name, grid.dtype, grid.zero_point, grid.scale) : name;
  };
  const auto text_of = Overloaded{
      [](const step::Scale& scale) { return formatted("scale={}", scale.factor); },
      [](const step::ColumnScales&) { return std::string("column_scales"); },
      [](const step::RowScales& norm) { return formatted("row_scales={}", norm.centred ? "centred" : "rms"); },
      [](const step::Bias&) { return std::string("bias"); },
      [](const step::Rotary& rotary) { return formatted("rotary={}", rotary.columns); },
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
