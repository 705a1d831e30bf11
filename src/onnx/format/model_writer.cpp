// The numbers are the field numbers of onnx.proto.
#include "onnx/format/model_writer.h"

#include <algorithm>
#include <deque>
#include <limits>
#include <ostream>
#include <set>
#include <string>

#include "base/function_ref.h"
#include "onnx/format/model_size.h"
#include "onnx/format/tensor_reader.h"
#include "onnx/format/wire.h"
#include "os/file.h"
#include "os/path.h"

namespace keel::onnx {
namespace {

// Protobuf parses no longer message.
constexpr size_t kMostMessageBytes = std::numeric_limits<int32_t>::max();
constexpr size_t kExternalAlignment = 64;
// As in ONNX's own tools, whose shape inference reads no external data.
constexpr size_t kUsualLeastExternalBytes = 1024;

std::string tag(uint64_t field, WireType type) { return varint((field << 3) | static_cast<uint64_t>(type)); }

// A file as a list of pieces, so that the weights are never copied in memory.
class PieceWriter {
 public:
  [[nodiscard]] size_t size() const { return size_; }

  // The bytes must outlive the writer.
  void append(std::string_view bytes) {
    pieces_.push_back(bytes);
    size_ += bytes.size();
  }
  std::string_view keep(std::string bytes) { return kept_.emplace_back(std::move(bytes)); }

  void integer(uint64_t field, int64_t value) { append(keep(tag(field, WireType::Varint) + varint(value))); }
  void bytes(uint64_t field, std::string_view value) {
    message(field, [&] { append(value); });
  }
  void message(uint64_t field, FunctionRef<void()> write_fields) {
    const size_t opening = pieces_.size();
    const size_t start = size_;
    pieces_.emplace_back();
    write_fields();
    pieces_[opening] = keep(tag(field, WireType::Bytes) + varint(size_ - start));
    size_ += pieces_[opening].size();
  }

  // `when_written` is called before the new file takes the place of the old one.
  void save(const std::filesystem::path& path, FunctionRef<void()> when_written) const {
    try {
      os::replace_file(path, [&](std::ostream& file) {
        for (const std::string_view piece : pieces_) file << piece;
        if (file.flush()) when_written();
      });
    } catch (const Error& error) {
      fail(error.code(), "{}: {}", path.string(), error.what());
    }
  }

 private:
  std::vector<std::string_view> pieces_;
  std::deque<std::string> kept_;
  size_t size_ = 0;
};

// The last value of a field that holds bytes.
std::optional<std::string_view> bytes_field(std::string_view message, uint64_t field) {
  std::optional<std::string_view> value;
  for (WireReader wire(message); wire.next();) {
    if (wire.field() == field) value = wire.bytes();
  }
  return value;
}

// Files pack the types narrower than a byte, lowest bits first.
std::string packed_bits(const Tensor& tensor) {
  const int64_t bits = bits_of(tensor.dtype());
  std::string packed(((tensor.size() * bits) + 7) / 8, '\0');
  for (int64_t at = 0; at < tensor.size() * bits; ++at) {
    const int bit = (static_cast<uint8_t>(tensor.bytes()[at / bits]) >> (at % bits)) & 1;
    packed[at / 8] = static_cast<char>(packed[at / 8] | (bit << (at % 8)));
  }
  return packed;
}

class ModelCopier {
 public:
  ModelCopier(const Model& model, const InitializerNames& replaced, const ModelDestination& destination)
      : model_(model),
        tensors_(model.source, {}, model.data_files),
        location_(destination.data_file.generic_string()),
        least_external_bytes_(std::max<size_t>(destination.least_external_bytes, 1)) {
    for (const NamedTensor& initializer : model.graph.initializers) {
      if (replaced.contains(initializer.name) && !initializer.is_text)
        replacements_.emplace(initializer.name, initializer.tensor);
    }
    for (const auto* declarations : {&model.graph.inputs, &model.graph.outputs}) {
      for (const Declaration& declared : *declarations) {
        if (declared.shape && !declared.whole) shapes_.emplace(declared.name, *declared.shape);
      }
    }
    copy_fields(model.source.bytes, [&](const WireReader& wire) {
      if (wire.field() == 7) return nest(wire, [&] { graph(wire.bytes(), 0); });
      return wire.field() == 25 && nest(wire, [&] { function(wire.bytes()); });
    });
  }

  [[nodiscard]] const PieceWriter& model() const { return out_; }
  [[nodiscard]] const PieceWriter& data() const { return data_; }
  // The data files of the replaced initializers, which the model may never have opened.
  [[nodiscard]] const std::set<std::string_view>& unread_files() const { return unread_files_; }

 private:
  // Copies the fields for which `rewrite` gives false.
  void copy_fields(std::string_view message, FunctionRef<bool(const WireReader&)> rewrite) {
    for (WireReader wire(message); wire.next();) {
      if (!rewrite(wire)) out_.append(wire.whole());
    }
  }

  bool nest(const WireReader& wire, FunctionRef<void()> write_fields) {
    out_.message(wire.field(), write_fields);
    return true;
  }

  void graph(std::string_view message, int depth) {
    check_depth(depth);
    const bool is_main = depth == 0;
    copy_fields(message, [&](const WireReader& wire) {
      switch (wire.field()) {
        case 1: return (is_main && hoist_constant(wire.bytes())) || nest(wire, [&] { node(wire.bytes(), depth); });
        case 5: return (is_main && replace(wire.bytes())) || nest(wire, [&] { tensor(wire.bytes(), true); });
        case 11:
        case 12: return is_main && fix_sizes(wire);
        case 15:
          return (is_main && replace(bytes_field(wire.bytes(), 1).value_or(""))) ||
                 nest(wire, [&] { sparse_tensor(wire.bytes()); });
        default: return false;
      }
    });
  }

  void function(std::string_view message) {
    copy_fields(message, [&](const WireReader& wire) {
      if (wire.field() == 7) return nest(wire, [&] { node(wire.bytes(), 0); });
      return wire.field() == 11 && nest(wire, [&] { attribute(wire.bytes(), 0); });
    });
  }

  void node(std::string_view message, int depth) {
    copy_fields(message, [&](const WireReader& wire) {
      return wire.field() == 5 && nest(wire, [&] { attribute(wire.bytes(), depth); });
    });
  }

  void attribute(std::string_view message, int depth) {
    copy_fields(message, [&](const WireReader& wire) {
      switch (wire.field()) {
        case 5: return nest(wire, [&] { tensor(wire.bytes(), false); });
        case 6: return nest(wire, [&] { graph(wire.bytes(), depth + 1); });
        case 22: return nest(wire, [&] { sparse_tensor(wire.bytes()); });
        default: return false;
      }
    });
  }

  void sparse_tensor(std::string_view message) {
    copy_fields(message, [&](const WireReader& wire) {
      return wire.field() <= 2 && nest(wire, [&] { tensor(wire.bytes(), false); });
    });
  }

  // An empty `name` keeps the tensor's own.
  void tensor(std::string_view message, bool is_initializer, std::string_view name = {}) {
    const std::optional<std::string_view> external = tensors_.external_bytes(message);
    const std::optional<std::string_view> bytes = external ? external : bytes_field(message, 9);
    copy_fields(message, [&](const WireReader& wire) {
      return wire.field() == 9 || wire.field() == 13 || wire.field() == 14 || (wire.field() == 8 && !name.empty());
    });
    if (!name.empty()) out_.bytes(8, name);
    if (bytes) store(*bytes, is_initializer || external);
  }

  void store(std::string_view bytes, bool may_be_external) {
    if (!may_be_external || location_.empty() || bytes.size() < least_external_bytes_) {
      out_.bytes(9, bytes);
      return;
    }
    data_.append(data_.keep(std::string((kExternalAlignment - 1) & -data_.size(), '\0')));
    entry("location", location_);
    entry("offset", out_.keep(std::to_string(data_.size())));
    entry("length", out_.keep(std::to_string(bytes.size())));
    out_.integer(14, 1);
    data_.append(bytes);
  }

  void entry(std::string_view key, std::string_view value) {
    out_.message(13, [&] {
      out_.bytes(1, key);
      out_.bytes(2, value);
    });
  }

  // Quantisers and optimisers look for weights only among the initializers. Before version 4 of the IR, each of those
  // had to be an input too.
  bool hoist_constant(std::string_view node) {
    if (model_.ir_version < 4 || bytes_field(node, 4) != "Constant" || !bytes_field(node, 7).value_or("").empty())
      return false;
    const std::optional<std::string_view> value = bytes_field(bytes_field(node, 5).value_or(""), 5);
    const std::string_view name = bytes_field(node, 2).value_or("");
    if (!value || name.empty()) return false;
    out_.message(5, [&] { tensor(*value, true, name); });
    return true;
  }

  bool replace(std::string_view initializer) {
    const auto found = replacements_.find(bytes_field(initializer, 8).value_or(""));
    if (found == replacements_.end()) return false;
    for (WireReader wire(initializer); wire.next();) {
      if (wire.field() == 13 && bytes_field(wire.bytes(), 1) == "location")
        unread_files_.emplace(bytes_field(wire.bytes(), 2).value_or(""));
    }
    const Tensor& value = found->second;
    out_.message(5, [&] {
      for (const int64_t size : value.shape()) out_.integer(1, size);
      out_.integer(2, static_cast<int64_t>(value.dtype()));
      out_.bytes(8, found->first);
      store(bits_of(value.dtype()) < 8 ? out_.keep(packed_bits(value)) : value.bytes(), true);
    });
    return true;
  }

  bool fix_sizes(const WireReader& declaration) {
    const auto found = shapes_.find(bytes_field(declaration.bytes(), 1).value_or(""));
    if (found == shapes_.end()) return false;
    std::span<const DeclaredDim> dims = found->second;
    const auto fix_dim = [&](const WireReader& dim) {
      if (dims.empty()) return false;
      const DeclaredDim& wanted = dims.front();
      dims = dims.subspan(1);
      return wanted.size >= 0 && nest(dim, [&] {
               out_.integer(1, wanted.size);
               if (!wanted.denotation.empty()) out_.bytes(3, wanted.denotation);
             });
    };
    constexpr std::array<uint64_t, 4> kTypeTensorShapeDim{2, 1, 2, 1};
    return descend(declaration, kTypeTensorShapeDim, fix_dim);
  }

  // Copies a field, and rewrites the fields within it to which the numbers of `path` lead.
  bool descend(const WireReader& outer, std::span<const uint64_t> path, FunctionRef<bool(const WireReader&)> rewrite) {
    if (path.empty()) return rewrite(outer);
    return nest(outer, [&] {
      copy_fields(outer.bytes(), [&](const WireReader& wire) {
        return wire.field() == path.front() && descend(wire, path.subspan(1), rewrite);
      });
    });
  }

  const Model& model_;
  TensorReader tensors_;
  std::string location_;
  size_t least_external_bytes_;
  std::map<std::string_view, Tensor> replacements_;
  std::map<std::string_view, std::span<const DeclaredDim>> shapes_;
  std::set<std::string_view> unread_files_;
  PieceWriter out_, data_;
};

void check_spares_source(const std::filesystem::path& file, const Model& model, const ModelCopier& copy,
                         const std::filesystem::path& source_path) {
  if (source_path.empty()) return;
  if (os::is_same_place(file, source_path))
    fail(ErrorCode::InvalidArgument, "{} is the model that is being read; choose another path", file.string());
  const auto spare = [&](const std::filesystem::path& data_file) {
    if (!os::is_same_place(file, data_file)) return;
    fail(ErrorCode::InvalidArgument, "{} holds data of the model that is being read; choose another name",
         file.string());
  };
  for (const auto& [location, bytes] : model.data_files) {
    // The data of an engine file is inside it.
    if (bytes.owner != model.source.owner) spare(find_data_file(source_path, location));
  }
  for (const std::string_view location : copy.unread_files()) {
    std::error_code error;
    const std::filesystem::path data_file = source_path.parent_path() / location;
    if (std::filesystem::exists(os::system_path(data_file), error)) spare(data_file);
  }
}

}  // namespace

void write_model(const Model& model, const std::filesystem::path& source_path, const InitializerNames& replaced,
                 const ModelDestination& destination) {
  const std::filesystem::path& name = destination.data_file;
  if (name.has_root_path() || std::find(name.begin(), name.end(), "..") != name.end())
    fail(ErrorCode::InvalidArgument,
         "the data file \"{}\" must be named relative to the model's folder, and lie within it", name.string());
  const ModelCopier copy(model, replaced, destination);
  if (copy.model().size() > kMostMessageBytes) {
    if (!name.empty())
      fail(ErrorCode::Unsupported, "even without its external data the model would exceed ONNX's limit of 2 GiB");
    write_model(model, source_path, replaced,
                {destination.path, destination.path.filename() += ".data", kUsualLeastExternalBytes});
    return;
  }
  check_spares_source(destination.path, model, copy, source_path);
  const bool has_data = copy.data().size() != 0;
  const std::filesystem::path data_path = destination.path.parent_path() / name;
  if (has_data) {
    if (os::is_same_place(data_path, destination.path))
      fail(ErrorCode::InvalidArgument, "the model and its data file are both named {}", data_path.string());
    check_spares_source(data_path, model, copy, source_path);
  }
  // A disk that fills up must not leave an earlier model with the new one's data, whose offsets differ.
  copy.model().save(destination.path, [&] {
    if (has_data) copy.data().save(data_path, [] {});
  });
}

}  // namespace keel::onnx
