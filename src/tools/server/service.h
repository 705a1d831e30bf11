// What the server does, whatever the transport. Thread-safe.
#pragma once

#include <atomic>
#include <functional>
#include <memory>

#include "tools/server/models/repository.h"
#include "tools/server/task_pool.h"

namespace google::protobuf {
class Message;
}

namespace keelrt::server {

struct Operation;

// Any call of the protocol but an inference, as the messages of grpc_service.proto.
struct Call {
  // Fails for a name that is not one of the service's methods.
  explicit Call(std::string_view method);
  ~Call();

  // Health checks need no token, since an orchestrator's probes have none.
  static bool is_open_to_all(std::string_view method);

  const Operation& operation;
  std::unique_ptr<google::protobuf::Message> request;
  std::unique_ptr<google::protobuf::Message> response;
  std::optional<Refusal> failure;
};

class Service {
 public:
  explicit Service(const Settings& settings);

  // Fails unless the value of an Authorization header has the token, if there is one.
  void authorise(std::string_view authorization) const;
  // Each ends with a call of finish() or of `done`, perhaps before it returns.
  void infer(const std::shared_ptr<Job>& job);
  void perform(const std::shared_ptr<Call>& call, const std::function<void()>& done);

  [[nodiscard]] bool is_ready() const;
  // Why requests are no longer taken, or nothing.
  [[nodiscard]] std::optional<std::string> why_stopping() const;
  [[nodiscard]] bool has_failed() const { return has_failed_; }
  void stop(const std::string& reason);

  const Settings& settings;
  Regions regions;
  Repository repository;
  std::atomic<bool> has_started = false;

 private:
  std::atomic<bool> is_stopping_ = false;
  std::atomic<bool> has_failed_ = false;
  mutable std::mutex mutex_;
  std::string why_stopping_;
  // A load may take minutes, and must not hold up the registering of memory.
  TaskPool loads_{1};
  TaskPool others_{1};
};

}  // namespace keelrt::server
