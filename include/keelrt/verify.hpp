// The C++ form of verify.h, which documents the behaviour.
#pragma once

#include <string>
#include <vector>

#include "keelrt/keelrt.hpp"
#include "keelrt/verify.h"

namespace keelrt {

enum class Verdict : int32_t { Agrees = KEELRT_AGREES, Departs = KEELRT_DEPARTS, Overflows = KEELRT_OVERFLOWS };

struct Verification {
  struct Output {
    std::string name;
    double error = 0;
    double limit = 0;
  };
  Verdict verdict = Verdict::Agrees;
  std::string summary;
  std::string nodes;
  std::string kernel;
  size_t kernels_checked = 0;
  std::vector<Output> outputs;
};

inline Verification verify(const Engine& engine, List<TensorView> inputs, double tolerance = 0) {
  const KeelrtVerification* raw = nullptr;
  KeelrtOwner* owner = nullptr;
  detail::check(keelrt_verify(engine.raw(), detail::raw(inputs.data()), inputs.size(), tolerance, &raw, &owner));
  const detail::Owner held(owner);
  Verification result{
      static_cast<Verdict>(raw->verdict), raw->summary, raw->nodes, raw->kernel, raw->kernels_checked, {}};
  for (const KeelrtOutputCheck& output : std::span(raw->outputs, raw->output_count))
    result.outputs.push_back({output.name, output.error, output.limit});
  return result;
}

}  // namespace keelrt
