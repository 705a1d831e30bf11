#include "backends/cuda/patterns/patterns.h"

#include <array>
#include <utility>

#include "compiler/passes/fold_products.h"
#include "compiler/passes/pattern_table.h"
#include "ir/cached_attention.h"
#include "ir/expert_product.h"
#include "ir/linear_attention.h"
#include "ir/recurrent_layer.h"

namespace keel::cuda {
namespace {

Graph fold_constant_products(const Graph& graph, const PatternContext& /*context*/) {
  return passes::fold_constant_products(graph);
}

}  // namespace

Graph apply_patterns(passes::Phase phase, Graph graph, const PatternContext& context) {
  using enum passes::Phase;
  using passes::is_kind, passes::is_op;
  // In the order in which they apply.
  static constexpr auto kPatterns = std::to_array<passes::Pattern<PatternContext>>({
      {Imported, fold_constant_products, is_op<op::MatMul, op::Norm>},
      {Imported, take_cached_attention, is_kind<CachedAttention>},
      {Imported, take_expert_routing, is_kind<ExpertRouting>},
      {Imported, take_linear_attention, is_kind<LinearRecurrence, CausalConv>},
      {Imported, take_recurrent_layers, is_kind<RecurrentLayer>},
      {Typed, take_expert_products, is_kind<ExpertProduct>},
      {Typed, fold_separable_biases, is_op<op::Attention>},
      {Typed, widen, is_op<op::Attention, op::Concat, op::Conv, op::MatMul>},
      {Typed, read_images_in_stems, is_op<op::Conv>},
      {Typed, fuse_projections, is_op<op::MatMul>},
      {Typed, route_odd_products, is_op<op::Conv, op::MatMul>},
      {Legal, multiply_before_shifting, is_op<op::Conv>},
      {Legal, convolve_before_upsampling, is_op<op::Gather>},
      {Legal, fold_neighbours, is_op<op::Conv, op::Norm>},
      {Legal, share_dense_blocks, is_op<op::Concat>},
      {Legal, join_long_concats, is_op<op::Concat>},
      {Gated, fold_rotary_embeddings, is_op<op::Attention>},
      {Gated, take_row_steps, is_op<op::Attention, op::Norm>},
  });
  return passes::apply_table(kPatterns, phase, std::move(graph), context);
}

}  // namespace keel::cuda
