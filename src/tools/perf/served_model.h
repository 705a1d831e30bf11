// What a server says about a model. Only the metadata is required: the rest are Triton's extensions.
#pragma once

#include "tools/perf/client.h"

namespace keelrt::perf {

struct TensorSpec {
  std::string name;
  const server::Datatype* type = nullptr;
  server::Shape shape;  // -1 where it is open; without the batch's axis if the model batches
  bool is_optional = false;
};

// Cumulative; times are in seconds.
struct ServerTotals {
  double inferences = 0;
  double executions = 0;
  double successes = 0;
  double request = 0;
  double queue = 0;
  double compute_input = 0;
  double compute_infer = 0;
  double compute_output = 0;

  ServerTotals operator-(const ServerTotals& earlier) const;
};

struct ServedModel {
  ServedModel(Client& client, const ServerArguments& server);

  [[nodiscard]] bool server_has(std::string_view extension) const {
    return std::ranges::count(extensions, extension) != 0;
  }
  // Nothing if the server keeps no statistics.
  std::optional<ServerTotals> totals(Client& client) const;

  std::string name;
  std::string version;
  std::vector<std::string> extensions;
  bool batches = false;  // only the server knows whether its max_batch_size is a limit, or just bounds what it merges
  std::vector<TensorSpec> inputs;
  std::vector<TensorSpec> outputs;
};

}  // namespace keelrt::perf
