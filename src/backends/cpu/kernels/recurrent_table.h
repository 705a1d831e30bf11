// The gates of recurrent cells for one instruction set, under the rules of table.h.
#pragma once

#include <cstdint>

#include "base/recurrent_cell.h"

namespace keel::cpu {

// One row of the batch in one round; ir/recurrent_layer.h has the shapes.
struct CellRow {
  int64_t round = 0;
  int64_t units = 0;
  const float* projections = nullptr;
  const float* cell_weights = nullptr;  // may be null
  // For each gate, the product with the recurrent weights. A Gru keeps its update gate there between its two rounds.
  float* sums = nullptr;
  float* hidden = nullptr;
  float* memory = nullptr;  // an LSTM's, or what a Gru multiplies in its second round
};

// For each column of quantised weights.
struct CodedColumns {
  int64_t count = 0;
  const float* scales = nullptr;
  const int32_t* totals = nullptr;  // of its codes, less their zero point; padded to whole vectors
};

// An operand of an integer product, with the offset and the scale that it gives each column of the result.
struct CodedState {
  // These two have room for whole vectors.
  uint8_t* codes = nullptr;
  int32_t* offsets = nullptr;
  float* scales = nullptr;
};

struct RecurrentTable {
  void (*update)(const CellRules& rules, const CellRow& row);
  // As DynamicQuantizeLinear. A state that is not finite gives scales of NaN.
  void (*quantise)(const float* state, int64_t count, const CodedColumns& columns, const CodedState& result);
};

// Each may be called only if the build holds it and the processor has it.
const RecurrentTable& baseline_recurrent();
const RecurrentTable& avx2_recurrent();
const RecurrentTable& avx512_recurrent();

}  // namespace keel::cpu
