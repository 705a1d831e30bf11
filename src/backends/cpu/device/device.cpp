#include "backends/cpu/device/device.h"

#include <chrono>
#include <cstring>
#include <utility>

#include "os/memory.h"

namespace keel::cpu {
namespace {

double seconds_of(FunctionRef<void()> work) {
  const auto start = std::chrono::steady_clock::now();
  work();
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

class CpuStream final : public Stream {
 public:
  explicit CpuStream(const Machine& machine) : machine_(machine), team_(machine.threads, machine.spins) {}

  void enter() override {
    if (depth_++ == 0) callers_mode_ = os::set_float_mode(os::FloatMode::Standard);
  }
  void leave() noexcept override {
    if (--depth_ == 0) os::set_float_mode(callers_mode_);
  }

  void upload(void* device, const void* host, int64_t bytes) override { copy(device, host, bytes); }
  void download(void* host, const void* device, int64_t bytes) override { copy(host, device, bytes); }
  void copy(void* to, const void* from, int64_t bytes) override { copy_bytes(machine_, team_, to, from, bytes); }
  void synchronize() override {}
  uint32_t take_fault() override { return fault_.load(std::memory_order_relaxed) == 0 ? 0 : fault_.exchange(0); }

  std::unique_ptr<Recording> record(FunctionRef<void()> /*work*/) override {
    fail(ErrorCode::Internal, "internal error: the CPU does not record launches");
  }
  double time(FunctionRef<void()> work) override { return seconds_of(work); }

  Call call(std::span<void* const> operands, void* workspace) {
    return {team_, fault_, operands, static_cast<std::byte*>(workspace)};
  }

 private:
  Machine machine_;
  ThreadTeam team_;
  std::atomic<uint32_t> fault_ = 0;
  os::FloatMode callers_mode_ = os::FloatMode::Standard;
  int depth_ = 0;
};

class CpuDevice final : public Device {
 public:
  CpuDevice(const Machine& machine, const std::string& instruction_set)
      : machine_(machine),
        info_{
            .id = "cpu",
            .name = formatted("{}, {} thread{}", os::processor().name, machine.threads, machine.threads > 1 ? "s" : ""),
            .kernels = instruction_set} {}

  [[nodiscard]] const DeviceInfo& info() const override { return info_; }
  std::shared_ptr<void> allocate(int64_t bytes) override { return os::allocate(bytes); }
  std::unique_ptr<Stream> make_stream() override { return std::make_unique<CpuStream>(machine_); }

  Ceilings measure_ceilings(Precision /*precision*/) override {
    ThreadTeam team(machine_.threads);
    return {.flops_per_second = arithmetic_rate(team), .bytes_per_second = memory_rate(team)};
  }

 private:
  // The shortest of several runs, as other processes can only slow one down.
  double best_seconds(ThreadTeam& team, int runs, int64_t tasks, FunctionRef<void(int64_t, int)> work) const {
    const auto run = [&] { team.run(tasks, machine_.threads, work); };
    double best = seconds_of(run);
    while (--runs > 0) best = std::min(best, seconds_of(run));
    return best;
  }

  double arithmetic_rate(ThreadTeam& team) const {
    constexpr int64_t kRounds = 100'000;
    const auto probe = machine_.kernels->probe_arithmetic;
    const int64_t tasks = int64_t{16} * machine_.threads;
    return probe(kRounds) * static_cast<double>(tasks) /
           best_seconds(team, 30, tasks, [=](int64_t /*task*/, int /*seat*/) { probe(kRounds); });
  }

  // The better of reading and copying, over a block much larger than the caches.
  double memory_rate(ThreadTeam& team) const {
    constexpr int64_t kParts = 128;
    constexpr int64_t kPartFloats = int64_t{1} << 20;
    constexpr int64_t kBytes = kParts * kPartFloats * sizeof(float);
    const std::shared_ptr<void> block = os::allocate(kBytes);
    const auto part = [&](int64_t index) { return static_cast<float*>(block.get()) + (index * kPartFloats); };
    best_seconds(team, 1, kParts, [&](int64_t i, int /*seat*/) { std::fill_n(part(i), kPartFloats, 1.0F); });
    const double reading =
        best_seconds(team, 4, kParts, [&](int64_t i, int /*seat*/) { machine_.kernels->sum(part(i), kPartFloats); });
    const double copying = best_seconds(team, 4, kParts / 2, [&](int64_t i, int /*seat*/) {
      std::copy_n(part(2 * i), kPartFloats, part((2 * i) + 1));
    });
    return kBytes / std::min(reading, copying);
  }

  Machine machine_;
  DeviceInfo info_;
};

class FunctionLaunch final : public Launch {
 public:
  FunctionLaunch(std::string name, int64_t workspace_bytes, std::function<void(const Call&)> run)
      : name_(std::move(name)), workspace_bytes_(workspace_bytes), run_(std::move(run)) {}

  [[nodiscard]] std::string name() const override { return name_; }
  [[nodiscard]] int64_t workspace_bytes() const override { return workspace_bytes_; }
  void run(Stream& stream, std::span<void* const> operands, void* workspace) override {
    run_(static_cast<CpuStream&>(stream).call(operands, workspace));
  }
  void run(const Call& call) const { run_(call); }

 private:
  std::string name_;
  int64_t workspace_bytes_;
  std::function<void(const Call&)> run_;
};

class FunctionKernel final : public Kernel {
 public:
  explicit FunctionKernel(std::function<std::unique_ptr<Launch>(SymbolValues)> bind) : bind_(std::move(bind)) {}

  [[nodiscard]] std::unique_ptr<Launch> bind(SymbolValues symbols) const override { return bind_(symbols); }

 private:
  std::function<std::unique_ptr<Launch>(SymbolValues)> bind_;
};

}  // namespace

int Machine::threads_for(double cycles) const {
  constexpr double kCyclesPerThread = 12'000;
  return static_cast<int>(std::clamp<double>(cycles / kCyclesPerThread, 1, threads));
}

std::shared_ptr<Device> make_device(const Machine& machine, const std::string& instruction_set) {
  return std::make_shared<CpuDevice>(machine, instruction_set);
}

std::unique_ptr<Launch> launch_of(std::string name, int64_t workspace_bytes, std::function<void(const Call&)> run) {
  return std::make_unique<FunctionLaunch>(std::move(name), workspace_bytes, std::move(run));
}

std::unique_ptr<Kernel> kernel_of(std::function<std::unique_ptr<Launch>(SymbolValues)> bind) {
  return std::make_unique<FunctionKernel>(std::move(bind));
}

void run_within(const Launch& launch, const Call& call) { static_cast<const FunctionLaunch&>(launch).run(call); }

Split::Split(const Machine& machine, int64_t items, double cycles_per_item)
    : items_(items),
      threads_(static_cast<int>(
          std::clamp<int64_t>(items, 1, machine.threads_for(static_cast<double>(items) * cycles_per_item)))),
      // Several ranges each let threads that start late or run slowly be helped.
      range_(std::max<int64_t>(threads_ == 1 ? items : items / (int64_t{16} * threads_), 1)) {
  // A run can be cancelled between ranges.
  constexpr double kMostCyclesPerRange = 1e8;
  if (static_cast<double>(range_) * cycles_per_item > kMostCyclesPerRange)
    range_ = std::max<int64_t>(static_cast<int64_t>(kMostCyclesPerRange / cycles_per_item), 1);
}

void Split::run(ThreadTeam& team, FunctionRef<void(int64_t, int64_t, int)> work) const {
  if (range_ == items_) return work(0, items_, 0);
  team.run(ceil_div(items_, range_), threads_,
           [&](int64_t task, int seat) { work(task * range_, std::min(items_, (task + 1) * range_), seat); });
}

void copy_bytes(const Machine& machine, ThreadTeam& team, void* to, const void* from, int64_t bytes) {
  Split(machine, bytes, 0.1).run(team, [=](int64_t first, int64_t end, int /*seat*/) {
    std::memcpy(static_cast<std::byte*>(to) + first, static_cast<const std::byte*>(from) + first, end - first);
  });
}

const std::byte* zeros() {
  alignas(64) static constexpr std::array<float, kZeroBytes / sizeof(float)> kZeros{};
  return reinterpret_cast<const std::byte*>(kZeros.data());
}

}  // namespace keel::cpu
