// The HTTP and metrics ports. Each connection stays on one of a few threads, and has one request at a time.
#pragma once

#include <memory>

#include "tools/server/settings.h"
#include "tools/server/transport/routes.h"

namespace keelrt::server {

class HttpServer {
 public:
  // Listens, and announces where.
  HttpServer(const Settings& settings, Routes& routes);
  // Stops listening, and waits for the requests that have begun to get their responses.
  ~HttpServer();

 private:
  class Ports;
  std::unique_ptr<Ports> ports_;
};

}  // namespace keelrt::server
