#include "session/onnx/import_alone.h"

#include "session/io/input_specs.h"
#include "session/io/signature.h"
#include "session/onnx/overrides.h"

namespace keel::session {
namespace {

InputSpecs specs_of(const Signature& signature, std::span<const KeelrtTensor> inputs) {
  const Declarations declared(signature.inputs, "input");
  Places places;
  declared.check_inputs(inputs, places);
  return specs_for(signature, [&](size_t index) { return shape_of(*declared.find(inputs, index)); }, true);
}

}  // namespace

Imported import_alone(ModelFile file, Options& options, std::span<const KeelrtTensor> inputs) {
  file.agree_with(options);
  OnnxSource source(overridden(std::move(file.model), options.overrides));
  const Signature& signature = source.signature();
  const std::optional<InputSpecs> specs = inputs.empty() ? declared_specs(signature) : specs_of(signature, inputs);
  if (!specs) fail(ErrorCode::Unsupported, "an input has no declared rank, so its shape must be given");
  Module module = source.import(*specs);
  return {std::move(source), std::move(module)};
}

}  // namespace keel::session
