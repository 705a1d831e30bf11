// Attention, rotary embeddings and caches of keys and values.
#include <array>

#include "onnx/operators/attending.h"
#include "onnx/operators/interpolation.h"
#include "onnx/registry.h"

namespace keel::onnx {
namespace {

Value after_past(Value past, Value x) { return past ? concat({past, x}, 2) : x; }

// One for each sample, along the first of four axes.
Value per_sample(Value x) { return along_axis(cast(x, DType::I64), 0, 4); }

Values standard_attention(NodeContext& node) {
  node.ignore("softmax_precision");  // float32 or better in any case
  Builder& builder = node.builder();
  const auto by_head = [&](size_t index, std::string_view heads) {
    const int64_t count = node.integer(heads, 0);
    return node.input(index, 3).rank() == 3 ? split_heads(node.input(index), count) : node.input(index);
  };
  const Value q = by_head(0, "q_num_heads");
  const Value k = after_past(node.optional_input(4), by_head(1, "kv_num_heads"));
  const Value v = after_past(node.optional_input(5), by_head(2, "kv_num_heads"));

  AttentionMask mask;
  if (node.has_input(3)) {
    const Value given = node.input(3, 1);
    const double hidden = given.dtype() == DType::Bool ? 0 : -std::numeric_limits<double>::infinity();
    mask.add(pad(given, given.rank() - 1, 0, max(k.dim(2), given.dim(-1)), builder.scalar(given.dtype(), hidden)));
  }
  Value first_query = builder.size(node.has_input(4) ? node.input(4).dim(2) : 0);
  if (node.has_input(6)) {
    mask.add(less(builder.iota(k.dim(2)), per_sample(node.input(6))));
    if (!node.has_input(4)) first_query = per_sample(node.input(6)) - builder.size(q.dim(2));
  }
  const Value distances = key_distances(first_query, q.dim(2), k.dim(2));
  if (node.flag("is_causal")) mask.add(at_most(0.0, distances));
  if (const int64_t left = node.integer("left_window_size", -1); left >= 0)
    mask.add(at_most(distances, builder.size(left)));
  if (const int64_t right = node.integer("right_window_size", -1); right >= 0)
    mask.add(at_most(-distances, builder.size(right)));

  const AttentionSteps steps = attend(q, k, v, mask, node.real("scale", 0), node.real("softcap", 0));
  const Values shown{steps.scores, steps.capped, steps.biased, steps.weights};
  const Value result = cast(steps.result, q.dtype());
  return {node.input(0).rank() == 3 ? merge_heads(result) : result, k, v,
          shown[to_axis(node.integer("qk_matmul_output_mode", 0), 4)]};
}

// The angles' tables are [position, pair] with positions of [batch, sequence], or already [batch, sequence, pair].
Value rotated(Value x, Value cosines, Value sines, Value positions, int64_t size, bool interleaved) {
  const auto looked_up = [&](Value table) {
    if (positions) table = gather(table, 0, checked_positions(positions, table.dim(0)));
    if (table.rank() != 3)
      fail(ErrorCode::InvalidModel, "the angles have shape {}, but need 3 axes", shape_text(table.shape()));
    return with_unit_axis(size > 0 ? slice(table, 2, 0, min(table.dim(2), size / 2)) : table, 1);
  };
  return rotate(x, looked_up(cosines), looked_up(sines), interleaved);
}

Values rotary(NodeContext& node, Value cosines, Value sines, Value positions, int64_t heads) {
  const Value x = node.input(0, 3);
  const Value y = rotated(x.rank() == 3 ? split_heads(x, heads) : x, cosines, sines, positions,
                          node.integer("rotary_embedding_dim", 0), node.flag("interleaved"));
  return {x.rank() == 3 ? merge_heads(y) : y};
}

Values standard_rotary(NodeContext& node) {
  return rotary(node, node.input(1, 2), node.input(2, 2), node.optional_input(3), node.integer("num_heads", 0));
}

Values microsoft_rotary(NodeContext& node) {
  if (node.flag("is_packed_batching") || node.real("scale", 1) != 1)
    fail(ErrorCode::Unsupported, "packed batches and scales are not supported");
  const Value x = node.input(0, 3);
  Value positions = node.input(1);
  // A single number is the position of the first.
  if (positions.rank() < 2) positions = node.scalar_input(1) + along_axis(node.builder().iota(x.dim(-2)), 1, 2);
  int64_t heads = node.integer("num_heads", 0);
  if (heads == 0 && x.rank() == 3)
    heads = fixed_size(node.scope(), floor_div(x.dim(2), 2 * node.input(2, 2).dim(1)), "the number of heads");
  return rotary(node, node.input(2, 2), node.input(3, 2), positions, heads);
}

// The cache, with `update` written along `axis` from each sample's `start` on.
Value written_at(Value cache, Value update, int axis, Value start, bool circular) {
  Builder& builder = cache.builder();
  Value source = builder.iota(cache.dim(axis)) - along_axis(cast(start, DType::I64), 0, 2);
  if (circular) source = wrapped(source, cache.dim(axis));
  update = expect_shape(update, with_dim(cache.shape(), axis, update.dim(axis)),
                        "the update has shape {}, but the cache needs {}");
  const Value rows = move_axis(update, axis, 1);
  const Value firsts = along_axis(builder.iota(rows.dim(0)), 0, 2) * builder.size(rows.dim(1));
  const Value picked =
      gather(reshape(rows, spliced(rows.shape(), 0, 2, {rows.dim(0) * rows.dim(1)})), 0, firsts + source);
  const Value is_new = binary(MapOp::And, at_most(0.0, source), less(source, builder.size(rows.dim(1))));
  return where(reshape(is_new, with_dim(with_dim(Shape(cache.rank(), 1), 0, is_new.dim(0)), axis, is_new.dim(1))),
               move_axis(picked, 1, axis), cache);
}

Values tensor_scatter(NodeContext& node) {
  const Value cache = node.input(0, 2);
  const int axis = to_axis(node.integer("axis", -2), cache.rank());
  if (axis == 0) fail(ErrorCode::InvalidModel, "the first axis is the batch");
  const Value start = node.has_input(2) ? node.input(2) : node.builder().size(0);
  return {written_at(cache, node.input(1, cache.rank()), axis, start,
                     node.choice("mode", {"linear", "circular"}) == "circular")};
}

// A padding mask gives each sample's length, or holds 1 for each key that may be seen.
Value attend_with_padding(NodeContext& node, const Values& qkv, Value padding, Value bias) {
  Builder& builder = node.builder();
  const Dim& queries = qkv[0].dim(2);
  const Dim& keys = qkv[1].dim(2);
  const float hidden = node.real("mask_filter_value", -10000);
  AttentionMask mask;
  if (padding && padding.rank() == 1) {
    mask.add(less(builder.iota(keys),
                  per_sample(expect_shape(padding, {qkv[0].dim(0)}, "lengths of shape {} are not supported, only {}"))),
             hidden);
  } else if (padding) {
    if (padding.rank() != 2 && padding.rank() != 3)
      fail(ErrorCode::Unsupported, "a mask with {} axes is not supported", padding.rank());
    mask.add(less(0.0, reshape(padding, spliced(padding.shape(), 1, 1, Shape(4 - padding.rank(), 1)))), hidden);
  }
  if (bias) mask.add(bias);
  if (node.flag("unidirectional")) mask.add(at_most(0.0, key_distances(builder.size(keys - queries), queries, keys)));
  return merge_heads(attend(qkv[0], qkv[1], qkv[2], mask, node.real("scale", 0), 0).result);
}

Values packed_attention(NodeContext& node) {
  node.ignore("rotary_embedding_dim");
  if (node.flag("do_rotary") || node.flag("past_present_share_buffer"))
    fail(ErrorCode::Unsupported, "do_rotary and past_present_share_buffer are not supported");
  Value all = matrix_product(node.input(0, 3), node.input(1, 2));
  if (node.has_input(2)) all = all + node.input(2);
  const Dims sizes =
      node.dims("qkv_hidden_sizes", std::numeric_limits<size_t>::max()).value_or(Dims(3, floor_div(all.dim(-1), 3)));
  if (sizes.size() != 3) fail(ErrorCode::InvalidModel, "qkv_hidden_sizes needs 3 sizes");
  Values qkv = split_into(node, all, all.rank() - 1, sizes);
  for (Value& x : qkv) x = split_heads(x, node.required<int64_t>("num_heads"));
  for (int64_t i = 1; i < 3 && node.has_input(4); ++i) {
    qkv[i] = after_past(
        gather(node.input(4, 5), 0, checked_positions(node.builder().size(i - 1), node.input(4).dim(0))), qkv[i]);
  }
  Values outputs{attend_with_padding(node, qkv, node.optional_input(3), node.optional_input(5))};
  if (node.wants_output(1)) outputs.push_back(stack({qkv[1], qkv[2]}, 0));
  return outputs;
}

Values multi_head_attention(NodeContext& node) {
  if (node.input(0).rank() != 3 || !node.has_input(2) || node.has_input(8))
    fail(ErrorCode::Unsupported, "packed inputs and shared caches are not supported");
  Values qkv{node.input(0), node.input(1, 3), node.input(2, 3)};
  Dim start;
  for (size_t i = 0; i < qkv.size() && qkv[i].rank() == 3; ++i) {
    const Dim width = qkv[i].dim(2);
    if (node.has_input(3)) {
      node.builder().require(is_at_most(start + width, node.input(3, 1).dim(0)), "the bias is too short");
      qkv[i] = qkv[i] + slice(node.input(3), 0, start, width);
    }
    start = start + width;
    qkv[i] = after_past(i == 0 ? Value() : node.optional_input(5 + i),
                        split_heads(qkv[i], node.required<int64_t>("num_heads")));
  }
  return {attend_with_padding(node, qkv, node.optional_input(4), node.optional_input(5)), qkv[1], qkv[2]};
}

Values group_query_attention(NodeContext& node) {
  node.ignore("qk_output");
  if (node.integer("smooth_softmax", -1) > 0 || node.has_input(11))
    fail(ErrorCode::Unsupported, "smooth_softmax and head_sink are not supported");
  Builder& builder = node.builder();
  const auto heads = node.required<int64_t>("num_heads");
  const auto shared_heads = node.required<int64_t>("kv_num_heads");
  Values qkv = node.has_input(1) ? Values{split_heads(node.input(0), heads), split_heads(node.input(1), shared_heads),
                                          split_heads(node.input(2), shared_heads)}
                                 : split_into(node, split_heads(node.input(0), (Dim(shared_heads) * 2 + heads).value()),
                                              1, {heads, shared_heads, shared_heads});
  const Dim queries = qkv[0].dim(2);
  const Dim total = node.as_size(node.dim(node.input(6)));
  // A prompt starts at 0 and is padded on the right. Later steps end at each sample's length.
  const Value lengths = per_sample(node.input(5)) + 1.0;
  const Value first_query =
      where(builder.sizes({is_equal(total, queries)}, {}, DType::Bool), 0.0, lengths - builder.size(queries));
  const bool interleaved = node.flag("rotary_interleaved");
  for (size_t i = 0; i < 2 && node.flag("do_rotary"); ++i) {
    const Value positions = node.has_input(9) ? node.input(9) : along_axis(first_query, 0, 2) + builder.iota(queries);
    qkv[i] = rotated(qkv[i], node.input(7, 2), node.input(8, 2), positions, 0, interleaved);
  }
  for (size_t i = 1; i < 3 && node.has_input(3); ++i) {
    const Value past = node.input(2 + i, 4);
    qkv[i] = written_at(pad_zeros(past, 2, 0, max(past.dim(2), total)), qkv[i], 2, first_query, false);
  }

  const Dim keys = qkv[1].dim(2);
  const Value distances = key_distances(first_query, queries, keys);
  AttentionMask mask;
  mask.add(at_most(0.0, distances));
  if (const int64_t window = node.integer("local_window_size", -1); window >= 0)
    mask.add(less(distances, builder.size(window)));
  if (node.has_input(10)) mask.add(pad_zeros(node.input(10, 4), 3, 0, keys));
  return {merge_heads(attend(qkv[0], qkv[1], qkv[2], mask, node.real("scale", 0), node.real("softcap", 0)).result),
          qkv[1], qkv[2]};
}

}  // namespace

Operators attention_operators() {
  static constexpr auto kRows = std::to_array<Operator>({
      {"Attention", standard_attention},
      {"RotaryEmbedding", standard_rotary},
      {"TensorScatter", tensor_scatter},
      {"com.microsoft.RotaryEmbedding", microsoft_rotary},
      {"com.microsoft.Attention", packed_attention},
      {"com.microsoft.MultiHeadAttention", multi_head_attention},
      {"com.microsoft.GroupQueryAttention", group_query_attention},
  });
  return kRows;
}

}  // namespace keel::onnx
