#include "tools/perf/served_model.h"

#include <nlohmann/json.hpp>

namespace keelrt::perf {
namespace {

// Protobuf's JSON has 64-bit integers as strings.
double number_of(const Json& value) {
  return (value.is_string() ? Json::parse(value.get<std::string>()) : value).get<double>();
}

double number_at(const Json& object, const std::string& pointer) {
  return number_of(object.value(Json::json_pointer(pointer), Json(0)));
}

Json list_at(const Json& object, const char* key) {
  return object.contains(key) && !object[key].is_null() ? object[key] : Json::array();
}

std::vector<TensorSpec> specs_of(const Json& tensors, bool batches, const Json& configured) {
  std::vector<TensorSpec> specs;
  for (const Json& tensor : tensors) {
    TensorSpec& spec = specs.emplace_back(tensor.at("name").get<std::string>(),
                                          &server::datatype_named(tensor.at("datatype").get<std::string>()));
    for (const Json& size : list_at(tensor, "shape")) spec.shape.push_back(static_cast<int64_t>(number_of(size)));
    if (batches && !spec.shape.empty()) spec.shape.erase(spec.shape.begin());
    for (const Json& each : configured) {
      if (each.value("name", "") == spec.name) spec.is_optional = each.value("optional", false);
    }
  }
  return specs;
}

template <class Work>
auto reading(std::string_view what, const Work& work) {
  try {
    return work();
  } catch (const Json::exception& error) {
    reject("the server's {} is not as the protocol has it: {}", what, error.what());
  }
}

}  // namespace

ServerTotals ServerTotals::operator-(const ServerTotals& earlier) const {
  return {inferences - earlier.inferences,
          executions - earlier.executions,
          successes - earlier.successes,
          request - earlier.request,
          queue - earlier.queue,
          compute_input - earlier.compute_input,
          compute_infer - earlier.compute_infer,
          compute_output - earlier.compute_output};
}

ServedModel::ServedModel(Client& client, const ServerArguments& server) : name(server.model), version(server.version) {
  reading("metadata", [&] {
    const Json which{{"name", name}, {"version", version}};
    const Json metadata = client.call(Call::ModelMetadata, which);
    extensions = list_at(client.call(Call::ServerMetadata, Json::object()), "extensions");
    const Json config = server_has("model_configuration") ? client.call(Call::ModelConfig, which) : Json::object();
    batches = number_at(config, "/max_batch_size") > 0;
    inputs = specs_of(list_at(metadata, "inputs"), batches, list_at(config, "input"));
    outputs = specs_of(list_at(metadata, "outputs"), batches, Json::array());
  });
}

std::optional<ServerTotals> ServedModel::totals(Client& client) const {
  if (!server_has("statistics")) return std::nullopt;
  return reading("statistics", [&] {
    ServerTotals sum;
    for (const Json& stats :
         list_at(client.call(Call::ModelStatistics, {{"name", name}, {"version", version}}), "model_stats")) {
      const auto seconds = [&](const char* part) {
        return 1e-9 * number_at(stats, formatted("/inference_stats/{}/ns", part));
      };
      sum.inferences += number_at(stats, "/inference_count");
      sum.executions += number_at(stats, "/execution_count");
      sum.successes += number_at(stats, "/inference_stats/success/count");
      sum.request += seconds("success");
      sum.queue += seconds("queue");
      sum.compute_input += seconds("compute_input");
      sum.compute_infer += seconds("compute_infer");
      sum.compute_output += seconds("compute_output");
    }
    return sum;
  });
}

}  // namespace keelrt::perf
