// The shared memory that clients have registered. Thread-safe.
#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "keelrt/keelrt.hpp"
#include "keelrt/sharing.h"
#include "os/shared_memory.h"
#include "tools/kserve/inference.h"

namespace keelrt::server {

enum class RegionKind : std::uint8_t { System, Cuda };

struct Region {
  std::string name;
  std::string key;
  uint64_t offset = 0;
  uint64_t bytes = 0;
  char* data = nullptr;
  KeelrtDevice* gpu = nullptr;  // null for the system's memory
  std::optional<keel::os::SharedMemory> mapping;
  detail::Owner on_gpu;  // the pinning or the import, which ends before the mapping does

  [[nodiscard]] RegionKind kind() const { return gpu != nullptr ? RegionKind::Cuda : RegionKind::System; }
};

// Where a tensor's bytes are. It keeps its region open, even past unregistering.
struct Place {
  static Place of(std::string_view bytes) { return {const_cast<char*>(bytes.data()), bytes.size()}; }

  [[nodiscard]] KeelrtDevice* gpu() const { return region ? region->gpu : nullptr; }
  // Fails if the region's owner has shortened it.
  void check_whole() const;

  char* data = nullptr;
  size_t bytes = 0;
  std::shared_ptr<const Region> region;
};

class Regions {
 public:
  // With a GPU, the system's memory is pinned for it.
  void add_system(const std::string& name, const std::string& key, uint64_t offset, uint64_t bytes, KeelrtDevice* gpu);
  void add_cuda(const std::string& name, std::string_view handle, int64_t ordinal, uint64_t bytes);
  // In these two an empty name stands for all.
  void remove(RegionKind kind, const std::string& name);
  [[nodiscard]] std::vector<std::shared_ptr<const Region>> list(RegionKind kind, const std::string& name) const;

  [[nodiscard]] Place find(const SharedPart& part) const;

 private:
  void add(const std::shared_ptr<const Region>& region);

  mutable std::mutex mutex_;
  std::map<std::string, std::shared_ptr<const Region>> regions_;
};

}  // namespace keelrt::server
