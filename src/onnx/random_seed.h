// The seeds of random operators that have none of their own.
#pragma once

#include <cstdint>

namespace keel::onnx {

// For every later import in this process.
void set_random_seed(uint64_t seed);

// Unpredictable until a seed is set; from then on it depends only on that and on the node's place in its model.
uint32_t default_seed(int64_t node_number);

}  // namespace keel::onnx
