// What attention does with masks, as the IR, the plan and the kernels of both devices share it.
#pragma once

#include <cstdint>

namespace keel {

// A bias of this or less hides its key: the score is the bias itself, whatever the key holds, and the key's value is
// not read unless it has some weight. No ordinary score changes so low a number, so finite results are those of adding.
constexpr float kHidingBias = -1e15F;

// Which queries give zeros in place of NaN.
enum class ZeroedQueries : std::uint8_t {
  None,
  Masked,     // those whose biased scores are all -infinity
  Undefined,  // all whose softmax is NaN, as after PyTorch's test for it
};

}  // namespace keel
