// ONNX Runtime's operators on plain tensors, which converters write where ONNX lacks one, or once did.
#include <algorithm>
#include <array>
#include <limits>

#include "onnx/import/registry.h"
#include "onnx/operators/nn/sliding_window.h"
#include "onnx/operators/tensor/sort_and_search.h"

namespace keel::onnx {
namespace {

Values expand_dims(NodeContext& node) { return node.lower_as("Unsqueeze", {node.input(0), flat(node.input(1))}); }

Values contrib_gather_nd(NodeContext& node) { return node.lower_as("GatherND", {node.input(0), node.input(1)}); }

Values contrib_pad(NodeContext& node) {
  return node.lower_as("Pad", {node.input(0), flat(node.input(1)), node.optional_input(2)});
}

Values contrib_range(NodeContext& node) {
  const Value delta = node.has_input(2) ? node.input(2) : node.builder().scalar(node.input(0).dtype(), 1);
  return node.lower_as("Range", {node.input(0), node.input(1), delta});
}

Values contrib_trilu(NodeContext& node) { return node.lower_as("Trilu", {node.input(0), node.optional_input(1)}); }

// As torch.Tensor.unfold.
Values unfold_tensor(NodeContext& node) {
  const Value x = node.input(0);
  const int axis = to_axis(node.integer("dim", -1), x.rank());
  const auto size = node.required<int64_t>("size");
  const int64_t step = node.integer("step", 1);
  if (size < 1 || step < 1) fail(ErrorCode::InvalidModel, "its size and its step must be positive");
  const SlidingAxis sliding{.taps = size};
  sliding.require_fit(node.builder(), is_at_most(size, x.dim(axis)), x.dim(axis));
  const Dim count = max(floor_div(sliding.room_in(x.dim(axis)), step) + 1, 0);
  return {move_axis(window(x, axis, count, size, std::min(step, kDimLimit), 1), axis + 1, x.rank())};
}

Values matmul_integer16(NodeContext& node) {
  const Value a = node.input(0, 1);
  const Value b = node.input(1, 1);
  return {cast(matrix_product(cast(a, DType::I32), cast(b, DType::I32)),
               is_unsigned(a.dtype()) && is_unsigned(b.dtype()) ? DType::U32 : DType::I32)};
}

// The pads of a transposed convolution crop its result.
Values transposed_conv_with_pads(NodeContext& node) {
  Value y = node.lower_as("ConvTranspose", {node.input(0), node.input(1), node.optional_input(3)})[0];
  const bool obeys_pads = node.find<std::string_view>("auto_pad").value_or("NOTSET") == "NOTSET";
  if (!node.has_input(2) || !obeys_pads) return {y};
  const Dims pads = node.dims(node.input(2));
  const int axes = y.rank() - 2;
  if (std::ssize(pads) != 2 * axes) fail(ErrorCode::InvalidModel, "it has {} pads for {} axes", pads.size(), axes);
  for (int i = 0; i < axes; ++i) {
    const Dim before = node.as_size(pads[i]);
    y = slice(y, i + 2, before, node.as_size(y.dim(i + 2) - before - node.as_size(pads[i + axes])));
  }
  return {y};
}

// Bans each token that has followed the last tokens of its row before.
Values block_repeated_n_grams(NodeContext& node) {
  Builder& builder = node.builder();
  const Value scores = node.input(1);
  const auto n = node.required<int64_t>("ngram_size");
  if (n < 1 || scores.rank() != 2) fail(ErrorCode::InvalidModel, "it needs a matrix of scores and a positive size");
  const Dim rows = scores.dim(0);
  const Dim length = node.input(0, 2).dim(1);
  const Value tokens = expect_shape(node.input(0), {rows, length}, "the tokens have shape {}, but the scores need {}");
  const Value grams = window(tokens, 1, max(length - n + 1, 0), n, 1, 1);
  const Value ending = with_unit_axis(pad_zeros(tokens, 1, n - 1 - length, n - 1), 1);
  const Value differs = reduce(ReduceOp::Max, map(MapOp::Not, {equal(slice(grams, 2, 0, n - 1), ending)}), {2});
  const Value followers = checked_positions(where(differs, 0.0, slice(grams, 2, n - 1, 1)), scores.dim(1));
  const Value places =
      flat(where(differs, -1.0, along_axis(builder.iota(rows), 0, 3) * builder.size(scores.dim(1)) + followers));
  const Value bans = scattered(scores.size(), places, broadcast(builder.scalar(DType::I32, 1), places.shape()));
  return {where(equal(reshape(bans, scores.shape()), 0.0), scores, -std::numeric_limits<double>::infinity())};
}

// For each word, the greatest response of each filter along its characters' embeddings. The character 0 pads a word.
Values embed_words(NodeContext& node) {
  Builder& builder = node.builder();
  for (const char* size : {"char_embedding_size", "conv_window_size", "embedding_size"})
    node.ignore(size);  // the weights have them
  const Value words = node.input(0);
  const Value filters = node.input(1, 4);
  const Value table = node.input(3);
  if (words.rank() != 2 || table.rank() != 2) fail(ErrorCode::InvalidModel, "its words and its table must be matrices");
  const Dim width = filters.dim(2);
  builder.require(is_at_most(width, words.dim(1)), "words of {} are shorter than the filters' {}",
                  {{words.dim(1)}, {width}});
  const Dim places = max(words.dim(1) - width + 1, 0);
  const Value characters = gather(table, 0, checked_positions(words, table.dim(0)));
  const Value patches =
      reshape(window(characters, 1, places, width, 1, 1), {words.dim(0), places, width * table.dim(1)});
  const Value rows = reshape(filters, {filters.dim(0), product(subshape(filters.shape(), 1, filters.rank()))});
  const Value responses = tanh(dot(patches, rows) + flat(node.input(2)));
  const Value lengths = reduce(ReduceOp::Sum, cast(less(0.0, words), DType::I64), {1});
  const Value is_within = at_most(builder.iota(places), maximum(lengths - builder.size(width), 0.0));
  const Value greatest = reduce(ReduceOp::Max, where(with_unit_axis(is_within, 2), responses, -1.0), {1});
  const Value is_word = less(0.0, pad_zeros(words, 1, 0, 1));
  return {where(is_word, reshape(greatest, {words.dim(0), filters.dim(0)}), 0.0)};
}

}  // namespace

Operators contrib_tensor_operators() {
  static constexpr auto kRows = std::to_array<Operator>({
      {"com.microsoft.ConvTransposeWithDynamicPads", transposed_conv_with_pads},
      {"com.microsoft.ExpandDims", expand_dims},
      {"com.microsoft.GatherND", contrib_gather_nd},
      {"com.microsoft.MatMulInteger16", matmul_integer16},
      {"com.microsoft.NGramRepeatBlock", block_repeated_n_grams},
      {"com.microsoft.Pad", contrib_pad},
      {"com.microsoft.Range", contrib_range},
      {"com.microsoft.Trilu", contrib_trilu},
      {"com.microsoft.UnfoldTensor", unfold_tensor},
      {"com.microsoft.WordConvEmbedding", embed_words},
  });
  return kRows;
}

}  // namespace keel::onnx
