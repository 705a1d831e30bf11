#include "backends/cpu/patterns/patterns.h"

#include <array>
#include <utility>

#include "compiler/passes/pattern_table.h"
#include "ir/cached_attention.h"
#include "ir/col2im.h"
#include "ir/expert_product.h"
#include "ir/forest.h"
#include "ir/fourier.h"
#include "ir/linear_attention.h"
#include "ir/log_softmax.h"
#include "ir/packed_weights.h"
#include "ir/recurrent_layer.h"
#include "ir/weighted_rows.h"

namespace keel::cpu {

Graph apply_patterns(passes::Phase phase, Graph graph) {
  using enum passes::Phase;
  using passes::is_kind, passes::is_op;
  // In the order in which they apply.
  static constexpr auto kPatterns = std::to_array<passes::Pattern<>>({
      {Imported, take_cached_attention, is_kind<CachedAttention>},
      {Imported, group_rows_by_expert, is_kind<ExpertProduct>},
      {Imported, take_forests, is_kind<ForestScores>},
      {Imported, take_linear_recurrences, is_kind<LinearRecurrence>},
      {Imported, take_weighted_rows, is_kind<WeightedRows>},
      {Imported, take_recurrent_layers, is_kind<RecurrentLayer>},
      {Imported, take_log_softmaxes, is_kind<LogSoftmax>},
      {Imported, take_col2ims, is_kind<Col2Im>},
      {Imported, take_fourier_transforms, is_kind<Fourier>},
      {Imported, convolve_before_enlarging, is_op<op::Conv>},
      {Typed, take_shallow_convs, is_op<op::Conv>},
      {Typed, take_conv3ds, is_op<op::Conv>},
      {Typed, convolve_in_slabs, is_conv3d},
      {Typed, take_planar_depthwise, is_op<op::Conv>},
      {Typed, take_integer_matmuls, is_op<op::MatMul>},
      {Typed, take_plain_matmuls, is_op<op::MatMul>},
      {Typed, take_pools, is_op<op::Window>},
      {Typed, multiply_packed_in_int8, is_kind<PackedWeights>},
      {Typed, multiply_packed_weights, is_kind<PackedWeights>},
      {Typed, sample_planes_directly, sums_weighted_rows},
      {Legal, separate_planar_copies, is_op<op::Conv>},
      {Legal, fuse_expanded_depthwise, is_op<op::Conv>},
      {Legal, share_dense_blocks, is_op<op::Concat>},
  });
  return passes::apply_table(kPatterns, phase, std::move(graph));
}

}  // namespace keel::cpu
