#include "tools/diagnose/gpu_code/support.h"

#include <algorithm>
#include <array>
#include <climits>
#include <map>
#include <set>

#include "base/format.h"
#include "nvidia/architectures.h"
#include "nvidia/drivers.h"

namespace keelrt::diagnose {
namespace {

using keel::formatted;

// Since CUDA 11 a cubin runs on any driver of its toolkit's major version. PTX needs a driver as new as its toolkit.
int cuda_for_code(const GpuImage& image) {
  return image.kind == ImageKind::Cubin && image.toolkit >= 11000 ? image.toolkit / 1000 * 1000 : image.toolkit;
}

// The host code beside a cubin is of the same toolkit, whichever image the driver takes.
int cuda_for_host(std::span<const Fatbin> fatbins) {
  int least = 0;
  for (const Fatbin& fatbin : fatbins) {
    for (const GpuImage& image : fatbin.images) {
      if (image.kind == ImageKind::Cubin) least = std::max(least, cuda_for_code(image));
    }
  }
  return least;
}

int cuda_needed(const GpuImage& image) {
  const int for_code = cuda_for_code(image);
  return image.compression == Compression::Zstandard ? std::max(for_code, keel::nvidia::kZstandardCuda) : for_code;
}

bool suits(const GpuImage& image, int architecture) {
  if (image.kind == ImageKind::Other || image.architecture > architecture) return false;
  if (image.variant == 'a') return image.architecture == architecture;
  return keel::nvidia::cubin_serves(image.architecture, architecture) ||
         (image.kind == ImageKind::Ptx && image.variant == 0);
}

// The least that any suitable image of the kind needs.
std::optional<int> cheapest(const Fatbin& fatbin, ImageKind kind, int architecture, int driver) {
  std::optional<int> least;
  for (const GpuImage& image : fatbin.images) {
    const int needed = cuda_needed(image);
    if (image.kind == kind && suits(image, architecture) && needed <= driver)
      least = std::min(least.value_or(needed), needed);
  }
  return least;
}

// nvcc's link step leaves a cubin without kernels, which nothing ever loads. No kernel fits in so few bytes.
bool is_stub(const Fatbin& fatbin) {
  return std::ranges::all_of(
      fatbin.images, [](const GpuImage& image) { return image.kind == ImageKind::Cubin && image.bytes < 2000; });
}

// Whether so few fatbins serve this card that they are incidental, as when a library for older cards links one object
// that suits it. The bounds leave room for cuBLASLt, which has nine times as many fatbins for some cards as for others.
bool are_few(int64_t served, std::span<const Fatbin> fatbins, int architecture) {
  std::map<int, int64_t> fatbins_for;
  int64_t left_behind = 0;
  for (const Fatbin& fatbin : fatbins) {
    std::set<int> cubins;
    bool is_served = false;
    for (const GpuImage& image : fatbin.images) {
      if (image.kind == ImageKind::Cubin) cubins.insert(image.architecture);
      is_served = is_served || suits(image, architecture);
    }
    for (const int each : cubins) ++fatbins_for[each];
    left_behind += !is_served && !cubins.empty() && *cubins.rbegin() < architecture ? 1 : 0;
  }
  return 4 * served < left_behind ||
         std::ranges::any_of(fatbins_for, [&](const auto& each) { return 20 * served < each.second; });
}

Support support_with(std::span<const Fatbin> fatbins, int architecture, int driver) {
  Support support;
  const int for_host = cuda_for_host(fatbins);
  if (driver < for_host) return {.lacking = std::ssize(fatbins)};
  if (std::ranges::all_of(fatbins, is_stub))
    return {.runs = Runs::Natively, .native = std::ssize(fatbins), .least_cuda = for_host};
  int for_cubins = std::max(for_host, keel::nvidia::architecture_facts(architecture).first_cuda);
  int for_ptx = 0;
  int64_t by_design = 0;
  for (const Fatbin& fatbin : fatbins) {
    if (const std::optional<int> cubin = cheapest(fatbin, ImageKind::Cubin, architecture, driver)) {
      ++support.native;
      for_cubins = std::max(for_cubins, *cubin);
    } else if (const std::optional<int> ptx = cheapest(fatbin, ImageKind::Ptx, architecture, driver)) {
      ++support.by_jit;
      // cuFFT, for one, compiles most of its kernels when they are needed, on every card.
      by_design +=
          fatbin.is_embedded && std::ranges::count(fatbin.images, ImageKind::Cubin, &GpuImage::kind) == 0 ? 1 : 0;
      for_ptx = std::max(for_ptx, *ptx);
    } else {
      ++support.lacking;
    }
  }
  if (support.native + support.by_jit == 0) return support;
  support.runs = support.native > 0 && support.native >= support.by_jit - by_design ? Runs::Natively : Runs::ByJit;
  support.least_cuda = support.runs == Runs::Natively ? for_cubins : std::max(for_cubins, for_ptx);
  if (are_few(support.native + support.by_jit, fatbins, architecture)) support.runs = Runs::InPart;
  return support;
}

}  // namespace

std::vector<ImageTotal> totals_of(std::span<const Fatbin> fatbins) {
  std::map<std::tuple<ImageKind, int, char>, ImageTotal> by_target;
  for (const Fatbin& fatbin : fatbins) {
    for (const GpuImage& image : fatbin.images) {
      ImageTotal& total = by_target[{image.kind, image.architecture, image.variant}];
      ++total.count;
      total.stored_bytes += image.stored_bytes;
      total.bytes += image.bytes;
      total.embedded_count += fatbin.is_embedded ? 1 : 0;
      total.embedded_bytes += fatbin.is_embedded ? image.bytes : 0;
      if (std::ranges::count(total.compressions, image.compression) == 0)
        total.compressions.push_back(image.compression);
    }
  }
  std::vector<ImageTotal> totals;
  for (auto& [target, total] : by_target) {
    const auto& [kind, architecture, variant] = target;
    total.kind = kind;
    total.name = formatted("{}_{}", kind == ImageKind::Cubin ? "sm" : "compute", architecture);
    if (variant != 0) total.name += variant;
    std::ranges::sort(total.compressions);
    totals.push_back(std::move(total));
  }
  return totals;
}

int least_cuda(std::span<const Fatbin> fatbins, ImageKind kind) {
  int least = 0;
  for (const Fatbin& fatbin : fatbins) {
    for (const GpuImage& image : fatbin.images) {
      if (image.kind == kind) least = std::max(least, cuda_needed(image));
    }
  }
  return least;
}

Support support_of(std::span<const Fatbin> fatbins, int architecture, std::optional<int> driver) {
  const Support at_best = support_with(fatbins, architecture, INT_MAX);
  if (!driver) return at_best;
  Support support = support_with(fatbins, architecture, *driver);
  support.driver_is_too_old =
      support.runs > at_best.runs || (at_best.runs == Runs::ByJit && *driver < at_best.least_cuda);
  if (!support.driver_is_too_old) return support;
  // The few cubins that are left do not make up for PTX that cannot be compiled.
  if (at_best.runs == Runs::ByJit) support.runs = Runs::Not;
  support.least_cuda = at_best.least_cuda;
  return support;
}

std::string_view to_string(ImageKind kind) { return std::array{"cubin", "ptx", "other"}[static_cast<size_t>(kind)]; }

std::string_view to_string(Compression compression) {
  return std::array{"none", "lz4", "zstd", "other"}[static_cast<size_t>(compression)];
}

std::string_view to_string(Runs runs) { return std::array{"native", "jit", "partly", "no"}[static_cast<size_t>(runs)]; }

}  // namespace keelrt::diagnose
