#include "ort_options/session_config.h"

#include "base/error.h"
#include "base/scan.h"
#include "base/text.h"

namespace keel::ort_options {
namespace {

std::string entry_or(const Entries& config, const std::string& key, const std::string& absent) {
  const auto entry = config.find(key);
  return entry != config.end() ? entry->second : absent;
}

}  // namespace

bool allows_spinning(const Entries& session_config) {
  return entry_or(session_config, "session.intra_op.allow_spinning", "1") != "0";
}

void save_optimized_model(std::string_view model, bool is_path, const KeelrtOverrides* overrides,
                          const Entries& session_config, const std::string& path) {
  const char* usual_format = lower_case(path).ends_with(".ort") ? "ORT" : "ONNX";
  if (entry_or(session_config, "session.save_model_format", usual_format) == "ORT")
    fail(ErrorCode::Unsupported, "{}: KeelRT writes ONNX, not the .ort format", path);
  const std::string prefix = "session.optimized_model_external_initializers_";
  const std::string data_file = entry_or(session_config, prefix + "file_name", "");
  const std::string least = entry_or(session_config, prefix + "min_size_in_bytes", "1024");
  KeelrtExportOptions options{.struct_size = sizeof(options), .overrides = overrides, .data_file = data_file.c_str()};
  const auto bytes = keel::parse_as<decltype(options.least_external_bytes)>(least);
  if (!bytes) {
    fail(ErrorCode::InvalidArgument, "{}min_size_in_bytes is \"{}\", but must be a count of bytes", prefix, least);
  }
  options.least_external_bytes = *bytes;
  const KeelrtStatus status = is_path ? keelrt_export_from_file(std::string(model).c_str(), &options, path.c_str())
                                      : keelrt_export_from_memory(model.data(), model.size(), &options, path.c_str());
  if (status != KEELRT_OK) fail(static_cast<ErrorCode>(status), "{}", keelrt_last_error());
}

}  // namespace keel::ort_options
