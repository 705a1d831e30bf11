#include "onnx/format/tensor_reader.h"

#include <algorithm>
#include <array>

#include "base/checked.h"
#include "base/scan.h"
#include "onnx/format/wire.h"
#include "os/file_copy.h"
#include "os/path.h"

namespace keel::onnx {

struct TensorFields {
  std::string_view name;
  int64_t type = 0;
  std::vector<int64_t> shape;
  std::optional<std::string_view> raw;
  std::vector<float> floats;
  std::vector<double> doubles;
  std::vector<int64_t> integers;
  bool is_external = false;
  std::map<std::string_view, std::string_view> external;
};

namespace {

namespace fs = std::filesystem;

std::pair<std::string_view, std::string_view> read_entry(std::string_view message) {
  std::pair<std::string_view, std::string_view> entry;
  for (WireReader wire(message); wire.next();) {
    if (wire.field() == 1) entry.first = wire.bytes();
    if (wire.field() == 2) entry.second = wire.bytes();
  }
  return entry;
}

TensorFields read_fields(std::string_view message) {
  TensorFields fields;
  for (WireReader wire(message); wire.next();) {
    switch (wire.field()) {
      case 1: wire.append_to(fields.shape); break;
      case 2: fields.type = wire.integer(); break;
      case 4: wire.append_to(fields.floats); break;
      case 5:
      case 7:
      case 11: wire.append_to(fields.integers); break;
      case 8: fields.name = wire.bytes(); break;
      case 9: fields.raw = wire.bytes(); break;
      case 10: wire.append_to(fields.doubles); break;
      case 13: fields.external.insert(read_entry(wire.bytes())); break;
      case 14: fields.is_external = wire.integer() == 1; break;
      default: break;
    }
  }
  return fields;
}

// Reads the typed fields, such as float_data, into a vector of `count` elements.
Tensor from_typed_fields(const TensorFields& fields, DType dtype, int64_t count) {
  const auto listed = [&](DType stored, const auto& values) {
    if (std::ssize(values) != count) {
      fail(ErrorCode::InvalidModel, "it holds {} elements, but its shape needs {}", values.size(), count);
    }
    return Tensor::of(stored, {count}, values);
  };
  if (dtype == DType::F32) return listed(dtype, fields.floats);
  if (dtype == DType::F64) return listed(dtype, fields.doubles);
  // Half types are listed as their bit patterns.
  if (is_half(dtype)) return listed(dtype, std::vector<uint16_t>(fields.integers.begin(), fields.integers.end()));
  return listed(DType::I64, fields.integers).cast(dtype);
}

// Files pack the types narrower than a byte, lowest bits first.
Tensor unpacked(std::string_view bytes, DType dtype, const std::vector<int64_t>& shape) {
  const int64_t bits = bits_of(dtype);
  const auto byte_at = [&](int64_t bit) { return static_cast<uint8_t>(bytes[bit / 8]); };
  Tensor tensor(dtype, shape);
  for (int64_t i = 0; i < tensor.size(); ++i) {
    // An element of six bits may end in the next byte.
    const int both_bytes = byte_at(i * bits) | (byte_at((i * bits) + bits - 1) << 8);
    tensor.elements<uint8_t>()[i] = (both_bytes >> (i * bits % 8)) & ((1 << bits) - 1);
  }
  return tensor;
}

bool is_inside(const fs::path& path, const fs::path& folder) {
  const fs::path relative = path.lexically_relative(folder);
  return !relative.empty() && *relative.begin() != "..";
}

// Fails unless the type and the shape are valid.
DType checked_type(const TensorFields& fields) {
  if (fields.type == 0) fail(ErrorCode::InvalidModel, "it has no element type");
  const DType dtype = element_type(fields.type);
  if (std::ranges::any_of(fields.shape, [](int64_t size) { return size < 0; })) {
    fail(ErrorCode::InvalidModel, "it has a negative size");
  }
  return dtype;
}

int64_t packed_size(int64_t count, DType dtype) { return checked_add(checked_mul(count, bits_of(dtype)), 7) / 8; }

}  // namespace

// A model that is a link has two folders. In a Hugging Face cache its data is a link from the one into the other.
fs::path find_data_file(const fs::path& model, std::string_view location) {
  if (location.find('\0') != std::string_view::npos)
    fail(ErrorCode::InvalidModel, "the location of its data holds a null character");
  std::error_code error;
  const fs::path given = os::real_path(model.has_parent_path() ? model.parent_path() : ".", error);
  const fs::path resolved = os::real_path(model, error).parent_path();
  const auto checked = [&](const fs::path& file) {
    if (!is_inside(file, given) && !is_inside(file, resolved))
      fail(ErrorCode::InvalidModel, "its data file \"{}\" lies outside the model's folder", location);
    return file;
  };
  // On Windows, merely looking at \\server\share would contact that server.
  if (const fs::path path = location; path.has_root_directory() && !path.is_absolute()) checked({});
  // Only a path with every link resolved is opened.
  for (const fs::path& folder : {given, resolved}) {
    if (const fs::path file = os::real_path(folder / location, error); !error) return checked(file);
  }
  fail(ErrorCode::NoSuchFile, "its data is in \"{}\": cannot open the file: {}",
       checked((given / location).lexically_normal()).string(), error.message());
}

std::optional<NamedTensor> placeholder_for(std::string_view message, const InitializerNames& names) {
  if (names.empty()) return std::nullopt;
  const TensorFields fields = read_fields(message);
  if (!fields.is_external || !names.contains(fields.name)) return std::nullopt;
  return NamedTensor{fields.name, Tensor(checked_type(fields), fields.shape)};
}

NamedTensor TensorReader::read(std::string_view message) {
  const TensorFields fields = read_fields(message);
  try {
    const DType dtype = checked_type(fields);
    const int64_t count = checked_product(fields.shape);
    const bool is_bytes = fields.is_external || fields.raw;
    // A list of integers holds one element of six bits in each, but packs the narrower types.
    const bool is_packed = bits_of(dtype) < (is_bytes ? 8 : 6);
    const int64_t stored_count = is_packed ? packed_size(count, dtype) : count;
    const Tensor stored =
        is_bytes ? from_bytes(fields, dtype, stored_count) : from_typed_fields(fields, dtype, stored_count);
    return {fields.name, is_packed ? unpacked(stored.bytes(), dtype, fields.shape) : stored.reshaped(fields.shape)};
  } catch (const Error& error) {
    throw error.at_node(formatted("tensor \"{}\"", fields.name));
  }
}

std::optional<std::string_view> TensorReader::external_bytes(std::string_view message) {
  const TensorFields fields = read_fields(message);
  if (!fields.is_external) return std::nullopt;
  const DType dtype = checked_type(fields);
  const int64_t count = checked_product(fields.shape);
  const int64_t bytes = bits_of(dtype) < 8 ? packed_size(count, dtype) : checked_mul(count, size_of(dtype));
  return external_data(fields.external, bytes).bytes;
}

Tensor TensorReader::from_bytes(const TensorFields& fields, DType dtype, int64_t count) {
  const int64_t bytes = checked_mul(count, size_of(dtype));
  SharedBytes data = fields.is_external ? external_data(fields.external, bytes)
                                        : SharedBytes{fields.raw.value_or(""), source_.owner, source_.file};
  if (std::ssize(data.bytes) != bytes)
    fail(ErrorCode::InvalidModel, "it holds {} bytes, but its shape needs {}", data.bytes.size(), bytes);
  return {dtype, {count}, std::move(data)};
}

SharedBytes TensorReader::external_data(const std::map<std::string_view, std::string_view>& entries, int64_t bytes) {
  const auto number = [&](std::string_view key, uint64_t value) {
    const auto entry = entries.find(key);
    if (entry == entries.end()) return value;
    const std::optional<uint64_t> given = parse_count<uint64_t>(entry->second);
    if (!given) fail(ErrorCode::InvalidModel, "its external data has the {} \"{}\"", key, entry->second);
    return *given;
  };
  const auto location = entries.find("location");
  if (location == entries.end() || location->second.empty())
    fail(ErrorCode::InvalidModel, "its external data has no location");
  SharedBytes data = external_file(location->second);
  const uint64_t offset = number("offset", 0);
  const uint64_t length = number("length", bytes);
  if (offset > data.bytes.size() || length > data.bytes.size() - offset) {
    fail(ErrorCode::InvalidModel, "its data file \"{}\" is truncated: {} bytes at offset {} are needed, but it has {}",
         location->second, length, offset, data.bytes.size());
  }
  data.bytes = data.bytes.substr(offset, length);
  return data;
}

const SharedBytes& TensorReader::external_file(std::string_view location) {
  if (const auto known = files_.find(location); known != files_.end()) return known->second;
  if (model_path_.empty())
    fail(ErrorCode::InvalidArgument, "its data is in another file, so load the model by its path");
  const fs::path file = find_data_file(model_path_, location);
  try {
    // A model that was copied so as not to depend on its file does not depend on these either.
    return files_[location] = os::follows_its_file(source_) ? os::map_data_file(file) : os::snapshot_of_file(file);
  } catch (const Error& error) {
    fail(error.code(), "its data is in \"{}\": {}", file.string(), error.what());
  }
}

NamedTensor read_tensor(const SharedBytes& source) {
  try {
    return TensorReader(source, {}).read(source.bytes);
  } catch (const Error& error) {
    if (error.code() != ErrorCode::NotOnnx) throw;
    fail(ErrorCode::NotOnnx, "this is not a whole ONNX tensor: {}", error.what());
  }
}

}  // namespace keel::onnx
