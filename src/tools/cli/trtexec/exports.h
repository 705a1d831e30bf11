// The --dump and --export flags.
#pragma once

#include "tools/cli/trtexec/queries.h"

namespace keelrt::tools::cli::trtexec {

// Fails if a file could not be written, before any time is spent.
void check_export_paths(const Reports& reports);

void export_trace(const Trace& trace, std::span<const TensorView> inputs, const Reports& reports);
// In runs of their own. KeelRT's layers are the kernels that it runs for these inputs.
void export_layers(const Engine& engine, std::span<const TensorView> inputs, const Reports& reports);

}  // namespace keelrt::tools::cli::trtexec
