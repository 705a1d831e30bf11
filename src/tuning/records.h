// What tuning finds out, as plain data. A record only advises: a kernel follows it if it has a tactic of that name for
// the sizes at hand, so a stale or foreign one can cost time but never changes a result by more than rounding.
#pragma once

#include <compare>
#include <cstdint>
#include <limits>
#include <map>
#include <string>

namespace keel::tuning {

constexpr int kDefaultLevel = 3;
constexpr int kHighestLevel = 5;
constexpr int64_t kNoLimit = std::numeric_limits<int64_t>::max();

// An operation at one size. Equal layers of a model share a site.
struct Site {
  uint64_t operation = 0;  // a hash of its text, in which sizes are symbolic
  int64_t work = 0;        // FLOPs plus bytes
  int64_t results = 0;

  auto operator<=>(const Site&) const = default;
};

struct Record {
  std::string tactic;
  int64_t rank = 0;       // its place by the kernel's own estimate
  bool improves = false;  // it is not the default
  int level = 0;          // of the build that made it
  // Of the tactics over the workspace limit: how many there were, and what the best would have saved and needed.
  int64_t skipped = 0;
  int64_t lost_nanoseconds = 0;
  int64_t wanted_workspace = 0;

  bool operator==(const Record&) const = default;
};

using Records = std::map<Site, Record>;

// All that a timing depends on besides its site.
struct Conditions {
  std::string device;   // the processor or card
  std::string kernels;  // the instruction set or tier
  std::string precision;
  std::string release;
  int64_t workspace_limit = kNoLimit;

  auto operator<=>(const Conditions&) const = default;
};

using RecordSets = std::map<Conditions, Records>;

// Of two records for one site, the one of the higher level stays, and else the one that was there.
inline void merge(Records& into, const Records& more) {
  for (const auto& [site, record] : more) {
    const auto [known, is_new] = into.try_emplace(site, record);
    if (!is_new && known->second.level < record.level) known->second = record;
  }
}

// What the kernels of one engine go by. It changes only while that engine is being built.
struct Choices {
  Records records;
  int64_t workspace_limit = kNoLimit;
};

}  // namespace keel::tuning
