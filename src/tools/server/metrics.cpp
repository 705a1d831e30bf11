#include "tools/server/metrics.h"

#include <utility>

#include "tools/diagnose/probe/cuda_order.h"
#include "tools/diagnose/probe/nvml.h"

namespace keelrt::server {
namespace {

std::string label(std::string_view name, std::string_view value) {
  std::string text = formatted("{}=\"", name);
  for (const char letter : value) {
    if (letter == '\\' || letter == '"' || letter == '\n') text += '\\';
    text += letter == '\n' ? 'n' : letter;
  }
  return text + '"';
}

class Page {
 public:
  void open(std::string_view name, std::string_view type, std::string_view help) {
    name_ = name;
    text += formatted("# HELP {0} {2}\n# TYPE {0} {1}\n", name, type, help);
  }
  void add(std::string_view labels, uint64_t value) { text += formatted("{}{{{}}} {}\n", name_, labels, value); }
  // perf_analyzer reads no exponent.
  void add(std::string_view labels, double value) {
    text += formatted("{}{} {:.6f}\n", name_, labels.empty() ? "" : formatted("{{{}}}", labels), value);
  }

  std::string text;

 private:
  std::string_view name_;
};

void add_models(Page& page, const Repository& repository) {
  std::vector<std::pair<std::string, Statistics>> models;
  for (const auto& model : repository.versions_of(""))
    models.emplace_back(label("model", model->spec().name) + "," + label("version", model->spec().version),
                        model->statistics());
  const auto add = [&](const char* name, const char* type, const char* help, uint64_t (*value)(const Statistics&)) {
    page.open(name, type, help);
    for (const auto& [labels, statistics] : models) page.add(labels, value(statistics));
  };
  const auto add_by_reason = [&](const char* name, const char* help, const auto& reasons, auto counts) {
    page.open(name, "counter", help);
    for (const auto& [labels, statistics] : models) {
      for (size_t i = 0; i < reasons.size(); ++i)
        page.add(labels + "," + label("reason", reasons[i]), (statistics.*counts)[i]);
    }
  };
  using S = const Statistics&;
  add("nv_inference_request_success", "counter", "Requests that succeeded", [](S now) { return now.success.count; });
  add_by_reason("nv_inference_request_failure", "Requests that failed", kFailingNames, &Statistics::failings);
  add("nv_inference_count", "counter", "Rows of the requests that succeeded", [](S now) { return now.rows; });
  add("nv_inference_exec_count", "counter", "Runs of the model", [](S now) { return now.runs; });
  add("nv_inference_request_duration_us", "counter", "Microseconds of requests, from the queue to their outputs",
      [](S now) { return now.success.nanoseconds / 1000; });
  add("nv_inference_queue_duration_us", "counter", "Microseconds of requests in the queue",
      [](S now) { return now.queue.nanoseconds / 1000; });
  add("nv_inference_compute_input_duration_us", "counter", "Microseconds of requests in gathering inputs",
      [](S now) { return now.compute.input.nanoseconds / 1000; });
  add("nv_inference_compute_infer_duration_us", "counter", "Microseconds of requests in the model",
      [](S now) { return now.compute.infer.nanoseconds / 1000; });
  add("nv_inference_compute_output_duration_us", "counter", "Microseconds of requests in handing out outputs",
      [](S now) { return now.compute.output.nanoseconds / 1000; });
  add("nv_inference_pending_request_count", "gauge", "Requests in the queue", [](S now) { return now.waiting; });
  add_by_reason("keelrt_batches_closed", "Batches, by why they stopped growing", kClosingNames, &Statistics::closings);
}

// A figure that the driver does not give is left out.
void add_gpus(Page& page, const std::vector<diagnose::GpuFacts>& gpus) {
  if (gpus.empty()) return;
  std::vector<diagnose::GpuSample> samples;
  for (const diagnose::GpuFacts& gpu : gpus) samples.push_back(diagnose::sample_gpu(gpu.index, true));
  const auto add = [&](const char* name, const char* help, const auto& rows, auto field, double scale = 1) {
    page.open(name, "gauge", help);
    for (size_t i = 0; i < gpus.size(); ++i) {
      if (const auto& value = rows[i].*field)
        page.add(label("gpu_uuid", gpus[i].uuid), static_cast<double>(*value) * scale);
    }
  };
  add("nv_gpu_utilization", "Share of the time in which a kernel ran", samples, &diagnose::GpuSample::busy_percent,
      0.01);
  add("nv_gpu_memory_total_bytes", "The GPU's memory", gpus, &diagnose::GpuFacts::memory_bytes);
  add("nv_gpu_memory_used_bytes", "The GPU's memory in use", samples, &diagnose::GpuSample::used_memory_bytes);
  add("nv_gpu_power_usage", "The GPU's power in watts", samples, &diagnose::GpuSample::watts);
  add("nv_gpu_power_limit", "The GPU's power limit in watts", gpus, &diagnose::GpuFacts::power_limit_watts);
}

}  // namespace

Metrics::Metrics(const Repository& repository) : repository_(repository) {
  if (repository.gpus().empty()) return;
  diagnose::Machine machine = diagnose::probe_machine();
  diagnose::find_cuda_order(machine);
  for (const int ordinal : repository.gpus()) {
    if (const diagnose::GpuFacts* gpu = machine.gpu_of(formatted("cuda:{}", ordinal))) gpus_.push_back(*gpu);
  }
}

double Metrics::cpu_utilisation() {
  const std::scoped_lock lock(mutex_);
  const keel::os::HostCounters before = std::exchange(last_counters_, keel::os::read_host_counters());
  const double busy = last_counters_.busy_seconds - before.busy_seconds;
  return busy > 0 ? busy / (busy + last_counters_.idle_seconds - before.idle_seconds) : 0;
}

std::string Metrics::text() {
  Page page;
  add_models(page, repository_);
  add_gpus(page, gpus_);
  page.open("nv_cpu_utilization", "gauge", "Share of the allowed CPUs' time that was busy, since the last reading");
  page.add("", cpu_utilisation());
  return std::move(page.text);
}

}  // namespace keelrt::server
