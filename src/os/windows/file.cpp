#include <cerrno>
#include <cstring>
#include <fstream>
#include <random>
#include <vector>

#include "base/error.h"
#include "base/hash.h"
#include "os/file.h"
#include "os/path.h"
#include "os/windows/system.h"

namespace keel::os {
namespace {

namespace fs = std::filesystem;

// In milliseconds. Virus scanners and the indexer hold a new file for a moment.
constexpr DWORD kLongestPause = 512;
constexpr std::string_view kInUse = "another program has it open";

[[noreturn]] void fail_to(std::string_view action, std::string_view reason) {
  fail(ErrorCode::NoSuchFile, "cannot {} it: {}", action, reason);
}

fs::path spare_name_beside(const fs::path& file, std::string_view ending) {
  std::random_device random;
  return system_path(file.parent_path() / formatted(".keelrt-{:08x}{:08x}.{}", random(), random(), ending));
}

// In one step, even if `to` is open. Only NTFS and ReFS can.
bool rename_as_posix_does(const fs::path& from, const fs::path& to) {
  const size_t name_bytes = to.native().size() * sizeof(wchar_t);
  std::vector<std::byte> memory(sizeof(FILE_RENAME_INFO) + name_bytes);
  auto* request = reinterpret_cast<FILE_RENAME_INFO*>(memory.data());
  request->Flags = FILE_RENAME_FLAG_REPLACE_IF_EXISTS | FILE_RENAME_FLAG_POSIX_SEMANTICS;
  request->FileNameLength = static_cast<DWORD>(name_bytes);
  std::memcpy(memory.data() + offsetof(FILE_RENAME_INFO, FileName), to.c_str(), name_bytes);
  const Handle file = open_existing(from, DELETE);
  return SetFileInformationByHandle(file.get(), FileRenameInfoEx, request, static_cast<DWORD>(memory.size())) != 0;
}

// Elsewhere a file that an engine has mapped cannot be replaced, but it can be renamed. It then goes with its last
// handle.
bool rename_after_moving_aside(const fs::path& from, const fs::path& to) {
  const fs::path aside = spare_name_beside(to, "old");
  if (MoveFileExW(to.c_str(), aside.c_str(), 0) == 0) return false;
  if (MoveFileExW(from.c_str(), to.c_str(), MOVEFILE_WRITE_THROUGH) == 0) {
    const DWORD code = GetLastError();
    MoveFileExW(aside.c_str(), to.c_str(), 0);
    SetLastError(code);
    return false;
  }
  open_existing(aside, DELETE, FILE_FLAG_DELETE_ON_CLOSE);
  return true;
}

void check_not_in_use(const fs::path& path) {
  for (DWORD pause = 1; !open_existing(path, DELETE) && GetLastError() == ERROR_SHARING_VIOLATION; pause *= 2) {
    if (pause > kLongestPause) fail_to("replace", kInUse);
    Sleep(pause);
  }
}

// Windows would refuse these names, or take "a:b" for a hidden stream of the file "a", and "a." for "a" itself.
void check_name(const fs::path& path) {
  const std::string name = path.filename().string();
  if (const size_t at = name.find_first_of("<>:\"|?*"); at != std::string::npos)
    fail(ErrorCode::InvalidArgument, "Windows allows no {} in a file's name", name[at]);
  if (name.ends_with('.') || name.ends_with(' '))
    fail(ErrorCode::InvalidArgument, "Windows allows no dot or space at the end of a file's name");
}

}  // namespace

void check_replaceable(const fs::path& path) {
  if (path.empty()) fail(ErrorCode::InvalidArgument, "the file's name is empty");
  check_name(path);
  const fs::path target = destination(path);
  const DWORD attributes = GetFileAttributesW(system_path(target).c_str());
  const bool exists = attributes != INVALID_FILE_ATTRIBUTES;
  const bool is_device = full_path(path).native().starts_with(LR"(\\.\)");
  if (is_device || (exists && (attributes & FILE_ATTRIBUTE_DIRECTORY) != 0))
    fail(ErrorCode::InvalidArgument, "it exists and is not a plain file");
  if (exists && (attributes & FILE_ATTRIBUTE_READONLY) != 0) fail(ErrorCode::InvalidArgument, "it is read-only");
  const fs::path folder = target.parent_path();
  if (BY_HANDLE_FILE_INFORMATION facts{}; !read_facts(open_existing(folder / "", 0), facts) || !is_folder(facts))
    fail(ErrorCode::NoSuchFile, "there is no folder {}", folder.string());
  check_not_in_use(target);
}

void move_file(const fs::path& given_from, const fs::path& given_to) {
  const fs::path from = system_path(given_from);
  const fs::path to = system_path(given_to);
  for (DWORD pause = 1;; pause *= 2) {
    if (MoveFileExW(from.c_str(), to.c_str(), MOVEFILE_REPLACE_EXISTING | MOVEFILE_WRITE_THROUGH) != 0) return;
    const DWORD code = GetLastError();
    if (code != ERROR_ACCESS_DENIED && code != ERROR_SHARING_VIOLATION) fail_to("replace", reason_for(code));
    if (rename_as_posix_does(from, to) || rename_after_moving_aside(from, to)) return;
    if (const DWORD last = GetLastError(); pause > kLongestPause)
      fail_to("replace", last == ERROR_SHARING_VIOLATION ? std::string(kInUse) : reason_for(code));
    Sleep(pause);
  }
}

void replace_file(const fs::path& path, FunctionRef<void(std::ostream&)> write) {
  check_replaceable(path);
  const fs::path target = destination(path);
  const fs::path partial = spare_name_beside(target, "partial");
  try {
    std::ofstream file(partial, std::ios::binary);
    if (!file) fail_to("create", std::generic_category().message(errno));
    write(file);
    file.close();
    if (!file) fail_to("write", std::generic_category().message(errno));
    if (const Handle written = open_existing(partial, GENERIC_WRITE); written && !flush_to_disk(written.get()))
      fail_to("write", reason_for(GetLastError()));
    move_file(partial, target);
  } catch (...) {
    DeleteFileW(partial.c_str());
    throw;
  }
}

// A folder cannot be locked, so a mutex of the whole machine is named after it. It is freed if its holder dies.
void with_folder_locked(const fs::path& file, FunctionRef<void()> work) {
  const std::wstring name =
      wide(formatted(R"(Global\keelrt-{:016x})", hash_of(destination(file).parent_path().string())));
  const Handle mutex(CreateMutexExW(nullptr, name.c_str(), 0, SYNCHRONIZE | MUTEX_MODIFY_STATE));
  const bool is_held = mutex && WaitForSingleObject(mutex.get(), INFINITE) != WAIT_FAILED;
  const std::unique_ptr<void, decltype(&ReleaseMutex)> held(is_held ? mutex.get() : nullptr, ReleaseMutex);
  work();
}

}  // namespace keel::os
