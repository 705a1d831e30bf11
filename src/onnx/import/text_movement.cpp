#include "onnx/import/text_movement.h"

#include <algorithm>
#include <array>

namespace keel::onnx {
namespace {

struct Rule {
  std::string_view name;
  unsigned data_inputs = 0b1;  // a bit for each; they are all strings or all numbers
  bool moves_them = true;
};

constexpr unsigned kAll = ~0U;

constexpr auto kRules = std::to_array<Rule>({
    {"CenterCropPad"},
    {"Compress"},
    {"Concat", kAll},
    {"DepthToSpace"},
    {"DynamicSlice"},
    {"Equal", 0b11, false},
    {"Expand"},
    {"Flatten"},
    {"Gather"},
    {"GatherElements"},
    {"GatherND"},
    {"NonZero", 0b1, false},
    {"OneHot", 0b100},
    {"Pad", 0b101},
    {"Reshape"},
    {"ReverseSequence"},
    {"Scatter", 0b101},
    {"ScatterElements", 0b101},
    {"ScatterND", 0b101},
    {"Shape", 0b1, false},
    {"Size", 0b1, false},
    {"Slice"},
    {"SpaceToDepth"},
    {"Split"},
    {"Squeeze"},
    {"TensorScatter", 0b11},
    {"Tile"},
    {"Transpose"},
    {"Trilu"},
    {"Unsqueeze"},
    {"Where", 0b110},
    {"ai.onnx.ml.ArrayFeatureExtractor"},
    {"com.microsoft.ExpandDims"},
    {"com.microsoft.GatherND"},
});

}  // namespace

bool gives_text(std::string_view operator_name, const Items& inputs) {
  if (std::ranges::none_of(inputs, [](const Item& input) { return input.form.is_text; })) return false;
  const auto* rule = std::ranges::find(kRules, operator_name, &Rule::name);
  if (rule == kRules.end()) fail(ErrorCode::InvalidModel, "it is not defined on strings");
  for (size_t index = 0; index < inputs.size(); ++index) {
    const bool is_data = ((rule->data_inputs >> std::min<size_t>(index, 31)) & 1U) != 0;
    if (!inputs[index].is(Container::Nothing) && inputs[index].form.is_text != is_data) {
      fail(ErrorCode::InvalidModel, "its input {} is {}, but must hold {}", index, inputs[index].description(),
           is_data ? "strings" : "numbers");
    }
  }
  return rule->moves_them;
}

}  // namespace keel::onnx
