// One thread's part of a matrix product. A block of packed weights stays in the second-level cache while strips of
// rows pass over it, and the strips between them fetch the block that comes next.
#pragma once

#include <memory>
#include <span>

#include "backends/cpu/device/device.h"
#include "base/function_ref.h"

namespace keel::cpu {

// The sizes of a block of weights.
struct WeightBlocking {
  int64_t depth = 0;
  int64_t columns = 0;  // whole panels
};

WeightBlocking weight_blocking(const Machine& machine, int64_t columns, int64_t depth);

// Weights may lie in the model's file. Larger ones than this leave memory band by band as they are packed.
constexpr int64_t kPackingBandBytes = int64_t{8} << 20;

// `weights` holds `batch` matrices, one after another. Null gives null.
std::shared_ptr<float> pack_weights(const Machine& machine, const WeightView& weights, int64_t batch, int64_t columns,
                                    int64_t depth);

// The number of floats that KernelTable::pack writes.
inline int64_t packed_size(const Machine& machine, int64_t columns, int64_t depth) {
  return checked_mul(round_up(columns, machine.kernels->lanes), depth);
}

// The results of a batch of products, cut into blocks that are each one thread's task.
struct TaskGrid {
  struct Task {
    int64_t matrix;
    Interval rows, columns;
  };

  int64_t batch = 0, rows = 0, columns = 0;
  int64_t block_rows = 0, block_columns = 0;

  // Shrinks the blocks, which begin at the sizes that suit the caches, until the threads have even shares.
  void share(int threads, int64_t strip, int64_t panel);

  // A small model feels the divisions that are spared if one block holds a whole matrix.
  [[nodiscard]] bool is_one_block() const {
    return 0 < rows && rows <= block_rows && 0 < columns && columns <= block_columns;
  }
  [[nodiscard]] int64_t tasks() const {
    return is_one_block() ? batch : batch * ceil_div(rows, block_rows) * ceil_div(columns, block_columns);
  }
  [[nodiscard]] Task task(int64_t index) const;
};

struct BlockProduct {
  int64_t rows = 0, columns = 0, depth = 0;
  int64_t depth_block = 0;
  int64_t input_stride = 0;  // between most rows, if they are to be fetched ahead
  float* output = nullptr;
  int64_t output_stride = 0;
  Finish finish;
  bool are_weights_cached = false;
};

struct WeightBlock {
  Panels panels;
  int64_t first_depth = 0;
  int64_t floats_to_next = 0;  // from this block to the one worth fetching, or 0
};

// The weights for a stretch of the summed axis.
using WeightSource = FunctionRef<WeightBlock(Interval depth)>;
// Makes `strip.pieces` the input for `strip.rows` rows from `row` on and such a stretch. It lowers `strip.repeats` to
// the strips that follow at an even step, and sets that step. It may skip zeros by raising `strip.first_depth`.
using PieceSource = FunctionRef<void(int64_t row, Interval depth, Strip& strip)>;

void multiply_block(const KernelTable& kernels, const BlockProduct& product, WeightSource weights, PieceSource input);

// The PieceSource of a matrix that is dense along the summed axis.
class DenseRows {
 public:
  DenseRows(const float* matrix, int64_t row_stride) : matrix_(matrix), row_stride_(row_stride) {}

  void operator()(int64_t row, Interval depth, Strip& strip) const {
    piece_.length = depth.count;
    for (int64_t i = 0; i < strip.rows; ++i) piece_.rows[i] = matrix_ + ((row + i) * row_stride_) + depth.first;
    strip.pieces = {&piece_, 1};
    strip.input_step = strip.rows * row_stride_;
  }

 private:
  const float* matrix_;
  int64_t row_stride_;
  mutable Piece piece_;
};

}  // namespace keel::cpu
