// Directions and rows of the batch never meet, so a thread usually takes some of them through the whole sequence. Where
// that leaves threads idle, or has each read more weights than its cache holds, they share the columns of every round.
#include "backends/cpu/ops/recurrent.h"

#include <algorithm>
#include <array>
#include <numeric>

#include "backends/cpu/kernels/recurrent_table.h"
#include "backends/cpu/ops/gemm.h"
#include "backends/cpu/ops/recurrent_int8.h"
#include "base/cancel.h"
#include "ir/recurrent_layer.h"

namespace keel::cpu {
namespace {

// For each direction, the packed weights of each round of a step.
using RoundPanels = std::array<std::array<std::shared_ptr<float>, 2>, 2>;

class RecurrentRun {
 public:
  // `sizes` are those of the sequence. Quantised weights are `coded` for each direction, and have no panels.
  RecurrentRun(const Machine& machine, const CellRules& rules, RoundPanels panels, const std::vector<int64_t>& sizes,
               std::span<const std::shared_ptr<const CodedRecurrence>> coded, SymbolValues symbols)
      : machine_(machine),
        rules_(rules),
        panels_(std::move(panels)),
        steps_(sizes[0]),
        batch_(sizes[1]),
        directions_(sizes[2]),
        units_(sizes[3]),
        width_(units_ * gate_count(rules.cell)),
        block_(weight_blocking(machine, width_, units_)) {
    sums_at_ = layout_.add<float>(checked_mul(directions_ * batch_, width_));
    reset_at_ = layout_.add<float>(rules.cell == RecurrentCell::Gru ? directions_ * batch_ * units_ : 0);
    coded.empty() ? plan_threads() : plan_coded_threads();
    for (const auto& direction : coded) {
      coded_.push_back(direction->bind(symbols, meets_each_round_ ? threads_ : 1));
      coded_at_.push_back(layout_.add<std::byte>(coded_.back().workspace_bytes));
    }
  }

  [[nodiscard]] int64_t workspace_bytes() const { return layout_.bytes(); }
  [[nodiscard]] std::string name() const {
    return formatted("recurrent {}{}x{}x{}x{} by {}", coded_.empty() ? "" : "int8 ", steps_ * directions_, batch_,
                     width_, units_, meets_each_round_ ? "columns" : "rows");
  }

  void operator()(const Call& call) const {
    const os::FloatModeScope mode(os::FloatMode::FlushSubnormals);
    start_state(call, Layer::kFirstHidden, Layer::kLastHidden);
    if (rules_.cell == RecurrentCell::Lstm) start_state(call, Layer::kFirstMemory, Layer::kLastMemory);
    const int64_t rounds = steps_ * rounds_per_step(rules_.cell);
    for (int64_t first = 0; first < rounds; first += rounds_together_) {
      if (first > 0) check_cancelled();
      const Interval some{first, std::min(rounds_together_, rounds - first)};
      meets_each_round_ ? share_columns(call, some) : share_rows(call, some);
    }
  }

 private:
  using Layer = RecurrentLayer;

  static constexpr double kGateCycles = 20;       // for a vector of one gate
  static constexpr double kMeetingCycles = 3000;  // for threads to start a round, pass on its sums and end it

  // Of one thread's product in a step, if it goes through that many weights in each.
  [[nodiscard]] double product_cycles(int64_t rows, int64_t weights) const {
    const auto bytes = static_cast<double>(weights * int64_t{sizeof(float)});
    const double missed = std::max(bytes - (0.75 * static_cast<double>(machine_.level2_bytes)), 0.0);
    return std::max(static_cast<double>(rows * weights) / static_cast<double>(2 * machine_.kernels->lanes),
                    bytes / 32) +
           (missed / 32);
  }

  [[nodiscard]] double gate_cycles(int64_t rows) const {
    return kGateCycles * static_cast<double>(rows * ceil_div(width_, machine_.kernels->lanes));
  }

  void plan_threads() {
    const int64_t weights = width_ * units_;
    const auto both = static_cast<double>(directions_);
    threads_ = machine_.threads_for(static_cast<double>(steps_) * both *
                                    (product_cycles(batch_, weights) + gate_cycles(batch_)));
    const int64_t parts = threads_ / std::gcd<int64_t>(threads_, directions_);
    group_rows_ = ceil_div(batch_, parts);
    const int64_t turns = ceil_div(directions_ * ceil_div(batch_, group_rows_), threads_);
    const double by_rows =
        static_cast<double>(turns) * (product_cycles(group_rows_, weights) + gate_cycles(group_rows_));

    const int64_t sharers = std::min(parts, ceil_div(width_, row_columns()));
    gate_threads_ = machine_.threads_for(4 * both * gate_cycles(batch_));
    const double by_columns = product_cycles(batch_, weights * ceil_div(directions_ * sharers, threads_) / sharers) +
                              (both * gate_cycles(batch_) / gate_threads_) +
                              (kMeetingCycles * rounds_per_step(rules_.cell));
    // Threads that meet in every round all wait whenever one of them is interrupted, so the gain must be clear.
    meets_each_round_ = sharers > 1 && by_columns < 0.85 * by_rows;
    column_parts_ = sharers;
    allow_cancelling(by_rows);
  }

  // The rows of a direction share the scale of their state, so they stay together. Each product shares its own work.
  void plan_coded_threads() {
    const double product = static_cast<double>(std::max<int64_t>(batch_, 2) * width_ * units_) /
                           static_cast<double>(machine_.integers->products_per_cycle);
    threads_ = machine_.threads_for(static_cast<double>(steps_ * directions_) * (product + gate_cycles(batch_)));
    gate_threads_ = machine_.threads_for(4 * static_cast<double>(directions_) * gate_cycles(batch_));
    group_rows_ = batch_;
    meets_each_round_ = machine_.threads_for(product + gate_cycles(batch_)) > directions_;
    allow_cancelling(product + gate_cycles(batch_));
  }

  void allow_cancelling(double round_cycles) {
    constexpr double kMostCyclesTogether = 1e8;
    rounds_together_ = std::max<int64_t>(static_cast<int64_t>(kMostCyclesTogether / round_cycles), 1);
  }

  // What the kernel for a single row takes at once.
  [[nodiscard]] int64_t row_columns() const { return kRowVectors * machine_.kernels->lanes; }
  [[nodiscard]] int64_t columns_of(int64_t round) const { return gates_of_round(rules_.cell, round).count * units_; }
  [[nodiscard]] float* memory(const Call& call) const {
    return rules_.cell == RecurrentCell::Lstm ? call.operand<float>(Layer::kLastMemory)
                                              : call.scratch<float>(reset_at_);
  }

  // The results hold the state throughout.
  void start_state(const Call& call, Layer::Operand first, Layer::Operand last) const {
    const int64_t count = directions_ * batch_ * units_;
    if (const auto* given = call.operand<float>(first)) {
      std::copy_n(given, count, call.operand<float>(last));
    } else {
      std::fill_n(call.operand<float>(last), count, 0.0F);
    }
  }

  void share_rows(const Call& call, Interval rounds) const {
    const int64_t groups = ceil_div(batch_, group_rows_);
    call.team.run(directions_ * groups, threads_, [&](int64_t task, int /*seat*/) {
      const Interval rows = part_of(batch_, group_rows_, task % groups);
      for (int64_t round = rounds.first; round < rounds.end(); ++round) {
        multiply(call, round, task / groups, rows, {0, columns_of(round)});
        for (int64_t row = rows.first; row < rows.end(); ++row) update(call, round, task / groups, row);
      }
    });
  }

  void share_columns(const Call& call, Interval rounds) const {
    for (int64_t round = rounds.first; round < rounds.end(); ++round) {
      const int64_t size = round_up(ceil_div(columns_of(round), column_parts_), row_columns());
      const int64_t parts = ceil_div(columns_of(round), size);
      call.team.run(directions_ * parts, coded_.empty() ? threads_ : 1, [&](int64_t task, int /*seat*/) {
        multiply(call, round, task / parts, {0, batch_}, part_of(columns_of(round), size, task % parts));
      });
      call.team.run(directions_ * batch_, gate_threads_,
                    [&](int64_t task, int /*seat*/) { update(call, round, task / batch_, task % batch_); });
    }
  }

  [[nodiscard]] int64_t time_of(int64_t round, int64_t direction) const {
    return rules_.time_of(direction, round / rounds_per_step(rules_.cell), steps_);
  }

  static bool is_any_live(const Call& call, Interval rows, int64_t time) {
    const auto* lengths = call.operand<int64_t>(Layer::kLengths);
    return lengths == nullptr ||
           std::any_of(lengths + rows.first, lengths + rows.end(), [&](int64_t length) { return time < length; });
  }

  // Every other step goes through the blocks backwards, and so begins with those that are still in the caches.
  void multiply(const Call& call, int64_t round, int64_t direction, Interval rows, Interval columns) const {
    if (!is_any_live(call, rows, time_of(round, direction))) return;
    const int64_t phase = round % rounds_per_step(rules_.cell);
    const int64_t first_row = (direction * batch_) + rows.first;
    const float* input = (phase == 0 ? call.operand<float>(Layer::kLastHidden) : memory(call)) + (first_row * units_);
    float* sums =
        call.scratch<float>(sums_at_) + (first_row * width_) + (gates_of_round(rules_.cell, round).first * units_);
    if (!coded_.empty())
      return coded_[direction].multiply(call, input, sums, call.scratch<std::byte>(coded_at_[direction]));
    const float* panels = panels_.at(direction).at(phase).get();
    const int64_t size = rows.count == 1 ? row_columns() : block_.columns;
    const int64_t blocks = ceil_div(columns.count, size);
    const bool is_backwards = round / rounds_per_step(rules_.cell) % 2 == 1;
    for (int64_t index = 0; index < blocks; ++index) {
      const Interval block = part_of(columns.count, size, is_backwards ? blocks - 1 - index : index);
      const int64_t column = columns.first + block.first;
      const int64_t to_next = index + 1 < blocks ? size * units_ : 0;
      const auto weights = [&](Interval depth) {
        return WeightBlock{{panels + (column * units_), units_}, depth.first, is_backwards ? -to_next : to_next};
      };
      multiply_block(*machine_.kernels,
                     {.rows = rows.count,
                      .columns = block.count,
                      .depth = units_,
                      .depth_block = block_.depth,
                      .output = sums + column,
                      .output_stride = width_},
                     weights, DenseRows(input, units_));
    }
  }

  void update(const Call& call, int64_t round, int64_t direction, int64_t row) const {
    const int64_t time = time_of(round, direction);
    const int64_t place = (((time * batch_) + row) * directions_) + direction;
    float* output = call.operand<float>(Layer::kSequence) + (place * units_);
    if (!is_any_live(call, {row, 1}, time)) {
      std::fill_n(output, units_, 0.0F);
      return;
    }
    const int64_t state = (direction * batch_) + row;
    const bool is_lstm = rules_.cell == RecurrentCell::Lstm;
    const CellRow cells{
        .round = round,
        .units = units_,
        .projections = call.operand<float>(Layer::kProjections) + (place * width_),
        .cell_weights = advanced(call.operand<float>(Layer::kCellWeights), direction * (is_lstm ? 3 : 1) * units_),
        .sums = call.scratch<float>(sums_at_) + (state * width_),
        .hidden = call.operand<float>(Layer::kLastHidden) + (state * units_),
        .memory = is_lstm || rules_.cell == RecurrentCell::Gru ? memory(call) + (state * units_) : nullptr};
    machine_.recurrent->update(rules_, cells);
    if ((round + 1) % rounds_per_step(rules_.cell) == 0) std::copy_n(cells.hidden, units_, output);
  }

  Machine machine_;
  CellRules rules_;
  RoundPanels panels_;
  int64_t steps_, batch_, directions_, units_;
  int64_t width_;  // of all the gates
  WeightBlocking block_;
  ScratchLayout layout_;
  int64_t sums_at_ = 0, reset_at_ = 0;
  std::vector<CodedProduct> coded_;
  std::vector<int64_t> coded_at_;
  bool meets_each_round_ = false;
  int threads_ = 1, gate_threads_ = 1;
  int64_t group_rows_ = 1;
  int64_t column_parts_ = 1;  // of one direction
  int64_t rounds_together_ = 1;
};

}  // namespace

std::unique_ptr<Kernel> make_recurrent_kernel(const Machine& machine, const CellRules& rules,
                                              const operation::Composite& op, PackedOperands packed) {
  const Shape sequence = op.results[0].shape;
  const int64_t units = sequence[3].value();
  const auto* weights = static_cast<const float*>(packed[RecurrentLayer::kWeights]);
  RoundPanels panels;
  std::vector<std::shared_ptr<const CodedRecurrence>> coded;
  for (int64_t direction = 0; weights != nullptr && direction < sequence[2].value(); ++direction) {
    if (op.operands[RecurrentLayer::kScales]) {
      coded.push_back(std::make_shared<CodedRecurrence>(machine, op, packed, direction));
      continue;
    }
    for (int round = 0; round < rounds_per_step(rules.cell); ++round) {
      const GateRange gates = gates_of_round(rules.cell, round);
      const float* first = weights + (((direction * gate_count(rules.cell)) + gates.first) * units * units);
      panels.at(direction).at(round) = pack_weights(machine, {first, units, 1}, 1, gates.count * units, units);
    }
  }
  return kernel_of([=](SymbolValues symbols) {
    const RecurrentRun run(machine, rules, panels, keel::evaluate(sequence, symbols), coded, symbols);
    return launch_of(run.name(), run.workspace_bytes(), run);
  });
}

}  // namespace keel::cpu
