// What each HTTP request means.
#pragma once

#include <functional>

#include "server/errands.h"
#include "server/wire/http_message.h"

namespace keelrt::server {

class Metrics;
class Service;

// Called once, on any thread. Its argument runs on the connection's thread, so that writing JSON holds up no model.
using Reply = std::function<void(std::function<HttpResponse()>)>;

class Routes {
 public:
  Routes(Service& service, Metrics& metrics) : service_(service), metrics_(metrics) {}

  // Fails for a request whose header shows that its body need not be read.
  void screen(const HttpRequest& request) const;
  // Either fails or replies. The request lives until its response has been made.
  void handle(HttpRequest& request, bool only_metrics, const Reply& reply);

 private:
  Service& service_;
  Metrics& metrics_;
  Errands scrapes_{1};
};

}  // namespace keelrt::server
