#include "backends/cuda/ops/attention_launch.h"

#include <bit>

namespace keel::cuda::attention {

Outline outline_of(const Problem& problem, bool keys_grow) {
  const Params& params = problem.params;
  const int keys =
      keys_grow ? static_cast<int>(std::bit_ceil(static_cast<unsigned>(params.keys) + 1) - 1) : params.keys;
  // TMA cannot repeat an element.
  const auto moves = [&](const Operand& operand, int64_t heads) {
    return operand.row_stride > 0 && (operand.head_stride > 0 || heads == 1) &&
           (operand.batch_stride > 0 || problem.batch == 1);
  };
  return {.batch = problem.batch,
          .heads = params.heads.value,
          .group = params.group.value,
          .queries = params.queries,
          .keys = keys,
          .has_dense_rows = params.k.row_stride == params.depth && params.v.row_stride == params.value_depth,
          .fits_tma = keys > 0 && moves(params.q, params.heads.value) && moves(params.k, problem.kv_heads()) &&
                      moves(params.v, problem.kv_heads()),
          .has_shared_bias_rows =
              params.bias.row_stride != 0 && params.bias.head_stride == 0 && keys > kBlockKeys && !params.hides};
}

}  // namespace keel::cuda::attention
