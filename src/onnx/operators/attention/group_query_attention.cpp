// GroupQueryAttention of com.microsoft, with its caches: growing, preallocated, window-sized and quantised.
#include <algorithm>
#include <array>
#include <cmath>

#include "ir/cached_attention.h"
#include "ir/composite.h"
#include "ir/decompose.h"
#include "onnx/import/registry.h"
#include "onnx/operators/attention/attending.h"
#include "onnx/operators/quantised/quantised_values.h"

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

// The form in which a cache holds keys or values: as they are, in 8 bits, or two to a byte with 8 added.
class CacheCoding {
 public:
  // `which` is 0 for the keys and 1 for the values; x holds the new ones.
  CacheCoding(NodeContext& node, size_t which, Value x)
      : plain_(x.dtype()), bits_(node.integer("kv_cache_bit_width", 0)) {
    const std::string_view form =
        node.choice(which == 0 ? "k_quant_type" : "v_quant_type", {"NONE", "PER_TENSOR", "PER_CHANNEL"});
    node.ignore_input(kGqaKeyScale + which);
    if (form == "NONE") return;
    if (bits_ != 4 && bits_ != 8) fail(ErrorCode::InvalidModel, "kv_cache_bit_width must be 4 or 8, not {}", bits_);
    const Shape shape = form == "PER_TENSOR" ? Shape() : Shape{x.dim(1), 1, x.dim(3)};
    scale_ = reshape(expect_shape(flat(node.input(kGqaKeyScale + which)), {product(shape)},
                                  "a cache's scale has {} elements, but needs {}"),
                     shape);
    const Value past = node.optional_input(kGqaPastKey + which);
    if (bits_ == 8 && past && past.dtype() == DType::F8E4M3FN) stored_ = past.dtype();
  }

  [[nodiscard]] bool is_plain() const { return !scale_; }

  [[nodiscard]] Value encoded(Value x) const {
    if (!scale_) return x;
    const Value codes = quantise(widened(x), {where(equal(scale_, 0.0), 1.0, scale_), {}}, stored_);
    if (bits_ == 8) return codes;
    const Value nibbles = cast(clip(codes, -8.0, 7.0) + 8.0, DType::U8);
    const Dim bytes = floor_div(x.dim(3), 2);
    x.builder().require(is_equal(2 * bytes, x.dim(3)), "heads of {} cannot be stored two to a byte", {{x.dim(3)}});
    return slice(nibbles, 3, 0, bytes, 2) + slice(nibbles, 3, 1, bytes, 2) * 16.0;
  }

  [[nodiscard]] Value decoded(Value cache) const {
    if (!scale_) return cache;
    return cast(bits_ == 8 ? dequantise(cache, {scale_, {}})
                           : dequantise(bit_fields(cache, 4), {scale_, scalar_like(cache, 8)}),
                plain_);
  }

 private:
  DType plain_;
  DType stored_ = DType::I8;
  int64_t bits_;
  Value scale_;
};

// Where a step's tokens lie. Each value has one number for each sample, along the first of four axes.
struct CachePlaces {
  Value before, after;  // the numbers of tokens before the step, and after it
  Dim rows;             // of the cache while the step runs
  // Only for a window-sized cache: the position that its first row holds, before the step and after it.
  Value oldest_before, oldest_after;

  [[nodiscard]] Value row_of(Value position) const { return oldest_before ? position - oldest_before : position; }
};

// `x` holds the operands of CachedAttention.
CachePlaces cache_places(NodeContext& node, const Gqa& form, const Values& x, const Dim& total) {
  Builder& builder = x[Gqa::kQueries].builder();
  const Dim queries = x[Gqa::kQueries].dim(1);
  // Without lengths of their own, a prompt starts at 0 and is padded on the right, and later steps have no padding.
  CachePlaces places{.after = per_sample(x[Gqa::kLast]) + 1.0};
  const Value before =
      node.has_input(kGqaQueryLengths)
          ? places.after - checked_starts(per_sample(node.input(kGqaQueryLengths)), queries + 1)
          : where(builder.sizes({form.is_prompt}, {}, DType::Bool), 0.0, places.after - builder.size(queries));
  const Dim capacity = x[Gqa::kPastKeys] ? x[Gqa::kPastKeys].dim(2) : 0;
  if (!node.flag("sliding_window_cache")) {
    // The cache grows, unless it is a buffer that already has room.
    places.rows = max(capacity, total);
    places.before = checked_starts(before, min(places.rows - queries, capacity) + 1);
    places.after = checked_starts(places.after, select(form.is_prompt, queries, places.rows) + 1);
    return places;
  }
  const int64_t window = node.integer("local_window_size", -1);
  if (window < 1) fail(ErrorCode::InvalidModel, "sliding_window_cache needs a positive local_window_size");
  builder.require(is_at_most(window, capacity), "a cache of {} cannot hold a window of {}", {{capacity}, {window}});
  places.rows = capacity + queries;
  places.before = checked_starts(before, total + 1);
  // A full cache evicts all that lies outside the window at once.
  const Value evicted = builder.size(capacity - window + 1);
  const auto oldest = [&](Value count) {
    return maximum(count - builder.size(capacity) + evicted - 1.0, 0.0) / evicted * evicted;
  };
  places.oldest_before = oldest(places.before);
  places.oldest_after = oldest(places.after);
  return places;
}

// `size` elements along an axis, from each sample's `start` on. Those past the end are 0.
Value read_from(Value x, int axis, Value start, const Dim& size) {
  return written_at(blank(x.builder(), {x.dtype(), with_dim(x.shape(), axis, size)}), x, axis, -start, false);
}

Gqa form_of(NodeContext& node, Value q, const Dim& total) {
  Gqa form;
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
  if (x[Gqa::kCosines] && node.has_input(kGqaPositions))
    x[Gqa::kPositions] = given_positions(node, x[Gqa::kQueries].dim(1), form.is_prompt);
  if (node.integer("smooth_softmax", -1) > 0) x[Gqa::kSinks] = node.builder().scalar(DType::F32, 0);
  if (node.has_input(kGqaBias)) x[Gqa::kBias] = node.input(kGqaBias, 4);
  if (node.has_input(kGqaSinks)) x[Gqa::kSinks] = flat(node.input(kGqaSinks));
  return x;
}

// q, k and v as [batch, head, position, depth], after the norms and the rotation.
Values prepared_heads(const Gqa& form, const Values& x, const CachePlaces& places) {
  Values qkv;
  for (size_t i = 0; i < 3; ++i) qkv.push_back(move_axis(x[i], 1, 2));
  for (size_t i = 0; i < 2; ++i) {
    if (const Value weights = x[Gqa::kQueryNorm + i])
      qkv[i] = normalise(qkv[i], i == 0 ? form.query_epsilon : form.key_epsilon, false) * weights;
    if (!x[Gqa::kCosines]) continue;
    const Value positions =
        x[Gqa::kPositions] ? x[Gqa::kPositions] : along_axis(places.before, 0, 2) + x[0].builder().iota(x[0].dim(1));
    const Value own = checked_starts(pad_zeros(positions, 1, 0, qkv[i].dim(2)), x[Gqa::kCosines].dim(0));
    qkv[i] = rotated(qkv[i], x[Gqa::kCosines], x[Gqa::kSines], own, 0, form.interleaved);
  }
  return qkv;
}

// The results of CachedAttention, then the scores if they are wanted. For a form that the composite covers it takes no
// input from the node, so it can write the body.
Values lower_group_query_attention(NodeContext& node, const Gqa& form, const Values& x, const Dim& total) {
  Builder& builder = x[Gqa::kQueries].builder();
  const Dim queries = x[Gqa::kQueries].dim(1);
  const CachePlaces places = cache_places(node, form, x, total);
  Values qkv = prepared_heads(form, x, places);

  const Value first_row = places.row_of(places.before);
  const Value filled = places.row_of(places.after);
  // ONNX Runtime stores a prompt's padding, and clears the rest of the cache.
  const Value written = node.has_input(kGqaQueryLengths) ? filled : first_row + builder.size(queries);
  Values results(1);
  for (size_t i = 0; i < 2; ++i) {
    const CacheCoding coding(node, i, qkv[i + 1]);
    Value cache = coding.encoded(qkv[i + 1]);
    if (const Value past = x[Gqa::kPastKeys + i])
      cache = written_at(pad_zeros(past, 2, 0, places.rows), cache, 2, first_row, false);
    cache = where(less(along_axis(builder.iota(cache.dim(2)), 2, 4), written), cache, blank(builder, cache.type()));
    qkv[i + 1] = coding.decoded(cache);
    results.push_back(
        places.oldest_after ? read_from(cache, 2, places.row_of(places.oldest_after), places.rows - queries) : cache);
  }

  AttentionMask mask{.window = form.window, .first_positions = first_row, .lengths = filled, .sinks = x[Gqa::kSinks]};
  if (const Value bias = x[Gqa::kBias]) {
    const Dim keys = qkv[1].dim(2);
    mask.add(places.oldest_before
                 ? read_from(broadcast(bias, with_dim(bias.shape(), 0, qkv[0].dim(0))), 3, places.oldest_before, keys)
                 : pad_zeros(bias, 3, 0, keys));
  }
  const auto [y, steps, is_seen] = attend(qkv[0], qkv[1], qkv[2], mask, form.scale, form.softcap);
  results[Gqa::kMixed] = move_axis(y, 1, 2);
  const Value shown = node.integer("qk_output", 0) == 2 ? steps.weights : where(is_seen, steps.biased, 0.0);
  if (node.wants_output(3) && !places.oldest_before) results.push_back(cast(pad_zeros(shown, 3, 0, total), y.dtype()));
  return results;
}

bool fits_cached_attention(NodeContext& node, const Values& x) {
  const Value q = x[Gqa::kQueries];
  const auto is_plain = [&](size_t which) {
    const Value past = x[Gqa::kPastKeys + which];
    return past && past.rank() == 4 && past.dtype() == q.dtype() && x[Gqa::kKeys + which].dim(3) == q.dim(3) &&
           CacheCoding(node, which, x[Gqa::kKeys + which]).is_plain();
  };
  const auto has_other_type = [&](size_t index) { return x[index] && x[index].dtype() != q.dtype(); };
  const Value table = x[Gqa::kCosines];
  return register_type(q.dtype()) == DType::F32 && q.dim(3).is_constant() && q.dim(3) != 0 && is_plain(0) &&
         is_plain(1) && x[Gqa::kLast].dtype() == DType::I32 &&
         (!table || (table.rank() == 2 && table.dim(1).is_constant() && table.dim(1) != 0)) &&
         std::ranges::none_of(
             std::array{Gqa::kKeys, Gqa::kValues, Gqa::kCosines, Gqa::kSines, Gqa::kQueryNorm, Gqa::kKeyNorm},
             has_other_type) &&
         (!x[Gqa::kBias] || x[Gqa::kBias].rank() == 4) && !node.has_input(kGqaQueryLengths) &&
         !node.flag("sliding_window_cache") && !node.wants_output(3) &&
         node.builder().assume(is_equal(x[Gqa::kKeys].dim(1), q.dim(1)));
}

// Gives the operands the shapes of the contract.
Values add_cached_attention(NodeContext& node, Gqa form, Values x, const Dim& total) {
  const Shape q = x[Gqa::kQueries].shape();
  const Dim shared_heads = x[Gqa::kKeys].dim(2);
  const Dim capacity = x[Gqa::kPastKeys].dim(2);
  for (size_t i = 0; i < 2; ++i) {
    x[Gqa::kKeys + i] = expect_shape(x[Gqa::kKeys + i], with_dim(q, 2, shared_heads),
                                     "the new keys or values have shape {}, but the queries need {}");
    x[Gqa::kPastKeys + i] =
        expect_shape(x[Gqa::kPastKeys + i], {q[0], shared_heads, capacity, q[3]}, "a cache has shape {}, but needs {}");
  }
  x[Gqa::kLast] = broadcast(x[Gqa::kLast], {q[0]});
  if (const Value table = x[Gqa::kCosines])
    x[Gqa::kSines] = expect_shape(x[Gqa::kSines], table.shape(), "the sines have shape {}, but the cosines {}");
  if (x[Gqa::kPositions]) x[Gqa::kPositions] = broadcast(x[Gqa::kPositions], {q[0], q[1]});
  if (x[Gqa::kSinks]) x[Gqa::kSinks] = broadcast(cast(x[Gqa::kSinks], DType::F32), {q[2]});
  if (const Value bias = x[Gqa::kBias]) {
    const Dim rows = max(capacity, total);
    x[Gqa::kBias] = broadcast(cast(pad_zeros(bias, 3, 0, rows), DType::F32), {q[0], q[2], q[1], rows});
  }
  if (form.scale == 0) form.scale = 1 / std::sqrt(static_cast<float>(q[3].value()));
  return add_composite(std::make_shared<Gqa>(form), x, [&](const Values& operands) {
    return lower_group_query_attention(node, form, operands, total);
  });
}

Values group_query_attention(NodeContext& node) {
  const Values qkv = queries_keys_and_values(node);
  std::optional<Dim>& known = node.scope().size_in(node.input(kGqaTotalLength));
  if (!known) known = node.dim(node.input(kGqaTotalLength));
  const Dim total = node.as_size(*known);
  const Gqa form = form_of(node, qkv[0], total);
  const Values x = with_other_operands(node, qkv, form);
  Values results = fits_cached_attention(node, x) ? add_cached_attention(node, form, x, total)
                                                  : lower_group_query_attention(node, form, x, total);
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
