// The weights are interleaved at load. A run quantises the input once, and then the threads share the panels of all the
// projections.
#include "backends/cpu/ops/packed_int8.h"

#include "backends/cpu/device/weight_pool.h"
#include "backends/cpu/kernels/blockwise_table.h"
#include "backends/cpu/ops/gemm.h"
#include "ir/packed_weights.h"
#include "os/mapped_file.h"
#include "os/memory.h"

namespace keel::cpu {
namespace {

struct Interleaved {
  std::shared_ptr<void> panels;
  int64_t column_bytes = 0;
  bool has_zero_points = false;
};

Interleaved interleaved(const Machine& machine, const BlockwiseRows<uint8_t>& weights) {
  const int64_t panel = machine.blockwise->panel_columns;
  const bool has_zero_points = weights.zero_points != nullptr;
  const int64_t column_bytes = weights.blocks * interleaved_block_bytes(weights.bits, weights.block, has_zero_points);
  const int64_t bytes = checked_mul(round_up(weights.rows, panel), column_bytes);
  const std::shared_ptr<void> panels = os::allocate(bytes);
  const Split split(machine, ceil_div(weights.rows, panel), static_cast<double>(panel * column_bytes));
  ThreadTeam team(split.threads());
  split.run(team, [&](int64_t first, int64_t end, int /*seat*/) {
    for (int64_t index = first; index < end; ++index) {
      const Interval columns = part_of(weights.rows, panel, index);
      machine.blockwise->interleave(weights.part(columns.first, columns.count),
                                    static_cast<std::byte*>(panels.get()) + (columns.first * column_bytes));
    }
    const auto* fields = reinterpret_cast<const char*>(weights.part(first * panel, 0).fields);
    const auto* last = reinterpret_cast<const char*>(weights.part(std::min(end * panel, weights.rows), 0).fields);
    if (bytes > kPackingBandBytes) os::evict_mapped({fields, last});
  });
  return {machine.weights->share(panels, bytes), column_bytes, has_zero_points};
}

// What does not depend on the number of rows.
struct Projections {
  PackedInt8 op;
  Int8Format format;
  std::vector<Interleaved> weights;
  std::vector<int64_t> ends;  // of each result's columns, with all of them side by side in whole panels
};

class Int8Launch {
 public:
  Int8Launch(const Machine& machine, const Projections& projections, int64_t rows)
      : kernels_(machine.blockwise),
        projections_(&projections),
        quantising_(machine, ceil_div(rows, kernels_->strip_rows),
                    static_cast<double>(std::min(rows, kernels_->strip_rows) * projections.format.depth) / 2) {
    const int64_t panel = kernels_->panel_columns;
    const int64_t columns = projections.ends.back();
    const int64_t parts = projections.op.is_gated ? 2 : 1;
    // Few rows are bound by reading the weights.
    threads_ = machine.threads_for(static_cast<double>((rows + 8) * parts * columns) *
                                   static_cast<double>(projections.format.depth) /
                                   static_cast<double>(kernels_->products_per_cycle));
    const int64_t panels = machine.level2_bytes / 4 / (parts * panel * projections.weights[0].column_bytes);
    grid_ = {.batch = 1,
             .rows = rows,
             .columns = columns,
             .block_rows = even_part(rows, 256, kernels_->strip_rows),
             .block_columns = even_part(columns, std::max<int64_t>(panels, 1) * panel, panel)};
    grid_.share(threads_, kernels_->strip_rows, panel);
  }

  [[nodiscard]] int64_t workspace_bytes() const { return checked_mul(grid_.rows, projections_->format.row_bytes()); }

  void operator()(const Call& call) const {
    const os::FloatModeScope mode(os::FloatMode::FlushSubnormals);
    const Int8Format& format = projections_->format;
    const int64_t row_bytes = format.row_bytes();
    quantising_.run(call.team, [&](int64_t first, int64_t end, int /*seat*/) {
      const int64_t row = first * kernels_->strip_rows;
      for_each_strip({row, std::min(end * kernels_->strip_rows, grid_.rows) - row}, [&](Interval strip) {
        kernels_->quantise(format, call.operand<float>(0) + (strip.first * format.depth), strip.count,
                           call.workspace + (strip.first * row_bytes));
      });
    });
    call.team.run(grid_.tasks(), threads_, [&](int64_t index, int /*seat*/) {
      const TaskGrid::Task task = grid_.task(index);
      for_each_strip(task.rows, [&](Interval strip) {
        multiply(call, call.workspace + (strip.first * row_bytes), strip, task.columns);
      });
    });
  }

 private:
  template <class Body>
  void for_each_strip(Interval rows, const Body& body) const {
    for (Interval strip{rows.first, 0}; strip.end() < rows.end();) {
      strip = {strip.end(), kernels_->next_strip_rows(rows.end() - strip.end())};
      body(strip);
    }
  }

  void multiply(const Call& call, const std::byte* input, Interval rows, Interval columns) const {
    const auto& [op, format, weights, ends] = *projections_;
    for (size_t index = 0; index < weights.size(); ++index) {
      const size_t result = op.is_gated ? 0 : index;
      const auto& [n, epilogue] = op.projections[index];
      const int64_t start = result == 0 ? 0 : ends[result - 1];
      const int64_t first = std::max<int64_t>(columns.first - start, 0);
      const int64_t end = std::min(columns.end() - start, n);
      if (first >= end) continue;
      const int64_t offset = (rows.first * n) + first;
      const auto operand = [&](PackedInt8::Operand which) {
        return call.operand<float>(PackedInt8::index_of(index, which));
      };
      kernels_->multiply(format, {.rows = rows.count,
                                  .columns = end - first,
                                  .input = input,
                                  .panels = static_cast<std::byte*>(weights[index].panels.get()) +
                                            (first * weights[index].column_bytes),
                                  .has_zero_points = weights[index].has_zero_points,
                                  .output = call.operand<float>(call.operands.size() - ends.size() + result) + offset,
                                  .output_stride = n,
                                  .finish = {.scale = epilogue.scale,
                                             .bias = advanced(operand(PackedInt8::kBias), first),
                                             .addend = advanced(operand(PackedInt8::kResidual), offset),
                                             .addend_stride = n,
                                             .activation = epilogue.activation},
                                  .is_gated = index != result});
    }
  }

  const BlockwiseTable* kernels_;
  const Projections* projections_;  // the kernel's, which outlives its launches
  Split quantising_;
  int threads_ = 1;
  TaskGrid grid_;
};

}  // namespace

std::unique_ptr<Kernel> make_kernel(const Machine& machine, const PackedInt8& op, PackedOperands packed) {
  const BlockwiseTable& kernels = *machine.blockwise;
  const int64_t blocks = ceil_div(op.k, op.block);
  Projections projections{op, {op.bits, op.block, kernels.chunk_of(op.bits, op.block), op.k, blocks, kLeastQuantised}};
  int64_t columns = 0;
  for (size_t index = 0; index < op.projections.size(); ++index) {
    const auto operand = [&](PackedInt8::Operand which) { return packed[PackedInt8::index_of(index, which)]; };
    const int64_t n = op.projections[index].n;
    columns += n;
    if (index == 0 || !op.is_gated)
      projections.ends.push_back((index == 0 ? 0 : projections.ends.back()) + round_up(n, kernels.panel_columns));
    // A plan that is only shown has no weights.
    if (operand(PackedInt8::kFields) == nullptr) continue;
    projections.weights.push_back(interleaved(
        machine, {static_cast<const uint8_t*>(operand(PackedInt8::kFields)),
                  static_cast<const float*>(operand(PackedInt8::kScales)),
                  static_cast<const uint8_t*>(operand(PackedInt8::kZeroPoints)), op.bits, op.block, blocks, n}));
  }
  return kernel_of([machine, projections, columns](SymbolValues symbols) {
    const PackedInt8& product = projections.op;
    const int64_t rows = product.m.evaluate(symbols);
    const Int8Launch launch(machine, projections, rows);
    return launch_of(formatted("int{} x int8 {} {}x{}x{}{}", product.bits, rows == 1 ? "gemv" : "gemm", rows, columns,
                               product.k, product.is_gated ? " gated" : ""),
                     launch.workspace_bytes(), launch);
  });
}

}  // namespace keel::cpu
