// Local rewrites that are exact for every input. The builder applies them to each node that it is given.
#pragma once

#include "ir/builder.h"

namespace keel {

// A simpler value that equals the node's, or an absent one.
Value simplify(const Op& op, const Values& inputs, const Type& type);

}  // namespace keel
