#include "backends/cuda/ops/kernel_loader.h"

#include <limits>

#include "backends/cuda/loops/math_library.h"

namespace keel::cuda {

FunctionSlot KernelLoader::precompiled(const std::string& family, Tier tier, const std::string& name) {
  std::shared_ptr<Function>& slot = precompiled_[{family, tier, name}];
  if (!slot) slot = std::make_shared<Function>();
  return slot;
}

std::set<std::pair<std::string, Tier>> KernelLoader::families() const {
  std::set<std::pair<std::string, Tier>> all;
  for (const auto& [key, slot] : precompiled_) all.emplace(std::get<0>(key), std::get<1>(key));
  return all;
}

int KernelLoader::ptx_architecture() const {
  if (machine_.oldest_served >= 90) return 90;
  return machine_.oldest_served >= 80 ? 80 : 61;
}

FunctionSlot KernelLoader::generated(const std::string& definition) {
  Generated& kernel = generated_[definition];
  if (!kernel.slot) {
    kernel = {.name = formatted("loop{}", generated_.size()), .slot = std::make_shared<Function>()};
    entries_ += formatted("\n.visible .entry {}{}", kernel.name, definition);
  }
  return kernel.slot;
}

std::string KernelLoader::generated_source() const {
  if (entries_.empty()) return {};
  // The first version of PTX that knows the architecture, so that any driver that runs the card compiles it.
  const std::map<int, std::string_view> versions{{61, "5.0"}, {80, "7.0"}, {90, "7.8"}};
  return formatted(".version {}\n.target sm_{}\n.address_size 64\n\n{}{}", versions.at(ptx_architecture()),
                   ptx_architecture(), math_functions_for(entries_), entries_);
}

void KernelLoader::load(Gpu& gpu) {
  if (!generated_.empty()) {
    const Module module = gpu.load(generated_source().c_str(), "the generated kernels");
    for (const auto& [definition, kernel] : generated_) *kernel.slot = gpu.function(module, kernel.name);
  }
  for (const auto& [key, slot] : precompiled_) {
    const auto& [family, tier, name] = key;
    *slot = gpu.function(family, tier, name);
  }
  for (const auto& [function, bytes] : shared_bytes_) gpu.prefer_shared_bytes(*function, bytes);
}

int32_t index_sized(int64_t count, std::string_view what) {
  constexpr int64_t kLimit = std::numeric_limits<int32_t>::max();
  if (count > kLimit) {
    fail(ErrorCode::Unsupported, "{} {} are too many for one GPU kernel, which takes at most {}; use smaller inputs",
         count, what, kLimit);
  }
  return static_cast<int32_t>(count);
}

}  // namespace keel::cuda
