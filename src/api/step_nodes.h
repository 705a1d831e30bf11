// The ONNX nodes of a step in the two forms that the C API gives: as text and as data.
#pragma once

#include <string>
#include <vector>

#include "base/origin.h"
#include "keelrt/keelrt.h"

namespace keel::api {

// It points into the origins, which must outlive it.
class StepNodes {
 public:
  explicit StepNodes(const std::vector<Origin>& origins) : text_(nodes_text(origins)) {
    items_.reserve(origins.size());
    for (const Origin& origin : origins) items_.push_back({origin.name.c_str(), origin.op_type.c_str()});
  }

  [[nodiscard]] const char* text() const { return text_.c_str(); }
  [[nodiscard]] KeelrtOrigins origins() const { return {items_.data(), items_.size()}; }

 private:
  std::string text_;
  std::vector<KeelrtOrigin> items_;
};

}  // namespace keel::api
