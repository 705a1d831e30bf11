// Outputs of any kind, as the command shows and saves them.
#pragma once

#include <optional>

#include "tools/common/host_tensor.h"

namespace keelrt::tools {

// Its type, its first elements, and the range of its numbers.
void print_summary(const TensorView& output);

// The values of a sequence of maps of numbers, a row for each map. Nothing for any other value.
std::optional<HostTensor> rows_of_maps(const TensorView& value);

}  // namespace keelrt::tools
