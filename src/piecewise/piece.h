// A run of consecutive nodes, compiled for inputs that fit a pattern.
#pragma once

#include <optional>
#include <string>

#include "piecewise/datum.h"
#include "runtime/engine.h"

namespace keel::piecewise {

// In a pattern, in place of a size.
constexpr int64_t kAnySize = -1;
constexpr int64_t kAtLeastTwo = -2;

struct PartPattern {
  // The closest one, but for the axes that are known to vary.
  static PartPattern of(const Array& array);

  // So that it also fits an array of its rank.
  void widen(const Array& array);
  // Leaves out the comparison with `value`, which takes a copy from the device.
  [[nodiscard]] bool fits(const Array& array) const;

  DType dtype = DType::F32;
  Sizes sizes;
  Constant constant;            // if the piece was compiled with this constant
  std::optional<Tensor> value;  // if it was compiled with the elements that a run computed
};

struct PieceInput {
  std::string_view name;
  onnx::Form form;
  std::vector<PartPattern> parts;  // the plan takes those that have neither a constant nor a value
};

struct PieceOutput {
  std::string_view name;
  onnx::Form form;
  bool is_optional = false;                 // the last part is then the presence
  std::vector<std::optional<Array>> parts;  // the plan gives those that are not constants
};

struct Piece {
  size_t end = 0;  // the node after its last
  std::vector<PieceInput> inputs;
  std::optional<size_t> run_number;  // the input of the plan from which random operators draw
  std::vector<PieceOutput> outputs;  // none for the piece that gives the model's outputs
  Module module;
  std::vector<std::string> output_names;  // of the plan's outputs
  std::unique_ptr<runtime::Engine> engine;
};

}  // namespace keel::piecewise
