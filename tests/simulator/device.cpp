#include "simulator/device.h"

#include <cstring>
#include <utility>
#include <vector>

namespace keel::simulator {
namespace {

// No address that a process can use has this bit.
constexpr uintptr_t kDeviceBit = uintptr_t{1} << 62;

using Steps = std::vector<std::function<void()>>;

class SimulatedRecording final : public Recording {
 public:
  explicit SimulatedRecording(Steps steps) : steps_(std::move(steps)) {}

  void replay() override {
    for (const auto& step : steps_) step();
  }

 private:
  Steps steps_;
};

class SimulatedStream final : public Stream {
 public:
  explicit SimulatedStream(std::unique_ptr<Stream> cpu) : cpu_(std::move(cpu)) {}

  void enter() override {
    cpu_->enter();
    entered_ = true;
  }

  void leave() noexcept override {
    cpu_->leave();
    entered_ = false;
  }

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
    const auto step = [=] { std::memcpy(host_address(to), host_address(from), bytes); };
    if (recorded_ != nullptr) {
      recorded_->emplace_back(step);
    } else {
      step();
    }
  }

  void synchronize() override {
    ensure(entered_, "the stream was used without enter()");
    ensure(recorded_ == nullptr, "a transfer or a wait cannot be recorded");
  }

  uint32_t take_fault() override { return cpu_->take_fault(); }
  double time(FunctionRef<void()> work) override { return cpu_->time(work); }

  std::unique_ptr<Recording> record(FunctionRef<void()> work) override {
    synchronize();
    Steps steps;
    recorded_ = &steps;
    try {
      work();
    } catch (...) {
      recorded_ = nullptr;
      throw;
    }
    recorded_ = nullptr;
    return std::make_unique<SimulatedRecording>(std::move(steps));
  }

  void queue(const std::shared_ptr<Work>& work, std::span<void* const> operands, void* workspace) {
    ensure(entered_, "the stream was used without enter()");
    if (recorded_ == nullptr) {
      work->run(*cpu_, operands, workspace);
      return;
    }
    recorded_->emplace_back(
        [=, this, kept = std::vector(operands.begin(), operands.end())] { work->run(*cpu_, kept, workspace); });
  }

 private:
  std::unique_ptr<Stream> cpu_;
  Steps* recorded_ = nullptr;
  bool entered_ = false;
};

class SimulatedDevice final : public Device {
 public:
  explicit SimulatedDevice(std::shared_ptr<Device> cpu) : cpu_(std::move(cpu)) {}

  [[nodiscard]] const DeviceInfo& info() const override { return info_; }
  std::unique_ptr<Stream> make_stream() override { return std::make_unique<SimulatedStream>(cpu_->make_stream()); }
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
