#include "onnx/import.h"

#include <map>

#include "onnx/registry.h"
#include "reference/fold.h"

namespace keel::onnx {
namespace {

constexpr int64_t kOldestOpset = 7;

void count_unsupported(const GraphProto& graph, std::map<std::string, int>& counts, bool& uses_default_domain) {
  for (const NodeProto& node : graph.nodes) {
    uses_default_domain = uses_default_domain || node.domain.empty();
    if (find_operator(node) == nullptr)
      ++counts[formatted("{}{}{}", node.domain, node.domain.empty() ? "" : ".", node.op_type)];
    for (const Attribute& attribute : node.attributes) {
      if (const auto* nested = std::get_if<std::shared_ptr<const GraphProto>>(&attribute.value)) {
        count_unsupported(**nested, counts, uses_default_domain);
      }
    }
  }
}

void check_output(const Declaration& declared, Value value) {
  if (declared.element_type != 0 && element_type(declared.element_type) != value.dtype()) {
    fail(ErrorCode::InvalidModel, "the output \"{}\" is declared as {}, but is computed as {}", declared.name,
         element_type(declared.element_type), value.dtype());
  }
}

}  // namespace

void check_operators(const Model& model) {
  std::map<std::string, int> counts;
  bool uses_default_domain = false;
  count_unsupported(model.graph, counts, uses_default_domain);
  std::vector<std::string> entries;
  entries.reserve(counts.size());
  for (const auto& [name, count] : counts)
    entries.push_back(formatted("{} ({} node{})", name, count, count == 1 ? "" : "s"));
  if (!entries.empty()) fail(ErrorCode::Unsupported, "unsupported operators: {}", joined(entries, ", "));
  if (uses_default_domain && model.opset < kOldestOpset) {
    fail(ErrorCode::Unsupported,
         "the model uses opset {}, and the oldest supported is {}. Convert it with onnx.version_converter", model.opset,
         kOldestOpset);
  }
}

Module import_model(const Model& model, const std::vector<InputSpec>& inputs, int symbol_count) {
  ImportState state{.opset = model.opset, .symbol_count = symbol_count};
  Builder builder(reference::fold);
  Values arguments;
  for (const InputSpec& input : inputs) {
    arguments.push_back(builder.input(input.type));
    if (input.value) arguments.back() = builder.constant(*input.value);
  }
  const Values outputs = Scope(state, builder).lower(model.graph, arguments);
  for (size_t i = 0; i < outputs.size(); ++i) check_output(model.graph.outputs[i], outputs[i]);
  return {builder.finish(outputs), std::move(state.origins), state.symbol_count};
}

}  // namespace keel::onnx
