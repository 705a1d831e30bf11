// What attention does with masks, as the IR, the plan and the kernels of both devices share it.
#pragma once

#include <algorithm>
#include <cstdint>
#include <string>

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

// How far from its own position a query sees, both ends included. Causal attention sees 0 ahead. The keys outside the
// window count as if their bias were -infinity.
struct KeyWindow {
  static constexpr int64_t kUnbounded = int64_t{1} << 48;

  int64_t behind = kUnbounded;  // at least -1
  int64_t ahead = kUnbounded;   // at least 0

  [[nodiscard]] constexpr bool hides() const { return behind != kUnbounded || ahead != kUnbounded; }
  bool operator==(const KeyWindow&) const = default;
};

// The keys [first, end).
struct KeySpan {
  int64_t first = 0;
  int64_t end = 0;
};

// Where the queries of one sample stand among its keys.
class SampleKeys {
 public:
  // Every key is in use.
  constexpr SampleKeys(int64_t keys, int64_t first_position)
      : used_(keys), first_position_(first_position), last_position_(KeyWindow::kUnbounded) {}
  // A query past the length is padding, and sees what the last real one does.
  constexpr SampleKeys(int64_t keys, int64_t first_position, int64_t length)
      : used_(std::clamp<int64_t>(length, 0, keys)), first_position_(first_position), last_position_(length - 1) {}

  // Neither end ever falls from one query to the next.
  [[nodiscard]] constexpr KeySpan seen_by(int64_t query, const KeyWindow& window) const {
    const int64_t position = std::min(first_position_ + query, last_position_);
    return {std::clamp<int64_t>(position - window.behind, 0, used_),
            std::clamp<int64_t>(position + window.ahead + 1, 0, used_)};
  }

 private:
  int64_t used_, first_position_, last_position_;
};

// As dumps and plans show them: " +causal +softcap=30".
std::string attention_text(const KeyWindow& window, float softcap);

}  // namespace keel
