// Inputs and outputs that are set once for many runs.
#include <algorithm>
#include <array>

#include "keelrt/model.h"
#include "onnxruntime_c/session.h"
#include "onnxruntime_c/table.h"

// Both lists are in the order in which their names were first bound.
struct OrtIoBinding {
  struct Bound {
    std::string name;
    OrtValue value;
    bool is_ours = false;          // an input's copy on the GPU, or an output that each run allocates
    OrtMemoryInfo memory;          // of such an output
    const void* source = nullptr;  // of such a copy; the caller may have freed it
  };

  OrtSession* session;
  std::vector<Bound> inputs;
  mutable std::vector<Bound> outputs;  // RunWithBinding takes a constant binding
};

namespace keel::compat {
namespace {

using Bound = OrtIoBinding::Bound;

bool declares(const OrtSession& session, decltype(&keelrt_engine_input) info_at, const std::string& name) {
  for (size_t index = 0; const KeelrtTensorInfo* info = info_at(session.engine.get(), index); ++index) {
    if (info->name == name) return true;
  }
  return false;
}

void put(std::vector<Bound>& list, Bound bound) {
  const auto old = std::ranges::find(list, bound.name, &Bound::name);
  (old != list.end() ? *old : list.emplace_back()) = std::move(bound);
}

// As in ONNX Runtime, a GPU session copies a host tensor now, so that the caller may then free or reuse it.
void bind_input(OrtIoBinding& binding, const std::string& name, const OrtValue& value) {
  const OrtSession& session = *binding.session;
  if (!declares(session, keelrt_engine_input, name) &&
      !declares(session, keelrt_engine_overridable_initializer, name)) {
    refuse(ORT_FAIL, "the model has no input named \"{}\"", name);
  }
  session.require_reach(value.memory, "input", name);
  if (!session.memory.is_on_gpu() || value.memory.is_on_gpu() || !value.is_numeric()) {
    put(binding.inputs, {name, value});
    return;
  }
  // An address that stays the same lets the engine replay its CUDA graph.
  const auto old = std::ranges::find(binding.inputs, name, &Bound::name);
  const bool is_reusable = old != binding.inputs.end() && old->is_ours &&
                           old->value.tensor.dtype == value.tensor.dtype &&
                           std::ranges::equal(old->value.shape(), value.shape());
  const OrtValue copy = is_reusable ? old->value : allocate_like(value, session.memory);
  session.follow_stream();
  copy_elements(value, copy);
  put(binding.inputs, {name, copy, true, {}, value.tensor.data});
}

OrtValue first_bytes(const OrtValue& value, size_t count) {
  OrtValue part = describe_tensor(KEELRT_UINT8, std::array{static_cast<int64_t>(count)}, value.memory);
  part.tensor.data = value.tensor.data;
  part.tensor.bytes = count;
  return part;
}

// An output that starts where a host input did has updated it, so the input's copy on the GPU follows.
void update_copies(const OrtIoBinding& binding) {
  for (const Bound& output : binding.outputs) {
    if (output.is_ours || output.value.memory.is_on_gpu() || output.value.tensor.data == nullptr) continue;
    for (const Bound& input : binding.inputs) {
      if (input.source != output.value.tensor.data) continue;
      const size_t count = std::min(input.value.bytes(), output.value.bytes());
      copy_elements(first_bytes(output.value, count), first_bytes(input.value, count));
    }
  }
}

void run_bound(OrtSession& session, const OrtRunOptions* options, const OrtIoBinding& binding) {
  std::vector<Input> inputs;
  for (const Bound& input : binding.inputs) inputs.push_back({input.name.c_str(), &input.value});
  std::vector<Output> outputs;
  for (const Bound& output : binding.outputs) {
    outputs.push_back({output.name.c_str(), output.is_ours ? OrtValue() : output.value, output.memory});
  }
  run(session, options, inputs, outputs);
  for (size_t i = 0; i < outputs.size(); ++i) binding.outputs[i].value = std::move(outputs[i].value);
  if (session.memory.is_on_gpu()) update_copies(binding);
}

// The names follow one another in one buffer, without null characters.
void list_output_names(const OrtIoBinding& binding, OrtAllocator& allocator, char*& buffer, size_t*& lengths) {
  auto sizes = hand_out_array<size_t>(allocator, binding.outputs.size());
  std::string names;
  for (size_t i = 0; i < binding.outputs.size(); ++i) {
    names += binding.outputs[i].name;
    sizes[i] = binding.outputs[i].name.size();
  }
  buffer = binding.outputs.empty() ? nullptr : hand_out_text(allocator, names);
  lengths = sizes.release();
}

}  // namespace

void add_io_binding(Table& table) {
  using Binding = OrtIoBinding;
  table.offer<Slot::CreateIoBinding>([](OrtSession& session, Binding*& out) { out = new Binding{&session}; });
  table.offer_release<Slot::ReleaseIoBinding, Binding>();
  table.offer<Slot::BindInput>(
      [](Binding& binding, const std::string& name, const OrtValue& value) { bind_input(binding, name, value); });
  table.offer<Slot::BindOutput>(
      [](Binding& binding, const std::string& name, const OrtValue& value) { put(binding.outputs, {name, value}); });
  table.offer<Slot::BindOutputToDevice>([](Binding& binding, const std::string& name, const OrtMemoryInfo& memory) {
    put(binding.outputs, {name, {}, true, memory});
  });
  table.offer_plain<Slot::ClearBoundInputs>([](Binding* binding) {
    if (binding != nullptr) binding->inputs.clear();
  });
  table.offer_plain<Slot::ClearBoundOutputs>([](Binding* binding) {
    if (binding != nullptr) binding->outputs.clear();
  });
  table.offer<Slot::SynchronizeBoundInputs, Slot::SynchronizeBoundOutputs>([](Binding& binding) {
    if (binding.session->memory.is_on_gpu()) check(keelrt_device_wait(open_device(binding.session->memory)));
  });
  table.offer<Slot::RunWithBinding>([](OrtSession& session, const OrtRunOptions* options, const Binding& binding) {
    run_bound(session, options, binding);
  });
  table.offer<Slot::GetBoundOutputNames>(
      [](const Binding& binding, OrtAllocator& allocator, char*& buffer, size_t*& lengths, size_t& count) {
        list_output_names(binding, allocator, buffer, lengths);
        count = binding.outputs.size();
      });
  table.offer<Slot::GetBoundOutputValues>(
      [](const Binding& binding, OrtAllocator& allocator, OrtValue**& out, size_t& count) {
        auto values = hand_out_array<OrtValue*>(allocator, binding.outputs.size());
        count = 0;
        for (const Bound& output : binding.outputs) values[count++] = new OrtValue(output.value);
        out = values.release();
      });
}

}  // namespace keel::compat
