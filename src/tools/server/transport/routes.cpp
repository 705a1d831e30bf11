#include "tools/server/transport/routes.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "tools/kserve/infer_json.h"
#include "tools/kserve/message_json.h"
#include "tools/server/metrics.h"
#include "tools/server/service.h"

namespace keelrt::server {
namespace {

using nlohmann::json;

// JSON of up to this many bytes takes a connection's thread about a millisecond.
constexpr size_t kShortText = size_t{64} << 10;

struct Route {
  std::string_view verb;
  std::string_view pattern;  // each :name takes one part of the path, for the request's field of that name
  std::string_view method;
};

// A model's routes may have /versions/N after its name.
constexpr auto kRoutes = std::to_array<Route>({
    {"POST", "v2/models/:name/infer", "ModelInfer"},
    {"GET", "v2/health/live", "ServerLive"},
    {"GET", "v2/health/ready", "ServerReady"},
    {"GET", "metrics", "Metrics"},
    {"GET", "v2", "ServerMetadata"},
    {"GET", "v2/models/stats", "ModelStatistics"},
    {"GET", "v2/models/:name", "ModelMetadata"},
    {"GET", "v2/models/:name/ready", "ModelReady"},
    {"GET", "v2/models/:name/config", "ModelConfig"},
    {"GET", "v2/models/:name/stats", "ModelStatistics"},
    {"POST", "v2/repository/index", "RepositoryIndex"},
    {"POST", "v2/repository/models/:model_name/load", "RepositoryModelLoad"},
    {"POST", "v2/repository/models/:model_name/unload", "RepositoryModelUnload"},
    {"GET", "v2/systemsharedmemory/status", "SystemSharedMemoryStatus"},
    {"GET", "v2/systemsharedmemory/region/:name/status", "SystemSharedMemoryStatus"},
    {"POST", "v2/systemsharedmemory/region/:name/register", "SystemSharedMemoryRegister"},
    {"POST", "v2/systemsharedmemory/region/:name/unregister", "SystemSharedMemoryUnregister"},
    {"POST", "v2/systemsharedmemory/unregister", "SystemSharedMemoryUnregister"},
    {"GET", "v2/cudasharedmemory/status", "CudaSharedMemoryStatus"},
    {"GET", "v2/cudasharedmemory/region/:name/status", "CudaSharedMemoryStatus"},
    {"POST", "v2/cudasharedmemory/region/:name/register", "CudaSharedMemoryRegister"},
    {"POST", "v2/cudasharedmemory/region/:name/unregister", "CudaSharedMemoryUnregister"},
    {"POST", "v2/cudasharedmemory/unregister", "CudaSharedMemoryUnregister"},
    // Triton's, which are refused by these names.
    {"", "v2/trace/setting", "TraceSetting"},
    {"", "v2/models/:name/trace/setting", "TraceSetting"},
    {"", "v2/logging", "LogSettings"},
    {"", "v2/models/:name/generate", "generate"},
    {"", "v2/models/:name/generate_stream", "generate_stream"},
});

struct Match {
  std::string_view method;
  std::string_view field;
  std::string name;
  std::string version;
};

bool matches(std::string_view pattern, const std::vector<std::string>& path, Match& match) {
  for (const std::string& part : path) {
    const std::string_view wanted = pattern.substr(0, pattern.find('/'));
    pattern.remove_prefix(std::min(wanted.size() + 1, pattern.size()));
    if (wanted.starts_with(':')) {
      match.field = wanted.substr(1);
      match.name = part;
    } else if (wanted != part) {
      return false;
    }
  }
  return pattern.empty();
}

Match route(const HttpRequest& request) {
  std::vector<std::string> path = request.path();
  std::string version;
  if (path.size() >= 5 && path[1] == "models" && path[3] == "versions") {
    version = path[4];
    path.erase(path.begin() + 3, path.begin() + 5);
  }
  for (const Route& each : kRoutes) {
    Match match{.method = each.method, .version = version};
    if (!matches(each.pattern, path, match)) continue;
    if (!each.verb.empty() && each.verb != request.method)
      refuse(Fault::WrongMethod, "{} takes {}, not {}", request.target, each.verb, request.method);
    return match;
  }
  refuse(Fault::NotFound, "there is nothing at {}; the protocol's paths begin with /v2", request.target);
}

class HttpJob final : public Job, public std::enable_shared_from_this<HttpJob> {
 public:
  HttpJob(Reply reply, const std::atomic<bool>& client_has_gone, TaskPool& long_texts)
      : reply_(std::move(reply)), client_has_gone_(client_has_gone), long_texts_(long_texts) {}

  void start(const HttpRequest& given, Match match, Service& service) {
    try {
      request = read_json_request(given.body, given.json_bytes);
    } catch (const std::exception&) {
      failure = current_refusal();
      return finish();
    }
    request.model = std::move(match.name);
    request.version = std::move(match.version);
    service.infer(shared_from_this());
  }

  void finish() override {
    size_t text_bytes = 0;
    for (size_t index = 0; index < outputs.size(); ++index) {
      if (!request.outputs[index].binary.value_or(request.binary_outputs)) text_bytes += outputs[index].contents.size();
    }
    if (text_bytes <= kShortText) return reply_([job = shared_from_this()] { return job->response(); });
    long_texts_.add([job = shared_from_this()] {
      job->reply_([made = std::make_shared<HttpResponse>(job->response())] { return std::move(*made); });
    });
  }

  [[nodiscard]] bool is_abandoned() const override { return client_has_gone_; }

 private:
  HttpResponse response() {
    try {
      return failure ? HttpResponse::of(*failure) : write_json_response(request, outputs);
    } catch (const std::exception&) {
      return HttpResponse::of(current_refusal());
    }
  }

  Reply reply_;
  const std::atomic<bool>& client_has_gone_;
  TaskPool& long_texts_;
};

// The JSON of HTTP is that of the gRPC message, but for two members.
json request_fields(const HttpRequest& request, const Match& match) {
  json fields = parse_json_object(request.body);
  if (const json::json_pointer handle("/raw_handle/b64"); fields.contains(handle) && fields[handle].is_string()) {
    // Triton's C++ client breaks its base64 into lines.
    std::string text = fields[handle];
    std::erase_if(text, [](unsigned char letter) { return letter <= ' '; });
    fields["raw_handle"] = text;
  }
  if (fields.contains("parameters") && fields["parameters"].is_object()) {
    for (json& value : fields["parameters"]) value = json::object();
  }
  fields["name"] = "";
  if (!match.field.empty()) fields[std::string(match.field)] = match.name;
  fields["version"] = match.version;
  return fields;
}

HttpResponse response_of(const Call& call, const Match& match, const Service& service) {
  if (call.failure) return HttpResponse::of(*call.failure);
  json fields = json_of(*call.response);
  if (fields.contains("ready") && fields["ready"] == false) {
    std::string reason =
        service.why_stopping().value_or(service.has_started ? "a model failed to load" : "models are loading");
    try {
      if (!match.name.empty()) std::ignore = service.repository.find(match.name, match.version);
    } catch (const Refusal& refusal) {
      reason = refusal.what();
    }
    return HttpResponse::of({Fault::Invalid, "not ready: " + reason});
  }
  if (fields.empty() || fields.contains("ready") || fields.contains("live")) return {};
  if (fields.contains("config")) return {.body = fields["config"].dump()};
  for (const char* list : {"models", "regions"}) {
    if (!fields.contains(list)) continue;
    json rows = json::array();
    for (json& row : fields[list]) {
      for (const char* key : {"version", "state", "reason"}) {
        if (row.value(key, "-").empty()) row.erase(key);
      }
      rows.push_back(row);
    }
    return {.body = rows.dump()};
  }
  return {.body = fields.dump()};
}

}  // namespace

Routes::Routes(Service& service, Metrics& metrics)
    : service_(service), metrics_(metrics), long_texts_(service.settings.network_threads) {}

void Routes::screen(const HttpRequest& request) const {
  if (service_.settings.token.empty()) return;
  if (request.method != "GET" || !Call::is_open_to_all(route(request).method))
    service_.authorise(request.authorization);
}

void Routes::handle(HttpRequest& request, bool only_metrics, const std::atomic<bool>& client_has_gone,
                    const Reply& reply) {
  Match match = route(request);
  if (match.method == "Metrics") {
    return scrapes_.add([this, reply] {
      reply([text = metrics_.text()] {
        return HttpResponse{.content_type = "text/plain; version=0.0.4; charset=utf-8", .body = text};
      });
    });
  }
  if (only_metrics) refuse(Fault::NotFound, "this port has only /metrics");
  if (match.method == "ModelInfer") {
    const auto job = std::make_shared<HttpJob>(reply, client_has_gone, long_texts_);
    if (request.json_bytes.value_or(request.body.size()) <= kShortText)
      return job->start(request, std::move(match), service_);
    return long_texts_.add([this, job, &request, match] { job->start(request, match, service_); });
  }
  // Any page that a browser on this machine opens may post to loopback.
  if (request.from_web_page && request.method == "POST" && service_.settings.token.empty())
    refuse(Fault::Forbidden, "a web page may make this call only to a server that has a token");
  const auto call = std::make_shared<Call>(match.method);
  fill_from_json(request_fields(request, match), *call->request);
  service_.perform(call, [=, this] { reply([=, this] { return response_of(*call, match, service_); }); });
}

}  // namespace keelrt::server
