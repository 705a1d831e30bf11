// What the images of gpu_code.h need, and whether a GPU can run them.
#pragma once

#include <optional>
#include <span>

#include "tools/diagnose/gpu_code/gpu_code.h"

namespace keelrt::diagnose {

// All the images of one kind and architecture.
struct ImageTotal {
  std::string name;  // "sm_90a" or "compute_90"
  ImageKind kind = ImageKind::Cubin;
  int64_t count = 0;
  uint64_t stored_bytes = 0;
  uint64_t bytes = 0;
  std::vector<Compression> compressions;
  // The part of `count` and `bytes` that is in embedded fatbins.
  int64_t embedded_count = 0;
  uint64_t embedded_bytes = 0;
};

// Cubins first, and each kind from the oldest architecture.
std::vector<ImageTotal> totals_of(std::span<const Fatbin> fatbins);

// The CUDA version that a driver must support to load every image of the kind; 0 if there is none, or none tells.
int least_cuda(std::span<const Fatbin> fatbins, ImageKind kind);

enum class Runs : std::uint8_t { Natively, ByJit, InPart, Not };

// Libraries hold fatbins for single architectures and choose among them, so one that is lacking need not matter. The
// verdict goes by the majority of the others, unless they are very few.
struct Support {
  Runs runs = Runs::Not;
  int64_t native = 0;  // fatbins
  int64_t by_jit = 0;
  int64_t lacking = 0;
  int least_cuda = 0;              // for this verdict, or for a better one if the driver is too old
  bool driver_is_too_old = false;  // a newer one would give a better verdict
};

// `driver` is the CUDA version that it supports; without it, any will do.
Support support_of(std::span<const Fatbin> fatbins, int architecture, std::optional<int> driver);

std::string_view to_string(ImageKind kind);
std::string_view to_string(Compression compression);
std::string_view to_string(Runs runs);

}  // namespace keelrt::diagnose
