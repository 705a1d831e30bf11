// The command line of `keelrt perf`. It exits with 0, with 1 after a failure, with 2 after a mistake in its flags, or
// with 3 if a level never became stable.
#include <CLI/CLI.hpp>

#include "tools/perf/arguments.h"

namespace keelrt::perf {
namespace {

constexpr int kFailure = 1;
constexpr int kMisuse = 2;
constexpr int kUnstable = 3;
constexpr int kLargest = 1'000'000'000;

CLI::Option* add_word(CLI::App& app, const char* flags, std::string& value, std::vector<std::string> words,
                      const char* help) {
  return app.add_option(flags, value, help)->transform(CLI::IsMember(std::move(words), CLI::ignore_case));
}

template <class T>
CLI::Option* add_count(CLI::App& app, const char* flags, T& value, int least, int greatest, const char* help) {
  return app.add_option(flags, value, help)->check(CLI::Range(least, greatest).description(""))->type_name("N");
}

void add_server_flags(CLI::App& app, ServerArguments& server) {
  app.option_defaults()->group("The server");
  app.add_option("-m,--model-name", server.model, "The model");
  app.add_option("-x,--model-version", server.version, "Default: the server's choice");
  app.add_option("-u,--url", server.url, "[https://]HOST:PORT (default: localhost:8000, or 8001 for gRPC)");
  add_word(app, "-i,--protocol", server.protocol, {"http", "grpc"}, "Default: http");
  app.add_option("-H", server.headers, "A header, as NAME:VALUE; repeatable")->allow_extra_args(false);
  app.add_flag("--ssl-grpc-use-ssl", server.uses_tls, "Use TLS, as does a URL with https://");
  app.add_option("--ssl-https-ca-certificates-file,--ssl-grpc-root-certifications-file", server.authorities,
                 "The certificates to trust (default: the system's)");
  add_count(app, "--timeout", server.timeout_seconds, 1, 86400, "Seconds to wait for a reply (default: 60)");
  app.add_option("--service-kind", "Only triton, which stands for KServe v2")
      ->check(CLI::IsMember({"triton"}, CLI::ignore_case));
  app.add_flag("-a,--async,--sync", "Accepted; they change nothing");
}

void add_request_flags(CLI::App& app, RequestArguments& request) {
  app.option_defaults()->group("The requests");
  add_count(app, "-b,--batch-size", request.batch, 1, kLargest, "Default: 1");
  app.add_option("--shape", request.shapes, "NAME:D1,D2,... without the batch; repeatable")->allow_extra_args(false);
  app.add_option("--input-data", request.data, "random (the default), zero, a JSON file, or a folder of raw files");
  app.add_flag_callback("-z", [&] { request.data = "zero"; }, "The same as --input-data zero");
  add_count(app, "--string-length", request.string_length, 0, kLargest, "Of made-up strings (default: 128)");
  add_word(app, "--shared-memory", request.shared_memory, {"none", "system", "cuda"}, "For inputs and outputs");
  app.add_option("--output-shared-memory-size", request.output_bytes,
                 "Bytes for an output of open size (default: 102400)")
      ->check(CLI::PositiveNumber);
  add_word(app, "--input-tensor-format", request.input_format, {"binary", "json"}, "Default: binary, if it is offered");
  add_word(app, "--output-tensor-format", request.output_format, {"binary", "json"}, "Likewise");
}

void add_load_flags(CLI::App& app, LoadArguments& load) {
  app.option_defaults()->group("The load");
  CLI::Option* closed = app.add_option("--concurrency-range", load.concurrency_range,
                                       "START[:END[:STEP]] requests in flight (default: 1)");
  app.add_option("--request-rate-range", load.rate_range, "START[:END[:STEP]] requests a second, whatever the replies")
      ->excludes(closed);
  add_word(app, "--request-distribution", load.distribution, {"constant", "poisson"}, "Of the gaps at a rate");
  add_count(app, "--max-outstanding", load.most_outstanding, 1, 65536, "In flight at a rate (default: 512)");
  add_count(app, "--max-threads", load.most_threads, 1, 1024, "Default: a quarter of the hardware's, from 1 to 8");
  CLI::Option* limit = add_count(app, "-l,--latency-threshold", load.latency_threshold_ms, 0, kLargest,
                                 "End the sweep past this, in ms");
  app.add_flag("--binary-search", load.binary_search, "Search the range for that latency")->needs(limit);
}

void add_window_flags(CLI::App& app, WindowArguments& window) {
  app.option_defaults()->group("The measurement");
  add_word(app, "--measurement-mode", window.mode, {"time_windows", "count_windows"}, "Default: time_windows");
  add_count(app, "-p,--measurement-interval", window.interval_ms, 1, kLargest, "A window, in ms (default: 5000)");
  add_count(app, "--measurement-request-count", window.window_requests, 1, kLargest, "Or in requests (default: 50)");
  app.add_option("-s,--stability-percentage", window.stability_percent, "How far 3 windows may differ (default: 10)")
      ->check(CLI::NonNegativeNumber);
  add_count(app, "-r,--max-trials", window.most_trials, 3, kLargest, "The most windows for a level (default: 10)");
  add_count(app, "--percentile", window.percentile, -1, 99, "The latency that counts (default: the mean)");
  add_count(app, "--request-count", window.request_count, 0, kLargest, "Measure exactly this many, without windows");
  add_count(app, "--warmup-request-count", window.warm_up_count, 0, kLargest, "Unmeasured, before each level");
}

void add_report_flags(CLI::App& app, ReportArguments& report) {
  app.option_defaults()->group("The report");
  app.add_option("-f,--latency-report-file", report.csv, "Save a CSV file");
  app.add_flag("--verbose-csv", report.verbose_csv, "With more columns");
  CLI::Option* html = app.add_option("--html", report.html, "Save a plot of latency against throughput");
  app.add_option("--overlay", report.overlays, "Other runs' CSV files for the plot; without -m, it has only these")
      ->needs(html);
  app.add_flag("-v,--verbose", report.verbose, "Print each window");
}

int execute(int argc, char** argv) {
  CLI::App app("Measures a KServe v2 server under load, with the flags and the report of perf_analyzer.",
               "keelrt perf");
  Arguments given;
  add_server_flags(app, given.server);
  add_request_flags(app, given.request);
  add_load_flags(app, given.load);
  add_window_flags(app, given.window);
  add_report_flags(app, given.report);
  try {
    app.parse(argc, argv);
    if (given.window.percentile < 0) given.window.percentile.reset();
    if (given.server.model.empty() && given.report.overlays.empty()) throw CLI::RequiredError("-m");
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : kMisuse;
  }
  return perf_command(given) ? 0 : kUnstable;
}

}  // namespace
}  // namespace keelrt::perf

int main(int argc, char** argv) {
  try {
    return keelrt::perf::execute(argc, argv);
  } catch (const std::bad_alloc&) {
    std::fputs("keelrt perf: error: out of memory\n", stderr);
  } catch (const std::exception& error) {
    std::fprintf(stderr, "keelrt perf: error: %s\n", error.what());
  }
  return keelrt::perf::kFailure;
}
