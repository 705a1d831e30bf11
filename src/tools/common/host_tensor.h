// A tensor that the command reads or makes before an engine sees it.
#pragma once

#include <cstddef>
#include <span>
#include <string>
#include <vector>

#include "base/dtype.h"
#include "keelrt/values.hpp"

namespace keelrt::tools {

using Shape = std::vector<int64_t>;

struct HostTensor {
  std::string name;
  DType dtype{};
  Shape shape;
  std::vector<std::byte> data;
  std::shared_ptr<const std::vector<std::string>> strings;  // what `data` points at, if it holds strings

  [[nodiscard]] TensorView view() const { return {name.c_str(), dtype, shape, data.data(), data.size()}; }
};

// Fails if the size overflows.
size_t byte_count(DType dtype, std::span<const int64_t> shape);

// "1x3x224x224" or "scalar", as --shapes takes it.
std::string shape_text(std::span<const int64_t> shape);

// "x: float32 1x3"
std::string describe(const TensorView& tensor);

// Calls `function(std::span<T>)` with the elements of a host tensor. Booleans come as uint8_t.
template <class Function>
void with_elements(const TensorView& tensor, const Function& function) {
  keel::with_storage_type(static_cast<keel::DType>(tensor.dtype()), [&]<class T>(std::type_identity<T>) {
    function(std::span(static_cast<T*>(tensor.data()), tensor.size()));
  });
}

}  // namespace keelrt::tools
