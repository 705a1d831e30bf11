// Picks what generated kernels call out of the PTX of kernels/math_library.cu.
#pragma once

#include <string>
#include <string_view>

namespace keel::cuda {

// The functions and tables that `kernels` need, directly or not, in an order fit to precede them in a module.
std::string math_functions_for(std::string_view kernels);

}  // namespace keel::cuda
