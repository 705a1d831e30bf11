#include "piecewise/workspace.h"

#include <algorithm>
#include <bit>

#include "base/checked.h"
#include "reference/evaluate.h"

namespace keel::piecewise {
namespace {

constexpr int64_t kLargeBlock = int64_t{1} << 20;

// Rounds up to one of a few size classes, so that a value which grows a little in each iteration seldom needs a new
// block.
int64_t block_size(int64_t bytes) {
  constexpr int64_t kLeast = 256;
  const auto step = static_cast<int64_t>(std::bit_floor(static_cast<uint64_t>(std::max(bytes, kLeast))));
  return round_up(std::clamp(bytes, kLeast, kDimLimit), bytes < kLargeBlock ? step : step / 8);
}

bool is_free(const std::shared_ptr<void>& block) { return block.use_count() == 1; }

}  // namespace

Array Workspace::allocate(DType dtype, Sizes shape) {
  Array array{dtype, std::move(shape)};
  const int64_t bytes = std::max(block_size(array.bytes()), array.bytes());
  const auto [first, end] = blocks_.equal_range(bytes);
  auto found = std::find_if(first, end, [](const auto& block) { return is_free(block.second); });
  if (found == end) {
    if (bytes >= kLargeBlock)
      std::erase_if(blocks_, [](const auto& block) { return block.first >= kLargeBlock && is_free(block.second); });
    found = blocks_.emplace(bytes, host_.device.allocate(bytes));
  }
  array.memory = found->second;
  return array;
}

Array Workspace::borrow(DType dtype, Sizes shape, const runtime::Memory& memory) {
  if (memory.on_device || host_.device.info().is_host)
    return {dtype, std::move(shape), {std::shared_ptr<void>(), memory.data}};
  Array array = allocate(dtype, std::move(shape));
  host_.copy({array.memory.get(), true}, memory, array.bytes());
  return array;
}

Array Workspace::write(const Tensor& tensor) {
  Array array = allocate(tensor.dtype(), tensor.shape());
  host_.copy({array.memory.get(), true}, {tensor.data(), false}, array.bytes());
  return array;
}

Tensor Workspace::read(const Array& array) const {
  if (array.constant) return reference::evaluate_constant({*array.constant, array.constant->outputs[0]});
  Tensor tensor(array.dtype, array.shape);
  host_.copy({tensor.data(), false}, {array.memory.get(), true}, array.bytes());
  return tensor;
}

Array Workspace::in_memory(const Array& array) { return array.constant ? write(read(array)) : array; }

void Workspace::copy(const Array& to, const Array& from) {
  const Array source = in_memory(from);
  host_.copy({to.memory.get(), true}, {source.memory.get(), true}, source.bytes());
}

void Workspace::trim() {
  int64_t room = 16 * kLargeBlock;
  auto block = blocks_.begin();
  for (; block != blocks_.end() && block->first <= room; ++block) room -= block->first;
  blocks_.erase(block, blocks_.end());
}

void ArrayAppender::append(Workspace& workspace, const Array& array) {
  if (store_.memory && store_.dtype != array.dtype)
    fail(ErrorCode::InvalidModel, "a value is {} and {} in two iterations", store_.dtype, array.dtype);
  const int64_t size = checked_add(size_, checked_product(array.shape));
  if (!store_.memory || size > store_.shape[0]) {
    Array larger = workspace.allocate(array.dtype, {std::max(size, 2 * size_)});
    if (store_.memory) workspace.copy(larger, all({size_}));
    store_ = std::move(larger);
  }
  workspace.copy(store_.view(size_, array.shape), array);
  size_ = size;
}

}  // namespace keel::piecewise
