// The calls of the protocol other than inference. Both transports go through this table.
#pragma once

#include <cstdint>
#include <string_view>

#include "tools/server/service.h"

namespace keelrt::server {

// What an operation may wait for, which decides the thread that it runs on.
enum class Waits : std::uint8_t { Never, ForSystem, ForLoads };

struct Operation {
  std::string_view method;
  Waits waits;
  const google::protobuf::Message* request;  // empty ones, of the right types
  const google::protobuf::Message* response;
  void (*perform)(Service&, const google::protobuf::Message& request, google::protobuf::Message& response);
};

// Fails if there is none.
const Operation& operation_named(std::string_view method);

}  // namespace keelrt::server
