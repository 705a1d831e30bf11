// A graph could say the same, but folding it would take seconds for each layer of a real model.
#include "onnx/operators/nn/float4_experts.h"

#include <algorithm>
#include <cstdint>

namespace keel::onnx {

Tensor with_fields_transposed(const Tensor& bytes) {
  // So many pairs of rows stay in the cache while each of their columns is written as one run.
  constexpr int64_t kBand = 64;
  const int64_t pairs = bytes.shape()[1] / 2;
  const int64_t width = bytes.shape()[2];
  Tensor result(DType::U8, {bytes.shape()[0], 2 * width, pairs});
  for (int64_t start = 0; start < bytes.size(); start += 2 * pairs * width) {
    const auto* from = reinterpret_cast<const uint8_t*>(bytes.bytes().data()) + start;
    uint8_t* to = result.elements<uint8_t>().data() + start;
    for (int64_t first = 0; first < pairs; first += kBand) {
      const int64_t end = std::min(first + kBand, pairs);
      for (int64_t column = 0; column < width; ++column) {
        for (int64_t pair = first; pair < end; ++pair) {
          const unsigned upper = from[(2 * pair * width) + column];
          const unsigned lower = from[(((2 * pair) + 1) * width) + column];
          to[(2 * column * pairs) + pair] = static_cast<uint8_t>((upper & 15U) | (lower << 4U));
          to[(((2 * column) + 1) * pairs) + pair] = static_cast<uint8_t>((upper >> 4U) | (lower & 240U));
        }
      }
    }
  }
  if (bytes.storage().file != nullptr) os::evict_mapped(bytes.bytes());
  return result;
}

}  // namespace keel::onnx
