// Tensors for the runs of the generation loop.
#pragma once

#include <algorithm>
#include <cstdint>
#include <memory>
#include <span>

#include "base/checked.h"
#include "base/tensor.h"
#include "session/session.h"

namespace keel::generation {

// CUDA's handle of the calling thread's own stream, so that generators on different threads do not wait for each other.
inline void* thread_stream() { return reinterpret_cast<void*>(uintptr_t{2}); }  // NOLINT(performance-no-int-to-ptr)

inline KeelrtTensor tensor_at(const char* name, DType dtype, const std::vector<int64_t>& shape, void* data,
                              bool on_device = true) {
  KeelrtTensor tensor{.name = name,
                      .location = on_device ? KEELRT_DEVICE : KEELRT_HOST,
                      .data = data,
                      .bytes = static_cast<size_t>(checked_mul(checked_product(shape), size_of(dtype)))};
  session::describe(tensor, dtype, shape);
  return tensor;
}

// These return when the copy is complete. They do not follow the runs that are queued.
inline void copy_bytes(session::Session& session, void* to, bool to_device, const void* from, bool from_device,
                       int64_t bytes) {
  KeelrtTensor target = tensor_at(nullptr, DType::U8, {bytes}, to, to_device);
  session.copy(target, tensor_at(nullptr, DType::U8, {bytes}, const_cast<void*>(from), from_device));
}

inline std::shared_ptr<void> uploaded(session::Session& session, const Tensor& tensor) {
  std::shared_ptr<void> memory = session.device().allocate(std::ssize(tensor.bytes()));
  copy_bytes(session, memory.get(), true, tensor.data(), false, std::ssize(tensor.bytes()));
  return memory;
}

inline char* bytes_of(const std::shared_ptr<void>& memory) { return static_cast<char*>(memory.get()); }

}  // namespace keel::generation
