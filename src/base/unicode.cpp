#include "base/unicode.h"

#include <rapidjson/encodedstream.h>
#include <rapidjson/stringbuffer.h>

#include <algorithm>
#include <boost/locale/utf.hpp>
#include <boost/spirit/home/support/char_encoding/unicode.hpp>
#include <iterator>

namespace keel {
namespace {

using Utf8 = boost::locale::utf::utf_traits<char>;
using UnicodeData = boost::spirit::char_encoding::unicode;

// A stray byte becomes this plus its value: a surrogate, which no valid text holds.
constexpr char32_t kStrayBytes = 0xdc00;
constexpr char32_t kLastCodePoint = 0x10ffff;
constexpr unsigned kReplacementCharacter = 0xfffd;

}  // namespace

std::string decode_text(std::string_view bytes) {
  // RapidJSON's stream needs four bytes to find the encoding, and a file may hold only its mark.
  constexpr size_t kLeastBytes = 4;
  const std::string padded = std::string(bytes.substr(0, kLeastBytes)).append(kLeastBytes, '\0');
  rapidjson::MemoryStream source(bytes.size() < kLeastBytes ? padded.data() : bytes.data(),
                                 std::max(bytes.size(), kLeastBytes));
  rapidjson::AutoUTFInputStream<unsigned, rapidjson::MemoryStream> input(source);
  // Transcoding would lose the bytes after a Latin-1 letter, even a line's end, so UTF-8 is passed on as it is. The
  // stream has read one unit past the mark.
  if (input.GetType() == rapidjson::kUTF8) return std::string(bytes.substr(input.Tell() - 1));

  rapidjson::StringBuffer text;
  while (input.Peek() != 0 || input.Tell() < bytes.size()) {
    if (!rapidjson::Transcoder<rapidjson::AutoUTF<unsigned>, rapidjson::UTF8<>>::Transcode(input, text))
      rapidjson::UTF8<>::Encode(text, kReplacementCharacter);
  }
  return {text.GetString(), text.GetSize()};
}

std::u32string code_points(std::string_view bytes) {
  std::u32string characters;
  while (!bytes.empty()) {
    const char* next = bytes.data();
    const char32_t character = Utf8::decode(next, bytes.data() + bytes.size());
    const bool is_valid = character <= kLastCodePoint;
    characters += is_valid ? character : kStrayBytes + static_cast<unsigned char>(bytes[0]);
    bytes.remove_prefix(is_valid ? next - bytes.data() : 1);
  }
  return characters;
}

std::string to_utf8(std::u32string_view characters) {
  std::string bytes;
  for (const char32_t character : characters) {
    if ((character & ~0xffU) == kStrayBytes) {
      bytes += static_cast<char>(character);
    } else {
      Utf8::encode(character, std::back_inserter(bytes));
    }
  }
  return bytes;
}

char32_t to_lower(char32_t character) {
  return character <= kLastCodePoint ? UnicodeData::tolower(character) : character;
}

char32_t to_upper(char32_t character) {
  return character <= kLastCodePoint ? UnicodeData::toupper(character) : character;
}

}  // namespace keel
