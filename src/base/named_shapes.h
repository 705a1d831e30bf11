// Shapes as users write them in flags and options: "ids:1x128,mask:1x128". Bad text fails with InvalidArgument.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace keel {

// The default is that of trtexec and of ONNX Runtime's TensorRT provider.
struct ShapeSyntax {
  std::string_view separators = "x";                          // between sizes, in lower case
  std::string_view example = "input:1x3x224x224,mask:1x128";  // for messages
};

struct NamedShape {
  std::string name;
  std::vector<int64_t> shape;
};

// Split at commas and line ends, and trimmed.
std::vector<std::string> list_items(std::string_view text);

// Reads "1x3x224". A scalar is "scalar" or nothing.
std::vector<int64_t> parse_sizes(std::string_view text, const ShapeSyntax& syntax = {});

// Reads "name:1x3x224". The name may hold colons, and may stand in quotes.
NamedShape parse_named_shape(std::string_view item, const ShapeSyntax& syntax = {});

}  // namespace keel
