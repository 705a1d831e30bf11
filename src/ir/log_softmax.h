// The logarithm of a softmax, as a composite.
#pragma once

#include <string>

#include "base/composite_kind.h"

namespace keel {

// Along the last axis of its one operand. The body is log_softmax() of ir/build.h.
class LogSoftmax final : public CompositeKind {
 public:
  [[nodiscard]] std::string name() const override { return "log_softmax"; }
};

}  // namespace keel
