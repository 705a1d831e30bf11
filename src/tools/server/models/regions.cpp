#include "tools/server/models/regions.h"

#include <algorithm>

#include "tools/server/log.h"

namespace keelrt::server {

void Place::check_whole() const {
  if (region && region->mapping && !region->mapping->is_whole())
    reject("the shared memory region \"{}\" has been shortened since it was registered", region->name);
}

void Regions::add_system(const std::string& name, const std::string& key, uint64_t offset, uint64_t bytes,
                         KeelrtDevice* gpu) {
  const auto region = std::make_shared<Region>(name, key, offset, bytes);
  region->data = region->mapping.emplace(key, offset, bytes).data();
  KeelrtOwner* pinning = nullptr;
  if (gpu != nullptr && keelrt_device_pin_memory(gpu, region->data, bytes, &pinning) != KEELRT_OK)
    advise(keel::formatted("the shared memory region \"{}\" will be copied more slowly: {}", name, keelrt_last_error()),
           "register smaller or fewer regions");
  region->on_gpu.reset(pinning);
  add(region);
}

void Regions::add_cuda(const std::string& name, std::string_view handle, int64_t ordinal, uint64_t bytes) {
  KeelrtMemoryHandle raw{};
  if (handle.size() != sizeof(raw.bytes))
    reject("the raw_handle has {} bytes, but a CUDA IPC handle has {}", handle.size(), sizeof(raw.bytes));
  std::ranges::copy(handle, raw.bytes);
  const auto region = std::make_shared<Region>(name, "", 0, bytes);
  detail::check(keelrt_device_open(formatted("cuda:{}", ordinal).c_str(), &region->gpu));
  void* data = nullptr;
  size_t allocated = 0;
  KeelrtOwner* import = nullptr;
  detail::check(keelrt_device_import_memory(region->gpu, &raw, &data, &allocated, &import));
  region->on_gpu.reset(import);
  region->data = static_cast<char*>(data);
  if (bytes == 0 || bytes > allocated) reject("the byte_size is {}, but the handle's memory has {}", bytes, allocated);
  add(region);
}

void Regions::add(const std::shared_ptr<const Region>& region) {
  // The number is bounded because each region of system memory holds a file open.
  constexpr size_t kMostRegions = 4096;
  if (region->name.empty()) reject("a shared memory region needs a name");
  const std::scoped_lock lock(mutex_);
  if (regions_.size() == kMostRegions)
    refuse(Fault::Unavailable, "{} shared memory regions are registered, which is the limit", kMostRegions);
  if (!regions_.emplace(region->name, region).second)
    refuse(Fault::Exists, "the shared memory region \"{}\" is already registered", region->name);
}

void Regions::remove(RegionKind kind, const std::string& name) {
  // Closing one waits for the GPU, so that happens after the lock is given up.
  std::vector<std::shared_ptr<const Region>> removed;
  const std::scoped_lock lock(mutex_);
  for (const auto& [its_name, region] : regions_) {
    if (region->kind() == kind && (name.empty() || name == its_name)) removed.push_back(region);
  }
  for (const auto& region : removed) regions_.erase(region->name);
}

std::vector<std::shared_ptr<const Region>> Regions::list(RegionKind kind, const std::string& name) const {
  std::vector<std::shared_ptr<const Region>> found;
  const std::scoped_lock lock(mutex_);
  for (const auto& [its_name, region] : regions_) {
    if (region->kind() == kind && (name.empty() || name == its_name)) found.push_back(region);
  }
  if (found.empty() && !name.empty()) refuse(Fault::NotFound, "there is no shared memory region \"{}\"", name);
  return found;
}

Place Regions::find(const SharedPart& part) const {
  if (part.region.empty() || !part.bytes)
    reject("a tensor in shared memory needs both shared_memory_region and shared_memory_byte_size");
  const std::scoped_lock lock(mutex_);
  const auto found = regions_.find(part.region);
  if (found == regions_.end()) reject("the shared memory region \"{}\" is not registered", part.region);
  const Region& region = *found->second;
  if (part.offset > region.bytes || *part.bytes > region.bytes - part.offset) {
    reject("{} bytes at offset {} do not fit the shared memory region \"{}\", which has {}", *part.bytes, part.offset,
           part.region, region.bytes);
  }
  return {region.data + part.offset, *part.bytes, found->second};
}

}  // namespace keelrt::server
