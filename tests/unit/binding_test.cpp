// How much a run at new sizes or addresses binds, records and waits, on a device that only counts.
#include <gtest/gtest.h>

#include <algorithm>
#include <bit>
#include <optional>

#include "os/memory.h"
#include "plan/resizing.h"
#include "runtime/engine.h"

namespace keel::test {
namespace {

struct Counts {
  int binds = 0, recordings = 0, revisions = 0, replays = 0, launches = 0, waits = 0;

  bool operator==(const Counts&) const = default;
  friend std::ostream& operator<<(std::ostream& out, const Counts& c) {
    return out << formatted("{} binds, {} recordings, {} revisions, {} replays, {} launches, {} waits", c.binds,
                            c.recordings, c.revisions, c.replays, c.launches, c.waits);
  }
};

int64_t longest_launched = 0;

struct CountedRecording final : Recording {
  explicit CountedRecording(Counts& its_counts) : counts(its_counts) {}
  void replay() override { ++counts.replays; }
  Counts& counts;
};

struct CountingGpu final : Device {
  struct Queue final : Stream {
    explicit Queue(CountingGpu& its_gpu) : gpu(its_gpu) {}
    void enter() override {}
    void leave() noexcept override {}
    void upload(void* /*device*/, const void* /*host*/, int64_t /*bytes*/) override {}
    void download(void* /*host*/, const void* /*device*/, int64_t /*bytes*/) override {}
    void copy(void* /*to*/, const void* /*from*/, int64_t /*bytes*/) override {}
    void synchronize() override { ++gpu.counts.waits; }
    uint32_t take_fault() override { return 0; }
    double time(FunctionRef<void()> /*work*/) override { return 0; }
    std::unique_ptr<Recording> record(FunctionRef<void()> /*work*/) override {
      ++gpu.counts.recordings;
      return std::make_unique<CountedRecording>(gpu.counts);
    }
    bool revise(Recording& /*recording*/, size_t /*part*/, FunctionRef<void()> /*work*/) override {
      ++gpu.counts.revisions;
      return gpu.revises;
    }
    CountingGpu& gpu;
  };

  [[nodiscard]] const DeviceInfo& info() const override { return about; }
  std::shared_ptr<void> allocate(int64_t bytes) override { return os::allocate(bytes); }
  std::unique_ptr<Stream> make_stream() override { return std::make_unique<Queue>(*this); }
  Ceilings measure_ceilings(Precision /*precision*/) override { return {}; }

  DeviceInfo about{.is_host = false, .records = true};
  Counts counts;
  bool revises = true;
};

// If it resizes, a launch serves the lengths up to the next power of two.
struct CountedKernel final : Kernel, Resizer {
  struct Bound final : Launch {
    Bound(Counts& its_counts, int64_t its_length) : counts(its_counts), length(its_length) {}
    [[nodiscard]] std::string name() const override { return "counted"; }
    void run(Stream& /*stream*/, std::span<void* const> /*operands*/, void* /*workspace*/) override {
      ++counts.launches;
      longest_launched = std::max(longest_launched, length);
    }
    Counts& counts;
    int64_t length;
  };

  CountedKernel(Counts& its_counts, bool can_resize) : counts(its_counts), resizes(can_resize) {}
  [[nodiscard]] std::unique_ptr<Launch> bind(SymbolValues symbols) const override {
    ++counts.binds;
    return std::make_unique<Bound>(counts, symbols[0]);
  }
  [[nodiscard]] bool resize(Launch& launch, SymbolValues symbols) const override {
    int64_t& length = static_cast<Bound&>(launch).length;
    if (!resizes || std::bit_ceil<uint64_t>(length) != std::bit_ceil<uint64_t>(symbols[0])) return false;
    length = symbols[0];
    return true;
  }
  Counts& counts;
  bool resizes;
};

// It has two kinds of step. The first reads the input and depends on its length, and the second on a capacity.
class Layers final : runtime::Request {
 public:
  static constexpr int kSteps = 40;

  explicit Layers(int readers, bool resizes = false) {
    const Dim length(Symbol{0, "length", {0, kDimLimit}, true});
    ModelPlan model{.symbol_count = 1};
    model.plan.buffers.push_back({.kind = Buffer::Kind::External, .bytes = length});
    model.plan.inputs.push_back({0, {DType::U8, {length}}});
    Segment& segment = model.plan.segments.emplace_back();
    segment.symbols = {0};
    for (int index = 0; index < kSteps; ++index) {
      const bool reads = index < readers;
      const int first = reads ? 0 : readers;
      segment.steps.push_back({.kernel = std::make_unique<CountedKernel>(gpu->counts, resizes),
                               .operands = {{reads ? 0 : kNoBuffer, 0}},
                               .results = 1,
                               .dims = {reads ? length : max(length, Dim(4096))},
                               .twin = index == first ? -1 : first});
    }
    engine_.emplace(std::move(model), gpu);
  }

  // Each place is another address.
  Counts run(int64_t length, int place = 0) {
    length_ = length;
    place_ = place;
    gpu->counts = {};
    EXPECT_TRUE(engine_->run(*this));
    return gpu->counts;
  }

  std::shared_ptr<CountingGpu> gpu = std::make_shared<CountingGpu>();

 private:
  [[nodiscard]] std::span<const int64_t> input_shape(size_t /*index*/) const override { return {&length_, 1}; }
  [[nodiscard]] runtime::Memory input(size_t /*index*/) const override { return {&memory_[place_], true}; }
  [[nodiscard]] bool wants_output(size_t /*index*/) const override { return false; }
  runtime::Memory output(size_t /*index*/, DType /*dtype*/, std::span<const int64_t> /*shape*/) override { return {}; }

  std::optional<runtime::Engine> engine_;
  mutable std::vector<char> memory_ = std::vector<char>(1000);
  int64_t length_ = 0;
  int place_ = 0;
};

constexpr Counts kOnlyReplays{.replays = 1, .waits = 1};

TEST(Binding, ADecoderRevisesOneRecording) {
  for (const int readers : {2, 16}) {
    Layers model(readers);
    EXPECT_EQ(model.run(1), (Counts{.binds = 2, .launches = Layers::kSteps, .waits = 1}));
    EXPECT_EQ(model.run(2, 2), (Counts{.binds = 1, .recordings = 1, .launches = Layers::kSteps, .waits = 1}));
    for (int length = 3; length < 400; ++length)
      ASSERT_EQ(model.run(length, length), (Counts{.binds = 1, .revisions = readers, .replays = 1, .waits = 1}));
    EXPECT_EQ(model.run(380), (Counts{.revisions = readers, .replays = 1, .waits = 1}));
  }
}

TEST(Binding, AGrowingCacheMakesLaunchesOnlyAsItDoubles) {
  Layers model(16, true);
  model.run(1);
  model.run(2, 2);
  for (int length = 3; length < 400; ++length) {
    const int binds = std::has_single_bit<unsigned>(length - 1) ? 1 : 0;
    ASSERT_EQ(model.run(length, length), (Counts{.binds = binds, .revisions = 16, .replays = 1, .waits = 1}));
  }
  EXPECT_EQ(model.run(390), (Counts{.revisions = 16, .replays = 1, .waits = 1}));
}

TEST(Binding, ALaunchThatAnotherBindingHoldsKeepsItsSizes) {
  Layers model(Layers::kSteps, true);
  for (const int length : {70, 80, 70, 90, 80}) {
    longest_launched = 0;
    model.run(length);
    EXPECT_EQ(longest_launched, length);
  }
}

TEST(Binding, NewAddressesReviseAndRecurringOnesGetRecordings) {
  Layers model(2);
  model.run(8);
  model.run(8);
  for (int place = 1; place < 30; ++place)
    EXPECT_EQ(model.run(8, place), (Counts{.revisions = 2, .replays = 1, .waits = 1}));
  for (int turn = 0; turn < 9; ++turn) model.run(8, turn % 3);
  for (int turn = 0; turn < 6; ++turn) EXPECT_EQ(model.run(8, turn % 3), kOnlyReplays);
}

TEST(Binding, SizesThatAlternateSoonOnlyReplay) {
  for (const int readers : {16, Layers::kSteps}) {
    Layers model(readers);
    for (int turn = 0; turn < 6; ++turn) model.run(8 + (turn % 2));
    for (int turn = 0; turn < 6; ++turn) EXPECT_EQ(model.run(8 + (turn % 2)), kOnlyReplays);
  }
}

TEST(Binding, SizesThatReturnLateAreRecordedInTheirThirdRun) {
  Layers model(Layers::kSteps);
  for (const int recordings : {0, 0, 1, 0}) {
    EXPECT_EQ(model.run(512).recordings, recordings);
    for (int turn = 0; turn < 20; ++turn) model.run(1);
  }
  EXPECT_EQ(model.run(512), kOnlyReplays);
}

TEST(Binding, EverNewSizesWaitOnlyAtTheEnd) {
  Layers model(Layers::kSteps);
  for (int length = 1; length < 400; ++length)
    ASSERT_EQ(model.run(length), (Counts{.binds = 1, .launches = Layers::kSteps, .waits = 1}));
}

TEST(Binding, RevisionsThatKeepFailingAreSeldomTried) {
  Layers model(2);
  model.gpu->revises = false;
  int recordings = 0;
  for (int length = 1; length < 500; ++length) recordings += model.run(length).recordings;
  EXPECT_LT(recordings, 12);
}

}  // namespace
}  // namespace keel::test
