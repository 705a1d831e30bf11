// Reads the small text files of /proc and /sys. What cannot be read is empty, or 0.
#pragma once

#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

namespace keel::os {

std::string read_text(const std::filesystem::path& path);
std::string first_line(const std::filesystem::path& path);
// In order of name.
std::vector<std::filesystem::path> entries_of(const std::filesystem::path& folder);

// Without empty parts.
std::vector<std::string_view> split(std::string_view text, std::string_view separators);
// The number that the text starts with.
double number_in(std::string_view text);
// The word after `key` on the line that starts with it.
std::string_view value_of(std::string_view text, std::string_view key);

double seconds_per_tick();

}  // namespace keel::os
