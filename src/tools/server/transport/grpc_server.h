// The gRPC port.
#pragma once

#include <memory>

namespace keelrt::server {

class Service;

class GrpcServer {
 public:
  // Listens, and announces where.
  explicit GrpcServer(Service& service);
  // Stops listening, and waits for the calls that have begun to get their responses.
  ~GrpcServer();

  // To be called a few times a second. It ends calls that have stalled, and keeps gRPC's own health check current.
  void watch();

 private:
  class Port;
  std::unique_ptr<Port> port_;
};

}  // namespace keelrt::server
