// The attention operators of com.microsoft, but for GroupQueryAttention.
#include <algorithm>
#include <array>
#include <cmath>

#include "ir/composite.h"
#include "onnx/import/registry.h"
#include "onnx/operators/attention/attending.h"
#include "onnx/operators/attention/multi_head.h"
#include "onnx/operators/attention/search_caches.h"
#include "onnx/operators/quantised/quantised_values.h"

namespace keel::onnx {
namespace {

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

// The one past holds the keys and the values.
Values attend_packed(NodeContext& node, Value all, const AttentionExtras& given) {
  return attend_with_pasts(node, unpacked_heads(node, all, given), given);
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
  node.ignore("past_present_share_buffer");  // it has no input for the length in use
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
  return attend_with_pasts(node, qkv, given, node.wants_output(3));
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
