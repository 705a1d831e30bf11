// The many ways of listing providers and of adding one to a session's options.
#include <algorithm>
#include <bit>

#include "onnxruntime_c/options.h"
#include "onnxruntime_c/table.h"

struct OrtCUDAProviderOptionsV2 {
  static constexpr auto kProvider = keel::compat::Provider::Cuda;
  keel::compat::Entries entries;
};

struct OrtTensorRTProviderOptionsV2 {
  static constexpr auto kProvider = keel::compat::Provider::TensorRt;
  keel::compat::Entries entries;
};

struct OrtHardwareDevice {
  OrtHardwareDeviceType type;
  uint32_t id;
};

struct OrtEpDevice {
  keel::compat::Provider provider;
  OrtHardwareDevice hardware;
  OrtKeyValuePairs options;
};

namespace keel::compat {
namespace {

using Options = OrtSessionOptions;
using Texts = const char* const*;

void append(Options& options, Provider provider, const Entries& entries) {
  options.providers.push_back(choice_of(provider, entries));
}

std::string address_text(const void* pointer) { return std::to_string(std::bit_cast<uintptr_t>(pointer)); }

template <class Given>
Entries common_entries(const Given& given) {
  return {{"device_id", std::to_string(given.device_id)},
          {"user_compute_stream", address_text(given.has_user_compute_stream ? given.user_compute_stream : nullptr)}};
}

Entries entries_of(const OrtTensorRTProviderOptions& given) {
  Entries entries = common_entries(given);
  entries["trt_max_workspace_size"] = std::to_string(given.trt_max_workspace_size);
  entries["trt_fp16_enable"] = given.trt_fp16_enable ? "1" : "0";
  entries["trt_int8_enable"] = given.trt_int8_enable ? "1" : "0";
  if (given.trt_engine_cache_enable) {
    entries["trt_engine_cache_enable"] = "1";
    if (given.trt_engine_cache_path != nullptr) entries["trt_engine_cache_path"] = given.trt_engine_cache_path;
  }
  return entries;
}

// As in ONNX Runtime, an arena's configuration takes the place of gpu_mem_limit.
void limit_by_arena(Entries& entries, const OrtArenaCfg* arena) {
  if (arena != nullptr && arena->most_bytes != 0) entries["gpu_mem_limit"] = std::to_string(arena->most_bytes);
}

void require_stream_key(const std::string& key) {
  if (key != "user_compute_stream") refuse(ORT_NOT_IMPLEMENTED, "KeelRT has no option \"{}\" that is a pointer", key);
}

// The two providers' opaque options have the same functions.
template <class Opaque, Slot create, Slot release, Slot set, Slot set_pointer, Slot get, Slot get_pointer, Slot use>
void add_opaque_options(Table& table) {
  table.offer_create<create, Opaque>();
  table.offer_release<release, Opaque>();
  table.offer<set>([](Opaque& opaque, Texts keys, Texts values, size_t count) {
    Entries entries = opaque.entries;
    update(entries, keys, values, count);
    choice_of(Opaque::kProvider, entries, false);
    opaque.entries = std::move(entries);
  });
  table.offer<set_pointer>([](Opaque& opaque, const std::string& key, void* value) {
    if (key == "default_memory_arena_cfg") return limit_by_arena(opaque.entries, static_cast<OrtArenaCfg*>(value));
    require_stream_key(key);
    opaque.entries[key] = address_text(value);
  });
  table.offer<get>([](const Opaque& opaque, OrtAllocator& allocator, char*& out) {
    Entries entries = opaque.entries;
    entries.insert({{"device_id", "0"}, {"use_tf32", "1"}});
    std::vector<std::string> pairs;
    for (const auto& [key, value] : entries) pairs.push_back(key + "=" + value);
    out = hand_out_text(allocator, joined(pairs, ";"));
  });
  table.offer<get_pointer>([](const Opaque& opaque, const std::string& key, void*& out) {
    void* stream = choice_of(Opaque::kProvider, opaque.entries, false).stream;
    if (key != "has_user_compute_stream") require_stream_key(key);
    out = key == "user_compute_stream" ? stream : std::bit_cast<void*>(uintptr_t{stream != nullptr});
  });
  table.offer<use>([](Options& options, const Opaque& opaque) { append(options, Opaque::kProvider, opaque.entries); });
}

void add_appending(Table& table) {
  add_opaque_options<OrtCUDAProviderOptionsV2, Slot::CreateCUDAProviderOptions, Slot::ReleaseCUDAProviderOptions,
                     Slot::UpdateCUDAProviderOptions, Slot::UpdateCUDAProviderOptionsWithValue,
                     Slot::GetCUDAProviderOptionsAsString, Slot::GetCUDAProviderOptionsByName,
                     Slot::SessionOptionsAppendExecutionProvider_CUDA_V2>(table);
  add_opaque_options<OrtTensorRTProviderOptionsV2, Slot::CreateTensorRTProviderOptions,
                     Slot::ReleaseTensorRTProviderOptions, Slot::UpdateTensorRTProviderOptions,
                     Slot::UpdateTensorRTProviderOptionsWithValue, Slot::GetTensorRTProviderOptionsAsString,
                     Slot::GetTensorRTProviderOptionsByName, Slot::SessionOptionsAppendExecutionProvider_TensorRT_V2>(
      table);
  table.offer<Slot::SessionOptionsAppendExecutionProvider_CUDA>(
      [](Options& options, const OrtCUDAProviderOptions& given) {
        Entries entries = common_entries(given);
        entries["gpu_mem_limit"] = std::to_string(given.gpu_mem_limit);
        limit_by_arena(entries, given.default_memory_arena_cfg);
        append(options, Provider::Cuda, entries);
      });
  table.offer<Slot::SessionOptionsAppendExecutionProvider_TensorRT>(
      [](Options& options, const OrtTensorRTProviderOptions& given) {
        append(options, Provider::TensorRt, entries_of(given));
      });
  table.offer<Slot::SessionOptionsAppendExecutionProvider>(
      [](Options& options, const std::string& name, Texts keys, Texts values, size_t count) {
        Entries entries;
        update(entries, keys, values, count);
        append(options, ort_options::provider_named(name), entries);
      });
  table.offer<Slot::SessionOptionsSetEpSelectionPolicy>([](Options& options, OrtExecutionProviderDevicePolicy policy) {
    options.prefers_gpu = policy == OrtExecutionProviderDevicePolicy_PREFER_GPU ||
                          policy == OrtExecutionProviderDevicePolicy_MAX_PERFORMANCE;
  });
}

void add_listing(Table& table) {
  // The array is ours and constant, so there is nothing to release.
  table.offer<Slot::GetAvailableProviders>([](char**& out, int& count) {
    static const std::array kAll{name_of(Provider::TensorRt), name_of(Provider::Cuda), name_of(Provider::Cpu)};
    const std::span available = std::span<const char* const>(kAll).last(keelrt_has_gpu() ? kAll.size() : 1);
    out = const_cast<char**>(available.data());
    count = static_cast<int>(available.size());
  });
  table.ignore<Slot::ReleaseAvailableProviders, char**, int>();
}

// The CPU, then each GPU. They last until the process ends.
std::vector<const OrtEpDevice*> find_devices() {
  std::vector<const OrtEpDevice*> devices{new OrtEpDevice{Provider::Cpu, {OrtHardwareDeviceType_CPU, 0}, {}}};
  int32_t count = 0;
  keelrt_gpu_count(&count);
  for (uint32_t id = 0; id < static_cast<uint32_t>(count); ++id) {
    const Entries options{{"device_id", std::to_string(id)}};
    devices.push_back(new OrtEpDevice{Provider::Cuda, {OrtHardwareDeviceType_GPU, id}, {options}});
  }
  return devices;
}

bool is_gpu(const OrtHardwareDevice* device) { return device != nullptr && device->type == OrtHardwareDeviceType_GPU; }

void add_devices(Table& table) {
  table.offer<Slot::GetEpDevices>([](const OrtEnv& /*env*/, const OrtEpDevice* const*& out, size_t& count) {
    static const auto* const devices = new std::vector(find_devices());
    out = devices->data();
    count = devices->size();
  });
  table.offer<Slot::SessionOptionsAppendExecutionProvider_V2>([](Options& options, OrtEnv& /*env*/,
                                                                 const OrtEpDevice* const* devices, size_t device_count,
                                                                 Texts keys, Texts values, size_t count) {
    for (const OrtEpDevice* device : items(devices, device_count)) {
      Entries entries = not_null(device, "a device")->options.entries;
      update(entries, keys, values, count);
      append(options, device->provider, entries);
    }
  });
  static const OrtKeyValuePairs kNoPairs;
  using Device = const OrtEpDevice*;
  using Hardware = const OrtHardwareDevice*;
  table.offer_plain<Slot::EpDevice_EpName>([](Device device) { return device ? name_of(device->provider) : ""; });
  table.offer_plain<Slot::EpDevice_EpVendor>([](Device /*device*/) { return "KeelRT"; });
  table.offer_plain<Slot::EpDevice_EpMetadata>([](Device /*device*/) { return &kNoPairs; });
  table.offer_plain<Slot::EpDevice_EpOptions>([](Device device) { return device ? &device->options : &kNoPairs; });
  table.offer_plain<Slot::EpDevice_Device>([](Device device) { return device ? &device->hardware : nullptr; });
  table.offer_plain<Slot::HardwareDevice_Type>(
      [](Hardware device) { return device ? device->type : OrtHardwareDeviceType_CPU; });
  table.offer_plain<Slot::HardwareDevice_VendorId>([](Hardware device) { return is_gpu(device) ? kNvidiaVendor : 0U; });
  table.offer_plain<Slot::HardwareDevice_Vendor>(
      [](Hardware device) -> const char* { return is_gpu(device) ? "NVIDIA" : ""; });
  table.offer_plain<Slot::HardwareDevice_DeviceId>([](Hardware device) { return device ? device->id : 0U; });
  table.offer_plain<Slot::HardwareDevice_Metadata>([](Hardware /*device*/) { return &kNoPairs; });
}

OrtStatus* append_by_name(Options* options, Provider provider, int device_id) noexcept {
  try {
    Entries entries;
    if (provider != Provider::Cpu) entries["device_id"] = std::to_string(device_id);
    append(*not_null(options, "argument 1"), provider, entries);
    return nullptr;
  } catch (const std::exception&) {
    return current_status(Slot::SessionOptionsAppendExecutionProvider);
  }
}

}  // namespace

void add_providers(Table& table) {
  add_appending(table);
  add_listing(table);
  add_devices(table);
}

}  // namespace keel::compat

// Programs link to these three by name.
using keel::compat::append_by_name;
using keel::compat::Provider;

extern "C" {

KEEL_ORT_EXPORT OrtStatus* OrtSessionOptionsAppendExecutionProvider_CPU(OrtSessionOptions* options,
                                                                        int /*arena*/) noexcept {
  return append_by_name(options, Provider::Cpu, 0);
}

KEEL_ORT_EXPORT OrtStatus* OrtSessionOptionsAppendExecutionProvider_CUDA(OrtSessionOptions* options,
                                                                         int device) noexcept {
  return append_by_name(options, Provider::Cuda, device);
}

KEEL_ORT_EXPORT OrtStatus* OrtSessionOptionsAppendExecutionProvider_Tensorrt(OrtSessionOptions* options,
                                                                             int device) noexcept {
  return append_by_name(options, Provider::TensorRt, device);
}
}
