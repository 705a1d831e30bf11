// Decoding text, code points and letter case.
#include "base/unicode.h"

#include <gtest/gtest.h>

#include <random>
#include <string>
#include <string_view>

namespace keel {
namespace {

using namespace std::string_view_literals;

template <class Unit>
std::string saved_as(std::basic_string_view<Unit> text, bool is_big_endian) {
  std::string bytes;
  for (const Unit unit : text) {
    for (size_t index = 0; index < sizeof(Unit); ++index)
      bytes += static_cast<char>(unit >> (8 * (is_big_endian ? sizeof(Unit) - 1 - index : index)));
  }
  return bytes;
}

TEST(Unicode, DecodesEachEncodingByItsMark) {
  constexpr auto kText = "é\0🙂\r\n"sv;
  EXPECT_EQ(decode_text(kText), kText);
  EXPECT_EQ(decode_text("\ufeffé\0🙂\r\n"sv), kText);
  for (const bool is_big_endian : {false, true}) {
    EXPECT_EQ(decode_text(saved_as(u"\ufeffé\0🙂\r\n"sv, is_big_endian)), kText);
    EXPECT_EQ(decode_text(saved_as(U"\ufeffé\0🙂\r\n"sv, is_big_endian)), kText);
    EXPECT_EQ(decode_text(saved_as(u"\ufeff"sv, is_big_endian)), "");
  }
}

TEST(Unicode, DecodesShortAndDamagedText) {
  for (const std::string_view text : {"", "a", "é", "abc", "caf\xe9\nth\xe9"}) {
    EXPECT_EQ(decode_text(text), text);
    EXPECT_EQ(decode_text("\ufeff" + std::string(text)), text);
  }
  EXPECT_EQ(decode_text("\xff\xfe\x00\xdcz\x00"sv), "\ufffdz");
}

TEST(Unicode, AnyBytesDecodeAndSurviveAsCodePoints) {
  constexpr auto kBytes = "\0\0a\n\x80\x9f\xa9\xbb\xbf\xc0\xc3\xd8\xdc\xe0\xed\xef\xf0\xf4\xfe\xfe\xff\xff"sv;
  std::mt19937 random(1);
  for (int trial = 0; trial < 50'000; ++trial) {
    std::string bytes(random() % 12, ' ');
    for (char& byte : bytes) byte = kBytes[random() % kBytes.size()];
    ASSERT_EQ(to_utf8(code_points(bytes)), bytes);
    ASSERT_LE(decode_text(bytes).size(), 2 * bytes.size() + 3);
  }
  EXPECT_EQ(code_points("a\xe9é🙂"), (std::u32string{'a', 0xdce9, 0xe9, 0x1f642}));
}

TEST(Unicode, LetterCaseFollowsTheSimpleMappings) {
  const auto mapped = [](std::u32string text, char32_t (*change)(char32_t)) {
    for (char32_t& character : text) character = change(character);
    return to_utf8(text);
  };
  EXPECT_EQ(mapped(U"AÉΣЖİẞǅ𐐀1中", to_lower), "aéσжißǆ𐐨1中");
  EXPECT_EQ(mapped(U"aéςжıßǅ𐐨1中", to_upper), "AÉΣЖIßǄ𐐀1中");
}

}  // namespace
}  // namespace keel
