#include "session/onnx/model_file.h"

#include <algorithm>
#include <utility>

#include "base/hash.h"
#include "keelrt/model.h"
#include "onnx/import/custom_operators.h"
#include "os/cpu.h"
#include "session/arguments.h"
#include "session/onnx/callback_kernel.h"

namespace keel::session {
namespace {

// Returns the names of those that the model uses.
std::vector<std::string> add_operators(onnx::Model& model, const KeelrtOperators* wanted, const BackendOptions& cpu) {
  if (wanted == nullptr) return {};
  const KeelrtOperators raw = in_this_version(wanted);
  onnx::CustomOperators operators;
  for (const KeelrtFunctions& proto : given(raw.functions, raw.function_count, "functions"))
    operators.functions.push_back(copy_of(proto.data, proto.bytes, "functions[].data"));
  const CallThreads threads{cpu.threads > 0 ? cpu.threads : os::usable_cores(), cpu.spins};
  for (const KeelrtCallback& callback : given(raw.callbacks, raw.callback_count, "callbacks")) {
    if (callback.op_type == nullptr || *callback.op_type == '\0' || callback.run == nullptr)
      fail(ErrorCode::InvalidArgument, "a callback needs an `op_type` and a function `run`");
    operators.callbacks[{std::string(domain_of(callback)), callback.op_type}] = kernel_maker(callback, model, threads);
  }
  return onnx::add_custom_operators(model, operators);
}

}  // namespace

void ModelFile::agree_with(Options& options) {
  if (!options.has_precision) options.gpu.precision = recipe.precision;
  recipe.precision = options.gpu.precision;
  options.node_precisions = recipe.node_precisions;
  options.choices->workspace_limit = recipe.workspace_limit;
  std::vector<std::string> used = add_operators(model, std::exchange(options.operators, nullptr), options.cpu);
  // A built-in operator of the same name must not stand in silently.
  std::vector<std::string> missing = std::exchange(recipe.operators, std::move(used));
  std::erase_if(missing, [&](const std::string& name) { return std::ranges::binary_search(recipe.operators, name); });
  if (!missing.empty()) {
    fail(ErrorCode::Unsupported,
         "this engine file was built with custom operators that are not registered: {}. It holds only their names, so "
         "register them as for the build",
         joined(missing, ", "));
  }
}

onnx::InitializerNames replaced_initializers(const KeelrtOverrides* overrides) {
  onnx::InitializerNames names;
  if (overrides == nullptr) return names;
  for (const KeelrtTensor& tensor : given(overrides->initializers, overrides->initializer_count, "initializers"))
    names.emplace(&given(tensor.name, "initializers[].name"));
  return names;
}

ModelFile read_model_file(SharedBytes bytes, const std::filesystem::path& path, const KeelrtOverrides* overrides) {
  if (!archive::is_engine_file(bytes.bytes))
    return {onnx::read_model(std::move(bytes), path, {}, replaced_initializers(overrides))};
  archive::EngineFile file = archive::read_engine_file(std::move(bytes));
  return {onnx::read_model(std::move(file.model), {}, file.data_files), file.version, std::move(file.recipe)};
}

ModelFile read_model_file(const std::filesystem::path& path, const KeelrtOverrides* overrides) {
  return read_model_file(os::map_file(path), path, overrides);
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
