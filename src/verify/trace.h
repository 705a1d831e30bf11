// Finds where errors first add up to a departure, by compiling the model again with more outputs. These are only the
// values at which the engine's kernels end, so that its fusions stay.
#pragma once

#include <set>

#include "verify/kernel_checker.h"

namespace keel::verify {

// `ends` are indices into Module::origins. `run` has the symbols that the reference left. An If or a Loop counts as
// one node.
Finding trace(const Subject& subject, const Snapshot& run, const std::set<int>& ends, double limit);

std::string nodes_of(const Module& module, ValueId value);

}  // namespace keel::verify
