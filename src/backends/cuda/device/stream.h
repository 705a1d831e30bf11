// The GPU's Stream. All work goes through these functions, so that record() can put it into a graph instead.
#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <optional>

#include "backends/cuda/device/gpu.h"
#include "backends/cuda/device/graph.h"
#include "backends/cuda/device/launch_shape.h"
#include "backends/cuda/device/staging.h"
#include "plan/device.h"

namespace keel::cuda {

// Where a stream's work goes. Its recordings share this, since they may outlive it.
struct StreamRoute {
  std::shared_ptr<CUstream_st> own;
  std::optional<CUstream> callers;  // between enter_on() and leave()

  [[nodiscard]] CUstream target() const { return callers.value_or(own.get()); }
};

class CudaStream final : public Stream {
 public:
  explicit CudaStream(const Gpu& gpu);
  ~CudaStream() override;
  CudaStream(const CudaStream&) = delete;
  CudaStream& operator=(const CudaStream&) = delete;

  // For the stream that Launch::run receives.
  static CudaStream& of(Stream& stream) { return static_cast<CudaStream&>(stream); }

  // Also orders what follows after the work on the legacy default stream, where other libraries write inputs.
  void enter() override;
  void leave() noexcept override;
  void enter_on(const CallersStream& stream) override;
  [[nodiscard]] bool has_finished() override;
  void finish() noexcept override;
  void upload(void* device, const void* host, int64_t bytes) override;
  void download(void* host, const void* device, int64_t bytes) override;
  void copy(void* to, const void* from, int64_t bytes) override;
  void synchronize() override;
  uint32_t take_fault() override;
  std::unique_ptr<Recording> record(FunctionRef<void()> work) override;
  std::unique_ptr<Recording> record_parts(size_t count, FunctionRef<void(size_t)> part) override;
  [[nodiscard]] bool revise(Recording& recording, size_t part, FunctionRef<void()> work) override;
  double time(FunctionRef<void()> work) override;

  // The arguments must have exactly the types of the kernel's parameters. An empty grid launches nothing.
  template <class... Arguments>
  void launch(const Function& function, const LaunchShape& shape, const Arguments&... arguments) {
    std::array<const void*, sizeof...(Arguments)> addresses{static_cast<const void*>(&arguments)...};
    static constexpr std::array<size_t, sizeof...(Arguments)> kSizes{sizeof(Arguments)...};
    launch_indirect(function, shape, {addresses, kSizes});
  }
  void launch_indirect(const Function& function, const LaunchShape& shape, const KernelArguments& arguments);
  void zero_fill(void* memory, int64_t bytes);

  [[nodiscard]] bool last_went_backward() const { return last_went_backward_; }

  // Where kernels leave a fault. It is mapped host memory, so reading it needs no transfer.
  [[nodiscard]] CUdeviceptr fault_address() const { return fault_address_; }
  // Device memory through which the blocks of one launch work together. Each launch finds it zero and leaves it so.
  [[nodiscard]] uint32_t* counters() const { return static_cast<uint32_t*>(counters_.get()); }

 private:
  [[nodiscard]] CUstream target() const { return route_->target(); }
  Staging& staging(int64_t bytes);
  void put_into(GraphChain& graph, FunctionRef<void()> work);

  CUcontext context_;
  std::shared_ptr<StreamRoute> route_ = std::make_shared<StreamRoute>();
  bool was_captured_ = false;
  Event callers_work_done_;
  Event default_stream_done_;
  Event started_;
  Event ended_;
  std::shared_ptr<void> fault_;
  CUdeviceptr fault_address_ = 0;
  std::shared_ptr<void> counters_;
  std::optional<Staging> staging_;
  GraphChain* recording_ = nullptr;
  bool last_went_backward_ = false;
};

}  // namespace keel::cuda
