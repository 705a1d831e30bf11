// When a context's working memory goes back to the device.
#include "runtime/working_memory.h"

#include <gtest/gtest.h>

#include "unit/fake_tactics.h"

namespace keel::test {
namespace {

// Its addresses are never used, so the sizes cost nothing.
class CountingDevice final : public Device {
 public:
  [[nodiscard]] const DeviceInfo& info() const override { return about_; }
  std::shared_ptr<void> allocate(int64_t bytes) override {
    ++allocations;
    held += bytes;
    return {this, [this, bytes](void* /*memory*/) { held -= bytes; }};
  }
  std::unique_ptr<Stream> make_stream() override { return nullptr; }
  Ceilings measure_ceilings(Precision /*precision*/) override { return {}; }

  int64_t allocations = 0;
  int64_t held = 0;

 private:
  DeviceInfo about_;
};

class GivingBack : public testing::Test {
 protected:
  static constexpr int64_t kSmall = 1 << 20;
  static constexpr int64_t kLarge = int64_t{1} << 30;

  void run(int64_t bytes, int times = 1, std::chrono::milliseconds pause = std::chrono::milliseconds(1)) {
    while (times-- > 0) {
      memory_.reserve(block_, device, stream_, bytes);
      memory_.end_run_at(now_ += pause);
      ASSERT_EQ(memory_.held_bytes(), device.held);
    }
  }

  CountingDevice device;

 private:
  World world_;
  FakeStream stream_{world_};
  runtime::WorkingMemory memory_;
  runtime::Block block_;
  runtime::WorkingMemory::Clock::time_point now_ = runtime::WorkingMemory::Clock::now();
};

TEST_F(GivingBack, AOneOffRunKeepsNothingAndNorDoesAnotherMuchLater) {
  run(kSmall, 3);
  run(kLarge);
  EXPECT_EQ(device.held, 0);
  run(kSmall, 100, std::chrono::seconds(1));
  run(kLarge);
  EXPECT_EQ(device.held, 0);
}

TEST_F(GivingBack, ASteadyWorkloadAllocatesTwiceHoweverSlowlyItsRunsCome) {
  run(kLarge, 100);
  run(kLarge, 100, std::chrono::hours(1));
  EXPECT_EQ(device.allocations, 2);
}

TEST_F(GivingBack, ASurplusGoesAfterAFewSmallRunsOrOneThatComesLate) {
  run(kLarge, 5);
  run(kSmall, 9);
  EXPECT_EQ(device.held, kSmall);
  run(kLarge, 2);
  run(kSmall, 2, std::chrono::minutes(1));
  EXPECT_EQ(device.held, kSmall);
}

TEST_F(GivingBack, ASmallSurplusStays) {
  run(60 * kSmall);
  run(kSmall, 1000, std::chrono::seconds(1));
  EXPECT_EQ(device.allocations, 1);
}

TEST_F(GivingBack, AlternatingWorkloadsStopAllocating) {
  for (const int gap : {1, 7, 8, 50, 700}) {
    const auto alternate = [&](int rounds) {
      while (rounds-- > 0) {
        run(kLarge);
        run(kSmall, gap);
      }
    };
    alternate(4);
    const int64_t settled = device.allocations;
    alternate(20);
    EXPECT_EQ(device.allocations, settled) << gap;
  }
}

}  // namespace
}  // namespace keel::test
