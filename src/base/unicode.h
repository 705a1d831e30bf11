// Strings as Unicode characters.
#pragma once

#include <string>
#include <string_view>

namespace keel {

// From and to UTF-8. A byte that is not valid there stands for itself, so nothing is lost.
std::u32string decoded_text(std::string_view bytes);
std::string encoded_text(std::u32string_view characters);

char32_t to_lower(char32_t character);
char32_t to_upper(char32_t character);

}  // namespace keel
