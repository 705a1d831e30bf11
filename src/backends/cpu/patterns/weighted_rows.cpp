// Interpolation between pixels with many channels. The kernel reads each pixel's channels together, from a
// channels-last copy if need be, where a region would gather a planar image element by element.
#include "ir/weighted_rows.h"

#include <array>

#include "backends/cpu/patterns/patterns.h"

namespace keel::cpu {
namespace {

constexpr size_t kMostTaps = 64;  // of a tricubic kernel

// Its rows and weights are all vectors, with an element for each point.
class WeightedRowsKind final : public CpuKind {
 public:
  [[nodiscard]] std::string name() const override { return WeightedRows().name(); }

  [[nodiscard]] std::unique_ptr<Kernel> make_kernel(const Machine& machine, const operation::Composite& op,
                                                    PackedOperands /*packed*/) const override {
    return kernel_of([machine, table = op.operands[0].shape, points = op.results[0].shape[0],
                      result = op.operands.size()](SymbolValues symbols) {
      const int64_t rows = table[0].evaluate(symbols);
      const int64_t channels = table[1].evaluate(symbols);
      const Split split(machine, points.evaluate(symbols),
                        static_cast<double>(result) * static_cast<double>(2 + (channels / machine.kernels->lanes)));
      return launch_of("weighted rows", 0, [=](const Call& call) {
        split.run(call.team, [&](int64_t first, int64_t end, int /*seat*/) {
          std::array<WeightedRow, kMostTaps> taps;
          for (int64_t point = first; point < end; ++point) {
            size_t count = 0;
            for (size_t tap = 1; tap < result; tap += 2) {
              const int64_t row = call.operand<int64_t>(tap)[point];
              const float weight = call.operand<float>(tap + 1)[point];
              if (weight != 0 && row >= 0 && row < rows)
                taps[count++] = {call.operand<float>(0) + (row * channels), weight};
            }
            machine.kernels->sum_weighted_rows({taps.data(), count}, channels,
                                               call.operand<float>(result) + (point * channels));
          }
        });
      });
    });
  }
};

}  // namespace

Graph take_weighted_rows(const Graph& graph) {
  return passes::rewrite(graph, [](passes::Rewriter& rewriter, Ref old) {
    constexpr int64_t kFewChannels = 7;
    if (kind_of<WeightedRows>(old) == nullptr || old.dtype() != DType::F32 ||
        provably_at_most(old.dim(-1), kFewChannels))
      return Value();
    Values operands = rewriter.inputs(old);
    if (operands.size() > 1 + (2 * kMostTaps)) return Value();
    const Shape points = subshape(old.shape(), 0, old.rank() - 1);
    for (Value& operand : std::span(operands).subspan(1)) operand = flat(broadcast(operand, points));
    const Value y = add_composite(std::make_shared<WeightedRowsKind>(), operands,
                                  [](const Values& given) { return Values{combine_weighted_rows(given)}; })[0];
    return reshape(y, old.shape());
  });
}

}  // namespace keel::cpu
