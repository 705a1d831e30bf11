// What a custom operator says of its operands and versions, and whether a node fits that.
#pragma once

#include <algorithm>
#include <limits>
#include <string>
#include <vector>

#include "keelrt/operators.h"
#include "onnxruntime_c/abi.h"

namespace keel::compat {

class OpSchema {
 public:
  explicit OpSchema(const OrtCustomOp& op);

  // Empty if the operator can run the node.
  [[nodiscard]] std::string misfit(const KeelrtNode& node) const;
  // For a node that fits. An output of no fixed type has the one that the model declares, or else that of the first
  // such input.
  void set_output_types(const KeelrtNode& node) const;
  [[nodiscard]] int first_version() const { return first_version_; }

 private:
  struct Operands {
    // A variadic operand stands for all from its place on.
    [[nodiscard]] int32_t dtype_at(size_t index) const { return dtypes[std::min(index, dtypes.size() - 1)]; }
    [[nodiscard]] std::string misfit(size_t count, const char* role) const;
    void add(int32_t dtype, OrtCustomOpInputOutputCharacteristic kind);

    std::vector<int32_t> dtypes;  // 0 for any
    std::vector<bool> are_required;
    size_t least = 0;
    bool is_variadic = false;
    bool is_homogeneous = false;
  };

  [[nodiscard]] std::string input_misfit(const KeelrtNode& node) const;

  std::string provider_;
  int first_version_ = 1;
  int last_version_ = std::numeric_limits<int>::max();
  Operands inputs_, outputs_;
};

}  // namespace keel::compat
