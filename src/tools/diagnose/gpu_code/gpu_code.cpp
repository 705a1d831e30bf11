#include "tools/diagnose/gpu_code/gpu_code.h"

#include <algorithm>
#include <array>
#include <charconv>

#include "tools/diagnose/gpu_code/fatbin.h"
#include "tools/diagnose/gpu_code/fields.h"

namespace keelrt::diagnose {
namespace {

using keel::ErrorCode;

constexpr std::string_view kElfMagic = "\177ELF";
constexpr std::string_view kArchiveMagic = "!<arch>\n";
constexpr std::string_view kThinArchiveMagic = "!<thin>\n";
constexpr std::string_view kWindowsMagic = "MZ\x90";

constexpr uint64_t kObjectType = 1;
constexpr uint64_t kProgramType = 2;
constexpr uint64_t kCudaMachine = 190;
constexpr uint64_t kSectionHeaderBytes = 64;
constexpr uint64_t kSeeFirstSection = 0xffff;
constexpr uint64_t kDataSection = 1;
constexpr uint64_t kDynamicSection = 6;
constexpr uint64_t kStringSection = 3;
constexpr uint64_t kCodeFlag = 4;
constexpr uint64_t kNeededTag = 1;

struct Section {
  std::string_view name;
  uint64_t type = 0;
  uint64_t link = 0;
  bool is_code = false;
  std::string_view bytes;  // only of the three types above
};

std::string_view name_at(std::string_view strings, uint64_t offset) {
  constexpr size_t kLongestName = 255;
  const std::string_view rest = strings.substr(std::min<uint64_t>(offset, strings.size()), kLongestName);
  return rest.substr(0, rest.find('\0'));
}

std::vector<Section> sections_of(std::string_view elf) {
  const uint64_t table_offset = field<uint64_t>(elf, 40);
  if (table_offset == 0) return {};
  // Numbers that do not fit the file's header stand in the first section's.
  const std::string_view first = part(elf, table_offset, kSectionHeaderBytes);
  const uint64_t count = field<uint16_t>(elf, 60) != 0 ? field<uint16_t>(elf, 60) : field<uint32_t>(first, 32);
  const uint64_t names =
      field<uint16_t>(elf, 62) != kSeeFirstSection ? field<uint16_t>(elf, 62) : field<uint32_t>(first, 40);
  const std::string_view table = part(elf, table_offset, count * kSectionHeaderBytes);
  const auto header_of = [&](uint64_t index) { return part(table, index * kSectionHeaderBytes, kSectionHeaderBytes); };
  const auto bytes_of = [&](std::string_view header) {
    return part(elf, field<uint64_t>(header, 24), field<uint64_t>(header, 32));
  };
  const std::string_view strings = bytes_of(header_of(names));
  std::vector<Section> sections;
  uint64_t total = 0;
  for (uint64_t index = 0; index < count; ++index) {
    const std::string_view header = header_of(index);
    Section& section =
        sections.emplace_back(name_at(strings, field<uint32_t>(header, 0)), field<uint32_t>(header, 4),
                              field<uint32_t>(header, 40), (field<uint64_t>(header, 8) & kCodeFlag) != 0);
    if (section.type == kDataSection || section.type == kDynamicSection || section.type == kStringSection ||
        section.name == ".nv.compat") {
      section.bytes = bytes_of(header);
    }
    total += section.bytes.size();
  }
  if (total > elf.size()) fail_damaged();  // They overlap.
  return sections;
}

void add_needed_libraries(const std::vector<Section>& sections, GpuCode& code) {
  constexpr size_t kEntryBytes = 16;
  const auto dynamic = std::ranges::find(sections, kDynamicSection, &Section::type);
  if (dynamic == sections.end() || dynamic->link >= sections.size()) return;
  for (size_t at = 0; at + kEntryBytes <= dynamic->bytes.size(); at += kEntryBytes) {
    if (field<uint64_t>(dynamic->bytes, at) == kNeededTag)
      code.needed_libraries.emplace_back(
          name_at(sections[dynamic->link].bytes, field<uint64_t>(dynamic->bytes, at + 8)));
  }
}

// Returns the format.
std::string_view read_elf(std::string_view elf, Search search, GpuCode& code) {
  const bool is_wide_and_little_endian = part(elf, kElfMagic.size(), 2) == "\2\1";
  const std::vector<Section> sections = is_wide_and_little_endian ? sections_of(elf) : std::vector<Section>();
  const auto named = [&](std::string_view name) { return std::ranges::find(sections, name, &Section::name); };
  if (is_wide_and_little_endian && field<uint16_t>(elf, 18) == kCudaMachine) {
    const auto attributes = named(".nv.compat");
    code.fatbins.push_back({{describe_cubin(elf, attributes != sections.end() ? attributes->bytes : "")}});
    return "cubin";
  }
  const uint64_t type = field<uint16_t>(elf, 16);
  if (sections.empty() && search == Search::Everywhere) find_fatbins(elf, true, code.fatbins);
  for (const Section& section : sections) {
    if (section.name == "__nv_relfatbin") {
      // Once a file is linked, the driver is given only the result.
      if (type == kObjectType) find_fatbins(section.bytes, false, code.fatbins);
    } else if (section.name == ".nv_fatbin") {
      find_fatbins(section.bytes, false, code.fatbins);
    } else if (search == Search::Everywhere && section.type == kDataSection && !section.is_code) {
      find_fatbins(section.bytes, true, code.fatbins);
    }
  }
  add_needed_libraries(sections, code);
  if (type == kObjectType) return "object file";
  return type == kProgramType || named(".interp") != sections.end() ? "program" : "shared library";
}

void read_archive(std::string_view archive, Search search, GpuCode& code) {
  constexpr uint64_t kMemberHeaderBytes = 60;
  for (uint64_t at = kArchiveMagic.size(); at < archive.size();) {
    const std::string_view header = part(archive, at, kMemberHeaderBytes);
    const std::string_view digits = header.substr(48, 10);
    uint64_t size = 0;
    if (std::from_chars(digits.data(), digits.data() + digits.size(), size).ec != std::errc() ||
        !header.ends_with("`\n"))
      fail_damaged();
    const std::string_view member = part(archive, at + kMemberHeaderBytes, size);
    if (member.starts_with(kElfMagic)) {
      read_elf(member, search, code);
    } else if (search == Search::Everywhere) {
      find_fatbins(member, true, code.fatbins);
    }
    at += kMemberHeaderBytes + size + (size % 2);
  }
}

}  // namespace

bool is_binary(std::string_view file) {
  return std::ranges::any_of(std::array{kElfMagic, kArchiveMagic, kThinArchiveMagic, kWindowsMagic, kFatbinMagic},
                             [&](std::string_view magic) { return file.starts_with(magic); });
}

GpuCode read_gpu_code(std::string_view file, Search search) {
  GpuCode code;
  if (file.starts_with(kElfMagic)) {
    code.format = read_elf(file, search, code);
  } else if (file.starts_with(kArchiveMagic)) {
    code.format = "static archive";
    read_archive(file, search, code);
  } else if (file.starts_with(kFatbinMagic)) {
    code.format = "fatbin";
    find_fatbins(file, false, code.fatbins);
  } else if (file.starts_with(kWindowsMagic)) {
    code.format = "Windows library or program";
    find_fatbins(file, true, code.fatbins);
  } else if (file.starts_with(kThinArchiveMagic)) {
    keel::fail(ErrorCode::InvalidArgument, "this is a thin archive, which only names its objects. Inspect those");
  } else {
    keel::fail(ErrorCode::InvalidArgument, "this is not a library, a program or a fatbin");
  }
  return code;
}

}  // namespace keelrt::diagnose
