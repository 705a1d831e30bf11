#include "backends/cuda/ops/cached_attention.h"

#include <algorithm>
#include <array>

#include "backends/cuda/ops/makers.h"
#include "backends/cuda/ops/split_attention.h"
#include "base/checked.h"
#include "compiler/passes/cache_kinds.h"
#include "plan/resizing.h"
#include "plan/tunable.h"

namespace keel::cuda {
namespace attention {
namespace {

using Cached = CachedAttention;

void* result_among(Addresses operands, size_t result) { return operands[size_t{Cached::kOperands} + result]; }

bool gathers_rows(const operation::Composite& op) {
  return op.operands[Cached::kKeyScales] || op.operands[Cached::kValueScales] || op.operands[Cached::kBeams];
}

// Whether a prompt's attention reads a copy of the rows in use, since the presents do not hold them plainly.
bool stages_rows(const Cached& form, const operation::Composite& op) {
  return gathers_rows(op) || form.presents == Cached::Presents::NewRows;
}

void point_step_at(CacheStep& step, Addresses operands, const CudaStream& stream) {
  step.q.data = operands[Cached::kQueries];
  step.k.data = operands[Cached::kKeys];
  step.v.data = operands[Cached::kValues];
  for (size_t which = 0; which < 2; ++which) {
    Cache& cache = step.caches[which];
    const size_t own = step.stacked_heads > 0 ? 0 : which;
    const int64_t head_bytes = static_cast<int64_t>(which) * step.stacked_heads * cache.row_bytes;
    cache.past = static_cast<const char*>(operands[Cached::kPastKeys + own]) + (head_bytes * step.capacity);
    cache.present = static_cast<char*>(result_among(operands, Cached::kPresentKeys + own)) + (head_bytes * step.rows);
    cache.scales = static_cast<const float*>(operands[Cached::kKeyScales + which]);
  }
  step.query_lengths = static_cast<const int*>(operands[Cached::kQueryLengths]);
  step.beams = static_cast<const int*>(operands[Cached::kBeams]);
  step.last = static_cast<const int*>(operands[Cached::kLast]);
  step.cosines = operands[Cached::kCosines];
  step.sines = operands[Cached::kSines];
  step.positions = static_cast<const int64_t*>(operands[Cached::kPositions]);
  step.query_norm = operands[Cached::kQueryNorm];
  step.key_norm = operands[Cached::kKeyNorm];
  step.fault = stream.fault_address();
}

void point_split_at_cache(SplitParams& params, Addresses operands, const CudaStream& stream) {
  CacheStep& step = params.cache.step;
  point_step_at(step, operands, stream);
  params.common.k.data = step.caches[0].past;
  params.common.v.data = step.caches[1].past;
  params.common.bias.data = operands[Cached::kBias];
  params.common.sinks = static_cast<const float*>(operands[Cached::kSinks]);
  params.common.y = result_among(operands, Cached::kMixed);
}

constexpr int64_t kWorkspaceAlignment = 64;

// One kernel for all of a prompt's step. The workspace holds the lengths, and then that of the attention.
class WholePromptLaunch final : public Launch {
 public:
  WholePromptLaunch(const CacheStep& step, int64_t multiprocessors, std::unique_ptr<Launch> attention)
      : attention_(static_cast<AttentionLaunch*>(attention.release())) {
    // About one job for each block that starts at once.
    const LaunchShape shape = attention_->shape();
    const int64_t batch = attention_->outline().batch;
    const int64_t blocks = std::min(shape.blocks.x, multiprocessors * kMaxWarps * 32 / shape.threads.x);
    const int64_t parts = std::max<int64_t>(blocks / (batch * step.kv_heads), 1);
    params_ = {.step = step,
               .parts = product::make_divisor(parts),
               .jobs = index_sized(batch * step.kv_heads * parts, "heads")};
    inner_offset_ = round_up(2 * batch * int64_t{sizeof(int)}, kWorkspaceAlignment);
  }

  // The kernels move eight elements at a time.
  static bool takes(const CacheStep& step) {
    const auto is_aligned = [](const Operand& operand) {
      return (operand.batch_stride | operand.row_stride | operand.head_stride) % 8 == 0;
    };
    return step.pairs % 8 == 0 && is_aligned(step.q) && is_aligned(step.k) && is_aligned(step.v);
  }

  [[nodiscard]] std::string name() const override { return attention_->name() + "/write-cache"; }
  [[nodiscard]] int64_t workspace_bytes() const override { return inner_offset_ + attention_->workspace_bytes(); }

  void run(Stream& queue, Addresses operands, void* workspace) override {
    CudaStream& stream = CudaStream::of(queue);
    point_step_at(params_.step, operands, stream);
    params_.lengths = static_cast<int*>(workspace);
    params_.counters = stream.counters();
    const auto inner = std::to_array<void*>({nullptr, params_.step.caches[0].present, params_.step.caches[1].present,
                                             operands[Cached::kBias], operands[Cached::kSinks], params_.lengths,
                                             result_among(operands, Cached::kMixed)});
    attention_->run_with(stream, inner, static_cast<char*>(workspace) + inner_offset_, params_);
  }

 private:
  std::unique_ptr<AttentionLaunch> attention_;
  PromptParams params_;
  int64_t inner_offset_ = 0;
};

// A prompt in two kernels. The workspace holds the prepared queries, the lengths, any staged rows, and then that of the
// attention, which is null without tokens.
class PromptLaunch final : public Launch {
 public:
  PromptLaunch(const Function& update, const Problem& problem, const CacheStep& step, int64_t multiprocessors,
               int64_t staged_rows, std::unique_ptr<Launch> attention)
      : update_(update), attention_(std::move(attention)), batch_(problem.batch) {
    const int heads = problem.params.heads.value;
    const int64_t runs = ceil_div(heads, kRunHeads) + (2 * ceil_div(step.kv_heads, kRunHeads));
    // Enough blocks to copy a long past, even if there are few tokens.
    const int64_t blocks =
        std::max(ceil_div(step.limits.tokens * runs, kUpdateWarps), ceil_div(2 * multiprocessors, batch_));
    params_ = {.step = step,
               .staged_rows = static_cast<int>(staged_rows),
               .batch = static_cast<int>(batch_),
               .heads = heads,
               .runs = product::make_divisor(runs),
               .blocks = product::make_divisor(round_up(blocks, step.kv_heads))};
    lengths_offset_ =
        round_up(batch_ * step.limits.tokens * heads * step.depth * size_of(problem.dtype), kWorkspaceAlignment);
    staged_offset_ = lengths_offset_ + round_up(2 * batch_ * int64_t{sizeof(int)}, kWorkspaceAlignment);
    staged_bytes_ = batch_ * step.kv_heads * staged_rows * step.depth * size_of(problem.dtype);
    inner_offset_ = staged_offset_ + round_up(2 * staged_bytes_, kWorkspaceAlignment);
  }

  [[nodiscard]] std::string name() const override {
    return attention_ ? "update_cache+" + attention_->name() : "update_cache";
  }
  [[nodiscard]] int64_t workspace_bytes() const override {
    return inner_offset_ + (attention_ ? attention_->workspace_bytes() : 0);
  }

  void run(Stream& queue, Addresses operands, void* workspace) override {
    CudaStream& stream = CudaStream::of(queue);
    CacheStep& step = params_.step;
    const auto scratch = [&](int64_t offset) -> void* { return static_cast<char*>(workspace) + offset; };
    point_step_at(step, operands, stream);
    params_.queries = workspace;
    params_.lengths = static_cast<int*>(scratch(lengths_offset_));
    params_.staged = staged_bytes_ > 0 ? scratch(staged_offset_) : nullptr;
    stream.launch(update_, {.blocks = {batch_ * params_.blocks.value}, .threads = {int64_t{32} * kUpdateWarps}},
                  params_);
    if (!attention_) return;
    const auto rows = [&](int64_t which) {
      return staged_bytes_ > 0 ? scratch(staged_offset_ + (which * staged_bytes_)) : step.caches[which].present;
    };
    const auto inner =
        std::to_array<void*>({params_.queries, rows(0), rows(1), operands[Cached::kBias], operands[Cached::kSinks],
                              params_.lengths, result_among(operands, Cached::kMixed)});
    attention_->run(queue, inner, scratch(inner_offset_));
  }

 private:
  const Function& update_;
  std::unique_ptr<Launch> attention_;
  UpdateParams params_;
  int64_t batch_;
  int64_t lengths_offset_ = 0, staged_offset_ = 0, staged_bytes_ = 0, inner_offset_ = 0;
};

class CachedAttentionKernel final : public TunableKernel, public Resizer {
 public:
  CachedAttentionKernel(KernelLoader& loader, const Cached& form, const operation::Composite& op)
      : form_(form),
        op_(op),
        sizes_(form, op),
        attention_(attention_within(form, op)),
        multiprocessors_(loader.machine().gpu.multiprocessors),
        few_tokens_(loader, attention_.dtype, attention_.depth, gathers_rows(op)),
        update_(loader.precompiled("cache_update", Tier::Fma,
                                   "update_cache_" + split_suffix(attention_.dtype, attention_.depth))),
        prompts_(make_kernel(loader, attention_)) {}

  [[nodiscard]] std::unique_ptr<Launch> bind(SymbolValues symbols) const override {
    return std::move(bind_all(symbols, 1).front());
  }

  [[nodiscard]] std::vector<std::unique_ptr<Launch>> bind_all(SymbolValues symbols, size_t most) const override {
    Problem problem = problem_of(attention_, symbols);
    const CacheStep step = step_of(problem, symbols);
    if (step.limits.tokens == 0) {
      std::vector<std::unique_ptr<Launch>> update;
      update.push_back(std::make_unique<PromptLaunch>(*update_, problem, step, multiprocessors_, 0, nullptr));
      return update;
    }
    if (step.limits.tokens > kTileKeys) return prompt_launches(problem, step, symbols, most);
    read_past(problem, step);
    return few_tokens_.launches(problem, outline_of(problem, grows(step)), step, point_split_at_cache, most);
  }

  [[nodiscard]] bool resize(Launch& launch, SymbolValues symbols) const override {
    auto* few_tokens = dynamic_cast<AttentionLaunch*>(&launch);
    if (few_tokens == nullptr) return false;
    Problem problem = problem_of(attention_, symbols);
    const CacheStep step = step_of(problem, symbols);
    read_past(problem, step);
    if (few_tokens->outline() != outline_of(problem, grows(step))) return false;
    few_tokens->resize(problem, step);
    return true;
  }

 private:
  // A bias is as wide as the length in use.
  [[nodiscard]] bool grows(const CacheStep& step) const {
    return (!step.gives_new_rows && step.rows != step.capacity) || op_.operands[Cached::kBias];
  }

  static void read_past(Problem& problem, const CacheStep& step) {
    problem.params.k = problem.params.v = {.batch_stride = int64_t{step.kv_heads} * step.capacity * step.depth,
                                           .row_stride = step.depth,
                                           .head_stride = int64_t{step.capacity} * step.depth};
  }

  // Each tactic of the attention in both forms.
  [[nodiscard]] std::vector<std::unique_ptr<Launch>> prompt_launches(const Problem& problem, const CacheStep& step,
                                                                     SymbolValues symbols, size_t most) const {
    // One kernel saves a pass over the queries, but its blocks are slower to start, and deep ones are too few to hide
    // that.
    constexpr int64_t kLeastWholeTokens = 128;
    const bool prefers_whole = problem.batch * step.limits.tokens >= kLeastWholeTokens && !is_deep(step.depth);
    const bool stages = stages_rows(form_, op_);
    const auto& attention = dynamic_cast<const TunableKernel&>(*prompts_);
    std::vector<std::unique_ptr<Launch>> whole;
    if (!stages && WholePromptLaunch::takes(step)) whole = attention.bind_all(symbols, most);
    std::vector<std::unique_ptr<Launch>> launches;
    for (size_t rank = 0; std::unique_ptr<Launch>& inner : attention.bind_all(symbols, most)) {
      launches.push_back(std::make_unique<PromptLaunch>(*update_, problem, step, multiprocessors_,
                                                        stages ? problem.params.keys : 0, std::move(inner)));
      if (whole.empty()) continue;
      launches.insert(launches.end() - (prefers_whole ? 1 : 0),
                      std::make_unique<WholePromptLaunch>(step, multiprocessors_, std::move(whole[rank++])));
    }
    launches.resize(std::min(launches.size(), most));
    return launches;
  }

  [[nodiscard]] CacheStep step_of(const Problem& problem, SymbolValues symbols) const {
    const auto projected = [&](size_t index) {
      const std::vector<Dim>& strides = op_.operands[index].strides;
      return Operand{.batch_stride = strides[0].evaluate(symbols),
                     .row_stride = strides[1].evaluate(symbols),
                     .head_stride = strides[2].evaluate(symbols)};
    };
    const auto size = [&](size_t index, size_t axis) {
      return op_.operands[index] ? index_sized(op_.operands[index].shape[axis].evaluate(symbols), "rows") : 0;
    };
    const bool is_stacked = !op_.operands[Cached::kPastValues];
    const auto cache = [&](size_t which) {
      const size_t past = Cached::kPastKeys + (is_stacked ? 0 : which);
      return Cache{.row_bytes = size(past, 3) * static_cast<int>(size_of(op_.operands[past].dtype)),
                   .coding = form_.codings.at(which)};
    };
    return {.q = projected(Cached::kQueries),
            .k = projected(Cached::kKeys),
            .v = projected(Cached::kValues),
            .caches = {cache(0), cache(1)},
            .bad_length = op_.first_fault + Cached::kBadLength,
            .bad_position = op_.first_fault + Cached::kBadPosition,
            .bad_beam = op_.first_fault + Cached::kBadBeam,
            .limits = sizes_.limits(symbols),
            .beam_count = product::make_divisor(std::max(size(Cached::kBeams, 1), 1)),
            .beams_width = size(Cached::kBeams, 2),
            .stacked_heads = is_stacked ? size(Cached::kKeys, 0) * size(Cached::kKeys, 2) : 0,
            .kv_heads = size(Cached::kKeys, 2),
            .depth = problem.params.depth,
            .capacity = size(Cached::kPastKeys, 2),
            .rows = index_sized(op_.results[Cached::kPresentKeys].shape[2].evaluate(symbols), "rows"),
            .table_rows = size(Cached::kCosines, 0),
            .pairs = size(Cached::kCosines, 1),
            .query_epsilon = form_.query_epsilon,
            .key_epsilon = form_.key_epsilon,
            .interleaved = form_.interleaved,
            .keeps_tail = form_.presents == Cached::Presents::PastTail,
            .gives_new_rows = form_.presents == Cached::Presents::NewRows};
  }

  Cached form_;
  operation::Composite op_;
  passes::CacheSizes sizes_;
  operation::Attention attention_;
  int64_t multiprocessors_;
  SplitKernels few_tokens_;
  FunctionSlot update_;
  std::unique_ptr<Kernel> prompts_;
};

}  // namespace
}  // namespace attention

operation::Attention attention_within(const CachedAttention& form, const operation::Composite& op) {
  const Shape& y = op.results[CachedAttention::kMixed].shape;
  const Shape& cache = op.results[CachedAttention::kPresentKeys].shape;
  const Dim& depth = y[3];
  const bool stages = attention::stages_rows(form, op);
  const Dim most_keys = passes::CacheSizes(form, op).keys();
  const Dim keys = stages ? select(form.is_prompt, min(y[1], most_keys), most_keys) : most_keys;
  const Dim rows = stages ? keys : cache[2];
  const operation::HeadStrides cached{.batch = cache[1] * rows * depth, .row = depth, .head = rows * depth};
  const operation::Operand& bias = op.operands[CachedAttention::kBias];
  return {.dtype = op.results[0].dtype,
          .batch = y[0],
          .heads = y[2],
          .queries = y[1],
          .keys = keys,
          .depth = depth.value(),
          .value_depth = depth.value(),
          .q = {.batch = y[1] * y[2] * depth, .row = y[2] * depth, .head = depth},
          .k = cached,
          .v = cached,
          .bias = bias ? std::optional(operation::HeadStrides{bias.strides[0], bias.strides[2], bias.strides[1]})
                       : std::nullopt,
          .scale = form.scale,
          .zeroed = ZeroedQueries::Masked,
          .group = floor_div(y[2], cache[1]),
          .window = form.window,
          .softcap = form.softcap,
          .has_sinks = op.operands[CachedAttention::kSinks].is_present,
          .has_lengths = true};
}

std::unique_ptr<Kernel> make_kernel(KernelLoader& loader, const CachedAttention& form, const operation::Composite& op) {
  return std::make_unique<attention::CachedAttentionKernel>(loader, form, op);
}

}  // namespace keel::cuda
