#include "tools/cli/trtexec/exports.h"

#include <nlohmann/json.hpp>
#include <numeric>

#include "base/ascii.h"
#include "base/percentile.h"
#include "os/file.h"
#include "tools/cli/trtexec/log.h"

namespace keelrt::tools::cli::trtexec {
namespace {

using Json = nlohmann::ordered_json;

constexpr int kProfiledRuns = 5;

void write_file(const std::string& path, std::string_view bytes) {
  concerning(path, [&] { keel::os::replace_file(path, [&](std::ostream& out) { out << bytes; }); });
}

void write_json(const std::string& path, const Json& json) {
  write_file(path, json.dump(1, ' ', false, Json::error_handler_t::replace) + "\n");
}

Json to_json(const Query& query) {
  return {{"startEnqMs", query.enqueue.start},     {"endEnqMs", query.enqueue.end},
          {"startH2dMs", query.upload.start},      {"endH2dMs", query.upload.end},
          {"startComputeMs", query.compute.start}, {"endComputeMs", query.compute.end},
          {"startD2hMs", query.download.start},    {"endD2hMs", query.download.end},
          {"h2dMs", query.upload.length()},        {"computeMs", query.compute.length()},
          {"d2hMs", query.download.length()},      {"latencyMs", query.latency()}};
}

// Calls `take` with each element as a built-in number.
template <class Take>
void for_each_number(const TensorView& tensor, const Take& take) {
  with_elements(tensor, [&]<class T>(std::span<T> elements) {
    for (const T element : elements) {
      if constexpr (std::is_arithmetic_v<T>) {
        take(+element);
      } else {
        take(static_cast<float>(element));
      }
    }
  });
}

// The name comes from the model, so it must not steer the file out of the working folder.
void dump_raw(const TensorView& tensor, std::string_view role) {
  std::string name(tensor.name());
  std::ranges::replace_if(
      name, [](char c) { return keel::is_ascii(c) && !keel::is_ascii_letter_or_digit(c) && c != '-'; }, '_');
  const std::string path =
      formatted("{}.{}.{}.{}.raw", name, role, joined(tensor.shape(), "."), to_string(tensor.dtype()));
  write_file(path, {static_cast<const char*>(tensor.data()), byte_count(tensor.dtype(), tensor.shape())});
  inform("Wrote {}", path);
}

struct Layer {
  Step step;
  std::vector<double> milliseconds;

  [[nodiscard]] double total() const { return std::reduce(milliseconds.begin(), milliseconds.end()); }
};

void report_profile(std::vector<Layer>& layers, const Reports& reports) {
  Layer all{{.nodes = "Total"}, std::vector<double>(kProfiledRuns)};
  for (const Layer& layer : layers) {
    for (size_t run = 0; run < layer.milliseconds.size(); ++run) all.milliseconds[run] += layer.milliseconds[run];
  }
  if (reports.dump_profile) {
    inform("");
    inform("=== Profile ({} iterations ) ===", kProfiledRuns);
    inform("{:>11} {:>12} {:>12} {:>9}   Layer", "Time(ms)", "Avg.(ms)", "Median(ms)", "Time(%)");
  }
  Json json = Json::array({Json{{"count", kProfiledRuns}}});
  const double whole = all.total();
  layers.push_back(all);
  for (Layer& layer : layers) {
    const double total = layer.total();
    const double average = total / static_cast<double>(layer.milliseconds.size());
    const double middle = keel::median(layer.milliseconds);
    const double percent = whole > 0 ? total / whole * 100 : 0;
    if (reports.dump_profile)
      inform("{:11.2f} {:12.4f} {:12.4f} {:9.1f}   {}", total, average, middle, percent, layer.step.nodes);
    if (&layer == &layers.back()) break;
    json.push_back({{"name", layer.step.nodes},
                    {"timeMs", total},
                    {"averageMs", average},
                    {"medianMs", middle},
                    {"percentage", percent}});
  }
  if (!reports.profile_file.empty()) write_json(reports.profile_file, json);
}

}  // namespace

void check_export_paths(const Reports& reports) {
  for (const std::string& path : {reports.times_file, reports.profile_file, reports.output_file, reports.layers_file}) {
    if (!path.empty()) concerning(path, [&] { keel::os::check_replaceable(path); });
  }
}

void export_trace(const Trace& trace, std::span<const TensorView> inputs, const Reports& reports) {
  if (!reports.times_file.empty()) {
    Json json = Json::array();
    for (const Query& query : trace.queries) json.push_back(to_json(query));
    write_json(reports.times_file, json);
  }
  if (!reports.output_file.empty()) {
    Json json = Json::array();
    for (const Tensor& output : trace.outputs) {
      Json values = Json::array();
      for_each_number(output, [&](auto number) { values.push_back(number); });
      json.push_back(
          {{"name", output.name()}, {"dimensions", joined(output.shape(), "x")}, {"values", std::move(values)}});
    }
    write_json(reports.output_file, json);
  }
  if (reports.dump_output) {
    inform("Output Tensors:");
    for (const Tensor& output : trace.outputs) {
      std::string text;
      for_each_number(output, [&](auto number) { text += formatted("{} ", number); });
      inform("{}: ({})", output.name(), joined(output.shape(), "x"));
      inform("{}", trimmed(text));
    }
  }
  if (!reports.dump_raw) return;
  for (const TensorView& input : inputs) dump_raw(input, "input");
  for (const Tensor& output : trace.outputs) dump_raw(output, "output");
}

void export_layers(const Engine& engine, std::span<const TensorView> inputs, const Reports& reports) {
  const bool times = reports.dump_profile || !reports.profile_file.empty();
  if (!times && !reports.dump_layers && reports.layers_file.empty()) return;
  std::vector<Layer> layers;
  for (int run = 0; run < (times ? kProfiledRuns : 1); ++run) {
    const std::vector<Step> steps = engine.profile(inputs);
    for (size_t index = 0; index < steps.size(); ++index) {
      if (index == layers.size()) layers.push_back({steps[index], {}});
      layers[index].milliseconds.push_back(steps[index].seconds * 1e3);
    }
  }
  if (reports.dump_layers) inform("Layer Information:");
  Json described = Json::array();
  for (const auto& [step, milliseconds] : layers) {
    if (reports.dump_layers) inform("Name: {}, TacticName: {}", step.nodes, step.kernel);
    described.push_back(
        {{"Name", step.nodes}, {"TacticName", step.kernel}, {"Flops", step.flops}, {"Bytes", step.bytes}});
  }
  Json bindings = Json::array();
  for (const auto& tensors : {engine.inputs(), engine.outputs()}) {
    for (const TensorInfo& tensor : tensors) bindings.push_back(tensor.name);
  }
  if (!reports.layers_file.empty()) write_json(reports.layers_file, {{"Layers", described}, {"Bindings", bindings}});
  if (times) report_profile(layers, reports);
}

}  // namespace keelrt::tools::cli::trtexec
