#include "tools/images/rows.h"

#include <cmath>
#include <cstring>
#include <limits>

#include "base/checked.h"
#include "base/unicode.h"
#include "tools/common/npy.h"
#include "tools/common/text.h"
#include "tools/images/scores.h"

namespace keelrt::tools::images {
namespace {

constexpr std::string_view kJsonOpening = "{\"file\":";
constexpr std::array kPlacementKeys{"width", "height", "pad_x", "pad_y", "gain_x", "gain_y"};

// `guard` goes before a text that a spreadsheet would take for a formula.
std::string csv_field(std::string_view text, std::string_view guard) {
  std::string field(text.find_first_of("=+-@\t\r") == 0 ? guard : "");
  for (const char letter : text) field.append(letter == '"' ? 2 : 1, letter);
  return field.find_first_of(",\"\r\n") == std::string::npos ? field : '"' + field + '"';
}

std::string csv_label(std::string_view name) { return csv_field(name, "./"); }

// The length up to the first `mark` that is not within quotes.
size_t length_before(std::string_view text, char mark) {
  bool is_quoted = false;
  const auto is_mark = [&](char letter) {
    is_quoted ^= letter == '"';
    return letter == mark && !is_quoted;
  };
  return std::ranges::find_if(text, is_mark) - text.begin();
}

// A byte that is not UTF-8 becomes a lone surrogate, as in Python, which can then open the file by that name.
std::string json_string(std::string_view text) {
  std::string json = "\"";
  for (const char32_t letter : keel::code_points(text)) {
    const bool is_plain = letter >= ' ' && letter != '"' && letter != '\\' && (letter < 0xd800 || letter > 0xdfff);
    json += is_plain ? keel::to_utf8({&letter, 1}) : formatted("\\u{:04x}", uint32_t{letter});
  }
  return json + '"';
}

std::string json_label(std::string_view name) { return std::string(kJsonOpening) + json_string(name); }

// Half types are widened, which loses nothing.
template <class T>
auto number_of(T value) {
  if constexpr (std::is_arithmetic_v<T>) {
    return value;
  } else {
    return static_cast<float>(value);
  }
}

// The shortest text that reads back as the same number.
template <class T>
void append_number(std::string& text, T value) {
  char digits[32];
  text.append(digits, std::to_chars(digits, std::end(digits), number_of(value)).ptr);
}

template <class T>
void append_json(std::string& text, const T*& next, std::span<const int64_t> shape) {
  if (shape.empty()) {
    if (std::isfinite(number_of(*next))) {
      append_number(text, *next);
    } else {
      text += "null";
    }
    ++next;
    return;
  }
  text += '[';
  for (int64_t index = 0; index < shape[0]; ++index) {
    if (index > 0) text += ',';
    append_json(text, next, shape.subspan(1));
  }
  text += ']';
}

TensorView row_of(const TensorView& output, bool has_batch_axis, int64_t row, int64_t batch) {
  if (has_batch_axis && (output.shape().empty() || output.shape()[0] != batch))
    reject("for {} images the model gave the output {}, which has no row for each", batch, describe(output));
  return has_batch_axis ? row_at(output, row) : output;
}

std::array<double, kPlacementKeys.size()> figures_of(const Placement& place) {
  const auto real = [](int64_t pixels) { return static_cast<double>(pixels); };
  return {real(place.picture.width),
          real(place.picture.height),
          real(place.region.left),
          real(place.region.top),
          place.gain_x(),
          place.gain_y()};
}

// Up to the first output's column.
std::string csv_opening(bool has_placement) { return has_placement ? "file," + joined(kPlacementKeys, ",") : "file"; }
std::string list_header(bool has_placement) { return csv_opening(has_placement) + ",error\n"; }

void append_csv_row(std::string& text, const ImageOutcome& image, bool has_placement, std::span<const TensorView> row) {
  text += csv_label(image.name);
  if (has_placement && !image.error.empty()) {
    text.append(kPlacementKeys.size(), ',');
  } else if (has_placement) {
    for (const double figure : figures_of(image.placement)) text += formatted(",{:.9g}", figure);
  }
  for (const TensorView& output : row) {
    with_elements(output, [&](auto elements) {
      for (const auto element : elements) {
        text += ',';
        if (image.error.empty()) append_number(text, element);
      }
    });
  }
  text += ',' + csv_field(image.error, "'") + '\n';
}

void append_json_row(std::string& text, const ImageOutcome& image, bool has_placement,
                     std::span<const TensorView> row) {
  text += json_label(image.name);
  if (!image.error.empty()) {
    text += ",\"error\":" + json_string(image.error) + "}\n";
    return;
  }
  if (has_placement) {
    for (size_t key = 0; const double figure : figures_of(image.placement))
      text += formatted(",\"{}\":{:.9g}", kPlacementKeys.at(key++), figure);
  }
  text += ",\"outputs\":{";
  for (const TensorView& output : row) {
    text += (&output == row.data() ? "" : ",") + json_string(output.name()) + ':';
    with_elements(output, [&](auto elements) {
      const auto* next = elements.data();
      append_json(text, next, output.shape());
    });
  }
  text += "}}\n";
}

// NumPy has no bfloat16.
DType saved_type(DType dtype) { return dtype == DType::BFloat16 ? DType::Float32 : dtype; }

void append_npy_row(std::string& bytes, const ImageOutcome& image, const TensorView& row) {
  with_elements(row, [&]<class T>(std::span<T> elements) {
    const auto append = [&](const auto& values) {
      bytes.append(reinterpret_cast<const char*>(values.data()), std::span(values).size_bytes());
    };
    using Saved = std::conditional_t<std::is_same_v<T, keel::BFloat16>, float, T>;
    if (!image.error.empty()) {
      const std::string mark = failure_mark(saved_type(row.dtype()));
      for (size_t index = 0; index < elements.size(); ++index) bytes += mark;
    } else if constexpr (std::is_same_v<Saved, T>) {
      append(elements);
    } else {
      append(std::vector<Saved>(elements.begin(), elements.end()));
    }
  });
}

}  // namespace

std::string failure_mark(DType dtype) {
  // An array of booleans with such a row is saved as one of int8.
  std::string mark(size_of(dtype), '\0');
  with_elements(TensorView(nullptr, dtype == DType::Bool ? DType::Int8 : dtype, {1}, mark.data(), mark.size()),
                [&]<class T>(std::span<T> /*elements*/) {
                  using Limits = std::numeric_limits<std::remove_const_t<T>>;
                  std::remove_const_t<T> value{};
                  if constexpr (Limits::is_integer) {
                    value = Limits::is_signed ? Limits::min() : Limits::max();
                  } else {
                    value = static_cast<T>(NAN);
                  }
                  std::memcpy(mark.data(), &value, sizeof(value));
                });
  return mark;
}

void RowFormat::fill(Rows& rows, std::span<const ImageOutcome> images, std::span<const Tensor> outputs,
                     int64_t batch) const {
  for (std::string& text : rows.texts) text.clear();
  TopK top_k;
  std::vector<TensorView> row;
  for (int64_t index = 0; index < std::ssize(images); ++index) {
    row.clear();
    for (size_t output = 0; output < outputs.size(); ++output)
      row.push_back(row_of(outputs[output], has_batch_axis[output], index, batch));
    if (softmax) apply_softmax(row.front());
    if (top > 0) row = top_k.of(row.front(), top);
    switch (format) {
      case Format::Csv: append_csv_row(rows.texts[0], images[index], has_placement, row); break;
      case Format::JsonLines: append_json_row(rows.texts[0], images[index], has_placement, row); break;
      case Format::Npy:
        append_npy_row(rows.texts[0], images[index], row.front());
        append_csv_row(rows.texts[1], images[index], has_placement, {});
        break;
    }
  }
  rows.columns.clear();
  for (const TensorView& output : row)
    rows.columns.push_back(
        {std::string(output.name()), output.dtype(), {output.shape().begin(), output.shape().end()}});
}

Texts RowFormat::headers(std::span<const HostTensor> columns, int64_t count) const {
  if (format == Format::JsonLines) return {};
  if (format == Format::Npy) {
    const HostTensor& only = columns.front();
    Shape shape = only.shape;
    shape.insert(shape.begin(), count);
    return {npy_header(saved_type(only.dtype), shape), list_header(has_placement)};
  }
  std::string header = csv_opening(has_placement);
  for (const HostTensor& column : columns) {
    const int64_t values = keel::checked_product(column.shape);
    for (int64_t index = 0; index < values; ++index)
      header += ',' + csv_field(values == 1 ? column.name : formatted("{}_{}", column.name, index), "'");
  }
  return {header + ",error\n"};
}

std::string RowFormat::layout(std::span<const HostTensor> columns) const {
  std::vector<std::string> shapes;
  for (const HostTensor& column : columns) shapes.push_back(shape_text(column.shape));
  return format == Format::JsonLines ? "" : joined(shapes, ", ");
}

Texts RowFormat::openings(bool letterboxed) const {
  if (format == Format::Npy) return {std::string(kNpyMark), list_header(letterboxed)};
  return {std::string(format == Format::Csv ? "file," : kJsonOpening)};
}

std::string RowFormat::label(std::string_view name) const {
  return format == Format::JsonLines ? json_label(name) : csv_label(name);
}

// Both formats write a quote within a text in a way that keeps the quotes paired.
std::vector<WrittenRow> RowFormat::rows_in(std::string_view text) const {
  std::vector<WrittenRow> rows;
  for (bool is_header = format != Format::JsonLines; !text.empty(); is_header = false) {
    const std::string_view row = text.substr(0, length_before(text, '\n') + 1);
    if (!is_header) rows.push_back({row.substr(0, length_before(row, ',')), row});
    text.remove_prefix(row.size());
  }
  return rows;
}

}  // namespace keelrt::tools::images
