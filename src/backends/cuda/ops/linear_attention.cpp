// Launches the kernels of kernels/linear_attention.cu.
#include "backends/cuda/ops/linear_attention.h"

#include <algorithm>
#include <array>
#include <bit>

#include "backends/cuda/kernels/linear_attention.h"
#include "backends/cuda/ops/simple_kernel.h"
#include "base/checked.h"

namespace keel::cuda {
namespace {

// The 48 KiB that a block may have on every GPU.
constexpr int64_t kRecurrenceFloats = 12288;
constexpr int64_t kLeastConvRun = 4;

int padded_key_depth(int64_t depth) {
  return std::max(static_cast<int>(std::bit_ceil(static_cast<uint64_t>(depth))), linear::kLeastDepth);
}

linear::TokenLayout token_layout(int depth, int readers, bool decays_by_element) {
  linear::TokenLayout layout{.queries = depth, .decays = depth * (1 + readers)};
  layout.values = layout.decays + (decays_by_element ? depth : 1);
  layout.rate = layout.values + linear::kColumns;
  layout.size = static_cast<int>(round_up(layout.rate + 1, 4));
  return layout;
}

linear::Real real_type_of(DType dtype) {
  if (dtype == DType::F32) return linear::Real::Single;
  return dtype == DType::F16 ? linear::Real::Half : linear::Real::Brain;
}

int bound_size(const Dim& dim, SymbolValues symbols) { return static_cast<int>(dim.evaluate(symbols)); }

linear::Terms terms_of(const operation::Operand& operand, SymbolValues symbols) {
  if (!operand) return {};
  return {.type = real_type_of(operand.dtype),
          .batch_stride = bound_size(operand.strides[0], symbols),
          .token_stride = bound_size(operand.strides[1], symbols),
          .head_stride = bound_size(operand.strides[2], symbols),
          .heads = bound_size(operand.shape[2], symbols)};
}

BoundWork bind_recurrence(const LinearRecurrence& form, const operation::Composite& op, const FunctionSlot& function,
                          SymbolValues symbols) {
  using enum LinearRecurrence::Operand;
  const std::vector<operation::Operand>& in = op.operands;
  linear::RecurrenceParams sized{.queries = terms_of(in[kQueries], symbols),
                                 .keys = terms_of(in[kKeys], symbols),
                                 .values = terms_of(in[kValues], symbols),
                                 .decay = terms_of(in[kDecay], symbols),
                                 .rate = terms_of(in[kRate], symbols),
                                 .state_type = real_type_of(in[kState].dtype),
                                 .has_keys_last = form.has_keys_last,
                                 .decays_by_element = in[kDecay] && in[kDecay].shape[3] != 1,
                                 .tokens = bound_size(in[kKeys].shape[1], symbols),
                                 .key_depth = bound_size(in[kKeys].shape[3], symbols),
                                 .value_depth = bound_size(in[kValues].shape[3], symbols)};
  const int depth = padded_key_depth(sized.key_depth);
  sized.readers = std::max(sized.queries.heads / sized.values.heads, 1);
  sized.strips = static_cast<int>(ceil_div(sized.value_depth, linear::kColumns));
  sized.scale = form.scale_for(sized.key_depth);
  sized.layout = token_layout(depth, sized.readers, sized.decays_by_element);
  sized.staged_tokens = static_cast<int>(
      std::min<int64_t>(sized.tokens, (kRecurrenceFloats - linear::state_floats(depth)) / sized.layout.size));
  const LaunchShape shape{
      .blocks = {in[kKeys].shape[0].evaluate(symbols) * sized.values.heads * sized.strips},
      .threads = {linear::kThreads},
      .shared_bytes = (linear::state_floats(depth) + (sized.staged_tokens * sized.layout.size)) * size_of(DType::F32)};
  return {.name = formatted("recurrence_{}", depth),
          .run =
              [=](CudaStream& stream, Addresses operands, void* /*workspace*/) {
                linear::RecurrenceParams params = sized;
                const std::array terms{&params.queries, &params.keys, &params.values, &params.decay, &params.rate};
                for (size_t i = 0; i < terms.size(); ++i) terms.at(i)->data = operands[i];
                params.state = operands[kState];
                params.next_state = operands[kNextState];
                params.y = operands[kOutputs];
                stream.launch(*function, shape, params);
              },
          .shared_bytes = shape.shared_bytes};
}

BoundWork bind_causal_conv(const CausalConv& form, const operation::Composite& op, const FunctionSlot& function,
                           SymbolValues symbols) {
  const operation::Operand& x = op.operands[CausalConv::kInput];
  linear::ConvParams sized{.tokens = bound_size(x.shape[1], symbols),
                           .channels = bound_size(x.shape[2], symbols),
                           .taps = bound_size(op.operands[CausalConv::kWeights].shape[1], symbols),
                           .dilation = static_cast<int>(form.dilation),
                           .batch_stride = bound_size(x.strides[0], symbols),
                           .token_stride = bound_size(x.strides[1], symbols),
                           .has_silu = form.has_silu};
  const int history = (sized.taps - 1) * sized.dilation;
  sized.channel_stride = form.has_channels_last ? 1 : history;
  sized.history_stride = form.has_channels_last ? sized.channels : 1;
  sized.run = static_cast<int>(std::max<int64_t>(history, kLeastConvRun));
  sized.runs = static_cast<int>(std::max<int64_t>(ceil_div(sized.tokens, sized.run), 1));
  sized.threads = bound_size(x.shape[0], symbols) * sized.runs * sized.channels;
  return {.name = formatted("causal_conv_{}", type_tag(x.dtype)),
          .run = [=](CudaStream& stream, Addresses operands, void* /*workspace*/) {
            linear::ConvParams params = sized;
            params.x = operands[CausalConv::kInput];
            params.weights = operands[CausalConv::kWeights];
            params.bias = operands[CausalConv::kBias];
            params.past = operands[CausalConv::kPast];
            params.y = operands[CausalConv::kResult];
            params.present = operands[CausalConv::kPresent];
            stream.launch(
                *function,
                {.blocks = {ceil_div(params.threads, linear::kConvThreads)}, .threads = {linear::kConvThreads}},
                params);
          }};
}

}  // namespace

bool has_recurrence_kernel(int64_t key_depth, int64_t readers) {
  if (key_depth > linear::kMostDepth || readers > kRecurrenceFloats) return false;
  const int depth = padded_key_depth(key_depth);
  return linear::state_floats(depth) + token_layout(depth, static_cast<int>(readers), true).size <= kRecurrenceFloats;
}

std::unique_ptr<Kernel> make_kernel(KernelLoader& loader, const LinearRecurrence& form,
                                    const operation::Composite& op) {
  const int depth = padded_key_depth(op.operands[LinearRecurrence::kKeys].shape[3].value());
  const FunctionSlot function = loader.precompiled("linear_attention", Tier::Fma, formatted("recurrence_{}", depth));
  return simple_kernel([=](SymbolValues symbols) { return bind_recurrence(form, op, function, symbols); });
}

std::unique_ptr<Kernel> make_kernel(KernelLoader& loader, const CausalConv& form, const operation::Composite& op) {
  const FunctionSlot function = loader.precompiled(
      "linear_attention", Tier::Fma, formatted("causal_conv_{}", type_tag(op.operands[CausalConv::kInput].dtype)));
  return simple_kernel([=](SymbolValues symbols) { return bind_causal_conv(form, op, function, symbols); });
}

}  // namespace keel::cuda
