// What the makers of kernels work with. They ask for functions by name, and all are loaded together at the end, so
// kernels can be made without a GPU.
#pragma once

#include <map>
#include <memory>
#include <string>
#include <tuple>

#include "cuda/device/gpu.h"
#include "cuda/target/machine.h"

namespace keel::cuda {

// Empty until Workshop::load(), which precedes every Kernel::bind().
using FunctionSlot = std::shared_ptr<const Function>;

class Workshop {
 public:
  explicit Workshop(Machine machine) : machine_(std::move(machine)) {}

  [[nodiscard]] const Machine& machine() const { return machine_; }

  // An extern "C" kernel of a family that keel_cuda_kernels() declares for `tier`.
  FunctionSlot precompiled(const std::string& family, Tier tier, const std::string& name);

  void load(Gpu& gpu);

 private:
  Machine machine_;
  std::map<std::tuple<std::string, Tier, std::string>, std::shared_ptr<Function>> precompiled_;
};

// `count` as a kernel's 32-bit size. Fails with Unsupported if it is too large; `what` is a plural noun.
int32_t index_sized(int64_t count, std::string_view what);

}  // namespace keel::cuda
