// Interpolation between pixels with many channels. The kernel reads each pixel's channels together, from a
// channels-last copy if need be, where a region would gather a planar image element by element. A few points of a large
// planar image are not worth that copy, and have a kernel that reads the planes.
#include "ir/weighted_rows.h"

#include <array>

#include "backends/cpu/patterns/patterns.h"

namespace keel::cpu {
namespace {

constexpr size_t kMostTaps = 64;  // of a tricubic kernel

constexpr int64_t kBlockPoints = 16;

// The taps that add something to each of a block of points.
class BlockTaps {
 public:
  // `result` is the index of that operand, and `address_of` finds a row of the table. It reads one tap after another,
  // since their operands are too many to be streamed side by side.
  template <class AddressOf>
  BlockTaps(const Call& call, size_t result, Interval points, int64_t rows, const AddressOf& address_of) {
    for (size_t tap = 1; tap < result; tap += 2) {
      const int64_t* numbers = call.operand<int64_t>(tap) + points.first;
      const float* weights = call.operand<float>(tap + 1) + points.first;
      for (int64_t i = 0; i < points.count; ++i) {
        if (weights[i] != 0 && numbers[i] >= 0 && numbers[i] < rows)
          taps_[i][counts_[i]++] = {address_of(numbers[i]), weights[i]};
      }
    }
  }

  [[nodiscard]] std::span<const WeightedRow> of(int64_t point) const { return {taps_[point].data(), counts_[point]}; }

 private:
  // The spare tap keeps the points out of each other's cache sets.
  std::array<std::array<WeightedRow, kMostTaps + 1>, kBlockPoints> taps_;
  std::array<size_t, kBlockPoints> counts_{};
};

// Its rows and weights are all vectors, with an element for each point.
class WeightedRowsKind final : public CpuKind {
 public:
  [[nodiscard]] std::string name() const override { return WeightedRows().name(); }

  [[nodiscard]] std::unique_ptr<Kernel> make_kernel(const Machine& machine, const operation::Composite& op,
                                                    PackedOperands /*packed*/) const override {
    return kernel_of([machine, table = op.operands[0].shape, count = op.results[0].shape[0],
                      result = op.operands.size()](SymbolValues symbols) {
      const int64_t rows = table[0].evaluate(symbols);
      const int64_t channels = table[1].evaluate(symbols);
      const int64_t points = count.evaluate(symbols);
      const Split split(
          machine, ceil_div(points, kBlockPoints),
          static_cast<double>(result * kBlockPoints) * (2 + (static_cast<double>(channels) / machine.kernels->lanes)));
      return launch_of("weighted rows", 0, [=](const Call& call) {
        split.run(call.team, [&](int64_t first, int64_t end, int /*seat*/) {
          for (int64_t block = first; block < end; ++block) {
            const Interval some = part_of(points, kBlockPoints, block);
            const BlockTaps taps(call, result, some, rows, [x = call.operand<float>(0), channels](int64_t row) {
              __builtin_prefetch(x + (row * channels));
              __builtin_prefetch(x + (row * channels) + std::min<int64_t>(channels - 1, 16));
              return x + (row * channels);
            });
            for (int64_t i = 0; i < some.count; ++i) {
              machine.kernels->sum_weighted_rows(taps.of(i), channels,
                                                 call.operand<float>(result) + ((some.first + i) * channels));
            }
          }
        });
      });
    });
  }
};

// The same, but its table is images[batch, channels, pixels].
class WeightedPixelsKind final : public CpuKind {
 public:
  [[nodiscard]] std::string name() const override { return "weighted_pixels"; }

  [[nodiscard]] std::unique_ptr<Kernel> make_kernel(const Machine& machine, const operation::Composite& op,
                                                    PackedOperands /*packed*/) const override {
    return kernel_of([machine, images = op.operands[0].shape, count = op.results[0].shape[0],
                      result = op.operands.size()](SymbolValues symbols) {
      const std::vector<int64_t> sizes = keel::evaluate(images, symbols);
      const int64_t points = count.evaluate(symbols);
      const Split split(machine, ceil_div(points, kBlockPoints),
                        static_cast<double>(result * kBlockPoints) * static_cast<double>(sizes[1]));
      return launch_of("weighted pixels", 0, [=](const Call& call) {
        split.run(call.team, [&](int64_t first, int64_t end, int /*seat*/) {
          for (int64_t block = first; block < end; ++block)
            sum_block(call, result, sizes, part_of(points, kBlockPoints, block));
        });
      });
    });
  }

 private:
  // Neighbouring points often share cache lines, so a block of them visits each plane together.
  static void sum_block(const Call& call, size_t result, const std::vector<int64_t>& sizes, Interval points) {
    const int64_t channels = sizes[1];
    const int64_t pixels = sizes[2];
    const BlockTaps taps(call, result, points, sizes[0] * pixels, [&](int64_t row) {
      return call.operand<float>(0) + (row / pixels * channels * pixels) + (row % pixels);
    });
    float* y = call.operand<float>(result) + (points.first * channels);
    for (int64_t channel = 0; channel < channels; ++channel) {
      for (int64_t i = 0; i < points.count; ++i) {
        float sum = 0;
        for (const WeightedRow& tap : taps.of(i)) sum += tap.elements[channel * pixels] * tap.weight;
        y[(i * channels) + channel] = sum;
      }
    }
  }
};

Value as_weighted_pixels(passes::Rewriter& rewriter, Ref old) {
  // Copying this many pixels takes about as long as reading one from the planes.
  constexpr int64_t kPixelsForATap = 6;
  if (!sums_weighted_rows(*old.node())) return {};
  const Ref table = old.input(0);
  const Ref copy = table.unreshaped();
  const auto* moved = copy.as<op::Transpose>();
  if (moved == nullptr || copy.is_constant() || rewriter.uses(table) != 1 || rewriter.uses(copy) != 1 ||
      copy.dim(-1) != table.dim(-1) || moved->order != moving_axis(copy.rank(), moved->order.back(), copy.rank() - 1))
    return {};
  Values operands = rewriter.inputs(old);
  const Dim are_few = is_at_most(old.dim(0) * (std::ssize(operands) / 2 * kPixelsForATap), table.dim(0));
  if (are_few == 0) return {};
  const Shape& planar = copy.input(0).shape();
  const int axis = moved->order.back();
  operands[0] = reshape(rewriter(copy.input(0)), {product(subshape(planar, 0, axis)), table.dim(1),
                                                  product(subshape(planar, axis + 1, copy.rank()))});
  const auto body = [&](Values given) {
    given[0] = reshape(transposed(given[0]), table.shape());
    return add_composite(*old.as<op::Composite>(), given);
  };
  return add_composite(std::make_shared<WeightedPixelsKind>(), operands, body, are_few)[0];
}

}  // namespace

bool sums_weighted_rows(const Node& node) { return kind_of<WeightedRowsKind>(node.op) != nullptr; }

Graph sample_planes_directly(const Graph& graph) {
  return passes::rewrite(graph, [](passes::Rewriter& rewriter, Ref old) { return as_weighted_pixels(rewriter, old); });
}

Graph take_weighted_rows(const Graph& graph) {
  return passes::rewrite(graph, [](passes::Rewriter& rewriter, Ref old) {
    constexpr int64_t kFewChannels = 7;
    if (kind_of<WeightedRows>(old) == nullptr || old.dtype() != DType::F32) return Value();
    // A region serves few channels better, unless it must divide each row's number to find its image.
    if (old.dim(-1) == 1 || (provably_at_most(old.dim(-1), kFewChannels) && old.dim(0) == 1)) return Value();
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
