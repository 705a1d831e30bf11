// Stands in for cuda::open_backend, so that a machine without a GPU can test all that the compiler and the runtime do
// for one: half precision, alignment, 32-bit offsets, transfers and recordings. The CPU's kernels do the arithmetic, so
// this says nothing about the GPU's.

#include "cuda/backend.h"

#include <algorithm>
#include <utility>

#include "base/checked.h"
#include "cpu/backend.h"
#include "plan/tunable.h"
#include "simulator/device.h"
#include "simulator/planted_faults.h"
#include "simulator/translation.h"

namespace keel::simulator {
namespace {

constexpr int64_t kAlignment = 16;

template <class Half>
void convert(void* halves, float* floats, int64_t size, bool widen) {
  auto* narrow = static_cast<Half*>(halves);
  if (widen) {
    std::transform(narrow, narrow + size, floats, [](Half x) { return static_cast<float>(x); });
  } else {
    std::transform(floats, floats + size, narrow, [](float x) { return Half(x); });
  }
}

// The workspace holds the CPU kernel's own, then a float32 copy of each half operand.
class CpuWork final : public Work {
 public:
  CpuWork(std::unique_ptr<Launch> launch, std::vector<HalfOperand> halves, SymbolValues symbols)
      : launch_(std::move(launch)), halves_(std::move(halves)), offsets_{round_up(launch_->workspace_bytes(), 64)} {
    for (HalfOperand& half : halves_) {
      half.size = half.size.evaluate(symbols);
      offsets_.push_back(offsets_.back() + round_up(half.size.value() * 4, 64));
    }
    operands_.reserve(256);
  }

  [[nodiscard]] std::string name() const { return "simulated " + launch_->name(); }
  [[nodiscard]] int64_t workspace_bytes() const { return offsets_.back(); }

  void run(Stream& cpu, std::span<void* const> operands, void* workspace) override {
    operands_.clear();
    for (void* operand : operands) {
      ensure(reinterpret_cast<uintptr_t>(operand) % kAlignment == 0, "an operand is not aligned for the GPU");
      operands_.push_back(host_address(operand));
    }
    auto* scratch = static_cast<char*>(host_address(workspace));
    const auto convert_halves = [&](bool inputs) {
      for (size_t i = 0; i < halves_.size(); ++i) {
        const auto& [index, dtype, size] = halves_[i];
        if (operands[index] == nullptr) continue;
        operands_[index] = scratch + offsets_[i];
        if (inputs == (index + 1 == operands.size())) continue;
        (dtype == DType::F16 ? convert<Float16> : convert<BFloat16>)(host_address(operands[index]),
                                                                     static_cast<float*>(operands_[index]),
                                                                     size.value(), inputs);
      }
    };
    convert_halves(true);
    launch_->run(cpu, operands_, scratch);
    convert_halves(false);
  }

 private:
  std::unique_ptr<Launch> launch_;
  std::vector<HalfOperand> halves_;
  std::vector<int64_t> offsets_;
  std::vector<void*> operands_;
};

class SimulatedLaunch final : public Launch {
 public:
  SimulatedLaunch(std::shared_ptr<CpuWork> work, int64_t spare_bytes)
      : work_(std::move(work)), spare_bytes_(spare_bytes) {}

  [[nodiscard]] std::string name() const override {
    return work_->name() + (spare_bytes_ > 0 ? formatted("/spare{}", spare_bytes_) : "");
  }
  [[nodiscard]] int64_t workspace_bytes() const override { return work_->workspace_bytes() + spare_bytes_; }
  void run(Stream& stream, std::span<void* const> operands, void* workspace) override {
    queue(stream, work_, operands, workspace);
  }

 private:
  std::shared_ptr<CpuWork> work_;
  int64_t spare_bytes_;
};

// So that there is something to tune, a product has tactics, which differ only in the workspace that they ask for.
class SimulatedKernel final : public TunableKernel {
 public:
  SimulatedKernel(Target& cpu, const Operation& operation)
      : translation_(translate(operation)),
        kernel_(cpu.make_kernel(translation_.operation, nullptr)),
        tactics_(std::holds_alternative<operation::MatMul>(operation) ||
                         std::holds_alternative<operation::Conv>(operation)
                     ? 3
                     : 1) {}

  [[nodiscard]] std::unique_ptr<Launch> bind(SymbolValues symbols) const override {
    return std::move(bind_all(symbols, 1).front());
  }

  [[nodiscard]] std::vector<std::unique_ptr<Launch>> bind_all(SymbolValues symbols, size_t most) const override {
    for (const Dim& bytes : translation_.aligned_bytes) {
      ensure(bytes.evaluate(symbols) % kAlignment == 0, "a size or a stride is not aligned for the GPU");
    }
    const auto work = std::make_shared<CpuWork>(kernel_->bind(symbols), translation_.halves, symbols);
    std::vector<std::unique_ptr<Launch>> launches;
    for (size_t tactic = 0; tactic < std::min(most, tactics_); ++tactic)
      launches.push_back(std::make_unique<SimulatedLaunch>(work, tactic * 4096));
    return launches;
  }

 private:
  Translation translation_;
  std::unique_ptr<Kernel> kernel_;
  size_t tactics_;
};

class SimulatedTarget final : public Target {
 public:
  SimulatedTarget(std::unique_ptr<Target> gpu, std::unique_ptr<Target> cpu)
      : gpu_(std::move(gpu)), cpu_(std::move(cpu)) {}

  [[nodiscard]] TargetTraits traits() const override {
    TargetTraits offered = gpu_->traits();
    offered.group_norms = false;  // the CPU has no such kernel
    return offered;
  }
  [[nodiscard]] bool has_attention(DType dtype, int64_t depth, int64_t value_depth) const override {
    return gpu_->has_attention(dtype, depth, value_depth);
  }

  std::unique_ptr<Kernel> make_kernel(const Operation& operation, const void* weights) override {
    gpu_->make_kernel(operation, weights);  // for its objections
    return std::make_unique<SimulatedKernel>(*cpu_, with_planted_fault(operation));
  }

  void finish() override { cpu_->finish(); }

 private:
  std::unique_ptr<Target> gpu_;
  std::unique_ptr<Target> cpu_;
};

class SimulatedBackend final : public Backend {
 public:
  explicit SimulatedBackend(BackendOptions options) : options_(std::move(options)) {}

  [[nodiscard]] std::shared_ptr<Device> device() const override { return device_; }
  [[nodiscard]] std::unique_ptr<Target> make_target() const override {
    return std::make_unique<SimulatedTarget>(cuda::make_offline_target(options_), cpu_->make_target());
  }

 private:
  BackendOptions options_;
  std::unique_ptr<Backend> cpu_ = cpu::open_backend({.threads = 1});
  std::shared_ptr<Device> device_ = make_device(cpu_->device());
};

}  // namespace

// The linker sends the library's calls of cuda::open_backend here.
std::unique_ptr<Backend> open_backend(const BackendOptions& options) __asm__("__wrap_" KEEL_REPLACED_SYMBOL);
std::unique_ptr<Backend> open_backend(const BackendOptions& options) {
  return std::make_unique<SimulatedBackend>(options);
}

}  // namespace keel::simulator
