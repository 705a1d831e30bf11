// An ONNX model as plain data. Names and tensors point into the model's bytes, which the Model keeps alive.
#pragma once

#include <array>
#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <string_view>
#include <variant>
#include <vector>

#include "base/tensor.h"

namespace keel::onnx {

struct GraphProto;

struct NamedTensor {
  std::string_view name;
  Tensor tensor;
};

// std::monostate stands for a kind of attribute that no supported operator has.
using AttributeValue =
    std::variant<std::monostate, int64_t, float, std::string_view, std::vector<int64_t>, std::vector<float>,
                 std::vector<std::string_view>, Tensor, std::shared_ptr<const GraphProto>>;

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

struct DeclaredDim {
  int64_t size = -1;  // -1 if dynamic
  std::string_view name;
  std::string_view denotation;
};

struct Declaration {
  std::string_view name;
  int64_t element_type = 0;  // 0 if this is no tensor, or has no declared type
  std::optional<std::vector<DeclaredDim>> shape;
};

struct GraphProto {
  std::vector<NodeProto> nodes;
  std::vector<NamedTensor> initializers;
  std::vector<Declaration> inputs;
  std::vector<Declaration> outputs;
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

struct Model {
  SharedBytes source;
  int64_t opset = 0;                     // of the default domain
  GraphProto graph;                      // its inputs leave out those that have an initializer
  std::vector<Declaration> overridable;  // the inputs left out, if the model's IR version lets a run give them
  int64_t ir_version = 0;
  Functions functions;
  DataFiles data_files;
};

// `path` is where the bytes came from, for finding external data; empty if they came from no file. Data that
// is among `supplied` is taken from there instead.
Model read_model(SharedBytes source, const std::filesystem::path& path, const DataFiles& supplied = {});

// A model is read in place, so its files must stay as they are for as long as it may be imported.
void check_files_unchanged(const Model& model);

// A file that holds one TensorProto.
NamedTensor read_tensor(const SharedBytes& source);

// Fails with Unsupported, naming the type.
DType element_type(int64_t number);

}  // namespace keel::onnx
