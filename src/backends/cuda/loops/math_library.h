// Picks what generated kernels call out of the PTX of kernels/math_library.cu.
#pragma once

#include <string>
#include <string_view>

namespace keel::cuda {

// The functions and tables that `kernels` need, directly or not, in an order fit to precede them in a module.
std::string math_functions_for(std::string_view kernels);

// The function as a block that reads the registers operand0 and operand1 and writes the register result. Empty if it
// is too long to repeat for every use, and should be called.
std::string inline_math_function(std::string_view name);

}  // namespace keel::cuda
