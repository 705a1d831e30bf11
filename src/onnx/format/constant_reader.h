// Decodes the constants of a model: tensors of numbers, tensors of strings, and sparse tensors, which become dense.
#pragma once

#include "frontend/strings.h"
#include "onnx/format/tensor_reader.h"

namespace keel::onnx {

class ConstantReader {
 public:
  ConstantReader(TensorReader& tensors, StringTable& strings) : tensors_(tensors), strings_(strings) {}

  // A TensorProto, and a SparseTensorProto.
  NamedTensor read(std::string_view message);
  NamedTensor read_sparse(std::string_view message);

 private:
  NamedTensor read_text(std::string_view message);

  TensorReader& tensors_;
  StringTable& strings_;
  int64_t dense_bytes_ = 0;
};

}  // namespace keel::onnx
