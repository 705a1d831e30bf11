// A run checks the lengths, writes the new rows of the cache, and then attends. A task takes all the queries that share
// a key-value head, so each head is read once. Where the tasks are few, the threads share each one's keys as well.
#include "backends/cpu/ops/cached_attention.h"

#include <cstring>
#include <limits>
#include <numeric>
#include <optional>

#include "backends/cpu/kernels/attention_table.h"
#include "backends/cpu/ops/online_attention.h"
#include "compiler/passes/cache_kinds.h"

namespace keel::cpu {
namespace {

using enum CachedAttention::Operand;
using enum CachedAttention::Result;

// Enough to repay the packing of a tile of keys.
constexpr int64_t kQueriesInTask = 240;
constexpr int64_t kTasksPerThread = 4;
constexpr int64_t kLeastSplitKeys = 32;

class CachedLaunch {
 public:
  // `form` outlives the launch.
  CachedLaunch(const Machine& machine, const CachedAttention& form, const operation::Composite& op,
               const CacheLimits& limits, SymbolValues symbols)
      : machine_(machine),
        form_(&form),
        dtype_(op.operands[kQueries].dtype),
        batch_(op.operands[kQueries].shape[0].evaluate(symbols)),
        tokens_(op.operands[kQueries].shape[1].evaluate(symbols)),
        kv_heads_(op.operands[kKeys].shape[2].value()),
        group_(op.operands[kQueries].shape[2].value() / kv_heads_),
        depth_(op.operands[kQueries].shape[3].value()),
        row_bytes_(depth_ * size_of(dtype_)),
        capacity_(op.operands[kPastKeys].shape[2].evaluate(symbols)),
        rows_(op.results[kPresentKeys].shape[2].evaluate(symbols)),
        table_rows_(op.operands[kCosines] ? op.operands[kCosines].shape[0].evaluate(symbols) : 0),
        pairs_(op.operands[kCosines] ? op.operands[kCosines].shape[1].value() : 0),
        beams_(op.operands[kBeams] ? op.operands[kBeams].shape[1].evaluate(symbols) : 1),
        beams_width_(op.operands[kBeams] ? op.operands[kBeams].shape[2].evaluate(symbols) : 0),
        limits_(limits),
        is_stacked_(!op.operands[kPastValues]),
        first_fault_(op.first_fault),
        task_tokens_(even_part(tokens_, ceil_div(kQueriesInTask, group_))),
        token_blocks_(ceil_div(tokens_, task_tokens_)),
        blocks_(batch_ * kv_heads_ * token_blocks_),
        attention_(machine,
                   {dtype_, group_, depth_, form.scale, form.softcap, form.window,
                    gives_new_rows() || op.operands[kBeams] || op.operands[kKeyScales] || op.operands[kValueScales]},
                   task_tokens_),
        block_floats_(checked_mul(task_tokens_ * group_, attention_.state_stride())) {
    for (size_t operand = kQueries; operand <= kValues; ++operand) {
      for (size_t axis = 0; axis < 3; ++axis)
        strides_[operand][axis] = op.operands[operand].strides[axis].evaluate(symbols) * size_of(dtype_);
    }
    for (size_t axis = 0; axis < 3 && op.operands[kBias]; ++axis)
      bias_strides_[axis] = op.operands[kBias].strides[axis].evaluate(symbols);
    for (size_t which = 0; which < 2; ++which) {
      const operation::Operand& past = op.operands[kPastKeys + (is_stacked_ ? 0 : which)];
      stored_bytes_[which] = past.shape[3].value() * size_of(past.dtype);
    }
    seat_.add<std::byte>(attention_.scratch_bytes());
    queries_offset_ = seat_.add<float>(task_tokens_ * group_ * depth_);
    parameters_offset_ = seat_.add<float>(depth_);
    states_offset_ = seat_.add<float>(block_floats_);
  }

  // Each seat's scratch memory, and then the states of the tasks that share keys.
  [[nodiscard]] int64_t workspace_bytes() const {
    const int64_t splits = most_splits(machine_.threads);
    return checked_add(checked_mul(machine_.threads, seat_.bytes()),
                       splits > 1 ? checked_mul(blocks_ * splits, block_floats_ * int64_t{sizeof(float)}) : 0);
  }

  void operator()(const Call& call) const {
    for (int64_t sample = 0; sample < batch_; ++sample) {
      if (const std::optional<CachedAttention::Fault> fault = fault_in(call, sample)) {
        uint32_t none = 0;
        call.fault.compare_exchange_strong(none, first_fault_ + *fault);
        return;
      }
    }
    const os::FloatModeScope mode(os::FloatMode::FlushSubnormals);
    for (size_t which = 0; which < 2 && !gives_new_rows(); ++which) copy_past(call, which);
    append(call);
    if (blocks_ > 0) attend(call);
  }

 private:
  // Some tokens of one key-value head.
  struct Block {
    int64_t sample, head;
    Interval tokens;
  };

  // The latest tokens see the most keys, so they come first, and the threads finish together.
  [[nodiscard]] Block block_at(int64_t index) const {
    const int64_t head = index / token_blocks_;
    return {head / kv_heads_, head % kv_heads_,
            part_of(tokens_, task_tokens_, token_blocks_ - 1 - (index % token_blocks_))};
  }

  [[nodiscard]] bool gives_new_rows() const { return form_->presents == CachedAttention::Presents::NewRows; }
  [[nodiscard]] CacheFilling filling_of(const Call& call, int64_t sample) const {
    const auto* counts = call.operand<int32_t>(kQueryLengths);
    return limits_.filling(call.operand<int32_t>(kLast)[sample], counts != nullptr ? counts[sample] : limits_.tokens);
  }
  [[nodiscard]] SampleKeys keys_of(const Call& call, int64_t sample) const {
    const CacheFilling filling = filling_of(call, sample);
    return {limits_.most_length, filling.before, filling.length};
  }
  [[nodiscard]] int64_t position_of(const Call& call, int64_t sample, int64_t token) const {
    const auto* positions = call.operand<int64_t>(kPositions);
    return positions != nullptr ? positions[(sample * tokens_) + token] : filling_of(call, sample).before + token;
  }
  // `which` is 0 for the keys and 1 for the values, and `head` counts through the whole batch.
  [[nodiscard]] std::byte* head_in(const Call& call, size_t keys_operand, int64_t rows, size_t which,
                                   int64_t head) const {
    const int64_t heads_ahead = head + (is_stacked_ && which == 1 ? batch_ * kv_heads_ : 0);
    return call.operand<std::byte>(keys_operand + (is_stacked_ ? 0 : which)) +
           (heads_ahead * rows * stored_bytes_[which]);
  }
  [[nodiscard]] const std::byte* past_of(const Call& call, size_t which, int64_t head) const {
    return head_in(call, kPastKeys, capacity_, which, head);
  }
  [[nodiscard]] std::byte* present_of(const Call& call, size_t which, int64_t head) const {
    return head_in(call, size_t{kOperands} + kPresentKeys, rows_, which, head);
  }
  [[nodiscard]] std::byte* new_rows_of(const Call& call, size_t which, int64_t sample, int64_t head) const {
    return present_of(call, which, (sample * kv_heads_) + head) +
           (gives_new_rows() ? 0 : filling_of(call, sample).before * stored_bytes_[which]);
  }
  [[nodiscard]] const float* scales_of(const Call& call, size_t which, int64_t head) const {
    return advanced(call.operand<float>(kKeyScales + which), head * depth_);
  }
  [[nodiscard]] HeadRows rows_of(const Call& call, size_t which, int64_t sample, int64_t head) const {
    const int64_t first_head = (sample / beams_ * beams_ * kv_heads_) + head;
    const auto* beams = call.operand<int32_t>(kBeams);
    return {.old_rows = gives_new_rows() ? past_of(call, which, first_head) : present_of(call, which, first_head),
            .new_rows = new_rows_of(call, which, sample, head),
            .before = filling_of(call, sample).before,
            .row_bytes = stored_bytes_[which],
            .beams = beams != nullptr ? beams + (sample * beams_width_) : nullptr,
            .beam_bytes = kv_heads_ * rows_ * stored_bytes_[which],
            .coding = form_->codings[which],
            .scales = scales_of(call, which, head)};
  }
  [[nodiscard]] const std::byte* vector_of(const Call& call, size_t operand, int64_t sample, int64_t token,
                                           int64_t head) const {
    const auto& [batch_stride, token_stride, head_stride] = strides_[operand];
    return call.operand<std::byte>(operand) + (sample * batch_stride) + (token * token_stride) + (head * head_stride);
  }
  [[nodiscard]] float* floats_at(const Call& call, int seat, int64_t offset) const {
    return call.scratch<float>((seat * seat_.bytes()) + offset);
  }

  [[nodiscard]] std::optional<CachedAttention::Fault> fault_in(const Call& call, int64_t sample) const {
    const CacheFilling filling = filling_of(call, sample);
    if (!filling.is_valid) return CachedAttention::kBadLength;
    for (int64_t row = 0; beams_width_ > 0 && row < filling.before; ++row) {
      const int64_t beam = call.operand<int32_t>(kBeams)[(sample * beams_width_) + row];
      if (beam < 0 || beam >= beams_) return CachedAttention::kBadBeam;
    }
    for (int64_t token = 0; pairs_ > 0 && token < tokens_; ++token) {
      const int64_t position = position_of(call, sample, token);
      if (position < 0 || position >= table_rows_) return CachedAttention::kBadPosition;
    }
    return std::nullopt;
  }

  // The elements themselves if they are float32, and otherwise a copy in `room`.
  const float* as_floats(const std::byte* elements, int64_t count, float* room) const {
    if (dtype_ == DType::F32) return reinterpret_cast<const float*>(elements);
    machine_.attention->widen(dtype_, elements, count, room);
    return room;
  }

  void store_vector(const float* x, std::byte* to) const {
    if (dtype_ == DType::F32) {
      std::memcpy(to, x, row_bytes_);
    } else if (dtype_ == DType::F16) {
      std::transform(x, x + depth_, reinterpret_cast<Float16*>(to), [](float value) { return Float16(value); });
    } else {
      std::transform(x, x + depth_, reinterpret_cast<BFloat16*>(to), [](float value) { return BFloat16(value); });
    }
  }

  // Writes a query or a key, normalised and rotated.
  void prepare(const Call& call, size_t operand, int64_t sample, int64_t token, int64_t head, int seat,
               float* to) const {
    const float* x = as_floats(vector_of(call, operand, sample, token, head), depth_, to);
    float* const room = floats_at(call, seat, parameters_offset_);
    if (const auto* weights = call.operand<std::byte>(operand == kQueries ? kQueryNorm : kKeyNorm)) {
      const float epsilon = operand == kQueries ? form_->query_epsilon : form_->key_epsilon;
      machine_.kernels->norm({depth_, as_floats(weights, depth_, room), nullptr, epsilon, false}, x, to);
    } else if (x != to) {
      std::copy_n(x, depth_, to);
    }
    if (pairs_ == 0) return;
    const int64_t row = position_of(call, sample, token) * pairs_ * size_of(dtype_);
    machine_.attention->rotate(
        {as_floats(call.operand<std::byte>(kCosines) + row, pairs_, room),
         as_floats(call.operand<std::byte>(kSines) + row, pairs_, room + pairs_), pairs_, form_->interleaved},
        to);
  }

  void copy_past(const Call& call, size_t which) const {
    if (past_of(call, which, 0) == present_of(call, which, 0) && rows_ == capacity_) return;
    const int64_t row_bytes = stored_bytes_[which];
    const bool keeps_tail = form_->presents == CachedAttention::Presents::PastTail;
    const Split split(machine_, batch_ * kv_heads_, static_cast<double>(rows_ * row_bytes) / 4);
    split.run(call.team, [&](int64_t first, int64_t end, int /*seat*/) {
      for (int64_t head = first; head < end; ++head) {
        const int64_t kept = keeps_tail ? rows_ : filling_of(call, head / kv_heads_).before;
        std::byte* to = present_of(call, which, head);
        std::fill(std::copy_n(past_of(call, which, head), kept * row_bytes, to), to + (rows_ * row_bytes),
                  std::byte{0});
      }
    });
  }

  // The vector has the type of the queries.
  void store_row(const Call& call, size_t which, int64_t head, const std::byte* vector, int seat, std::byte* to) const {
    const CacheCoding coding = form_->codings[which];
    if (coding == CacheCoding::Plain) return static_cast<void>(std::memmove(to, vector, row_bytes_));
    const float* x = as_floats(vector, depth_, floats_at(call, seat, parameters_offset_));
    const float* scales = scales_of(call, which, head);
    const auto code = [&](int64_t i) { return cache_code(coding, x[i], scales[i]); };
    for (int64_t i = 0; i < stored_bytes_[which]; ++i)
      to[i] = static_cast<std::byte>(coding == CacheCoding::Int4 ? code(2 * i) | (code((2 * i) + 1) << 4) : code(i));
  }

  void append(const Call& call) const {
    const Split split(machine_, blocks_, static_cast<double>(task_tokens_ * (depth_ + 100)));
    split.run(call.team, [&](int64_t first, int64_t end, int seat) {
      float* const key = floats_at(call, seat, queries_offset_);
      auto* const rounded_key = reinterpret_cast<std::byte*>(floats_at(call, seat, states_offset_));
      for (int64_t index = first; index < end; ++index) {
        const auto [sample, head, tokens] = block_at(index);
        const int64_t count = gives_new_rows() ? tokens_ : filling_of(call, sample).count;
        for (int64_t token = tokens.first; token < std::min(tokens.end(), count); ++token) {
          prepare(call, kKeys, sample, token, head, seat, key);
          store_vector(key, rounded_key);
          for (size_t which = 0; which < 2; ++which) {
            store_row(call, which, head, which == 0 ? rounded_key : vector_of(call, kValues, sample, token, head), seat,
                      new_rows_of(call, which, sample, head) + (token * stored_bytes_[which]));
          }
        }
      }
    });
  }

  [[nodiscard]] int64_t most_splits(int64_t threads) const {
    return std::min(threads, ceil_div(kTasksPerThread * threads, std::max<int64_t>(blocks_, 1)));
  }

  void attend(const Call& call) const {
    int64_t keys = 0;
    for (int64_t sample = 0; sample < batch_; ++sample) {
      const KeySpan seen = attention_.seen_by(keys_of(call, sample), {0, tokens_});
      keys += seen.end - seen.first;
    }
    // Reading a key and its value from memory takes as long as the arithmetic of many queries.
    const int threads =
        machine_.threads_for(static_cast<double>(keys * kv_heads_) * static_cast<double>((tokens_ * group_) + 24) *
                             static_cast<double>(depth_) / static_cast<double>(machine_.kernels->lanes));
    const int64_t splits = std::min({threads / std::gcd<int64_t>(blocks_, threads), most_splits(threads),
                                     std::max<int64_t>(keys / batch_ / kLeastSplitKeys, 1)});
    float* const split_states = floats_at(call, machine_.threads, 0);
    call.team.run(blocks_ * splits, threads, [&](int64_t task, int seat) {
      const Block block = block_at(task / splits);
      float* states = splits > 1 ? split_states + (task * block_floats_) : floats_at(call, seat, states_offset_);
      attend_to_part(call, block, task % splits, splits, seat, states);
      if (splits == 1) finish(call, block, states, 1);
    });
    for (int64_t index = 0; splits > 1 && index < blocks_; ++index)
      finish(call, block_at(index), split_states + (index * splits * block_floats_), splits);
  }

  void attend_to_part(const Call& call, const Block& block, int64_t part, int64_t parts, int seat,
                      float* states) const {
    const auto [sample, head, tokens] = block;
    float* const queries = floats_at(call, seat, queries_offset_);
    for (int64_t query = 0; query < tokens.count * group_; ++query) {
      prepare(call, kQueries, sample, tokens.first + (query / group_), (head * group_) + (query % group_), seat,
              queries + (query * depth_));
    }
    const SampleKeys keys = keys_of(call, sample);
    const KeySpan seen = attention_.seen_by(keys, tokens);
    const auto boundary = [&](int64_t index) { return seen.first + ((seen.end - seen.first) * index / parts); };
    attention_.run(
        {.sample = keys,
         .tokens = tokens,
         .span = {boundary(part), boundary(part + 1)},
         .queries = queries,
         .keys = rows_of(call, 0, sample, head),
         .values = rows_of(call, 1, sample, head),
         .bias = advanced(call.operand<float>(kBias), (sample * bias_strides_[0]) + (head * group_ * bias_strides_[1]) +
                                                          (tokens.first * bias_strides_[2])),
         .bias_token_stride = bias_strides_[2],
         .bias_head_stride = bias_strides_[1],
         .states = states,
         .scratch = call.workspace + (seat * seat_.bytes())});
  }

  void finish(const Call& call, const Block& block, float* states, int64_t parts) const {
    const AttentionTable& kernels = *machine_.attention;
    const auto* sinks = call.operand<float>(kSinks);
    for (int64_t query = 0; query < block.tokens.count * group_; ++query) {
      const int64_t head = (block.head * group_) + (query % group_);
      const int64_t token = (block.sample * tokens_) + block.tokens.first + (query / group_);
      float* state = states + (query * attention_.state_stride());
      for (int64_t part = 1; part < parts; ++part) kernels.merge(state, state + (part * block_floats_), depth_);
      kernels.finish(state, sinks != nullptr ? sinks[head] : -std::numeric_limits<float>::infinity(), depth_, state);
      store_vector(state, call.operand<std::byte>(size_t{kOperands} + kMixed) +
                              (((token * kv_heads_ * group_) + head) * row_bytes_));
    }
  }

  Machine machine_;
  const CachedAttention* form_;
  DType dtype_;
  int64_t batch_, tokens_, kv_heads_, group_, depth_, row_bytes_, capacity_;
  int64_t rows_;  // of a present
  int64_t table_rows_, pairs_, beams_, beams_width_;
  CacheLimits limits_;
  bool is_stacked_;  // the values follow the keys in one buffer
  uint32_t first_fault_;
  int64_t task_tokens_, token_blocks_, blocks_;
  OnlineAttention attention_;
  int64_t block_floats_;                             // of a block's states
  std::array<std::array<int64_t, 3>, 3> strides_{};  // of q, k and v, in bytes
  std::array<int64_t, 3> bias_strides_{};
  std::array<int64_t, 2> stored_bytes_{};  // of a row of each cache
  ScratchLayout seat_;
  int64_t queries_offset_ = 0, parameters_offset_ = 0, states_offset_ = 0;
};

}  // namespace

std::unique_ptr<Kernel> make_kernel(const Machine& machine, const CachedAttention& form,
                                    const operation::Composite& op) {
  return kernel_of([=, sizes = passes::CacheSizes(form, op)](SymbolValues symbols) {
    const CachedLaunch launch(machine, form, op, sizes.limits(symbols), symbols);
    return launch_of("cached attention", launch.workspace_bytes(), launch);
  });
}

}  // namespace keel::cpu
