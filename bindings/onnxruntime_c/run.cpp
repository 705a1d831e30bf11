// Running a session, on the caller's thread or on another.
#include <algorithm>
#include <thread>

#include "base/memory_options.h"
#include "onnxruntime_c/session.h"
#include "onnxruntime_c/table.h"

namespace keel::compat {
namespace {

using Names = const char* const*;
using Values = const OrtValue* const*;

KeelrtTensor target_of(const Output& output) {
  if (!output.value.is_numeric()) {
    return {.name = output.name, .location = output.memory.is_on_gpu() ? KEELRT_DEVICE : KEELRT_HOST};
  }
  KeelrtTensor target = output.value.tensor;
  target.name = output.name;
  target.location |= KEELRT_EXACT;
  // An empty tensor may have no address, which would ask KeelRT to allocate.
  static constexpr std::max_align_t kNothing{};
  if (target.data == nullptr) target.data = const_cast<std::max_align_t*>(&kNothing);
  return target;
}

// A run that fails for a value's type or shape has described the result.
void require_fit(const Output& output, const KeelrtTensor& result) {
  const std::span shape(result.shape, result.rank);
  if (result.dtype == output.value.tensor.dtype && std::ranges::equal(shape, output.value.shape())) return;
  refuse(ORT_INVALID_ARGUMENT, "the output \"{}\" is {} [{}], but the value given for it is {} [{}]", output.name,
         keelrt_dtype_name(result.dtype), joined(shape, ", "), keelrt_dtype_name(output.value.tensor.dtype),
         joined(output.value.shape(), ", "));
}

int should_stop(void* options) { return static_cast<const OrtRunOptions*>(options)->terminate; }

bool asks_to_shrink(const OrtRunOptions* options, const OrtSession& session) {
  if (options == nullptr || options->config.empty()) return false;
  const auto entry = options->config.find(kArenaShrinkageKey);
  return entry != options->config.end() && shrinks_arena(entry->second, session.memory.is_on_gpu());
}

void run_arrays(OrtSession& session, const OrtRunOptions* options, Names input_names, Values input_values,
                size_t input_count, Names output_names, size_t output_count, OrtValue** output_values) {
  std::vector<Input> inputs(input_count);
  for (size_t i = 0; i < input_count; ++i) {
    inputs[i] = {not_null(items(input_names, input_count)[i], "an input's name"),
                 not_null(items(input_values, input_count)[i], "an input's value")};
  }
  const std::span results = items(output_values, output_count);
  std::vector<Output> outputs(output_count);
  for (size_t i = 0; i < output_count; ++i) {
    outputs[i].name = not_null(items(output_names, output_count)[i], "an output's name");
    if (results[i] != nullptr) outputs[i].value = *results[i];
  }
  run(session, options, inputs, outputs);
  for (size_t i = 0; i < output_count; ++i) {
    if (results[i] == nullptr) results[i] = new OrtValue();
    *results[i] = std::move(outputs[i].value);
  }
}

}  // namespace

void run(OrtSession& session, const OrtRunOptions* options, std::span<const Input> inputs, std::span<Output> outputs) {
  if (outputs.empty()) refuse(ORT_INVALID_ARGUMENT, "at least one output must be asked for");
  Views views;
  std::vector<KeelrtTensor> tensors;
  tensors.reserve(inputs.size() + outputs.size());
  for (const Input& input : inputs) {
    session.require_reach(input.value->memory, "input", input.name);
    tensors.push_back(views.of(*input.value, input.name));
  }
  for (const Output& output : outputs) {
    session.require_reach(output.value.is_numeric() ? output.value.memory : output.memory, "output", output.name);
    tensors.push_back(target_of(output));
  }
  const std::span given = std::span(tensors).first(inputs.size());
  const std::span results = std::span(tensors).last(outputs.size());
  std::vector<std::shared_ptr<void>> owners;
  owners.reserve(outputs.size());

  const KeelrtRunOptions raw{.struct_size = sizeof(KeelrtRunOptions),
                             .should_cancel = options != nullptr ? should_stop : nullptr,
                             .user_data = const_cast<OrtRunOptions*>(options)};
  const auto start = session.profile ? Profile::Clock::now() : Profile::Clock::time_point();
  session.follow_stream();
  const KeelrtStatus status =
      options != nullptr && options->terminate
          ? KEELRT_CANCELLED
          : keelrt_run_with(session.engine.get(), given.data(), given.size(), results.data(), results.size(), &raw);
  if (asks_to_shrink(options, session)) keelrt_engine_release_memory(session.engine.get());
  if (status == KEELRT_CANCELLED) refuse(ORT_FAIL, "the run was stopped, because its terminate flag is set");
  for (size_t i = 0; status == KEELRT_INVALID_ARGUMENT && i < outputs.size(); ++i) {
    if (outputs[i].value.is_numeric()) require_fit(outputs[i], results[i]);
  }
  check(status);

  for (const KeelrtTensor& result : results) {
    owners.push_back(result.owner != nullptr ? std::shared_ptr<KeelrtOwner>(result.owner, keelrt_release) : nullptr);
  }
  for (size_t i = 0; i < outputs.size(); ++i) {
    if (!outputs[i].value.is_numeric()) outputs[i].value = value_of(results[i], owners[i], outputs[i].memory);
  }
  if (session.profile) session.profile->record(session.engine.get(), given, start);
}

void add_run(Table& table) {
  table.offer<Slot::Run>([](OrtSession& session, const OrtRunOptions* options, Names input_names, Values inputs,
                            size_t input_count, Names output_names, size_t output_count, OrtValue** outputs) {
    run_arrays(session, options, input_names, inputs, input_count, output_names, output_count, outputs);
  });
  // The caller keeps every argument valid until the callback, which owns the status.
  table.offer<Slot::RunAsync>([](OrtSession& session, const OrtRunOptions* options, Names input_names, Values inputs,
                                 size_t input_count, Names output_names, size_t output_count, OrtValue** outputs,
                                 RunAsyncCallbackFn on_done, void* user_data) {
    not_null(on_done, "the callback");
    std::thread([=, &session] {
      OrtStatus* status = nullptr;
      try {
        run_arrays(session, options, input_names, inputs, input_count, output_names, output_count, outputs);
      } catch (const std::exception&) {
        status = current_status(Slot::RunAsync);
      }
      on_done(user_data, outputs, status == nullptr ? output_count : 0, status);
    }).detach();
  });
}

}  // namespace keel::compat
