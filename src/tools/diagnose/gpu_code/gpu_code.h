// The GPU code inside a library, a program, an object, a static archive, a fatbin or a cubin. NVIDIA does not document
// fatbins, so the fields are those that its tools were seen to write. Only headers are read, and nothing is trusted.
//
// Architectures are compute capabilities times ten. CUDA versions are written as in CUDA_VERSION: 12040 is 12.4.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace keelrt::diagnose {

enum class ImageKind : std::uint8_t { Cubin, Ptx, Other };  // the last is mostly input for link-time optimisation
enum class Compression : std::uint8_t { None, Lz4, Zstandard, Other };

struct GpuImage {
  ImageKind kind = ImageKind::Cubin;
  int architecture = 0;
  char variant = 0;  // 'a' for that architecture only, 'f' for its family
  Compression compression = Compression::None;
  uint64_t stored_bytes = 0;
  uint64_t bytes = 0;  // when unpacked
  int toolkit = 0;     // the oldest CUDA that can have made it; 0 if that cannot be told
};

// One compiled file. The driver takes one of its images.
struct Fatbin {
  std::vector<GpuImage> images;
  // It lies among ordinary data, where cuobjdump does not look, and the program hands it to the driver itself.
  bool is_embedded = false;
};

struct GpuCode {
  std::string_view format;  // such as "shared library"
  std::vector<Fatbin> fatbins;
  std::vector<std::string> needed_libraries;
};

enum class Search : std::uint8_t {
  Sections,  // only where nvcc puts fatbins, which touches little of a large file
  Everywhere,
};

// Whether it starts as one of the formats above does.
bool is_binary(std::string_view file);

// Fails with InvalidArgument if the file is of another format, truncated or damaged.
GpuCode read_gpu_code(std::string_view file, Search search = Search::Everywhere);

}  // namespace keelrt::diagnose
