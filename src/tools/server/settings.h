// What the command line says.
#pragma once

#include <chrono>
#include <cstdint>
#include <filesystem>
#include <string>
#include <vector>

namespace keelrt::server {

using Clock = std::chrono::steady_clock;

enum class ControlMode : std::uint8_t { None, Explicit, Poll };

struct Endpoint {
  // "127.0.0.1:8000" or "[::1]:8000"
  [[nodiscard]] std::string text(int with_port) const {
    return (address.find(':') != std::string::npos ? "[" + address + "]:" : address + ":") + std::to_string(with_port);
  }

  bool is_on = true;
  std::string address;
  int port = 0;
};

struct Settings {
  std::vector<std::filesystem::path> repositories;
  std::vector<std::filesystem::path> model_files;
  ControlMode control = ControlMode::None;
  std::vector<std::string> startup_models;  // in explicit mode
  double poll_seconds = 15;
  bool follows_links = false;
  bool exits_on_error = false;
  bool strict_readiness = false;

  std::string device = "auto";
  std::string precision;
  int threads = 0;
  size_t gpu_memory_limit = 0;  // for each version of a model, on each GPU
  int default_max_batch = 4;

  Endpoint http{.port = 8000};
  Endpoint grpc{.port = 8001};
  Endpoint metrics{.port = 8002};
  int network_threads = 0;
  std::string certificate;  // these two in PEM
  std::string private_key;
  std::string token;
  bool shares_memory = false;

  size_t most_request_bytes = size_t{64} << 20;
  size_t most_buffered_bytes = size_t{2} << 30;
  size_t most_connections = 900;  // below the usual limit on open files
  size_t most_queued = 1024;
  double queue_seconds = 60;
  double run_seconds = 0;  // 0 is no limit
  double transfer_seconds = 30;
  double idle_seconds = 300;
  double exit_seconds = 30;
};

inline Clock::duration duration_of(double seconds) {
  return std::chrono::duration_cast<Clock::duration>(std::chrono::duration<double>(seconds));
}

}  // namespace keelrt::server
