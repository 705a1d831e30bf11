// The file of a session's profile, named as ONNX Runtime names it: the prefix, then the date and time when it began.
#pragma once

#include <filesystem>
#include <string>

#include "ort_profile/events.h"

namespace keel::ort_profile {

// A failure is a keel::Error that names the file.
class File {
 public:
  // A relative prefix keeps its meaning if the working folder changes later.
  explicit File(const std::string& prefix);

  // Fails for the common reasons that write() would.
  void check() const;
  // Returns the file's path, which is relative if the prefix was. Sessions that began in the same second get numbered
  // files, so none overwrites another's.
  [[nodiscard]] std::string write(const Events& events) const;

 private:
  [[nodiscard]] std::filesystem::path numbered(int number) const;

  std::filesystem::path stem_;
  bool is_relative_;
};

}  // namespace keel::ort_profile
