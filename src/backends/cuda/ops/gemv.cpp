// Launches the kernels of kernels/gemv/gemv.cuh.
#include "backends/cuda/ops/gemv.h"

#include <algorithm>
#include <bit>
#include <utility>

#include "base/checked.h"

namespace keel::cuda {
namespace {

// Each group of rows unpacks the weights again, and this many take as long as a GEMM kernel, unless the matrix is
// small.
constexpr int64_t kGroupsBesideGemm = 3;
constexpr int64_t kFewWeights = int64_t{1} << 22;
// What the driver and the kernel's own arrays take of a block's shared memory.
constexpr int64_t kReservedSharedBytes = 1536;
// More would leave too little of the L1 cache, which holds the loads that are under way.
constexpr int64_t kSmallBlockBytes = int64_t{46} << 10;
constexpr int64_t kLoneBlockBytes = int64_t{156} << 10;
// What a multiprocessor reads with the lone kernel. With less its late start costs too much, and with more the start
// does not matter. Short rows leave its segments partly empty.
constexpr int64_t kLeastLoneBytes = int64_t{80} << 10;
constexpr int64_t kMostLoneBytes = int64_t{2} << 20;
constexpr int64_t kShortestLoneRow = 1024;
// What memory can deliver to a multiprocessor while that normalises the rows of x.
constexpr int64_t kPrefetchedBytes = int64_t{64} << 10;

// All of a piece's weights share a scale.
int64_t piece_of(const Projections& op, Tier tier) {
  if (op.format.bits == 0) return gemv::kVectorBytes / size_of(op.dtype);
  return tier != Tier::Fma && op.format.bits == 4 && op.format.block % 32 == 0 ? 32 : 16;
}

}  // namespace

Tier gemv_tier(const Machine& machine, DType dtype) {
  if (dtype == DType::F32 || (dtype == DType::BF16 && machine.tier < Tier::Mma)) return Tier::Fma;
  return std::min(machine.tier, Tier::Mma);
}

int64_t gemv_group_rows(const Machine& machine, DType dtype) {
  return gemv_tier(machine, dtype) == Tier::Fma ? gemv::kFmaRows : gemv::kMmaRows;
}

int64_t most_gemv_rows(const Machine& machine, DType dtype, const WeightFormat& format, int64_t n) {
  if (format.bits == 0) return gemv_group_rows(machine, dtype);
  const bool has_quick_gemm =
      has_wgmma_unpacking(machine, dtype, format, n) ||
      (gemv_tier(machine, dtype) != Tier::Fma && n * format.blocks * format.block > kFewWeights);
  return gemv_group_rows(machine, dtype) * (has_quick_gemm ? kGroupsBesideGemm : kMostGemvGroups);
}

gemv::Storage storage_of(const Projections& op) {
  const auto& [bits, block, blocks, has_zero_points, zero_bits] = op.format;
  if (bits == 0) return {.row_bytes = static_cast<int>(op.k * size_of(op.dtype))};
  const int64_t zero_row_bytes = zero_bits == 0 ? blocks * size_of(op.dtype) : ceil_div(blocks * zero_bits, 8);
  return {.row_bytes = static_cast<int>(blocks * block * bits / 8),
          .blocks = static_cast<int>(blocks),
          .zero_row_bytes = has_zero_points ? static_cast<int>(zero_row_bytes) : 0,
          .zero_bits = static_cast<int>(zero_bits)};
}

gemv::Weights weights_at(Addresses operands, size_t projection) {
  const Addresses own = operands.subspan(Projections::index_of(projection, Projections::kWeights));
  return {static_cast<const char*>(own[Projections::kWeights]), own[Projections::kScales],
          static_cast<const char*>(own[Projections::kZeroPoints])};
}

void set_epilogues(std::span<gemv::Matrix> matrices, const Projections& op) {
  for (size_t i = 0; i < op.projections.size(); ++i) {
    const auto& [n, epilogue] = op.projections[i];
    matrices[i] = {.n = static_cast<int>(n), .scale = epilogue.scale, .activation = epilogue.activation};
  }
}

void set_addresses(std::span<gemv::Matrix> matrices, const Projections& op, Addresses operands) {
  const Addresses results = operands.last(op.gated ? 1 : op.projections.size());
  for (size_t i = 0; i < op.projections.size(); ++i) {
    matrices[i].weights = weights_at(operands, i);
    matrices[i].bias = static_cast<const float*>(operands[Projections::index_of(i, Projections::kBias)]);
    matrices[i].residual = operands[Projections::index_of(i, Projections::kResidual)];
    matrices[i].y = results[op.gated ? 0 : i];
  }
}

Gemv::Gemv(KernelLoader& loader, Projections op) : op_(std::move(op)), gpu_(loader.machine().gpu) {
  const Tier tier = gemv_tier(loader.machine(), op_.dtype);
  piece_ = piece_of(op_, tier);
  const bool has_plain_variant = op_.format.bits == 0 || (tier != Tier::Fma && piece_ * op_.format.bits == 128);
  const bool reads_zero_points = op_.format.has_zero_points || !has_plain_variant;
  variant_ = {size_of(op_.dtype), piece_ * 4 * gemv::segment_steps(reads_zero_points),
              gemv_group_rows(loader.machine(), op_.dtype)};
  function_ = loader.precompiled(
      "gemv", tier, formatted("gemv_{}_{}_{}_{:d}", type_tag(op_.dtype), op_.format.bits, piece_, reads_zero_points));
  loader.prefer_shared_bytes(function_,
                             (gpu_.shared_bytes_per_multiprocessor / 2) + kSmallBlockBytes + kReservedSharedBytes);
  int64_t bytes = 0;
  for (const Projections::Projection& projection : op_.projections) bytes += projection.n * storage_of(op_).row_bytes;
  bytes /= gpu_.multiprocessors;
  if (op_.format.bits == 0 && tier == Tier::Mma && bytes >= kLeastLoneBytes && bytes <= kMostLoneBytes &&
      op_.k >= kShortestLoneRow)
    lone_ = loader.precompiled("gemv", tier, formatted("gemv_{}_lone", type_tag(op_.dtype)));
}

// A block takes too many registers to have company. The next kernel's starts when it ends, and so keeps memory busy
// while slower multiprocessors finish.
LaunchShape Gemv::lone_shape(gemv::Params& params) const {
  const auto rows = static_cast<uint64_t>(kPrefetchedBytes / params.storage.row_bytes / (op_.gated ? 2 : 1));
  if (op_.norm && rows > 0) params.prefetched = product::make_divisor(static_cast<int64_t>(std::bit_floor(rows)));
  gemv::Variant variant = variant_;
  variant.segment = piece_ * 4 * gemv::kLoneSteps;
  return gemv::divide_work(
      params, variant, op_.norm ? op_.norm->vectors : 0,
      {gpu_.multiprocessors, std::min(gpu_.shared_bytes_per_block - kReservedSharedBytes, kLoneBlockBytes)});
}

LaunchShape Gemv::paired_shape(gemv::Params& params) const {
  // Where kernels start early, the second block on each multiprocessor is the next kernel's. The GPU may also put two
  // of one kernel together and leave a multiprocessor idle, which then repeats from kernel to kernel. So a block that
  // begins a layer's attention or its feed-forward part asks for too much shared memory to have a twin.
  const bool leaves_room = function_->waits && params.rows <= variant_.most_rows;
  const bool has_no_twin = leaves_room && (op_.norm || op_.projections.size() > 1);
  const int64_t half =
      std::min<int64_t>(gpu_.shared_bytes_per_multiprocessor / 2, gpu_.shared_bytes_per_block - kReservedSharedBytes);
  const auto divide_within = [&](int64_t shared_bytes) {
    return gemv::divide_work(params, variant_, op_.norm ? op_.norm->vectors : 0,
                             {int64_t{gpu_.multiprocessors} * (leaves_room ? 1 : 2), shared_bytes});
  };
  LaunchShape shape = divide_within(std::min(half - kReservedSharedBytes, kSmallBlockBytes));
  // So does one that would stall for many chunks of x, although it may then have to start later.
  if (has_no_twin || (leaves_room && params.chunks > 2)) {
    shape = divide_within(half);
    shape.shared_bytes = half;
  }
  return shape;
}

BoundWork Gemv::operator()(SymbolValues symbols) const {
  gemv::Params sized{.rows = static_cast<int>(op_.rows.evaluate(symbols)),
                     .k = static_cast<int>(op_.k),
                     .storage = storage_of(op_),
                     .gated = op_.gated,
                     .constant_operands = op_.constant_operands,
                     .pieces = static_cast<int>(ceil_div(op_.k, piece_))};
  set_epilogues(sized.matrices, op_);
  for (const gemv::Matrix& matrix : sized.matrices) index_sized(int64_t{sized.rows} * matrix.n, "elements");
  if (op_.norm) sized.norm = {.applies = true, .centred = op_.norm->centred, .epsilon = op_.norm->epsilon};
  if (op_.format.bits != 0)
    sized.block_multiplier = static_cast<uint32_t>(ceil_div(int64_t{1} << 31, op_.format.block / piece_));

  const bool is_lone = lone_ && lone_->waits && sized.rows <= variant_.most_rows;
  const LaunchShape shape = is_lone ? lone_shape(sized) : paired_shape(sized);
  return {.name = formatted("gemv_{}_{}", type_tag(op_.dtype),
                            op_.format.bits == 0 ? "dense" : formatted("int{}", op_.format.bits)),
          .run =
              [=, this](CudaStream& stream, Addresses operands, void* /*workspace*/) {
                gemv::Params params = sized;
                params.x = operands[Projections::kInput];
                params.norm.scale = static_cast<const float*>(operands[Projections::kNormScale]);
                params.norm.shift = static_cast<const float*>(operands[Projections::kNormShift]);
                set_addresses(params.matrices, op_, operands);
                stream.launch(is_lone ? *lone_ : *function_, shape, params);
              },
          .shared_bytes = shape.shared_bytes};
}

}  // namespace keel::cuda
