// The life of the server: listening, loading, serving and draining.
#pragma once

#include "tools/server/settings.h"

namespace keelrt::server {

// Returns the exit code, after SIGTERM or SIGINT, or after a failure that ends the server.
int serve(const Settings& settings);

}  // namespace keelrt::server
