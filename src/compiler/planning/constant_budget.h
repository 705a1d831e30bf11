// Refuses a model whose constants cannot be made or held, before any time is spent on making them.
#pragma once

#include "compiler/passes/fuse.h"

namespace keel::compiler {

// With `on_host`, the constants must also fit the host's memory.
void check_constants(const Graph& graph, passes::Fusions& fusions, bool on_host);

}  // namespace keel::compiler
