#include "session/io/value_signature.h"

#include "session/arguments.h"

namespace keel::session {
namespace {

int32_t outer_dtype(const Declaration& value) {
  if (value.is_optional) return KEELRT_OPTIONAL;
  if (value.container == Container::Sequence || value.container == Container::Maps) return KEELRT_SEQUENCE;
  return value.container == Container::Map ? KEELRT_MAP : static_cast<int32_t>(value.element_type);
}

std::vector<Declaration> as_tensor_infos(const std::vector<Declaration>& parts) {
  std::vector<Declaration> infos;
  for (const Whole& whole : wholes_of(parts)) {
    const Declaration& value = *whole.declared;
    const auto& shape = (value.is_optional ? value : parts[whole.first_part]).shape;
    infos.push_back({value.name, outer_dtype(value), value.container == Container::Tensor ? shape : std::nullopt});
  }
  return infos;
}

}  // namespace

ValueList::ValueList(const std::vector<Declaration>& parts, const char* role)
    : parts_(parts), wholes_(wholes_of(parts)), declarations_(as_tensor_infos(parts), role) {
  for (const Whole& whole : wholes_) {
    is_plain_ = is_plain_ && keel::is_plain(*whole.declared);
    types_.push_back(add_type(*whole.declared));
  }
}

const KeelrtValueType* ValueList::add_type(Declaration value) {
  auto& [type, text] = type_storage_.emplace_back(KeelrtValueType{outer_dtype(value)}, type_text(value));
  type.text = text.c_str();
  if (type.dtype == KEELRT_MAP) type.key_dtype = static_cast<int32_t>(value.key_type);
  if (value.is_optional) {
    value.is_optional = false;
  } else if (value.container == Container::Tensor) {
    return &type;
  } else {
    value.container = value.container == Container::Maps ? Container::Map : Container::Tensor;
  }
  type.element = add_type(std::move(value));
  return &type;
}

}  // namespace keel::session
