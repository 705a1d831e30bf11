// The parameters of the kernels for ir/recurrent_layer.h. A launch does a range of rounds (base/recurrent_cell.h).
// recurrent_CELL also multiplies by the weights, and recurrent_gates_CELL follows a GEMM that has done so.
#pragma once

#include "base/recurrent_cell.h"

namespace keel::cuda {

constexpr int kMostRecurrentThreads = 512;
// A thread holds this many weights of each gate of one unit: a slice of their rows.
constexpr int kSliceDepth = 16;
// The shared memory begins with two barriers.
constexpr int kRecurrentBarrierBytes = 16;

struct RecurrentParams {
  CellRules rules;
  const float* projections = nullptr;
  const float* weights = nullptr;  // [directions, gates, padded, padded]
  const float* cell_weights = nullptr;
  const int64_t* lengths = nullptr;
  float* sequence = nullptr;
  // Each unit's state before and after the launch. The memory is an LSTM's, or a Gru's update gate between its rounds.
  const float* hidden = nullptr;  // null for zeros
  const float* memory = nullptr;  // likewise
  float* next_hidden = nullptr;
  float* next_memory = nullptr;  // may be null
  // What the weights multiply in the launch's first round, and in the round after its last.
  const float* factors = nullptr;  // [directions, batch, factor_pitch]; null for zeros
  float* next_factors = nullptr;   // [directions, batch, padded]
  const float* sums = nullptr;     // a GEMM's result: [directions, batch, the round's gates, padded]
  int64_t first_round = 0;
  int rounds = 0;
  int steps = 0, batch = 0, directions = 0, units = 0;
  int padded = 0;  // the units, rounded up to whole slices
  int factor_pitch = 0;
  // A team of neighbouring blocks shares the units of some rows. To do several rounds it must be one block or a
  // cluster.
  int team_blocks = 0, block_units = 0, block_rows = 0;

  // The shared memory holds two sets of factors[block_rows, factor_room], and partial sums[block_rows, slices,
  // sum_pitch, 4]. That pitch keeps neighbouring slices in different banks.
  [[nodiscard]] constexpr int slices() const { return padded / kSliceDepth; }
  [[nodiscard]] constexpr int factor_room() const {
    return (team_blocks * block_units + kSliceDepth - 1) / kSliceDepth * kSliceDepth;
  }
  [[nodiscard]] constexpr int sum_pitch() const { return block_units | 2; }
  [[nodiscard]] constexpr int shared_bytes() const {
    return kRecurrentBarrierBytes + (block_rows * ((8 * factor_room()) + (16 * slices() * sum_pitch())));
  }
};

}  // namespace keel::cuda
