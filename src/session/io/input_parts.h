// A caller's inputs, taken apart into the tensors of numbers that the plan takes.
#pragma once

#include "base/tensor.h"
#include "session/io/value_signature.h"

namespace keel::session {

class InputParts {
 public:
  // Checks what is not a tensor of numbers. Strings get their ids from RunStrings.
  InputParts(const ValueList& declared, std::span<const KeelrtTensor> given);

  // In the plan's order, without names.
  [[nodiscard]] std::span<const KeelrtTensor> all() const { return parts_; }

 private:
  void add(Tensor part);
  void add_absent(const ValueList& declared, const Whole& whole);
  void add_present(const Declaration& declared, const KeelrtTensor& value);
  void add_sequence(const Declaration& declared, std::span<const KeelrtTensor> tensors);

  std::vector<Tensor> held_;
  std::vector<KeelrtTensor> parts_;
};

}  // namespace keel::session
