#include "session/source.h"

#include "base/hash.h"
#include "keelrt/model.h"
#include "session/arguments.h"

namespace keel::session {

void Source::agree_with(Options& options) {
  if (!options.has_precision) options.gpu.precision = recipe.precision;
  recipe.precision = options.gpu.precision;
  options.node_precisions = recipe.node_precisions;
  options.choices->workspace_limit = recipe.workspace_limit;
}

onnx::InitializerNames replaced_initializers(const KeelrtOverrides* overrides) {
  onnx::InitializerNames names;
  if (overrides == nullptr) return names;
  for (const KeelrtTensor& tensor : given(overrides->initializers, overrides->initializer_count, "initializers"))
    names.emplace(&given(tensor.name, "initializers[].name"));
  return names;
}

Source read_source(SharedBytes bytes, const std::filesystem::path& path, const KeelrtOverrides* overrides) {
  if (!archive::is_engine_file(bytes.bytes))
    return {onnx::read_model(std::move(bytes), path, {}, replaced_initializers(overrides))};
  archive::EngineFile file = archive::read_engine_file(std::move(bytes));
  return {onnx::read_model(std::move(file.model), {}, file.data_files), file.version, std::move(file.recipe)};
}

Source read_source(const std::filesystem::path& path, const KeelrtOverrides* overrides) {
  return read_source(os::map_file(path), path, overrides);
}

uint64_t hash_of_model(const onnx::Model& model) {
  std::vector<SharedBytes> pieces{model.source};
  for (const auto& [location, bytes] : model.data_files) pieces.push_back(bytes);
  return hash_of(pieces);
}

SharedBytes copy_of(const void* data, size_t bytes, const char* name) {
  const auto span = given(static_cast<const char*>(data), bytes, name);
  const auto copy = std::make_shared<const std::string>(span.begin(), span.end());
  return {*copy, copy};
}

}  // namespace keel::session
