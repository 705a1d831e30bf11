#include "onnxruntime_c/kernels.h"

#include "onnxruntime_c/table.h"
#include "onnxruntime_c/types.h"

using namespace keel::compat;

OrtKernelContext::OrtKernelContext(const OrtKernelInfo& its_info, KeelrtCall* its_call,
                                   std::span<const KeelrtTensor> given)
    : info(its_info), call(its_call), outputs(its_info.node->output_count) {
  inputs.reserve(given.size());
  for (const KeelrtTensor& input : given) inputs.push_back(value_of(input, nullptr, {}));
}

OrtValue* OrtKernelContext::output(size_t index, std::span<const int64_t> shape) {
  if (index >= outputs.size()) return nullptr;
  OrtValue& kept = outputs[index];
  if (kept.has_value()) {
    if (!std::ranges::equal(kept.shape(), shape)) refuse(ORT_FAIL, "output {} already has another shape", index);
    return &kept;
  }
  OrtValue value = describe_tensor(info.node->outputs[index].dtype, shape, {});
  if (value.is_numeric()) {
    check(keelrt_call_allocate_output(call, index, shape.data(), shape.size(), &value.tensor.data));
    value.tensor.bytes = value.bytes();
  } else {
    value.strings = std::make_shared<std::vector<std::string>>(value.element_count());
  }
  kept = std::move(value);
  return &kept;
}

void OrtKernelContext::deliver_strings() const {
  for (size_t index = 0; index < outputs.size(); ++index) {
    if (!outputs[index].strings) continue;
    Views views;
    const KeelrtTensor strings = views.of(outputs[index], nullptr);
    check(keelrt_call_set_output(call, index, &strings));
  }
}

namespace keel::compat {
namespace {

using Info = const OrtKernelInfo&;
using Context = const OrtKernelContext&;

const KeelrtAttribute& attribute_of(Info info, const std::string& name) {
  for (const KeelrtAttribute& attribute : std::span(info.node->attributes, info.node->attribute_count)) {
    if (attribute.value.name == name) return attribute;
  }
  refuse(ORT_FAIL, "the node has no attribute \"{}\"", name);
}

// `rank` is 1 for a list.
template <class T>
std::span<const T> attribute_as(Info info, const std::string& name, int32_t dtype, int32_t rank) {
  const auto& [value, is_tensor] = attribute_of(info, name);
  if (is_tensor != 0 || value.dtype != dtype || value.rank != rank)
    refuse(ORT_FAIL, "the attribute \"{}\" has another type", name);
  return {static_cast<const T*>(value.data), value.bytes / sizeof(T)};
}

// A null character must follow the text.
void copy_text(std::string_view text, char* buffer, size_t& size) {
  copy_out<char>({text.data(), text.size() + 1}, buffer, size);
}

template <class Operand>
const Operand& operand_at(const Operand* operands, size_t count, size_t index) {
  if (index >= count) refuse(ORT_INVALID_ARGUMENT, "the index is {}, but the node has only {}", index, count);
  return operands[index];
}

const KeelrtNodeInput& input_at(Info info, size_t index) {
  return operand_at(info.node->inputs, info.node->input_count, index);
}

const KeelrtNodeOutput& output_at(Info info, size_t index) {
  return operand_at(info.node->outputs, info.node->output_count, index);
}

// One kernel serves every shape.
OrtTypeInfo* new_type(int32_t dtype) {
  return new OrtTypeInfo{.kind = kind_of(dtype), .tensor = {.dtype = dtype, .has_shape = false}};
}

void require_host(const OrtMemoryInfo& memory) {
  if (memory.is_on_gpu()) refuse(ORT_INVALID_ARGUMENT, "custom operators run on the host, and get no GPU memory");
}

void add_attributes(Table& table) {
  using Name = const std::string&;
  table.offer<Slot::KernelInfoGetAttribute_float>(
      [](Info info, Name name, float& out) { out = attribute_as<float>(info, name, KEELRT_FLOAT32, 0)[0]; });
  table.offer<Slot::KernelInfoGetAttribute_int64>(
      [](Info info, Name name, int64_t& out) { out = attribute_as<int64_t>(info, name, KEELRT_INT64, 0)[0]; });
  table.offer<Slot::KernelInfoGetAttribute_string>([](Info info, Name name, char* out, size_t& size) {
    const KeelrtString& text = attribute_as<KeelrtString>(info, name, KEELRT_STRING, 0)[0];
    copy_text({text.data, text.size}, out, size);
  });
  table.offer<Slot::KernelInfoGetAttributeArray_float>([](Info info, Name name, float* out, size_t& size) {
    copy_out(attribute_as<float>(info, name, KEELRT_FLOAT32, 1), out, size);
  });
  table.offer<Slot::KernelInfoGetAttributeArray_int64>([](Info info, Name name, int64_t* out, size_t& size) {
    copy_out(attribute_as<int64_t>(info, name, KEELRT_INT64, 1), out, size);
  });
  table.offer<Slot::KernelInfoGetAttribute_tensor>(
      [](Info info, Name name, OrtAllocator* /*allocator*/, OrtValue*& out) {
        const KeelrtAttribute& attribute = attribute_of(info, name);
        if (attribute.is_tensor == 0) refuse(ORT_FAIL, "the attribute \"{}\" is not a tensor", name);
        const OrtValue view = value_of(attribute.value, nullptr, {});
        OrtValue copy = view.is_numeric() ? allocate_like(view, {}) : view;
        if (view.is_numeric()) copy_elements(view, copy);
        out = new OrtValue(std::move(copy));
      });
}

void add_node_facts(Table& table) {
  table.offer<Slot::CopyKernelInfo>([](Info info, OrtKernelInfo*& out) { out = new OrtKernelInfo(info); });
  table.offer_release<Slot::ReleaseKernelInfo, OrtKernelInfo>();
  table.offer<Slot::KernelInfo_GetInputCount>([](Info info, size_t& out) { out = info.node->input_count; });
  table.offer<Slot::KernelInfo_GetOutputCount>([](Info info, size_t& out) { out = info.node->output_count; });
  table.offer<Slot::KernelInfo_GetInputName>(
      [](Info info, size_t index, char* out, size_t& size) { copy_text(input_at(info, index).name, out, size); });
  table.offer<Slot::KernelInfo_GetOutputName>(
      [](Info info, size_t index, char* out, size_t& size) { copy_text(output_at(info, index).name, out, size); });
  table.offer<Slot::KernelInfo_GetInputTypeInfo>(
      [](Info info, size_t index, OrtTypeInfo*& out) { out = new_type(input_at(info, index).dtype); });
  table.offer<Slot::KernelInfo_GetOutputTypeInfo>(
      [](Info info, size_t index, OrtTypeInfo*& out) { out = new_type(output_at(info, index).dtype); });
  table.offer<Slot::KernelInfo_GetNodeName>(
      [](Info info, char* out, size_t& size) { copy_text(info.node->name, out, size); });
  table.offer<Slot::KernelInfo_GetOperatorDomain>(
      [](Info info, char* out, size_t& size) { copy_text(info.overloads->domain, out, size); });
  table.offer<Slot::KernelInfo_GetOperatorType>(
      [](Info info, char* out, size_t& size) { copy_text(info.overloads->op_type, out, size); });
  table.offer<Slot::KernelInfo_GetOperatorSinceVersion>([](Info info, int& out) { out = info.since_version; });
  table.offer<Slot::KernelInfo_GetConfigEntries>(
      [](Info info, OrtKeyValuePairs*& out) { out = new OrtKeyValuePairs{info.overloads->all->config}; });
  // An initializer reaches the kernel in each call, as any other input does.
  table.offer<Slot::KernelInfoGetConstantInput_tensor>(
      [](Info /*info*/, size_t /*index*/, int& is_constant, const OrtValue** out) {
        is_constant = 0;
        if (out != nullptr) *out = nullptr;
      });
  table.offer<Slot::KernelInfoGetAllocator>(
      [](Info /*info*/, OrtMemType /*type*/, OrtAllocator*& out) { out = &host_allocator(); });
}

void add_loggers(Table& table) {
  table.offer<Slot::KernelInfo_GetLogger>([](Info info, const OrtLogger*& out) { out = &info.overloads->all->logger; });
  table.offer<Slot::KernelContext_GetLogger>(
      [](Context context, const OrtLogger*& out) { out = &context.info.overloads->all->logger; });
  table.offer<Slot::Logger_LogMessage>([](const OrtLogger& logger, OrtLoggingLevel severity, const std::string& message,
                                          const Path::value_type* /*file*/, int /*line*/,
                                          const char* /*function*/) { logger.log(severity, message); });
  table.offer<Slot::Logger_GetLoggingSeverityLevel>(
      [](const OrtLogger& logger, OrtLoggingLevel& out) { out = static_cast<OrtLoggingLevel>(logger.least_severity); });
}

void add_calls(Table& table) {
  table.offer<Slot::KernelContext_GetInputCount>([](Context context, size_t& out) { out = context.inputs.size(); });
  table.offer<Slot::KernelContext_GetOutputCount>([](Context context, size_t& out) { out = context.outputs.size(); });
  table.offer<Slot::KernelContext_GetInput>([](Context context, size_t index, const OrtValue*& out) {
    out = index < context.inputs.size() && context.inputs[index].has_value() ? &context.inputs[index] : nullptr;
  });
  table.offer<Slot::KernelContext_GetOutput>([](OrtKernelContext& context, size_t index, const int64_t* shape,
                                                size_t rank,
                                                OrtValue*& out) { out = context.output(index, items(shape, rank)); });
  table.offer<Slot::KernelContext_GetGPUComputeStream>([](Context /*context*/, void*& out) { out = nullptr; });
  table.offer<Slot::KernelContext_GetAllocator>(
      [](Context /*context*/, const OrtMemoryInfo& memory, OrtAllocator*& out) {
        require_host(memory);
        out = &host_allocator();
      });
  table.offer<Slot::KernelContext_GetScratchBuffer>(
      [](Context context, const OrtMemoryInfo& memory, size_t bytes, void*& out) {
        require_host(memory);
        out = bytes != 0 ? context.scratch.emplace_back(allocate(memory, bytes)).get() : nullptr;
      });
  table.offer<Slot::KernelContext_ParallelFor>(
      [](Context context, void (*work)(void*, size_t), size_t tasks, size_t /*batches*/, void* user_data) {
        check(keelrt_call_parallel_for(context.call, tasks, work, user_data));
      });
}

}  // namespace

void add_kernels(Table& table) {
  add_attributes(table);
  add_node_facts(table);
  add_loggers(table);
  add_calls(table);
}

}  // namespace keel::compat
