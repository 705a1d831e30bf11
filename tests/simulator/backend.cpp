// Stands in for cuda::open_backend, so that a machine without a GPU can test all that the compiler and the runtime do
// for one: half precision, alignment, 32-bit offsets, transfers and recordings. The CPU's kernels do the arithmetic, so
// this says nothing about the GPU's.

#include "backends/cuda/backend.h"

#include <algorithm>
#include <utility>

#include "backends/cpu/backend.h"
#include "base/checked.h"
#include "plan/tunable.h"
#include "simulator/body_kernel.h"
#include "simulator/device.h"
#include "simulator/planted_faults.h"
#include "simulator/translation.h"

namespace keel::simulator {
namespace {

constexpr int64_t kAlignment = 16;

// A StagedOperand with its sizes fixed.
class Copy {
 public:
  Copy(StagedOperand operand, SymbolValues symbols) : operand_(std::move(operand)) {
    for (const auto& [extent, stride] : operand_.axes) {
      axes_.emplace_back(extent.evaluate(symbols), stride.evaluate(symbols));
      size_ *= axes_.back().first;
    }
  }

  [[nodiscard]] size_t index() const { return operand_.index; }
  [[nodiscard]] int64_t size() const { return size_; }

  void load(void* memory, float* floats) const {
    for_each(memory, [&](const auto& element, int64_t i) { floats[i] = static_cast<float>(element); });
  }

  void store(void* memory, const float* floats) const {
    for_each(memory, [&]<class T>(T& element, int64_t i) { element = static_cast<T>(floats[i]); });
  }

 private:
  template <class Visit>
  void for_each(void* memory, const Visit& visit) const {
    const auto walk = [&](auto* elements) {
      const auto [length, stride] = axes_.back();
      for (int64_t first = 0; first < size_; first += length) {
        int64_t place = 0;
        int64_t rest = first;
        for (auto axis = axes_.rbegin(); axis != axes_.rend(); rest /= axis++->first)
          place += rest % axis->first * axis->second;
        for (int64_t i = 0; i < length; ++i) visit(elements[place + (i * stride)], first + i);
      }
    };
    switch (operand_.dtype) {
      case DType::F16: return walk(static_cast<Float16*>(memory));
      case DType::BF16: return walk(static_cast<BFloat16*>(memory));
      default: return walk(static_cast<float*>(memory));
    }
  }

  StagedOperand operand_;
  std::vector<std::pair<int64_t, int64_t>> axes_;
  int64_t size_ = 1;
};

// The workspace holds the CPU kernel's own, then a float32 copy of each staged operand.
class CpuWork final : public Work {
 public:
  CpuWork(std::unique_ptr<Launch> launch, const Translation& translation, SymbolValues symbols)
      : launch_(std::move(launch)), offsets_{round_up(launch_->workspace_bytes(), 64)} {
    for (const StagedOperand& operand : translation.staged)
      offsets_.push_back(offsets_.back() + round_up(copies_.emplace_back(operand, symbols).size() * 4, 64));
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
    const size_t first_output = operands.size() - 1;
    const auto transfer = [&](bool inputs) {
      for (size_t i = 0; i < copies_.size(); ++i) {
        const size_t index = copies_[i].index();
        auto* floats = reinterpret_cast<float*>(scratch + offsets_[i]);
        if (inputs && (operands[index] != nullptr || index >= first_output)) operands_[index] = floats;
        if (operands[index] == nullptr || inputs != (index < first_output)) continue;
        inputs ? copies_[i].load(host_address(operands[index]), floats)
               : copies_[i].store(host_address(operands[index]), floats);
      }
    };
    transfer(true);
    launch_->run(cpu, operands_, scratch);
    transfer(false);
  }

 private:
  std::unique_ptr<Launch> launch_;
  std::vector<Copy> copies_;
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

  explicit SimulatedKernel(const operation::Composite& op) : kernel_(body_kernel(op)), tactics_(1) {}

  [[nodiscard]] std::unique_ptr<Launch> bind(SymbolValues symbols) const override {
    return std::move(bind_all(symbols, 1).front());
  }

  [[nodiscard]] std::vector<std::unique_ptr<Launch>> bind_all(SymbolValues symbols, size_t most) const override {
    for (const Dim& bytes : translation_.aligned_bytes) {
      ensure(bytes.evaluate(symbols) % kAlignment == 0, "a size or a stride is not aligned for the GPU");
    }
    const auto work = std::make_shared<CpuWork>(kernel_->bind(symbols), translation_, symbols);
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

  // It leaves out the layout pattern, which makes group norms, since the CPU has no kernel for those.
  [[nodiscard]] TargetTraits traits() const override { return gpu_->traits(); }
  [[nodiscard]] Graph apply_patterns(passes::Phase phase, Graph graph) const override {
    return gpu_->apply_patterns(phase, std::move(graph));
  }
  [[nodiscard]] bool writes_strided(Ref value) const override { return gpu_->writes_strided(value); }
  [[nodiscard]] bool has_attention(Ref attention) const override { return gpu_->has_attention(attention); }
  [[nodiscard]] bool runs_epilogue(const Op& product) const override { return gpu_->runs_epilogue(product); }

  std::unique_ptr<Kernel> make_kernel(const Operation& operation, const void* weights) override {
    gpu_->make_kernel(operation, weights);  // for its objections
    return std::make_unique<SimulatedKernel>(*cpu_, with_planted_fault(operation));
  }

  std::unique_ptr<Kernel> make_composite(const operation::Composite& op, PackedOperands packed) override {
    gpu_->make_composite(op, packed);
    return std::make_unique<SimulatedKernel>(op);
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
