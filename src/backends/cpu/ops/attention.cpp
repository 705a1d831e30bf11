// Fused attention. A thread packs one head's keys and values, then takes its queries a few at a time through both
// products and the softmax, so the scores stay in the cache and memory is linear in the number of keys. It skips the
// keys that the window, the lengths or the bias hide from all of those queries. A decoder's few queries read the keys
// and values where they lie instead.
#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <optional>
#include <utility>

#include "backends/cpu/kernels/attention_table.h"
#include "backends/cpu/ops/gemm.h"
#include "backends/cpu/ops/operations.h"

namespace keel::cpu {
namespace {

constexpr int64_t kQueryBlock = int64_t{4} * kStripRows;
// More queries than this repay the packing of their key-value head.
constexpr int64_t kMostUnpackedQueries = 8;

constexpr int64_t kBiasBlock = 16;

bool hides_block(const float* bias) {
  int shows = 0;
  for (int64_t i = 0; i < kBiasBlock; ++i) shows |= bias[i] <= kHidingBias ? 0 : -1;
  return shows == 0;
}

// The keys of `span` that lie between the first and the last that a bias shows to any of some queries. `shown` gets one
// such key for each query. Nothing if some query has none.
std::optional<KeySpan> shown_keys(const float* bias, int64_t stride, KeySpan span, std::span<int64_t> shown) {
  KeySpan all{span.end, span.first};
  for (int64_t& first : shown) {
    for (first = span.first; first + kBiasBlock <= span.end && hides_block(bias + first);) first += kBiasBlock;
    while (first < span.end && bias[first] <= kHidingBias) ++first;
    if (first == span.end) return std::nullopt;
    int64_t end = span.end;
    while (end - kBiasBlock >= std::max(all.end, first) && hides_block(bias + end - kBiasBlock)) end -= kBiasBlock;
    all = {std::min(all.first, first), std::max(all.end, end)};
    if (stride == 0) {
      std::ranges::fill(shown, int64_t{first});
      break;
    }
    bias += stride;
  }
  return all;
}

struct Strides {
  int64_t batch = 0, row = 0, head = 0;

  Strides() = default;
  Strides(const operation::HeadStrides& strides, SymbolValues symbols)
      : batch(strides.batch.evaluate(symbols)),
        row(strides.row.evaluate(symbols)),
        head(strides.head.evaluate(symbols)) {}
};

class Attention {
  using enum operation::Attention::Operand;

 public:
  Attention(const Machine& machine, const operation::Attention& op, SymbolValues symbols)
      : machine_(machine),
        op_(op),
        heads_(op.heads.evaluate(symbols)),
        group_(op.group.evaluate(symbols)),
        first_position_(op.first_position.evaluate(symbols)),
        queries_(op.queries.evaluate(symbols)),
        keys_(op.keys.evaluate(symbols)),
        packs_(queries_ * group_ > kMostUnpackedQueries || op.softcap != 0),
        query_blocks_(ceil_div(queries_, kQueryBlock)),
        score_stride_(round_up(keys_ + (op.has_sinks ? 1 : 0), machine.kernels->lanes)),
        q_(op.q, symbols),
        k_(op.k, symbols),
        v_(op.v, symbols),
        bias_(op.bias ? Strides(*op.bias, symbols) : Strides()),
        split_(machine, op.batch.evaluate(symbols) * heads_ * query_blocks_,
               static_cast<double>(std::min(queries_ + 8, kQueryBlock) * keys_ * (op.depth + op.value_depth + 32)) /
                   static_cast<double>(2 * machine.kernels->lanes)) {
    layout_.add<int64_t>(1);  // which head is packed
    keys_offset_ = layout_.add<float>(packs_ ? packed_size(machine, keys_, op.depth) : 0);
    values_offset_ = layout_.add<float>(packs_ ? packed_size(machine, op.value_depth, keys_) : 0);
    scores_offset_ = layout_.add<float>(checked_mul(kQueryBlock, score_stride_));
  }

  [[nodiscard]] int64_t workspace_bytes() const { return checked_mul(split_.threads(), layout_.bytes()); }

  void operator()(const Call& call) const {
    const os::FloatModeScope mode(os::FloatMode::FlushSubnormals);
    for (int seat = 0; seat < split_.threads(); ++seat) *call.scratch<int64_t>(seat * layout_.bytes()) = -1;
    split_.run(call.team, [&](int64_t first, int64_t end, int seat) {
      for (int64_t item = first; item < end; ++item) {
        const Interval rows = part_of(queries_, kQueryBlock, item % query_blocks_);
        for (const bool trims : {true, false}) {
          if (attend(call, seat * layout_.bytes(), item / query_blocks_, rows, trims)) break;
        }
      }
    });
  }

 private:
  // `head` counts through the whole batch, and `group` of them share a head of the operand.
  [[nodiscard]] int64_t offset_of(const Strides& strides, int64_t head, int64_t row, int64_t group = 1) const {
    return (head / heads_ * strides.batch) + (head % heads_ / group * strides.head) + (row * strides.row);
  }

  [[nodiscard]] SampleKeys keys_of(const Call& call, int64_t sample) const {
    if (!op_.has_lengths) return {keys_, first_position_};
    const int32_t* lengths = call.operand<int32_t>(kLengths) + (2 * sample);
    return {keys_, lengths[0], lengths[1]};
  }

  // The keys that any of some queries see.
  [[nodiscard]] KeySpan seen_by(const SampleKeys& sample, Interval rows) const {
    return {sample.seen_by(rows.first, op_.window).first, sample.seen_by(rows.first + rows.count - 1, op_.window).end};
  }

  void multiply(const float* input, int64_t input_stride, const WeightBlock& weights, BlockProduct product) const {
    product.depth_block = weight_blocking(machine_, product.columns, product.depth).depth;
    multiply_block(
        *machine_.kernels, product,
        [&](Interval depth) { return WeightBlock{weights.panels, weights.first_depth + depth.first}; },
        DenseRows(input, input_stride));
  }

  // Dense rows are fetched ahead; the processor does better by itself for those with other heads between them.
  [[nodiscard]] CacheTile tile_of(int64_t queries, const float* cache, int64_t keys, int64_t depth, int64_t stride,
                                  float* scores) const {
    constexpr uintptr_t kAhead = 4096;
    const uintptr_t ahead = reinterpret_cast<uintptr_t>(cache) + kAhead;
    return {queries, keys,   depth,         cache,
            stride,  scores, score_stride_, {{ahead, ahead}, stride == depth ? depth * int64_t{sizeof(float)} : 0}};
  }

  // If it `trims`, it leaves out the keys at either end that the bias hides. It returns false if they may have weight
  // after all, because a query's other scores are as low.
  [[nodiscard]] bool attend(const Call& call, int64_t scratch, int64_t head, Interval rows, bool trims) const {
    const KernelTable& kernels = *machine_.kernels;
    const SampleKeys sample = keys_of(call, head / heads_);
    const KeySpan packed = seen_by(sample, {0, queries_});
    const int64_t packed_keys = packed.end - packed.first;
    auto* keys = call.scratch<float>(scratch + keys_offset_);
    auto* values = call.scratch<float>(scratch + values_offset_);
    auto* scores = call.scratch<float>(scratch + scores_offset_);
    if (packs_ && std::exchange(*call.scratch<int64_t>(scratch), head / group_) != head / group_ && packed_keys > 0) {
      kernels.pack({call.operand<float>(kKeys) + offset_of(k_, head, packed.first, group_), k_.row, 1}, packed_keys,
                   op_.depth, keys);
      kernels.pack({call.operand<float>(kValues) + offset_of(v_, head, packed.first, group_), 1, v_.row},
                   op_.value_depth, packed_keys, values);
    }

    const float* first_bias =
        op_.bias ? advanced(call.operand<float>(kBias), offset_of(bias_, head, rows.first)) : nullptr;
    std::array<int64_t, kQueryBlock> shown;
    const std::optional<KeySpan> trimmed =
        trims && first_bias != nullptr && !op_.window.hides()
            ? shown_keys(first_bias, bias_.row, seen_by(sample, rows), std::span(shown).first(rows.count))
            : std::nullopt;
    // A product takes whole panels of keys, and the padding of the last saves partial stores.
    KeySpan span = trimmed.value_or(seen_by(sample, rows));
    const int64_t panel = packs_ ? kernels.panel_columns : 1;
    const int64_t skipped = (span.first - packed.first) / panel * panel;
    span.first = packed.first + skipped;
    const int64_t columns = span.end - span.first;
    const float* queries = call.operand<float>(kQueries) + offset_of(q_, head, rows.first);
    const float* first_value = call.operand<float>(kValues) + offset_of(v_, head, span.first, group_);
    if (!packs_) {
      const float* first_key = call.operand<float>(kKeys) + offset_of(k_, head, span.first, group_);
      machine_.attention->score(tile_of(rows.count, first_key, columns, op_.depth, k_.row, scores), queries, q_.row,
                                op_.scale);
    } else {
      multiply(
          queries, q_.row, {{keys + (skipped * op_.depth), op_.depth}},
          {.rows = rows.count,
           .columns =
               std::min(round_up(columns, kernels.panel_columns), round_up(packed_keys, kernels.lanes) - skipped),
           .depth = op_.depth,
           .output = scores,
           .output_stride = score_stride_,
           .finish = op_.softcap != 0 ? Finish{.scale = op_.scale / op_.softcap, .activation = {ActivationKind::Tanh}}
                                      : Finish{.scale = op_.scale}});
    }
    const float* bias = advanced(first_bias, span.first);
    for (int64_t row = 0; trimmed && row < rows.count; ++row) {
      const int64_t column = shown[row] - span.first;
      const float score = scores[(row * score_stride_) + column] * (op_.softcap != 0 ? op_.softcap : 1);
      if (!(score + bias[(row * bias_.row) + column] > kHidingBias / 2)) return false;
    }
    // As columns of the scores.
    const auto seen_in = [&](int64_t row) {
      const KeySpan own = sample.seen_by(rows.first + row, op_.window);
      return KeySpan{std::max<int64_t>(own.first - span.first, 0), std::min(own.end - span.first, columns)};
    };
    weigh({rows.count, columns, score_stride_, op_.zeroed == ZeroedQueries::Masked}, bias,
          op_.has_sinks ? call.operand<float>(kSinks) + (head % heads_) : nullptr, seen_in, scores);

    const int64_t stride = heads_ * op_.value_depth;
    float* output = call.operand<float>(call.operands.size() - 1) +
                    (((head / heads_ * queries_) + rows.first) * stride) + (head % heads_ * op_.value_depth);
    if (!packs_) {
      for (int64_t row = 0; row < rows.count; ++row) std::fill_n(output + (row * stride), op_.value_depth, 0.0F);
      machine_.attention->mix(tile_of(rows.count, first_value, columns, op_.value_depth, v_.row, scores), output,
                              stride);
    } else {
      multiply(scores, score_stride_, {{values, packed_keys}, skipped},
               {.rows = rows.count,
                .columns = op_.value_depth,
                .depth = columns,
                .output = output,
                .output_stride = stride});
    }
    // A value that is not finite reaches every row, whatever its weight, so the first row shows it.
    if ((bias == nullptr && !op_.window.hides()) || std::isfinite(kernels.greatest_magnitude(output, op_.value_depth)))
      return true;
    for (int64_t row = 0; row < rows.count; ++row) {
      add_visible_values(scores + (row * score_stride_), advanced(bias, row * bias_.row), seen_in(row), first_value,
                         output + (row * stride));
    }
    return true;
  }

  // Turns scores into weights. The bias and the sink may be null.
  void weigh(SoftmaxRows block, const float* bias, const float* sink, FunctionRef<KeySpan(int64_t row)> seen_in,
             float* scores) const {
    const int64_t keys = block.columns;
    const auto row_of = [&](int64_t row) { return std::span(scores + (row * block.stride), keys); };
    for (int64_t row = 0; row < block.rows && op_.softcap != 0; ++row) {
      for (float& score : row_of(row)) score *= op_.softcap;
    }
    if (bias != nullptr) machine_.kernels->bias_scores(block, bias, bias_.row, scores);
    for (int64_t row = 0; row < block.rows && op_.window.hides(); ++row) {
      const KeySpan seen = seen_in(row);
      std::ranges::fill(row_of(row).first(seen.first), -std::numeric_limits<float>::infinity());
      std::ranges::fill(row_of(row).subspan(seen.end), -std::numeric_limits<float>::infinity());
    }
    if (sink != nullptr) {
      for (int64_t row = 0; row < block.rows; ++row) scores[(row * block.stride) + keys] = *sink;
      ++block.columns;
    }
    machine_.kernels->softmax(block, scores, scores);
    for (int64_t row = 0; row < block.rows && op_.zeroed == ZeroedQueries::Undefined && keys > 0; ++row) {
      if (std::isnan(row_of(row)[0])) std::ranges::fill(row_of(row), 0.0F);
    }
  }

  // One query's result, without reading the values that are hidden from it.
  void add_visible_values(const float* weights, const float* bias, KeySpan seen, const float* values,
                          float* output) const {
    std::fill_n(output, op_.value_depth, 0.0F);
    for (int64_t key = seen.first; key < seen.end; ++key) {
      if (weights[key] == 0 && bias != nullptr && bias[key] <= kHidingBias) continue;
      for (int64_t i = 0; i < op_.value_depth; ++i) output[i] += weights[key] * values[(key * v_.row) + i];
    }
  }

  Machine machine_;
  operation::Attention op_;
  int64_t heads_, group_, first_position_, queries_, keys_;
  bool packs_;
  int64_t query_blocks_, score_stride_;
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
