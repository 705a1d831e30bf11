#include "piecewise/sequences.h"

#include <algorithm>

#include "onnx/import/packed_sequence.h"

namespace keel::piecewise {

Datum normalised(Workspace& workspace, Datum datum) {
  if (!datum.is_sequence()) return datum;
  if (datum.parts.empty() || datum.parts[1].shape[0] == 0) return {{Container::Tuple}, {}};
  for (Array& part : datum.parts) part.varying[0] = true;
  std::optional<Shape>& shape = datum.form.element_shape;
  if (shape) {
    std::ranges::fill(*shape, onnx::kVaries);
    return datum;
  }
  const std::vector<int64_t> table = workspace.read(datum.parts[1]).integers();
  for (size_t row = 0; row < table.size(); row += kShapeColumns) {
    if (table[row + kRankColumn] != table[kRankColumn]) return datum;
  }
  shape.emplace(table[kRankColumn], onnx::kVaries);
  return datum;
}

SequenceReader::SequenceReader(Workspace& workspace, const Datum& sequence) : is_text_(sequence.form.is_text) {
  onnx::Item(sequence.form, {}).expect_sequence();
  if (sequence.parts.empty()) return;
  elements_ = workspace.in_memory(sequence.parts[0]);
  table_ = workspace.read(sequence.parts[1]).integers();
  int64_t start = 0;
  for (size_t row = 0; row < table_.size(); row += kShapeColumns) {
    starts_.push_back(start);
    start += table_[row + kCountColumn];
  }
}

Datum SequenceReader::at(int64_t position) const {
  if (position < -length() || position >= length())
    fail(ErrorCode::InvalidArgument, "the position {} is out of range for a sequence of length {}", position, length());
  if (position < 0) position += length();
  const auto row = table_.begin() + (position * kShapeColumns);
  const auto sizes = row + kFirstSizeColumn;
  Array element = elements_.view(starts_[position], Sizes(sizes, sizes + row[kRankColumn]));
  element.varying.set();
  return tensor_datum(std::move(element), is_text_);
}

void SequenceWriter::append(Workspace& workspace, const Datum& more) {
  if (more.form.container == Container::Tuple) return;
  const Array& elements = more.is_sequence() ? more.parts[0] : more.tensor();
  if (!table_.empty() && is_text_ != more.form.is_text)
    fail(ErrorCode::InvalidModel, "a sequence holds both strings and numbers");
  is_text_ = more.form.is_text;
  elements_.append(workspace, elements);
  const std::vector<int64_t> rows =
      more.is_sequence() ? workspace.read(more.parts[1]).integers()
                         : evaluate(onnx::table_row(Shape(elements.shape.begin(), elements.shape.end())), {});
  table_.insert(table_.end(), rows.begin(), rows.end());
}

Datum SequenceWriter::finish(Workspace& workspace) const {
  if (table_.empty()) return {{Container::Tuple}, {}};
  const Tensor table = Tensor::of(DType::I64, {std::ssize(table_) / kShapeColumns, kShapeColumns}, table_);
  return normalised(workspace,
                    {{Container::Sequence, is_text_}, {elements_.all({elements_.size()}), workspace.write(table)}});
}

}  // namespace keel::piecewise
