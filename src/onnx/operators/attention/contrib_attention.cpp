// The attention operators of com.microsoft, but for GroupQueryAttention.
#include <algorithm>
#include <array>
#include <cmath>

#include "onnx/import/registry.h"
#include "onnx/operators/attention/attending.h"
#include "onnx/operators/quantised/quantised_values.h"

namespace keel::onnx {
namespace {

// Keys and values, with what came before them.
struct Cache {
  // `past` may be absent. With `used`, it is a buffer of fixed length, of which that many positions are filled.
  Cache(NodeContext& node, Value past, Value x, Value used) {
    if (!past || !used) {
      start = past ? past.dim(2) : 0;
      seen = kept = after_past(past, x);
      return;
    }
    start = node.as_size(node.dim(used));
    node.builder().require(is_at_most(start + x.dim(2), past.dim(2)), "{} positions do not fit a cache of {}",
                           {{start + x.dim(2)}, {past.dim(2)}});
    kept = written_at(past, x, 2, node.builder().size(start), false);
    seen = slice(kept, 2, 0, start + x.dim(2));
  }

  // In a beam search, `origins` [input, beam, position] names the beam in whose cache each earlier position lies.
  void follow_beams(Value origins) {
    Builder& builder = origins.builder();
    const Dim samples = seen.dim(0);
    const Dim length = seen.dim(2);
    const Dim beams = origins.dim(1);
    builder.require(min(is_equal(origins.size(), samples * origins.dim(2)), is_at_most(start, origins.dim(2))),
                    "cache_indirection of shape {} does not fit a cache of shape {}", {origins.shape(), seen.shape()});
    const Value earlier = slice(reshape(cast(origins, DType::I64), {samples, origins.dim(2)}), 1, 0, start);
    const Value own = along_axis(builder.iota(samples), 0, 2);
    const Value sources = concat({own / builder.size(beams) * builder.size(beams) + checked_starts(earlier, beams),
                                  broadcast(own, {samples, length - start})},
                                 1);
    const Value rows = reshape(move_axis(seen, 2, 1), {samples * length, seen.dim(1), seen.dim(3)});
    seen = move_axis(gather(rows, 0, sources * builder.size(length) + builder.iota(length)), 1, 2);
  }

  Dim start;  // of the new positions
  Value seen;
  Value kept;
};

// A vector gives each sample's length, and after those perhaps its start. Anything else holds 1 for each key that may
// be seen.
Value visible_keys(Value padding, const Dim& batch, const Dim& queries, const Dim& keys) {
  Builder& builder = padding.builder();
  if (padding.rank() == 4) {
    builder.require(is_at_most(keys, min(padding.dim(2), padding.dim(3))),
                    "a mask of shape {} is too small for {} keys", {padding.shape(), {keys}});
    return less(0.0, slice(slice(padding, 2, keys - queries, queries), 3, 0, keys));
  }
  if (padding.rank() == 2 || padding.rank() == 3)
    return less(0.0, reshape(padding, spliced(padding.shape(), 1, 1, Shape(4 - padding.rank(), 1))));
  const Dim count = padding.size();
  const Dim has_starts = is_equal(count, 2 * batch);
  builder.require(max(has_starts, max(is_equal(count, batch), is_equal(count, 3 * batch + 2))),
                  "a mask of shape {} does not fit {} samples", {padding.shape(), {batch}});
  const Value starts = per_sample(pad_zeros(flat(padding), 0, -batch, batch)) * builder.size(has_starts);
  return both(at_most(starts, builder.iota(keys)),
              less(builder.iota(keys), per_sample(slice(flat(padding), 0, 0, batch))));
}

Attended attend_with_padding(NodeContext& node, Value q, const Cache& k, const Cache& v, Value padding, Value bias) {
  const Dim queries = q.dim(2);
  const Dim keys = k.seen.dim(2);
  const float hidden = node.real("mask_filter_value", -10000);
  AttentionMask mask;
  if (padding) mask.add(visible_keys(padding, q.dim(0), queries, keys), hidden);
  if (bias) mask.add(bias);
  const bool is_causal = node.flag("unidirectional");
  if (is_causal && keys == k.start + queries) {
    mask.window.ahead = 0;
    mask.first_position = k.start;
  } else if (is_causal) {
    // Where there are more new keys than queries, ONNX Runtime shows them all to the last query.
    Builder& builder = node.builder();
    const Value steps = along_axis(builder.iota(queries), 0, 2);
    mask.add(
        either(at_most(builder.iota(keys), steps + builder.size(k.start)), equal(steps, builder.size(queries - 1))));
  }
  return attend(q, k.seen, v.seen, mask, node.real("scale", 0), 0);
}

// As in GPT-NeoX.
Value rotated_from(Value x, const Dim& first_position, const Dim& size) {
  Builder& builder = x.builder();
  const Value exponents =
      cast(builder.iota(floor_div(size, 2)), DType::F32) * -2.0 / size_as(builder, size, DType::F32);
  const Value positions = cast(builder.iota(x.dim(2)) + builder.size(first_position), DType::F32);
  const Value angles = along_axis(positions, 0, 2) * binary(MapOp::Pow, 10000.0, exponents);
  return rotate(x, map(MapOp::Cos, {angles}), map(MapOp::Sin, {angles}), false);
}

struct PackedInputs {
  Value padding, past, bias, past_length;
};

// `all` holds q, k and v side by side, and the past holds keys and values along its first axis.
Values attend_packed(NodeContext& node, Value all, const PackedInputs& given) {
  const Dims sizes =
      node.dims("qkv_hidden_sizes", std::numeric_limits<size_t>::max()).value_or(Dims(3, floor_div(all.dim(-1), 3)));
  if (sizes.size() != 3) fail(ErrorCode::InvalidModel, "qkv_hidden_sizes needs 3 sizes");
  Values qkv = split_into(node, all, all.rank() - 1, sizes);
  for (Value& x : qkv) x = split_heads(x, node.required<int64_t>("num_heads"));
  const Value used = node.flag("past_present_share_buffer") ? given.past_length : Value();
  const int64_t rotated_size = node.integer("rotary_embedding_dim", 0);
  for (size_t i = 0; i < 2 && node.flag("do_rotary"); ++i) {
    const Dim first = used ? node.dim(used) : given.past ? given.past.dim(3) : 0;
    qkv[i] = rotated_from(qkv[i], first, rotated_size > 0 ? rotated_size : qkv[i].dim(3));
  }
  const auto cached = [&](int64_t which) {
    const Value past =
        given.past ? gather(given.past, 0, checked_positions(node.builder().size(which), given.past.dim(0))) : Value();
    return Cache(node, past, qkv[which + 1], used);
  };
  const Cache keys = cached(0);
  const Cache values = cached(1);
  return {merge_heads(attend_with_padding(node, qkv[0], keys, values, given.padding, given.bias).result),
          node.wants_output(1) ? stack({keys.kept, values.kept}, 0) : Value()};
}

Values packed_attention(NodeContext& node) {
  return attend_packed(
      node, plus_optional(matrix_product(node.input(0, 3), node.input(1, 2)), node.optional_input(2)),
      {node.optional_input(3), node.optional_input(4), node.optional_input(5), node.optional_input(6)});
}

Values quantised_attention(NodeContext& node) {
  const Value zero_point = node.has_input(6) ? node.scalar_input(6) : Value();
  const Value sums = integer_product(node.input(0, 3), zero_point, node.input(1, 2), node.optional_input(7));
  const Value scales = cast(node.scalar_input(3), DType::F32) * cast(node.input(4), DType::F32);
  return attend_packed(node, cast(cast(sums, DType::F32) * scales + node.input(2), node.input(2).dtype()),
                       {.padding = node.optional_input(5), .past = node.optional_input(8)});
}

// From [batch, position, head, part, depth] to one [batch, position, heads * depth] for each part.
void append_unpacked(NodeContext& node, Value packed, size_t parts, Values& qkv) {
  for (const Value& part : split_into(node, packed, 3, Dims(parts, 1)))
    qkv.push_back(reshape(part, {part.dim(0), part.dim(1), part.dim(2) * part.dim(4)}));
}

Values multi_head_attention(NodeContext& node) {
  Values qkv;
  while (qkv.size() < 3) {
    const Value x = node.input(qkv.size(), 3);
    x.rank() == 5 ? append_unpacked(node, x, 3 - qkv.size(), qkv) : qkv.push_back(x);
  }
  Dim start;
  for (size_t i = 0; i < qkv.size() && qkv[i].rank() == 3; ++i) {
    const Dim width = qkv[i].dim(2);
    if (node.has_input(3)) {
      node.builder().require(is_at_most(start + width, node.input(3, 1).dim(0)), "the bias is too short");
      qkv[i] = qkv[i] + slice(node.input(3), 0, start, width);
    }
    start = start + width;
    qkv[i] = split_heads(qkv[i], node.required<int64_t>("num_heads"));
  }
  Cache keys(node, node.optional_input(6), qkv[1], node.optional_input(8));
  Cache values(node, node.optional_input(7), qkv[2], node.optional_input(8));
  // Without a past, as in cross-attention, every beam holds its own keys.
  if (node.has_input(9) && node.has_input(6)) {
    keys.follow_beams(node.input(9, 3));
    values.follow_beams(node.input(9, 3));
  }
  const Attended attended =
      attend_with_padding(node, qkv[0], keys, values, node.optional_input(4), node.optional_input(5));
  return {merge_heads(attended.result), keys.kept, values.kept, cast(attended.steps.biased, qkv[0].dtype())};
}

// One step of decoding, with MultiHeadAttention's inputs in another order.
Values decoder_attention(NodeContext& node) {
  node.ignore("output_qk");  // naming the output is enough
  node.ignore_input(8);      // cache_indirection's shape gives the number of beams
  const Value used = node.optional_input(7);
  return node.lower_as("com.microsoft.MultiHeadAttention",
                       {node.input(0), node.input(1), node.input(2), node.optional_input(10), node.optional_input(3),
                        node.optional_input(4), node.optional_input(5), node.optional_input(6),
                        node.flag("past_present_share_buffer") ? used : Value(), node.optional_input(9)});
}

// T5's bucket for each distance up to `farthest`. Half of them hold one distance each, and the rest widen
// geometrically.
Tensor distance_buckets(int64_t buckets, int64_t farthest) {
  constexpr int64_t kMostDistances = 1 << 20;
  constexpr double kSlack = 1e-9;  // keeps a distance that begins a bucket from being rounded out of it
  const int64_t exact = buckets / 2;
  if (exact < 1 || farthest <= exact || farthest > kMostDistances)
    fail(ErrorCode::InvalidModel, "max_distance {} does not suit {} buckets", farthest, buckets);
  const auto steps = [&](int64_t distance) {
    return std::log(static_cast<double>(distance) / static_cast<double>(exact));
  };
  Integers all(farthest + 1);
  for (int64_t distance = 0; distance <= farthest; ++distance) {
    const double share = steps(std::max(distance, exact)) / steps(farthest);
    const auto wide = static_cast<int64_t>((share * static_cast<double>(buckets - exact)) + kSlack);
    all[distance] = std::min(std::min(distance, exact) + wide, buckets - 1);
  }
  return Tensor::of(DType::I64, {farthest + 1}, all);
}

// The table has the shape [bucket, head], but its elements lie as [head, bucket].
Values relative_position_bias(NodeContext& node) {
  Builder& builder = node.builder();
  const Value table = node.input(0, 2);
  if (table.rank() != 2) fail(ErrorCode::InvalidModel, "the table must be a matrix, not {}", table.type());
  const bool is_bidirectional = node.flag("is_bidirectional");
  const int64_t buckets = fixed_size(table.dim(0), "the number of buckets") / (is_bidirectional ? 2 : 1);
  const auto farthest = node.required<int64_t>("max_distance");
  const Dim length = node.as_size(node.dim(node.input(1)));
  const Dim keys = node.dim(node.input(2));
  builder.require(is_equal(length, keys), "query_length is {}, but key_length is {}", {{length}, {keys}});
  const Value behind = along_axis(builder.iota(length), 0, 2) - builder.iota(length);
  const Value distance = minimum(is_bidirectional ? abs(behind) : maximum(behind, 0.0), builder.size(farthest));
  Value bucket = take(builder.constant(distance_buckets(buckets, farthest)), 0, distance);
  if (is_bidirectional) bucket = where(less(behind, 0.0), bucket + builder.size(buckets), bucket);
  return {take(reshape(table, {1, table.dim(1), table.dim(0)}), 2, bucket)};
}

}  // namespace

Operators contrib_attention_operators() {
  static constexpr auto kRows = std::to_array<Operator>({
      {"com.microsoft.Attention", packed_attention},
      {"com.microsoft.QAttention", quantised_attention},
      {"com.microsoft.MultiHeadAttention", multi_head_attention},
      {"com.microsoft.DecoderMaskedMultiHeadAttention", decoder_attention},
      {"com.microsoft.RelativePositionBias", relative_position_bias},
  });
  return kRows;
}

}  // namespace keel::onnx
