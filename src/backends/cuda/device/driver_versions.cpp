#include "backends/cuda/device/driver_versions.h"

#include "base/error.h"
#include "nvidia/drivers.h"
#include "os/library.h"

namespace keel::cuda {
namespace {

// Graphs with programmatic edges came with 12.3.
constexpr int kOldestCuda = 12030;

std::string advice(int cuda) {
  if (const int branch = nvidia::driver_for(cuda)) return formatted("Install driver {} or later.", branch);
  return formatted("Install a driver for CUDA {} or later.", nvidia::cuda_text(cuda));
}

std::string too_old(int driver, std::string_view what, int needed) {
  return formatted("the NVIDIA driver is too old: it supports CUDA {}, and {} needs {}. {}", nvidia::cuda_text(driver),
                   what, nvidia::cuda_text(needed), advice(needed));
}

}  // namespace

void require_driver(int driver, int toolkit, std::string_view compression) {
  // Within a major version, newer toolkits' cubins run on older drivers.
  const int for_code = toolkit >= 13000 ? toolkit / 1000 * 1000 : kOldestCuda;
  const bool is_zstandard = compression == "size" || compression == "balance";
  if (is_zstandard && for_code < nvidia::kZstandardCuda && driver < nvidia::kZstandardCuda) {
    fail(ErrorCode::DeviceUnavailable, "{}{}",
         too_old(driver, formatted("this build, whose kernels are compressed for {},", compression),
                 nvidia::kZstandardCuda),
         driver >= for_code ? " Or rebuild with -DKEELRT_FATBIN_COMPRESSION=speed." : "");
  }
  if (driver < for_code) fail(ErrorCode::DeviceUnavailable, "{}", too_old(driver, "this build", for_code));
}

std::string why_ptx_is_refused(int driver, int toolkit) {
  return too_old(driver, "compiling this build's PTX for the GPU", toolkit);
}

std::vector<BuiltTier> loadable_tiers() {
  std::vector<BuiltTier> tiers = tiers_in_build();
  if (os::environment_variable("CUDA_FORCE_PTX_JIT") != "1") return tiers;
  std::erase_if(tiers, [](const BuiltTier& built) { return built.ptx == 0; });
  if (tiers.empty()) {
    fail(ErrorCode::DeviceUnavailable,
         "CUDA_FORCE_PTX_JIT is 1, but this build holds no PTX. Unset it, or add ptx to KEELRT_CUDA_ARCHS.");
  }
  for (BuiltTier& built : tiers) built.cubins.clear();
  return tiers;
}

}  // namespace keel::cuda
