// The C++ form of queue.h, which documents the behaviour.
#pragma once

#include "keelrt/keelrt.hpp"
#include "keelrt/queue.h"

namespace keelrt {

inline void enqueue(const Engine& engine, List<TensorView> inputs, std::span<TensorView> outputs, void* stream) {
  detail::check(keelrt_enqueue(engine.raw(), detail::raw(inputs.data()), inputs.size(), detail::raw(outputs.data()),
                               outputs.size(), stream));
}

inline void wait(const Engine& engine, void* stream) { detail::check(keelrt_wait(engine.raw(), stream)); }

inline void release_captures(const Engine& engine) { detail::check(keelrt_release_captures(engine.raw())); }

}  // namespace keelrt
