#include "ir/cached_attention.h"

namespace keel {

std::string CachedAttention::name() const { return "cached_attention" + attention_text(window, softcap); }

std::vector<std::string> CachedAttention::faults() {
  return {"seqlens_k is out of range: the length that it gives does not fit the cache and the new tokens",
          "a token's position is out of range for the rotary table"};
}

}  // namespace keel
