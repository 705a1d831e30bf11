// An ONNX model as plain data. Names and tensors point into the model's bytes, which the Model keeps alive.
#pragma once

#include <array>
#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string_view>
#include <variant>
#include <vector>

#include "base/tensor.h"
#include "frontend/declaration.h"

namespace keel::onnx {

class Callbacks;
struct GraphProto;

// What the operators of ai.onnx.ml give for an unknown key, unless they name another string.
constexpr std::string_view kUnusedLabel = "_Unused";

struct NamedTensor {
  std::string_view name;
  Tensor tensor;
  bool is_text = false;
};

struct TextTensor {
  Tensor ids;
};

// std::monostate stands for a kind of attribute that no supported operator has.
using AttributeValue =
    std::variant<std::monostate, int64_t, float, std::string_view, std::vector<int64_t>, std::vector<float>,
                 std::vector<std::string_view>, Tensor, TextTensor, std::shared_ptr<const GraphProto>>;

struct Attribute {
  std::string_view name;
  AttributeValue value;
  std::string_view reference;  // within a function: the attribute of the call that gives the value
};

struct NodeProto {
  std::string_view name;
  std::string_view op_type;
  std::string_view overload;
  std::string_view domain;               // empty for the default one
  std::vector<std::string_view> inputs;  // an empty name is an input that was left out
  std::vector<std::string_view> outputs;
  std::vector<Attribute> attributes;
};

struct GraphProto {
  std::vector<NodeProto> nodes;
  std::vector<NamedTensor> initializers;
  std::vector<Declaration> inputs;
  std::vector<Declaration> outputs;
  std::vector<std::string_view> value_infos;  // messages for read_declaration(), which few models need
};

// An operator that the model defines itself.
struct FunctionProto {
  GraphProto body;
  std::vector<Attribute> defaults;
  int64_t opset = 0;  // of the default domain; 0 if it uses none
};

// By domain, name and overload.
using Functions = std::map<std::array<std::string_view, 3>, FunctionProto>;

// Files of external data, by the location that the model gives.
using DataFiles = std::map<std::string_view, SharedBytes>;

using InitializerNames = std::set<std::string_view>;

struct Model {
  SharedBytes source;
  int64_t opset = 0;                                  // of the default domain
  std::map<std::string_view, int64_t> newest_opsets;  // by domain, over the model and its functions
  GraphProto graph;                                   // its inputs leave out those that have an initializer
  std::vector<Declaration> overridable;  // the inputs left out, if the model's IR version lets a run give them
  int64_t ir_version = 0;
  Functions functions;
  uint32_t seed = 0;  // for random operators without one: new at each load, and the same at each import
  DataFiles data_files;
  std::shared_ptr<StringTable> strings;       // every string of its constants and attributes
  std::string unread_constant;                // why one is not supported, which is told after the unsupported operators
  std::vector<SharedBytes> function_sources;  // of the functions that the caller has registered
  std::shared_ptr<Callbacks> callbacks;       // null unless a node calls one; see import/callbacks.h
};

// `path` is where the bytes came from, for finding external data; empty if they came from no file. Data that
// is among `supplied` is taken from there instead. The external data of the main graph's initializers that are named in
// `replaced` is not read, and the caller must fill them in.
Model read_model(SharedBytes source, const std::filesystem::path& path, const DataFiles& supplied = {},
                 const InitializerNames& replaced = {});

// The functions in a ModelProto, or one FunctionProto. The model takes their strings and keeps their bytes.
Functions read_functions(Model& model, SharedBytes source);

// A ValueInfoProto.
Declaration read_declaration(std::string_view message);

// A model is read in place, so its files must stay as they are for as long as it may be imported.
void check_files_unchanged(const Model& model);

// A file that holds one TensorProto.
NamedTensor read_tensor(const SharedBytes& source);

}  // namespace keel::onnx
