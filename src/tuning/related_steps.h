// Steps that compute the same GEMM, convolution or attention, and so can go by each other's tuning records. Their texts
// differ only in their options: the words such as "+bias", "+concat=64" and "+causal".
#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

namespace keel::tuning {

// A record holds only the hash of its step's text, so this gives the hashes of the likely relatives, the most alike
// first: the text without some of its options, and then with each plain epilogue in their place.
std::vector<uint64_t> hashes_of_relatives(std::string_view text);

}  // namespace keel::tuning
