#include "tools/common/host_tensor.h"

#include "base/checked.h"
#include "tools/common/text.h"

namespace keelrt::tools {

size_t byte_count(DType dtype, std::span<const int64_t> shape) {
  return keel::checked_mul(keel::checked_product(shape), static_cast<int64_t>(size_of(dtype)));
}

std::string shape_text(std::span<const int64_t> shape) { return shape.empty() ? "scalar" : joined(shape, "x"); }

std::string describe(const TensorView& tensor) {
  if (tensor.dtype() == kNone) return formatted("{}: no value", tensor.name());
  if (tensor.dtype() == kSequence) return formatted("{}: sequence of {}", tensor.name(), tensor.size());
  if (tensor.dtype() == kMap) return formatted("{}: map of {}", tensor.name(), parts_of(tensor)[0].size());
  return formatted("{}: {} {}", tensor.name(), tensor.dtype() == kString ? "string" : to_string(tensor.dtype()),
                   shape_text(tensor.shape()));
}

}  // namespace keelrt::tools
