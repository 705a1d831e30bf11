#include <algorithm>
#include <csignal>
#include <cstdlib>

#include "base/text.h"
#include "os/child.h"
#include "os/windows/system.h"

namespace keel::os {
namespace {

// Quotes an argument so that the C runtime reads it back unchanged. Backslashes are special only before a quote.
std::string quoted(const std::string& word) {
  if (!word.empty() && word.find_first_of(" \t\n\v\"") == std::string::npos) return word;
  std::string text = "\"";
  size_t backslashes = 0;
  for (const char letter : word) {
    if (letter == '"') text.append(backslashes + 1, '\\');
    backslashes = letter == '\\' ? backslashes + 1 : 0;
    text += letter;
  }
  return text.append(backslashes, '\\') + '"';
}

// Windows hands a batch file's command line to cmd, which has rules of its own.
bool would_cmd_misread(const std::vector<std::string>& command) {
  const std::string name = lower_case(full_path(command.front()).string());
  return (name.ends_with(".bat") || name.ends_with(".cmd")) &&
         std::ranges::any_of(
             command, [](const std::string& word) { return word.find_first_of("&|<>^%\"\r\n") != std::string::npos; });
}

// The console sends its keys to the child too.
BOOL WINAPI leave_keys_to_child(DWORD event) {
  return event == CTRL_C_EVENT || event == CTRL_BREAK_EVENT ? TRUE : FALSE;
}

}  // namespace

Ending run_child(const std::vector<std::string>& command, ChildOutput output, FunctionRef<void()> prepare) {
  std::wstring line;
  for (const std::string& word : command) line += (line.empty() ? L"" : L" ") + wide(quoted(word));
  STARTUPINFOW start{.cb = sizeof(start),
                     .dwFlags = STARTF_USESTDHANDLES,
                     .hStdInput = GetStdHandle(STD_INPUT_HANDLE),
                     .hStdOutput = GetStdHandle(output == ChildOutput::Same ? STD_OUTPUT_HANDLE : STD_ERROR_HANDLE),
                     .hStdError = GetStdHandle(STD_ERROR_HANDLE)};
  prepare();
  if (would_cmd_misread(command))
    return {kCannotStart, 0, "a batch file's arguments cannot hold any of & | < > ^ % \""};
  PROCESS_INFORMATION child{};
  if (CreateProcessW(nullptr, line.data(), nullptr, nullptr, TRUE, 0, nullptr, nullptr, &start, &child) == 0) {
    const DWORD code = GetLastError();
    const bool is_missing = code == ERROR_FILE_NOT_FOUND || code == ERROR_PATH_NOT_FOUND;
    return {is_missing ? kNotFound : kCannotStart, 0, reason_for(code)};
  }
  const Handle process(child.hProcess);
  const Handle thread(child.hThread);
  SetConsoleCtrlHandler(leave_keys_to_child, TRUE);
  WaitForSingleObject(process.get(), INFINITE);
  SetConsoleCtrlHandler(leave_keys_to_child, FALSE);
  DWORD status = 0;
  GetExitCodeProcess(process.get(), &status);
  if (status == STATUS_CONTROL_C_EXIT) return {kFirstSignalStatus + SIGINT, SIGINT};
  return {static_cast<int>(status)};
}

// Ctrl+C is the only signal under Windows. exit() gives the console its code page back.
void end_by_signal(int /*signal*/) { std::exit(static_cast<int>(STATUS_CONTROL_C_EXIT)); }

}  // namespace keel::os
