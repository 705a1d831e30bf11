#include "compiler/planning/constant_uploader.h"

#include <algorithm>

#include "base/checked.h"
#include "compiler/planning/banded_constant.h"
#include "ir/view.h"
#include "os/threads.h"
#include "reference/evaluate.h"
#include "reference/folding_limit.h"

namespace keel::compiler {
namespace {

// What a thread takes at a time. It stays in that core's cache while it is transposed.
constexpr int64_t kTaskBytes = int64_t{512} << 10;
// Below this, threads save less than they take to start.
constexpr int64_t kLeastParallelBytes = int64_t{2} << 20;
// A band of a transposed matrix reads whole cache lines.
constexpr int64_t kLeastBandRows = 32;
constexpr int kMostThreads = 12;

Tensor part_of(const Tensor& whole, int64_t first, std::vector<int64_t> shape) {
  const int64_t size = size_of(whole.dtype());
  SharedBytes bytes = whole.storage();
  bytes.bytes = bytes.bytes.substr(first * size, checked_product(shape) * size);
  return {whole.dtype(), std::move(shape), std::move(bytes)};
}

}  // namespace

ConstantUploader::ConstantUploader(Device& device, Stream& stream, UploadedWeights& weights)
    : device_(device), stream_(stream), weights_(weights), threads_(std::min(os::usable_threads(), kMostThreads)) {}

Tensor ConstantUploader::evaluate(Ref value) {
  const Ref source = value.unreshaped();
  const std::vector<int64_t> shape = keel::evaluate(value.shape(), {});
  if (const auto* constant = source.as<op::Constant>()) return constant->tensor.reshaped(shape);
  if (reference::constant_bytes(value) < kLeastParallelBytes ||
      !is<op::Transpose, op::Slice, op::Cast, op::Concat, op::Map, op::Pad>(source.node()->op))
    return reference::evaluate_constant(value);
  reference::check_folded_bytes(value.graph(), ancestors(value));
  Tensor result(value.dtype(), shape);
  write(source, result);
  return result;
}

void ConstantUploader::write(Ref value, const Tensor& to) {
  value = value.unreshaped();
  if (value.size() == 0) return;
  if (value.as<op::Cast>() != nullptr && value.dtype() == to.dtype()) {
    write(value.input(0), to);
    return;
  }
  if (const auto* concat = value.as<op::Concat>(); concat != nullptr && concat->axis == 0) {
    int64_t first = 0;
    for (const ValueId id : value.node()->inputs) {
      const Ref part(value.graph(), id);
      write(part, part_of(to, first, {part.size().value()}));
      first += part.size().value();
    }
    return;
  }

  const View view =
      view_of(value, [](ValueId) { return false; }).value_or(View{value.id(), dense_layout(value.shape())});
  const Ref base(value.graph(), view.base);
  const auto* constant = base.as<op::Constant>();
  Tensor source = constant != nullptr ? constant->tensor : compute(base);
  if (reinterpret_cast<uintptr_t>(source.data()) % size_of(source.dtype()) != 0) source = source.in_memory();
  std::vector<int64_t> shape = keel::evaluate(value.shape(), {});
  std::vector<int64_t> strides = keel::evaluate(view.layout.strides, {});
  if (shape.empty()) shape = strides = {1};
  const int64_t row = value.size().value() / shape[0];
  const int64_t rows = round_up(ceil_div(kTaskBytes, row * size_of(to.dtype())), kLeastBandRows);
  in_parallel(ceil_div(shape[0], rows), [&](int64_t task, int /*seat*/) {
    std::vector<int64_t> band = shape;
    band[0] = std::min(rows, shape[0] - (task * rows));
    const Tensor target = part_of(to, task * rows * row, band);
    const int64_t offset = view.layout.offset.value() + (task * rows * strides[0]);
    if (source.dtype() == to.dtype()) {
      reference::strided_copy(source, strides, offset, target);
    } else {
      std::ranges::copy(reference::strided_copy(source, band, strides, offset).cast(to.dtype()).bytes(), target.data());
    }
  });
  os::evict_mapped(source.bytes());
}

Tensor ConstantUploader::compute(Ref value) {
  if (value.rank() == 0 || reference::constant_bytes(value) < kLeastParallelBytes ||
      !is<op::Map, op::Cast, op::Pad>(value.node()->op))
    return reference::evaluate_constant(value);
  const BandedConstant banded(value);
  const Tensor result(value.dtype(), keel::evaluate(value.shape(), {}));
  const int64_t all_rows = result.shape()[0];
  const int64_t row = result.size() / all_rows;
  // Larger temporaries would each get fresh pages, whose faults take longer than the arithmetic.
  constexpr int64_t kBandElements = 16 << 10;
  constexpr int64_t kLeastRows = 8;
  const int64_t rows = std::max(kBandElements / row, kLeastRows);
  in_parallel(ceil_div(all_rows, rows), [&](int64_t task, int /*seat*/) {
    const Tensor band = banded.band(task * rows, std::min(rows, all_rows - (task * rows)));
    std::ranges::copy(band.bytes(), result.data() + (task * rows * row * size_of(result.dtype())));
  });
  return result;
}

std::shared_ptr<void> ConstantUploader::upload(const Tensor& tensor) {
  const std::string_view bytes = tensor.bytes();
  const StreamScope scope(stream_);
  std::shared_ptr<void> uploaded = weights_.share(bytes, stream_, [&] {
    std::shared_ptr<void> memory = device_.allocate(std::ssize(bytes));
    stream_.upload(memory.get(), bytes.data(), std::ssize(bytes));
    return memory;
  });
  os::evict_mapped(bytes);
  return uploaded;
}

void ConstantUploader::in_parallel(int64_t tasks, FunctionRef<void(int64_t, int)> work) {
  if (!team_) team_ = std::make_unique<ThreadTeam>(threads_);
  team_->run(tasks, threads_, work);
}

}  // namespace keel::compiler
