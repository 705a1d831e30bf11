#include "ir/cached_attention.h"

namespace keel {

std::string CachedAttention::name() const {
  return "cached_attention" + attention_text(window, softcap) + coding_text();
}

std::string CachedAttention::coding_text() const {
  constexpr std::array kNames{"", " +int8", " +int4", " +float8"};
  return kNames.at(static_cast<size_t>(std::max(codings[0], codings[1])));
}

std::vector<std::string> CachedAttention::faults() const {
  return {length_name +
              " is out of range: the length that it gives does not fit the cache and the new tokens, as when the cache "
              "is full",
          "a token's position is out of range for the rotary table", "a beam of cache_indirection is out of range"};
}

}  // namespace keel
