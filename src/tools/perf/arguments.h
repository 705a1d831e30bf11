// The flags of `keelrt perf`, as plain data. Names and defaults are perf_analyzer's.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "tools/common/text.h"

namespace keelrt::perf {

using tools::concerning;
using tools::formatted;
using tools::joined;
using tools::print_line;
using tools::reject;
using tools::tell;

struct ServerArguments {
  std::string url;
  std::string protocol = "http";
  std::string model;
  std::string version;
  std::vector<std::string> headers;
  bool uses_tls = false;
  std::string authorities;  // a file of certificates; else the system's
  double timeout_seconds = 60;
};

struct RequestArguments {
  int64_t batch = 1;
  std::vector<std::string> shapes;
  std::string data = "random";
  int64_t string_length = 128;
  std::string shared_memory = "none";
  int64_t output_bytes = 102400;  // of shared memory, for an output of unknown size
  std::string input_format;       // empty for binary if the server has it
  std::string output_format;
};

struct LoadArguments {
  std::string concurrency_range = "1";
  std::string rate_range;
  std::string distribution = "constant";
  int most_threads = 0;
  int64_t most_outstanding = 512;  // at a rate
  int64_t latency_threshold_ms = 0;
  bool binary_search = false;
};

struct WindowArguments {
  std::string mode = "time_windows";
  int64_t interval_ms = 5000;
  int64_t window_requests = 50;
  double stability_percent = 10;
  int most_trials = 10;
  std::optional<int> percentile;
  int64_t request_count = 0;  // in place of windows
  int64_t warm_up_count = 0;
};

struct ReportArguments {
  std::string csv;
  bool verbose_csv = false;
  std::string html;
  std::vector<std::string> overlays;
  bool verbose = false;
};

struct Arguments {
  ServerArguments server;
  RequestArguments request;
  LoadArguments load;
  WindowArguments window;
  ReportArguments report;
};

// Returns whether every level was stable.
bool perf_command(const Arguments& arguments);

}  // namespace keelrt::perf
