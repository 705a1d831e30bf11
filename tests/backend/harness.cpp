#include "backend/harness.h"

#include <algorithm>

#include "backends/cpu/backend.h"
#include "backends/cuda/backend.h"
#include "nvidia/architectures.h"
#include "support/gpu.h"

namespace keel::test {
namespace {

std::shared_ptr<Backend> open_backend(bool is_gpu, const BackendOptions& options) {
  return is_gpu ? cuda::open_backend(options) : cpu::open_backend(options);
}

// Stays open, because a CUDA context is slow to make and goes with its last user.
bool has_gpu() {
  static const std::shared_ptr<Backend> gpu = []() -> std::shared_ptr<Backend> {
    try {
      return open_backend(true, {});
    } catch (const Error&) {
      return nullptr;
    }
  }();
  return gpu != nullptr;
}

}  // namespace

std::vector<Configuration> configurations() {
  std::vector<Configuration> all = integer_configurations();
  std::erase_if(all, [](const Configuration& each) {
    return each.name.ends_with("_vnni") || each.name.ends_with("_dot") || each.name == "cpu_amx";
  });
  return all;
}

std::vector<Configuration> integer_configurations() {
  std::vector<Configuration> all;
  for (const std::string& name : cpu::built_instruction_sets()) {
    all.push_back({.name = "cpu_" + name, .options = {.kernels = name}});
  }
  all.push_back({.name = "cpu_1_thread", .options = {.threads = 1}});
  all.push_back({.name = "cpu_5_threads", .options = {.threads = 5}});
  const std::vector<std::string> tiers = cuda::built_tiers();
  for (const std::string& tier : tiers) {
    const std::string name = tier.substr(0, tier.find(' '));
    all.push_back({.name = "cuda_" + name, .is_gpu = true, .options = {.kernels = name}});
  }
  if (tiers.empty()) all.push_back({.name = "cuda", .is_gpu = true});
  return all;
}

Dim Mode::aligned(const Dim& size) const {
  const int64_t unit = std::max<int64_t>(1, traits.alignment / size_of(dtype));
  return ceil_div(size, Dim(unit)) * unit;
}

// The half types allow for rounding the result once; they leave no room for accumulating in half precision.
Tolerance Mode::tolerance(double factor) const {
  double unit = 2e-5;
  if (precision == Precision::Tf32) unit = 4e-3;
  if (dtype == DType::F16) unit = 1e-3;
  if (dtype == DType::BF16) unit = 5e-3;
  return {.absolute = unit * factor, .relative = unit * factor};
}

void BackendTest::SetUp() {
  const Configuration& configuration = GetParam();
  const bool may_be_missing = !configuration.is_gpu || has_gpu() || !requires_gpu();
  const auto add_mode = [&](Precision precision, DType dtype) {
    BackendOptions options = configuration.options;
    options.precision = precision;
    const std::shared_ptr<Backend> opened = open_backend(configuration.is_gpu, options);
    const TargetTraits target = opened->make_target()->traits();
    if (!is_half(dtype) || target.half_kernels) modes_.push_back({opened, target, precision, dtype});
  };
  try {
    add_mode(Precision::Fp32, DType::F32);
  } catch (const Error& error) {
    if (error.code() != ErrorCode::DeviceUnavailable || !may_be_missing) throw;
    GTEST_SKIP() << error.what();
  }
  add_mode(Precision::Fp16, DType::F16);
  // Only the tensor cores of sm_80 and later have the other two.
  const std::optional<nvidia::Tier> tier = nvidia::tier_named(configuration.options.kernels);
  if (!tier || !tier_facts(*tier).has_tf32) return;
  add_mode(Precision::Tf32, DType::F32);
  add_mode(Precision::Bf16, DType::BF16);
}

void BackendTest::for_each_mode(FunctionRef<void(const Mode&)> body) const {
  for (const Mode& mode : modes_) {
    SCOPED_TRACE(std::string(to_string(mode.precision)));
    body(mode);
  }
}

void expect_no(const std::string& problem, const std::string& context) {
  if (!problem.empty()) ADD_FAILURE() << context << "\n" << problem;
}

}  // namespace keel::test
