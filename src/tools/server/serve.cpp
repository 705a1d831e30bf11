#include "tools/server/serve.h"

#include <algorithm>
#include <csignal>
#include <cstdlib>
#include <future>

#include "os/serving.h"
#include "tools/server/log.h"
#include "tools/server/metrics.h"
#include "tools/server/service.h"
#include "tools/server/spare_buffers.h"
#include "tools/server/transport/grpc_server.h"
#include "tools/server/transport/http_server.h"

namespace keelrt::server {
namespace {

constexpr int kFailure = 1;
constexpr std::chrono::milliseconds kTick{50};
// The heap is trimmed this often, which returns what one large request left in it. Under steady load that costs a few
// page faults.
constexpr int kTicksBetweenTrims = 40;
// Long enough for the clients that are connected, and a quick probe, to learn why the server goes.
constexpr std::chrono::seconds kTimeToReportFailure{1};

std::atomic<int> signals_seen = 0;

void catch_signals() {
  for (const int number : {SIGINT, SIGTERM}) std::signal(number, [](int /*number*/) { ++signals_seen; });
#ifdef SIGPIPE
  std::signal(SIGPIPE, SIG_IGN);
#endif
}

void load_first_models(Service& service) {
  const Settings& settings = service.settings;
  const std::vector<Folder> folders = Folder::list(settings);
  const auto is_named = [&](const std::string& name) { return std::ranges::count(settings.startup_models, name) > 0; };
  for (const std::string& name : settings.startup_models) {
    if (name != "*" && std::ranges::count(folders, name, &Folder::name) == 0)
      reject("--load-model names \"{}\", which the repository does not have", name);
  }
  const bool takes_all = settings.control != ControlMode::Explicit || is_named("*");
  service.repository.synchronise([&](const std::string& name) { return takes_all || is_named(name); });
  if (service.why_stopping()) return;
  if (settings.exits_on_error && service.repository.has_failures()) reject("a model could not be loaded");
  if (settings.control == ControlMode::None && service.repository.versions_of("").empty()) {
    if (!folders.empty()) reject("no model could be loaded");
    reject("the repository has no models; its layout is NAME/1/model.onnx");
  }
  service.has_started = true;
  announce("Ready");
}

// Returns once the server is stopping, or at once if it does not poll.
void poll(Service& service) {
  Clock::time_point last = Clock::now();
  while (service.settings.control == ControlMode::Poll && !service.why_stopping()) {
    std::this_thread::sleep_for(kTick);
    if (Clock::now() < last + duration_of(service.settings.poll_seconds)) continue;
    try {
      service.repository.synchronise([](const std::string& /*name*/) { return true; });
    } catch (const std::exception& error) {
      advise(keel::formatted("the repository cannot be read, so its models stay as they are: {}", error.what()),
             "make it readable again");
    }
    last = Clock::now();
  }
}

// Ends the process if the draining is not over in time, or at a second signal.
std::jthread watch_draining(const Settings& settings) {
  return std::jthread([deadline = Clock::now() + duration_of(settings.exit_seconds)](const std::stop_token& is_over) {
    for (; !is_over.stop_requested(); std::this_thread::sleep_for(kTick)) {
      if (Clock::now() < deadline && signals_seen < 2) continue;
      log("error: exiting with work unfinished, {}",
          signals_seen < 2 ? "at the --exit-timeout-secs" : "at a second signal");
      std::_Exit(kFailure);
    }
  });
}

}  // namespace

int serve(const Settings& settings) {
  catch_signals();
  std::jthread watchdog;
  Service service(settings);
  Metrics metrics(service.repository);
  Routes routes(service, metrics);
  const HttpServer http(settings, routes);
  std::optional<GrpcServer> grpc;
  if (settings.grpc.is_on) grpc.emplace(service);

  std::future<void> loading = std::async(std::launch::async, [&] {
    try {
      load_first_models(service);
    } catch (const std::exception& error) {
      service.stop(error.what());
      throw;
    }
    poll(service);
  });
  for (int64_t ticks = 1; signals_seen == 0 && !service.why_stopping(); std::this_thread::sleep_for(kTick)) {
    if (grpc) grpc->watch();
    if (ticks++ % kTicksBetweenTrims != 0) continue;
    SpareBuffers::of_process().clear();
    keel::os::trim_heap();
  }

  // The ports stay open for now, so that new requests and probes are told why.
  service.stop("the server is shutting down");
  if (signals_seen > 0) log("finishing the requests that have been accepted");
  if (grpc) grpc->watch();
  if (service.has_failed()) std::this_thread::sleep_for(kTimeToReportFailure);
  watchdog = watch_draining(settings);
  service.repository.close();
  loading.get();
  return service.has_failed() ? kFailure : 0;
}

}  // namespace keelrt::server
