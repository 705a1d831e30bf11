// A KServe v2 server, over either transport. Requests are encoded once, so that sending one costs only its bytes.
#pragma once

#include <chrono>
#include <memory>
#include <nlohmann/json_fwd.hpp>
#include <span>

#include "tools/kserve/inference.h"
#include "tools/perf/address.h"

namespace keelrt::perf {

using Clock = std::chrono::steady_clock;
using Json = nlohmann::json;

inline double seconds_of(Clock::duration time) { return std::chrono::duration<double>(time).count(); }
inline Clock::duration duration_of(double seconds) {
  return std::chrono::duration_cast<Clock::duration>(std::chrono::duration<double>(seconds));
}

// Of one request, in seconds. gRPC does not tell the parts.
struct Timing {
  float total = 0;
  float sending = 0;
  float receiving = 0;
};

// One thread's requests in flight. Destroying it abandons them.
class Sender {
 public:
  virtual ~Sender() = default;

  // Does not wait. `request` is an index among those that the client has encoded.
  virtual void send(size_t request) = 0;
  // Until a reply comes or the time does; adds to `replies`. Fails with the reason if any request has failed.
  virtual void wait(Clock::time_point until, std::vector<Timing>& replies) = 0;
};

enum class Call : std::uint8_t {
  ServerMetadata,
  ModelMetadata,
  ModelConfig,
  ModelStatistics,
  RegisterSystemMemory,
  UnregisterSystemMemory,
  RegisterCudaMemory,
  UnregisterCudaMemory,
};

// The server answered, and said no.
class Refused : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

struct Workload {
  std::vector<server::InferRequest> requests;  // sent in turn
  bool binary_inputs = true;                   // over HTTP
};

class Client {
 public:
  virtual ~Client() = default;

  // The request has the fields of gRPC's message, and the answer has the form of HTTP's. Waits for it.
  virtual Json call(Call what, const Json& request) = 0;
  virtual void encode(const Workload& workload) = 0;
  // Any thread may ask.
  [[nodiscard]] virtual std::unique_ptr<Sender> make_sender() const = 0;
};

std::unique_ptr<Client> make_http_client(const Address& address, Clock::duration timeout);
std::unique_ptr<Client> make_grpc_client(const Address& address, Clock::duration timeout);

}  // namespace keelrt::perf
