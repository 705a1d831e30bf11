// The links between a GPU in its slot and a kernel that runs on it, and the first one that is broken.
#pragma once

#include "tools/diagnose/doctor/driver_probe.h"
#include "tools/diagnose/finding.h"

namespace keelrt::diagnose {

struct Link {
  std::string name;
  // "ok", "broken", "not reached", "absent" on a machine without a card, or "hidden": it does not show here, but a
  // later link proves it.
  std::string state;
  std::string detail;
};

struct Chain {
  std::vector<Link> links;
  std::optional<Finding> fault;  // of the first broken one, or a note that there is no card
};

Chain follow_chain(const Machine& machine, const DriverProbe& probe);

void to_json(Json& json, const Link& link);

}  // namespace keelrt::diagnose
