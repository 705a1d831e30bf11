// The inputs that a plan is compiled for, from the most general to the most particular.
#pragma once

#include <vector>

#include "base/function_ref.h"
#include "source/source.h"

namespace keel::session {

// As the model declares them: a symbol for each dynamic axis, and one for all that share a name. Nothing if the rank of
// an input is not declared. An input that only one branch of an If reads shares only its first axis with those that are
// read elsewhere, since callers give a placeholder for it when the other branch runs, as with a merged decoder's cache.
std::optional<InputSpecs> declared_specs(const Signature& signature);

using InputShapes = FunctionRef<std::span<const int64_t>(size_t input)>;

// For a request that the declared plan does not serve. Sizes of 0 and 1, which change what broadcasting and Reshape
// mean, are fixed; with `fixes_all`, every size is.
InputSpecs specs_for(const Signature& signature, InputShapes shape_of, bool fixes_all);

// With the first input's first size, or one symbol if that is -1, for the first axis of every input, and symbols as
// declared for the other sizes that are -1. Each symbol is within `range`.
InputSpecs batched_specs(const Signature& signature, std::span<const std::vector<int64_t>> shapes, Range range);

}  // namespace keel::session
