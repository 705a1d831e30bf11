#include "tools/common/zip.h"

#define ZLIB_CONST
#include <zlib.h>

#include <climits>

#include "tools/common/bytes.h"

namespace keelrt::tools {
namespace {

constexpr std::string_view kMemberMark = "PK\3\4";
constexpr std::string_view kEntryMark = "PK\1\2";
constexpr std::string_view kEndMark = "PK\5\6";
constexpr std::string_view kWideEndMark = "PK\6\6";
constexpr std::string_view kLocatorMark = "PK\6\7";
constexpr size_t kLocatorBytes = 20;

constexpr uint64_t kStored = 0;
constexpr uint64_t kDeflated = 8;
constexpr uint64_t kGreatestDeflateRatio = 1032;

constexpr uint64_t kEncryptedFlag = 1;
constexpr uint64_t kUtf8Flag = 1 << 11;
constexpr uint64_t kWideFieldsTag = 1;
constexpr uint64_t kSeeWideField = 0xffffffff;
constexpr uint64_t kWideVersion = 45;
constexpr uint64_t kFirstDate = 0x21;  // 1980-01-01, so that equal outputs make equal files

ByteReader record_at(std::string_view file, uint64_t offset, std::string_view mark) {
  ByteReader record(file, offset);
  if (record.take(mark.size()) != mark) reject("the archive is damaged");
  return record;
}

uint64_t crc(std::string_view bytes, uint64_t so_far = 0) {
  return bytes.empty() ? so_far : crc32_z(so_far, reinterpret_cast<const Bytef*>(bytes.data()), bytes.size());
}

std::string inflated(std::string_view packed, uint64_t size, bool to_the_end) {
  if (size / kGreatestDeflateRatio > packed.size()) reject("its stated size of {} bytes is impossible", size);
  std::string bytes(size, '\0');
  z_stream stream{};
  if (inflateInit2(&stream, -MAX_WBITS) != Z_OK) throw std::bad_alloc();
  stream.next_in = reinterpret_cast<const Bytef*>(packed.data());
  stream.next_out = reinterpret_cast<Bytef*>(bytes.data());
  int status = Z_OK;
  while (status == Z_OK) {
    stream.avail_in = std::min<uint64_t>(packed.size() - stream.total_in, UINT_MAX);
    stream.avail_out = std::min<uint64_t>(size - stream.total_out, UINT_MAX);
    status = inflate(&stream, Z_NO_FLUSH);
  }
  const bool whole = (status == Z_STREAM_END || !to_the_end) && stream.total_out == size;
  inflateEnd(&stream);
  if (!whole) reject("its compressed data is damaged");
  return bytes;
}

bool is_stored(uint64_t method) {
  if (method != kStored && method != kDeflated) reject("it is compressed by method {}, not by deflate", method);
  return method == kStored;
}

// The directory's entries and their number.
std::pair<std::string_view, uint64_t> find_directory(std::string_view file) {
  const size_t end = file.rfind(kEndMark);
  if (end == std::string_view::npos) reject("the archive is truncated");
  const bool wide = end >= kLocatorBytes && file.substr(end - kLocatorBytes).starts_with(kLocatorMark);
  ByteReader record = wide ? record_at(file, ByteReader(file, end - kLocatorBytes + 8).number(8), kWideEndMark)
                           : record_at(file, end, kEndMark);
  record.take(wide ? 28 : 6);  // versions and disks
  const uint64_t count = record.number(wide ? 8 : 2);
  const uint64_t size = record.number(wide ? 8 : 4);
  return {ByteReader(file, record.number(wide ? 8 : 4)).take(size), count};
}

// Reads the first entry of `directory` and removes it.
ZipMember read_entry(std::string_view file, std::string_view& directory) {
  ByteReader entry = record_at(directory, 0, kEntryMark);
  ZipMember member;
  entry.take(4);  // versions
  if ((entry.number(2) & kEncryptedFlag) != 0) reject("the archive is encrypted");
  member.method = entry.number(2);
  entry.take(4);  // time and date
  member.checksum = entry.number(4);
  uint64_t packed_size = entry.number(4);
  member.size = entry.number(4);
  const uint64_t name_size = entry.number(2);
  const uint64_t extras_size = entry.number(2);
  const uint64_t comment_size = entry.number(2);
  entry.take(8);  // disk and attributes
  uint64_t offset = entry.number(4);
  member.name = entry.take(name_size);
  for (ByteReader extras(entry.take(extras_size)); extras.rest().size() >= 4;) {
    const uint64_t tag = extras.number(2);
    ByteReader fields(extras.take(extras.number(2)));
    for (uint64_t* field : {&member.size, &packed_size, &offset}) {
      if (tag == kWideFieldsTag && *field == kSeeWideField) *field = fields.number(8);
    }
  }
  entry.take(comment_size);
  directory = entry.rest();

  ByteReader header = record_at(file, offset, kMemberMark);
  header.take(22);  // what the entry has said already
  const uint64_t repeated_name_size = header.number(2);
  header.take(repeated_name_size + header.number(2));
  member.packed = header.take(packed_size);
  return member;
}

std::string u16(uint64_t value) { return little_endian(value, 2); }
std::string u32(uint64_t value) { return little_endian(value, 4); }
std::string u64(uint64_t value) { return little_endian(value, 8); }

}  // namespace

std::string ZipMember::start(uint64_t count) const {
  return is_stored(method) ? std::string(packed.substr(0, count)) : inflated(packed, std::min(count, size), false);
}

std::string ZipMember::unpack() const {
  std::string bytes = is_stored(method) ? std::string(packed) : inflated(packed, size, true);
  if (crc(bytes) != checksum) reject("its checksum is wrong, so the archive is damaged");
  return bytes;
}

bool is_zip(std::string_view file) { return file.starts_with(kMemberMark) || file.starts_with(kEndMark); }

std::vector<ZipMember> read_zip(std::string_view file) {
  auto [directory, count] = find_directory(file);
  std::vector<ZipMember> members;
  while (members.size() < count) members.push_back(read_entry(file, directory));
  return members;
}

void ZipWriter::add(std::string_view name, std::string_view head, std::string_view body) {
  if (name.size() > 0xffff) reject("a name of {} bytes is too long for the archive", name.size());
  const std::string size = u64(head.size() + body.size());
  const std::string fields = u16(kWideVersion) + u16(kUtf8Flag) + u16(kStored) + u16(0) + u16(kFirstDate) +
                             u32(crc(body, crc(head))) + u32(kSeeWideField) + u32(kSeeWideField) + u16(name.size());
  const auto wide_fields = [](const std::string& values) { return u16(kWideFieldsTag) + u16(values.size()) + values; };

  const std::string entry_extras = wide_fields(size + size + u64(offset_));
  const std::string no_comment_or_attributes(10, '\0');
  directory_ += std::string(kEntryMark) + u16(kWideVersion) + fields + u16(entry_extras.size()) +
                no_comment_or_attributes + u32(kSeeWideField) + std::string(name) + entry_extras;
  ++count_;

  const std::string extras = wide_fields(size + size);
  put(std::string(kMemberMark) + fields + u16(extras.size()) + std::string(name) + extras);
  put(head);
  put(body);
}

void ZipWriter::finish() {
  const uint64_t directory_offset = offset_;
  put(directory_);
  const uint64_t end_offset = offset_;
  const std::string end = u16(kWideVersion) + u16(kWideVersion) + u32(0) + u32(0) + u64(count_) + u64(count_) +
                          u64(directory_.size()) + u64(directory_offset);
  put(std::string(kWideEndMark) + u64(end.size()) + end);
  put(std::string(kLocatorMark) + u32(0) + u64(end_offset) + u32(1));
  const std::string see_wide_record(12, '\xff');
  put(std::string(kEndMark) + u32(0) + see_wide_record + u16(0));
}

void ZipWriter::put(std::string_view bytes) {
  stream_ << bytes;
  offset_ += bytes.size();
}

}  // namespace keelrt::tools
