// A device with a clock that only its kernels move, and a chain of steps whose tactics take the times that a test
// gives.
#pragma once

#include <array>
#include <cstring>
#include <functional>
#include <random>
#include <set>

#include "os/memory.h"
#include "plan/tunable.h"
#include "runtime/engine.h"
#include "tuning/tuner.h"

namespace keel::test {

struct FakeTactic {
  enum class Fault : std::uint8_t { None, WrongValue, LastUnwritten };

  std::string name;
  double microseconds = 10;
  int64_t workspace = 0;
  Fault fault = Fault::None;
  double when_cold = 0;  // added if the weights are not in the cache
  double later = 0;      // added to the next launch but one
};

using FakeTactics = std::function<std::vector<FakeTactic>(int64_t size)>;

struct World {
  double microseconds = 0;
  double noise = 0;  // the most that a timing is too long by, as a share
  std::array<double, 2> owed{};
  std::set<void*> cached;
  std::vector<std::string> ran;
  std::mt19937 random{1};
};

class FakeStream final : public Stream {
 public:
  explicit FakeStream(World& world) : world_(world) {}

  void enter() override {}
  void leave() noexcept override {}
  void upload(void* device, const void* host, int64_t bytes) override { std::memcpy(device, host, bytes); }
  void download(void* host, const void* device, int64_t bytes) override { std::memcpy(host, device, bytes); }
  void copy(void* to, const void* from, int64_t bytes) override {
    std::memcpy(to, from, bytes);
    world_.cached.clear();
  }
  void synchronize() override { world_.owed = {}; }
  uint32_t take_fault() override { return 0; }
  std::unique_ptr<Recording> record(FunctionRef<void()> /*work*/) override { return nullptr; }
  double time(FunctionRef<void()> work) override {
    synchronize();
    const double start = world_.microseconds;
    work();
    return (world_.microseconds - start) * 1e-6 *
           (1 + std::uniform_real_distribution(0.0, 1.0)(world_.random) * world_.noise);
  }

 private:
  World& world_;
};

class FakeDevice final : public Device {
 public:
  [[nodiscard]] const DeviceInfo& info() const override { return about; }
  std::shared_ptr<void> allocate(int64_t bytes) override { return os::allocate(bytes); }
  std::unique_ptr<Stream> make_stream() override { return std::make_unique<FakeStream>(world); }
  Ceilings measure_ceilings(Precision /*precision*/) override { return {}; }

  DeviceInfo about{.id = "fake", .is_host = false};
  World world;
};

// y = x + w[0]. Operands: x, w, y.
class FakeLaunch final : public Launch {
 public:
  FakeLaunch(World& world, FakeTactic tactic, int64_t size) : world_(world), tactic_(std::move(tactic)), size_(size) {}

  [[nodiscard]] std::string name() const override { return tactic_.name; }
  [[nodiscard]] int64_t workspace_bytes() const override { return tactic_.workspace; }
  void run(Stream& /*stream*/, std::span<void* const> operands, void* workspace) override {
    std::memset(workspace, 1, tactic_.workspace);
    auto* y = static_cast<float*>(operands[2]);
    for (int64_t i = 0; i < size_ - (tactic_.fault == FakeTactic::Fault::LastUnwritten ? 1 : 0); ++i)
      y[i] = static_cast<float*>(operands[0])[i] + *static_cast<float*>(operands[1]);
    if (tactic_.fault == FakeTactic::Fault::WrongValue) y[size_ / 2] += 1;
    const bool is_cold = world_.cached.insert(operands[1]).second;
    world_.microseconds += tactic_.microseconds + (is_cold ? tactic_.when_cold : 0) + world_.owed[0];
    world_.owed = {world_.owed[1], tactic_.later};
    world_.ran.push_back(tactic_.name);
  }

 private:
  World& world_;
  FakeTactic tactic_;
  int64_t size_;
};

class FakeKernel final : public TunableKernel {
 public:
  FakeKernel(World& world, FakeTactics tactics) : world_(world), tactics_(std::move(tactics)) {}

  [[nodiscard]] std::unique_ptr<Launch> bind(SymbolValues symbols) const override {
    return std::move(bind_all(symbols, 1)[0]);
  }
  [[nodiscard]] tuning::Launches bind_all(SymbolValues symbols, size_t most) const override {
    tuning::Launches launches;
    for (const FakeTactic& tactic : tactics_(symbols[0])) {
      if (launches.size() < most) launches.push_back(std::make_unique<FakeLaunch>(world_, tactic, symbols[0]));
    }
    return launches;
  }

 private:
  World& world_;
  FakeTactics tactics_;
};

struct FakeStep {
  int kind = 0;  // steps of one kind share a site
  FakeTactics tactics;
  DType dtype = DType::F32;  // that the tuner reads its output as
};

// Each step adds 1 to a vector of any size.
inline ModelPlan fake_chain(FakeDevice& device, const std::vector<FakeStep>& steps) {
  const Dim size(Symbol{0, "n", {0, kDimLimit}, true});
  const Type type{DType::F32, {size}};
  ModelPlan model{.symbol_count = 1};
  Plan& plan = model.plan;
  plan.buffers.push_back({.kind = Buffer::Kind::External, .bytes = size * 4});
  plan.inputs.push_back({0, type});
  Segment& segment = plan.segments.emplace_back();
  segment.symbols = {0};
  for (int index = 0; index < std::ssize(steps); ++index) {
    const BufferId input = 2 * index;
    plan.buffers.push_back({.kind = Buffer::Kind::Constant, .bytes = 4, .constant = std::make_shared<float>(1)});
    plan.buffers.push_back({.kind = index + 1 == std::ssize(steps) ? Buffer::Kind::Kept : Buffer::Kind::Scratch,
                            .bytes = size * 4,
                            .first_step = index,
                            .last_step = index + 1,
                            .dtype = steps[index].dtype});
    segment.buffers.push_back(input + 2);
    segment.steps.push_back({.operation = operation::Softmax{DType::F32, size, steps[index].kind},
                             .kernel = std::make_unique<FakeKernel>(device.world, steps[index].tactics),
                             .operands = {{input, 0}, {input + 1, 0}, {input + 2, 0}},
                             .results = size,
                             .flops = size,
                             .bytes = size * 8,
                             .origins = {{formatted("step {}", index), "Add"}},
                             .dims = {size}});
  }
  plan.outputs.push_back({segment.buffers.back(), type});
  return model;
}

// Makes the last step a composite whose body is one step, which has the given tactics.
inline void add_fake_body(ModelPlan& model, FakeDevice& device, const FakeTactics& tactics) {
  Segment& segment = model.plan.segments[0];
  const SymbolId symbol = model.symbol_count++;
  const Dim uses_body(Symbol{symbol, "body", {0, 1}});
  segment.symbols.push_back(symbol);
  segment.body_choices.push_back({symbol, static_cast<int>(segment.steps.size()) - 1});
  Step& composite = segment.steps.back();
  Step body{.operation = operation::Softmax{DType::F32, composite.results, 1000},
            .kernel = std::make_unique<FakeKernel>(device.world, tactics),
            .operands = composite.operands,
            .results = composite.results * uses_body,
            .flops = composite.flops,
            .bytes = composite.bytes,
            .dims = composite.dims};
  composite.results = composite.results * (1 - uses_body);
  ++model.plan.buffers[body.operands[0].buffer].last_step;
  segment.steps.push_back(std::move(body));
}

}  // namespace keel::test
