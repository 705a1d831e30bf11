#include "tools/common/npy.h"

#include <array>
#include <bit>
#include <cstring>

#include "base/checked.h"
#include "base/unicode.h"
#include "tools/common/bytes.h"

namespace keelrt::tools {
namespace {

static_assert(std::endian::native == std::endian::little);

struct TypeCode {
  std::string_view code;
  DType dtype;
};

constexpr std::array<TypeCode, 13> kTypeCodes{{
    {"f2", DType::Float16},
    {"f4", DType::Float32},
    {"f8", DType::Float64},
    {"i1", DType::Int8},
    {"i2", DType::Int16},
    {"i4", DType::Int32},
    {"i8", DType::Int64},
    {"u1", DType::UInt8},
    {"u2", DType::UInt16},
    {"u4", DType::UInt32},
    {"u8", DType::UInt64},
    {"b1", DType::Bool},
    {"V2", DType::BFloat16},  // as ml_dtypes saves it
}};

// The header is a Python dictionary. Returns its text from the value of `key` on.
std::string_view value_of(std::string_view header, std::string_view key) {
  const size_t colon = header.find(':', header.find(key));
  if (colon == std::string_view::npos) reject("its header has no \"{}\"", key);
  return trimmed(header.substr(colon + 1));
}

std::string_view type_text(std::string_view header) {
  std::string_view value = value_of(header, "descr");
  if (!take_until(value, "'\"").empty()) reject("it holds records with named fields, not plain numbers");
  return take_until(value, "'\"");
}

DType parse_type(std::string_view text) {
  const std::string_view code = trimmed(text, "<>|=");
  const auto* found = std::ranges::find(kTypeCodes, code, &TypeCode::code);
  if (found != kTypeCodes.end()) return found->dtype;
  if (code.starts_with('O')) reject("it holds pickled Python objects, not plain numbers or strings");
  if (code.starts_with('U') || code.starts_with('S')) return kString;
  reject("its element type \"{}\" is not supported", text);
}

Shape parse_shape(std::string_view header) {
  std::string_view value = value_of(header, "shape");
  if (!value.starts_with('(') || value.find(')') == std::string_view::npos) reject("its header has a damaged shape");
  Shape shape;
  for (std::string_view axes = trimmed(take_until(value, ")").substr(1)); !axes.empty();) {
    const std::string_view axis = trimmed(take_until(axes, ","), " L");  // Python 2 wrote 3L.
    const std::optional<int64_t> size = parse_count(axis);
    if (!size) reject("its header gives \"{}\" as the size of an axis", axis);
    shape.push_back(*size);
  }
  return shape;
}

// Every string has the same number of characters, and is filled up with nulls.
size_t character_bytes(std::string_view type) {
  return type.find('U') != std::string_view::npos ? sizeof(char32_t) : 1;
}

size_t element_bytes(DType dtype, std::string_view type) {
  if (dtype != kString) return size_of(dtype);
  const int64_t characters = parse_count(trimmed(type, "<>|=US")).value_or(0);
  if (characters == 0) reject("its element type \"{}\" is not supported", type);
  return keel::checked_mul(characters, character_bytes(type));
}

void decode_strings(HostTensor& tensor, size_t width, bool is_unicode) {
  const auto strings = std::make_shared<std::vector<std::string>>();
  for (size_t offset = 0; offset < tensor.data.size(); offset += width) {
    std::u32string wide(is_unicode ? width / sizeof(char32_t) : 0, U'\0');
    std::string& text = strings->emplace_back(reinterpret_cast<const char*>(&tensor.data[offset]), width);
    std::memcpy(wide.data(), text.data(), std::span(wide).size_bytes());
    if (is_unicode) text = keel::to_utf8(wide);
    text.erase(text.find_last_not_of('\0') + 1);
  }
  std::vector<KeelrtString> array;
  for (const std::string& text : *strings) array.push_back({text.data(), text.size()});
  const std::span<const std::byte> bytes = std::as_bytes(std::span(array));
  tensor.data.assign(bytes.begin(), bytes.end());
  tensor.strings = strings;
}

std::string header_for(std::string_view code, std::span<const int64_t> shape) {
  std::string header = formatted("{{'descr': '<{}', 'fortran_order': False, 'shape': ({}{}), }}", code,
                                 joined(shape, ", "), shape.size() == 1 ? "," : "");
  // The elements start at a multiple of 64 bytes.
  constexpr int64_t kPrefixBytes = kNpyMark.size() + 4;
  header.resize(keel::round_up(kPrefixBytes + std::ssize(header) + 1, 64) - kPrefixBytes, ' ');
  header.back() = '\n';
  return std::string(kNpyMark) + little_endian(1, 2) + little_endian(header.size(), 2) + header;
}

void copy_from_column_major(const char* source, HostTensor& tensor, size_t width) {
  Shape strides{1};
  for (const int64_t size : tensor.shape) strides.push_back(strides.back() * size);
  for (size_t element = 0; element * width < tensor.data.size(); ++element) {
    size_t offset = 0;
    size_t rest = element;
    for (size_t axis = tensor.shape.size(); axis-- > 0; rest /= tensor.shape[axis]) {
      offset += rest % tensor.shape[axis] * strides[axis];
    }
    std::memcpy(&tensor.data[element * width], source + offset * width, width);
  }
}

void swap_bytes(HostTensor& tensor, size_t width) {
  for (size_t offset = 0; offset < tensor.data.size(); offset += width) {
    std::ranges::reverse(std::span(tensor.data).subspan(offset, width));
  }
}

std::string_view take_dictionary(std::string_view& file) {
  if (!is_npy(file)) reject("it is not in NumPy's format");
  ByteReader reader(file, kNpyMark.size());
  const uint64_t version = reader.number(2) & 0xff;
  if (version < 1 || version > 3) reject("it has version {} of NumPy's format, which is not supported", version);
  const std::string_view header = reader.take(reader.number(version == 1 ? 2 : 4));
  file = reader.rest();
  return header;
}

HostTensor described_by(std::string_view header) {
  return {.dtype = parse_type(type_text(header)), .shape = parse_shape(header)};
}

}  // namespace

bool is_npy(std::string_view file) { return file.starts_with(kNpyMark); }

HostTensor take_npy_header(std::string_view& file) { return described_by(take_dictionary(file)); }

HostTensor read_npy(std::string_view file) {
  std::string_view elements = file;
  const std::string_view header = take_dictionary(elements);
  const std::string_view type = type_text(header);
  HostTensor tensor = described_by(header);

  const bool is_text = tensor.dtype == kString;
  const size_t width = element_bytes(tensor.dtype, type);
  const size_t bytes = keel::checked_mul(keel::checked_product(tensor.shape), width);
  if (elements.size() != bytes) {
    reject("it is {}: {} {} takes {} bytes, but {} are there", elements.size() < bytes ? "truncated" : "too long",
           is_text ? "string" : to_string(tensor.dtype), shape_text(tensor.shape), bytes, elements.size());
  }
  const std::span<const std::byte> source = std::as_bytes(std::span(elements));
  tensor.data.assign(source.begin(), source.end());
  if (value_of(header, "fortran_order").starts_with("True")) copy_from_column_major(elements.data(), tensor, width);
  if (type.starts_with('>')) swap_bytes(tensor, is_text ? character_bytes(type) : width);
  if (is_text) decode_strings(tensor, width, character_bytes(type) > 1);
  return tensor;
}

std::string npy_header(DType dtype, std::span<const int64_t> shape) {
  return header_for(std::ranges::find(kTypeCodes, dtype, &TypeCode::dtype)->code, shape);
}

std::string npy_of_strings(const TensorView& strings) {
  std::vector<std::u32string> texts;
  size_t longest = 1;
  for (const std::string_view text : strings_of(strings))
    longest = std::max(longest, texts.emplace_back(keel::code_points(text)).size());
  std::string file = header_for(formatted("U{}", longest), strings.shape());
  for (std::u32string& text : texts) {
    text.resize(longest);
    file.append(reinterpret_cast<const char*>(text.data()), std::span(text).size_bytes());
  }
  return file;
}

}  // namespace keelrt::tools
