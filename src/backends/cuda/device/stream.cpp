#include "backends/cuda/device/stream.h"

#include <atomic>
#include <limits>
#include <utility>

#include "base/error.h"

namespace keel::cuda {
namespace {

struct GraphRecording final : Recording {
  GraphRecording(CUcontext context, std::shared_ptr<const StreamRoute> its_route)
      : graph(context), route(std::move(its_route)) {}

  void replay() override { graph.launch(route->target()); }

  GraphChain graph;
  std::shared_ptr<const StreamRoute> route;
  std::vector<bool> follows_backward;  // last_went_backward() before each part
};

CUlaunchConfig launch_config(const LaunchShape& shape) {
  constexpr int64_t kMostRows = 65535;
  if (shape.blocks.x > std::numeric_limits<int32_t>::max() || shape.blocks.y > kMostRows ||
      shape.blocks.z > kMostRows) {
    fail(ErrorCode::Unsupported, "a launch of {}x{}x{} blocks is too large for the GPU; use smaller inputs",
         shape.blocks.x, shape.blocks.y, shape.blocks.z);
  }
  return {.gridDimX = static_cast<unsigned>(shape.blocks.x),
          .gridDimY = static_cast<unsigned>(shape.blocks.y),
          .gridDimZ = static_cast<unsigned>(shape.blocks.z),
          .blockDimX = static_cast<unsigned>(shape.threads.x),
          .blockDimY = static_cast<unsigned>(shape.threads.y),
          .blockDimZ = static_cast<unsigned>(shape.threads.z),
          .sharedMemBytes = static_cast<unsigned>(shape.shared_bytes)};
}

}  // namespace

CudaStream::CudaStream(const Gpu& gpu) : context_(gpu.context()) {
  const ContextScope scope(context_);
  CUstream stream = nullptr;
  check(driver().cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING), "create a CUDA stream");
  route_->own = owned(context_, stream, driver().cuStreamDestroy);
  callers_work_done_ = make_event(context_, CU_EVENT_DISABLE_TIMING);
  default_stream_done_ = make_event(context_, CU_EVENT_DISABLE_TIMING);
  started_ = make_event(context_, CU_EVENT_DEFAULT);
  ended_ = make_event(context_, CU_EVENT_DEFAULT);
  fault_ = allocate_pinned(context_, sizeof(uint32_t));
  if (!fault_) fail(ErrorCode::OutOfMemory, "the system has no pinned host memory left for a CUDA stream");
  *static_cast<uint32_t*>(fault_.get()) = 0;
  check(driver().cuMemHostGetDevicePointer(&fault_address_, fault_.get(), 0), "map host memory");
  constexpr int64_t kCounterBytes = 512;
  counters_ = gpu.allocate(kCounterBytes);
  zero_fill(counters_.get(), kCounterBytes);
  // The first launch may go to a stream of the caller's.
  check(driver().cuStreamSynchronize(stream), "prepare a CUDA stream");
}

// Queued work may still use the fault flag and the staging ring.
CudaStream::~CudaStream() {
  if (driver().cuCtxPushCurrent(context_) != CUDA_SUCCESS) return;
  driver().cuStreamSynchronize(target());
  driver().cuCtxPopCurrent(nullptr);
}

void CudaStream::enter() {
  check(driver().cuCtxPushCurrent(context_), "select the GPU");
  // Asking is cheaper than an event, and the default stream is usually idle.
  if (driver().cuStreamQuery(CU_STREAM_LEGACY) == CUDA_SUCCESS) return;
  CUresult result = driver().cuEventRecord(default_stream_done_.get(), CU_STREAM_LEGACY);
  if (result == CUDA_SUCCESS) result = driver().cuStreamWaitEvent(target(), default_stream_done_.get(), 0);
  if (result != CUDA_SUCCESS) leave();
  check(result, "wait for the default CUDA stream");
}

void CudaStream::enter_on(const CallersStream& stream) {
  check(driver().cuCtxPushCurrent(context_), "select the GPU");
  route_->callers = static_cast<CUstream>(stream.handle);
  was_captured_ = stream.is_capturing;
}

// The caller may destroy its stream at any time, so an event marks the end of the work.
void CudaStream::leave() noexcept {
  if (route_->callers && !was_captured_ && driver().cuEventRecord(callers_work_done_.get(), target()) != CUDA_SUCCESS)
    driver().cuStreamSynchronize(target());
  route_->callers.reset();
  driver().cuCtxPopCurrent(nullptr);
}

bool CudaStream::has_finished() {
  const ContextScope scope(context_);
  return !was_captured_ && driver().cuEventQuery(callers_work_done_.get()) == CUDA_SUCCESS;
}

// A graph of the caller's may be running on any stream.
void CudaStream::finish() noexcept {
  if (driver().cuCtxPushCurrent(context_) != CUDA_SUCCESS) return;
  was_captured_ ? driver().cuCtxSynchronize() : driver().cuEventSynchronize(callers_work_done_.get());
  driver().cuCtxPopCurrent(nullptr);
}

Staging& CudaStream::staging(int64_t bytes) {
  ensure(recording_ == nullptr, "a transfer cannot be recorded");
  ensure(!route_->callers, "a transfer cannot be queued on the caller's stream");
  if (staging_ && !staging_->is_small_for(bytes)) return *staging_;
  // Uploads may still read the smaller ring.
  if (staging_) synchronize();
  return staging_.emplace(context_, target(), bytes);
}

void CudaStream::upload(void* device, const void* host, int64_t bytes) {
  if (bytes > 0) staging(bytes).upload(device, host, static_cast<size_t>(bytes));
}

void CudaStream::download(void* host, const void* device, int64_t bytes) {
  if (bytes > 0) {
    staging(bytes).download(host, device, static_cast<size_t>(bytes));
  } else {
    synchronize();
  }
}

void CudaStream::copy(void* to, const void* from, int64_t bytes) {
  if (bytes == 0) return;
  if (recording_ != nullptr) {
    recording_->add_copy(to, from, bytes);
  } else {
    check(driver().cuMemcpyDtoDAsync(device_address(to), device_address(from), static_cast<size_t>(bytes), target()),
          "copy within the GPU");
  }
}

void CudaStream::zero_fill(void* memory, int64_t bytes) {
  if (bytes == 0) return;
  if (recording_ != nullptr) {
    recording_->add_zero_fill(memory, bytes);
  } else {
    check(driver().cuMemsetD8Async(device_address(memory), 0, static_cast<size_t>(bytes), target()),
          "clear GPU memory");
  }
}

void CudaStream::launch_indirect(const Function& function, const LaunchShape& shape, const KernelArguments& arguments) {
  if (shape.blocks.count() == 0) return;
  last_went_backward_ = shape.backward;
  CUlaunchConfig config = launch_config(shape);
  std::array<CUlaunchAttribute, 2> attributes{};
  const bool clustered = shape.cluster.count() > 1;
  if (clustered) {
    CUlaunchAttribute& cluster = attributes[config.numAttrs++];
    cluster.id = CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION;
    cluster.value.clusterDim = {.x = static_cast<unsigned>(shape.cluster.x),
                                .y = static_cast<unsigned>(shape.cluster.y),
                                .z = static_cast<unsigned>(shape.cluster.z)};
  }
  if (recording_ != nullptr) {
    recording_->add_kernel(function, config, clustered ? attributes.data() : nullptr, arguments);
    return;
  }
  if (function.waits) {
    CUlaunchAttribute& early_start = attributes[config.numAttrs++];
    early_start.id = CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION;
    early_start.value.programmaticStreamSerializationAllowed = 1;
  }
  config.hStream = target();
  config.attrs = attributes.data();
  void** addresses = const_cast<void**>(arguments.addresses.data());  // the driver only reads them
  check(driver().cuLaunchKernelEx(&config, function.handle, addresses, nullptr), "launch a kernel");
}

void CudaStream::synchronize() { check(driver().cuStreamSynchronize(target()), "finish the GPU's work"); }

uint32_t CudaStream::take_fault() {
  const std::atomic_ref flag(*static_cast<uint32_t*>(fault_.get()));
  return flag.load() == 0 ? 0 : flag.exchange(0);
}

void CudaStream::put_into(GraphChain& graph, FunctionRef<void()> work) {
  recording_ = &graph;
  try {
    work();
  } catch (...) {
    recording_ = nullptr;
    throw;
  }
  recording_ = nullptr;
}

std::unique_ptr<Recording> CudaStream::record(FunctionRef<void()> work) {
  auto recording = std::make_unique<GraphRecording>(context_, route_);
  put_into(recording->graph, work);
  recording->graph.instantiate();
  return recording;
}

std::unique_ptr<Recording> CudaStream::record_parts(size_t count, FunctionRef<void(size_t)> part) {
  auto recording = std::make_unique<GraphRecording>(context_, route_);
  for (size_t index = 0; index < count; ++index) {
    recording->follows_backward.push_back(last_went_backward_);
    put_into(recording->graph, [&] { part(index); });
    recording->graph.end_part();
  }
  recording->graph.instantiate();
  recording->graph.upload(target());
  return recording;
}

bool CudaStream::revise(Recording& recording, size_t part, FunctionRef<void()> work) {
  auto& revised = static_cast<GraphRecording&>(recording);
  last_went_backward_ = revised.follows_backward[part];
  revised.graph.begin_revision(part);
  put_into(revised.graph, work);
  return revised.graph.end_revision();
}

double CudaStream::time(FunctionRef<void()> work) {
  constexpr std::string_view kAction = "time the GPU's work";
  check(driver().cuEventRecord(started_.get(), target()), kAction);
  work();
  check(driver().cuEventRecord(ended_.get(), target()), kAction);
  check(driver().cuEventSynchronize(ended_.get()), kAction);
  float milliseconds = 0;
  check(driver().event_milliseconds(&milliseconds, started_.get(), ended_.get()), kAction);
  return milliseconds * 1e-3;
}

}  // namespace keel::cuda
