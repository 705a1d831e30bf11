// In a dense block each convolution reads the concatenation of all the results before it. Once each concatenation is a
// part of the next, and the convolutions read through a stride, place_results keeps them all in the last one's buffer.
#pragma once

#include <memory>

#include "base/function_ref.h"
#include "compiler/passes/rewrite.h"
#include "plan/composite.h"

namespace keel::passes {

// Whether a value is the result of a convolution of one group, whose kernel takes in its neighbours.
bool is_plain_conv(Ref value);

// Whether a channels-last image is a run of the channels of a wider one.
bool is_run_of_channels(const operation::Operand& image);

using StridedConvMaker = FunctionRef<std::shared_ptr<const KernelKind>(const op::Conv& conv)>;

// For a legal graph. The convolutions that would read such a run become composites of the kind that the target makes.
Graph share_dense_blocks(const Graph& graph, StridedConvMaker make_kind);

}  // namespace keel::passes
