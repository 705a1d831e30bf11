// The precision of each node: the model's, unless one was asked for an ONNX node that it came from.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "base/node_precision.h"
#include "ir/graph.h"

namespace keel::passes {

class Precisions {
 public:
  Precisions(Precision general) : general_(general) {}
  // `origins` are a Module's. An override also covers the nodes that its node encloses, and a later one wins.
  Precisions(Precision general, std::span<const NodePrecision> overrides, const std::vector<Origin>& origins);

  // Where several ONNX nodes became one, the most exact that was asked for any.
  [[nodiscard]] std::optional<Precision> asked_for(const Origins& origins) const;
  [[nodiscard]] Precision of(const Origins& origins) const { return asked_for(origins).value_or(general_); }
  // The patterns that match no node.
  [[nodiscard]] const std::vector<std::string>& unmatched() const { return unmatched_; }

 private:
  Precision general_;
  std::vector<std::optional<Precision>> asked_;  // by origin; empty if none is
  std::vector<std::string> unmatched_;
};

}  // namespace keel::passes
