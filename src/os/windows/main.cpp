#include <fcntl.h>
#include <io.h>

#include <cstdio>
#include <cstdlib>
#include <vector>

#include "os/main.h"
#include "os/windows/system.h"

// Of the Universal C Runtime. MinGW declares it in no header.
extern "C" int _configure_wide_argv(int mode);

namespace keel::os {
namespace {

// The console outlives the program, so it gets its code page back, after Ctrl+C too.
void show_utf8() {
  static const UINT before = GetConsoleOutputCP();
  if (before == 0 || before == CP_UTF8) return;
  SetConsoleOutputCP(CP_UTF8);
  std::atexit([] {
    std::fflush(nullptr);
    SetConsoleOutputCP(before);
  });
  SetConsoleCtrlHandler(
      [](DWORD /*event*/) -> BOOL {
        SetConsoleOutputCP(before);
        return FALSE;
      },
      TRUE);
}

}  // namespace

void start_program(int& count, char**& words) {
  show_utf8();
  // A redirected stream gets the same bytes as a file would, and as on Linux.
  for (std::FILE* stream : {stdout, stderr}) {
    if (_fileno(stream) >= 0) _setmode(_fileno(stream), _O_BINARY);
  }
  // The narrow arguments have lost every letter that the system's code page lacks.
  constexpr int kWithoutExpandingWildcards = 1;
  if (_configure_wide_argv(kWithoutExpandingWildcards) != 0) throw std::bad_alloc();
  static std::vector<std::string> texts;
  static std::vector<char*> pointers;
  for (wchar_t** word = __wargv; *word != nullptr; ++word) texts.push_back(narrow(*word));
  for (std::string& text : texts) pointers.push_back(text.data());
  pointers.push_back(nullptr);
  count = static_cast<int>(texts.size());
  words = pointers.data();
}

}  // namespace keel::os
