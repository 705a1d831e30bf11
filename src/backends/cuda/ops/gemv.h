// Products of one input with weights that kernels read as the model stores them, dense or packed.
#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "backends/cuda/ops/gemv_geometry.h"
#include "backends/cuda/ops/kernel_loader.h"
#include "backends/cuda/ops/simple_kernel.h"
#include "plan/operations.h"

namespace keel::cuda {

// See ir/packed_weights.h. Scales, and zero points that are floats, have the product's type.
struct WeightFormat {
  int64_t bits = 0;  // 0 for dense weights
  int64_t block = 0;
  int64_t blocks = 0;  // in a row
  bool has_zero_points = false;
  int64_t zero_bits = 0;  // of an integer zero point, packed as the weights are with each row in whole bytes; else 0

  bool operator==(const WeightFormat&) const = default;
};

// y[rows, n] = epilogue(x[rows, k] . w[n, k]) for each projection, where k fills whole 16-byte vectors.
struct Projections {
  enum Shared : std::uint8_t { kInput, kNormScale, kNormShift, kSharedOperands };
  // These follow for each projection.
  enum Own : std::uint8_t { kWeights, kScales, kZeroPoints, kBias, kResidual, kOwnOperands };
  static constexpr size_t index_of(size_t projection, Own operand) {
    return kSharedOperands + (projection * kOwnOperands) + operand;
  }

  struct Projection {
    int64_t n = 0;
    operation::Epilogue epilogue;
  };

  // As operation::Norm, of x.
  struct Norm {
    float epsilon = 0;
    bool centred = false;
    int64_t vectors = 0;  // how many of the scale and the shift it has
  };

  DType dtype = DType::F32;
  Dim rows;
  int64_t k = 0;
  WeightFormat format;
  std::optional<Norm> norm;
  std::vector<Projection> projections;
  // The one result is the product of the two projections. They have no residual, and the second has no activation.
  bool gated = false;
  bool constant_operands = false;  // all but x and the residuals
};

// The tier of the kernels that multiply with mma.sync where they can.
Tier gemv_tier(const Machine& machine, DType dtype);

// The rows that a GEMV takes in one pass over the weights, and in all.
int64_t gemv_group_rows(const Machine& machine, DType dtype);
constexpr int64_t kMostGemvGroups = 8;

// With more rows, other kernels are faster than a GEMV that also does its neighbours' work.
int64_t most_gemv_rows(const Machine& machine, DType dtype, const WeightFormat& format, int64_t n);

// One launch, for a few rows.
class Gemv {
 public:
  Gemv(KernelLoader& loader, Projections op);

  BoundWork operator()(SymbolValues symbols) const;

 private:
  // Both complete the parameters.
  [[nodiscard]] LaunchShape lone_shape(gemv::Params& params) const;
  [[nodiscard]] LaunchShape paired_shape(gemv::Params& params) const;

  Projections op_;
  GpuProperties gpu_;
  int64_t piece_;
  gemv::Variant variant_;
  FunctionSlot function_;
  FunctionSlot lone_;  // null unless it suits the weights
};

// A tactic for one projection with packed weights and no norm. The estimates are fitted to an H100, and only rank.
struct PackedTactic {
  double microseconds = 0;
  BoundWork work;
};
// Appends the tactics of one family of kernels, at these sizes.
using PackedTactics = std::function<void(SymbolValues, std::vector<PackedTactic>&)>;

// The tiled GEMM kernels that unpack on the way, which every tier has.
PackedTactics unpacking_product(KernelLoader& loader, const Projections& op);

// Hopper's kernels, which unpack the weights on their way to wgmma.
bool has_wgmma_unpacking(const Machine& machine, DType dtype, const WeightFormat& format, int64_t n);
PackedTactics wgmma_unpacking(KernelLoader& loader, const Projections& op);

// For any number of rows. There is one projection, with packed weights, and no norm.
std::unique_ptr<Kernel> make_packed_product(KernelLoader& loader, const Projections& op);

// As kernels take them.
gemv::Storage storage_of(const Projections& op);
gemv::Weights weights_at(Addresses operands, size_t projection);
// Without addresses.
void set_epilogues(std::span<gemv::Matrix> matrices, const Projections& op);
void set_addresses(std::span<gemv::Matrix> matrices, const Projections& op, Addresses operands);

}  // namespace keel::cuda
