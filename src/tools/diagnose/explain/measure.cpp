#include "tools/diagnose/explain/measure.h"

#include <cmath>
#include <exception>
#include <numeric>

#include "base/format.h"
#include "base/percentile.h"
#include "keelrt/build.hpp"
#include "os/threads.h"
#include "tools/diagnose/explain/analysis.h"
#include "tools/diagnose/explain/runner.h"
#include "tools/diagnose/machine_rules.h"
#include "tools/diagnose/probe/sampler.h"

namespace keelrt::diagnose {
namespace {

using keel::formatted;
using keel::joined;

CeilingReport measure_ceilings(const Engine& engine) {
  KeelrtDeviceLimits limits{.struct_size = sizeof(KeelrtDeviceLimits)};
  detail::check(keelrt_measure_limits(engine.raw(), &limits));
  return {limits.float32_flops_per_second,
          limits.tf32_flops_per_second,
          limits.half_flops_per_second,
          limits.bytes_per_second,
          limits.launch_seconds,
          limits.round_trip_seconds,
          limits.pinned_upload_bytes_per_second,
          limits.pinned_download_bytes_per_second,
          limits.pageable_upload_bytes_per_second,
          limits.pageable_download_bytes_per_second};
}

// The shapes that the engine was tuned for, unless a profile comes near these inputs.
std::string distant_tuning(const Engine& engine, std::span<const TensorView> inputs) {
  constexpr double kNear = 2;
  if (build_info(engine).records == 0) return {};
  const auto size_of = [](const std::vector<int64_t>& shape) {
    return std::accumulate(shape.begin(), shape.end(), 1.0, std::multiplies());
  };
  std::vector<std::string> ranges;
  for (const Profile& profile : profiles(engine)) {
    const size_t before = ranges.size();
    for (const TensorView& input : inputs) {
      const auto found = profile.find(std::string(input.name()));
      if (found == profile.end()) continue;
      const auto& [least, usual, most] = found->second;
      const auto size = static_cast<double>(input.size());
      if (size * kNear >= size_of(least) && size <= kNear * size_of(most)) continue;
      ranges.push_back(
          formatted("{} {}{}", input.name(), joined(least, "x"), least == most ? "" : " to " + joined(most, "x")));
    }
    if (ranges.size() == before) return {};
  }
  return joined(ranges, ", ");
}

Traits traits_of(const Subject& subject, const Machine& machine) {
  KeelrtEngineTraits raw{.struct_size = sizeof(KeelrtEngineTraits)};
  detail::check(keelrt_engine_traits(subject.engine.raw(), &raw));
  const bool is_on_cpu = std::string_view(subject.engine.info().device) == "cpu";
  return {.best_kernels = raw.best_kernels,
          .gpu_was_passed_over = is_on_cpu && subject.options.device != "cpu" && !machine.gpus.empty(),
          .tuned_elsewhere = raw.tuned_elsewhere != 0,
          .tuned_for = distant_tuning(subject.engine, subject.inputs),
          .weights = raw.weights,
          .half_weights = raw.half_weights,
          .subnormal_weights = raw.subnormal_weights,
          .initializers_listed_as_inputs = raw.initializers_listed_as_inputs};
}

// Plain runs take turns with the profiled ones, so that both meet the same clocks and the same neighbours.
class Turns {
 public:
  Turns(const Engine& engine, Runner& runner, double seconds) : engine_(engine), runner_(runner), seconds_(seconds) {}

  void measure(Report& report) {
    const auto go_on = [](void* self) { return static_cast<Turns*>(self)->take_turn() ? 1 : 0; };
    const KeelrtStepRecords* records = nullptr;
    KeelrtOwner* owner = nullptr;
    const std::span<const TensorView> inputs = runner_.inputs();
    const KeelrtStatus status =
        keelrt_time_steps(engine_.raw(), detail::raw(inputs.data()), inputs.size(), go_on, this, &records, &owner);
    const detail::Owner held(owner);
    if (thrown_) std::rethrow_exception(thrown_);
    detail::check(status);
    report.steps = step_reports(*records);
    report.traits.compiled_for_inputs = records->compiled_for_inputs != 0;
    report.seconds.resident = keel::median(times_);
  }

 private:
  // A slow model gets longer, since a median of a few runs is poor.
  static constexpr int kEnoughRounds = 9;
  static constexpr int kMostRounds = 1000;

  bool take_turn() noexcept {
    try {
      // As long as the profiled round, though the first also did the preparing.
      const double round = rounds_ == 0 ? 0 : total_.seconds() - turn_ended_;
      runner_.run_for(std::max(0.6 * round, seconds_ / kMostRounds), times_);
    } catch (...) {
      thrown_ = std::current_exception();
    }
    turn_ended_ = total_.seconds();
    return !thrown_ && turn_ended_ < seconds_ * (++rounds_ < kEnoughRounds ? 4 : 1);
  }

  const Engine& engine_;
  Runner& runner_;
  double seconds_;
  Timer total_;
  double turn_ended_ = 0;
  int rounds_ = 0;
  std::vector<double> times_;
  std::exception_ptr thrown_;
};

void measure_under_load(const Subject& subject, const Machine& machine, Runner& runner, double seconds,
                        Report& report) {
  const GpuFacts* gpu = machine.gpu_of(report.device);
  Sampler sampler({.gpus = gpu != nullptr ? std::vector{gpu->index} : std::vector<int>()});
  Turns(subject.engine, runner, seconds).measure(report);
  const Samples samples = sampler.stop();
  report.host = summarise_host(samples);
  report.machine_findings = machine_findings(machine, gpu, samples);
  if (gpu == nullptr) return;
  report.clocks = {.under_load = summarise_gpu(samples, gpu->index), .power_limit_watts = gpu->power_limit_watts};
  for (const Sample& sample : samples) {
    for (const GpuSample& each : sample.gpus)
      report.clocks.most_sm_mhz = std::max(report.clocks.most_sm_mhz, each.sm_mhz);
  }
}

void measure_pauses(Runner& runner, const GpuFacts* gpu, const MeasureOptions& options, Report& report) {
  constexpr double kUsualPause = 0.2;
  const double pause = report.has_gaps ? options.gap_seconds : kUsualPause;
  const double affordable = (report.has_gaps ? 1 : 0.35) * options.seconds / (pause + report.busy_seconds());
  // Unless the user's runs have pauses, this is only worth a note.
  if (!report.has_gaps && affordable < 2) return;
  std::vector<double> times(static_cast<size_t>(std::clamp(affordable, 3.0, 50.0)));
  const auto wait = [&] { keel::os::sleep_seconds(pause); };
  for (double& seconds : times) {
    wait();
    seconds = runner.run();
  }
  report.seconds.pause = pause;
  report.seconds.after_pause = keel::median(times);
  // The clock is read in a pause of its own, since asking for it may wake the GPU.
  if (gpu == nullptr || report.seconds.after_pause < 1.25 * report.busy_seconds()) return;
  wait();
  report.clocks.idle_sm_mhz = sample_gpu(gpu->index).sm_mhz;
}

// 0 if there is no room for a second engine.
double time_best_kernels(const Subject& subject, const Report& report, double seconds) {
  Options options = subject.options;
  (report.is_gpu() ? options.gpu_tier : options.cpu_isa) = report.traits.best_kernels;
  options.device = report.device;
  options.on_notice = [](std::string_view /*message*/) {};
  try {
    const Engine engine(subject.path, options);
    return Runner(engine, subject.inputs, Placement::Device).steady_seconds(seconds);
  } catch (const Error&) {
    return 0;
  }
}

}  // namespace

Report measure(const Subject& subject, const Machine& machine, const MeasureOptions& options) {
  const KeelrtEngineInfo& info = subject.engine.info();
  Report report{
      std::string(version()), subject.path,  input_reports(subject.inputs), info.device, info.device_name, info.reason,
      info.kernels,           info.precision};
  report.has_gaps = options.gap_seconds > 0;
  report.traits = traits_of(subject, machine);

  Runner resident(subject.engine, subject.inputs, Placement::Device);
  report.seconds.load = subject.load_seconds;
  report.seconds.first = resident.first_seconds();
  report.traits.copied_bytes = resident.bytes();
  report.ceilings = measure_ceilings(subject.engine);
  measure_under_load(subject, machine, resident, options.seconds, report);

  const double short_while = options.seconds / 12;
  std::optional<Runner> copying;
  if (report.is_gpu()) {
    report.copies = options.copies;
    const auto time_from = [&](Placement placement) {
      return copying.emplace(subject.engine, subject.inputs, placement).steady_seconds(short_while);
    };
    // The kind of memory that the user has is timed last, so that the runs after pauses can reuse it.
    if (report.copies != "pinned") report.seconds.pinned = time_from(Placement::Pinned);
    report.seconds.pageable = time_from(Placement::Pageable);
    if (report.copies == "pinned") report.seconds.pinned = time_from(Placement::Pinned);
  }
  measure_pauses(report.copies == "none" ? resident : *copying, machine.gpu_of(report.device), options, report);
  if (report.traits.best_kernels != report.kernels)
    report.seconds.best_kernels = time_best_kernels(subject, report, 2 * short_while);
  analyse(report);
  return report;
}

}  // namespace keelrt::diagnose
