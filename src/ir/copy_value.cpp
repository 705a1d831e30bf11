#include "ir/copy_value.h"

#include <unordered_map>

namespace keel {

Value copied_into(Builder& builder, Ref value) {
  std::unordered_map<ValueId, Value> copies;
  for (const Node* node : ancestors(value)) {
    Values inputs;
    for (const ValueId input : node->inputs) inputs.push_back(copies.at(input));
    copies[node->outputs[0]] = builder.add(node->op, inputs, value.graph().values[node->outputs[0]].type);
  }
  return copies.at(value.id());
}

}  // namespace keel
