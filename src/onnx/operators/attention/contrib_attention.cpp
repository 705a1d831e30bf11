// The attention operators of com.microsoft, but for GroupQueryAttention.
#include <algorithm>
#include <array>
#include <cmath>

#include "ir/composite.h"
#include "onnx/import/registry.h"
#include "onnx/operators/attention/cached_step.h"
#include "onnx/operators/attention/search_caches.h"
#include "onnx/operators/quantised/quantised_values.h"

namespace keel::onnx {
namespace {

// The host reads it once for all the layers of a decoder.
Dim used_length(NodeContext& node, Value used) {
  std::optional<Dim>& known = node.scope().size_in(used);
  if (!known) known = node.dim(used);
  return node.as_size(*known);
}

void require_room(Builder& builder, const Dim& length, const Dim& capacity) {
  builder.require(is_at_most(length, capacity), "{} positions do not fit a cache of {}", {{length}, {capacity}});
}

// Keys and values, with what came before them.
struct Cache {
  // `past` may be absent. With `used`, it is a buffer of fixed length, of which that many positions are filled.
  Cache(NodeContext& node, Value past, Value x, Value used) {
    if (!past || !used) {
      start = past ? past.dim(2) : 0;
      seen = kept = after_past(past, x);
      return;
    }
    start = used_length(node, used);
    require_room(node.builder(), start + x.dim(2), past.dim(2));
    kept = written_at(past, x, 2, node.builder().size(start), false);
    seen = slice(kept, 2, 0, start + x.dim(2));
  }

  void follow_beams(Value beams) {
    beams = beams_for(beams, seen.dim(0));
    beams.builder().require(is_at_most(start, beams.dim(2)), "cache_indirection of shape {} lacks {} positions",
                            {beams.shape(), {start}});
    seen = following_beams(seen, beams, beams.builder().size(start));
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

// What the operators take besides q, k and v. Any may be absent.
struct AttentionExtras {
  Value padding, bias;
  Values pasts;  // the keys and the values, or both along the first axis of one
  Value used;    // see Cache
  Value beams;   // see following_beams
};

AttentionMask padding_and_bias(NodeContext& node, const AttentionExtras& given, Value q, const Dim& keys) {
  const float hidden = node.real("mask_filter_value", -10000);
  AttentionMask mask;
  if (given.padding) mask.add(visible_keys(given.padding, q.dim(0), q.dim(2), keys), hidden);
  if (given.bias) mask.add(given.bias);
  return mask;
}

// The beams of a sample become its queries, so that its keys are read once.
Attended attend_for_all_beams(Value q, Value k, Value v, AttentionMask mask, float scale) {
  const Dim beams = kind_of<SharedByBeams>(k)->beams();
  const Dim samples = k.operand(0).dim(0);
  const auto joined = [&](Value x) {
    x = reshape(broadcast(x, {samples * beams, x.dim(1), q.dim(2), x.dim(3)}),
                {samples, beams, x.dim(1), q.dim(2), x.dim(3)});
    return reshape(move_axis(x, 1, 2), {samples, x.dim(2), beams * q.dim(2), x.dim(4)});
  };
  const auto apart = [&](Value x) {
    x = move_axis(reshape(x, {samples, x.dim(1), beams, q.dim(2), x.dim(3)}), 2, 1);
    return reshape(x, spliced(x.shape(), 0, 2, {samples * beams}));
  };
  if (mask.bias) mask.bias = joined(mask.bias);
  const Attended all = attend(joined(q), k.operand(0), v.operand(0), mask, scale, 0);
  return {apart(all.result), {.biased = apart(all.steps.biased)}};
}

Attended attend_with_padding(NodeContext& node, Value q, const Cache& k, const Cache& v, const AttentionExtras& given) {
  const Dim queries = q.dim(2);
  const Dim keys = k.seen.dim(2);
  AttentionMask mask = padding_and_bias(node, given, q, keys);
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
  const auto is_shared = [](Value x) { return x.rank() == 4 && kind_of<SharedByBeams>(x) != nullptr; };
  if (is_shared(k.seen) && is_shared(v.seen) && q.rank() == 4 && !is_causal && (!mask.bias || mask.bias.rank() == 4))
    return attend_for_all_beams(q, k.seen, v.seen, mask, node.real("scale", 0));
  return attend(q, k.seen, v.seen, mask, node.real("scale", 0), 0);
}

// Whether the pasts are a search's, with as many positions in use as the node takes them to have.
bool has_buffered_pasts(NodeContext& node, const AttentionExtras& given) {
  return std::ranges::all_of(given.pasts, [&](Value past) {
    const auto* cache = kind_of<BufferedCache>(past);
    return cache != nullptr && cache->length() == (given.used ? used_length(node, given.used) : past.dim(-2));
  });
}

// A step that writes only its own rows of caches that have room for them. It gives the result and the presents, or
// nothing if the node has another form. q, k and v are [batch, head, position, depth].
Values step_in_buffers(NodeContext& node, const Values& qkv, const AttentionExtras& given) {
  using Step = CachedAttention;
  const int rank = given.pasts.size() == 1 ? 5 : 4;
  if (std::ranges::any_of(given.pasts, [&](Value past) { return !past || past.rank() != rank; }) ||
      std::ranges::any_of(qkv, [](Value x) { return x.rank() != 4; }) || qkv[1].dim(1) != qkv[0].dim(1))
    return {};
  const bool is_buffered = has_buffered_pasts(node, given);
  if (!is_buffered && !given.used) return {};
  Builder& builder = node.builder();
  const Dim queries = qkv[0].dim(2);
  const auto start = [&] { return given.used ? used_length(node, given.used) : given.pasts[0].dim(-2); };

  CachedStep step{.is_stacked = rank == 5};
  step.form.scale = node.real("scale", 0);
  if (node.flag("unidirectional")) step.form.window.ahead = 0;
  step.form.presents = is_buffered ? Step::Presents::ZeroTail : Step::Presents::PastTail;
  step.form.length_name = "past_sequence_length";
  for (size_t i = 0; i < 3; ++i) step.x[i] = move_axis(qkv[i], 1, 2);
  Values buffers;
  for (const Value& past : given.pasts) {
    Value buffer = buffers.emplace_back(is_buffered ? past.operand(BufferedCache::kBuffer) : past);
    if (rank == 5) {
      buffer = expect_shape(buffer, spliced(buffer.shape(), 0, 2, {2, qkv[0].dim(0)}),
                            "the past has shape {}, but needs {}");
      buffer = reshape(buffer, spliced(buffer.shape(), 0, 2, {2 * qkv[0].dim(0)}));
    }
    step.x[Step::kPastKeys + buffers.size() - 1] = buffer;
  }
  step.rows = is_buffered ? max(buffers[0].dim(-2), BufferedCache::room_for(start() + queries)) : buffers[0].dim(-2);
  // The host needs the length only for the shape of a mask.
  const Value used =
      given.used ? cast(expect_shape(flat(given.used), {1}, "past_sequence_length has shape {}, not {}"), DType::I32)
                 : builder.sizes({start()}, {1}, DType::I32);
  step.x[Step::kLast] = used + builder.sizes({queries - 1}, {1}, DType::I32);
  const AttentionMask mask = padding_and_bias(node, given, qkv[0], given.padding ? start() + queries : 0);
  if (const Value bias = mask.bias) {
    if (bias.rank() != 4) return {};
    step.x[Step::kBias] = broadcast(bias, with_dim(bias.shape(), 3, start() + queries));
  }
  const Value beams = is_buffered ? given.pasts[0].operand(BufferedCache::kBeams) : given.beams;
  if (beams) step.x[Step::kBeams] = beams_for(beams, qkv[0].dim(0));
  if (!step.fits()) return {};

  Values results = step.as_composite();
  results[Step::kMixed] = merge_heads(move_axis(results[Step::kMixed], 1, 2));
  for (size_t i = 0; i < buffers.size(); ++i) {
    Value& present = results[Step::kPresentKeys + i];
    if (rank == 5) present = reshape(present, spliced(present.shape(), 0, 1, {2, qkv[0].dim(0)}));
    if (is_buffered)
      present =
          BufferedCache::of(present, beams, start() + queries, given.used ? given.pasts[i].dim(-2) : start() + queries);
  }
  return results;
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

// `all` holds q, k and v side by side.
Values unpacked_heads(NodeContext& node, Value all, const AttentionExtras& given) {
  const Dims sizes =
      node.dims("qkv_hidden_sizes", std::numeric_limits<size_t>::max()).value_or(Dims(3, floor_div(all.dim(-1), 3)));
  if (sizes.size() != 3) fail(ErrorCode::InvalidModel, "qkv_hidden_sizes needs 3 sizes");
  Values qkv = split_into(node, all, all.rank() - 1, sizes);
  for (Value& x : qkv) x = split_heads(x, node.required<int64_t>("num_heads"));
  const int64_t rotated_size = node.integer("rotary_embedding_dim", 0);
  for (size_t i = 0; i < 2 && node.flag("do_rotary"); ++i) {
    const Dim first = given.used ? used_length(node, given.used) : given.pasts[0] ? given.pasts[0].dim(3) : 0;
    qkv[i] = rotated_from(qkv[i], first, rotated_size > 0 ? rotated_size : qkv[i].dim(3));
  }
  return qkv;
}

Value half_of(Value past, int64_t which) {
  return past ? gather(past, 0, checked_positions(past.builder().size(which), past.dim(0))) : Value();
}

// The one past holds the keys and the values.
Values attend_packed(NodeContext& node, Value all, const AttentionExtras& given) {
  const Values qkv = unpacked_heads(node, all, given);
  if (Values results = step_in_buffers(node, qkv, given); !results.empty()) return results;
  const Cache keys(node, half_of(given.pasts[0], 0), qkv[1], given.used);
  const Cache values(node, half_of(given.pasts[0], 1), qkv[2], given.used);
  return {merge_heads(attend_with_padding(node, qkv[0], keys, values, given).result),
          node.wants_output(1) ? stack({keys.kept, values.kept}, 0) : Value()};
}

// Attention and DecoderMaskedSelfAttention begin with the same inputs.
Value projected_input(NodeContext& node) {
  return plus_optional(matrix_product(node.input(0, 3), node.input(1, 2)), node.optional_input(2));
}

AttentionExtras packed_extras(NodeContext& node) {
  const Value used = node.optional_input(6);
  return {node.optional_input(3),
          node.optional_input(5),
          {node.optional_input(4)},
          node.flag("past_present_share_buffer") ? used : Value()};
}

Values packed_attention(NodeContext& node) { return attend_packed(node, projected_input(node), packed_extras(node)); }

// A head's keys lie as [depth / piece, position, piece], in pieces of 16 bytes. One scatter writes the new token's
// pieces, and only the positions in use are put into the usual order.
Values step_with_keys_in_pieces(NodeContext& node, const Values& qkv, const AttentionExtras& given) {
  Builder& builder = node.builder();
  const Shape token = with_dim(qkv[1].shape(), 2, 1);
  const Dim capacity = given.pasts[0].dim(3);
  const Value past =
      expect_shape(given.pasts[0], {2, token[0], token[1], capacity, token[3]}, "the past has shape {}, but needs {}");
  const int64_t piece = 16 / size_of(past.dtype());
  const Dim pieces = floor_div(token[3], piece);
  builder.require(is_equal(pieces * piece, token[3]), "heads of {} are not whole pieces of 16 bytes", {{token[3]}});
  const Dim start = used_length(node, given.used);
  require_room(builder, start + 1, capacity);

  const Dim heads = token[0] * token[1];
  const Value head = along_axis(builder.iota(heads), 0, 2) * builder.size(capacity * pieces);
  const Value part = builder.iota(pieces);
  const Value places = concat({head + part * builder.size(capacity) + builder.size(start),
                               head + part + builder.size(((heads * capacity) + start) * pieces)},
                              0);
  const auto new_pieces = [&](Value x) {
    return reshape(cast(expect_shape(x, token, "it takes one token, but has keys of shape {}, not {}"), past.dtype()),
                   {heads * pieces, piece});
  };
  const Value rows = reshape(past, {2 * heads * capacity * pieces, piece});
  const Value present =
      reshape(builder.add(op::Scatter{}, {rows, flat(places), concat({new_pieces(qkv[1]), new_pieces(qkv[2])}, 0)},
                          rows.type()),
              past.shape());

  const Value by_piece = reshape(slice(present, 0, 0, 1), {token[0], token[1], pieces, capacity, piece});
  const Shape in_use = with_dim(token, 2, start + 1);
  Cache keys(node, {}, reshape(move_axis(slice(by_piece, 3, 0, start + 1), 3, 2), in_use), {});
  Cache values(node, {}, reshape(slice(slice(present, 0, 1, 1), 3, 0, start + 1), in_use), {});
  for (Cache* cache : {&keys, &values}) {
    cache->start = start;
    if (given.beams) cache->follow_beams(given.beams);
  }
  return {merge_heads(attend_with_padding(node, qkv[0], keys, values, given).result), present};
}

Values decoder_self_attention(NodeContext& node) {
  node.ignore_input(7);  // cache_indirection's shape gives the number of beams
  AttentionExtras given = packed_extras(node);
  given.beams = node.optional_input(8);
  if (!given.used) fail(ErrorCode::InvalidModel, "it needs past_present_share_buffer and past_sequence_length");
  // The order within a search's buffers is its own affair.
  if (kind_of<BufferedCache>(node.input(4, 5)) != nullptr) return attend_packed(node, projected_input(node), given);
  return step_with_keys_in_pieces(node, unpacked_heads(node, projected_input(node), given), given);
}

Values quantised_attention(NodeContext& node) {
  const Value zero_point = node.has_input(6) ? node.scalar_input(6) : Value();
  const Value sums = integer_product(node.input(0, 3), zero_point, node.input(1, 2), node.optional_input(7));
  const Value scales = cast(node.scalar_input(3), DType::F32) * cast(node.input(4), DType::F32);
  return attend_packed(node, cast(cast(sums, DType::F32) * scales + node.input(2), node.input(2).dtype()),
                       {.padding = node.optional_input(5), .pasts = {node.optional_input(8)}});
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
  const AttentionExtras given{node.optional_input(4),
                              node.optional_input(5),
                              {node.optional_input(6), node.optional_input(7)},
                              node.optional_input(8),
                              node.optional_input(9)};
  if (Values results = node.wants_output(3) ? Values() : step_in_buffers(node, qkv, given); !results.empty())
    return results;
  Cache keys(node, given.pasts[0], qkv[1], given.used);
  Cache values(node, given.pasts[1], qkv[2], given.used);
  // Without a past, as in cross-attention, every beam holds its own keys.
  if (given.beams && given.pasts[0]) {
    keys.follow_beams(given.beams);
    values.follow_beams(given.beams);
  }
  const Attended attended = attend_with_padding(node, qkv[0], keys, values, given);
  return {merge_heads(attended.result), keys.kept, values.kept, cast(attended.steps.biased, qkv[0].dtype())};
}

// One step of decoding, with MultiHeadAttention's inputs in another order.
Values decoder_attention(NodeContext& node) {
  node.ignore("output_qk");  // naming the output is enough
  node.ignore_input(8);      // cache_indirection's shape gives the number of beams
  const Value used = node.optional_input(7);
  const Value first = node.input(0, 3);
  const Values qkv = node.has_input(1) ? Values{first, node.input(1), node.input(2)}
                                       : split_into(node, first, 2, Dims(3, floor_div(first.dim(2), 3)));
  return node.lower_as("com.microsoft.MultiHeadAttention",
                       {qkv[0], qkv[1], qkv[2], node.optional_input(10), node.optional_input(3), node.optional_input(4),
                        node.optional_input(5), node.optional_input(6),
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
      {"com.microsoft.DecoderMaskedSelfAttention", decoder_self_attention},
      {"com.microsoft.RelativePositionBias", relative_position_bias},
  });
  return kRows;
}

}  // namespace keel::onnx
