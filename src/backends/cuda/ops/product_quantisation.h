// The epilogue of an IntegerProduct as the lines that the kernels compute.
#pragma once

#include "backends/cuda/kernels/product/params.h"
#include "plan/operations.h"

namespace keel::cuda::product {

// None where the output's saturation does all of its work.
Activation remaining_activation(const operation::IntegerProduct& product);

// Without addresses.
Quantisation quantisation_of(const operation::IntegerProduct& product);

}  // namespace keel::cuda::product
