// The ONNX node that a part of a graph or of a plan came from.
#pragma once

#include <span>
#include <string>

namespace keel {

struct Origin {
  std::string name;  // the node's, or its first output's if it has none
  std::string op_type;
  bool is_output_name = false;
  int enclosing = -1;  // the index in Module::origins of the function call, If or Loop that holds it; -1 for none
};

// The nodes as messages name them, such as `node "stem" (Conv), node -> "y" (Relu)`. This is for people: a name may
// hold any character, so the text cannot be parsed back.
std::string to_string(const Origin& origin);
std::string nodes_text(std::span<const Origin> origins);

}  // namespace keel
