// What each HTTP request means.
#pragma once

#include <atomic>
#include <functional>

#include "tools/kserve/http_message.h"
#include "tools/server/task_pool.h"

namespace keelrt::server {

class Metrics;
class Service;

// Called once, on any thread. Its argument runs on the connection's thread, so that writing JSON holds up no model.
using Reply = std::function<void(std::function<HttpResponse()>)>;

class Routes {
 public:
  Routes(Service& service, Metrics& metrics);

  // Fails for a request whose header shows that its body need not be read.
  void screen(const HttpRequest& request) const;
  // Either fails or replies. The request and the flag live until the response has been made.
  void handle(HttpRequest& request, bool only_metrics, const std::atomic<bool>& client_has_gone, const Reply& reply);

 private:
  Service& service_;
  Metrics& metrics_;
  TaskPool scrapes_{1};
  TaskPool long_texts_;  // so that large JSON holds up no other connection
};

}  // namespace keelrt::server
