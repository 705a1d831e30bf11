// Copies between the host and one device, outside any run. Thread-safe.
#pragma once

#include <memory>
#include <mutex>

#include "keelrt/keelrt.h"
#include "runtime/engine.h"

namespace keel::session {

class Copier {
 public:
  // Both return when the copy is complete. Every call names the same device.
  void copy(Device& device, const runtime::Memory& to, const runtime::Memory& from, int64_t bytes);
  // Checks both buffers, and gives `to` the type and shape of `from`.
  void copy(Device& device, KeelrtTensor& to, const KeelrtTensor& from);

 private:
  struct Lane {
    std::mutex mutex;
    std::unique_ptr<Stream> stream;
  };
  // The bus carries both directions at once.
  Lane to_device_;
  Lane to_host_;
};

}  // namespace keel::session
