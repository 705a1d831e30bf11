#include "base/unicode.h"

#include <array>
#include <bit>
#include <locale>
#include <optional>

#include "base/error.h"

namespace keel {
namespace {

// A stray byte becomes this plus its value: a surrogate, which no valid text holds.
constexpr char32_t kStrayBytes = 0xdc00;
// The least character that needs each number of bytes.
constexpr std::array<char32_t, 5> kLeast{0, 0, 0x80, 0x800, 0x10000};

std::optional<char32_t> multibyte_character(std::string_view bytes, size_t length) {
  if (length < 2 || length > 4 || length > bytes.size()) return std::nullopt;
  char32_t character = static_cast<uint8_t>(bytes[0]) & (0x7fU >> length);
  for (const char byte : bytes.substr(1, length - 1)) {
    if ((byte & 0xc0) != 0x80) return std::nullopt;
    character = (character << 6) | (byte & 0x3f);
  }
  const bool is_surrogate = character >= 0xd800 && character <= 0xdfff;
  return character < kLeast.at(length) || character > 0x10ffff || is_surrogate ? std::nullopt
                                                                               : std::optional(character);
}

const std::ctype<wchar_t>& letter_cases() {
  static const std::locale locale = [] {
    for (const char* name : {"C.UTF-8", "en_US.UTF-8"}) {
      try {
        return std::locale(name);
      } catch (const std::runtime_error&) {
        continue;
      }
    }
    fail(ErrorCode::Unsupported, "the case of letters beyond ASCII needs the locale C.UTF-8 or en_US.UTF-8");
  }();
  return std::use_facet<std::ctype<wchar_t>>(locale);
}

}  // namespace

std::u32string decoded_text(std::string_view bytes) {
  std::u32string characters;
  while (!bytes.empty()) {
    const auto first = static_cast<uint8_t>(bytes[0]);
    const auto length = static_cast<size_t>(std::countl_one(first));
    const std::optional<char32_t> character = multibyte_character(bytes, length);
    characters += character.value_or(length == 0 ? first : kStrayBytes + first);
    bytes.remove_prefix(character ? length : 1);
  }
  return characters;
}

std::string encoded_text(std::u32string_view characters) {
  std::string bytes;
  for (const char32_t character : characters) {
    if (character < 0x80 || (character & ~0xffU) == kStrayBytes) {
      bytes += static_cast<char>(character);
      continue;
    }
    int following = character < kLeast[3] ? 1 : character < kLeast[4] ? 2 : 3;
    bytes += static_cast<char>((0xff80U >> following) | (character >> (6 * following)));
    while (following-- > 0) bytes += static_cast<char>(0x80U | ((character >> (6 * following)) & 0x3fU));
  }
  return bytes;
}

char32_t to_lower(char32_t character) {
  if (character < 0x80) return character >= 'A' && character <= 'Z' ? character - 'A' + 'a' : character;
  return letter_cases().tolower(static_cast<wchar_t>(character));
}

char32_t to_upper(char32_t character) {
  if (character < 0x80) return character >= 'a' && character <= 'z' ? character - 'a' + 'A' : character;
  return letter_cases().toupper(static_cast<wchar_t>(character));
}

}  // namespace keel
