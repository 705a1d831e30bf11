#include "os/job_files.h"
#include "base/error.h"
#include "os/memory.h"
#include "os/path.h"
#include "os/windows/system.h"

namespace keel::os {
namespace {

constexpr size_t kMostAtOnce = size_t{1} << 30;

[[noreturn]] void cannot(std::string_view action) {
  const DWORD code = GetLastError();
  const bool is_about_file = code == ERROR_FILE_NOT_FOUND || code == ERROR_PATH_NOT_FOUND ||
                             code == ERROR_ACCESS_DENIED || code == ERROR_SHARING_VIOLATION ||
                             code == ERROR_LOCK_VIOLATION || code == ERROR_INVALID_NAME ||
                             code == ERROR_FILENAME_EXCED_RANGE || code == ERROR_CANT_RESOLVE_FILENAME;
  fail(is_about_file ? ErrorCode::NoSuchFile : ErrorCode::DeviceFailure, "cannot {} it: {}", action, reason_for(code));
}

FileStamp stamp_from(const BY_HANDLE_FILE_INFORMATION& facts) {
  constexpr int64_t kFrom1601To1970 = 11'644'473'600;
  return {size_in(facts), (ticks_of(facts.ftLastWriteTime) / kTicksPerSecond) - kFrom1601To1970};
}

HANDLE handle_of(intptr_t file) { return reinterpret_cast<HANDLE>(file); }

}  // namespace

FileStamp stamp_of(const std::filesystem::path& path) {
  BY_HANDLE_FILE_INFORMATION facts{};
  return read_facts(open_existing(path, 0), facts) ? stamp_from(facts) : FileStamp();
}

void read_plain_file(const std::filesystem::path& path, int64_t most_bytes, std::string& bytes, FileStamp& stamp) {
  stamp = {};
  const Handle file = open_existing(path, GENERIC_READ, FILE_FLAG_SEQUENTIAL_SCAN);
  if (!file) {
    const DWORD code = GetLastError();
    stamp = stamp_of(path);
    SetLastError(code);
    cannot("open");
  }
  BY_HANDLE_FILE_INFORMATION facts{};
  const bool is_on_disk = read_facts(file, facts);
  if (is_on_disk) stamp = stamp_from(facts);
  if (!is_on_disk || is_folder(facts)) fail(ErrorCode::InvalidArgument, "it is not a plain file");
  if (stamp.bytes > most_bytes) {
    fail(ErrorCode::InvalidArgument, "it is too large: {}, and the limit is {}", size_text(stamp.bytes),
         size_text(most_bytes));
  }
  bytes.resize(stamp.bytes);
  DWORD count = 0;
  for (size_t done = 0; done < bytes.size(); done += count) {
    const auto wanted = static_cast<DWORD>(std::min(bytes.size() - done, kMostAtOnce));
    if (ReadFile(file.get(), bytes.data() + done, wanted, &count, nullptr) == 0) cannot("read");
    if (count == 0) bytes.resize(done);
  }
}

GrowingFile::GrowingFile(const std::filesystem::path& path)
    : file_(reinterpret_cast<intptr_t>(CreateFileW(system_path(path).c_str(), GENERIC_WRITE,
                                                   FILE_SHARE_READ | FILE_SHARE_DELETE, nullptr, OPEN_ALWAYS,
                                                   FILE_ATTRIBUTE_NORMAL, nullptr))) {
  if (handle_of(file_) != INVALID_HANDLE_VALUE) return;
  if (GetLastError() == ERROR_SHARING_VIOLATION) fail(ErrorCode::InvalidArgument, "another process is writing it");
  cannot("create");
}

GrowingFile::~GrowingFile() { CloseHandle(handle_of(file_)); }

int64_t GrowingFile::size() const {
  LARGE_INTEGER bytes{};
  if (GetFileSizeEx(handle_of(file_), &bytes) == 0) cannot("measure");
  return bytes.QuadPart;
}

void GrowingFile::cut_to(int64_t bytes) const {
  FILE_END_OF_FILE_INFO end{};
  end.EndOfFile.QuadPart = bytes;
  if (SetFileInformationByHandle(handle_of(file_), FileEndOfFileInfo, &end, sizeof(end)) == 0) cannot("shorten");
}

void GrowingFile::append(std::string_view bytes) const {
  if (SetFilePointerEx(handle_of(file_), {}, nullptr, FILE_END) == 0) cannot("write");
  for (DWORD count = 0; !bytes.empty(); bytes.remove_prefix(count)) {
    const auto wanted = static_cast<DWORD>(std::min(bytes.size(), kMostAtOnce));
    if (WriteFile(handle_of(file_), bytes.data(), wanted, &count, nullptr) == 0) cannot("write");
  }
}

void GrowingFile::make_durable() const {
  if (!flush_to_disk(handle_of(file_))) cannot("write");
}

}  // namespace keel::os
