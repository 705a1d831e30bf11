#include "api/copier.h"

#include <algorithm>

#include "api/signature.h"

namespace keel::api {

void Copier::copy(Device& device, const runtime::Memory& to, const runtime::Memory& from, int64_t bytes) {
  if (bytes == 0) return;
  if (device.info().is_host || (!to.on_device && !from.on_device)) {
    std::copy_n(static_cast<const char*>(from.data), bytes, static_cast<char*>(to.data));
    return;
  }
  const std::scoped_lock lock(mutex_);
  if (!stream_) stream_ = device.make_stream();
  const StreamScope scope(*stream_);
  if (!to.on_device) {
    stream_->download(to.data, from.data, bytes);
  } else if (from.on_device) {
    stream_->copy(to.data, from.data, bytes);
  } else {
    stream_->upload(to.data, from.data, bytes);
  }
  stream_->synchronize();
}

void Copier::copy(Device& device, KeelrtTensor& to, const KeelrtTensor& from) {
  const int64_t bytes = bytes_needed(from);
  check_buffer(from, bytes, "argument", "from");
  check_buffer(to, bytes, "argument", "to");
  copy(device, {to.data, is_on_device(to)}, {from.data, is_on_device(from)}, bytes);
  describe(to, dtype_of(from), shape_of(from));
}

}  // namespace keel::api
