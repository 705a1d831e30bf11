// Splits the difference between two reports' runs into causes.
#pragma once

#include "tools/diagnose/explain/report.h"

namespace keelrt::diagnose {

struct Cause {
  std::string name;    // "arithmetic", "bandwidth", "clocks", "copies", "launches", "kernels", "input" or "model"
  double seconds = 0;  // that it adds to the second run; negative if it saves them
  std::string evidence;
};

// The causes and what is unexplained add up to the difference.
struct Comparison {
  const Report& first;
  const Report& second;
  std::vector<Cause> causes;  // the largest first
  double unexplained_seconds = 0;
};

Comparison compare(const Report& first, const Report& second);

// The names are those of the reports' files.
std::string comparison_text(const Comparison& comparison, std::string_view first_name, std::string_view second_name);
Json comparison_json(const Comparison& comparison);

}  // namespace keelrt::diagnose
