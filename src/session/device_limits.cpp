#include "session/device_limits.h"

#include <algorithm>
#include <array>
#include <chrono>
#include <cstring>

#include "os/memory.h"

namespace keel::session {
namespace {

// Of several tries by the wall clock, from the fastest to the slowest.
template <size_t kTries>
std::array<double, kTries> times_of(FunctionRef<void()> work) {
  std::array<double, kTries> times{};
  for (double& seconds : times) {
    const auto start = std::chrono::steady_clock::now();
    work();
    seconds = std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
  }
  std::ranges::sort(times);
  return times;
}

void measure_launches(const Session& session, Stream& stream, KeelrtDeviceLimits& limits) {
  constexpr int kChain = 200;
  EmptyKernel empty(session);
  const auto launch_chain = [&] {
    for (int i = 0; i < kChain; ++i) empty.launch(stream);
  };
  const std::unique_ptr<Recording> chain = session.device().info().records ? stream.record(launch_chain) : nullptr;
  std::array<double, 9> times{};
  for (double& seconds : times) seconds = stream.time([&] { chain ? chain->replay() : launch_chain(); });
  limits.launch_seconds = std::ranges::min(times) / kChain;
  limits.round_trip_seconds = times_of<51>([&] {
    empty.launch(stream);
    stream.synchronize();
  })[25];
}

void measure_copies(Device& device, Stream& stream, KeelrtDeviceLimits& limits) {
  constexpr int64_t kBytes = int64_t{32} << 20;
  const std::shared_ptr<void> remote = device.allocate(kBytes);
  const auto measure = [&](const std::shared_ptr<void>& host, double& upward, double& downward) {
    if (!host) return;
    std::memset(host.get(), 1, kBytes);
    upward = kBytes / times_of<4>([&] {
                        stream.upload(remote.get(), host.get(), kBytes);
                        stream.synchronize();
                      }).front();
    downward = kBytes / times_of<4>([&] { stream.download(host.get(), remote.get(), kBytes); }).front();
  };
  measure(device.allocate_pinned(kBytes), limits.pinned_upload_bytes_per_second,
          limits.pinned_download_bytes_per_second);
  measure(os::allocate(kBytes), limits.pageable_upload_bytes_per_second, limits.pageable_download_bytes_per_second);
}

}  // namespace

EmptyKernel::EmptyKernel(const Session& session) {
  const std::unique_ptr<Target> target = session.backend().make_target();
  const loop::Program program{
      .extents = {1}, .code = {{DType::F32, loop::Literal{}}}, .outputs = {{.store = {.strides = {1}}}}};
  kernel_ = target->make_kernel(program, nullptr);
  target->finish();
  launch_ = kernel_->bind({});
  output_ = session.device().allocate(sizeof(float));
  workspace_ = session.device().allocate(launch_->workspace_bytes());
}

void EmptyKernel::launch(Stream& stream) {
  void* const output = output_.get();
  launch_->run(stream, {&output, 1}, workspace_.get());
}

KeelrtDeviceLimits measure_limits(const Session& session) {
  Device& device = session.device();
  KeelrtDeviceLimits limits{.struct_size = sizeof(KeelrtDeviceLimits)};
  const auto arithmetic_rate = [&](Precision precision) {
    const Ceilings ceilings = device.measure_ceilings(precision);
    limits.bytes_per_second = std::max(limits.bytes_per_second, ceilings.bytes_per_second);
    return ceilings.flops_per_second;
  };
  limits.float32_flops_per_second = arithmetic_rate(Precision::Fp32);
  if (session.precision() == Precision::Tf32) limits.tf32_flops_per_second = arithmetic_rate(Precision::Tf32);
  if (!device.info().is_host) limits.half_flops_per_second = arithmetic_rate(Precision::Fp16);
  const std::unique_ptr<Stream> stream = device.make_stream();
  const StreamScope scope(*stream);
  measure_launches(session, *stream, limits);
  if (!device.info().is_host) measure_copies(device, *stream, limits);
  return limits;
}

}  // namespace keel::session
