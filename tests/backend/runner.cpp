#include "backend/runner.h"

#include <algorithm>
#include <cstring>

#include "backend/protected_page.h"
#include "base/checked.h"

namespace keel::test {
namespace {

constexpr int64_t kMargin = 4096;
constexpr int64_t kWorkspaceAlignment = 64;

// A copy of an array on the device, between poisoned margins and no better aligned than it must be.
class GuardedBuffer {
 public:
  GuardedBuffer(Device& device, Stream& stream, const Array& contents, int64_t alignment)
      : stream_(&stream), dtype_(contents.dtype()), size_(contents.size()) {
    alignment = std::max(alignment, size_of(dtype_));
    const int64_t padded = round_up(contents.bytes(), alignment);
    if (device.info().is_host) {
      total_ = round_up(kMargin + padded, page_bytes());
      offset_ = total_ - padded;
      memory_ = allocate_before_protected_page(total_);
    } else {
      offset_ = kMargin + alignment;
      total_ = offset_ + padded + kMargin;
      memory_ = device.allocate(total_);
    }
    const std::vector<uint8_t> margin(std::max(offset_, total_ - offset_ - contents.bytes()), kPoison);
    stream.upload(memory_.get(), margin.data(), offset_);
    if (size_ != 0) stream.upload(address(), contents.data(), contents.bytes());
    const int64_t tail = total_ - offset_ - contents.bytes();
    if (tail != 0) stream.upload(address() + contents.bytes(), margin.data(), tail);
  }

  [[nodiscard]] uint8_t* address() const { return static_cast<uint8_t*>(memory_.get()) + offset_; }

  // Poisons the buffer, so that a launch which keeps its address gives itself away. Null if a margin was written.
  std::optional<Array> take() {
    Array contents(dtype_, size_);
    std::vector<uint8_t> margins(total_ - contents.bytes());
    const int64_t tail = std::ssize(margins) - offset_;
    stream_->download(margins.data(), memory_.get(), offset_);
    if (tail != 0) stream_->download(&margins[offset_], address() + contents.bytes(), tail);
    if (size_ != 0) {
      stream_->download(contents.data(), address(), contents.bytes());
      const Array poison(DType::U8, std::min(contents.bytes(), kMargin));
      stream_->upload(address(), poison.data(), poison.bytes());
    }
    if (std::ranges::count(margins, kPoison) != std::ssize(margins)) return std::nullopt;
    return contents;
  }

 private:
  Stream* stream_;
  DType dtype_;
  int64_t size_;
  int64_t offset_ = 0;
  int64_t total_ = 0;
  std::shared_ptr<void> memory_;
};

// One run of a launch. Its buffers stay allocated, so the next one gets other addresses.
class Trial {
 public:
  Trial(Device& device, Stream& stream, int64_t alignment)
      : device_(&device), stream_(&stream), alignment_(alignment) {}

  void run(Launch& launch, const Inputs& inputs, uint8_t scratch_byte, bool recorded, Result& result) {
    std::vector<void*> operands;
    for (const std::optional<Array>& input : inputs) operands.push_back(input ? place(*input, alignment_) : nullptr);
    for (const Array& output : result.outputs) operands.push_back(place(output, alignment_));
    Array scratch(DType::U8, launch.workspace_bytes());
    std::fill_n(scratch.data(), scratch.bytes(), scratch_byte);
    void* workspace = place(scratch, kWorkspaceAlignment);

    const auto work = [&] { launch.run(*stream_, operands, workspace); };
    const std::unique_ptr<Recording> recording = recorded ? stream_->record(work) : nullptr;
    if (recording) {
      recording->replay();
    } else {
      work();
    }
    stream_->synchronize();
    result.fault = stream_->take_fault();

    for (const std::optional<Array>& input : inputs) {
      if (input && take("an input") != *input) fail(ErrorCode::Internal, "an input was changed");
    }
    for (Array& output : result.outputs) output = take("an output");
    take("the workspace");
  }

 private:
  void* place(const Array& contents, int64_t alignment) {
    return buffers_.emplace_back(*device_, *stream_, contents, alignment).address();
  }

  Array take(std::string_view what) {
    std::optional<Array> contents = buffers_[taken_++].take();
    if (!contents) fail(ErrorCode::Internal, "memory beside {} was written", what);
    return std::move(*contents);
  }

  Device* device_;
  Stream* stream_;
  int64_t alignment_;
  std::vector<GuardedBuffer> buffers_;
  size_t taken_ = 0;
};

}  // namespace

Dim symbol(SymbolId id) {
  return Dim(Symbol{.id = id, .name = formatted("s{}", id), .range = {0, 1 << 30}, .from_input_shape = true});
}

Runner::Runner(const Backend& backend, const Operation& operation, const Array* packed_weights)
    : device_(backend.device()), stream_(device_->make_stream()) {
  const std::unique_ptr<Target> target = backend.make_target();
  alignment_ = target->traits().alignment;
  if (packed_weights == nullptr) {
    kernels_.push_back(target->make_kernel(operation, nullptr));
  } else {
    // The weights are valid only during the call. Empty ones still need an address.
    std::vector<uint8_t> weights(packed_weights->bytes() + 1);
    std::copy_n(packed_weights->data(), packed_weights->bytes(), weights.begin());
    kernels_.push_back(target->make_kernel(operation, weights.data()));
    std::ranges::fill(weights, kPoison);
  }
  target->finish();
}

Runner::Runner(const Backend& backend, const std::vector<Operation>& operations)
    : device_(backend.device()), stream_(device_->make_stream()) {
  const std::unique_ptr<Target> target = backend.make_target();
  alignment_ = target->traits().alignment;
  for (const Operation& operation : operations) kernels_.push_back(target->make_kernel(operation, nullptr));
  target->finish();
}

Result Runner::run(const Sizes& sizes, const Inputs& inputs, const std::vector<Array>& outputs,
                   size_t operation) const {
  const StreamScope scope(*stream_);
  const std::unique_ptr<Launch> launch = kernels_.at(operation)->bind(sizes);
  Result first{.outputs = outputs, .context = formatted("{} at sizes [{}]", launch->name(), joined(sizes, ", "))};
  Result second = first;
  try {
    Trial direct(*device_, *stream_, alignment_);
    Trial repeated(*device_, *stream_, alignment_);
    direct.run(*launch, inputs, kPoison, false, first);
    repeated.run(*launch, inputs, 0x5a, device_->info().records, second);
    for (size_t i = 0; i < outputs.size(); ++i) {
      const std::string problem = mismatch(second.outputs[i], first.outputs[i]);
      if (!problem.empty()) fail(ErrorCode::Internal, "the second run differs from the first: {}", problem);
    }
    if ((first.fault == 0) != (second.fault == 0)) fail(ErrorCode::Internal, "only one of two runs left a fault");
  } catch (const Error& error) {
    throw error.at_node(first.context);
  }
  return first;
}

}  // namespace keel::test
