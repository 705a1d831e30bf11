#include "api/boundary.h"

#include <algorithm>
#include <cstring>
#include <filesystem>
#include <string>

#include "os/thread_text.h"

namespace keel::api {

KeelrtStatus failed(ErrorCode code, const char* subject, const char* message) noexcept {
  std::string& last_error = os::thread_text();
  try {
    last_error = subject != nullptr ? formatted("{}: {}", subject, message) : message;
  } catch (const std::exception&) {
    last_error.clear();
  }
  return static_cast<KeelrtStatus>(code);
}

KeelrtStatus failed(const std::exception& error, const char* subject) noexcept {
  // Windows has no file for such bytes. They are usually a path in the program's legacy code page.
  if (const auto* of_path = dynamic_cast<const std::filesystem::filesystem_error*>(&error);
      of_path != nullptr && of_path->code() == std::errc::illegal_byte_sequence)
    return failed(ErrorCode::InvalidArgument, subject, "a path is not valid UTF-8");
  return failed(ErrorCode::Internal, subject, error.what());
}

}  // namespace keel::api

const char* keelrt_last_error() { return keel::os::thread_text().c_str(); }
