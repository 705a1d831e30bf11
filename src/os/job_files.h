// The files of a long job: many small ones that it reads, and those that it adds to as it goes.
// A failure names the cause; the caller names the file.
#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <string_view>

namespace keel::os {

// Differs once a file has been written to. All zeros if there is no such file.
struct FileStamp {
  int64_t bytes = 0;
  int64_t modified_seconds = 0;
};

FileStamp stamp_of(const std::filesystem::path& path);

// Reuses the memory of `bytes`. It never opens a pipe or a device. `stamp` is set even if it fails.
// It fails with DeviceFailure where the storage or the system is at fault, and not this file.
void read_plain_file(const std::filesystem::path& path, int64_t most_bytes, std::string& bytes, FileStamp& stamp);

// A file that is only added to, and by one process at a time. It is made if it is missing.
class GrowingFile {
 public:
  explicit GrowingFile(const std::filesystem::path& path);
  ~GrowingFile();
  GrowingFile(const GrowingFile&) = delete;
  GrowingFile& operator=(const GrowingFile&) = delete;

  [[nodiscard]] int64_t size() const;
  void cut_to(int64_t bytes) const;
  void append(std::string_view bytes) const;
  // What was appended before this call outlasts a stop of the machine. Another thread may be appending.
  void make_durable() const;

 private:
  intptr_t file_;  // a descriptor, or a handle of Windows
};

}  // namespace keel::os
