// Chooses the instruction set and the number of threads, and hands each operation to its kernel.
#include "cpu/backend.h"

#include <algorithm>

#include "base/text.h"
#include "cpu/device/operations.h"

namespace keel::cpu {
namespace {

struct InstructionSet {
  std::string name;
  bool supported = false;
  const KernelTable& (*kernels)() = nullptr;  // null if the build lacks it
};

// Lowest first.
std::vector<InstructionSet> instruction_sets() {
  std::vector<InstructionSet> sets{
      {"baseline", true, baseline_kernels}, {"avx2", os::processor().has_avx2}, {"avx512", os::processor().has_avx512}};
#ifdef KEEL_HAS_AVX2
  sets[1].kernels = avx2_kernels;
#endif
#ifdef KEEL_HAS_AVX512
  sets[2].kernels = avx512_kernels;
#endif
  return sets;
}

InstructionSet choose_instruction_set(const std::string& forced) {
  const std::vector<InstructionSet> sets = instruction_sets();
  if (forced.empty()) {
    return *std::find_if(sets.rbegin(), sets.rend(),
                         [](const InstructionSet& set) { return set.supported && set.kernels != nullptr; });
  }
  const std::string name = lower_case(forced);
  const auto set = std::ranges::find(sets, name, &InstructionSet::name);
  if (set == sets.end()) {
    fail(ErrorCode::InvalidArgument, "unknown CPU instruction set \"{}\"; the choices are baseline, avx2 and avx512",
         forced);
  }
  if (!set->supported) {
    fail(ErrorCode::DeviceUnavailable, "{} kernels were asked for, but this processor ({}) lacks that instruction set",
         name, os::processor().name);
  }
  if (set->kernels == nullptr) {
    fail(ErrorCode::DeviceUnavailable, "{} kernels were asked for, but this build holds only {}; see KEELRT_CPU_ISAS",
         name, joined(built_instruction_sets(), ", "));
  }
  return *set;
}

class CpuTarget final : public Target {
 public:
  explicit CpuTarget(const Machine& machine) : machine_(machine) {}

  [[nodiscard]] TargetTraits traits() const override { return {.packs_weights = true}; }
  [[nodiscard]] bool has_attention(DType dtype, int64_t /*depth*/, int64_t /*value_depth*/) const override {
    return dtype == DType::F32;
  }

  std::unique_ptr<Kernel> make_kernel(const Operation& operation, const void* weights) override {
    return std::visit(
        [&](const auto& op) -> std::unique_ptr<Kernel> {
          if constexpr (requires { cpu::make_kernel(machine_, op, nullptr); }) {
            return cpu::make_kernel(machine_, op, static_cast<const float*>(weights));
          } else if constexpr (requires { cpu::make_kernel(machine_, op); }) {
            return cpu::make_kernel(machine_, op);
          } else {
            fail(ErrorCode::Internal, "internal error: the CPU was given an operation that its traits do not offer");
          }
        },
        operation);
  }

 private:
  Machine machine_;
};

class CpuBackend final : public Backend {
 public:
  CpuBackend(const InstructionSet& set, int threads)
      : machine_{.kernels = &set.kernels(), .threads = threads, .level2_bytes = os::processor().level2_bytes},
        device_(make_device(machine_, set.name)) {}

  [[nodiscard]] std::shared_ptr<Device> device() const override { return device_; }
  [[nodiscard]] std::unique_ptr<Target> make_target() const override { return std::make_unique<CpuTarget>(machine_); }

 private:
  Machine machine_;
  std::shared_ptr<Device> device_;
};

}  // namespace

std::vector<std::string> built_instruction_sets() {
  std::vector<std::string> names;
  for (const InstructionSet& set : instruction_sets()) {
    if (set.kernels != nullptr) names.push_back(set.name);
  }
  return names;
}

std::unique_ptr<Backend> open_backend(const BackendOptions& options) {
  if (options.threads < 0 || options.threads > ThreadTeam::kMaxThreads) {
    fail(ErrorCode::InvalidArgument, "{} threads were asked for; give 1 to {}, or 0 for one on each core",
         options.threads, ThreadTeam::kMaxThreads);
  }
  return std::make_unique<CpuBackend>(choose_instruction_set(options.kernels),
                                      options.threads > 0 ? options.threads : os::usable_cores());
}

}  // namespace keel::cpu
