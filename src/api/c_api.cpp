// The functions of keelrt.h. No exception passes them.
#include <algorithm>
#include <limits>

#include "api/boundary.h"
#include "api/building.h"
#include "api/step_nodes.h"
#include "backends/cpu/backend.h"
#include "backends/cuda/backend.h"
#include "base/cancel.h"
#include "compiler/compile.h"
#include "keelrt/keelrt.h"
#include "os/memory.h"
#include "session/onnx/import_alone.h"
#include "session/operator_needs.h"

namespace keel::api {
namespace {

std::string dump(ModelFile file, Options options, const char* stage, std::span<const KeelrtTensor> inputs) {
  auto [source, module] = [&] {
    try {
      return import_alone(std::move(file), options, inputs);
    } catch (const NeedsInputValues& need) {
      fail(ErrorCode::Unsupported,
           "there is no one graph to print, because {}. The model is compiled when it runs, and `keelrt explain` lists "
           "its steps",
           need.what());
    }
  }();
  const auto dump_for = [&](Precision precision, Target& target) {
    const passes::Precisions precisions(precision, options.node_precisions, module.origins);
    return compiler::dump(std::move(module), precisions, target, stage);
  };
  if (options.device == DeviceKind::Cuda)
    return dump_for(options.gpu.precision, *cuda::make_offline_target(options.gpu));
  const ChosenBackend chosen = choose_backend(options);
  return dump_for(chosen.precision, *chosen.backend->make_target());
}

}  // namespace
}  // namespace keel::api

using namespace keel;
using namespace keel::api;

const char* keelrt_version() { return KEELRT_VERSION; }

const char* keelrt_build_info() {
  static const std::string info = [] {
    const std::vector<std::string> tiers = cuda::built_tiers();
    return formatted("CPU kernels: {}\nGPU kernels: {}\n", joined(cpu::built_instruction_sets(), ", "),
                     tiers.empty() ? "none" : joined(tiers, ", "));
  }();
  return info.c_str();
}

void keelrt_set_host_memory_limit(size_t bytes) {
  os::set_memory_limit(static_cast<int64_t>(std::min<size_t>(bytes, std::numeric_limits<int64_t>::max())));
}

const char* keelrt_dtype_name(int32_t dtype) {
  const std::optional<DType> known = dtype_from_number(dtype);
  return known ? to_string(*known).data() : nullptr;
}

size_t keelrt_dtype_size(int32_t dtype) {
  const std::optional<DType> known = dtype_from_number(dtype);
  return known ? size_of(*known) : 0;
}

void keelrt_release(KeelrtOwner* owner) { delete owner; }

KeelrtStatus keelrt_engine_from_file(const char* path, const KeelrtEngineOptions* options, KeelrtEngine** engine) {
  return guarded(
      [&] {
        given(engine, "engine") = nullptr;
        const Options chosen(options);
        *engine = load_engine(read_model_file(&given(path, "path"), chosen.overrides), chosen).release();
      },
      path);
}

KeelrtStatus keelrt_engine_from_memory(const void* model, size_t bytes, const KeelrtEngineOptions* options,
                                       KeelrtEngine** engine) {
  return guarded([&] {
    given(engine, "engine") = nullptr;
    const Options chosen(options);
    *engine = load_engine(read_model_file(copy_of(model, bytes, "model"), {}, chosen.overrides), chosen).release();
  });
}

void keelrt_engine_destroy(KeelrtEngine* engine) { delete engine; }

KeelrtStatus keelrt_engine_release_memory(KeelrtEngine* engine) {
  return guarded([&] { given(engine, "engine").release_memory(); });
}

const KeelrtEngineInfo* keelrt_engine_info(const KeelrtEngine* engine) {
  return engine != nullptr ? &engine->info() : nullptr;
}

const KeelrtTensorInfo* keelrt_engine_input(const KeelrtEngine* engine, size_t index) {
  return engine != nullptr ? engine->inputs().at(index) : nullptr;
}

const KeelrtTensorInfo* keelrt_engine_output(const KeelrtEngine* engine, size_t index) {
  return engine != nullptr ? engine->outputs().at(index) : nullptr;
}

KeelrtStatus keelrt_run(KeelrtEngine* engine, const KeelrtTensor* inputs, size_t input_count, KeelrtTensor* outputs,
                        size_t output_count) {
  return keelrt_run_with(engine, inputs, input_count, outputs, output_count, nullptr);
}

KeelrtStatus keelrt_run_with(KeelrtEngine* engine, const KeelrtTensor* inputs, size_t input_count,
                             KeelrtTensor* outputs, size_t output_count, const KeelrtRunOptions* options) {
  return guarded([&] {
    const KeelrtRunOptions chosen = in_this_version(options);
    const CancelScope cancellable(chosen.should_cancel, chosen.user_data);
    runtime::RunTimes times;
    given(engine, "engine")
        .run(given(inputs, input_count, "inputs"), given(outputs, output_count, "outputs"), nullptr,
             {.times = chosen.times != nullptr ? &times : nullptr});
    if (chosen.times != nullptr) *chosen.times = {times.submit_seconds, times.device_seconds};
  });
}

KeelrtStatus keelrt_profile(KeelrtEngine* engine, const KeelrtTensor* inputs, size_t input_count,
                            void (*on_step)(void* user_data, const KeelrtStep* step), void* user_data) {
  return guarded([&] {
    auto& report = given(on_step, "on_step");
    const std::span<const KeelrtTensor> feed = given(inputs, input_count, "inputs");
    const std::vector<runtime::StepTiming> timings = given(engine, "engine").profile(feed);
    std::vector<StepWork> needed;
    for (const runtime::StepTiming& timing : timings) needed.push_back({timing.origins, timing.flops, timing.bytes});
    engine->judge_by_needs(feed, needed);
    for (size_t index = 0; const runtime::StepTiming& timing : timings) {
      const StepNodes nodes(timing.origins);
      const KeelrtStep step{timing.kernel.c_str(), timing.on_host ? "cpu" : engine->info().device,
                            nodes.text(),          needed[index++].flops,
                            timing.bytes,          timing.seconds,
                            nodes.origins()};
      report(user_data, &step);
    }
  });
}

KeelrtStatus keelrt_measure_ceilings(KeelrtEngine* engine, double* flops_per_second, double* bytes_per_second) {
  return guarded([&] {
    const Session& session = given(engine, "engine");
    const Ceilings ceilings = session.device().measure_ceilings(session.precision());
    given(flops_per_second, "flops_per_second") = ceilings.flops_per_second;
    given(bytes_per_second, "bytes_per_second") = ceilings.bytes_per_second;
  });
}

KeelrtStatus keelrt_tensor_allocate(KeelrtEngine* engine, KeelrtTensor* tensor) {
  return guarded([&] {
    Session& session = given(engine, "engine");
    try {
      return allocate(given(tensor, "tensor"), session.device());
    } catch (const Error& error) {
      if (error.code() != ErrorCode::OutOfMemory) throw;
    }
    // The working memory that earlier runs left counts against the same limit.
    session.release_memory();
    allocate(*tensor, session.device());
  });
}

KeelrtStatus keelrt_tensor_allocate_pinned(KeelrtEngine* engine, KeelrtTensor* tensor) {
  return guarded([&] {
    given(tensor, "tensor").location = KEELRT_HOST;
    allocate(*tensor, given(engine, "engine").device(), true);
  });
}

KeelrtStatus keelrt_tensor_copy(KeelrtEngine* engine, const KeelrtTensor* from, KeelrtTensor* to) {
  return guarded([&] { given(engine, "engine").copy(given(to, "to"), given(from, "from")); });
}

KeelrtStatus keelrt_tensor_from_onnx(const void* proto, size_t bytes, KeelrtTensor* tensor) {
  return guarded([&] {
    const SharedBytes source = copy_of(proto, bytes, "proto");
    const onnx::NamedTensor decoded = onnx::read_tensor(source);
    const auto values = std::make_shared<const Tensor>(decoded.tensor.in_memory());
    describe(given(tensor, "tensor"), values->dtype(), values->shape());
    tensor->owner = new KeelrtOwner{values, std::string(decoded.name)};
    tensor->name = tensor->owner->text.c_str();
    tensor->location = KEELRT_HOST;
    tensor->data = values->data();
    tensor->bytes = values->bytes().size();
  });
}

const char* keelrt_stage_name(size_t index) {
  return index < compiler::stage_names().size() ? compiler::stage_names()[index] : nullptr;
}

KeelrtStatus keelrt_dump(const char* path, const KeelrtEngineOptions* options, const char* stage,
                         const KeelrtTensor* inputs, size_t input_count, const char** text, KeelrtOwner** owner) {
  return guarded(
      [&] {
        given(text, "text") = nullptr;
        given(owner, "owner") = nullptr;
        const Options chosen(options);
        *owner = new KeelrtOwner{nullptr, dump(read_model_file(&given(path, "path"), chosen.overrides), chosen,
                                               &given(stage, "stage"), given(inputs, input_count, "inputs"))};
        *text = (*owner)->text.c_str();
      },
      path);
}
