// Runs a session on made-up inputs at each size of its profiles, with the tuner watching.
#pragma once

#include "session/build/build_request.h"
#include "session/session.h"

namespace keel::session {

struct TuningEffort {
  size_t sites = 0;
  size_t tactics = 0;
};

// The records go to the session's choices. `recipe` has fitted ranges.
TuningEffort tune(Session& session, const archive::Recipe& recipe, const tuning::Records& cached,
                  const BuildRequest& request);

}  // namespace keel::session
