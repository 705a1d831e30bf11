// A loop program that is a function of one byte, as activations between quantised values are, runs as a table.
#pragma once

#include <memory>
#include <optional>

#include "backends/cpu/device/device.h"
#include "plan/loop_program.h"

namespace keel::cpu {

class ByteTable {
 public:
  // Nothing unless each element of the output depends only on the byte at its place in the one input.
  static std::optional<ByteTable> of(const Machine& machine, const loop::Program& program);

  // Null if the interpreter, which would take that many cycles, is as quick.
  [[nodiscard]] std::unique_ptr<Launch> launch(const Machine& machine, int64_t count, double interpreted_cycles) const;

 private:
  std::shared_ptr<const void> entries_;
  int64_t entry_bytes_ = 0;
  bool is_identity_ = false;
};

}  // namespace keel::cpu
