#include "session/gpu_budget.h"

#include <algorithm>
#include <utility>

#include "base/checked.h"
#include "os/memory.h"

namespace keel::session {
namespace {

// The driver gives whole pages of 2 MiB to an allocation above 1 MiB, and packs smaller ones into shared pages.
int64_t bytes_taken_by(int64_t bytes) {
  constexpr int64_t kPage = int64_t{2} << 20;
  constexpr int64_t kSmallUnit = 512;
  return round_up(std::max<int64_t>(bytes, 1), bytes > kPage / 2 ? kPage : kSmallUnit);
}

// Holds its share of the budget for as long as the memory exists.
class CountedMemory {
 public:
  CountedMemory(std::shared_ptr<GpuBudget> budget, int64_t bytes) : budget_(std::move(budget)), bytes_(bytes) {
    budget_->take(bytes_);
  }
  ~CountedMemory() {
    memory = nullptr;
    budget_->give_back(bytes_);
  }
  CountedMemory(const CountedMemory&) = delete;
  CountedMemory& operator=(const CountedMemory&) = delete;

  std::shared_ptr<void> memory;

 private:
  std::shared_ptr<GpuBudget> budget_;
  int64_t bytes_;
};

class BudgetedDevice final : public Device {
 public:
  BudgetedDevice(std::shared_ptr<Device> gpu, std::shared_ptr<GpuBudget> budget)
      : gpu_(std::move(gpu)), budget_(std::move(budget)) {}

  [[nodiscard]] const DeviceInfo& info() const override { return gpu_->info(); }
  std::shared_ptr<void> allocate(int64_t bytes) override {
    const auto counted = std::make_shared<CountedMemory>(budget_, bytes_taken_by(bytes));
    counted->memory = gpu_->allocate(bytes);
    return {counted, counted->memory.get()};
  }
  std::shared_ptr<void> allocate_pinned(int64_t bytes) override { return gpu_->allocate_pinned(bytes); }
  std::unique_ptr<Stream> make_stream() override { return gpu_->make_stream(); }
  void use_stream(void* handle, FunctionRef<void(const CallersStream&)> work) override {
    gpu_->use_stream(handle, work);
  }
  Ceilings measure_ceilings(Precision precision) override { return gpu_->measure_ceilings(precision); }

 private:
  std::shared_ptr<Device> gpu_;
  std::shared_ptr<GpuBudget> budget_;
};

class BudgetedBackend final : public Backend {
 public:
  BudgetedBackend(std::unique_ptr<Backend> backend, std::shared_ptr<GpuBudget> budget)
      : backend_(std::move(backend)),
        device_(std::make_shared<BudgetedDevice>(backend_->device(), std::move(budget))) {}

  [[nodiscard]] std::shared_ptr<Device> device() const override { return device_; }
  [[nodiscard]] std::unique_ptr<Target> make_target() const override { return backend_->make_target(); }

 private:
  std::unique_ptr<Backend> backend_;
  std::shared_ptr<Device> device_;
};

}  // namespace

void GpuBudget::take(int64_t bytes) {
  for (int64_t in_use = in_use_; true;) {
    if (bytes > limit_ - in_use) {
      fail(ErrorCode::OutOfMemory,
           "out of GPU memory: {} more were needed, with {} in use of the {} that the GPU memory limit allows",
           os::size_text(bytes), os::size_text(in_use), os::size_text(limit_));
    }
    if (in_use_.compare_exchange_weak(in_use, in_use + bytes)) return;
  }
}

std::unique_ptr<Backend> within_budget(std::unique_ptr<Backend> backend, std::shared_ptr<GpuBudget> budget) {
  return std::make_unique<BudgetedBackend>(std::move(backend), std::move(budget));
}

}  // namespace keel::session
