#include "cuda/target/workshop.h"

#include <limits>

namespace keel::cuda {

FunctionSlot Workshop::precompiled(const std::string& family, Tier tier, const std::string& name) {
  std::shared_ptr<Function>& slot = precompiled_[{family, tier, name}];
  if (!slot) slot = std::make_shared<Function>();
  return slot;
}

void Workshop::load(Gpu& gpu) {
  for (const auto& [key, slot] : precompiled_) {
    const auto& [family, tier, name] = key;
    *slot = gpu.function(family, tier, name);
  }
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
