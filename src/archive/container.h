// What engine files and timing caches share: a header with a version and a checksum, and protobuf's wire format inside.
// docs/internals/formats.md specifies both.
#pragma once

#include <cstdint>
#include <ostream>
#include <span>
#include <string>
#include <string_view>

#include "os/mapped_file.h"

namespace keel::archive {

constexpr size_t kHeaderBytes = 32;

struct Format {
  std::string_view magic;  // 8 bytes
  std::string_view name;   // for messages
  uint64_t version;        // the one that is written, and the newest that can be read
};

struct Unsealed {
  uint64_t version = 0;
  SharedBytes body;
};

// The bytes must start with the magic. Fails with InvalidModel if they are damaged, and with Unsupported if they are of
// a later version.
Unsealed unseal(const Format& format, SharedBytes bytes);
void write_sealed(std::ostream& out, const Format& format, std::span<const SharedBytes> body);

[[noreturn]] void fail_damaged(const Format& format, std::string_view fault);

// Little-endian.
std::string word_bytes(uint64_t value);
uint64_t word_at(std::string_view bytes, size_t offset);

// The writing side of onnx::WireReader.
class WireWriter {
 public:
  WireWriter& integer(uint64_t field, int64_t value);
  WireWriter& bytes(uint64_t field, std::string_view value);
  WireWriter& integers(uint64_t field, std::span<const int64_t> values);
  WireWriter& message(uint64_t field, const WireWriter& inner) { return bytes(field, inner.text()); }

  [[nodiscard]] const std::string& text() const { return text_; }

 private:
  void varint(uint64_t value);

  std::string text_;
};

}  // namespace keel::archive
