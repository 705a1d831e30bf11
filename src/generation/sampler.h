// Chooses a token from a row of logits, on the device that holds them. It is a small ONNX model, so it needs no kernel
// of its own and gives both devices the same meaning.
#pragma once

#include <memory>

#include "keelrt/generate.h"
#include "session/session.h"

namespace keel::generation {

// Fails for a value out of range. Settings that mean the same then compare equal, but for the seed.
KeelrtSampling normalised(KeelrtSampling sampling, int64_t vocabulary);

class Sampler {
 public:
  // `model` gives the device. The logits have that type and length.
  Sampler(const session::Session& model, DType dtype, int64_t vocabulary, const KeelrtSampling& sampling);

  [[nodiscard]] bool is_for(const KeelrtSampling& sampling) const;
  [[nodiscard]] bool penalises() const { return sampling_.repetition_penalty != 1; }

  // All are on the device.
  struct Operands {
    void* logits;
    void* draw;   // one float32 in [0, 1)
    void* seen;   // if it penalises: a Bool for each token, to which the chosen one is added
    void* token;  // one int64, which is written
  };
  void enqueue(const Operands& operands);
  void wait();

 private:
  DType dtype_;
  int64_t vocabulary_;
  KeelrtSampling sampling_;
  std::unique_ptr<session::Session> session_;
};

}  // namespace keel::generation
