// ONNX Runtime's operators that are steps on the host: one reads the bytes of strings, and one is sequential
// throughout.
#include <algorithm>
#include <array>
#include <bit>
#include <cstring>
#include <limits>

#include "onnx/import/registry.h"
#include "onnx/operators/control/nested.h"
#include "onnx/operators/text/text_values.h"

namespace keel::onnx {
namespace {

// The 32-bit form of MurmurHash3.
uint32_t murmur_hash3(std::string_view bytes, uint32_t seed) {
  uint32_t hash = seed;
  for (size_t start = 0; start < bytes.size(); start += 4) {
    const std::string_view piece = bytes.substr(start, 4);
    uint32_t word = 0;
    std::memcpy(&word, piece.data(), piece.size());
    hash ^= std::rotl(word * 0xcc9e2d51U, 15) * 0x1b873593U;
    if (piece.size() == 4) hash = (std::rotl(hash, 13) * 5) + 0xe6546b64U;
  }
  hash ^= static_cast<uint32_t>(bytes.size());
  hash = (hash ^ (hash >> 16)) * 0x85ebca6bU;
  hash = (hash ^ (hash >> 13)) * 0xc2b2ae35U;
  return hash ^ (hash >> 16);
}

Items hash_elements(NodeContext& node) {
  const Value x = node.item(0).tensor();
  const bool is_text = node.item(0).form.is_text;
  if (size_of(x.dtype()) < 4) fail(ErrorCode::InvalidModel, "it is not defined on {}", x.dtype());
  const DType dtype = node.flag("positive", true) ? DType::U32 : DType::I32;
  const auto run = [is_text, seed = static_cast<uint32_t>(node.integer("seed", 0))](const std::vector<Tensor>& inputs,
                                                                                    std::span<int64_t> /*sizes*/) {
    const Tensor& keys = inputs[0];
    const int64_t width = size_of(keys.dtype());
    const Tensor hashes(DType::U32, keys.shape());
    for (int64_t i = 0; i < keys.size(); ++i) {
      const std::string_view key =
          is_text ? RunStrings::current().text(keys.elements<int64_t>()[i]) : keys.bytes().substr(i * width, width);
      hashes.elements<uint32_t>()[i] = murmur_hash3(key, seed);
    }
    return std::vector{hashes};
  };
  return {cast(on_host(node, {"hash", run}, {x}, {{DType::U32, x.shape()}})[0], dtype)};
}

// The rows, then the columns, of the cheapest path from the first element to the last. Where no step is strictly the
// cheapest the path goes along the row, as Whisper's does.
Integers cheapest_path(std::span<const float> costs, int64_t rows, int64_t columns) {
  enum Step : std::uint8_t { kDiagonal, kDown, kAlong };
  constexpr float kNever = std::numeric_limits<float>::infinity();
  std::vector<Step> steps(costs.size());
  std::vector<float> totals(columns + 1, kNever);
  for (int64_t row = 0; row < rows; ++row) {
    float diagonal = row == 0 ? 0 : kNever;
    for (int64_t column = 0; column < columns; ++column) {
      const std::array from{diagonal, totals[column + 1], totals[column]};
      Step step = kAlong;
      if (from[kDiagonal] < from[kDown] && from[kDiagonal] < from[kAlong]) step = kDiagonal;
      if (from[kDown] < from[kDiagonal] && from[kDown] < from[kAlong]) step = kDown;
      steps[(row * columns) + column] = step;
      diagonal = from[kDown];
      totals[column + 1] = costs[(row * columns) + column] + from.at(step);
    }
  }
  Integers path;
  Integers path_columns;
  for (int64_t row = rows - 1, column = columns - 1; row >= 0 && column >= 0;) {
    path.push_back(row);
    path_columns.push_back(column);
    const Step step = steps[(row * columns) + column];
    row -= step == kAlong ? 0 : 1;
    column -= step == kDown ? 0 : 1;
  }
  std::ranges::reverse(path);
  path.insert(path.end(), path_columns.rbegin(), path_columns.rend());
  return path;
}

Values warp_time(NodeContext& node) {
  const Value x = node.input(0, 2);
  const Shape matrix{x.dim(-2), x.dim(-1)};
  node.builder().require(is_equal(x.size(), product(matrix)), "its input has shape {}, but must be one matrix",
                         {x.shape()});
  const auto run = [](const std::vector<Tensor>& inputs, std::span<int64_t> sizes) {
    const Integers path = cheapest_path(inputs[0].elements<float>(), inputs[0].shape()[0], inputs[0].shape()[1]);
    sizes[0] = std::ssize(path) / 2;
    return std::vector{Tensor::of(DType::I64, {2, sizes[0]}, path)};
  };
  const Dim length = new_size(node);
  const Value costs = reshape(cast(x, DType::F32), matrix);
  return {cast(on_host(node, {"warp time", run}, {costs}, {{DType::I64, {2, length}}}, {length})[0], DType::I32)};
}

}  // namespace

Operators contrib_host_operators() {
  static constexpr auto kRows = std::to_array<Operator>({
      {"com.microsoft.DynamicTimeWarping", warp_time},
      {"com.microsoft.MurmurHash3", hash_elements},
  });
  return kRows;
}

}  // namespace keel::onnx
