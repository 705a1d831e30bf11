// Makes engines: from a source as it is, or with tuning and its caches. Also writes them.
#pragma once

#include <memory>
#include <ostream>

#include "api/boundary.h"
#include "session/build/build_request.h"
#include "session/source.h"

namespace keel::api {

// Times nothing. An engine file's records apply if they were made under these conditions, and else there is a notice.
std::unique_ptr<KeelrtEngine> load_engine(Source source, Options options);
std::unique_ptr<KeelrtEngine> build_engine(Source source, Options options, const BuildRequest& request);

void write_engine(std::ostream& out, const Session& session);

}  // namespace keel::api
