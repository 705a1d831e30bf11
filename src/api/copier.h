// Copies between the host and one device, outside any run. Thread-safe.
#pragma once

#include <memory>
#include <mutex>

#include "keelrt/keelrt.h"
#include "runtime/engine.h"

namespace keel::api {

class Copier {
 public:
  // Both return when the copy is complete. Every call names the same device.
  void copy(Device& device, const runtime::Memory& to, const runtime::Memory& from, int64_t bytes);
  // Checks both buffers, and gives `to` the type and shape of `from`.
  void copy(Device& device, KeelrtTensor& to, const KeelrtTensor& from);

 private:
  std::mutex mutex_;
  std::unique_ptr<Stream> stream_;
};

}  // namespace keel::api
