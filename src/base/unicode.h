// Text as Unicode: decoding what users give, code points, and letter case. Nothing here depends on the locale.
#pragma once

#include <string>
#include <string_view>

namespace keel {

// The text of a file or a request as UTF-8, without its byte-order mark. It may be UTF-8, UTF-16 or UTF-32. Bytes that
// are not valid UTF-8 are kept as they are, and a unit that is not valid UTF-16 or UTF-32 becomes U+FFFD.
std::string decode_text(std::string_view bytes);

// From and to UTF-8. A byte that is not valid there becomes a lone surrogate and back, so nothing is lost.
std::u32string code_points(std::string_view bytes);
std::string to_utf8(std::u32string_view characters);

// Unicode's simple case mappings.
char32_t to_lower(char32_t character);
char32_t to_upper(char32_t character);

}  // namespace keel
