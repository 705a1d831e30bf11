#include "onnx/operators/attention/multi_head.h"

#include <algorithm>

#include "ir/composite.h"
#include "onnx/operators/attention/cached_step.h"
#include "onnx/operators/attention/search_caches.h"

namespace keel::onnx {
namespace {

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

Value half_of(Value past, int64_t which) {
  return past ? gather(past, 0, checked_positions(past.builder().size(which), past.dim(0))) : Value();
}

}  // namespace

Dim used_length(NodeContext& node, Value used) {
  std::optional<Dim>& known = node.scope().size_in(used);
  if (!known) known = node.dim(used);
  return node.as_size(*known);
}

Values attend_with_pasts(NodeContext& node, const Values& qkv, const AttentionExtras& given, bool wants_scores) {
  if (Values results = wants_scores ? Values() : step_in_buffers(node, qkv, given); !results.empty()) return results;
  const bool is_stacked = given.pasts.size() == 1;
  const auto cached = [&](int64_t which) {
    Cache cache(node, is_stacked ? half_of(given.pasts[0], which) : given.pasts[which], qkv[which + 1], given.used);
    // Without a past, as in cross-attention, every beam holds its own keys.
    if (given.beams && given.pasts[0]) cache.follow_beams(given.beams);
    return cache;
  };
  const Cache keys = cached(0);
  const Cache values = cached(1);
  const Attended attended = attend_with_padding(node, qkv[0], keys, values, given);
  const Value y = merge_heads(attended.result);
  if (is_stacked) return {y, node.wants_output(1) ? stack({keys.kept, values.kept}, 0) : Value()};
  return {y, keys.kept, values.kept, cast(attended.steps.biased, qkv[0].dtype())};
}

// One scatter writes the new token's pieces, and only the positions in use are put into the usual order.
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

}  // namespace keel::onnx
