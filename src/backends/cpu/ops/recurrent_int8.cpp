#include "backends/cpu/ops/recurrent_int8.h"

#include <algorithm>
#include <array>
#include <numeric>

#include "backends/cpu/kernels/recurrent_table.h"
#include "ir/recurrent_layer.h"

namespace keel::cpu {

CodedRecurrence::CodedRecurrence(const Machine& machine, const operation::Composite& op, PackedOperands packed,
                                 int64_t direction)
    : kernels_(machine.recurrent), lanes_(machine.kernels->lanes) {
  const Shape& shape = op.operands[RecurrentLayer::kWeights].shape;
  const int64_t columns = shape[1].value();
  const int64_t units = shape[2].value();
  const Dim& batch = op.results[0].shape[1];
  const auto* codes = static_cast<const int8_t*>(packed[RecurrentLayer::kWeights]) + (direction * columns * units);
  const auto* scales = static_cast<const float*>(packed[RecurrentLayer::kScales]) + (direction * columns);
  const auto* zero_points = static_cast<const int8_t*>(packed[RecurrentLayer::kZeroPoints]) + (direction * columns);
  elements_ = batch * units;
  scales_.assign(scales, scales + columns);
  zero_points_.assign(zero_points, zero_points + columns);
  totals_.resize(round_up(columns, lanes_));
  for (int64_t column = 0; column < columns; ++column) {
    const int8_t* first = codes + (column * units);
    totals_[column] = static_cast<int32_t>(std::accumulate(first, first + units, -units * zero_points[column]));
  }
  const operation::Conv rows{.dtype = DType::U8,
                             .batch = 1,
                             .in_channels = units,
                             .out_channels = columns,
                             .window = {{{.input = 1, .output = 1}, {.input = batch, .output = batch}}}};
  const bool is_offset = std::ranges::any_of(zero_points_, [](int8_t point) { return point != 0; });
  gemm_ = make_integer_gemm(machine, {.conv = rows, .has_weight_zero_points = is_offset}, codes);
}

CodedProduct CodedRecurrence::bind(SymbolValues symbols, int threads) const {
  using operation::IntegerProduct;
  const int64_t elements = elements_.evaluate(symbols);
  const IntegerWork gemm = gemm_(symbols, threads);
  ScratchLayout layout;
  layout.add<std::byte>(gemm.workspace_bytes);
  const int64_t codes_at = layout.add<uint8_t>(round_up(elements, lanes_));
  const int64_t offsets_at = layout.add<int32_t>(std::ssize(totals_));
  const int64_t scales_at = layout.add<float>(std::ssize(scales_));
  const auto multiply = [=, this](const Call& outer, const float* state, float* sums, std::byte* workspace) {
    std::array<void*, IntegerProduct::kOutput + 1> operands{};
    const Call call{outer.team, outer.fault, operands, workspace};
    const CodedState coded{call.scratch<uint8_t>(codes_at), call.scratch<int32_t>(offsets_at),
                           call.scratch<float>(scales_at)};
    kernels_->quantise(state, elements, {std::ssize(scales_), scales_.data(), totals_.data()}, coded);
    operands[operation::kInput] = coded.codes;
    operands[IntegerProduct::kOffsets] = coded.offsets;
    operands[IntegerProduct::kScales] = coded.scales;
    operands[IntegerProduct::kWeightZeroPoints] = const_cast<int8_t*>(zero_points_.data());  // it is only read
    operands[IntegerProduct::kOutput] = sums;
    gemm.run(call);
  };
  return {layout.bytes(), multiply};
}

}  // namespace keel::cpu
