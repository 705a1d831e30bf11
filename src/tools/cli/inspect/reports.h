// The two kinds of report of `inspect`. Each is made as JSON, and its text is written from that.
#pragma once

#include "tools/diagnose/json_fields.h"

namespace keelrt::tools::cli {

using diagnose::Json;

// A card to judge GPU code by.
struct Card {
  std::string name;
  int architecture = 0;
  std::optional<int> driver;  // the CUDA version that it supports
};

Json describe_model(const std::string& path);
std::string model_text(const Json& report);

Json describe_binary(std::string_view file, const std::vector<Card>& cards);
Json describe_wheel(std::string_view file, const std::vector<Card>& cards);
std::string binary_text(const Json& report);

// Indented, with a line for each row. `sides` has an 'l' or an 'r' for each column.
std::string table_text(const std::vector<std::vector<std::string>>& rows, std::string_view sides);

}  // namespace keelrt::tools::cli
