// The functions of model.h that write an ONNX file.
#include "api/boundary.h"
#include "keelrt/model.h"
#include "onnx/format/model_writer.h"
#include "session/onnx/model_file.h"
#include "session/onnx/overrides.h"

namespace keel::api {
namespace {

void export_model(SharedBytes bytes, const std::filesystem::path& source_path, const KeelrtExportOptions* given_options,
                  const char* path) {
  const KeelrtExportOptions options = in_this_version(given_options);
  ModelFile file = read_model_file(std::move(bytes), source_path, options.overrides);
  onnx::write_model(
      overridden(std::move(file.model), options.overrides), source_path, replaced_initializers(options.overrides),
      {&given(path, "path"), options.data_file != nullptr ? options.data_file : "", options.least_external_bytes});
}

}  // namespace
}  // namespace keel::api

using namespace keel;
using namespace keel::api;

KeelrtStatus keelrt_export_from_file(const char* model, const KeelrtExportOptions* options, const char* path) {
  return guarded([&] { export_model(os::map_file(&given(model, "model")), model, options, path); }, model);
}

KeelrtStatus keelrt_export_from_memory(const void* model, size_t bytes, const KeelrtExportOptions* options,
                                       const char* path) {
  return guarded([&] { export_model(copy_of(model, bytes, "model"), {}, options, path); });
}
