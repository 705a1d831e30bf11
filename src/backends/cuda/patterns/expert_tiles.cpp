// The body of a product with chosen experts reads an expert again for each row, which suits only a few. For many, the
// choices are sorted into tiles that each have one expert, and a batch of GEMMs multiplies the tiles. The graph holds
// both ways, and the sizes give one of them no rows, so its steps are skipped and the host never waits.
#include <algorithm>

#include "backends/cuda/patterns/patterns.h"
#include "base/checked.h"
#include "ir/expert_product.h"

namespace keel::cuda {
namespace {

// Expanding the tiles' weights moves about as many bytes as reading each expert this often.
constexpr int64_t kLeastRowsPerExpert = 8;
constexpr int64_t kTileRowMultiple = 16;
// The tiles' weights are expanded for some of the columns at a time, to bound the working memory.
constexpr int64_t kExpandedWeights = int64_t{1} << 27;
constexpr int64_t kMostExpertPasses = 16;

struct ExpertTiles {
  Value experts;  // of each tile
  Value sources;  // [tile, place]: a row of the input; the first, where a place is spare
  Value places;   // of each choice, counted over all tiles
};

// Along the rows of an I32 matrix.
Value sums_along_rows(Value x) {
  const Value lines = with_unit_axis(x, 2);
  return reshape(x.builder().add(op::CumSum{}, {lines}, lines.type()), x.shape());
}

// A tile holds an even share of the choices, so twice as many tiles as experts are enough however they fall.
ExpertTiles sort_into_tiles(Value chosen, int64_t experts, const Dim& is_used) {
  Builder& builder = chosen.builder();
  const Dim choices = chosen.size();
  const Dim tiles = 2 * experts * is_used;
  const Dim length = max(ceil_div(choices, experts * kTileRowMultiple), 1) * kTileRowMultiple;
  const Value expert = flat(chosen);
  const Value is_member = cast(equal(along_axis(builder.iota(experts * is_used), 0, 2), expert), DType::I32);
  const Value owned = (transposed(reduce(ReduceOp::Sum, is_member, {1})) + size_as(builder, length - 1, DType::I32)) /
                      size_as(builder, length, DType::I32);
  const Value ends = sums_along_rows(owned);
  const Value choice = builder.iota(choices);
  const Value rank = take(flat(sums_along_rows(is_member)), 0, expert * builder.size(choices) + choice) - 1.0;
  const Value places =
      cast(take(flat(ends - owned), 0, expert), DType::I64) * builder.size(length) + cast(rank, DType::I64);

  const Value spare = broadcast(builder.size(0), {tiles * length, 1});
  const Value sources = builder.add(
      op::Scatter{}, {spare, places, with_unit_axis(choice / builder.size(chosen.dim(1)), 1)}, spare.type());
  const Value passed = cast(at_most(cast(ends, DType::I64), along_axis(builder.iota(tiles), 0, 2)), DType::I64);
  return {minimum(flat(reduce(ReduceOp::Sum, passed, {1})), builder.size(experts - 1)),
          reshape(sources, {tiles, length}), places};
}

// [tile, column, k] for some columns. Packed weights have k in the order [field, block, byte], so that neighbouring
// elements come from neighbouring bytes.
Value tile_weights(int64_t bits, const Values& operands, Value experts, int64_t first, int64_t columns) {
  // Slicing before the gather would make a second constant of each part.
  const auto part = [&](ExpertProduct::Operand which) {
    return slice(take(operands[which], 0, experts), 1, first, columns);
  };
  const Value x = operands[ExpertProduct::kInput];
  if (bits == 0) return cast(part(ExpertProduct::kWeights), x.dtype());
  const auto per_block = [&](ExpertProduct::Operand which) {
    return cast(with_unit_axis(with_unit_axis(part(which), 3), 2), DType::F32);
  };
  const Value bytes = cast(with_unit_axis(part(ExpertProduct::kWeights), 2), DType::I32);
  const Value shifts = cast(along_axis(x.builder().iota(8 / bits), 2, 5) * static_cast<double>(bits), DType::I32);
  const Value codes = cast(binary(MapOp::And, binary(MapOp::ShiftRight, bytes, shifts), (1 << bits) - 1), DType::F32);
  const Value centred =
      operands[ExpertProduct::kZeroPoints] ? codes - per_block(ExpertProduct::kZeroPoints) : codes - (1 << (bits - 1));
  return reshape(cast(centred * per_block(ExpertProduct::kScales), x.dtype()), {experts.dim(0), columns, x.dim(1)});
}

Value product_in_tiles(int64_t bits, const Values& operands, const Dim& is_used) {
  const Value chosen = operands[ExpertProduct::kChosen];
  const int64_t experts = operands[ExpertProduct::kWeights].dim(0).value();
  const int64_t n = operands[ExpertProduct::kWeights].dim(1).value();
  const ExpertTiles tiles = sort_into_tiles(chosen, experts, is_used);
  Value x = operands[ExpertProduct::kInput];
  const int64_t k = x.dim(1).value();
  if (bits != 0) x = reshape(transposed(reshape(x, {x.dim(0), k * bits / 8, 8 / bits})), x.shape());
  x = take(x, 0, tiles.sources);

  const int64_t passes = std::min(ceil_div(2 * experts * n * k, kExpandedWeights), kMostExpertPasses);
  const int64_t columns = round_up(ceil_div(n, passes), 64);
  Values parts;
  for (int64_t first = 0; first < n; first += columns) {
    const Value y = dot(x, tile_weights(bits, operands, tiles.experts, first, std::min(columns, n - first)));
    parts.push_back(take(reshape(y, {tiles.sources.size(), y.dim(2)}), 0, tiles.places));
  }
  const Value y = widened(reshape(concat(parts, 1), {chosen.dim(0), chosen.dim(1), n}));
  return operands[ExpertProduct::kBias] ? y + cast(take(operands[ExpertProduct::kBias], 0, chosen), y.dtype()) : y;
}

Value few_rows_or_tiles(passes::Rewriter& rewriter, Ref old) {
  const auto* product = kind_of<ExpertProduct>(old);
  if (product == nullptr || old.dtype() != DType::F32) return {};
  const Values operands = rewriter.inputs(old);
  const Value weights = operands[ExpertProduct::kWeights];
  if (!is_static(weights.shape()) || weights.size() == 0) return {};
  const Dim is_long = is_at_most(weights.dim(0) * kLeastRowsPerExpert, operands[ExpertProduct::kChosen].size());
  if (is_long == 0) return {};
  const auto with_rows = [&](const Dim& is_used) {
    Values some = operands;
    for (const size_t index : {ExpertProduct::kInput, ExpertProduct::kChosen})
      some[index] = slice(some[index], 0, 0, old.dim(0) * is_used);
    return some;
  };
  const Value many = product_in_tiles(product->bits, with_rows(is_long), is_long);
  return is_long == 1 ? many
                      : reshape(concat({expert_product(product->bits, with_rows(1 - is_long)), many}, 0), old.shape());
}

}  // namespace

Graph tile_experts(const Graph& graph, const PatternContext& /*context*/) {
  return passes::rewrite(graph, [](passes::Rewriter& rewriter, Ref old) { return few_rows_or_tiles(rewriter, old); });
}

}  // namespace keel::cuda
