// GroupQueryAttention of com.microsoft, with its caches: growing, preallocated, window-sized and quantised.
#include <algorithm>
#include <array>

#include "ir/composite.h"
#include "onnx/import/registry.h"
#include "onnx/operators/attention/cached_step.h"
#include "onnx/operators/tensor/coded_types.h"

namespace keel::onnx {
namespace {

using Gqa = CachedAttention;

// The value's inputs follow the key's.
enum GqaInput : std::uint8_t {
  kGqaPastKey = 3,
  kGqaLastPositions = 5,
  kGqaTotalLength = 6,
  kGqaCosines = 7,
  kGqaSines = 8,
  kGqaPositions = 9,
  kGqaBias = 10,
  kGqaSinks = 11,
  kGqaKeyScale = 12,
  kGqaQueryNorm = 14,
  kGqaQueryLengths = 16,
};

// `which` is 0 for the keys and 1 for the values.
void add_coding(NodeContext& node, size_t which, CachedStep& step) {
  const int64_t bits = node.integer("kv_cache_bit_width", 0);
  const std::string_view form =
      node.choice(which == 0 ? "k_quant_type" : "v_quant_type", {"NONE", "PER_TENSOR", "PER_CHANNEL"});
  node.ignore_input(kGqaKeyScale + which);
  if (form == "NONE") return;
  if (bits != 4 && bits != 8) fail(ErrorCode::InvalidModel, "kv_cache_bit_width must be 4 or 8, not {}", bits);
  const Shape channels = subshape(step.x[Gqa::kKeys + which].shape(), 2, 4);
  const Shape shape = form == "PER_TENSOR" ? Shape() : channels;
  const Value scales = expect_shape(flat(node.input(kGqaKeyScale + which)), {product(shape)},
                                    "a cache's scale has {} elements, but needs {}");
  step.x[Gqa::kKeyScales + which] = broadcast(reshape(convert_type(scales, DType::F32), shape), channels);
  const Value past = step.x[Gqa::kPastKeys + which];
  const bool is_float8 = past && past.dtype() == DType::F8E4M3FN;
  step.form.codings[which] = bits == 4 ? CacheCoding::Int4 : is_float8 ? CacheCoding::Float8 : CacheCoding::Int8;
}

Gqa form_of(NodeContext& node, Value q, const Dim& total) {
  Gqa form;
  form.length_name = node.has_input(kGqaQueryLengths) ? "seqlens_k or query_seqlens" : "seqlens_k";
  form.scale = node.real("scale", 0);
  form.softcap = node.real("softcap", 0);
  const int64_t window = node.integer("local_window_size", -1);
  if (window >= 0) form.window.behind = std::min(window - 1, KeyWindow::kUnbounded);
  if (node.flag("causal", true)) form.window.ahead = 0;
  if (form.window.ahead != 0 && window >= 0) fail(ErrorCode::InvalidModel, "local_window_size needs causal attention");
  form.is_prompt = node.has_input(kGqaQueryLengths) ? 0 : is_equal(total, q.dim(1));
  form.interleaved = node.flag("rotary_interleaved");
  const float epsilon = node.real("qk_norm_epsilon", 1e-6F);
  form.query_epsilon = node.real("q_norm_epsilon", epsilon);
  form.key_epsilon = node.real("k_norm_epsilon", epsilon);
  return form;
}

// As [batch, position, head, depth].
Values queries_keys_and_values(NodeContext& node) {
  const auto heads = node.required<int64_t>("num_heads");
  const auto shared_heads = node.required<int64_t>("kv_num_heads");
  if (heads < 1) fail(ErrorCode::InvalidModel, "num_heads is {}, but must be positive", heads);
  const auto split = [&](size_t index, int64_t count) {
    return move_axis(split_heads(node.input(index), count), 1, 2);
  };
  Values qkv = node.has_input(1) ? Values{split(0, heads), split(1, shared_heads), split(2, shared_heads)}
                                 : split_into(node, split(0, (Dim(shared_heads) * 2 + heads).value()), 2,
                                              {heads, shared_heads, shared_heads});
  const Dim new_keys = qkv[1].dim(1);
  // A layer that shares another's cache brings no keys.
  node.builder().require(max(is_equal(new_keys, qkv[0].dim(1)), is_equal(new_keys, 0)),
                         "it has {} new keys for {} queries", {{new_keys}, {qkv[0].dim(1)}});
  return qkv;
}

Value given_positions(NodeContext& node, const Dim& queries, const Dim& is_prompt) {
  Builder& builder = node.builder();
  const Value given = pad_zeros(cast(node.input(kGqaPositions, 2), DType::I64), 1, 0, queries);
  builder.require(is_at_most(queries, node.input(kGqaPositions).dim(1)), "it has too few position_ids");
  // The operator's definition counts a whole prompt on from the first of them.
  return where(builder.sizes({is_prompt}, {}, DType::Bool), pad_zeros(flat(given), 0, 0, 1) + builder.iota(queries),
               given);
}

// Adds the other operands of CachedAttention to q, k and v. They need not fit its contract.
Values with_other_operands(NodeContext& node, Values x, const Gqa& form) {
  x.resize(Gqa::kOperands);
  for (const size_t input : {kGqaCosines, kGqaSines, kGqaPositions}) node.ignore_input(input);
  const bool has_norms = node.has_input(kGqaQueryNorm) || node.has_input(kGqaQueryNorm + 1);
  for (size_t i = 0; i < 2; ++i) {
    if (node.has_input(kGqaPastKey + i)) x[Gqa::kPastKeys + i] = node.input(kGqaPastKey + i, 4);
    if (node.flag("do_rotary")) x[Gqa::kCosines + i] = node.input(kGqaCosines + i, 2);
    if (has_norms) {
      x[Gqa::kQueryNorm + i] = expect_shape(node.input(kGqaQueryNorm + i), {x[i].dim(3)},
                                            "a norm's weights have shape {}, but a head needs {}");
    }
  }
  x[Gqa::kLast] = flat(node.input(kGqaLastPositions));
  if (node.has_input(kGqaQueryLengths)) x[Gqa::kQueryLengths] = flat(node.input(kGqaQueryLengths));
  if (x[Gqa::kCosines] && node.has_input(kGqaPositions))
    x[Gqa::kPositions] = given_positions(node, x[Gqa::kQueries].dim(1), form.is_prompt);
  if (node.integer("smooth_softmax", -1) > 0) x[Gqa::kSinks] = node.builder().scalar(DType::F32, 0);
  if (node.has_input(kGqaBias)) x[Gqa::kBias] = node.input(kGqaBias, 4);
  if (node.has_input(kGqaSinks)) x[Gqa::kSinks] = flat(node.input(kGqaSinks));
  return x;
}

// The results of CachedAttention, then the scores if they are wanted. The cache grows, unless it is a buffer that
// already has room.
Values step_with_whole_cache(NodeContext& node, CachedStep step, const Dim& total) {
  step.rows = max(step.x[Gqa::kPastKeys] ? step.x[Gqa::kPastKeys].dim(2) : 0, total);
  if (!node.wants_output(3)) return step.fits() ? step.as_composite() : step.written_out();
  Attended attended;
  Values results = step.written_out(&attended);
  const Value shown =
      node.integer("qk_output", 0) == 2 ? attended.steps.weights : where(attended.is_seen, attended.steps.biased, 0.0);
  results.push_back(cast(pad_zeros(shown, 3, 0, total), attended.result.dtype()));
  return results;
}

// The attention counts in rows of the past, whose first holds the oldest position that is left.
Values step_with_window_sized_cache(NodeContext& node, CachedStep step, const Dim& total) {
  Builder& builder = node.builder();
  Values& x = step.x;
  const int64_t window = node.integer("local_window_size", -1);
  if (window < 1) fail(ErrorCode::InvalidModel, "sliding_window_cache needs a positive local_window_size");
  const Dim batch = x[Gqa::kQueries].dim(0);
  const Dim queries = x[Gqa::kQueries].dim(1);
  const Dim capacity = node.input(kGqaPastKey, 4).dim(2);
  builder.require(is_at_most(window, capacity), "a cache of {} cannot hold a window of {}", {{capacity}, {window}});
  // A full cache evicts all that lies outside the window at once.
  const Value together = builder.size(capacity - window + 1);
  const auto oldest_of = [&](Value count) {
    return maximum(count - builder.size(capacity) + together - 1.0, 0.0) / together * together;
  };
  const Value before = checked_starts(step.before(), total + 1);
  const Value oldest = oldest_of(before);
  Values moves{before - oldest, step.count(), oldest_of(step.after()) - oldest};
  for (Value& move : moves) move = broadcast(along_axis(cast(move, DType::I32), 0, 2), {batch, 1});

  step.form.presents = Gqa::Presents::NewRows;
  step.rows = capacity + queries;
  x[Gqa::kLast] = cast(flat(step.after() - oldest - 1.0), x[Gqa::kLast].dtype());
  if (x[Gqa::kCosines] && !x[Gqa::kPositions]) x[Gqa::kPositions] = along_axis(before, 0, 2) + builder.iota(queries);
  if (const Value bias = x[Gqa::kBias])
    x[Gqa::kBias] = read_from(broadcast(bias, with_dim(bias.shape(), 0, batch)), 3, oldest, step.rows);
  const bool fits = step.fits();
  Values results = fits ? step.as_composite() : step.written_out();
  for (size_t i = 0; i < 2; ++i) {
    Value& present = results[Gqa::kPresentKeys + i];
    const Value past = expect_shape(node.input(kGqaPastKey + i, 4), with_dim(present.shape(), 2, capacity),
                                    "a cache has shape {}, but needs {}");
    const Values operands{past, present, concat(moves, 1)};
    present = (fits ? add_composite(std::make_shared<CacheEviction>(), operands, &evicted) : evicted(operands))[0];
  }
  return results;
}

Values group_query_attention(NodeContext& node) {
  const Values qkv = queries_keys_and_values(node);
  std::optional<Dim>& known = node.scope().size_in(node.input(kGqaTotalLength));
  if (!known) known = node.dim(node.input(kGqaTotalLength));
  const Dim total = node.as_size(*known);
  CachedStep step{form_of(node, qkv[0], total)};
  step.x = with_other_operands(node, qkv, step.form);
  for (size_t which = 0; which < 2; ++which) add_coding(node, which, step);
  node.ignore("qk_output");  // it matters only if that output is named
  Values results = node.flag("sliding_window_cache") ? step_with_window_sized_cache(node, step, total)
                                                     : step_with_whole_cache(node, step, total);
  results[Gqa::kMixed] = merge_heads(move_axis(results[Gqa::kMixed], 1, 2));
  results.resize(4);
  return results;
}

}  // namespace

Operators group_query_attention_operators() {
  static constexpr auto kRows = std::to_array<Operator>({
      {"com.microsoft.GroupQueryAttention", group_query_attention},
  });
  return kRows;
}

}  // namespace keel::onnx
