#include "plan/operations.h"

#include <algorithm>
#include <utility>

#include "base/checked.h"

namespace keel::operation {

MatMulSizes sizes_of(const MatMul& op, SymbolValues symbols) {
  MatMulSizes sizes{.batch = op.batch.evaluate(symbols),
                    .m = op.m.evaluate(symbols),
                    .n = op.n.evaluate(symbols),
                    .k = op.k.evaluate(symbols),
                    .a_batch_stride = op.a_batch_stride.evaluate(symbols),
                    .a_row_stride = op.a_row_stride.evaluate(symbols),
                    .b_batch_stride = op.b_batch_stride.evaluate(symbols),
                    .b_row_stride = op.b_row_stride.evaluate(symbols),
                    .b_k_stride = op.b_k_stride.evaluate(symbols)};
  sizes.y_row_stride = std::max(sizes.n, op.joined_columns);
  if (sizes.m == 1) sizes.a_row_stride = sizes.a_batch_stride;
  if (sizes.b_batch_stride == 0 && sizes.a_batch_stride == sizes.m * sizes.a_row_stride)
    sizes.m = checked_mul(sizes.m, std::exchange(sizes.batch, 1));
  return sizes;
}

}  // namespace keel::operation
