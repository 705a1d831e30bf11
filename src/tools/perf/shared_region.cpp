#include "tools/perf/shared_region.h"

#include <absl/strings/escaping.h>

#include <nlohmann/json.hpp>
#include <random>

#include "base/checked.h"
#include "keelrt/sharing.h"
#include "os/shared_name.h"

namespace keelrt::perf {
namespace {

// As cudaMalloc aligns, so that a server's kernels can use each tensor in place.
constexpr int64_t kAlignment = 256;

size_t aligned(size_t bytes) { return keel::checked_add(static_cast<int64_t>(bytes), kAlignment - 1) & -kAlignment; }

size_t bytes_for(const TensorSpec& output, const RequestArguments& arguments) {
  if (output.type->is_bytes() || std::ranges::any_of(output.shape, [](int64_t size) { return size < 0; }))
    return arguments.output_bytes;
  return keel::checked_mul(keel::checked_product(output.shape), arguments.batch * output.type->size());
}

}  // namespace

SharedRegion::SharedRegion(Client& client, const ServedModel& model, const RequestArguments& arguments,
                           Workload& workload)
    : client_(client), name_(formatted("keelrt_perf_{:08x}", std::random_device()())) {
  std::string inputs;
  for (server::InferRequest& request : workload.requests) {
    for (server::Input& input : request.inputs) {
      input.shared = {name_, inputs.size(), input.contents().size()};
      inputs += input.contents();
      inputs.resize(aligned(inputs.size()));
      input.decoded.reset();
    }
  }
  size_t bytes = inputs.size();
  for (const TensorSpec& output : model.outputs) {
    const server::SharedPart part{name_, bytes, bytes_for(output, arguments)};
    bytes = aligned(keel::checked_add(bytes, *part.bytes));
    for (server::InferRequest& request : workload.requests)
      request.outputs.push_back({.name = output.name, .shared = part});
  }
  concerning(formatted("--shared-memory {}", arguments.shared_memory), [&] {
    arguments.shared_memory == "cuda" ? register_cuda(inputs, bytes) : register_system(inputs, bytes);
  });
}

SharedRegion::~SharedRegion() {
  try {
    client_.call(cuda_ ? Call::UnregisterCudaMemory : Call::UnregisterSystemMemory, {{"name", name_}});
  } catch (const std::exception& error) {
    tools::advise(formatted("The shared memory {} is still registered: {}", name_, error.what()),
                  "unregister it on the server");
  }
}

// The server maps it when it is registered. The name can then go, so that not even a kill leaves it behind.
void SharedRegion::register_system(std::string_view inputs, size_t bytes) {
  const keel::os::SharedName object(bytes);
  std::ranges::copy(inputs, system_.emplace(object.key(), 0, bytes).data());
  client_.call(Call::RegisterSystemMemory,
               {{"name", name_}, {"key", object.key()}, {"offset", 0}, {"byte_size", bytes}});
}

void SharedRegion::register_cuda(std::string_view inputs, size_t bytes) {
  KeelrtDevice* device = nullptr;
  detail::check(keelrt_device_open("cuda:0", &device));
  KeelrtTensor memory{
      .dtype = KEELRT_UINT8, .location = KEELRT_DEVICE, .rank = 1, .shape = {static_cast<int64_t>(bytes)}};
  detail::check(keelrt_device_allocate(device, &memory));
  cuda_.emplace(memory);
  const TensorView from(nullptr, DType::UInt8, {std::ssize(inputs)}, inputs.data(), inputs.size());
  memory.shape[0] = std::ssize(inputs);
  detail::check(keelrt_device_copy(device, &from.raw(), &memory));
  KeelrtMemoryHandle handle{};
  detail::check(keelrt_device_export_memory(device, memory.data, &handle));
  const std::string encoded = absl::Base64Escape({handle.bytes, sizeof(handle.bytes)});
  client_.call(Call::RegisterCudaMemory,
               {{"name", name_}, {"raw_handle", encoded}, {"device_id", 0}, {"byte_size", bytes}});
}

}  // namespace keelrt::perf
