#include "tools/diagnose/probe/recorded.h"

#include <cstdio>

#include "base/error.h"
#include "os/library.h"
#include "os/mapped_file.h"

namespace keelrt::diagnose {
namespace {

// Copying a value takes a stack frame for each of its levels.
bool refuse_depth(int depth, Json::parse_event_t /*event*/, Json& /*value*/) {
  if (depth > 32) keel::fail(keel::ErrorCode::InvalidArgument, "it is nested too deeply to be a report");
  return true;
}

}  // namespace

void with_recorded(const char* key, keel::FunctionRef<void(const Json&)> take) {
  const std::string path = keel::os::environment_variable("KEELRT_PROBE_DATA").value_or("");
  if (path.empty()) return;
  try {
    const Json report = Json::parse(keel::os::map_file(path).bytes, refuse_depth);
    if (!report.is_object()) keel::fail(keel::ErrorCode::InvalidArgument, "it is not a report of keelrt doctor --json");
    const auto part = report.find(key);
    if (part == report.end()) return;
    if (!part->is_structured())
      keel::fail(keel::ErrorCode::InvalidArgument, "its \"{}\" is not an object or a list", key);
    take(*part);
  } catch (const std::exception& error) {
    keel::fail(keel::ErrorCode::InvalidArgument, "KEELRT_PROBE_DATA, {}: {}", path, error.what());
  }
  static const int told = std::fprintf(stderr, "Probe data is read from %s (KEELRT_PROBE_DATA).\n", path.c_str());
  static_cast<void>(told);
}

}  // namespace keelrt::diagnose
