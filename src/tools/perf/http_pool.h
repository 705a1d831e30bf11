// HTTP/1.1 connections that one thread drives, each with one request at a time. Only its source includes Boost.
#pragma once

#include "tools/perf/client.h"

namespace keelrt::perf {

constexpr int kHttpOk = 200;

struct HttpReply {
  int status = 0;
  std::string body;  // of a success, only if bodies are kept
  Timing timing;
};

class HttpPool {
 public:
  // `address` must outlive it.
  HttpPool(const Address& address, bool keeps_bodies);
  ~HttpPool();
  HttpPool(const HttpPool&) = delete;
  HttpPool& operator=(const HttpPool&) = delete;

  // On an idle connection, or a new one. `message` is a whole request, and must last until its reply.
  void send(std::string_view message);
  // Returns the replies that have come, which last until the next call; none if the time came first.
  std::span<const HttpReply> wait(Clock::time_point until);

 private:
  class Connection;
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace keelrt::perf
