#include "onnx/registry.h"

#include <unordered_map>

namespace keel::onnx {

const Operator* find_operator(const NodeProto& node) {
  static const auto by_name = [] {
    std::unordered_map<std::string_view, const Operator*> table;
    for (const Operators family :
         {activation_operators(), control_flow_operators(), convolution_operators(), creation_operators(),
          elementwise_operators(), indexing_operators(), matrix_operators(), normalisation_operators(),
          pooling_operators(), reduction_operators(), reshaping_operators(), resize_operators(), selection_operators(),
          slicing_operators()}) {
      for (const Operator& row : family) table.emplace(row.name, &row);
    }
    return table;
  }();
  const auto found = by_name.find(node.op_type);
  return node.domain.empty() && found != by_name.end() ? found->second : nullptr;
}

}  // namespace keel::onnx
