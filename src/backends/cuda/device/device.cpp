#include "backends/cuda/device/device.h"

#include <algorithm>
#include <limits>
#include <utility>

#include "backends/cuda/device/stream.h"
#include "backends/cuda/kernels/probes.h"
#include "base/error.h"

namespace keel::cuda {
namespace {

// The least time of several tries; the first ones wake the GPU's clocks.
double best_seconds(CudaStream& stream, FunctionRef<void()> work) {
  constexpr int kTries = 12;
  double best = std::numeric_limits<double>::infinity();
  for (int i = 0; i < kTries; ++i) best = std::min(best, stream.time(work));
  return best;
}

struct ArithmeticProbe {
  Tier tier;
  std::string name;
  int64_t flops_per_step;  // for one block
};

ArithmeticProbe arithmetic_probe(Tier tier, Precision precision) {
  constexpr int64_t kWarps = kProbeThreads / 32;
  if (precision == Precision::Fp32 || tier == Tier::Fma) {
    return {.tier = Tier::Fma, .name = "probe_fma", .flops_per_step = int64_t{2} * kProbeThreads * kFmasPerStep};
  }
  const int64_t depth = precision == Precision::Tf32 || tier == Tier::Mma75 ? 8 : 16;
  const int64_t columns = tier == Tier::Hopper ? kWgmmaColumns : 8;
  return {.tier = tier,
          .name = formatted("probe_{}", precision),
          .flops_per_step = 2 * kWarps * kProductsPerStep * 16 * columns * depth};
}

// By default a capture forbids allocating, on every thread. That is for memory which a graph would outlive, and this
// lifts the ban for the calling thread.
class RelaxedCapture {
 public:
  RelaxedCapture() { check(driver().cuThreadExchangeStreamCaptureMode(&mode_), "set the thread's capture mode"); }
  ~RelaxedCapture() { driver().cuThreadExchangeStreamCaptureMode(&mode_); }
  RelaxedCapture(const RelaxedCapture&) = delete;
  RelaxedCapture& operator=(const RelaxedCapture&) = delete;

 private:
  CUstreamCaptureMode mode_ = CU_STREAM_CAPTURE_MODE_RELAXED;
};

// The context must be current, since that says whose default streams are meant.
CallersStream describe_stream(CUstream stream, CUcontext context) {
  constexpr std::string_view kAction = "use the given CUDA stream";
  CUstreamCaptureStatus capture = CU_STREAM_CAPTURE_STATUS_NONE;
  check(driver().cuStreamIsCapturing(stream, &capture), kAction);
  // Other questions about a stream may end its capture.
  if (capture != CU_STREAM_CAPTURE_STATUS_NONE) return {.handle = stream, .is_capturing = true};
  CUcontext owner = nullptr;
  check(driver().cuStreamGetCtx(stream, &owner), kAction);
  if (owner != context)
    fail(ErrorCode::InvalidArgument, "the stream does not belong to the primary CUDA context of the engine's GPU");
  unsigned long long id = 0;
  check(driver().cuStreamGetId(stream, &id), kAction);
  return {.handle = stream, .id = id};
}

class CudaDevice final : public Device {
 public:
  CudaDevice(Gpu& gpu, Tier tier, DeviceInfo info) : gpu_(gpu), tier_(tier), info_(std::move(info)) {}

  [[nodiscard]] const DeviceInfo& info() const override { return info_; }
  std::shared_ptr<void> allocate(int64_t bytes) override { return gpu_.allocate(bytes); }
  std::shared_ptr<void> allocate_pinned(int64_t bytes) override {
    const ContextScope scope(gpu_.context());
    return cuda::allocate_pinned(gpu_.context(), std::max<int64_t>(bytes, 1));
  }
  std::unique_ptr<Stream> make_stream() override { return std::make_unique<CudaStream>(gpu_); }
  void use_stream(void* handle, FunctionRef<void(const CallersStream&)> work) override {
    const ContextScope scope(gpu_.context());
    const RelaxedCapture relaxed;
    work(describe_stream(static_cast<CUstream>(handle), gpu_.context()));
  }

  Ceilings measure_ceilings(Precision precision) override {
    CudaStream stream(gpu_);
    const StreamScope scope(stream);
    return {.flops_per_second = measure_arithmetic(stream, precision), .bytes_per_second = measure_copy(stream)};
  }

 private:
  double measure_arithmetic(CudaStream& stream, Precision precision) {
    const ArithmeticProbe probe = arithmetic_probe(tier_, precision);
    const Function function = gpu_.function("probes", probe.tier, probe.name);
    const LaunchShape shape{.blocks = {int64_t{4} * gpu_.properties().multiprocessors}, .threads = {kProbeThreads}};
    const std::shared_ptr<void> sink = allocate(sizeof(float));
    const int steps = 2048;
    const double seconds = best_seconds(stream, [&] { stream.launch(function, shape, sink.get(), steps); });
    return static_cast<double>(shape.blocks.x * steps * probe.flops_per_step) / seconds;
  }

  double measure_copy(CudaStream& stream) {
    // Far more than the cache holds, and queued several times so that the cost of starting is spread.
    constexpr int kCopies = 4;
    const int64_t bytes = std::max<int64_t>(int64_t{8} * gpu_.properties().l2_bytes, int64_t{128} << 20);
    const std::shared_ptr<void> from = allocate(bytes);
    const std::shared_ptr<void> to = allocate(bytes);
    const double seconds = best_seconds(stream, [&] {
      for (int i = 0; i < kCopies; ++i) stream.copy(to.get(), from.get(), bytes);
    });
    return static_cast<double>(2 * bytes * kCopies) / seconds;
  }

  Gpu& gpu_;
  Tier tier_;
  DeviceInfo info_;
};

}  // namespace

std::shared_ptr<Device> make_device(Gpu& gpu, Tier tier, DeviceInfo info) {
  return std::make_shared<CudaDevice>(gpu, tier, std::move(info));
}

}  // namespace keel::cuda
