#include "simulator/device.h"

#include <algorithm>
#include <atomic>
#include <cstring>
#include <utility>
#include <vector>

#include "simulator/callers_streams.h"

namespace keel::simulator {
namespace {

// No address that a process can use has this bit.
constexpr uintptr_t kDeviceBit = uintptr_t{1} << 62;

using Steps = std::vector<std::function<void()>>;

struct SimulatedRecording final : Recording {
  explicit SimulatedRecording(std::function<void(const Steps&)> its_queue) : queue_steps(std::move(its_queue)) {}

  void replay() override { std::ranges::for_each(parts, std::cref(queue_steps)); }

  std::function<void(const Steps&)> queue_steps;
  std::vector<Steps> parts;
};

class SimulatedStream final : public Stream {
 public:
  explicit SimulatedStream(std::unique_ptr<Stream> cpu) : cpu_(std::move(cpu)) {}

  void enter() override {
    drain(callers_stream(nullptr));
    ensure(has_finished(), "a context was lent while its queued work was unfinished");
    cpu_->enter();
    entered_ = true;
  }

  void enter_on(const CallersStream& stream) override {
    ensure(has_finished() || (callers_.id == stream.id && !stream.is_capturing), "two streams share a context");
    callers_ = stream;
    entered_ = is_on_callers_ = true;
  }

  void leave() noexcept override {
    if (!is_on_callers_) cpu_->leave();
    entered_ = is_on_callers_ = false;
  }

  [[nodiscard]] bool has_finished() override { return unfinished_ == 0 && !callers_.is_capturing; }
  void finish() noexcept override { callers_.is_capturing ? forget_graph() : drain(callers_); }

  void upload(void* device, const void* host, int64_t bytes) override {
    synchronize();
    if (bytes != 0) std::memcpy(host_address(device), host, bytes);
  }

  void download(void* host, const void* device, int64_t bytes) override {
    synchronize();
    if (bytes != 0) std::memcpy(host, host_address(device), bytes);
  }

  void copy(void* to, const void* from, int64_t bytes) override {
    if (bytes == 0) return;
    add([=] { std::memcpy(host_address(to), host_address(from), bytes); });
  }

  void synchronize() override {
    ensure(entered_, "the stream was used without enter()");
    ensure(recorded_ == nullptr, "a transfer or a wait cannot be recorded");
    if (is_on_callers_) drain(callers_);
  }

  uint32_t take_fault() override { return cpu_->take_fault(); }
  double time(FunctionRef<void()> work) override { return cpu_->time(work); }

  std::unique_ptr<Recording> record(FunctionRef<void()> work) override {
    return record_parts(1, [&](size_t /*part*/) { work(); });
  }

  std::unique_ptr<Recording> record_parts(size_t count, FunctionRef<void(size_t)> part) override {
    auto recording = std::make_unique<SimulatedRecording>([this](const Steps& steps) {
      for (const auto& step : steps) add(step);
    });
    for (size_t index = 0; index < count; ++index) recording->parts.push_back(steps_of([&] { part(index); }));
    return recording;
  }

  [[nodiscard]] bool revise(Recording& recording, size_t part, FunctionRef<void()> work) override {
    Steps& steps = static_cast<SimulatedRecording&>(recording).parts.at(part);
    const size_t count = steps.size();
    steps = steps_of(work);
    return steps.size() == count;
  }

  void queue(const std::shared_ptr<Work>& work, std::span<void* const> operands, void* workspace) {
    ensure(entered_, "the stream was used without enter()");
    if (recorded_ == nullptr && !is_on_callers_) {
      work->run(*cpu_, operands, workspace);
      return;
    }
    add([=, this, kept = std::vector(operands.begin(), operands.end())] { work->run(*cpu_, kept, workspace); });
  }

 private:
  Steps steps_of(FunctionRef<void()> work) {
    ensure(entered_ && recorded_ == nullptr && !callers_.is_capturing, "the stream cannot record now");
    Steps steps;
    recorded_ = &steps;
    try {
      work();
    } catch (...) {
      recorded_ = nullptr;
      throw;
    }
    recorded_ = nullptr;
    return steps;
  }

  void add(const std::function<void()>& step) {
    if (recorded_ != nullptr) return recorded_->push_back(step);
    if (!is_on_callers_) return step();
    ++unfinished_;
    submit(callers_, [this, step] {
      const StreamScope scope(*cpu_);
      step();
      --unfinished_;
    });
  }

  std::unique_ptr<Stream> cpu_;
  CallersStream callers_;  // the last that was used
  bool is_on_callers_ = false;
  std::atomic<int64_t> unfinished_ = 0;
  Steps* recorded_ = nullptr;
  bool entered_ = false;
};

class SimulatedDevice final : public Device {
 public:
  explicit SimulatedDevice(std::shared_ptr<Device> cpu) : cpu_(std::move(cpu)) {}

  [[nodiscard]] const DeviceInfo& info() const override { return info_; }
  std::unique_ptr<Stream> make_stream() override { return std::make_unique<SimulatedStream>(cpu_->make_stream()); }
  void use_stream(void* handle, FunctionRef<void(const CallersStream&)> work) override { work(callers_stream(handle)); }
  Ceilings measure_ceilings(Precision precision) override { return cpu_->measure_ceilings(precision); }

  std::shared_ptr<void> allocate(int64_t bytes) override {
    std::shared_ptr<void> memory = cpu_->allocate(bytes);
    std::memset(memory.get(), 0xff, bytes);
    return {memory, reinterpret_cast<void*>(reinterpret_cast<uintptr_t>(memory.get()) | kDeviceBit)};
  }

 private:
  std::shared_ptr<Device> cpu_;
  DeviceInfo info_{.id = "cuda:0", .name = "simulated GPU", .kernels = "simulated", .is_host = false, .records = true};
};

}  // namespace

void* host_address(const void* device_address) {
  const auto bits = reinterpret_cast<uintptr_t>(device_address);
  ensure(bits == 0 || (bits & kDeviceBit) != 0, "a host address was given to the device");
  return reinterpret_cast<void*>(bits & ~kDeviceBit);
}

void queue(Stream& stream, const std::shared_ptr<Work>& work, std::span<void* const> operands, void* workspace) {
  static_cast<SimulatedStream&>(stream).queue(work, operands, workspace);
}

std::shared_ptr<Device> make_device(std::shared_ptr<Device> cpu) {
  return std::make_shared<SimulatedDevice>(std::move(cpu));
}

}  // namespace keel::simulator
