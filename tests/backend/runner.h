// Runs a kernel on host arrays, and holds it to the parts of device.h that are the same for every operation.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "compiler/target.h"
#include "support/array.h"

namespace keel::test {

// The value of each symbol.
using Sizes = std::vector<int64_t>;
// An absent operand is std::nullopt.
using Inputs = std::vector<std::optional<Array>>;

// The symbol that takes element `id` of a Sizes.
Dim symbol(SymbolId id);

struct Result {
  std::vector<Array> outputs;
  uint32_t fault = 0;
  std::string context;  // the variant and the sizes, for messages
};

class Runner {
 public:
  // One operation, by a target of its own.
  Runner(const Backend& backend, const Operation& operation, const Array* packed_weights = nullptr);
  // Several, by one target.
  Runner(const Backend& backend, const std::vector<Operation>& operations);

  // The operands are `inputs`, then `outputs`, which arrive poisoned. The launch runs twice: at different addresses, on
  // different scratch contents, and the second time from a recording where the device has them. Throws if the results
  // differ or any other byte changes. On the host, reading past an operand's end hits a protected page.
  [[nodiscard]] Result run(const Sizes& sizes, const Inputs& inputs, const std::vector<Array>& outputs,
                           size_t operation = 0) const;

 private:
  std::shared_ptr<Device> device_;
  std::unique_ptr<Stream> stream_;
  int64_t alignment_ = 0;
  std::vector<std::unique_ptr<Kernel>> kernels_;
};

}  // namespace keel::test
