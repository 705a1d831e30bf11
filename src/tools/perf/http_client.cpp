// The protocol over HTTP, with or without its binary extension.
#include <nlohmann/json.hpp>

#include "tools/perf/http_pool.h"

namespace keelrt::perf {
namespace {

std::string text_of(const Json& json) { return json.dump(-1, ' ', false, Json::error_handler_t::replace); }

void check(const HttpReply& reply) {
  if (reply.status == kHttpOk) return;
  constexpr size_t kMostShown = 500;
  const Json body = Json::parse(reply.body, nullptr, false);
  const bool has_reason = body.is_object() && body.contains("error") && body["error"].is_string();
  throw Refused(formatted("the server answered {}: {}", reply.status,
                          has_reason ? body["error"].get<std::string>() : reply.body.substr(0, kMostShown)));
}

std::string model_path(std::string_view name, std::string_view version) {
  return formatted("/v2/models/{}{}{}", percent_encoded(name), version.empty() ? "" : "/versions/",
                   percent_encoded(version));
}

Json shared_parameters(const server::SharedPart& part) {
  return {{"shared_memory_region", part.region},
          {"shared_memory_offset", part.offset},
          {"shared_memory_byte_size", *part.bytes}};
}

Json elements_of(const server::Input& input) {
  const std::string_view contents = input.contents();
  if (input.type->is_bytes()) return server::split_elements(contents, server::element_count(input.shape));
  if (keel::is_half(input.type->element()))
    reject("\"{}\" is {}, which JSON cannot carry", input.name, input.type->name);
  Json elements = Json::array();
  keel::with_storage_type(input.type->element(), [&]<class T>(std::type_identity<T>) {
    if constexpr (std::is_arithmetic_v<T>) {
      for (const T value : std::span(reinterpret_cast<const T*>(contents.data()), contents.size() / sizeof(T)))
        elements.push_back(input.type->element() == keel::DType::Bool ? Json(value != 0) : Json(value));
    }
  });
  return elements;
}

class HttpSender final : public Sender {
 public:
  HttpSender(const Address& address, std::span<const std::string> messages)
      : pool_(address, false), messages_(messages) {}

  void send(size_t request) override { pool_.send(messages_[request]); }

  void wait(Clock::time_point until, std::vector<Timing>& replies) override {
    for (const HttpReply& reply : pool_.wait(until)) {
      check(reply);
      replies.push_back(reply.timing);
    }
  }

 private:
  HttpPool pool_;
  std::span<const std::string> messages_;
};

class HttpClient final : public Client {
 public:
  HttpClient(Address address, Clock::duration timeout) : address_(std::move(address)), timeout_(timeout) {}

  Json call(Call what, const Json& request) override {
    const std::string message = message_for(what, request);
    HttpPool pool(address_, true);
    pool.send(message);
    const std::span<const HttpReply> replies = pool.wait(Clock::now() + timeout_);
    if (replies.empty()) reject("{} gave no reply in {:g} s", address_.authority, seconds_of(timeout_));
    check(replies.front());
    if (what >= Call::RegisterSystemMemory) return {};
    Json answer = Json::parse(replies.front().body, nullptr, false);
    if (!answer.is_object()) throw Refused("the server's answer is not a JSON object; is it a KServe v2 server?");
    return answer;
  }

  void encode(const Workload& workload) override {
    for (const server::InferRequest& request : workload.requests)
      messages_.push_back(infer_message(request, workload.binary_inputs));
  }

  [[nodiscard]] std::unique_ptr<Sender> make_sender() const override {
    return std::make_unique<HttpSender>(address_, messages_);
  }

 private:
  // Without its last empty line.
  [[nodiscard]] std::string head(std::string_view method, std::string_view path) const {
    std::string text = formatted("{} {}{} HTTP/1.1\r\n", method, address_.prefix, path);
    const auto is_host = [](const auto& header) { return header.first == "host"; };
    if (std::ranges::none_of(address_.headers, is_host)) text += formatted("Host: {}\r\n", address_.authority);
    for (const auto& [name, value] : address_.headers) text += formatted("{}: {}\r\n", name, value);
    return text;
  }

  [[nodiscard]] std::string post(std::string_view path, const Json& body, std::string_view tensors = {}) const {
    const std::string json = text_of(body);
    const std::string kind =
        tensors.empty() ? "json" : formatted("octet-stream\r\nInference-Header-Content-Length: {}", json.size());
    return formatted("{}Content-Type: application/{}\r\nContent-Length: {}\r\n\r\n{}", head("POST", path), kind,
                     json.size() + tensors.size(), json)
        .append(tensors);
  }

  [[nodiscard]] std::string message_for(Call what, Json request) const {
    const std::string name = request.value("name", "");
    const auto get = [&](std::string_view last) {
      return head("GET", model_path(name, request.value("version", "")).append(last)) + "\r\n";
    };
    const auto region = [&](std::string_view kind, std::string_view action) {
      request.erase("name");
      if (request.contains("raw_handle")) request["raw_handle"] = Json{{"b64", request["raw_handle"]}};
      return post(formatted("/v2/{}sharedmemory/region/{}/{}", kind, percent_encoded(name), action), request);
    };
    switch (what) {
      case Call::ServerMetadata: return head("GET", "/v2") + "\r\n";
      case Call::ModelMetadata: return get("");
      case Call::ModelConfig: return get("/config");
      case Call::ModelStatistics: return get("/stats");
      case Call::RegisterSystemMemory: return region("system", "register");
      case Call::UnregisterSystemMemory: return region("system", "unregister");
      case Call::RegisterCudaMemory: return region("cuda", "register");
      case Call::UnregisterCudaMemory: break;
    }
    return region("cuda", "unregister");
  }

  [[nodiscard]] std::string infer_message(const server::InferRequest& request, bool binary_inputs) const {
    Json body{{"inputs", Json::array()}};
    std::string tensors;
    for (const server::Input& input : request.inputs) {
      Json& entry = body["inputs"].emplace_back(
          Json{{"name", input.name}, {"datatype", input.type->name}, {"shape", input.shape}});
      if (input.shared) {
        entry["parameters"] = shared_parameters(*input.shared);
      } else if (binary_inputs && !input.contents().empty()) {
        entry["parameters"]["binary_data_size"] = input.contents().size();
        tensors += input.contents();
      } else {
        entry["data"] = input.contents().empty() ? Json::array() : elements_of(input);
      }
    }
    for (const server::WantedOutput& output : request.outputs)
      body["outputs"].push_back({{"name", output.name}, {"parameters", shared_parameters(*output.shared)}});
    if (request.binary_outputs) body["parameters"]["binary_data_output"] = true;
    return post(model_path(request.model, request.version) + "/infer", body, tensors);
  }

  Address address_;
  Clock::duration timeout_;
  std::vector<std::string> messages_;
};

}  // namespace

std::unique_ptr<Client> make_http_client(const Address& address, Clock::duration timeout) {
  return std::make_unique<HttpClient>(address, timeout);
}

}  // namespace keelrt::perf
