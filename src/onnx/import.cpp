#include "onnx/import.h"

#include <map>
#include <set>

#include "onnx/model_size.h"
#include "onnx/registry.h"
#include "reference/fold.h"

namespace keel::onnx {
namespace {

constexpr int64_t kOldestOpset = 7;
// A loop's body is lowered again until its shapes settle, which nesting could multiply without end.
constexpr int64_t kMostLoweringsPerNode = 64;
constexpr int64_t kSpareLowerings = 10'000;

// Counts the nodes without a lowering in a graph, its nested graphs and the functions that they call.
struct Census {
  void take(const GraphProto& graph) {
    for (const NodeProto& node : graph.nodes) {
      uses_default_domain = uses_default_domain || node.domain.empty();
      if (const FunctionProto* function = find_function(functions, node)) {
        if (called.insert(function).second) pending.push_back(&function->body);
      } else if (find_operator(full_name(node)) == nullptr) {
        ++counts[full_name(node)];
      }
      for (const Attribute& attribute : node.attributes) {
        if (const auto* nested = std::get_if<std::shared_ptr<const GraphProto>>(&attribute.value))
          pending.push_back(nested->get());
      }
    }
  }

  const Functions& functions;
  std::vector<const GraphProto*> pending;
  std::set<const FunctionProto*> called;
  std::map<std::string, int> counts;
  bool uses_default_domain = false;
};

void check_output(const Declaration& declared, Value value) {
  if (declared.element_type != 0 && element_type(declared.element_type) != value.dtype()) {
    fail(ErrorCode::InvalidModel, "the output \"{}\" is declared as {}, but is computed as {}", declared.name,
         element_type(declared.element_type), value.dtype());
  }
}

}  // namespace

void check_operators(const Model& model) {
  Census census{model.functions, {&model.graph}};
  for (size_t next = 0; next < census.pending.size(); ++next) census.take(*census.pending[next]);
  std::vector<std::string> entries;
  entries.reserve(census.counts.size());
  for (const auto& [name, count] : census.counts)
    entries.push_back(formatted("{} ({} node{})", name, count, count == 1 ? "" : "s"));
  if (!entries.empty()) fail(ErrorCode::Unsupported, "unsupported operators: {}", joined(entries, ", "));
  if (census.uses_default_domain && model.opset < kOldestOpset) {
    fail(ErrorCode::Unsupported,
         "the model uses opset {}, and the oldest supported is {}. Convert it with onnx.version_converter", model.opset,
         kOldestOpset);
  }
}

Module import_model(const Model& model, const std::vector<InputSpec>& inputs, int symbol_count) {
  ImportState state{.functions = model.functions,
                    .opset = model.opset,
                    .symbol_count = symbol_count,
                    .lowerings_left = kSpareLowerings + (kMostLoweringsPerNode * count_nodes(model))};
  Builder builder(reference::fold);
  Values arguments;
  for (const InputSpec& input : inputs) {
    arguments.push_back(builder.input(input.type));
    if (input.value) arguments.back() = builder.constant(*input.value);
  }
  const Values outputs = Scope(state, builder).lower(model.graph, arguments);
  for (size_t i = 0; i < outputs.size(); ++i) check_output(model.graph.outputs[i], outputs[i]);
  return {builder.finish(outputs), std::move(state.origins), state.symbol_count, static_cast<bool>(state.run_number)};
}

}  // namespace keel::onnx
