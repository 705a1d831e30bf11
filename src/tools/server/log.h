// The server's messages. Addresses and readiness go to standard output, and everything else to standard error.
#pragma once

#include <algorithm>
#include <cstdio>
#include <string>

#include "base/format.h"
#include "base/notice.h"

namespace keelrt::server {

inline void write_line(std::FILE* stream, std::string line) {
  // A name from a request must not forge a line, or move a terminal's cursor.
  std::ranges::replace_if(line, [](unsigned char letter) { return letter < ' '; }, ' ');
  std::fprintf(stream, "%s\n", line.c_str());
  std::fflush(stream);
}

template <class... Args>
void announce(std::format_string<const Args&...> pattern, const Args&... args) {
  write_line(stdout, keel::formatted(pattern, args...));
}

template <class... Args>
void log(std::format_string<const Args&...> pattern, const Args&... args) {
  write_line(stderr, "keelrt: " + keel::formatted(pattern, args...));
}

inline void advise(std::string_view event, std::string_view advice) { log("{}", keel::notice_text(event, advice)); }

}  // namespace keelrt::server
