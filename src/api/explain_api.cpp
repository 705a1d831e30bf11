// The functions of explain.h.
#include <algorithm>
#include <chrono>
#include <cstring>
#include <deque>
#include <map>

#include "api/boundary.h"
#include "api/step_nodes.h"
#include "backends/cuda/backend.h"
#include "base/percentile.h"
#include "compiler/compile.h"
#include "keelrt/explain.h"
#include "runtime/step_timer.h"
#include "session/device_limits.h"
#include "session/onnx/import_alone.h"
#include "session/operator_needs.h"

namespace keel::api {
namespace {

struct HeldRecords {
  std::vector<runtime::StepRecord> records;
  std::deque<StepNodes> nodes;
  std::vector<KeelrtStepRecord> steps;
  std::vector<KeelrtOrigins> origins;
  std::vector<KeelrtNeededWork> needs;
  KeelrtStepRecords all{};
};

void hand_over(std::vector<runtime::StepRecord> records, FunctionRef<void(std::span<StepWork>)> judge,
               KeelrtStepRecords rest, const KeelrtStepRecords** result, KeelrtOwner** owner) {
  const auto held = std::make_shared<HeldRecords>(std::move(records));
  std::vector<StepWork> work;
  for (const runtime::StepRecord& each : held->records)
    work.push_back({each.origins, each.flops, each.bytes, each.kind == std::string_view("selection")});
  judge(work);
  for (const StepWork& each : work) held->needs.push_back({each.flops, each.bytes});
  for (const runtime::StepRecord& each : held->records) {
    const StepNodes& nodes = held->nodes.emplace_back(each.origins);
    held->origins.push_back(nodes.origins());
    held->steps.push_back({each.kind, each.kernel.c_str(), nodes.text(), each.operands, each.calls, each.batches,
                           each.m, each.n, each.k, each.flops, each.bytes, each.seconds, each.least_seconds});
  }
  held->all = {held->steps.data(),       held->steps.size(),   rest.unknown_count, rest.least_bytes,
               rest.compiled_for_inputs, held->origins.data(), held->needs.data()};
  *owner = new KeelrtOwner{held, {}};
  *result = &held->all;
}

// These happen outside the plan, where the step timer does not see them.
void add_conversions(Session& session, std::span<const KeelrtTensor> inputs,
                     std::vector<runtime::StepRecord>& records) {
  constexpr int kRuns = 3;
  if (session.input_values().is_plain() && session.output_values().is_plain()) return;
  std::map<std::string, std::vector<double>> times;
  for (int run = 0; run < kRuns; ++run) {
    for (const runtime::StepTiming& step : session.profile(inputs)) {
      if (step.kernel == KEELRT_CONVERT_INPUTS || step.kernel == KEELRT_CONVERT_OUTPUTS)
        times[step.kernel].push_back(step.seconds);
    }
  }
  for (auto& [name, seconds] : times) {
    records.insert(
        name == KEELRT_CONVERT_INPUTS ? records.begin() : records.end(),
        {.kind = "host", .kernel = name, .seconds = median(seconds), .least_seconds = std::ranges::min(seconds)});
  }
}

// Writes as much as the caller's release knows of.
template <class Struct>
void fill(Struct& callers, const Struct& ours) {
  const size_t size = callers.struct_size;
  if (size < sizeof(size_t)) fail(ErrorCode::InvalidArgument, "struct_size is {}; set it to the struct's sizeof", size);
  std::memcpy(&callers, &ours, std::min(size, sizeof(Struct)));
  callers.struct_size = size;
}

// From a few elements at even distances, since the weights may lie unread in a large file.
int64_t count_subnormals(const Tensor& floats) {
  const int64_t samples = std::min<int64_t>(floats.size(), 256);
  int64_t found = 0;
  for (int64_t sample = 0; sample < samples; ++sample) {
    uint32_t bits = 0;
    std::memcpy(&bits, floats.bytes().data() + (sample * floats.size() / samples * sizeof(bits)), sizeof(bits));
    found += (bits & 0x7f800000U) == 0 && (bits & 0x007fffffU) != 0 ? 1 : 0;
  }
  return found == 0 ? 0 : found * floats.size() / samples;
}

std::string best_kernels(const Session& session) {
  Options unforced = session.options();
  unforced.device = session.device().info().is_host ? DeviceKind::Cpu : DeviceKind::Cuda;
  unforced.gpu.precision = Precision::Fp32;
  unforced.cpu.kernels = unforced.gpu.kernels = "";
  return choose_backend(unforced).backend->device()->info().kernels;
}

KeelrtEngineTraits traits_of(const KeelrtEngine& session) {
  const onnx::Model& model = session.model();
  onnx::check_files_unchanged(model);
  KeelrtEngineTraits traits{.initializers_listed_as_inputs = std::ssize(model.overridable)};
  best_kernels(session).copy(traits.best_kernels, sizeof(traits.best_kernels) - 1);
  const auto has_records = [](const auto& set) { return !set.second.empty(); };
  traits.tuned_elsewhere = session.may_have_tactics() && session.provenance.info.records == 0 &&
                           std::ranges::any_of(session.provenance.recipe.record_sets, has_records);
  for (const onnx::NamedTensor& initializer : model.graph.initializers) {
    const Tensor& tensor = initializer.tensor;
    if (!is_float(tensor.dtype())) continue;
    traits.weights += tensor.size();
    if (is_half(tensor.dtype())) traits.half_weights += tensor.size();
    if (tensor.dtype() == DType::F32) traits.subnormal_weights += count_subnormals(tensor);
  }
  return traits;
}

}  // namespace
}  // namespace keel::api

using namespace keel;
using namespace keel::api;

KeelrtStatus keelrt_time_steps(KeelrtEngine* engine, const KeelrtTensor* inputs, size_t input_count,
                               int (*go_on)(void* user_data), void* user_data, const KeelrtStepRecords** records,
                               KeelrtOwner** owner) {
  return guarded([&] {
    constexpr int kLeastRounds = 3;
    given(records, "records") = nullptr;
    given(owner, "owner") = nullptr;
    auto& wants_more = given(go_on, "go_on");
    Session& session = given(engine, "engine");
    const std::span<const KeelrtTensor> feed = given(inputs, input_count, "inputs");
    const auto run = [&](const Watchers& watchers) { session.run(feed, {}, nullptr, watchers); };
    std::optional<InputSpecs> own_plan;
    run({.variant_specs = &own_plan});
    const auto start = std::chrono::steady_clock::now();
    run({});
    const std::chrono::duration<double> run_time = std::chrono::steady_clock::now() - start;

    EmptyKernel empty(session);
    const auto idle = [&](Stream& stream) { empty.launch(stream); };
    runtime::StepTimer timer(session.device().info(), run_time.count(), idle);
    const auto add_round = [&] { timer.add_round([&] { run({.probe = &timer}); }); };
    add_round();
    for (int rounds = 1;; ++rounds) {
      add_round();
      if (wants_more(user_data) == 0 && rounds >= kLeastRounds) break;
    }
    std::vector<runtime::StepRecord> steps = timer.records();
    add_conversions(session, feed, steps);
    const auto judge = [&](std::span<StepWork> work) { session.judge_by_needs(feed, work); };
    hand_over(std::move(steps), judge, {.compiled_for_inputs = own_plan ? 1 : 0}, records, owner);
  });
}

KeelrtStatus keelrt_plan_steps(const char* path, const KeelrtEngineOptions* options, const KeelrtTensor* inputs,
                               size_t input_count, const char** precision, const KeelrtStepRecords** records,
                               KeelrtOwner** owner) {
  return guarded(
      [&] {
        given(records, "records") = nullptr;
        given(owner, "owner") = nullptr;
        Options chosen(options);
        auto [source, module] =
            import_alone(read_model_file(&given(path, "path")), chosen, given(inputs, input_count, "inputs"));
        const passes::Precisions precisions(chosen.gpu.precision, chosen.node_precisions, module.origins);
        const std::unique_ptr<Target> target = cuda::make_offline_target(chosen.gpu);
        auto [steps, unknown, bytes] =
            runtime::planned_steps(compiler::outline(std::move(module), precisions, *target).plan);
        if (precision != nullptr) *precision = to_string(chosen.gpu.precision).data();
        // An estimate is bound by the work that its kernels would do, needed or not.
        const auto judge = [](std::span<StepWork> /*work*/) {};
        hand_over(std::move(steps), judge, {.unknown_count = unknown, .least_bytes = bytes}, records, owner);
      },
      path);
}

KeelrtStatus keelrt_measure_limits(KeelrtEngine* engine, KeelrtDeviceLimits* limits) {
  return guarded([&] { fill(given(limits, "limits"), measure_limits(given(engine, "engine"))); });
}

KeelrtStatus keelrt_engine_traits(const KeelrtEngine* engine, KeelrtEngineTraits* traits) {
  return guarded([&] { fill(given(traits, "traits"), traits_of(given(engine, "engine"))); });
}
