// What a model says about itself, which no computation needs.
#pragma once

#include <cstdint>
#include <limits>
#include <map>
#include <string>

namespace keel {

struct Metadata {
  std::string producer_name;
  std::string producer_version;
  std::string domain;
  std::string description;
  std::string graph_name;
  std::string graph_description;
  int64_t version = std::numeric_limits<int64_t>::max();
  std::map<std::string, std::string> properties;
};

}  // namespace keel
