// What the compiler can prove about merging a model's requests (keelrt/batching.h).
#pragma once

#include "keelrt/batching.hpp"
#include "tools/server/models/spec.h"

namespace keelrt::server {

// For requests of ordinary sizes. This decides whether the model's requests wait for each other at all. The tensors'
// shapes may have any size as -1.
KeelrtBatching usual_batching(const Engine& engine, std::span<const TensorSpec> inputs,
                              std::span<const TensorSpec> outputs);

// The shape that the model sees of an input that a client sends in this one.
Shape shape_for_model(const TensorSpec& input, Shape shape);

// For a batch whose inputs have these shapes, as clients see them. A size such as 1 can change what a model means, so
// each batch is asked about.
bool are_rows_independent(const Engine& engine, const ModelSpec& model, std::span<const Shape> shapes);

}  // namespace keelrt::server
