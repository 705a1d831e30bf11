#include "base/hash.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

namespace keel {

uint64_t hash_of(std::string_view bytes) { return XXH3_64bits(bytes.data(), bytes.size()); }

uint64_t hash_of(std::span<const SharedBytes> pieces) {
  constexpr size_t kChunkBytes = size_t{16} << 20;
  XXH3_state_t state;
  XXH3_INITSTATE(&state);
  XXH3_64bits_reset(&state);
  for (const SharedBytes& piece : pieces) {
    for (size_t start = 0; start < piece.bytes.size(); start += kChunkBytes) {
      const std::string_view chunk = piece.bytes.substr(start, kChunkBytes);
      XXH3_64bits_update(&state, chunk.data(), chunk.size());
      if (piece.file != nullptr) os::evict_mapped(chunk);
    }
  }
  return XXH3_64bits_digest(&state);
}

}  // namespace keel
