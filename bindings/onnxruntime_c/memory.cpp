#include "onnxruntime_c/memory.h"

#include <algorithm>
#include <limits>
#include <map>
#include <mutex>

#include "onnxruntime_c/session.h"
#include "onnxruntime_c/table.h"
#include "os/memory.h"

namespace keel::compat {
namespace {

using Kind = OrtMemoryInfo::Kind;

constexpr std::array<const char*, 3> kNames{"Cpu", "Cuda", "CudaPinned"};

// Callers free a block by its address, and may use any allocator of that kind of memory to do so.
class Blocks {
 public:
  static Blocks& all() {
    // Never destroyed, since callers free memory in their own static destructors.
    static auto* const blocks = new Blocks;
    return *blocks;
  }

  void* keep(std::shared_ptr<void> block) {
    const std::scoped_lock lock(mutex_);
    void* address = block.get();
    blocks_.emplace(address, std::move(block));
    return address;
  }

  void drop(void* address) {
    const std::scoped_lock lock(mutex_);
    blocks_.erase(address);
  }

 private:
  std::mutex mutex_;
  std::map<void*, std::shared_ptr<void>> blocks_;
};

struct Allocator {
  OrtAllocator functions;
  std::array<void*, 8> later_functions;  // null, for callers that know of more
  OrtMemoryInfo memory;
};

const OrtMemoryInfo* own_info(const OrtAllocator* self) { return &reinterpret_cast<const Allocator*>(self)->memory; }

void* own_alloc(OrtAllocator* self, size_t bytes) {
  try {
    return bytes == 0 ? nullptr : Blocks::all().keep(allocate(*own_info(self), bytes));
  } catch (const std::exception&) {
    return nullptr;
  }
}

void own_free(OrtAllocator* /*self*/, void* address) { Blocks::all().drop(address); }

constexpr Allocator make_allocator(const OrtMemoryInfo& memory) {
  constexpr uint32_t kVersion = 14;  // which has these three functions only
  return {{kVersion, own_alloc, own_free, own_info}, {}, memory};
}

constinit Allocator default_allocator = make_allocator({});

void* alloc_or_refuse(OrtAllocator& allocator, size_t bytes) {
  if (bytes == 0) return nullptr;
  if (allocator.Alloc == own_alloc) return Blocks::all().keep(allocate(memory_of(allocator), bytes));
  void* memory = allocator.Alloc(&allocator, bytes);
  if (memory == nullptr) refuse(ORT_FAIL, "the allocator has no {} bytes to give", bytes);
  return memory;
}

Kind kind_named(const std::string& name) {
  const auto* found = std::ranges::find(kNames, name);
  if (found == kNames.end()) {
    refuse(ORT_INVALID_ARGUMENT, "KeelRT has no memory named \"{}\"; it has {}", name, joined(kNames, ", "));
  }
  return static_cast<Kind>(found - kNames.begin());
}

void add_memory_info(Table& table) {
  table.offer<Slot::CreateMemoryInfo>(
      [](const std::string& name, OrtAllocatorType allocator, int id, OrtMemType type, OrtMemoryInfo*& out) {
        out = new OrtMemoryInfo{kind_named(name), id, allocator, type};
      });
  table.offer<Slot::CreateCpuMemoryInfo>([](OrtAllocatorType allocator, OrtMemType type, OrtMemoryInfo*& out) {
    out = new OrtMemoryInfo{Kind::Cpu, 0, allocator, type};
  });
  table.offer<Slot::CreateMemoryInfo_V2>([](const char* /*name*/, OrtMemoryInfoDeviceType device, uint32_t vendor,
                                            int32_t id, OrtDeviceMemoryType type, size_t /*alignment*/,
                                            OrtAllocatorType allocator, OrtMemoryInfo*& out) {
    Kind kind = Kind::Cpu;
    if (device == OrtMemoryInfoDeviceType_GPU && vendor == kNvidiaVendor) {
      kind = type == OrtDeviceMemoryType_HOST_ACCESSIBLE ? Kind::CudaPinned : Kind::Cuda;
    } else if (device != OrtMemoryInfoDeviceType_CPU) {
      refuse(ORT_NOT_IMPLEMENTED, "KeelRT has memory only on the CPU and on NVIDIA's GPUs");
    }
    out = new OrtMemoryInfo{kind, id, allocator};
  });
  table.offer_release<Slot::ReleaseMemoryInfo, OrtMemoryInfo>();
  table.offer<Slot::CompareMemoryInfo>([](const OrtMemoryInfo& a, const OrtMemoryInfo& b, int& out) {
    const bool are_equal =
        a.kind == b.kind && a.id == b.id && a.allocator_type == b.allocator_type && a.memory_type == b.memory_type;
    out = are_equal ? 0 : -1;
  });
  table.offer<Slot::MemoryInfoGetName>(
      [](const OrtMemoryInfo& memory, const char*& out) { out = kNames[static_cast<size_t>(memory.kind)]; });
  table.offer<Slot::MemoryInfoGetId>([](const OrtMemoryInfo& memory, int& out) { out = memory.id; });
  table.offer<Slot::MemoryInfoGetMemType>(
      [](const OrtMemoryInfo& memory, OrtMemType& out) { out = memory.memory_type; });
  table.offer<Slot::MemoryInfoGetType>(
      [](const OrtMemoryInfo& memory, OrtAllocatorType& out) { out = memory.allocator_type; });
  table.offer_plain<Slot::MemoryInfoGetDeviceType>([](const OrtMemoryInfo* memory, OrtMemoryInfoDeviceType* out) {
    if (memory == nullptr || out == nullptr) return;
    *out = memory->is_on_gpu() ? OrtMemoryInfoDeviceType_GPU : OrtMemoryInfoDeviceType_CPU;
  });
  table.offer_plain<Slot::MemoryInfoGetDeviceMemType>([](const OrtMemoryInfo* memory) {
    const bool is_pinned = memory != nullptr && memory->kind == Kind::CudaPinned;
    return is_pinned ? OrtDeviceMemoryType_HOST_ACCESSIBLE : OrtDeviceMemoryType_DEFAULT;
  });
  table.offer_plain<Slot::MemoryInfoGetVendorId>(
      [](const OrtMemoryInfo* memory) { return memory != nullptr && memory->kind != Kind::Cpu ? kNvidiaVendor : 0U; });
}

void add_allocators(Table& table) {
  table.offer<Slot::GetAllocatorWithDefaultOptions>([](OrtAllocator*& out) { out = &default_allocator.functions; });
  table.offer<Slot::CreateAllocator>([](const OrtSession& session, const OrtMemoryInfo& memory, OrtAllocator*& out) {
    session.require_reach(memory, "allocator", "");
    out = &(new Allocator(make_allocator(memory)))->functions;
  });
  table.offer_plain<Slot::ReleaseAllocator>([](OrtAllocator* allocator) {
    if (allocator == nullptr || allocator == &default_allocator.functions || allocator->Alloc != own_alloc) return;
    delete reinterpret_cast<Allocator*>(allocator);
  });
  table.offer<Slot::AllocatorAlloc>(
      [](OrtAllocator& allocator, size_t bytes, void*& out) { out = alloc_or_refuse(allocator, bytes); });
  table.offer<Slot::AllocatorFree>([](OrtAllocator& allocator, void* memory) { allocator.Free(&allocator, memory); });
  table.offer<Slot::AllocatorGetInfo>(
      [](const OrtAllocator& allocator, const OrtMemoryInfo*& out) { out = &memory_of(allocator); });
}

// Each engine plans its own working memory, so there is no arena to tune or to share.
void add_arenas(Table& table) {
  table.offer<Slot::CreateArenaCfg>(
      [](size_t most_bytes, int, int, int, OrtArenaCfg*& out) { out = new OrtArenaCfg{most_bytes}; });
  table.offer<Slot::CreateArenaCfgV2>(
      [](const char* const* keys, const size_t* values, size_t count, OrtArenaCfg*& out) {
        OrtArenaCfg arena;
        for (size_t i = 0; i < count; ++i) {
          if (not_null(items(keys, count)[i], "a key") == std::string_view("max_mem"))
            arena.most_bytes = items(values, count)[i];
        }
        out = new OrtArenaCfg(arena);
      });
  table.offer_release<Slot::ReleaseArenaCfg, OrtArenaCfg>();
  table.ignore<Slot::CreateAndRegisterAllocator, OrtEnv&, const OrtMemoryInfo&, const OrtArenaCfg*>();
}

}  // namespace

KeelrtDevice* open_device(const OrtMemoryInfo& memory) {
  KeelrtDevice* device = nullptr;
  check(keelrt_device_open(memory.device().c_str(), &device));
  return device;
}

std::shared_ptr<void> allocate(const OrtMemoryInfo& memory, size_t bytes) {
  constexpr size_t kMostBytes = std::numeric_limits<int64_t>::max() / 2;
  if (bytes > kMostBytes) refuse(ORT_FAIL, "{} bytes are more than any device has", bytes);
  const auto size = static_cast<int64_t>(std::max<size_t>(bytes, 1));
  if (!memory.is_on_gpu()) return os::allocate(size);
  KeelrtTensor block{.dtype = KEELRT_UINT8, .location = KEELRT_DEVICE, .rank = 1, .shape = {size}};
  check(keelrt_device_allocate(open_device(memory), &block));
  return {std::shared_ptr<KeelrtOwner>(block.owner, keelrt_release), block.data};
}

std::shared_ptr<void> allocate(OrtAllocator& allocator, size_t bytes) {
  // Memory from an allocator of ours may outlive that allocator.
  if (allocator.Alloc == own_alloc) return allocate(memory_of(allocator), bytes);
  return {alloc_or_refuse(allocator, std::max<size_t>(bytes, 1)),
          [&allocator](void* memory) { allocator.Free(&allocator, memory); }};
}

OrtAllocator& host_allocator() { return default_allocator.functions; }

const OrtMemoryInfo& memory_of(const OrtAllocator& allocator) {
  const OrtMemoryInfo* memory = allocator.Info != nullptr ? allocator.Info(&allocator) : nullptr;
  return memory != nullptr ? *memory : default_allocator.memory;
}

void* hand_out_bytes(OrtAllocator& allocator, size_t bytes) {
  if (memory_of(allocator).is_on_gpu()) refuse(ORT_INVALID_ARGUMENT, "the allocator must be one of host memory");
  return alloc_or_refuse(allocator, bytes);
}

char* hand_out_text(OrtAllocator& allocator, std::string_view text) {
  auto* copy = static_cast<char*>(hand_out_bytes(allocator, text.size() + 1));
  *std::ranges::copy(text, copy).out = '\0';
  return copy;
}

void add_memory(Table& table) {
  add_memory_info(table);
  add_allocators(table);
  add_arenas(table);
}

}  // namespace keel::compat
