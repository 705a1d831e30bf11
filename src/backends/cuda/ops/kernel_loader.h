// What the makers of kernels work with. They ask for functions by name, and all are loaded together at the end, so
// kernels can be made without a GPU.
#pragma once

#include <map>
#include <memory>
#include <set>
#include <string>
#include <tuple>

#include "backends/cuda/device/gpu.h"
#include "backends/cuda/ops/machine.h"

namespace keel::cuda {

// Empty until KernelLoader::load(), which precedes every Kernel::bind().
using FunctionSlot = std::shared_ptr<const Function>;

class KernelLoader {
 public:
  explicit KernelLoader(Machine machine) : machine_(std::move(machine)) {}

  [[nodiscard]] const Machine& machine() const { return machine_; }
  void use_precision(Precision precision) { machine_.precision = precision; }

  // An extern "C" kernel of a family that keel_cuda_kernels() declares for `tier`.
  FunctionSlot precompiled(const std::string& family, Tier tier, const std::string& name);
  // Those that have been asked for.
  [[nodiscard]] std::set<std::pair<std::string, Tier>> families() const;
  // See Gpu::prefer_shared_bytes.
  void prefer_shared_bytes(const FunctionSlot& function, int64_t bytes) { shared_bytes_[function] = bytes; }

  // The architecture that generated PTX is written for.
  [[nodiscard]] int ptx_architecture() const;
  // `definition` is a PTX kernel from its parameter list on. Equal definitions share one function.
  FunctionSlot generated(const std::string& definition);
  // One module of all the generated kernels; empty if there are none.
  [[nodiscard]] std::string generated_source() const;

  void load(Gpu& gpu);

 private:
  struct Generated {
    std::string name;
    std::shared_ptr<Function> slot;
  };

  Machine machine_;
  std::string entries_;
  std::map<std::string, Generated> generated_;  // by definition
  std::map<std::tuple<std::string, Tier, std::string>, std::shared_ptr<Function>> precompiled_;
  std::map<FunctionSlot, int64_t> shared_bytes_;
};

// `count` as a kernel's 32-bit size. Fails with Unsupported if it is too large; `what` is a plural noun.
int32_t index_sized(int64_t count, std::string_view what);

}  // namespace keel::cuda
