// One reason why something is slow or will not start, as `explain` and `doctor` report it.
#pragma once

#include <cstdint>
#include <nlohmann/json.hpp>
#include <string>
#include <vector>

namespace keelrt::diagnose {

using Json = nlohmann::ordered_json;

enum class Severity : std::uint8_t {
  Broken,  // it cannot run at all
  Slow,    // it loses time that the fix would win back
  Note,    // worth knowing, but nothing is wrong
};

struct Finding {
  std::string cause;  // a lasting name, such as "power-cap"; docs/reference/explain.md lists them
  Severity severity = Severity::Slow;
  std::string title;     // one plain sentence
  std::string evidence;  // the figures that show it
  std::string fix;
  double lost_share = 0;  // of the observed time, from 0 to 1; 0 if it cannot be told
};

// The gravest first, and among those the costliest.
void rank(std::vector<Finding>& findings);
// Whether all of them are notes.
bool is_healthy(const std::vector<Finding>& findings);
// Numbered, and wrapped for a terminal. With `seconds`, the observed time, each cost is also given as a time.
std::string to_text(const std::vector<Finding>& findings, double seconds = 0);

void to_json(Json& json, const Finding& finding);
void from_json(const Json& json, Finding& finding);

}  // namespace keelrt::diagnose
