// The gated activation of a mixture of experts.
#pragma once

namespace keel {

// g * sigmoid(alpha * g) * (clip(x, -limit, limit) + beta), where g = min(gate, limit).
struct Swiglu {
  float alpha = 1;
  float beta = 0;
  float limit = 0;
};

}  // namespace keel
