// GroupQueryAttention of com.microsoft, with its caches: growing, preallocated, window-sized and quantised.
#include <array>

#include "ir/decompose.h"
#include "onnx/import/registry.h"
#include "onnx/operators/attention/attending.h"
#include "onnx/operators/quantised/quantised_values.h"

namespace keel::onnx {
namespace {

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
  Dim is_prompt;        // a condition
  Dim rows;             // of the cache while the step runs
  // Only for a window-sized cache: the position that its first row holds, before the step and after it.
  Value oldest_before, oldest_after;

  [[nodiscard]] Value row_of(Value position) const { return oldest_before ? position - oldest_before : position; }
};

CachePlaces cache_places(NodeContext& node, const Dim& queries, const Dim& total, int64_t window) {
  Builder& builder = node.builder();
  // Without lengths of their own, a prompt starts at 0 and is padded on the right, and later steps have no padding.
  CachePlaces places{.after = per_sample(node.input(kGqaLastPositions)) + 1.0,
                     .is_prompt = node.has_input(kGqaQueryLengths) ? 0 : is_equal(total, queries)};
  const Value before =
      node.has_input(kGqaQueryLengths)
          ? places.after - checked_starts(per_sample(node.input(kGqaQueryLengths)), queries + 1)
          : where(builder.sizes({places.is_prompt}, {}, DType::Bool), 0.0, places.after - builder.size(queries));
  const Dim capacity = node.has_input(kGqaPastKey) ? node.input(kGqaPastKey, 4).dim(2) : 0;
  if (!node.flag("sliding_window_cache")) {
    // The cache grows, unless it is a buffer that already has room.
    places.rows = max(capacity, total);
    places.before = checked_starts(before, min(places.rows - queries, capacity) + 1);
    return places;
  }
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

Values queries_keys_and_values(NodeContext& node) {
  const auto heads = node.required<int64_t>("num_heads");
  const auto shared_heads = node.required<int64_t>("kv_num_heads");
  Values qkv = node.has_input(1) ? Values{split_heads(node.input(0), heads), split_heads(node.input(1), shared_heads),
                                          split_heads(node.input(2), shared_heads)}
                                 : split_into(node, split_heads(node.input(0), (Dim(shared_heads) * 2 + heads).value()),
                                              1, {heads, shared_heads, shared_heads});
  const Dim new_keys = qkv[1].dim(2);
  // A layer that shares another's cache brings no keys.
  node.builder().require(max(is_equal(new_keys, qkv[0].dim(2)), is_equal(new_keys, 0)),
                         "it has {} new keys for {} queries", {{new_keys}, {qkv[0].dim(2)}});
  const bool has_norms = node.has_input(kGqaQueryNorm) || node.has_input(kGqaQueryNorm + 1);
  for (size_t i = 0; i < 2; ++i) {
    const float epsilon = node.real(i == 0 ? "q_norm_epsilon" : "k_norm_epsilon", node.real("qk_norm_epsilon", 1e-6F));
    if (!has_norms) continue;
    qkv[i] = normalise(qkv[i], epsilon, false) * expect_shape(node.input(kGqaQueryNorm + i), {qkv[i].dim(3)},
                                                              "a norm's weights have shape {}, but a head needs {}");
  }
  return qkv;
}

void rotate_queries_and_keys(NodeContext& node, Values& qkv, const CachePlaces& places) {
  const bool interleaved = node.flag("rotary_interleaved");
  for (const size_t input : {kGqaCosines, kGqaSines, kGqaPositions}) node.ignore_input(input);
  if (!node.flag("do_rotary")) return;
  const Value steps = node.builder().iota(qkv[0].dim(2));
  Value positions = along_axis(places.before, 0, 2) + steps;
  if (node.has_input(kGqaPositions)) {
    const Value given = pad_zeros(node.input(kGqaPositions, 2), 1, 0, steps.dim(0));
    node.builder().require(is_at_most(steps.dim(0), node.input(kGqaPositions).dim(1)), "it has too few position_ids");
    // The operator's definition counts a whole prompt on from the first of them.
    positions = where(node.builder().sizes({places.is_prompt}, {}, DType::Bool),
                      pad_zeros(flat(given), 0, 0, 1) + steps, given);
  }
  for (size_t i = 0; i < 2; ++i) {
    const Value own = pad_zeros(positions, 1, 0, qkv[i].dim(2));
    qkv[i] = rotated(qkv[i], node.input(kGqaCosines, 2), node.input(kGqaSines, 2), own, 0, interleaved);
  }
}

Values group_query_attention(NodeContext& node) {
  Builder& builder = node.builder();
  Values qkv = queries_keys_and_values(node);
  const Dim queries = qkv[0].dim(2);
  const Dim total = node.as_size(node.dim(node.input(kGqaTotalLength)));
  const int64_t window = node.integer("local_window_size", -1);
  const CachePlaces places = cache_places(node, queries, total, window);
  rotate_queries_and_keys(node, qkv, places);

  const Value first_row = places.row_of(places.before);
  const Value filled = places.row_of(places.after);
  // ONNX Runtime stores a prompt's padding, and clears the rest of the cache.
  const Value written = node.has_input(kGqaQueryLengths) ? filled : first_row + builder.size(queries);
  Values present;
  for (size_t i = 0; i < 2; ++i) {
    const CacheCoding coding(node, i, qkv[i + 1]);
    Value cache = coding.encoded(qkv[i + 1]);
    if (node.has_input(kGqaPastKey + i))
      cache = written_at(pad_zeros(node.input(kGqaPastKey + i, 4), 2, 0, places.rows), cache, 2, first_row, false);
    cache = where(less(along_axis(builder.iota(cache.dim(2)), 2, 4), written), cache, blank(builder, cache.type()));
    qkv[i + 1] = coding.decoded(cache);
    present.push_back(
        places.oldest_after ? read_from(cache, 2, places.row_of(places.oldest_after), places.rows - queries) : cache);
  }

  const Dim keys = qkv[1].dim(2);
  // A query in the padding sees what the last real one does.
  const Value from_last = filled - 1.0 - builder.iota(keys);
  const Value distances = minimum(key_distances(first_row, queries, keys), from_last);
  const bool is_causal = node.flag("causal", true);
  if (!is_causal && window >= 0) fail(ErrorCode::InvalidModel, "local_window_size needs causal attention");
  Value is_seen = at_most(0.0, is_causal ? distances : from_last);
  if (window >= 0) is_seen = both(is_seen, less(distances, builder.size(window)));
  AttentionMask mask;
  mask.add(is_seen);
  if (node.has_input(kGqaBias)) {
    const Value bias = node.input(kGqaBias, 4);
    mask.add(places.oldest_before
                 ? read_from(broadcast(bias, with_dim(bias.shape(), 0, qkv[0].dim(0))), 3, places.oldest_before, keys)
                 : pad_zeros(bias, 3, 0, keys));
  }
  if (node.integer("smooth_softmax", -1) > 0) mask.sink = builder.scalar(DType::F32, 0);
  if (node.has_input(kGqaSinks)) mask.sink = along_axis(node.input(kGqaSinks), 1, 4);
  const AttentionSteps steps = attend(qkv[0], qkv[1], qkv[2], mask, node.real("scale", 0), node.real("softcap", 0));
  const Value shown = node.integer("qk_output", 0) == 2 ? steps.weights : where(is_seen, steps.biased, 0.0);
  const bool shows = node.wants_output(3) && !places.oldest_before;
  return {merge_heads(steps.result), present[0], present[1],
          shows ? cast(pad_zeros(shown, 3, 0, total), qkv[0].dtype()) : Value()};
}

}  // namespace

Operators group_query_attention_operators() {
  static constexpr auto kRows = std::to_array<Operator>({
      {"com.microsoft.GroupQueryAttention", group_query_attention},
  });
  return kRows;
}

}  // namespace keel::onnx
