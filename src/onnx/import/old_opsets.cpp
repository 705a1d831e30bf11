#include "onnx/import/old_opsets.h"

#include <algorithm>
#include <array>

#include "base/text.h"
#include "onnx/import/node_context.h"

namespace keel::onnx {
namespace {

struct OldNode {
  // Removes the attribute, unless it has another type; the lowering then judges it.
  template <class T>
  std::optional<T> take(std::string_view name) {
    const auto found = std::ranges::find(proto.attributes, name, &Attribute::name);
    if (found == proto.attributes.end() || !std::holds_alternative<T>(found->value)) return std::nullopt;
    T value = std::get<T>(found->value);
    proto.attributes.erase(found);
    return value;
  }

  void set_default(std::string_view name, AttributeValue value) {
    if (std::ranges::count(proto.attributes, name, &Attribute::name) == 0)
      proto.attributes.push_back({name, std::move(value), {}});
  }

  [[nodiscard]] Value input(size_t index) const {
    if (index >= inputs.size()) fail(ErrorCode::InvalidModel, "its input {} is missing", index);
    return inputs[index].tensor();
  }

  void set_input(size_t index, Value value) {
    inputs.resize(std::max(inputs.size(), index + 1));
    proto.inputs.resize(inputs.size());
    inputs[index] = value;
  }

  NodeProto& proto;
  Items& inputs;
  Builder& builder;
};

// Lays the second input's axes along those of the first from `axis` on.
void align_second_input(OldNode& node, int axis) {
  const Value a = node.input(0);
  const Value b = node.input(1);
  if (b.size() == 1) return;
  if (axis + b.rank() > a.rank()) {
    fail(ErrorCode::InvalidModel, "the shape {} does not fit into {} from the axis {} on", shape_text(b.shape()),
         shape_text(a.shape()), axis);
  }
  node.set_input(1, reshape(b, spliced(Shape(a.rank(), 1), axis, axis + b.rank(), b.shape())));
}

void upgrade_broadcast(OldNode& node) {
  const bool broadcasts = node.take<int64_t>("broadcast").value_or(0) != 0;
  const std::optional<int64_t> axis = node.take<int64_t>("axis");
  if (broadcasts && axis && node.input(1).rank() > 0) align_second_input(node, to_axis(*axis, node.input(0).rank()));
}

// A vector of slopes has one for each channel.
void upgrade_slope(OldNode& node) {
  const Value x = node.input(0);
  const Value slope = node.input(1);
  if (slope.rank() == 1 && x.rank() > 2 && is_equal(slope.dim(0), x.dim(1)) != 0) align_second_input(node, 1);
}

void upgrade_gemm(OldNode& node) { node.take<int64_t>("broadcast"); }

void upgrade_recurrence(OldNode& node) { node.take<int64_t>("output_sequence"); }

// Here and for Dropout, a node without is_test is for inference, as ONNX's version converter takes it.
void upgrade_batch_norm(OldNode& node) {
  const std::optional<int64_t> is_test = node.take<int64_t>("is_test");
  if (is_test) node.set_default("training_mode", int64_t{*is_test == 0});
  // Where the parameters are per channel, `spatial` concerns only the statistics of training.
  const Value x = node.input(0);
  const Value scale = node.input(1);
  if (is_test != 0 && x.rank() > 1 && scale.rank() == 1 && is_equal(scale.dim(0), x.dim(1)) != 0)
    node.take<int64_t>("spatial");
}

void upgrade_dropout(OldNode& node) {
  if (node.take<int64_t>("is_test").value_or(1) != 0) return;
  node.set_input(1, node.builder.scalar(DType::F32, node.take<float>("ratio").value_or(0.5F)));
  node.set_input(2, node.builder.scalar(DType::Bool, 1));
}

void upgrade_cast(OldNode& node) {
  // In the order of their numbers, from 1.
  static constexpr auto kNames =
      std::to_array<std::string_view>({"float", "uint8", "int8", "uint16", "int16", "int32", "int64", "string", "bool",
                                       "float16", "double", "uint32", "uint64"});
  const std::optional<std::string_view> name = node.take<std::string_view>("to");
  if (!name) return;
  const auto* found = std::ranges::find(kNames, lower_case(*name));
  if (found == kNames.end()) fail(ErrorCode::Unsupported, "the type \"{}\" is not supported", *name);
  node.set_default("to", int64_t{found - kNames.begin() + 1});
}

void upgrade_concat(OldNode& node) { node.set_default("axis", int64_t{1}); }

void upgrade_pad(OldNode& node) {
  if (const auto pads = node.take<Integers>("paddings")) node.set_default("pads", *pads);
}

void upgrade_reshape(OldNode& node) {
  if (const auto shape = node.take<Integers>("shape"))
    node.set_input(1, node.builder.constant(Tensor::of(DType::I64, {std::ssize(*shape)}, *shape)));
}

void upgrade_selu(OldNode& node) {
  node.set_default("alpha", 1.6732F);
  node.set_default("gamma", 1.0507F);
}

// Here and for Tile, the counts have the data's type.
void upgrade_split(OldNode& node) {
  if (node.inputs.size() > 1 && !node.inputs[1].is(Container::Nothing))
    node.set_input(1, cast(node.input(1), DType::I64));
}

void upgrade_tile(OldNode& node) {
  if (node.inputs.size() != 3) return;
  const int rank = node.input(0).rank();
  const auto number = [&](size_t index) {
    return expect_shape(flat(cast(node.input(index), DType::I64)), {1}, "a count or an axis has {} elements, not {}");
  };
  const Value is_tiled = equal(node.builder.iota(rank), checked_positions(number(2), rank));
  node.set_input(1, where(is_tiled, number(1), 1.0));
  node.inputs.pop_back();
}

void upgrade_upsample(OldNode& node) {
  const std::optional<float> height = node.take<float>("height_scale");
  const std::optional<float> width = node.take<float>("width_scale");
  if (height && width) node.set_default("scales", std::vector<float>{1, 1, *height, *width});
  // Core ML conversions write the mode in capitals.
  if (const auto mode = node.take<std::string_view>("mode"))
    node.set_default("mode", *mode == "NEAREST"                         ? "nearest"
                             : *mode == "BILINEAR" || *mode == "LINEAR" ? "linear"
                                                                        : *mode);
}

struct Upgrade {
  std::string_view op_type;
  int64_t changed_in;
  void (*apply)(OldNode& node);
};

constexpr auto kUpgrades = std::to_array<Upgrade>({
    {"Add", 7, upgrade_broadcast},     {"And", 7, upgrade_broadcast},     {"BatchNormalization", 7, upgrade_batch_norm},
    {"Cast", 6, upgrade_cast},         {"Concat", 4, upgrade_concat},     {"Div", 7, upgrade_broadcast},
    {"Dropout", 7, upgrade_dropout},   {"Equal", 7, upgrade_broadcast},   {"GRU", 7, upgrade_recurrence},
    {"Gemm", 7, upgrade_gemm},         {"Greater", 7, upgrade_broadcast}, {"LSTM", 7, upgrade_recurrence},
    {"Less", 7, upgrade_broadcast},    {"Mul", 7, upgrade_broadcast},     {"Or", 7, upgrade_broadcast},
    {"PRelu", 7, upgrade_slope},       {"Pad", 2, upgrade_pad},           {"Pow", 7, upgrade_broadcast},
    {"RNN", 7, upgrade_recurrence},    {"Reshape", 5, upgrade_reshape},   {"Selu", 6, upgrade_selu},
    {"Split", 2, upgrade_split},       {"Sub", 7, upgrade_broadcast},     {"Tile", 6, upgrade_tile},
    {"Upsample", 7, upgrade_upsample}, {"Xor", 7, upgrade_broadcast},
});

}  // namespace

void upgrade_old_node(NodeProto& node, Items& inputs, int64_t opset, Builder& builder) {
  OldNode old{node, inputs, builder};
  old.take<Integers>("consumed_inputs");  // a hint for working in place
  const auto* upgrade = std::ranges::find(kUpgrades, node.op_type, &Upgrade::op_type);
  if (upgrade != kUpgrades.end() && opset < upgrade->changed_in) upgrade->apply(old);
}

}  // namespace keel::onnx
