#include "backends/cuda/ops/attention_problem.h"

#include <numbers>

#include "backends/cuda/ops/kernel_loader.h"

namespace keel::cuda::attention {

Problem problem_of(const operation::Attention& attention, SymbolValues symbols) {
  const auto operand = [&](const operation::HeadStrides& strides) {
    return Operand{.batch_stride = strides.batch.evaluate(symbols),
                   .row_stride = strides.row.evaluate(symbols),
                   .head_stride = strides.head.evaluate(symbols)};
  };
  const auto rows = [&](const Dim& count, std::string_view what) {
    constexpr int kOverhang = 1 << 17;
    return index_sized(count.evaluate(symbols) + kOverhang, what) - kOverhang;
  };
  const float scale = attention.softcap != 0 ? attention.softcap : attention.scale;
  const bool scales_late = !attention.bias && !attention.has_sinks && scale > 0;
  return {attention.dtype,
          attention.batch.evaluate(symbols),
          {.q = operand(attention.q),
           .k = operand(attention.k),
           .v = operand(attention.v),
           .bias = attention.bias ? operand(*attention.bias) : Operand{},
           .heads = product::make_divisor(index_sized(attention.heads.evaluate(symbols), "heads")),
           .group = product::make_divisor(attention.group.evaluate(symbols)),
           .window = attention.window,
           .first_position = attention.first_position.evaluate(symbols),
           .queries = rows(attention.queries, "queries"),
           .keys = rows(attention.keys, "keys"),
           .depth = static_cast<int>(attention.depth),
           .value_depth = static_cast<int>(attention.value_depth),
           .scale = scales_late ? 1 : scale,
           .exponent = (scales_late ? scale : 1) * std::numbers::log2e_v<float>,
           .cap_scale = attention.softcap != 0 ? attention.scale / attention.softcap : 0,
           .hides = attention.window.hides() || attention.has_lengths,
           .zeroed = attention.zeroed}};
}

void point_at(Params& params, std::span<void* const> operands) {
  using enum operation::Attention::Operand;
  const auto optional = [&](size_t index) { return index + 1 < operands.size() ? operands[index] : nullptr; };
  params.q.data = operands[kQueries];
  params.k.data = operands[kKeys];
  params.v.data = operands[kValues];
  params.bias.data = operands[kBias];
  params.sinks = static_cast<const float*>(optional(kSinks));
  params.lengths = static_cast<const int*>(optional(kLengths));
  params.y = operands.back();
}

}  // namespace keel::cuda::attention
