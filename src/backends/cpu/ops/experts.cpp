// A run sorts the choices by expert and copies their rows into that order. A task is then a block of an ordinary
// product: a group of one expert's rows by a block of its columns. So each chosen expert is read once for all its rows.
#include "backends/cpu/ops/experts.h"

#include <algorithm>
#include <array>
#include <numeric>

#include "backends/cpu/ops/direct.h"
#include "backends/cpu/ops/packed_matmul.h"

namespace keel::cpu {
namespace {

constexpr int64_t kMostGroupRows = 240;

struct ExpertSizes {
  int64_t experts = 0, n = 0, k = 0;
  int64_t choices = 0;  // of each row
  int64_t rows = 0;     // once sorted: one for each choice of each row of the input
};

struct ExpertGroup {
  int64_t expert = 0;
  Interval rows;
};

// The two classes below compute a task from sorted rows. `call` has the operands of the whole product.

class FloatExperts {
 public:
  FloatExperts(const Machine& machine, const ExpertSizes& sizes, const float* panels, bool has_bias)
      : k_(sizes.k),
        direct_(machine, {.batch = sizes.experts,
                          .rows = ceil_div(sizes.rows, sizes.experts),
                          .columns = sizes.n,
                          .depth = sizes.k,
                          .input_row_stride = sizes.k,
                          .output_row_stride = sizes.n,
                          .bias_batch_stride = sizes.n,
                          .epilogue = {.has_bias = has_bias},
                          .packed = panels,
                          .packed_batch_stride = packed_size(machine, sizes.n, sizes.k)}) {}

  [[nodiscard]] int64_t row_floats() const { return k_; }
  [[nodiscard]] int64_t scratch_bytes(int64_t /*columns*/) const { return direct_.scratch_bytes(); }
  void place(const float* row, const ExpertGroup& group, int64_t index, float* sorted) const {
    std::copy_n(row, k_, sorted + ((group.rows.first + index) * k_));
  }

  void multiply(const Call& call, const ExpertGroup& group, Interval columns, float* x, float* y,
                std::byte* scratch) const {
    const std::array<void*, operation::kProduct + 1> operands{x, nullptr, call.operands[ExpertProduct::kBias], nullptr,
                                                              y};
    direct_.multiply({call.team, call.fault, operands, nullptr}, {group.expert, group.rows, columns}, scratch);
  }

 private:
  int64_t k_;
  Direct direct_;
};

class PackedExperts {
 public:
  PackedExperts(const Machine& machine, const PackedMatMul& op) : op_(op), parts_(machine, op) {}

  [[nodiscard]] int64_t row_floats() const { return std::max(op_.k, parts_.arranged_floats()); }
  [[nodiscard]] int64_t scratch_bytes(int64_t columns) const { return parts_.scratch_bytes(columns); }
  void place(const float* row, const ExpertGroup& group, int64_t index, float* sorted) const {
    float* first = sorted + (group.rows.first * row_floats());
    if (PackedParts::are_few(group.rows.count)) {
      parts_.arrange(row, first + (index * parts_.arranged_floats()));
    } else {
      std::copy_n(row, op_.k, first + (index * op_.k));
    }
  }

  void multiply(const Call& call, const ExpertGroup& group, Interval columns, float* x, float* y,
                std::byte* scratch) const {
    const int64_t column = group.expert * op_.n;
    const int64_t block = column * (op_.k / op_.block);
    const auto floats = [&](ExpertProduct::Operand which, int64_t offset) {
      return call.operands[which] != nullptr ? call.operand<float>(which) + offset : nullptr;
    };
    float* input = x + (group.rows.first * row_floats());
    const std::array<void*, PackedMatMul::kOutput + 1> operands{
        input,
        call.operand<uint8_t>(ExpertProduct::kWeights) + (column * op_.k * op_.bits / 8),
        floats(ExpertProduct::kBias, column),
        nullptr,
        floats(ExpertProduct::kScales, block),
        floats(ExpertProduct::kZeroPoints, block),
        y + (group.rows.first * op_.n)};
    const Call own{call.team, call.fault, operands, nullptr};
    if (PackedParts::are_few(group.rows.count)) {
      parts_.multiply_few(own, input, group.rows.count, columns);
    } else {
      parts_.multiply_many(own, {0, group.rows.count}, columns, scratch);
    }
  }

 private:
  PackedMatMul op_;
  PackedParts parts_;
};

// Fills `order` with the choices' numbers, sorted by expert, and returns the part of `groups` that it filled.
std::span<const ExpertGroup> sort_by_expert(std::span<const int64_t> chosen, std::span<int64_t> starts, int64_t* order,
                                            ExpertGroup* groups) {
  std::ranges::fill(starts, 0);
  for (const int64_t expert : chosen) ++starts[expert];
  size_t count = 0;
  for (int64_t expert = 0, start = 0; expert < std::ssize(starts); ++expert) {
    const int64_t rows = std::exchange(starts[expert], start);
    const int64_t part = even_part(rows, kMostGroupRows, kStripRows);
    for (int64_t row = 0; row < rows; row += part)
      groups[count++] = {expert, {start + row, std::min(part, rows - row)}};
    start += rows;
  }
  for (int64_t choice = 0; choice < std::ssize(chosen); ++choice) order[starts[chosen[choice]]++] = choice;
  return {groups, count};
}

template <class Experts>
std::unique_ptr<Launch> launch_experts(const Machine& machine, const ExpertSizes& sizes, const Experts& experts,
                                       std::string_view method) {
  const int64_t n = sizes.n;
  const int64_t most_experts = std::min(sizes.experts, sizes.rows);
  // Few rows are bound by reading the weights.
  const int threads =
      machine.threads_for(static_cast<double>(sizes.rows + (4 * most_experts)) * static_cast<double>(n * sizes.k) /
                          static_cast<double>(2 * machine.kernels->lanes));
  const int64_t unit = std::lcm(machine.kernels->panel_columns, kRowVectors * machine.kernels->lanes);
  TaskGrid grid{most_experts, 1, n, 1, round_up(weight_blocking(machine, n, sizes.k).columns, unit)};
  grid.share(threads, 1, unit);
  const int64_t across = ceil_div(n, grid.block_columns);

  ScratchLayout layout;
  const int64_t starts_at = layout.add<int64_t>(sizes.experts);
  const int64_t order_at = layout.add<int64_t>(sizes.rows);
  const int64_t groups_at = layout.add<ExpertGroup>(most_experts + (sizes.rows / kMostGroupRows));
  const int64_t x_at = layout.add<float>(checked_mul(sizes.rows, experts.row_floats()));
  const int64_t y_at = layout.add<float>(checked_mul(sizes.rows, n));
  const int64_t seat_bytes = experts.scratch_bytes(grid.block_columns);
  const int64_t seats_at = layout.add<std::byte>(threads * seat_bytes);

  const auto run = [=](const Call& call) {
    const os::FloatModeScope mode(os::FloatMode::FlushSubnormals);
    auto* order = call.scratch<int64_t>(order_at);
    auto* x = call.scratch<float>(x_at);
    auto* y = call.scratch<float>(y_at);
    const auto groups = sort_by_expert(std::span(call.operand<int64_t>(ExpertProduct::kChosen), sizes.rows),
                                       std::span(call.scratch<int64_t>(starts_at), sizes.experts), order,
                                       call.scratch<ExpertGroup>(groups_at));
    const int copiers = std::min(threads, machine.threads_for(static_cast<double>(sizes.rows * sizes.k)));
    call.team.run(std::ssize(groups), copiers, [&](int64_t index, int /*seat*/) {
      const ExpertGroup& group = groups[index];
      for (int64_t row = 0; row < group.rows.count; ++row) {
        const int64_t source = order[group.rows.first + row] / sizes.choices;
        experts.place(call.operand<float>(ExpertProduct::kInput) + (source * sizes.k), group, row, x);
      }
    });
    call.team.run(std::ssize(groups) * across, threads, [&](int64_t task, int seat) {
      const ExpertGroup& group = groups[task / across];
      const Interval columns = part_of(n, grid.block_columns, task % across);
      experts.multiply(call, group, columns, x, y, call.scratch<std::byte>(seats_at + (seat * seat_bytes)));
      for (int64_t row = group.rows.first; row < group.rows.end(); ++row) {
        std::copy_n(y + (row * n) + columns.first, columns.count,
                    call.operand<float>(ExpertProduct::kResult) + (order[row] * n) + columns.first);
      }
    });
  };
  return launch_of(formatted("{} experts {}x{}x{}", method, sizes.rows, n, sizes.k), layout.bytes(), run);
}

}  // namespace

std::unique_ptr<Kernel> make_experts_kernel(const Machine& machine, const ExpertProduct& form,
                                            const operation::Composite& op, PackedOperands packed) {
  const int64_t bits = form.bits;
  const bool is_float4 = form.is_float4;
  const Shape weights = op.operands[ExpertProduct::kWeights].shape;
  const Shape chosen = op.operands[ExpertProduct::kChosen].shape;
  const bool has_bias = static_cast<bool>(op.operands[ExpertProduct::kBias]);
  const int64_t experts = weights[0].value();
  const int64_t n = weights[1].value();
  const int64_t block = bits != 0 ? weights[3].value() * 8 / bits : 1;
  const int64_t k = weights[2].value() * block;
  const std::shared_ptr<float> panels =
      pack_weights(machine, {static_cast<const float*>(packed[ExpertProduct::kWeights]), k, 1}, experts, n, k);
  return kernel_of([=](SymbolValues symbols) {
    const ExpertSizes sizes{experts, n, k, chosen[1].evaluate(symbols), product(chosen).evaluate(symbols)};
    if (bits == 0) return launch_experts(machine, sizes, FloatExperts(machine, sizes, panels.get(), has_bias), "float");
    const PackedMatMul each{
        .n = n, .k = k, .bits = bits, .block = block, .epilogue = {.has_bias = has_bias}, .is_float4 = is_float4};
    return launch_experts(machine, sizes, PackedExperts(machine, each), is_float4 ? "fp4" : formatted("int{}", bits));
  });
}

}  // namespace keel::cpu
