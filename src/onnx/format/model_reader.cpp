// Decodes ModelProto. The numbers are the field numbers of onnx.proto.
#include <algorithm>
#include <iterator>
#include <unordered_set>
#include <utility>

#include "frontend/declared_parts.h"
#include "onnx/format/constant_reader.h"
#include "onnx/format/model.h"
#include "onnx/format/model_size.h"
#include "onnx/format/node_order.h"
#include "onnx/format/other_formats.h"
#include "onnx/format/random_seed.h"
#include "onnx/format/wire.h"

namespace keel::onnx {
namespace {

// Graphs are read, compiled and run recursively.
constexpr int kMostNesting = 32;

std::string_view domain_name(std::string_view domain) { return domain == "ai.onnx" ? "" : domain; }

DeclaredDim read_dim(std::string_view message) {
  DeclaredDim dim;
  for (WireReader wire(message); wire.next();) {
    if (wire.field() == 1) dim.size = std::max<int64_t>(wire.integer(), -1);
    if (wire.field() == 2) dim.name = wire.bytes();
    if (wire.field() == 3) dim.denotation = wire.bytes();
  }
  return dim;
}

void read_tensor_type(std::string_view message, Declaration& declaration) {
  for (WireReader wire(message); wire.next();) {
    if (wire.field() == 1) declaration.element_type = wire.integer();
    if (wire.field() != 2) continue;
    std::vector<DeclaredDim>& shape = declaration.shape.emplace();
    for (WireReader dims(wire.bytes()); dims.next();) {
      if (dims.field() == 1) shape.push_back(read_dim(dims.bytes()));
    }
  }
}

// The types that are supported nest in the order optional, sequence, map, tensor.
void read_type(std::string_view message, Declaration& declaration) {
  for (WireReader wire(message); wire.next() && declaration.container != Container::Other;) {
    const Container outer = declaration.container;
    uint64_t inner_field = 1;
    switch (wire.field()) {
      case 1: read_tensor_type(wire.bytes(), declaration); continue;
      case 4: declaration.container = outer == Container::Tensor ? Container::Sequence : Container::Other; break;
      case 5:
        declaration.container = outer == Container::Tensor     ? Container::Map
                                : outer == Container::Sequence ? Container::Maps
                                                               : Container::Other;
        inner_field = 2;
        break;
      case 6: continue;
      case 9:
        if (std::exchange(declaration.is_optional, true) || outer != Container::Tensor)
          declaration.container = Container::Other;
        break;
      default: declaration.container = Container::Other; continue;
    }
    for (WireReader inner(wire.bytes()); inner.next();) {
      if (inner.field() == inner_field) read_type(inner.bytes(), declaration);
      if (inner.field() == 1 && inner_field == 2) declaration.key_type = inner.integer();
    }
  }
}

// Writers may leave out a value that is zero or empty, and give only its type.
AttributeValue empty_value(int64_t type) {
  switch (type) {
    case 1: return 0.0F;
    case 2: return int64_t{0};
    case 3: return std::string_view();
    case 6: return std::vector<float>();
    case 7: return std::vector<int64_t>();
    case 8: return std::vector<std::string_view>();
    default: return {};
  }
}

// Sets `opset` if the entry is for the default domain.
void read_opset(std::string_view message, Model& model, int64_t& opset) {
  std::string_view domain;
  int64_t version = 0;
  for (WireReader wire(message); wire.next();) {
    if (wire.field() == 1) domain = domain_name(wire.bytes());
    if (wire.field() == 2) version = wire.integer();
  }
  if (domain.empty()) opset = version;
  model.newest_opsets[domain] = std::max(model.newest_opsets[domain], version);
}

class GraphReader {
 public:
  GraphReader(TensorReader& tensors, Model& model, InitializerNames replaced)
      : model_(model), constants_(tensors, *model.strings), replaced_(std::move(replaced)) {}

  GraphProto read(std::string_view message, int depth) {
    if (depth > kMostNesting) fail(ErrorCode::Unsupported, "graphs are nested more than {} deep", kMostNesting);
    GraphProto graph;
    graph.nodes.reserve(count_fields(message, 1));
    for (WireReader wire(message); wire.next();) {
      switch (wire.field()) {
        case 1: graph.nodes.push_back(read_node(wire.bytes(), depth)); break;
        case 5: graph.initializers.push_back(read_initializer(wire.bytes(), depth)); break;
        case 11: graph.inputs.push_back(read_declaration(wire.bytes())); break;
        case 12: graph.outputs.push_back(read_declaration(wire.bytes())); break;
        case 13: graph.value_infos.push_back(wire.bytes()); break;
        case 15: graph.initializers.push_back(read_constant(wire.bytes(), true)); break;
        default: break;
      }
    }
    sort_nodes(graph);
    return graph;
  }

  Functions::value_type read_function(std::string_view message) {
    std::array<std::string_view, 3> key;
    FunctionProto function;
    function.body.nodes.reserve(count_fields(message, 7));
    for (WireReader wire(message); wire.next();) {
      switch (wire.field()) {
        case 1: key[1] = wire.bytes(); break;
        case 4: function.body.inputs.push_back({wire.bytes()}); break;
        case 5: function.body.outputs.push_back({wire.bytes()}); break;
        case 7: function.body.nodes.push_back(read_node(wire.bytes(), 0)); break;
        case 9: read_opset(wire.bytes(), model_, function.opset); break;
        case 10: key[0] = domain_name(wire.bytes()); break;
        case 11: function.defaults.push_back(read_attribute(wire.bytes(), 0)); break;
        case 12: function.body.value_infos.push_back(wire.bytes()); break;
        case 13: key[2] = wire.bytes(); break;
        default: break;
      }
    }
    sort_nodes(function.body);
    return {key, std::move(function)};
  }

  // Whether some node may compare the elements of tensors with each other, and not only with its attributes.
  [[nodiscard]] bool compares_elements() const { return compares_elements_; }

 private:
  // Nodes are counted before they are read, so that too many cost no memory.
  size_t count_fields(std::string_view message, uint64_t field) {
    const int64_t before = nodes_;
    for (WireReader wire(message); wire.next();) {
      if (wire.field() == field) check_node_count(++nodes_);
    }
    return nodes_ - before;
  }

  NamedTensor read_constant(std::string_view message, bool is_sparse) {
    try {
      return is_sparse ? constants_.read_sparse(message) : constants_.read(message);
    } catch (const Error& error) {
      if (error.code() != ErrorCode::Unsupported) throw;
      if (model_.unread_constant.empty()) model_.unread_constant = error.what();
      return {};
    }
  }

  NamedTensor read_initializer(std::string_view message, int depth) {
    if (depth > 0) return read_constant(message, false);
    const std::optional<NamedTensor> placeholder = placeholder_for(message, replaced_);
    NamedTensor initializer = placeholder ? *placeholder : read_constant(message, false);
    replaced_.erase(initializer.name);  // The caller fills in only the first of a name.
    return initializer;
  }

  AttributeValue read_constant_value(std::string_view message, bool is_sparse) {
    const NamedTensor constant = read_constant(message, is_sparse);
    return constant.is_text ? AttributeValue(TextTensor{constant.tensor}) : constant.tensor;
  }

  std::string_view interned(std::string_view text) {
    model_.strings->intern(text);
    return text;
  }

  NodeProto read_node(std::string_view message, int depth) {
    NodeProto node;
    for (WireReader wire(message); wire.next();) {
      switch (wire.field()) {
        case 1: node.inputs.push_back(wire.bytes()); break;
        case 2: node.outputs.push_back(wire.bytes()); break;
        case 3: node.name = wire.bytes(); break;
        case 4: node.op_type = wire.bytes(); break;
        case 5: node.attributes.push_back(read_attribute(wire.bytes(), depth)); break;
        case 8: node.overload = wire.bytes(); break;
        case 7: node.domain = domain_name(wire.bytes()); break;
        default: break;
      }
    }
    compares_elements_ = compares_elements_ || node.op_type == "Equal" || node.op_type == "Unique";
    return node;
  }

  Attribute read_attribute(std::string_view message, int depth) {
    Attribute attribute;
    int64_t type = 0;
    std::vector<float> floats;
    std::vector<int64_t> integers;
    std::vector<std::string_view> strings;
    for (WireReader wire(message); wire.next();) {
      switch (wire.field()) {
        case 1: attribute.name = wire.bytes(); break;
        case 2: attribute.value = wire.real(); break;
        case 3: attribute.value = wire.integer(); break;
        case 4: attribute.value = interned(wire.bytes()); break;
        case 5: attribute.value = read_constant_value(wire.bytes(), false); break;
        case 6: attribute.value = std::make_shared<const GraphProto>(read(wire.bytes(), depth + 1)); break;
        case 7: wire.append_to(floats); break;
        case 8: wire.append_to(integers); break;
        case 9: strings.push_back(interned(wire.bytes())); break;
        case 22: attribute.value = read_constant_value(wire.bytes(), true); break;
        case 21: attribute.reference = wire.bytes(); break;
        case 20: type = wire.integer(); break;
        default: break;
      }
    }
    if (!floats.empty()) attribute.value = std::move(floats);
    if (!strings.empty()) attribute.value = std::move(strings);
    if (!integers.empty()) attribute.value = std::move(integers);
    if (std::holds_alternative<std::monostate>(attribute.value)) attribute.value = empty_value(type);
    return attribute;
  }

  Model& model_;
  ConstantReader constants_;
  InitializerNames replaced_;
  int64_t nodes_ = 0;
  bool compares_elements_ = false;
};

void read_into(Model& model, const std::filesystem::path& path, const InitializerNames& replaced) {
  std::optional<std::string_view> graph;
  std::vector<std::string_view> functions;
  bool has_opsets = false;
  for (WireReader wire(model.source.bytes); wire.next();) {
    if (wire.field() == 1) model.ir_version = wire.integer();
    if (wire.field() == 7) graph = wire.bytes();
    if (wire.field() == 25) functions.push_back(wire.bytes());
    if (wire.field() == 8) {
      read_opset(wire.bytes(), model, model.opset);
      has_opsets = true;
    }
  }
  if (!graph) fail(ErrorCode::NotOnnx, "it holds no graph, so it is truncated or another kind of protobuf message");
  // The operator sets are written after the graph.
  if (!has_opsets) fail(ErrorCode::NotOnnx, "it names no operator set, so it is probably truncated");
  TensorReader tensors(model.source, path, model.data_files);
  model.strings = std::make_shared<StringTable>();
  model.strings->intern(kUnusedLabel);
  GraphReader reader(tensors, model, replaced);
  model.graph = reader.read(*graph, 0);
  for (const std::string_view function : functions) model.functions.insert(reader.read_function(function));
  model.strings->allow_repeats_in_runs(!reader.compares_elements());
  model.data_files = tensors.data_files();
}

}  // namespace

Declaration read_declaration(std::string_view message) {
  Declaration declaration;
  for (WireReader wire(message); wire.next();) {
    if (wire.field() == 1) declaration.name = wire.bytes();
    if (wire.field() == 2) read_type(wire.bytes(), declaration);
  }
  return declaration;
}

Functions read_functions(Model& model, SharedBytes source) {
  const std::string_view bytes = model.function_sources.emplace_back(source).bytes;
  TensorReader tensors(std::move(source), {});
  GraphReader reader(tensors, model, {});
  Functions functions;
  try {
    std::vector<std::string_view> messages;
    int64_t opset = 0;
    // A function opens with the tag of its name. A model has a number in that field.
    const bool is_function = bytes.starts_with('\x0a');
    if (is_function) messages.push_back(bytes);
    for (WireReader wire(bytes); !is_function && wire.next();) {
      if (wire.field() == 8) read_opset(wire.bytes(), model, opset);
      if (wire.field() == 25) messages.push_back(wire.bytes());
    }
    for (const std::string_view message : messages) {
      auto [key, function] = reader.read_function(message);
      if (function.opset == 0) function.opset = opset;
      functions.insert_or_assign(key, std::move(function));
    }
  } catch (const Error& error) {
    if (error.code() != ErrorCode::NotOnnx) throw;
    const std::optional<std::string_view> other = describe_other_format(bytes);
    fail(ErrorCode::InvalidArgument, "the functions are not a binary ONNX function or model: {}",
         other ? formatted("they are {}", *other) : error.what());
  }
  if (reader.compares_elements()) model.strings->allow_repeats_in_runs(false);
  if (functions.empty()) fail(ErrorCode::InvalidArgument, "the ONNX model that was given for its functions has none");
  return functions;
}

void check_files_unchanged(const Model& model) {
  const auto check = [](const SharedBytes& bytes) {
    if (bytes.file != nullptr) os::check_unchanged(*bytes.file);
  };
  check(model.source);
  for (const auto& [location, bytes] : model.data_files) check(bytes);
}

Model read_model(SharedBytes source, const std::filesystem::path& path, const DataFiles& supplied,
                 const InitializerNames& replaced) {
  if (source.bytes.empty()) fail(ErrorCode::NotOnnx, "this is not an ONNX model: it is empty");
  Model model{.source = std::move(source), .seed = default_seed(), .data_files = supplied};
  try {
    read_into(model, path, replaced);
  } catch (const Error& error) {
    if (error.code() != ErrorCode::NotOnnx) throw;
    if (const auto other = describe_other_format(model.source.bytes)) {
      fail(ErrorCode::NotOnnx, "this is not an ONNX model but {}", *other);
    }
    // Models open with the tag of their IR version.
    if (model.source.bytes[0] != '\x08')
      fail(ErrorCode::NotOnnx, "this is not an ONNX model, nor another known kind of file");
    fail(ErrorCode::NotOnnx, "this is not a whole ONNX model: {}", error.what());
  }
  std::unordered_set<std::string_view> initialised;
  for (const NamedTensor& initializer : model.graph.initializers) initialised.insert(initializer.name);
  const auto has_default = [&](const Declaration& input) { return initialised.contains(input.name); };
  // Before version 4, every initializer had to be listed as an input.
  if (model.ir_version >= 4)
    std::ranges::copy_if(model.graph.inputs, std::back_inserter(model.overridable), has_default);
  std::erase_if(model.graph.inputs, has_default);
  split_into_parts(model.graph.inputs, true);
  split_into_parts(model.graph.outputs, false);
  return model;
}

}  // namespace keel::onnx
