// A product with packed weights at any number of rows: the choice among the kernels that read them packed, and the
// tactic that expands them into the workspace for an ordinary GEMM.
#include <algorithm>
#include <array>

#include "backends/cuda/ops/gemv.h"
#include "backends/cuda/ops/makers.h"
#include "base/checked.h"

namespace keel::cuda {
namespace {

// Larger weights are expanded a slice at a time.
constexpr int64_t kMostExpandedBytes = int64_t{128} << 20;
constexpr int64_t kWidestTile = 256;

// How many weights fall to a multiprocessor.
double share_of_weights(const Machine& machine, const Projections& op) {
  return static_cast<double>(op.projections[0].n * op.k) / machine.gpu.multiprocessors;
}

PackedTactics grouped_gemv(KernelLoader& loader, const Projections& op) {
  const Machine& machine = loader.machine();
  const double on_tensor_cores = op.format.bits == 8 ? 2.8e-5 : 2e-5;
  const double group_cost =
      share_of_weights(machine, op) * (gemv_tier(machine, op.dtype) == Tier::Fma ? 6.7e-5 : on_tensor_cores);
  // Long rows of x come in chunks, for each of which a block stalls.
  const double start = 4.2 + (op.k > 4096 ? 1.5e-3 * static_cast<double>(op.k) : 0);
  return [=, rows = op.rows, group_rows = gemv_group_rows(machine, op.dtype), launch = Gemv(loader, op)](
             SymbolValues symbols, std::vector<PackedTactic>& tactics) {
    const int64_t groups = ceil_div(rows.evaluate(symbols), group_rows);
    if (groups <= kMostGemvGroups)
      tactics.push_back({start + (static_cast<double>(groups) * group_cost), launch(symbols)});
  };
}

class ExpandedProduct {
 public:
  ExpandedProduct(KernelLoader& loader, const Projections& op)
      : op_(op),
        n_(op.projections[0].n),
        share_(share_of_weights(loader.machine(), op)),
        row_cost_(row_cost(loader.machine())),
        width_(slice_width()),
        expand_(loader.precompiled("expand", Tier::Fma, formatted("expand_{}_{}", type_tag(op.dtype), op.format.bits))),
        slice_(product_of(loader, width_)),
        rest_(n_ % width_ != 0 ? product_of(loader, n_ % width_) : nullptr) {}

  void operator()(SymbolValues symbols, std::vector<PackedTactic>& tactics) const {
    const double per_weight = (7.2e-5 * static_cast<double>(size_of(op_.dtype))) +
                              (row_cost_ * static_cast<double>(op_.rows.evaluate(symbols)));
    tactics.push_back({9.5 + (share_ * per_weight), work_of(symbols)});
  }

 private:
  [[nodiscard]] BoundWork work_of(SymbolValues symbols) const {
    const std::shared_ptr<Launch> slice = slice_->bind(symbols);
    const std::shared_ptr<Launch> rest = rest_ ? rest_->bind(symbols) : nullptr;
    const int64_t expanded_bytes =
        round_up(index_sized(width_ * pitch(), "expanded weights") * size_of(op_.dtype), kWidestTile);
    return {.name = "expand+" + slice->name(),
            .workspace_bytes = expanded_bytes + std::max(slice->workspace_bytes(), rest ? rest->workspace_bytes() : 0),
            .run = [=, this](CudaStream& stream, Addresses operands, void* workspace) {
              for (int64_t first = 0; first < n_; first += width_) {
                const int64_t columns = std::min(width_, n_ - first);
                expand(stream, weights_at(operands, 0), first, columns, workspace);
                const std::array<void*, operation::kProduct + 1> own{
                    operands[Projections::kInput], workspace,
                    moved(operands[Projections::index_of(0, Projections::kBias)], first * size_of(DType::F32)),
                    operands[Projections::index_of(0, Projections::kResidual)],
                    moved(operands.back(), first * size_of(op_.dtype))};
                (columns == width_ ? slice : rest)->run(stream, own, moved(workspace, expanded_bytes));
              }
            }};
  }

  // Of one weight on one multiprocessor, in microseconds. Half types come here only on Hopper.
  [[nodiscard]] double row_cost(const Machine& machine) const {
    if (is_half(op_.dtype)) return 3.2e-7;
    if (machine.tier < Tier::Mma) return 1e-5;
    return machine.precision == Precision::Tf32 ? 1.2e-6 : 4.7e-6;
  }

  static void* moved(void* address, int64_t bytes) {
    return address != nullptr ? static_cast<char*>(address) + bytes : nullptr;
  }

  [[nodiscard]] int64_t pitch() const { return round_up(op_.k, gemv::kExpandRun); }

  // Only rows that stay aligned can be written in parts, and only without a residual.
  [[nodiscard]] int64_t slice_width() const {
    const int64_t slices = ceil_div(n_ * pitch() * size_of(op_.dtype), kMostExpandedBytes);
    if (op_.projections[0].epilogue.has_residual || n_ * size_of(op_.dtype) % gemv::kVectorBytes != 0 ||
        pitch() != op_.k)
      return n_;
    return std::min(round_up(ceil_div(n_, slices), kWidestTile), n_);
  }

  // A slice is a pointwise convolution, which can write some of the channels of its result.
  [[nodiscard]] std::shared_ptr<Kernel> product_of(KernelLoader& loader, int64_t columns) const {
    const operation::Epilogue& epilogue = op_.projections[0].epilogue;
    if (columns == n_) {
      return make_kernel(loader, operation::MatMul{.dtype = op_.dtype,
                                                   .batch = 1,
                                                   .m = op_.rows,
                                                   .n = n_,
                                                   .k = op_.k,
                                                   .a_row_stride = op_.k,
                                                   .b_row_stride = pitch(),
                                                   .b_k_stride = 1,
                                                   .epilogue = epilogue});
    }
    return make_kernel(loader,
                       operation::Conv{.dtype = op_.dtype,
                                       .batch = 1,
                                       .in_channels = op_.k,
                                       .out_channels = columns,
                                       .window = {{{.input = 1, .output = 1}, {.input = op_.rows, .output = op_.rows}}},
                                       .epilogue = epilogue,
                                       .joined_channels = n_});
  }

  void expand(CudaStream& stream, const gemv::Weights& weights, int64_t first, int64_t count, void* y) const {
    const int64_t runs = pitch() / gemv::kExpandRun;
    const gemv::ExpandParams params{.weights = weights,
                                    .storage = storage_of(op_),
                                    .y = y,
                                    .first_row = static_cast<int>(first),
                                    .runs = static_cast<int>(count * runs),
                                    .runs_per_row = product::make_divisor(runs),
                                    .runs_per_block = product::make_divisor(op_.format.block / gemv::kExpandRun)};
    const int64_t blocks = ceil_div(params.runs, int64_t{gemv::kExpandThreads} * gemv::kExpandTurns);
    stream.launch(*expand_, {.blocks = {blocks}, .threads = {gemv::kExpandThreads}}, params);
  }

  Projections op_;
  int64_t n_;
  double share_, row_cost_;
  int64_t width_;  // of a slice
  FunctionSlot expand_;
  std::shared_ptr<Kernel> slice_, rest_;
};

}  // namespace

std::unique_ptr<Kernel> make_packed_product(KernelLoader& loader, const Projections& op) {
  const Machine& machine = loader.machine();
  const int64_t n = op.projections[0].n;
  std::vector<PackedTactics> families{grouped_gemv(loader, op), unpacking_product(loader, op)};
  const bool has_wgmma = has_wgmma_unpacking(machine, op.dtype, op.format, n);
  if (has_wgmma) families.push_back(wgmma_unpacking(loader, op));
  // Only these have dense kernels that are quicker by enough to pay for expanding.
  if (op.dtype == DType::F32 || (machine.tier == Tier::Hopper && !(has_wgmma && op.format.bits == 4)))
    families.emplace_back(ExpandedProduct(loader, op));
  return tunable_kernel([=, dim = op.rows, group_rows = gemv_group_rows(machine, op.dtype)](SymbolValues symbols) {
    const int64_t rows = dim.evaluate(symbols);
    index_sized(checked_mul(rows, n), "elements");
    std::vector<PackedTactic> tactics;
    // Nothing beats a GEMV that reads the weights once.
    for (const PackedTactics& add : std::span(families).first(rows <= group_rows ? 1 : families.size()))
      add(symbols, tactics);
    std::ranges::stable_sort(tactics, {}, &PackedTactic::microseconds);
    std::vector<BoundWork> ranked;
    ranked.reserve(tactics.size());
    for (PackedTactic& tactic : tactics) ranked.push_back(std::move(tactic.work));
    return ranked;
  });
}

}  // namespace keel::cuda
