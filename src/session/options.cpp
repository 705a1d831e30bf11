#include "session/options.h"

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <limits>

#include "backends/cpu/backend.h"
#include "backends/cuda/backend.h"
#include "base/notice.h"
#include "base/scan.h"
#include "base/text.h"
#include "os/library.h"
#include "os/nvidia_presence.h"
#include "session/arguments.h"
#include "session/gpu_budget.h"

namespace keel::session {
namespace {

constexpr int kMostThreads = 1024;

// In lower case; from the environment if it is not given.
std::string word(const char* given, const char* variable = nullptr) {
  if (given != nullptr && *given != '\0') return lower_case(given);
  return variable != nullptr ? lower_case(os::environment_variable(variable).value_or("")) : "";
}

DeviceKind parse_device(std::string_view text, int& ordinal) {
  if (text.empty() || text == "auto") return DeviceKind::Auto;
  if (text == "cpu") return DeviceKind::Cpu;
  if (text == "cuda") return DeviceKind::Cuda;
  if (constexpr std::string_view kPrefix = "cuda:"; text.starts_with(kPrefix)) {
    ordinal = parse_count<int>(text.substr(kPrefix.size())).value_or(-1);
    if (ordinal >= 0) return DeviceKind::Cuda;
  }
  fail(ErrorCode::InvalidArgument, "the device \"{}\" is unknown; use auto, cpu, cuda or cuda:N", text);
}

ChosenBackend choose_cpu(const Options& options, std::string reason) {
  if (options.gpu.precision != Precision::Fp32) {
    options.notify(
        notice_text(formatted("the precision {} is for GPUs, so the CPU computes in fp32", options.gpu.precision),
                    "ask for fp32, or use a GPU"));
  }
  return {cpu::open_backend(options.cpu), Precision::Fp32, std::move(reason)};
}

}  // namespace

Precision parse_precision(const std::string& text) {
  if (const std::optional<Precision> precision = precision_named(text)) return *precision;
  fail(ErrorCode::InvalidArgument, "the precision \"{}\" is unknown; use fp32, tf32, fp16 or bf16", text);
}

Options::Options(const KeelrtEngineOptions* given) {
  const KeelrtEngineOptions raw = in_this_version(given);
  if (raw.threads < 0 || raw.threads > kMostThreads) {
    fail(ErrorCode::InvalidArgument, "threads is {}, but must be from 0 to {}", raw.threads, kMostThreads);
  }
  cpu = {.threads = raw.threads, .kernels = word(raw.cpu_isa, "KEELRT_CPU_ISA"), .spins = raw.no_spinning == 0};
  has_precision = !word(raw.precision).empty();
  gpu = {.precision = has_precision ? parse_precision(word(raw.precision)) : Precision::Fp32,
         .kernels = word(raw.gpu_tier, "KEELRT_GPU_TIER")};
  device = parse_device(word(raw.device), gpu.ordinal);
  if (raw.gpu_memory_limit != 0 && raw.gpu_memory_limit < size_t{std::numeric_limits<int64_t>::max()})
    gpu_budget = std::make_shared<GpuBudget>(static_cast<int64_t>(raw.gpu_memory_limit));
  on_notice = raw.on_notice;
  user_data = raw.user_data;
  overrides = raw.overrides;
  operators = raw.operators;
}

void Options::notify(const std::string& message) const {
  if (on_notice != nullptr) {
    on_notice(user_data, message.c_str());
  } else {
    std::fprintf(stderr, "keelrt: %s\n", message.c_str());
  }
}

ChosenBackend choose_backend(const Options& options) {
  if (options.device == DeviceKind::Cpu) return choose_cpu(options, "it was asked for");
  const bool was_asked = options.device == DeviceKind::Cuda;
  try {
    std::unique_ptr<Backend> backend = cuda::open_backend(options.gpu);
    if (options.gpu_budget) backend = within_budget(std::move(backend), options.gpu_budget);
    return {std::move(backend), options.gpu.precision, was_asked ? "it was asked for" : "a usable GPU was found"};
  } catch (const Error& error) {
    if (was_asked || error.code() == ErrorCode::InvalidArgument) throw;
    if (std::string_view(error.what()).ends_with(os::kNoNvidiaGpu))
      return choose_cpu(options, std::string(os::kNoNvidiaGpu));
    return choose_cpu(options, formatted("no usable GPU: {}", error.what()));
  }
}

}  // namespace keel::session
