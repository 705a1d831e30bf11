// The tensors of numbers that a plan gives, put together into the outputs that the caller asked for.
#pragma once

#include "session/io/value_signature.h"

namespace keel::session {

class OutputParts {
 public:
  // `parts` declares what the plan gives.
  OutputParts(const ValueList& declared, const Declarations& parts, std::span<KeelrtTensor> wanted);
  // Releases what the run allocated and deliver() did not hand on.
  ~OutputParts();
  OutputParts(const OutputParts&) = delete;
  OutputParts& operator=(const OutputParts&) = delete;

  [[nodiscard]] std::span<KeelrtTensor> all() { return parts_; }
  // After the run. Strings get their text from RunStrings.
  void deliver();

 private:
  struct Request {
    KeelrtTensor* output = nullptr;
    Whole whole;  // within parts_
  };

  std::vector<Request> requests_;
  std::vector<KeelrtTensor> parts_;
};

}  // namespace keel::session
