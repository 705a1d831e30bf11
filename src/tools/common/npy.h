// NumPy's .npy format, versions 1 to 3.
#pragma once

#include <string>
#include <string_view>

#include "tools/common/host_tensor.h"

namespace keelrt::tools {

constexpr std::string_view kNpyMark = "\x93NUMPY";

bool is_npy(std::string_view file);

// Removes the header from the start of `file`, and gives the type and shape that it states.
HostTensor take_npy_header(std::string_view& file);

// The result has no name, and is in row-major order and this machine's byte order.
HostTensor read_npy(std::string_view file);

// What comes before the elements. NumPy has no bfloat16.
std::string npy_header(DType dtype, std::span<const int64_t> shape);

// A whole file.
std::string npy_of_strings(const TensorView& strings);

}  // namespace keelrt::tools
