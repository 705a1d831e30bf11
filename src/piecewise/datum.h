// The values that pass between the pieces of a model during one run.
#pragma once

#include <bitset>
#include <memory>
#include <vector>

#include "onnx/import/item.h"

namespace keel::piecewise {

using Sizes = std::vector<int64_t>;

// A graph without inputs whose one output is a constant. Weights pass between pieces in this form, so that the piece
// that uses them can still fold and pack them.
using Constant = std::shared_ptr<const Graph>;

// A dense tensor, which is either in the device's memory or a constant.
struct Array {
  [[nodiscard]] int64_t bytes() const;
  // Some of the elements, from `first` on, without a copy. Not for a constant.
  [[nodiscard]] Array view(int64_t first, Sizes its_shape) const;

  DType dtype = DType::F32;
  Sizes shape;
  std::shared_ptr<void> memory;
  Constant constant;
  std::bitset<64> varying;  // the axes that are expected to have other sizes in other runs
};

// For a value that is_constant().
Array constant_array(Ref value);
Array constant_array(const Tensor& tensor);
bool are_same(const Constant& a, const Constant& b);

// What onnx::Item is while compiling. An optional is its value or Nothing. Only an empty sequence is a Tuple, and the
// form of any other tells its tensors' rank, if they have one rank, but none of their sizes.
struct Datum {
  // Fails for anything else.
  [[nodiscard]] const Array& tensor() const;
  [[nodiscard]] bool is_sequence() const;

  onnx::Form form;
  std::vector<Array> parts;
};

using Data = std::vector<Datum>;

Datum tensor_datum(Array array, bool is_text = false);

}  // namespace keel::piecewise
