// Lines as trtexec writes them: information to standard output, and warnings and errors to standard error.
#pragma once

#include <array>
#include <ctime>

#include "tools/common/text.h"

namespace keelrt::tools::cli::trtexec {

inline void log_line(char severity, std::string_view text) {
  const std::time_t now = std::time(nullptr);
  std::array<char, 32> stamp{};
  std::strftime(stamp.data(), stamp.size(), "%m/%d/%Y-%H:%M:%S", std::localtime(&now));
  std::FILE* to = severity == 'I' ? stdout : stderr;
  std::fputs(formatted("[{}] [{}] {}\n", stamp.data(), severity, text).c_str(), to);
  std::fflush(to);
}

template <class... Args>
void inform(std::format_string<const Args&...> pattern, const Args&... args) {
  log_line('I', formatted(pattern, args...));
}

template <class... Args>
void warn(std::format_string<const Args&...> pattern, const Args&... args) {
  log_line('W', formatted(pattern, args...));
}

}  // namespace keelrt::tools::cli::trtexec
