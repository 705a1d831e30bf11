// Work that no kernel does and that runs on the host in the middle of a plan: operators on text, and callbacks.
#pragma once

#include <functional>
#include <span>
#include <string>
#include <vector>

#include "base/tensor.h"

namespace keel {

struct HostFunction {
  std::string name;
  // Also sets the sizes of its results that depend on the data. Called from many threads at once.
  std::function<std::vector<Tensor>(const std::vector<Tensor>& inputs, std::span<int64_t> sizes)> run;
  bool is_elementwise = false;  // each element of the result depends only on the inputs' elements in its place
  bool is_pure = true;          // equal inputs give equal results
};

}  // namespace keel
