// A model's metadata in the C API's form.
#pragma once

#include <utility>
#include <vector>

#include "frontend/metadata.h"
#include "keelrt/model.h"

namespace keel::session {

class RawMetadata {
 public:
  explicit RawMetadata(Metadata texts) : texts_(std::move(texts)) {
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
  RawMetadata(const RawMetadata&) = delete;
  RawMetadata& operator=(const RawMetadata&) = delete;

  [[nodiscard]] const KeelrtMetadata& raw() const { return raw_; }

 private:
  Metadata texts_;
  std::vector<KeelrtProperty> properties_;
  KeelrtMetadata raw_{};
};

}  // namespace keel::session
