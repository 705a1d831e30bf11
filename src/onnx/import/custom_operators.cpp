#include "onnx/import/custom_operators.h"

#include <set>
#include <unordered_map>

#include "frontend/declared_parts.h"
#include "onnx/format/node_order.h"
#include "onnx/import/registry.h"

namespace keel::onnx {
namespace {

using Uses = std::unordered_map<std::string_view, Callbacks::Use>;

Uses uses_in(const GraphProto& graph) {
  Uses uses;
  for (const std::string_view message : graph.value_infos) {
    const Declaration declared = read_declaration(message);
    uses[declared.name].declared = declared;
  }
  for (const Whole& output : wholes_of(graph.outputs)) {
    const Declaration& declared = *output.declared;
    Callbacks::Use& use = uses[declared.name];
    use.by_graph = true;
    if (declared.element_type != 0) use.declared.element_type = declared.element_type;
    if (declared.shape) use.declared.shape = declared.shape;
  }
  for (const NodeProto& node : graph.nodes)
    for_each_name_used(node, [&](std::string_view name) { uses[name].by_node = true; });
  uses.erase("");
  return uses;
}

class CustomNodeFinder {
 public:
  CustomNodeFinder(Model& model, const CustomOperators& operators) : model_(model), operators_(operators) {
    for (const SharedBytes& source : operators.functions) {
      for (auto& [key, function] : read_functions(model, source))
        registered_.insert(&model.functions.insert_or_assign(key, std::move(function)).first->second);
    }
    std::erase_if(model.functions,
                  [&](const auto& entry) { return maker_of(entry.first[0], entry.first[1]) != nullptr; });
  }

  // Searches the graphs that a run can reach.
  std::vector<std::string> search() {
    pending_.emplace_back(&model_.graph, true);
    while (!pending_.empty()) {
      const auto [graph, is_own] = pending_.back();
      pending_.pop_back();
      search(*graph, is_own);
    }
    return {used_.begin(), used_.end()};
  }

 private:
  [[nodiscard]] const KernelMaker* maker_of(std::string_view domain, std::string_view op_type) const {
    const auto found = operators_.callbacks.find({std::string(domain), std::string(op_type)});
    return found != operators_.callbacks.end() ? &found->second : nullptr;
  }

  void search(const GraphProto& graph, bool is_own) {
    std::optional<Uses> uses;
    for (const NodeProto& node : graph.nodes) {
      const KernelMaker* maker = maker_of(node.domain, node.op_type);
      const FunctionProto* function = find_function(model_.functions, node);
      if (is_own && (maker != nullptr || registered_.contains(function))) used_.insert(full_name(node));
      if (function != nullptr && called_.insert(function).second)
        pending_.emplace_back(&function->body, !registered_.contains(function));
      for (const Attribute& attribute : node.attributes) {
        if (const auto* nested = std::get_if<std::shared_ptr<const GraphProto>>(&attribute.value))
          pending_.emplace_back(nested->get(), is_own);
      }
      if (maker == nullptr) continue;
      if (!uses) uses = uses_in(graph);
      std::vector<Callbacks::Use> outputs;
      for (const std::string_view name : node.outputs) outputs.push_back((*uses)[name]);
      if (!model_.callbacks) model_.callbacks = std::make_shared<Callbacks>();
      model_.callbacks->add(node, std::move(outputs), *maker);
    }
  }

  Model& model_;
  const CustomOperators& operators_;
  std::set<const FunctionProto*> registered_, called_;
  std::vector<std::pair<const GraphProto*, bool>> pending_;  // with whether it is the model's own
  std::set<std::string> used_;
};

}  // namespace

std::vector<std::string> add_custom_operators(Model& model, const CustomOperators& operators) {
  return CustomNodeFinder(model, operators).search();
}

}  // namespace keel::onnx
