// A model's metadata in the C API's form.
#pragma once

#include <vector>

#include "keelrt/model.h"
#include "onnx/format/metadata.h"

namespace keel::session {

class Metadata {
 public:
  explicit Metadata(const onnx::Model& model) : texts_(onnx::read_metadata(model)) {
    for (const auto& [key, value] : texts_.properties) properties_.push_back({key.c_str(), value.c_str()});
    raw_ = {texts_.producer_name.c_str(),
            texts_.producer_version.c_str(),
            texts_.domain.c_str(),
            texts_.description.c_str(),
            texts_.graph_name.c_str(),
            texts_.graph_description.c_str(),
            texts_.version,
            properties_.data(),
            properties_.size()};
  }
  Metadata(const Metadata&) = delete;
  Metadata& operator=(const Metadata&) = delete;

  [[nodiscard]] const KeelrtMetadata& raw() const { return raw_; }

 private:
  onnx::Metadata texts_;
  std::vector<KeelrtProperty> properties_;
  KeelrtMetadata raw_{};
};

}  // namespace keel::session
