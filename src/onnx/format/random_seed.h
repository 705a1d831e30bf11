// The seeds of random operators that have none of their own.
#pragma once

#include <cstdint>

namespace keel::onnx {

// For every model that this process loads later.
void set_random_seed(uint64_t seed);

// Unpredictable until a seed is set; from then on it depends only on that.
uint32_t default_seed();

}  // namespace keel::onnx
