// The C++ form of batching.h, which documents the behaviour.
#pragma once

#include "keelrt/batching.h"
#include "keelrt/keelrt.hpp"

namespace keelrt {

inline KeelrtBatching batching(const Engine& engine, List<TensorView> inputs = {}, List<const char*> outputs = {}) {
  KeelrtBatching facts{};
  detail::check(keelrt_engine_batching(engine.raw(), detail::raw(inputs.data()), inputs.size(), outputs.data(),
                                       outputs.size(), &facts));
  return facts;
}

}  // namespace keelrt
