// As much of the zip format as .npz files and wheels use: stored and deflated members, and the 64-bit extension.
// zlib does the inflating and the checksums; no whole zip library is packaged for static linking.
#pragma once

#include <cstdint>
#include <ostream>
#include <string>
#include <string_view>
#include <vector>

namespace keelrt::tools {

// Points into its archive.
struct ZipMember {
  std::string_view name;
  std::string_view packed;
  uint64_t size = 0;
  uint64_t checksum = 0;
  uint64_t method = 0;

  [[nodiscard]] std::string unpack() const;
  // Its first bytes, without a check.
  [[nodiscard]] std::string start(uint64_t count) const;
};

bool is_zip(std::string_view file);
std::vector<ZipMember> read_zip(std::string_view file);

// Writes members without compression, always in the 64-bit form.
class ZipWriter {
 public:
  explicit ZipWriter(std::ostream& stream) : stream_(stream) {}

  // The member's contents are `head` followed by `body`.
  void add(std::string_view name, std::string_view head, std::string_view body);
  void finish();

 private:
  void put(std::string_view bytes);

  std::ostream& stream_;
  std::string directory_;
  uint64_t offset_ = 0;
  uint64_t count_ = 0;
};

}  // namespace keelrt::tools
