#include "tools/diagnose/probe/cuda_order.h"

#include <algorithm>
#include <array>

#include "base/format.h"
#include "os/platform.h"
#include "tools/diagnose/probe/nvml.h"
#include "tools/diagnose/probe/recorded.h"

namespace keelrt::diagnose {
namespace {

using Uuid = std::array<uint8_t, 16>;

// As NVML writes it.
std::string uuid_text(const Uuid& uuid) {
  std::string text = "GPU";
  for (size_t index = 0; index < uuid.size(); ++index) {
    const bool opens_group = index == 0 || (index >= 4 && index <= 10 && index % 2 == 0);
    text += keel::formatted("{}{:02x}", opens_group ? "-" : "", uuid[index]);
  }
  return text;
}

template <class... Arguments>
bool call_cuda(const keel::os::Library& cuda, const char* name, Arguments... arguments) {
  const auto function = reinterpret_cast<int (*)(Arguments...)>(cuda.find(name));
  return function != nullptr && function(arguments...) == 0;
}

// A MIG instance has a UUID of its own, but its card's address.
int index_of_ordinal(const keel::os::Library& cuda, const std::vector<GpuFacts>& gpus, int ordinal) {
  int device = 0;
  if (!call_cuda(cuda, "cuDeviceGet", &device, ordinal)) return -1;
  if (Uuid uuid{}; call_cuda(cuda, "cuDeviceGetUuid", &uuid, device)) {
    if (const auto gpu = std::ranges::find(gpus, uuid_text(uuid), &GpuFacts::uuid); gpu != gpus.end())
      return gpu->index;
  }
  std::array<char, 32> address{};
  if (!call_cuda(cuda, "cuDeviceGetPCIBusId", address.data(), int{address.size() - 1}, device)) return -1;
  return index_at_address(address.data()).value_or(-1);
}

}  // namespace

keel::os::Library open_cuda_library() {
  keel::os::Library library(keel::os::kCudaLibrary);
  if (library.is_open()) return library;
  keel::os::Library from_windows("/usr/lib/wsl/lib/libcuda.so.1");
  return from_windows.is_open() ? from_windows : library;
}

void find_cuda_order(Machine& machine) {
  if (machine.gpus.empty() || recorded<Machine>("machine")) return;
  const keel::os::Library cuda = open_cuda_library();
  int count = 0;
  if (call_cuda(cuda, "cuInit", 0U) && !call_cuda(cuda, "cuDeviceGetCount", &count)) return;
  machine.cuda_order.emplace();
  for (int ordinal = 0; ordinal < count; ++ordinal) {
    const int index = index_of_ordinal(cuda, machine.gpus, ordinal);
    machine.cuda_order->push_back(index < 0 && machine.gpus.size() == 1 ? machine.gpus.front().index : index);
  }
}

void find_cuda_order_of_program(Machine& machine) {
  if (machine.gpus.size() == 1 && !machine.environment.contains("CUDA_VISIBLE_DEVICES")) return;
  for (const char* name : {"CUDA_DEVICE_ORDER", "CUDA_VISIBLE_DEVICES"}) {
    const auto value = machine.environment.find(name);
    keel::os::set_environment_variable(name, value != machine.environment.end() ? value->second.c_str() : nullptr);
  }
  find_cuda_order(machine);
}

}  // namespace keelrt::diagnose
