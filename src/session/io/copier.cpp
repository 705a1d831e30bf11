#include "session/io/copier.h"

#include <algorithm>

#include "session/io/signature.h"

namespace keel::session {

void Copier::copy(Device& device, const runtime::Memory& to, const runtime::Memory& from, int64_t bytes) {
  if (bytes == 0) return;
  if (device.info().is_host || (!to.on_device && !from.on_device)) {
    std::copy_n(static_cast<const char*>(from.data), bytes, static_cast<char*>(to.data));
    return;
  }
  auto& [mutex, stream] = to.on_device ? to_device_ : to_host_;
  const std::scoped_lock lock(mutex);
  if (!stream) stream = device.make_stream();
  const StreamScope scope(*stream);
  if (!to.on_device) {
    stream->download(to.data, from.data, bytes);
  } else if (from.on_device) {
    stream->copy(to.data, from.data, bytes);
  } else {
    stream->upload(to.data, from.data, bytes);
  }
  stream->synchronize();
}

void Copier::copy(Device& device, KeelrtTensor& to, const KeelrtTensor& from) {
  const int64_t bytes = bytes_needed(from);
  check_buffer(from, bytes, "argument", "from");
  check_buffer(to, bytes, "argument", "to");
  copy(device, {to.data, is_on_device(to)}, {from.data, is_on_device(from)}, bytes);
  describe(to, dtype_of(from), shape_of(from));
}

}  // namespace keel::session
