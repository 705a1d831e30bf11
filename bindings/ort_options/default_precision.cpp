#include "ort_options/default_precision.h"

#include <filesystem>
#include <fstream>

#include "base/file_magic.h"
#include "nvidia/architectures.h"
#include "os/path.h"

namespace keel::ort_options {

bool is_engine_file(std::string_view model, bool is_path) {
  if (!is_path) return model.starts_with(kEngineFileMagic);
  // Reading a pipe here would take its first bytes away.
  std::error_code unreadable;
  const std::filesystem::path file = os::system_path(model);
  if (!std::filesystem::is_regular_file(file, unreadable)) return false;
  std::string start(kEngineFileMagic.size(), '\0');
  std::ifstream(file, std::ios::binary).read(start.data(), std::ssize(start));
  return start == kEngineFileMagic;
}

const char* default_precision(const KeelrtDeviceInfo& device, std::string_view forced_tier) {
  const std::optional<nvidia::Tier> tier = nvidia::tier_named(forced_tier);
  return device.has_tf32 != 0 && (!tier || tier_facts(*tier).has_tf32) ? "tf32" : "fp32";
}

}  // namespace keel::ort_options
