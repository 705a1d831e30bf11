// A product with packed weights at any number of rows. Where no kernel reads them packed, they are expanded into the
// workspace for an ordinary product.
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

class ExpandedProduct {
 public:
  ExpandedProduct(KernelLoader& loader, const Projections& op)
      : op_(op),
        n_(op.projections[0].n),
        width_(slice_width()),
        expand_(loader.precompiled("expand", Tier::Fma, formatted("expand_{}_{}", type_tag(op.dtype), op.format.bits))),
        slice_(product_of(loader, width_)),
        rest_(n_ % width_ != 0 ? product_of(loader, n_ % width_) : nullptr) {}

  BoundWork operator()(SymbolValues symbols) const {
    index_sized(checked_mul(op_.rows.evaluate(symbols), n_), "elements");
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

 private:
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
  int64_t width_;  // of a slice
  FunctionSlot expand_;
  std::shared_ptr<Kernel> slice_, rest_;
};

}  // namespace

std::unique_ptr<Kernel> make_packed_product(KernelLoader& loader, const Projections& op) {
  const Machine& machine = loader.machine();
  const int64_t n = op.projections[0].n;
  return simple_kernel(
      [rows = op.rows, most_rows = most_gemv_rows(machine, op.dtype, op.format, n), few = Gemv(loader, op),
       many = has_int4_product(machine, op.dtype, op.format, n) ? int4_product(loader, op)
                                                                : ExpandedProduct(loader, op)](SymbolValues symbols) {
        return rows.evaluate(symbols) <= most_rows ? few(symbols) : many(symbols);
      });
}

}  // namespace keel::cuda
