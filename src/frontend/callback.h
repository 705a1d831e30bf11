// The kernel of a node that calls back into the caller's code.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "base/tensor.h"

namespace keel {

// What a kernel guarantees of an output. With neither a shape nor an input, it guarantees only the type.
struct CallbackOutput {
  int64_t element_type = 0;
  bool is_used = false;                       // otherwise the kernel need not give it
  std::optional<std::vector<int64_t>> shape;  // -1 for any size
  std::optional<size_t> like_input;
};

// One for each output of the node. Strings are ids of the run's table.
using CallbackResults = std::vector<Tensor>;

// Gives host memory for them, as os::allocate() does.
using ResultAllocator = std::function<std::shared_ptr<void>(int64_t bytes)>;

class CallbackKernel {
 public:
  virtual ~CallbackKernel() = default;

  // Takes the inputs that are not left out. Called from many threads at once.
  [[nodiscard]] virtual CallbackResults run(std::span<const Tensor> inputs, const ResultAllocator& allocate) const = 0;

  std::vector<CallbackOutput> outputs;
};

}  // namespace keel
