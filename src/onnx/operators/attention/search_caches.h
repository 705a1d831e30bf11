// The KV caches that a search gives its decoder. Each is a composite whose body is the cache as the decoder's author
// expects it, so any node may read it. The attention operators look behind it, and then nothing is copied.
#pragma once

#include <string>

#include "base/composite_kind.h"
#include "ir/build.h"

namespace keel::onnx {

// A self-attention cache. Its rows lie in a buffer, and in a beam search among the rows of all the beams.
class BufferedCache final : public CompositeKind {
 public:
  enum Operand : std::uint8_t {
    kBuffer,  // [row, head, position, depth], or the keys and the values stacked
    kBeams,   // as following_beams takes them, with a beam's own number at each position not in use; may be absent
  };

  explicit BufferedCache(Dim length) : length_(std::move(length)) {}

  // The first `length` positions are in use, and the result has `shown` positions.
  static Value of(Value buffer, Value beams, const Dim& length, const Dim& shown);
  // A buffer grows, and is copied, once in many steps.
  static Dim room_for(const Dim& length) { return floor_div(length + 63, 64) * 64; }

  [[nodiscard]] std::string name() const override { return "buffered_cache"; }
  [[nodiscard]] const Dim& length() const { return length_; }

 private:
  Dim length_;
};

// A cross-attention cache, whose one operand holds each sample once for all its beams.
class SharedByBeams final : public CompositeKind {
 public:
  explicit SharedByBeams(Dim beams) : beams_(std::move(beams)) {}

  static Value of(Value cache, const Dim& beams);

  [[nodiscard]] std::string name() const override { return "shared_by_beams"; }
  [[nodiscard]] const Dim& beams() const { return beams_; }

 private:
  Dim beams_;
};

}  // namespace keel::onnx
