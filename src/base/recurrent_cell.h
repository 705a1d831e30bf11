// The cells of recurrent layers, as the IR and the kernels of both devices know them. They are ONNX's, with its default
// activations and its order of gates.
#pragma once

#include <cstdint>
#include <limits>

namespace keel {

// A LinearGru applies its reset gate after the recurrent weights, as ONNX's linear_before_reset says.
enum class RecurrentCell : std::uint8_t { Rnn, Gru, LinearGru, Lstm };

struct CellRules {
  RecurrentCell cell = RecurrentCell::Rnn;
  bool couples_gates = false;                            // an LSTM's forget gate is 1 less its input gate
  bool is_reversed = false;                              // the first direction runs backwards; a second always does
  float limit = std::numeric_limits<float>::infinity();  // on the magnitude of each gate's argument

  [[nodiscard]] constexpr int64_t time_of(int64_t direction, int64_t step, int64_t steps) const {
    return direction == 1 || is_reversed ? steps - 1 - step : step;
  }
};

constexpr int gate_count(RecurrentCell cell) {
  if (cell == RecurrentCell::Rnn) return 1;
  return cell == RecurrentCell::Lstm ? 4 : 3;
}

// In a round, a vector is multiplied by the recurrent weights of some gates, and then each unit is updated. A time step
// is one round, except that a Gru multiplies its state again after it has reset it.
constexpr int rounds_per_step(RecurrentCell cell) { return cell == RecurrentCell::Gru ? 2 : 1; }

struct GateRange {
  int first = 0, count = 0;
};

constexpr GateRange gates_of_round(RecurrentCell cell, int64_t round) {
  if (cell != RecurrentCell::Gru) return {0, gate_count(cell)};
  return round % 2 == 0 ? GateRange{0, 2} : GateRange{2, 1};
}

}  // namespace keel
