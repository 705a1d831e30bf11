// Windows does not say how long a thread was queued or waited for a disk, nor which files and variables another
// process has.
#include <algorithm>
#include <span>

#include "os/library.h"
#include "os/platform.h"
#include "os/processes.h"
#include "os/windows/system.h"

// clang-format off: they need windows.h
#include <psapi.h>
#include <winternl.h>
// clang-format on

namespace keel::os {
namespace {

using Record = SYSTEM_PROCESS_INFORMATION;

int64_t id_of(HANDLE id) { return reinterpret_cast<intptr_t>(id); }

// Every process and its threads, at one moment.
class Snapshot {
 public:
  Snapshot() {
    constexpr auto kTooSmall = static_cast<NTSTATUS>(0xC0000004);
    auto* query = find_in_ntdll<decltype(NtQuerySystemInformation)>("NtQuerySystemInformation");
    NTSTATUS status = kTooSmall;
    for (ULONG bytes = 1 << 19; query != nullptr && status == kTooSmall; bytes *= 2) {
      memory_.resize(bytes);
      status = query(SystemProcessInformation, memory_.data(), bytes, nullptr);
    }
    for (size_t offset = 0; status == 0; offset += records_.back()->NextEntryOffset) {
      records_.push_back(reinterpret_cast<const Record*>(memory_.data() + offset));
      if (records_.back()->NextEntryOffset == 0) break;
    }
  }

  [[nodiscard]] const std::vector<const Record*>& records() const { return records_; }

  [[nodiscard]] const Record* find(int64_t id) const {
    const auto found = std::ranges::find(records_, id, [](const Record* each) { return id_of(each->UniqueProcessId); });
    return found == records_.end() ? nullptr : *found;
  }

 private:
  std::vector<std::byte> memory_;
  std::vector<const Record*> records_;
};

std::string name_in(const Record& record) {
  return narrow({record.ImageName.Buffer, record.ImageName.Length / sizeof(wchar_t)});
}

bool has_loaded_driver(int64_t id) {
  if (id == own_process_id()) return GetModuleHandleA(kCudaLibrary) != nullptr;
  return std::ranges::any_of(mapped_files(id), [](const std::string& path) {
    return is_cuda_library(std::filesystem::path(path).filename().string());
  });
}

ProcessState state_of(const Record& record) {
  const int64_t id = id_of(record.UniqueProcessId);
  ProcessState process{.id = id,
                       .name = name_in(record),
                       .running_seconds = seconds_of(record.KernelTime.QuadPart + record.UserTime.QuadPart),
                       .read_bytes = static_cast<int64_t>(record.IoCounters.ReadTransferCount),
                       .has_loaded_driver = has_loaded_driver(id)};
  // They follow their process, the oldest first.
  for (const SYSTEM_THREADS& thread :
       std::span(reinterpret_cast<const SYSTEM_THREADS*>(&record + 1), record.NumberOfThreads)) {
    process.threads.push_back({.id = process.threads.empty() ? id : id_of(thread.ClientId.UniqueThread),
                               .name = process.name,
                               .running_seconds = seconds_of(thread.KernelTime.QuadPart + thread.UserTime.QuadPart)});
  }
  return process;
}

}  // namespace

int64_t own_process_id() { return GetCurrentProcessId(); }

std::vector<ProcessState> read_process_tree(int64_t id) {
  const Snapshot snapshot;
  std::vector<const Record*> queue;
  if (const Record* root = snapshot.find(id)) queue.push_back(root);
  std::vector<ProcessState> tree;
  for (size_t next = 0; next < queue.size(); ++next) {
    const Record& parent = *queue[next];
    tree.push_back(state_of(parent));
    for (const Record* other : snapshot.records()) {
      // A process keeps the number of a parent that has ended, which a younger process may have by now.
      if (other->InheritedFromUniqueProcessId == parent.UniqueProcessId &&
          other->CreateTime.QuadPart >= parent.CreateTime.QuadPart && std::ranges::count(queue, other) == 0)
        queue.push_back(other);
    }
  }
  return tree;
}

// Windows lists only the libraries that a process has loaded.
std::vector<std::string> mapped_files(int64_t id) {
  constexpr size_t kMostLibraries = 4096;
  const Handle process(OpenProcess(PROCESS_QUERY_INFORMATION | PROCESS_VM_READ, FALSE, static_cast<DWORD>(id)));
  std::vector<HMODULE> libraries(kMostLibraries);
  DWORD bytes = 0;
  if (!process || EnumProcessModules(process.get(), libraries.data(), kMostLibraries * sizeof(HMODULE), &bytes) == 0)
    return {};
  libraries.resize(std::min(bytes / sizeof(HMODULE), kMostLibraries));
  std::vector<std::string> paths;
  std::wstring path(UNICODE_STRING_MAX_CHARS, L'\0');
  for (HMODULE library : libraries) {
    const DWORD length = GetModuleFileNameExW(process.get(), library, path.data(), UNICODE_STRING_MAX_CHARS);
    if (length > 0) paths.push_back(narrow({path.data(), length}));
  }
  return paths;
}

std::vector<std::string> open_files(int64_t /*id*/) { return {}; }

std::string process_name(int64_t id) {
  const Snapshot snapshot;
  const Record* record = snapshot.find(id);
  return record == nullptr ? "" : name_in(*record);
}

// The names are in capitals, since their case does not matter to Windows.
std::map<std::string, std::string> process_environment(int64_t id) {
  if (id != own_process_id()) return {};
  const std::unique_ptr<wchar_t, decltype(&FreeEnvironmentStringsW)> block(GetEnvironmentStringsW(),
                                                                           FreeEnvironmentStringsW);
  std::map<std::string, std::string> variables;
  for (const wchar_t* next = block.get(); next != nullptr && *next != 0; next += std::wcslen(next) + 1) {
    const std::string entry = narrow(next);
    const size_t equals = entry.find('=', 1);
    if (equals == std::string::npos) continue;
    std::string name = entry.substr(0, equals);
    for (char& letter : name) letter = letter >= 'a' && letter <= 'z' ? static_cast<char>(letter - 'a' + 'A') : letter;
    variables.emplace(name, entry.substr(equals + 1));
  }
  return variables;
}

}  // namespace keel::os
