// The command line of `keelrt serve`. It exits with 0, with 1 after a failure, or with 2 after a mistake in its flags.
#include <CLI/CLI.hpp>
#include <limits>

#include "base/memory_options.h"
#include "base/text.h"
#include "base/unicode.h"
#include "os/cpu.h"
#include "os/library.h"
#include "tools/kserve/refusal.h"
#include "tools/server/log.h"
#include "tools/server/models/folder.h"
#include "tools/server/serve.h"

namespace keelrt::server {
namespace {

constexpr int kFailure = 1;
constexpr int kMisuse = 2;

// What is not yet in the form of the settings.
struct Arguments {
  std::vector<std::string> models;
  std::vector<std::string> repositories;
  std::string control = "none";
  std::string address = "127.0.0.1";
  std::string certificate;
  std::string private_key;
  std::string token_file;
};

// CLI11's own ranges let NaN through.
template <class Number>
CLI::Option* add_number(CLI::App& app, const std::string& flag, Number& value, double least, double most,
                        const std::string& help) {
  const auto fault = [=](const std::string& text) {
    double given = 0;
    const bool fits = CLI::detail::lexical_cast(text, given) && given >= least && given <= most;
    return fits ? "" : formatted("\"{}\" is not a number from {} to {}", text, least, most);
  };
  return app.add_option(flag, value, help)->check(CLI::Validator(fault, ""))->capture_default_str();
}

void add_model_flags(CLI::App& app, Settings& settings, Arguments& given) {
  app.option_defaults()->group("Models");
  app.add_option("model", given.models,
                 "ONNX models or engine files, each served under its file's name; or a repository")
      ->check(CLI::ExistingPath);
  app.add_option("--model-repository,--model-store", given.repositories, "A folder in Triton's layout; repeatable")
      ->check(CLI::ExistingDirectory)
      ->allow_extra_args(false);
  app.add_option("--model-control-mode", given.control,
                 "explicit lets clients load and unload; poll follows the folder")
      ->transform(CLI::IsMember({"none", "explicit", "poll"}, CLI::ignore_case))
      ->capture_default_str();
  app.add_option("--load-model", settings.startup_models, "In explicit mode, a model to load at the start, or *")
      ->allow_extra_args(false);
  add_number(app, "--repository-poll-secs", settings.poll_seconds, 0.01, 86400, "In poll mode");
  app.add_flag("--follow-links", settings.follows_links, "Allow symbolic links that lead out of the repository");
  app.add_flag("--exit-on-error", settings.exits_on_error, "Exit if any model fails to load at the start");
  app.add_flag("--strict-readiness", settings.strict_readiness, "Be ready only while no model has failed to load");
  app.add_option("--device", settings.device, "auto, cpu, cuda (every GPU) or cuda:N")
      ->transform(keel::lower_case)
      ->capture_default_str();
  app.add_option("--precision", settings.precision, "Where a config names none (default: an engine file's, else fp32)")
      ->transform(CLI::IsMember({"fp32", "tf32", "fp16", "bf16"}, CLI::ignore_case));
  add_number(app, "--threads", settings.threads, 0, 1024, "For each run on the CPU; 0 is all that the process may use");
  const auto set_limit = [&settings](const std::string& size) {
    const std::optional<int64_t> bytes = keel::memory_size(size);
    if (!bytes) throw CLI::ConversionError(size, "--gpu-memory-limit");
    settings.gpu_memory_limit = *bytes;
  };
  app.add_option_function<std::string>("--gpu-memory-limit", set_limit,
                                       "For each model on each GPU, such as 2G, where a config sets no gpu_mem_limit")
      ->type_name("SIZE");
  add_number(app, "--default-max-batch-size", settings.default_max_batch, 0, 1 << 20,
             "The most rows to merge where no config or profile says; 0 turns batching off");
}

void add_network_flags(CLI::App& app, Settings& settings, Arguments& given) {
  app.option_defaults()->group("Network");
  app.add_option("--address", given.address, "The IP address to listen on; 0.0.0.0 is all")->capture_default_str();
  for (const auto& [name, endpoint] : {std::pair("http", &settings.http), std::pair("grpc", &settings.grpc),
                                       std::pair("metrics", &settings.metrics)}) {
    add_number(app, formatted("--{}-port", name), endpoint->port, 0, 65535, "0 is any free port");
    app.add_option(formatted("--{}-address", name), endpoint->address, "In place of --address");
    app.add_option(formatted("--allow-{}", name), endpoint->is_on, "false closes this port");
  }
  add_number(app, "--network-threads", settings.network_threads, 0, 256, "0 is one for every two cores, up to 8");
  CLI::Option* certificate =
      app.add_option("--tls-cert", given.certificate, "A PEM certificate chain, for TLS on every port");
  app.add_option("--tls-key", given.private_key, "Its private key")->needs(certificate);
  certificate->needs("--tls-key");
  app.add_option("--token-file", given.token_file, "Holds a bearer token for clients to send (default: $KEELRT_TOKEN)");
  app.add_flag("--allow-shared-memory", settings.shares_memory, "Let clients register system and CUDA shared memory");
}

void add_limit_flags(CLI::App& app, Settings& settings) {
  constexpr double kDay = 86400;
  app.option_defaults()->group("Limits");
  add_number(app, "--max-request-bytes,--http-max-input-size", settings.most_request_bytes, 1,
             std::numeric_limits<int32_t>::max(), "Of one request");
  add_number(app, "--max-buffered-bytes", settings.most_buffered_bytes, 1, 1e15, "Of all requests, for each protocol");
  add_number(app, "--max-connections", settings.most_connections, 1, 1e6, "For each protocol");
  add_number(app, "--max-queue-size", settings.most_queued, 1, 1e6, "For each model whose config sets none");
  add_number(app, "--queue-timeout-secs", settings.queue_seconds, 0.001, kDay, "The same, for the wait in the queue");
  add_number(app, "--run-timeout-secs", settings.run_seconds, 0, kDay,
             "For one run; 0 is no limit (default: --queue-timeout-secs, if that is given)");
  add_number(app, "--transfer-timeout-secs", settings.transfer_seconds, 0.01, kDay,
             "To send a request or read a response");
  add_number(app, "--idle-timeout-secs", settings.idle_seconds, 0.01, kDay, "For a connection between requests");
  add_number(app, "--exit-timeout-secs", settings.exit_seconds, 0, kDay, "To finish accepted requests after SIGTERM");
}

std::string token_in(std::string_view text, std::string_view source) {
  std::string token = keel::decode_text(text);
  CLI::detail::trim(token);
  if (token.empty() || std::ranges::any_of(token, [](char letter) { return letter <= ' ' || letter > '~'; }))
    reject("{} must hold one token, of ASCII characters without spaces", source);
  return token;
}

void settle_network(Settings& settings, const Arguments& given) {
  if (!given.certificate.empty()) {
    settings.certificate = keel::decode_text(read_whole(given.certificate));
    settings.private_key = keel::decode_text(read_whole(given.private_key));
    if (settings.certificate.empty()) reject("{} is empty", given.certificate);
  }
  if (!given.token_file.empty()) {
    settings.token = token_in(read_whole(given.token_file), given.token_file);
  } else if (const std::optional<std::string> token = keel::os::environment_variable("KEELRT_TOKEN")) {
    settings.token = token_in(*token, "KEELRT_TOKEN");
  }
  bool is_exposed = false;
  for (Endpoint* endpoint : {&settings.http, &settings.grpc, &settings.metrics}) {
    if (endpoint->address.empty()) endpoint->address = given.address;
    if (endpoint->address == "localhost") endpoint->address = "127.0.0.1";
    is_exposed |= endpoint->is_on && !endpoint->address.starts_with("127.") && endpoint->address != "::1";
  }
  if (is_exposed && settings.token.empty())
    advise("anyone who can reach this machine can use the server", "give --token-file");
  if (is_exposed && !settings.token.empty() && settings.certificate.empty())
    advise("the token crosses the network unencrypted", "give --tls-cert and --tls-key");
  if (settings.network_threads == 0) settings.network_threads = std::clamp(keel::os::usable_cores() / 2, 1, 8);
}

int execute(int argc, char** argv) {
  CLI::App app("Serves models over the KServe v2 protocol, to Triton's clients.", "keelrt serve");
  Settings settings;
  Arguments given;
  add_model_flags(app, settings, given);
  add_network_flags(app, settings, given);
  add_limit_flags(app, settings);
  try {
    app.parse(argc, argv);
    if (given.models.empty() && given.repositories.empty()) throw CLI::RequiredError("A model or --model-repository");
    if (!settings.startup_models.empty() && given.control != "explicit")
      throw CLI::RequiresError("--load-model", "--model-control-mode explicit");
    if (!settings.http.is_on && !settings.grpc.is_on) throw CLI::RequiredError("One of HTTP and gRPC");
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : kMisuse;
  }
  settings.repositories.assign(given.repositories.begin(), given.repositories.end());
  for (const std::string& path : given.models)
    (std::filesystem::is_directory(path) ? settings.repositories : settings.model_files).emplace_back(path);
  if (given.control != "none") settings.control = given.control == "poll" ? ControlMode::Poll : ControlMode::Explicit;
  if (app.count("--queue-timeout-secs") > 0 && app.count("--run-timeout-secs") == 0)
    settings.run_seconds = settings.queue_seconds;
  settle_network(settings, given);
  return serve(settings);
}

}  // namespace
}  // namespace keelrt::server

int main(int argc, char** argv) {
  try {
    return keelrt::server::execute(argc, argv);
  } catch (const std::exception& error) {
    keelrt::server::log("error: {}", error.what());
  }
  return keelrt::server::kFailure;
}
