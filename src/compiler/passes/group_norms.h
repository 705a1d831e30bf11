// Group and instance norms arrive as norms of rows, between reshapes of an image whose channels come first.
#pragma once

#include "base/function_ref.h"
#include "compiler/passes/rewrite.h"

namespace keel::passes {

// If `old` ends such a norm, with any scales and shifts of groups or channels, and `is_channels_first` accepts its
// image, returns it as a grouped Norm of the channels-last image. Otherwise absent.
Value as_group_norm(Rewriter& rewriter, Ref old, FunctionRef<bool(const Value&)> is_channels_first);

}  // namespace keel::passes
