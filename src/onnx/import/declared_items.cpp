#include "onnx/import/declared_items.h"

#include "frontend/declared_parts.h"
#include "onnx/import/import.h"
#include "onnx/import/packed_sequence.h"

namespace keel::onnx {
namespace {

Item input_sequence(const Whole& input, Form form, const Values& parts) {
  const Declaration& declared = *input.declared;
  if (!is_given_rank(declared)) {
    form.element_shape.emplace();
    for (const DeclaredDim& axis : *declared.shape) form.element_shape->push_back(axis.size >= 0 ? axis.size : kVaries);
    return {form, parts};
  }
  const std::optional<double> rank = parts[2].scalar();
  if (!rank) {
    throw NeedsInputValues({static_cast<int>(input.first_part) + 2},
                           formatted("the model does not declare the rank of the tensors in \"{}\"", declared.name));
  }
  if (*rank == kNoTensors) return {{Container::Tuple}, {}};
  if (*rank >= 0 && *rank <= kShapeColumns - kFirstSizeColumn)
    form.element_shape = Shape(static_cast<size_t>(*rank), kVaries);
  return {form, {parts[0], parts[1]}};
}

Type blank_type(const Declaration& part) {
  Type type{part.element_type != 0 ? element_type(part.element_type) : DType::F32, {}};
  for (const DeclaredDim& axis : part.shape.value_or(std::vector<DeclaredDim>()))
    type.shape.emplace_back(axis.size >= 0 ? axis.size : 0);
  return type;
}

void check_form(const Declaration& declared, const Item& item) {
  if (declared.container == Container::Other)
    fail(ErrorCode::Unsupported, "the type of the output \"{}\" is not supported", declared.name);
  const Container container = item.is(Container::Tuple) ? Container::Sequence : item.form.container;
  const bool has_declared_elements =
      item.parts.empty() || (item.form.is_text == (declared.element_type == kStringType) &&
                             item.form.has_text_keys == (declared.key_type == kStringType));
  if (item.is(Container::Nothing) ? declared.is_optional : container == declared.container && has_declared_elements)
    return;
  if (is_plain(declared) && declared.element_type == 0 && !item.is(Container::Nothing)) {
    fail(ErrorCode::Unsupported, "the output \"{}\" is {}, so the model must declare its type", declared.name,
         item.description());
  }
  fail(ErrorCode::InvalidModel, "the output \"{}\" is declared as {}, but is {}", declared.name, type_text(declared),
       item.description());
}

void check_type(const Declaration& declared, Value value) {
  if (declared.element_type != 0 && element_type(declared.element_type) != value.dtype()) {
    fail(ErrorCode::InvalidModel, "the output \"{}\" is declared as {}, but is computed as {}", declared.name,
         element_type(declared.element_type), value.dtype());
  }
}

}  // namespace

Form declared_form(const Declaration& whole) {
  return {whole.container, whole.element_type == kStringType, whole.key_type == kStringType};
}

Items input_items(const GraphProto& graph, const Values& parts) {
  Items items;
  for (const Whole& input : wholes_of(graph.inputs)) {
    const Declaration& declared = *input.declared;
    const std::span<const Value> all = std::span(parts).subspan(input.first_part, input.part_count);
    const Values own(all.begin(), all.end() - (declared.is_optional ? 1 : 0));
    const Form form = declared_form(declared);
    items.push_back(declared.container == Container::Sequence ? input_sequence(input, form, own) : Item(form, own));
    if (declared.is_optional) items.back().presence = all.back();
  }
  return items;
}

Values output_parts(Builder& builder, const GraphProto& graph, const Items& outputs) {
  Values parts;
  const std::vector<Whole> wholes = wholes_of(graph.outputs);
  for (size_t index = 0; index < wholes.size(); ++index) {
    const auto& [declared, first_part, part_count] = wholes[index];
    check_form(*declared, outputs[index]);
    Item item = declared->is_optional ? outputs[index] : outputs[index].unwrapped();
    if (item.is(Container::Tuple) && !item.parts.empty()) item.parts = packed(item).parts;
    for (size_t part = 0; part < part_count - (declared->is_optional ? 1 : 0); ++part) {
      const Declaration& wanted = graph.outputs[first_part + part];
      parts.push_back(item.parts.empty() ? blank(builder, blank_type(wanted)) : item.parts[part]);
      check_type(wanted, parts.back());
    }
    if (declared->is_optional) parts.push_back(presence_of(builder, item));
  }
  return parts;
}

}  // namespace keel::onnx
