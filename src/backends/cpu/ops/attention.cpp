// Fused attention. A thread packs one head's keys and values, then takes its queries a few at a time through both
// products and the softmax, so the scores stay in the cache and memory is linear in the number of keys.
#include <algorithm>
#include <cmath>
#include <utility>

#include "backends/cpu/ops/gemm.h"
#include "backends/cpu/ops/operations.h"

namespace keel::cpu {
namespace {

enum Operand : std::uint8_t { kQueries, kKeys, kValues, kBias, kOutput };

constexpr int64_t kQueryBlock = int64_t{4} * kStripRows;

struct Strides {
  int64_t batch = 0, row = 0, head = 0;

  Strides() = default;
  Strides(const operation::HeadStrides& strides, SymbolValues symbols)
      : batch(strides.batch.evaluate(symbols)),
        row(strides.row.evaluate(symbols)),
        head(strides.head.evaluate(symbols)) {}
};

class Attention {
 public:
  Attention(const Machine& machine, const operation::Attention& op, SymbolValues symbols)
      : machine_(machine),
        op_(op),
        heads_(op.heads.evaluate(symbols)),
        queries_(op.queries.evaluate(symbols)),
        keys_(op.keys.evaluate(symbols)),
        query_blocks_(ceil_div(queries_, kQueryBlock)),
        score_stride_(round_up(keys_, machine.kernels->lanes)),
        q_(op.q, symbols),
        k_(op.k, symbols),
        v_(op.v, symbols),
        bias_(op.bias ? Strides(*op.bias, symbols) : Strides()),
        split_(machine, op.batch.evaluate(symbols) * heads_ * query_blocks_,
               static_cast<double>(std::min(queries_ + 8, kQueryBlock) * keys_ * (op.depth + op.value_depth + 32)) /
                   static_cast<double>(2 * machine.kernels->lanes)) {
    layout_.add<int64_t>(1);  // which head is packed
    keys_offset_ = layout_.add<float>(packed_size(machine, keys_, op.depth));
    values_offset_ = layout_.add<float>(packed_size(machine, op.value_depth, keys_));
    scores_offset_ = layout_.add<float>(checked_mul(kQueryBlock, score_stride_));
  }

  [[nodiscard]] int64_t workspace_bytes() const { return checked_mul(split_.threads(), layout_.bytes()); }

  void operator()(const Call& call) const {
    const os::FloatModeScope mode(os::FloatMode::FlushSubnormals);
    for (int seat = 0; seat < split_.threads(); ++seat) *call.scratch<int64_t>(seat * layout_.bytes()) = -1;
    split_.run(call.team, [&](int64_t first, int64_t end, int seat) {
      for (int64_t item = first; item < end; ++item) {
        attend(call, seat * layout_.bytes(), item / query_blocks_,
               part_of(queries_, kQueryBlock, item % query_blocks_));
      }
    });
  }

 private:
  // `head` counts through the whole batch.
  [[nodiscard]] int64_t offset_of(const Strides& strides, int64_t head, int64_t row) const {
    return (head / heads_ * strides.batch) + (head % heads_ * strides.head) + (row * strides.row);
  }

  void multiply(const float* input, int64_t input_stride, const float* panels, BlockProduct product) const {
    product.depth_block = weight_blocking(machine_, product.columns, product.depth).depth;
    multiply_block(
        *machine_.kernels, product, [&](Interval depth) { return WeightBlock{{panels, product.depth}, depth.first}; },
        DenseRows(input, input_stride));
  }

  void attend(const Call& call, int64_t scratch, int64_t head, Interval rows) const {
    const KernelTable& kernels = *machine_.kernels;
    auto* keys = call.scratch<float>(scratch + keys_offset_);
    auto* values = call.scratch<float>(scratch + values_offset_);
    auto* scores = call.scratch<float>(scratch + scores_offset_);
    if (std::exchange(*call.scratch<int64_t>(scratch), head) != head && keys_ > 0) {
      kernels.pack({call.operand<float>(kKeys) + offset_of(k_, head, 0), k_.row, 1}, keys_, op_.depth, keys);
      kernels.pack({call.operand<float>(kValues) + offset_of(v_, head, 0), 1, v_.row}, op_.value_depth, keys_, values);
    }
    const float* bias = op_.bias ? advanced(call.operand<float>(kBias), offset_of(bias_, head, rows.first)) : nullptr;
    multiply(call.operand<float>(kQueries) + offset_of(q_, head, rows.first), q_.row, keys,
             {.rows = rows.count,
              .columns = score_stride_,  // the padding saves partial stores
              .depth = op_.depth,
              .output = scores,
              .output_stride = score_stride_,
              .finish = {.scale = op_.scale}});
    const SoftmaxRows block{rows.count, keys_, score_stride_, op_.zeroed == ZeroedQueries::Masked};
    if (bias != nullptr) kernels.bias_scores(block, bias, bias_.row, scores);
    kernels.softmax(block, scores, scores);
    for (int64_t row = 0; row < rows.count && op_.zeroed == ZeroedQueries::Undefined && keys_ > 0; ++row) {
      float* weights = scores + (row * score_stride_);
      if (std::isnan(weights[0])) std::fill_n(weights, keys_, 0.0F);
    }

    const int64_t stride = heads_ * op_.value_depth;
    float* output = call.operand<float>(kOutput) + (((head / heads_ * queries_) + rows.first) * stride) +
                    (head % heads_ * op_.value_depth);
    multiply(
        scores, score_stride_, values,
        {.rows = rows.count, .columns = op_.value_depth, .depth = keys_, .output = output, .output_stride = stride});
    // A value that is not finite reaches every row, whatever its weight, so the first row shows it.
    if (bias == nullptr || std::isfinite(kernels.greatest_magnitude(output, op_.value_depth))) return;
    for (int64_t row = 0; row < rows.count; ++row) {
      add_visible_values(scores + (row * score_stride_), bias + (row * bias_.row),
                         call.operand<float>(kValues) + offset_of(v_, head, 0), output + (row * stride));
    }
  }

  // One query's result, without reading the values that are hidden from it.
  void add_visible_values(const float* weights, const float* bias, const float* values, float* output) const {
    std::fill_n(output, op_.value_depth, 0.0F);
    for (int64_t key = 0; key < keys_; ++key, values += v_.row) {
      if (weights[key] == 0 && bias[key] <= kHidingBias) continue;
      for (int64_t i = 0; i < op_.value_depth; ++i) output[i] += weights[key] * values[i];
    }
  }

  Machine machine_;
  operation::Attention op_;
  int64_t heads_, queries_, keys_, query_blocks_, score_stride_;
  Strides q_, k_, v_, bias_;
  Split split_;
  ScratchLayout layout_;  // of one thread
  int64_t keys_offset_ = 0, values_offset_ = 0, scores_offset_ = 0;
};

}  // namespace

std::unique_ptr<Kernel> make_kernel(const Machine& machine, const operation::Attention& op) {
  ensure_float32(op.dtype);
  return kernel_of([=](SymbolValues symbols) {
    const Attention attention(machine, op, symbols);
    return launch_of("attention", attention.workspace_bytes(), attention);
  });
}

}  // namespace keel::cpu
