// A fatbin is a header and a run of entries, each a header and a payload:
//
//     fatbin   0 magic and version   6 u16 header size   8 u64 size of the entries
//     entry    0 u16 kind   4 u32 header size   8 u64 payload size   24 u16 minor and 26 u16 major version of the PTX
//              or of the cubin's ABI   28 u32 architecture   40 u64 flags   56 u64 size when unpacked
//              from 72, a cubin's attributes, from Blackwell on
#include "tools/diagnose/gpu_code/fatbin.h"

#include <algorithm>
#include <optional>

#include "tools/diagnose/gpu_code/fields.h"

namespace keelrt::diagnose {
namespace {

constexpr uint64_t kFatbinHeaderBytes = 16;
constexpr uint64_t kShortestEntryHeader = 48;
constexpr uint64_t kEntryHeaderBytes = 64;
constexpr uint64_t kAttributesOffset = 72;
constexpr uint64_t kPtxKind = 1;
constexpr uint64_t kCubinKind = 2;
constexpr uint64_t kOldCompressionFlag = 0x1000;
constexpr uint64_t kLz4Flag = 0x2000;
constexpr uint64_t kZstandardFlag = 0x8000;
constexpr uint64_t kExactFlag = 0x100000;
constexpr uint64_t kFamilyFlag = 0x200000;
constexpr uint64_t kGreatestArchitecture = 999;
constexpr uint64_t kGreatestImage = uint64_t{1} << 40;

// Blackwell's cubins have had it since CUDA 12.8, and all have it from 13.
constexpr uint64_t kNewCubinAbi = 8;
// From CUDA 13 the attributes start with this one, whose value says whether the architecture has an "a".
constexpr std::string_view kExactAttribute = "\x02\x09";
// In the old ABI, the ELF header's version is the toolkit's: 129 for 12.9.
constexpr size_t kToolkitOffset = 20;

int toolkit_of_ptx(uint64_t major, uint64_t minor) {
  if (major < 6 || major > 99 || minor > 9) return 0;
  if (major == 6) return static_cast<int>(minor < 3 ? 9000 + (10 * minor) : 10000 + (10 * (minor - 3)));
  // CUDA 12.6 brought no new version of PTX.
  return static_cast<int>((1000 * (major + 4)) + (10 * (major == 8 && minor > 5 ? minor + 1 : minor)));
}

// The first bytes of an LZ4 block; fewer if it is damaged. Each step is a count of literals, those, and a match.
std::string lz4_start(std::string_view block, size_t wanted) {
  std::string bytes;
  size_t at = 0;
  const auto next = [&]() -> size_t { return at < block.size() ? static_cast<uint8_t>(block[at++]) : 0; };
  const auto length = [&](size_t nibble) {
    size_t total = nibble;
    for (size_t more = nibble == 15 ? 255 : 0; more == 255; total += more) more = next();
    return total;
  };
  while (bytes.size() < wanted && at < block.size()) {
    const size_t token = next();
    for (size_t count = length(token >> 4); count > 0 && bytes.size() < wanted; --count)
      bytes += static_cast<char>(next());
    size_t distance = next();
    distance += 256 * next();
    if (distance == 0 || distance > bytes.size()) break;
    for (size_t count = length(token & 15) + 4; count > 0 && bytes.size() < wanted; --count)
      bytes += bytes[bytes.size() - distance];
  }
  return bytes;
}

// `start` is as much of the cubin as could be had.
int toolkit_of_cubin(uint64_t abi, int architecture, std::string_view start, std::string_view attributes) {
  if (abi >= kNewCubinAbi)
    return architecture < 100 || attributes.find(kExactAttribute) != std::string_view::npos ? 13000 : 12080;
  const int version = start.size() > kToolkitOffset ? static_cast<uint8_t>(start[kToolkitOffset]) : 0;
  return version < 30 || version >= 130 ? 0 : (version / 10 * 1000) + (version % 10 * 10);
}

Compression compression_of(uint64_t flags) {
  if ((flags & kZstandardFlag) != 0) return Compression::Zstandard;
  if ((flags & kLz4Flag) != 0) return Compression::Lz4;
  return (flags & kOldCompressionFlag) != 0 ? Compression::Other : Compression::None;
}

// Removes the entry from `entries` if it is sound.
std::optional<GpuImage> take_entry(std::string_view& entries) {
  if (entries.size() < kShortestEntryHeader) return std::nullopt;
  const uint64_t header_size = field<uint32_t>(entries, 4);
  const uint64_t payload_size = field<uint64_t>(entries, 8);
  if (header_size < kShortestEntryHeader || !has_part(entries, header_size, payload_size)) return std::nullopt;
  const std::string_view header = entries.substr(0, header_size);
  const std::string_view payload = entries.substr(header_size, payload_size);
  const uint64_t kind = field<uint16_t>(header, 0);
  const uint64_t minor = field<uint16_t>(header, 24);
  const uint64_t major = field<uint16_t>(header, 26);
  const uint64_t architecture = field<uint32_t>(header, 28);
  const uint64_t flags = field<uint64_t>(header, 40);
  GpuImage image{.kind = kind == kPtxKind     ? ImageKind::Ptx
                         : kind == kCubinKind ? ImageKind::Cubin
                                              : ImageKind::Other,
                 .architecture = static_cast<int>(architecture),
                 .variant = (flags & kExactFlag) != 0    ? 'a'
                            : (flags & kFamilyFlag) != 0 ? 'f'
                                                         : '\0',
                 .compression = compression_of(flags),
                 .stored_bytes = payload_size,
                 .bytes = payload_size};
  if (image.compression != Compression::None && header_size >= kEntryHeaderBytes)
    image.bytes = field<uint64_t>(header, 56);
  if (kind == 0 || architecture > kGreatestArchitecture || image.bytes > kGreatestImage) return std::nullopt;

  if (image.kind == ImageKind::Ptx) image.toolkit = toolkit_of_ptx(major, minor);
  if (image.kind == ImageKind::Cubin) {
    std::string start(image.compression == Compression::None ? payload.substr(0, kToolkitOffset + 1) : "");
    if (image.compression == Compression::Lz4) start = lz4_start(payload, kToolkitOffset + 1);
    image.toolkit =
        toolkit_of_cubin(minor, image.architecture, start, header.substr(std::min(kAttributesOffset, header_size)));
  }
  entries.remove_prefix(header_size + payload_size);
  return image;
}

// Removes from `bytes` all that it has read, so that a search for the next one never reads anything twice.
std::optional<Fatbin> take_fatbin(std::string_view& bytes) {
  const std::string_view start = bytes;
  bytes.remove_prefix(kFatbinMagic.size());
  if (start.size() < kFatbinHeaderBytes) return std::nullopt;
  const uint64_t header_size = field<uint16_t>(start, 6);
  const uint64_t size = field<uint64_t>(start, 8);
  if (header_size < kFatbinHeaderBytes || !has_part(start, header_size, size)) return std::nullopt;
  Fatbin fatbin;
  std::string_view entries = start.substr(header_size, size);
  while (const std::optional<GpuImage> image = take_entry(entries)) fatbin.images.push_back(*image);
  bytes = start.substr(header_size + size - entries.size());
  return entries.empty() ? std::optional(std::move(fatbin)) : std::nullopt;
}

}  // namespace

void find_fatbins(std::string_view bytes, bool are_embedded, std::vector<Fatbin>& fatbins) {
  // The magic's second byte is far rarer in machine code than its first.
  const std::string_view rare = kFatbinMagic.substr(1);
  for (size_t found = 0; (found = bytes.find(rare, 1)) != std::string_view::npos;) {
    bytes.remove_prefix(found - 1);
    if (!bytes.starts_with(kFatbinMagic)) {
      bytes.remove_prefix(1);
    } else if (std::optional<Fatbin> fatbin = take_fatbin(bytes)) {
      fatbin->is_embedded = are_embedded;
      if (!fatbin->images.empty()) fatbins.push_back(std::move(*fatbin));
    } else if (!are_embedded) {
      fail_damaged();
    }
  }
}

GpuImage describe_cubin(std::string_view cubin, std::string_view attributes) {
  const uint64_t abi = field<uint8_t>(cubin, 8);
  const uint64_t flags = field<uint32_t>(cubin, 48);
  const bool is_new = abi >= kNewCubinAbi;
  const auto architecture = static_cast<int>((is_new ? flags >> 8 : flags) & 0xff);
  const bool is_exact = attributes.starts_with(kExactAttribute) ? field<uint8_t>(attributes, 2) != 0
                                                                : (flags & (is_new ? 0x8 : 0x800)) != 0;
  return {.architecture = architecture,
          .variant = is_exact ? 'a' : '\0',
          .stored_bytes = cubin.size(),
          .bytes = cubin.size(),
          .toolkit = toolkit_of_cubin(abi, architecture, cubin, attributes)};
}

}  // namespace keelrt::diagnose
