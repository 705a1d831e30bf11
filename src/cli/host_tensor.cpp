#include "cli/host_tensor.h"

#include "base/checked.h"
#include "cli/text.h"

namespace keelrt::cli {

size_t byte_count(DType dtype, std::span<const int64_t> shape) {
  return keel::checked_mul(keel::checked_product(shape), static_cast<int64_t>(size_of(dtype)));
}

std::string shape_text(std::span<const int64_t> shape) { return shape.empty() ? "scalar" : joined(shape, "x"); }

std::string describe(const TensorView& tensor) {
  return formatted("{}: {} {}", tensor.name(), to_string(tensor.dtype()), shape_text(tensor.shape()));
}

}  // namespace keelrt::cli
