// The operators of ai.onnx.ml that prepare features and present results.
#include <array>
#include <cmath>

#include "onnx/import/registry.h"
#include "onnx/operators/ml/ml_values.h"
#include "onnx/operators/tensor/sort_and_search.h"

namespace keel::onnx {
namespace {

Values extract_features(NodeContext& node) {
  const Value x = node.input(0, 1).rank() == 1 ? along_axis(node.input(0), 1, 2) : node.input(0);
  return {gather(x, x.rank() - 1, checked_positions(flat(node.input(1)), x.dim(-1)))};
}

Values binarise(NodeContext& node) {
  return {cast(less(node.real("threshold", 0), real_input(node)), node.input(0).dtype())};
}

// A list with one number, or with one for each feature.
Value per_feature(Value list, Value x) { return list.size() == 1 ? reshape(list, {}) : broadcast(list, x.shape()); }

Values scale(NodeContext& node) {
  Value x = real_input(node);
  if (const Value offsets = real_constant(node, "offset", x.dtype()); offsets.size() != 0)
    x = x - per_feature(offsets, x);
  if (const Value scales = real_constant(node, "scale", x.dtype()); scales.size() != 0) x = x * per_feature(scales, x);
  return {cast(x, DType::F32)};
}

Values normalise_rows(NodeContext& node) {
  const Value x = cast(feature_rows(node), DType::F32);
  const std::string_view kind = node.choice("norm", {"MAX", "L1", "L2"});
  Value norm = reduce(ReduceOp::Max, x, {1});
  if (kind != "MAX") norm = kind == "L1" ? reduce(ReduceOp::Sum, abs(x), {1}) : sqrt(reduce(ReduceOp::Sum, x * x, {1}));
  return {reshape(where(equal(norm, 0.0), x, x / norm), node.input(0).shape())};
}

Values impute(NodeContext& node) {
  const Value x = node.input(0);
  const Tensor fills = required_table(node, {"imputed_value_floats", "imputed_value_int64s"}).tensor;
  const float real = node.real("replaced_value_float", 0);
  Value is_missing = equal(x, size_as(node.builder(), node.integer("replaced_value_int64", 0), x.dtype()));
  if (is_float(x.dtype())) is_missing = std::isnan(real) ? is_nan(x) : equal(x, real);
  return {where(is_missing, per_feature(node.builder().constant(fills.cast(x.dtype())), x), x)};
}

Values join_features(NodeContext& node) {
  const auto widths = node.required<Integers>("inputdimensions");
  Values parts = node.inputs();
  if (widths.size() != parts.size())
    fail(ErrorCode::InvalidModel, "it has {} inputs, but {} inputdimensions", parts.size(), widths.size());
  for (size_t i = 0; i < parts.size(); ++i) {
    const Value x = cast(parts[i].rank() < 2 ? along_axis(parts[i], 1, 2) : parts[i], DType::F32);
    parts[i] =
        pad_zeros(reshape(x, {x.dim(0), product(subshape(x.shape(), 1, x.rank()))}), 1, 0, node.as_size(widths[i]));
  }
  return {concat(parts, 1)};
}

Value position_of_keys(const NamedTensor& keys, Value x, bool is_text) {
  if (keys.is_text != is_text)
    fail(ErrorCode::InvalidModel, "its input holds {}, but {} does not", is_text ? "strings" : "numbers", keys.name);
  return position_among(keys.tensor, x);
}

Items one_hot_encode(NodeContext& node) {
  const NamedTensor categories = required_table(node, {"cats_strings", "cats_int64s"});
  const int64_t count = categories.tensor.size();
  const Value x = node.item(0).tensor();
  Value positions = position_of_keys(categories, cast(x, DType::I64), node.item(0).form.is_text);
  if (is_float(x.dtype())) positions = where(is_nan(x), node.builder().size(count), positions);
  if (!node.flag("zeros", true)) {
    node.builder().require(is_less(node.dim(reduce_all(ReduceOp::Max, positions)), count),
                           "its input holds an unknown category");
  }
  return {cast(equal(with_unit_axis(positions, positions.rank()), node.builder().iota(count)), DType::F32)};
}

// What an unknown key is mapped to.
Value default_value(NodeContext& node, const NamedTensor& values) {
  const std::string_view text = node.find<std::string_view>("default_string").value_or(kUnusedLabel);
  const Tensor real = Tensor::of<float>(DType::F32, {1}, {node.real("default_float", -0.0F)});
  const Tensor integer = Tensor::of<int64_t>(DType::I64, {1}, {node.integer("default_int64", -1)});
  Tensor chosen = values.is_text ? ids_of(node, {text}) : is_float(values.tensor.dtype()) ? real : integer;
  if (const std::optional<NamedTensor> given = find_table(node, {"default_tensor"})) {
    if (given->is_text != values.is_text || given->tensor.size() != 1)
      fail(ErrorCode::InvalidModel, "default_tensor must hold one value of the values' type");
    chosen = given->tensor;
  }
  return node.builder().constant(chosen.cast(values.tensor.dtype()));
}

Items looked_up(NodeContext& node, const NamedTensor& keys, const NamedTensor& values) {
  if (keys.tensor.size() != values.tensor.size())
    fail(ErrorCode::InvalidModel, "it has {} keys, but {} values", keys.tensor.size(), values.tensor.size());
  const Value table = concat({node.builder().constant(values.tensor), default_value(node, values)}, 0);
  return {
      Item(take(table, 0, position_of_keys(keys, node.item(0).tensor(), node.item(0).form.is_text)), values.is_text)};
}

// From strings to integers or back, as the input decides.
Items either_way(NodeContext& node, const NamedTensor& texts, const NamedTensor& integers) {
  return node.item(0).form.is_text ? looked_up(node, texts, integers) : looked_up(node, integers, texts);
}

Items map_categories(NodeContext& node) {
  return either_way(node, required_table(node, {"cats_strings"}), required_table(node, {"cats_int64s"}));
}

Items encode_labels(NodeContext& node) {
  if (const std::optional<NamedTensor> classes = find_table(node, {"classes_strings"})) {
    const Tensor positions(DType::I64, classes->tensor.shape());
    for (int64_t i = 0; i < positions.size(); ++i) positions.elements<int64_t>()[i] = i;
    return either_way(node, *classes, {classes->name, positions});
  }
  return looked_up(node, required_table(node, {"keys_strings", "keys_int64s", "keys_floats", "keys_tensor"}),
                   required_table(node, {"values_strings", "values_int64s", "values_floats", "values_tensor"}));
}

Items zip_map(NodeContext& node) {
  const NamedTensor labels = class_labels(node);
  const Value rows = cast(feature_rows(node), DType::F32);
  const Value scores =
      expect_shape(rows, {rows.dim(0), labels.tensor.size()}, "the scores have shape {}, but the labels need {}");
  return {Item({Container::Maps, false, labels.is_text}, {node.builder().constant(labels.tensor), scores})};
}

Item map_input(NodeContext& node) {
  Item map = node.item(0).unwrapped();
  if (!map.is(Container::Map)) fail(ErrorCode::InvalidModel, "it is given {} where it needs a map", map.description());
  map.parts[1] = expect_shape(map.parts[1], map.parts[0].shape(), "a map has {} values for {} keys");
  return map;
}

Items vectorise_map(NodeContext& node) {
  const Item map = map_input(node);
  const Texts words = node.find<Texts>("string_vocabulary").value_or(Texts());
  const std::optional<NamedTensor> numbers = find_table(node, {"int64_vocabulary"});
  const NamedTensor keys =
      numbers && words.empty() ? *numbers : NamedTensor{"its vocabulary", ids_of(node, words), true};
  const Value row =
      scattered(keys.tensor.size(), position_of_keys(keys, map.parts[0], map.form.has_text_keys), map.parts[1]);
  return {Item(with_unit_axis(row, 0), map.form.is_text)};
}

Items cast_map(NodeContext& node) {
  const Item map = map_input(node);
  if (map.form.has_text_keys) fail(ErrorCode::InvalidModel, "its map must have integers as keys");
  const std::string_view to = node.choice("cast_to", {"TO_FLOAT", "TO_STRING", "TO_INT64"});
  const bool gives_text = to == "TO_STRING";
  const DType dtype = to == "TO_FLOAT" ? DType::F32 : DType::I64;
  Value values = map.parts[1];
  if (gives_text != map.form.is_text)
    values = gives_text ? numbers_to_text(node, values) : text_to_numbers(node, values, dtype);
  const Dim width = node.as_size(node.integer("max_map", 1));
  values = node.choice("map_form", {"DENSE", "SPARSE"}) == "DENSE" ? take(values, 0, sort_order(map.parts[0]))
                                                                   : scattered(width, map.parts[0], values);
  return {Item(with_unit_axis(cast(values, dtype), 0), gives_text)};
}

}  // namespace

Operators ml_feature_operators() {
  static constexpr auto kRows = std::to_array<Operator>({
      {"ai.onnx.ml.ArrayFeatureExtractor", extract_features},
      {"ai.onnx.ml.Binarizer", binarise},
      {"ai.onnx.ml.Scaler", scale},
      {"ai.onnx.ml.Normalizer", normalise_rows},
      {"ai.onnx.ml.Imputer", impute},
      {"ai.onnx.ml.FeatureVectorizer", join_features},
      {"ai.onnx.ml.OneHotEncoder", one_hot_encode},
      {"ai.onnx.ml.CategoryMapper", map_categories},
      {"ai.onnx.ml.LabelEncoder", encode_labels},
      {"ai.onnx.ml.ZipMap", zip_map},
      {"ai.onnx.ml.DictVectorizer", vectorise_map},
      {"ai.onnx.ml.CastMap", cast_map},
  });
  return kRows;
}

}  // namespace keel::onnx
