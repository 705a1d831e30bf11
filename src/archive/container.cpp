#include "archive/container.h"

#include <array>
#include <vector>

#include "base/error.h"
#include "base/hash.h"
#include "onnx/format/wire.h"

namespace keel::archive {
namespace {

constexpr size_t kVersionAt = 8;
constexpr size_t kSizeAt = 16;
constexpr size_t kChecksumAt = 24;

}  // namespace

std::string word_bytes(uint64_t value) {
  std::string bytes;
  for (int shift = 0; shift < 64; shift += 8) bytes += static_cast<char>(value >> shift);
  return bytes;
}

uint64_t word_at(std::string_view bytes, size_t offset) {
  uint64_t value = 0;
  for (size_t index = 0; index < 8; ++index)
    value |= uint64_t{static_cast<uint8_t>(bytes.at(offset + index))} << (8 * index);
  return value;
}

void fail_damaged(const Format& format, std::string_view fault) {
  fail(ErrorCode::InvalidModel, "this {} is damaged: {}", format.name, fault);
}

Unsealed unseal(const Format& format, SharedBytes bytes) {
  const std::string_view all = bytes.bytes;
  if (all.size() < kHeaderBytes) fail_damaged(format, "it ends inside its header");
  if (const uint64_t size = word_at(all, kSizeAt); size != all.size())
    fail_damaged(format, formatted("it has {} bytes, but its header says {}", all.size(), size));
  bytes.bytes.remove_prefix(kHeaderBytes);
  if (hash_of(std::array{SharedBytes{all.substr(0, kChecksumAt)}, bytes}) != word_at(all, kChecksumAt))
    fail_damaged(format, "its checksum does not match");
  const uint64_t version = word_at(all, kVersionAt);
  if (version == 0) fail_damaged(format, "its format version is 0");
  if (version > format.version) {
    fail(ErrorCode::Unsupported,
         "this {} has format version {}, but this release of KeelRT reads up to {}; use a later one", format.name,
         version, format.version);
  }
  return {version, std::move(bytes)};
}

void write_sealed(std::ostream& out, const Format& format, std::span<const SharedBytes> body) {
  uint64_t size = kHeaderBytes;
  for (const SharedBytes& piece : body) size += piece.bytes.size();
  const std::string opening = std::string(format.magic) + word_bytes(format.version) + word_bytes(size);
  std::vector<SharedBytes> checked{{opening}};
  checked.insert(checked.end(), body.begin(), body.end());
  out << opening << word_bytes(hash_of(checked));
  for (const SharedBytes& piece : body) {
    out << piece.bytes;
    if (piece.file != nullptr) os::evict_mapped(piece.bytes);
  }
}

void WireWriter::varint(uint64_t value) { text_ += onnx::varint(value); }

WireWriter& WireWriter::integer(uint64_t field, int64_t value) {
  varint(field << 3);
  varint(static_cast<uint64_t>(value));
  return *this;
}

WireWriter& WireWriter::bytes(uint64_t field, std::string_view value) {
  varint((field << 3) | 2);
  varint(value.size());
  text_ += value;
  return *this;
}

WireWriter& WireWriter::integers(uint64_t field, std::span<const int64_t> values) {
  for (const int64_t value : values) integer(field, value);
  return *this;
}

}  // namespace keel::archive
