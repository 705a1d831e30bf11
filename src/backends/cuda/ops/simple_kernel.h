// A Kernel made of two functions: one that binds sizes, and one that it returns, which queues the work.
#pragma once

#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "backends/cuda/device/stream.h"

namespace keel::cuda {

using Addresses = std::span<void* const>;

struct BoundWork {
  std::string name;
  int64_t workspace_bytes = 0;
  std::function<void(CudaStream& stream, Addresses operands, void* workspace)> run;
  int64_t shared_bytes = 0;  // dynamic, of one block
};

std::unique_ptr<Kernel> simple_kernel(std::function<BoundWork(SymbolValues)> bind);

// The same with tactics: `bind` gives all the ways to do the work, best first.
std::unique_ptr<Kernel> tunable_kernel(std::function<std::vector<BoundWork>(SymbolValues)> bind);

// How the names of precompiled kernels spell a type: "F16".
std::string_view type_tag(DType dtype);

}  // namespace keel::cuda
