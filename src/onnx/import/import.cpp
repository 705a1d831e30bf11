#include "onnx/import/import.h"

#include <algorithm>
#include <map>
#include <set>

#include "onnx/format/model_size.h"
#include "onnx/import/callbacks.h"
#include "onnx/import/declared_items.h"
#include "onnx/import/rank_guesser.h"
#include "onnx/import/registry.h"
#include "reference/fold.h"

namespace keel::onnx {
namespace {

// Whether its operators belong neither to ONNX nor to ONNX Runtime itself.
bool is_custom_domain(std::string_view domain) {
  if (domain == "ai.onnx.contrib" || domain == "com.microsoft.extensions") return true;
  return !domain.empty() && !domain.starts_with("ai.onnx") && !domain.starts_with("com.microsoft");
}

// Counts the nodes without a lowering in a graph, its nested graphs and the functions that they call.
struct Census {
  void take(const GraphProto& graph) {
    for (const NodeProto& node : graph.nodes) {
      if (calls_back(callbacks, node)) continue;
      if (const FunctionProto* function = find_function(functions, node)) {
        if (called.insert(function).second) pending.push_back(&function->body);
      } else if (find_operator(full_name(node)) == nullptr) {
        ++counts[full_name(node)];
        has_custom = has_custom || is_custom_domain(node.domain);
      } else {
        domains.insert(node.domain);
      }
      for (const Attribute& attribute : node.attributes) {
        if (const auto* nested = std::get_if<std::shared_ptr<const GraphProto>>(&attribute.value))
          pending.push_back(nested->get());
      }
    }
  }

  const Functions& functions;
  const Callbacks* callbacks;
  std::vector<const GraphProto*> pending;
  std::set<const FunctionProto*> called;
  std::map<std::string, int> counts;
  std::set<std::string_view> domains;  // of the nodes that have a lowering
  bool has_custom = false;
};

Census census_of(const Model& model) {
  Census census{model.functions, model.callbacks.get(), {&model.graph}};
  for (size_t next = 0; next < census.pending.size(); ++next) census.take(*census.pending[next]);
  return census;
}

Module lowered(const Model& model, const std::vector<InputSpec>& inputs, int symbol_count, RankGuesser& guesser) {
  ImportState state = start_import(model, count_nodes(model));
  state.symbol_count = symbol_count;
  state.guesser = &guesser;
  Builder builder(reference::fold);
  Values arguments;
  for (const InputSpec& input : inputs) {
    arguments.push_back(builder.input(input.type));
    if (input.value) arguments.back() = builder.constant(*input.value);
  }
  const Values outputs =
      output_parts(builder, model.graph, Scope(state, builder).lower(model.graph, input_items(model.graph, arguments)));
  return {builder.finish(outputs), std::move(state.origins), state.symbol_count, static_cast<bool>(state.run_number)};
}

}  // namespace

std::vector<Origin> all_origins(const Model& model) {
  std::vector<Origin> origins;
  const Census census = census_of(model);
  for (const GraphProto* graph : census.pending) {
    for (const NodeProto& node : graph->nodes) origins.push_back(origin_of(node));
  }
  return origins;
}

void check_operators(const Model& model) {
  const Census census = census_of(model);
  std::vector<std::string> entries;
  entries.reserve(census.counts.size());
  for (const auto& [name, count] : census.counts)
    entries.push_back(formatted("{} ({} node{})", name, count, count == 1 ? "" : "s"));
  if (!entries.empty()) {
    const std::string list = joined(entries, ", ");
    const char* advice =
        census.has_custom ? ". Register a function, a callback or a library for a custom operator" : "";
    if (list.find("com.microsoft.nchwc.") != std::string::npos) {
      advice =
          ". ONNX Runtime saved this model for one kind of processor; use the original, or save it at the level "
          "ORT_ENABLE_EXTENDED";
    }
    fail(ErrorCode::Unsupported, "unsupported operators: {}{}", list, advice);
  }
  for (const auto& [domain, version] : model.newest_opsets) {
    if (census.domains.contains(domain)) check_opset_is_known(domain, version);
  }
  if (!model.unread_constant.empty()) throw Error(ErrorCode::Unsupported, model.unread_constant);
}

Module import_model(const Model& model, const std::vector<InputSpec>& inputs, int symbol_count) {
  // The nodes after a squeeze may fit only the rank that the unusual size gives.
  constexpr size_t kMostTries = 8;
  RankGuesser guesser;
  std::vector<Error> errors;
  while (errors.size() <= kMostTries) {
    try {
      return lowered(model, inputs, symbol_count, guesser);
    } catch (const Error& error) {
      if (error.code() != ErrorCode::InvalidModel) throw;
      errors.push_back(error);
    }
    if (!guesser.try_another() && errors.size() <= kMostTries) throw Error(errors[0]);
    if (errors.size() == kMostTries) guesser.try_all_unusual();
  }
  // There are too many guesses to try them all. An error that none of them has changed is the model's own.
  const auto is_as_first = [&](const Error& error) { return std::string_view(error.what()) == errors[0].what(); };
  if (std::ranges::all_of(errors, is_as_first)) throw Error(errors[0]);
  throw DecidedByData("sizes decide the ranks of too many of its values");
}

}  // namespace keel::onnx
