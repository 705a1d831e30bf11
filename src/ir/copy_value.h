// Carries constants and sizes from one graph into another.
#pragma once

#include "ir/builder.h"

namespace keel {

// For a value of another graph that no input of that graph decides.
Value copied_into(Builder& builder, Ref value);

}  // namespace keel
