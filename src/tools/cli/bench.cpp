// `keelrt bench`: the load, the first run and the steady state, timed apart. A run is timed by the wall clock, from the
// call until its outputs are complete.
#include <array>
#include <cmath>
#include <nlohmann/json.hpp>
#include <numeric>

#include "base/percentile.h"
#include "tools/cli/commands.h"
#include "tools/common/text.h"

namespace keelrt::tools::cli {
namespace {

using Json = nlohmann::ordered_json;

struct Measurement {
  double load_ms = 0;
  double first_run_ms = 0;
  std::vector<double> run_ms;  // sorted, and never empty
  std::vector<Step> steps;
};

struct Statistic {
  const char* name;
  double milliseconds;
};

double mean(std::span<const double> values) { return std::reduce(values.begin(), values.end()) / values.size(); }

std::array<Statistic, 7> statistics(const std::vector<double>& sorted) {
  // By nearest rank, so each is the time of a real run.
  const auto percentile = [&](double percent) {
    return keel::percentile(sorted, percent, keel::PercentileRule::NearestRank);
  };
  return {{{"min", sorted.front()},
           {"p50", percentile(50)},
           {"p90", percentile(90)},
           {"p95", percentile(95)},
           {"p99", percentile(99)},
           {"max", sorted.back()},
           {"mean", mean(sorted)}}};
}

std::vector<double> time_runs(const Engine& engine, std::span<const TensorView> inputs, std::span<TensorView> outputs,
                              const BenchArguments& bench) {
  // Only tensors of numbers can be written into buffers.
  const bool reuses = std::ranges::all_of(engine.outputs(), holds_numbers, &TensorInfo::dtype);
  const Location location = bench.copies ? Location::Host : Location::Device;
  const auto run_once = [&] {
    reuses ? engine.run_into(inputs, outputs) : static_cast<void>(engine.run(inputs, {}, location));
  };
  for (const Stopwatch warming; warming.milliseconds() < bench.warm_up_seconds * 1e3;) run_once();
  std::vector<double> times;
  const Stopwatch total;
  do {
    const Stopwatch run;
    run_once();
    times.push_back(run.milliseconds());
  } while (bench.runs > 0 ? std::ssize(times) < bench.runs : total.milliseconds() < bench.seconds * 1e3);
  std::ranges::sort(times);
  return times;
}

double billions_per_second(double amount, double seconds) { return seconds > 0 ? amount / seconds / 1e9 : 0; }

void print_profile(std::span<const Step> steps, std::string_view device, double run_seconds) {
  constexpr size_t kNodesWidth = 70;
  Step total{.kernel = formatted("{} kernels, each timed alone", steps.size()), .device = std::string(device)};
  size_t width = total.kernel.size();
  for (const Step& step : steps) {
    total.seconds += step.seconds;
    total.flops += step.flops;
    total.bytes += step.bytes;
    width = std::max(width, step.kernel.size());
  }
  const auto print_row = [&](const Step& step) {
    const std::string place = step.device == device ? "" : formatted("[on {}] ", step.device);
    const std::string row =
        formatted("{:10.1f} {:5.1f}% {:9.1f} {:8.1f}  {:{}}  {}{:.{}}{}", step.seconds * 1e6,
                  total.seconds > 0 ? step.seconds / total.seconds * 100 : 0,
                  billions_per_second(step.flops, step.seconds), billions_per_second(step.bytes, step.seconds),
                  step.kernel, width, place, step.nodes, kNodesWidth, step.nodes.size() > kNodesWidth ? "..." : "");
    print_line("{}", row.substr(0, row.find_last_not_of(' ') + 1));
  };
  print_line("\n{:>10} {:>6} {:>9} {:>8}  {:{}}  nodes", "us", "share", "GFLOP/s", "GB/s", "kernel", width);
  for (const Step& step : steps) print_row(step);
  print_row(total);
  // Less than this is the usual difference between kernels that are timed alone and in a run.
  if (const double outside = run_seconds - total.seconds; outside > 0.2 * run_seconds)
    print_line("{:10.1f} us of a median run, or {:.0f}%, is outside these steps", outside * 1e6,
               100 * outside / run_seconds);
}

void print_text(const Measurement& measured, const KeelrtEngineInfo& info, const BenchArguments& bench) {
  print_line("Load          {:.4g} ms", measured.load_ms);
  print_line("First run     {:.4g} ms", measured.first_run_ms);
  print_line("Steady state  {} runs, {:.1f} a second, inputs and outputs {}", measured.run_ms.size(),
             1e3 / mean(measured.run_ms), bench.copies ? "on the host" : "on the device");
  for (const auto& [name, milliseconds] : statistics(measured.run_ms))
    print_line("  {:11} {:.5g} ms", name, milliseconds);
  if (bench.profile) print_profile(measured.steps, info.device, keel::median(measured.run_ms) / 1e3);
}

Json to_json(std::span<const TensorView> tensors) {
  Json list = Json::array();
  for (const TensorView& tensor : tensors) {
    const Shape shape(tensor.shape().begin(), tensor.shape().end());
    list.push_back({{"name", tensor.name()}, {"dtype", to_string(tensor.dtype())}, {"shape", shape}});
  }
  return list;
}

Json to_json(const Measurement& measured, const KeelrtEngineInfo& info, const BenchArguments& bench) {
  Json json = {{"version", version()},          {"device", info.device},       {"device_name", info.device_name},
               {"reason", info.reason},         {"kernels", info.kernels},     {"precision", info.precision},
               {"copies", bench.copies},        {"load_ms", measured.load_ms}, {"first_run_ms", measured.first_run_ms},
               {"runs", measured.run_ms.size()}};
  for (const auto& [name, milliseconds] : statistics(measured.run_ms)) json["run_ms"][name] = milliseconds;
  if (bench.profile) json["profile"] = Json::array();
  for (const Step& step : measured.steps) {
    json["profile"].push_back({{"kernel", step.kernel},
                               {"device", step.device},
                               {"nodes", step.nodes},
                               {"flops", step.flops},
                               {"bytes", step.bytes},
                               {"seconds", step.seconds}});
  }
  return json;
}

}  // namespace

void bench_command(const ModelArguments& model, const InputArguments& input_arguments, const BenchArguments& bench) {
  Inputs sources(input_arguments);
  Measurement measured;
  const Stopwatch loading;
  const Engine engine = load_engine(model);
  measured.load_ms = loading.milliseconds();

  const Location location = bench.copies ? Location::Host : Location::Device;
  std::vector<Tensor> placed;
  std::vector<TensorView> inputs = sources.complete(engine);
  for (TensorView& input : inputs) {
    if (holds_numbers(input.dtype())) input = placed.emplace_back(engine.copy(input, location));
  }

  const Stopwatch first_run;
  const std::vector<Tensor> results = engine.run(inputs, {}, location);
  measured.first_run_ms = first_run.milliseconds();

  std::vector<TensorView> outputs(results.begin(), results.end());
  measured.run_ms = time_runs(engine, inputs, outputs, bench);
  if (bench.profile) measured.steps = engine.profile(inputs);

  if (bench.json) {
    Json json = {{"model", model.path}, {"inputs", to_json(inputs)}, {"outputs", to_json(outputs)}};
    json.update(to_json(measured, engine.info(), bench));
    print_line("{}", json.dump(2, ' ', false, Json::error_handler_t::replace));
  } else {
    print_text(measured, engine.info(), bench);
  }
}

}  // namespace keelrt::tools::cli
