#include "session/io/output_parts.h"

#include <algorithm>
#include <deque>
#include <utility>

#include "base/checked.h"
#include "frontend/strings.h"
#include "session/io/call.h"

namespace keel::session {
namespace {

// One output, and all the memory that it points at.
class Assembly {
 public:
  KeelrtTensor assemble(const Declaration& declared, std::span<const KeelrtTensor> parts) {
    if (declared.is_optional && parts.back().shape[0] == 0) return {.dtype = KEELRT_NONE};
    if (declared.container == Container::Tensor) return elements(parts[0], declared.element_type);
    if (declared.container == Container::Sequence) return sequence(elements(parts[0], declared.element_type), parts[1]);
    const KeelrtTensor keys = elements(parts[0], declared.key_type);
    const KeelrtTensor values = elements(parts[1], declared.element_type);
    if (declared.container == Container::Map) return list(KEELRT_MAP, {keys, values});
    std::vector<KeelrtTensor> maps;
    for (int64_t row = 0; row < values.shape[0]; ++row)
      maps.push_back(list(KEELRT_MAP, {keys, piece(values, row * values.shape[1], {&values.shape[1], 1})}));
    return list(KEELRT_SEQUENCE, std::move(maps));
  }

 private:
  KeelrtTensor elements(KeelrtTensor part, int64_t dtype) {
    part.name = nullptr;
    const KeelrtOwner* owner = std::exchange(part.owner, nullptr);
    if (dtype != KEELRT_STRING) {
      memory_.push_back(owner->memory);
      return part;
    }
    const StringTable& strings = RunStrings::current();
    memory_.push_back(strings.characters());
    std::vector<KeelrtString>& array = string_arrays_.emplace_back();
    array.reserve(checked_product(shape_of(part)));
    for (const int64_t id : std::span(static_cast<const int64_t*>(part.data), checked_product(shape_of(part)))) {
      const std::string_view text = strings.text(id);
      array.push_back({text.data(), text.size()});
    }
    part.dtype = KEELRT_STRING;
    part.data = array.data();
    part.bytes = std::span(array).size_bytes();
    return part;
  }

  // The elements from `start` on, in another shape.
  static KeelrtTensor piece(const KeelrtTensor& all, int64_t start, std::span<const int64_t> shape) {
    const size_t width = all.dtype == KEELRT_STRING ? sizeof(KeelrtString) : size_of(dtype_of(all));
    KeelrtTensor tensor{.dtype = all.dtype, .rank = static_cast<int32_t>(shape.size())};
    std::ranges::copy(shape, std::begin(tensor.shape));
    tensor.bytes = checked_product(shape) * width;
    ensure((start * width) + tensor.bytes <= all.bytes, "a sequence's shapes do not fit its elements");
    tensor.data = static_cast<char*>(all.data) + (start * width);
    return tensor;
  }

  KeelrtTensor sequence(const KeelrtTensor& all, const KeelrtTensor& table) {
    std::vector<KeelrtTensor> tensors;
    int64_t start = 0;
    for (int64_t index = 0; index < table.shape[0]; ++index) {
      const int64_t* row = static_cast<const int64_t*>(table.data) + (index * kShapeColumns);
      tensors.push_back(piece(all, start, std::span(row + kFirstSizeColumn, row[kRankColumn])));
      start += row[kCountColumn];
    }
    return list(KEELRT_SEQUENCE, std::move(tensors));
  }

  KeelrtTensor list(int32_t dtype, std::vector<KeelrtTensor> items) {
    const std::span<KeelrtTensor> kept = lists_.emplace_back(std::move(items));
    return {.dtype = dtype, .rank = 1, .shape = {std::ssize(kept)}, .data = kept.data(), .bytes = kept.size_bytes()};
  }

  std::vector<std::shared_ptr<const void>> memory_;
  std::deque<std::vector<KeelrtString>> string_arrays_;
  std::deque<std::vector<KeelrtTensor>> lists_;
};

}  // namespace

OutputParts::OutputParts(const ValueList& declared, const Declarations& parts, std::span<KeelrtTensor> wanted) {
  declared.declarations().check_names(wanted);
  for (size_t index = 0; index < declared.wholes().size(); ++index) {
    KeelrtTensor* output = declared.declarations().find(wanted, index);
    if (output == nullptr) continue;
    const Whole& whole = declared.wholes()[index];
    const bool is_plain = keel::is_plain(*whole.declared);
    if (!is_plain && output->data != nullptr) {
      fail(ErrorCode::InvalidArgument, "the output \"{}\" is {}, which cannot be written into the caller's buffer",
           whole.declared->name, type_text(*whole.declared));
    }
    requests_.push_back({output, {whole.declared, parts_.size(), whole.part_count}});
    for (size_t part = 0; part < whole.part_count; ++part) {
      KeelrtTensor& tensor = parts_.emplace_back(is_plain ? *output : KeelrtTensor{});
      tensor.name = parts.all()[whole.first_part + part].name;
      tensor.owner = nullptr;
    }
  }
}

OutputParts::~OutputParts() {
  for (const KeelrtTensor& part : parts_) delete part.owner;
}

void OutputParts::deliver() {
  // First all that can fail.
  for (const auto& [output, whole] : requests_) {
    if (is_plain(*whole.declared)) continue;
    const auto assembly = std::make_shared<Assembly>();
    KeelrtTensor value = assembly->assemble(*whole.declared, all().subspan(whole.first_part, whole.part_count));
    value.owner = parts_[whole.first_part].owner;
    value.owner->memory = assembly;
    parts_[whole.first_part] = value;
  }
  for (const auto& [output, whole] : requests_) {
    KeelrtTensor value = std::exchange(parts_[whole.first_part], {});
    value.name = output->name;
    if (value.owner == nullptr) value.owner = output->owner;
    *output = value;
  }
}

}  // namespace keel::session
