// Computes a plan's constants for a device that shares the host's memory. The plan never reads the model's file, which
// the user may overwrite.
#pragma once

#include <memory>

#include "compiler/planning/uploaded_weights.h"
#include "ir/graph.h"

namespace keel::compiler {

// As reference::evaluate_constant, but the result may lie in a file's mapping.
Tensor evaluate_in_place(Ref value, bool needs_alignment);

// Memory of the plan's own with the tensor's elements.
std::shared_ptr<void> keep_in_memory(const Tensor& tensor);

// Below this a table is not worth a file.
constexpr int64_t kLeastPagedTableBytes = int64_t{8} << 20;

// The same for a table that runs only look up. If it is external data on a disk, this maps a private copy there, so
// that only the rows in use need memory.
std::shared_ptr<void> keep_table(Ref table, Stream& stream, UploadedWeights& weights);

}  // namespace keel::compiler
