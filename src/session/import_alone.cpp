#include "session/import_alone.h"

#include "session/io/input_specs.h"
#include "session/io/signature.h"
#include "session/overrides.h"

namespace keel::session {
namespace {

InputSpecs specs_of(const onnx::GraphProto& graph, std::span<const KeelrtTensor> inputs) {
  const Declarations declared(graph.inputs, "input");
  Places places;
  declared.check_inputs(inputs, places);
  return specs_for(graph, [&](size_t index) { return shape_of(*declared.find(inputs, index)); }, true);
}

}  // namespace

Imported import_alone(Source source, Options& options, std::span<const KeelrtTensor> inputs) {
  source.agree_with(options);
  onnx::Model model = overridden(std::move(source.model), options.overrides);
  onnx::check_operators(model);
  const std::optional<InputSpecs> specs = inputs.empty() ? declared_specs(model.graph) : specs_of(model.graph, inputs);
  if (!specs) fail(ErrorCode::Unsupported, "an input has no declared rank, so its shape must be given");
  Module module = onnx::import_model(model, specs->inputs, specs->symbol_count);
  return {std::move(model), std::move(module)};
}

}  // namespace keel::session
