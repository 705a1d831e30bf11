#include "onnx/import/node_context.h"

#include <algorithm>
#include <array>
#include <set>
#include <utility>

#include "onnx/import/registry.h"
#include "reference/evaluate.h"
#include "reference/fold.h"

namespace keel::onnx {
namespace {

// More sizes than any shape has.
constexpr int64_t kMostRead = 4096;

Value single_element(Value x) {
  x.builder().require(is_equal(x.size(), 1), "an input that must hold one element has shape {}", {x.shape()});
  return reshape(x, {});
}

// ONNX Runtime accepts any attribute on these operators of the default domain, so models in use carry stray ones.
constexpr auto kTakeAnyAttribute =
    std::to_array<std::string_view>({"Affine", "Constant", "Crop", "DynamicSlice", "ImageScaler", "LayerNormalization",
                                     "ParametricSoftplus", "Scale", "ScaledTanh", "SimplifiedLayerNormalization"});

// ONNX leaves the names that begin with two underscores to tools, for their own notes.
bool may_be_ignored(const NodeProto& node, std::string_view attribute) {
  return attribute.starts_with("__") ||
         (node.domain.empty() && std::ranges::count(kTakeAnyAttribute, node.op_type) != 0);
}

}  // namespace

void NodeContext::ignore_input(size_t index) const {
  if (index < read_inputs_.size()) read_inputs_[index] = true;
}

bool NodeContext::has_input(size_t index) const {
  return index < inputs_.size() && !item(index).is(Container::Nothing);
}

const Items& NodeContext::items() const {
  read_inputs_.assign(inputs_.size(), true);
  return inputs_;
}

const Item& NodeContext::item(size_t index) const {
  if (index >= inputs_.size()) fail(ErrorCode::InvalidModel, "its input {} is missing", index);
  read_inputs_[index] = true;
  return inputs_[index];
}

Value NodeContext::input(size_t index) const {
  if (!has_input(index)) fail(ErrorCode::InvalidModel, "its input {} is missing", index);
  return inputs_[index].tensor();
}

Value NodeContext::input(size_t index, int least_rank) const {
  const Value x = input(index);
  if (x.rank() < least_rank) {
    fail(ErrorCode::InvalidModel, "its input {} has shape {}, but needs at least {} axes", index, shape_text(x.shape()),
         least_rank);
  }
  return x;
}

Value NodeContext::scalar_input(size_t index) const { return single_element(input(index)); }

Values NodeContext::inputs(size_t first) const {
  Values values;
  for (size_t index = first; index < std::max<size_t>(inputs_.size(), 1); ++index) values.push_back(input(index));
  return values;
}

Values NodeContext::lower_as(std::string_view name, const Values& inputs) {
  Items own = std::exchange(inputs_, Items(inputs.begin(), inputs.end()));
  std::vector<bool> read = std::exchange(read_inputs_, std::vector<bool>(inputs.size()));
  Values outputs = find_operator(name)->lower(*this);
  inputs_ = std::move(own);
  read_inputs_ = std::move(read);
  return outputs;
}

const AttributeValue* NodeContext::find_value(std::string_view name) {
  const auto found = std::ranges::find(node_.attributes, name, &Attribute::name);
  if (found == node_.attributes.end()) return nullptr;
  read_[found - node_.attributes.begin()] = true;
  return &found->value;
}

std::optional<NamedTensor> NodeContext::find_constant(std::string_view name) {
  if (const auto* text = std::get_if<TextTensor>(find_value(name))) return NamedTensor{name, text->ids, true};
  const std::optional<Tensor> numbers = find<Tensor>(name);
  return numbers ? std::optional(NamedTensor{name, *numbers}) : std::nullopt;
}

std::string_view NodeContext::choice(std::string_view name, std::initializer_list<std::string_view> choices) {
  const std::string_view value = find<std::string_view>(name).value_or("");
  if (value.empty()) return *choices.begin();
  if (std::ranges::find(choices, value) == choices.end()) {
    fail(ErrorCode::Unsupported, "{} \"{}\" is not supported; the choices are {}", name, value, joined(choices, ", "));
  }
  return value;
}

void NodeContext::check_all_read() const {
  for (size_t i = 0; i < read_.size(); ++i) {
    const std::string_view name = node_.attributes[i].name;
    if (!read_[i] && !may_be_ignored(node_, name))
      fail(ErrorCode::Unsupported, "the attribute \"{}\" is not supported", name);
  }
  for (size_t i = 0; i < inputs_.size(); ++i) {
    if (!read_inputs_[i] && !inputs_[i].is(Container::Nothing))
      fail(ErrorCode::Unsupported, "its input {} (\"{}\") is not supported", i, node_.inputs[i]);
  }
}

Tensor NodeContext::constant_input(size_t index) const {
  const Value x = input(index);
  if (x.is_constant()) return reference::evaluate_constant(x);
  const std::string problem = formatted("its input \"{}\" must be known before the model runs", node_.inputs[index]);
  std::vector<int> deciding = scope_.deciding_inputs(x);
  if (deciding.empty()) throw DecidedByData(problem);
  throw NeedsInputValues(std::move(deciding), problem);
}

int64_t NodeContext::constant_integer(size_t index) const {
  const Integers numbers = constant_input(index).integers();
  if (numbers.size() != 1)
    fail(ErrorCode::InvalidModel, "its input {} must hold one number, not {}", index, numbers.size());
  return numbers[0];
}

std::optional<Integers> NodeContext::integers(std::string_view attribute, size_t input_index) {
  if (!has_input(input_index)) return find<Integers>(attribute);
  return input(input_index).size() == 0 ? Integers() : constant_input(input_index).integers();
}

std::optional<Dims> NodeContext::dims(std::string_view attribute, size_t input_index) {
  if (has_input(input_index)) return dims(input(input_index));
  const std::optional<Integers> listed = find<Integers>(attribute);
  return listed ? std::optional(Dims(listed->begin(), listed->end())) : std::nullopt;
}

Dims NodeContext::dims(Value value) const { return read_dims(scope_, value); }

Dim NodeContext::dim(Value value) const { return dims(single_element(value))[0]; }

Dim NodeContext::as_size(const Dim& number) const {
  builder().require(is_at_most(0, number), "the size {} is negative", {{number}});
  return max(number, 0);
}

int to_axis(int64_t axis, int rank) {
  if (axis < -rank || axis >= rank)
    fail(ErrorCode::InvalidModel, "the axis {} is out of range for {} axes", axis, rank);
  return static_cast<int>(axis < 0 ? axis + rank : axis);
}

std::vector<int> to_axes(const Integers& axes, int rank) {
  std::vector<int> result;
  for (const int64_t axis : axes) {
    if (std::ranges::find(result, to_axis(axis, rank)) != result.end()) {
      fail(ErrorCode::InvalidModel, "the axis {} is given twice", axis);
    }
    result.push_back(to_axis(axis, rank));
  }
  return result;
}

std::vector<int> to_axis_set(const Integers& axes, int rank) {
  std::set<int> distinct;
  for (const int64_t axis : axes) distinct.insert(to_axis(axis, rank));
  return {distinct.begin(), distinct.end()};
}

Values split_into(NodeContext& node, Value x, int axis, Dims sizes) {
  Dim total;
  for (Dim& size : sizes) {
    size = node.as_size(size);
    total = total + size;
  }
  node.builder().require(is_equal(total, x.dim(axis)), "the parts add up to {}, but the axis has size {}",
                         {{total}, {x.dim(axis)}});
  Values outputs;
  Dim start;
  for (const Dim& size : sizes) {
    outputs.push_back(slice(x, axis, start, size));
    start = start + size;
  }
  return outputs;
}

int64_t fixed_size(const Dim& size, std::string_view what) {
  if (size.is_constant()) return size.value();
  const std::string problem = formatted("{} must be known before the model runs", what);
  if (size.depends_on_data()) throw DecidedByData(problem);
  NeedsInputValues need({}, problem);
  size.collect_symbols(need.sizes);
  throw NeedsInputValues(std::move(need));
}

Dims read_dims(Scope& scope, Value value, Range range) {
  if (is_float(value.dtype())) fail(ErrorCode::InvalidModel, "sizes must be integers, not {}", value.dtype());
  if (std::optional<Dims> known = reference::known_elements(value)) return std::move(*known);
  const int64_t count = fixed_size(value.size(), "the length of a list of sizes");
  if (count > kMostRead) fail(ErrorCode::Unsupported, "a list of {} sizes is longer than {}", count, kMostRead);
  if (value.is_constant()) {
    const Integers numbers = reference::evaluate_constant(value).integers();
    return {numbers.begin(), numbers.end()};
  }
  Dims dims;
  op::Read read;
  for (int64_t i = 0; i < count; ++i) {
    read.symbols.push_back(scope.state().symbol_count);
    dims.push_back(scope.new_symbol(value.dtype() == DType::Bool ? Range{0, 1} : range));
  }
  if (!dims.empty()) scope.builder().append(std::move(read), {cast(value, DType::I64)}, {});
  return dims;
}

}  // namespace keel::onnx
