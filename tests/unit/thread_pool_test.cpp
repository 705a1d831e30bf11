// The thread pool, and the limits that size it.
#include "base/thread_pool.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <chrono>
#include <cstdlib>
#include <fstream>
#include <thread>
#include <vector>

#include "base/error.h"
#include "os/cpu.h"
#include "os/linux/cgroup.h"

namespace keel {
namespace {

namespace fs = std::filesystem;

// Whether that many threads can be inside one job at the same time, each in the caller's floating-point mode.
bool all_meet(ThreadTeam& team, int threads) {
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds(20);
  const os::FloatMode mode = os::float_mode();
  std::atomic<int> arrived = 0;
  std::atomic<int> met = 0;
  team.run(threads, threads, [&](int64_t /*task*/, int /*seat*/) {
    ++arrived;
    while (arrived < threads && std::chrono::steady_clock::now() < deadline) std::this_thread::yield();
    if (arrived == threads && os::float_mode() == mode) ++met;
  });
  return met == threads;
}

TEST(ThreadTeam, TeamsAtOnceRunEachTaskOnceOnASeatOfItsOwn) {
  const auto caller = [] {
    ThreadTeam team(4);
    for (int round = 0; round < 300; ++round) {
      const int threads = 1 + (round % 4);
      std::vector<int> runs(round % 37);
      std::array<std::atomic<bool>, 4> taken{};
      team.run(std::ssize(runs), threads, [&](int64_t task, int seat) {
        ASSERT_LT(seat, threads);
        EXPECT_FALSE(taken.at(seat).exchange(true));
        ++runs.at(task);
        taken.at(seat) = false;
      });
      EXPECT_EQ(std::ranges::count(runs, 1), std::ssize(runs));
    }
  };
  const std::array<std::jthread, 3> callers{std::jthread(caller), std::jthread(caller), std::jthread(caller)};
}

TEST(ThreadTeam, HonoursMoreThreadsThanCoresAndWakesSleepers) {
  const int threads = os::usable_cores() + 2;
  ThreadTeam team(threads);
  EXPECT_TRUE(all_meet(team, threads));
  std::this_thread::sleep_for(std::chrono::milliseconds(30));
  const os::FloatModeScope mode(os::FloatMode::FlushSubnormals);
  EXPECT_TRUE(all_meet(team, threads));
}

TEST(ThreadTeam, CarriesAnExceptionBackAndStillWorks) {
  ThreadTeam team(3);
  const auto throw_on_a_worker = [thrown = std::make_shared<std::atomic<bool>>()](int64_t /*task*/, int seat) {
    if (seat != 0) {
      *thrown = true;
      fail(ErrorCode::OutOfMemory, "from a worker");
    }
    while (!*thrown) std::this_thread::yield();
  };
  try {
    team.run(30, 3, throw_on_a_worker);
    ADD_FAILURE() << "nothing was thrown";
  } catch (const Error& error) {
    EXPECT_EQ(error.code(), ErrorCode::OutOfMemory);
  }
  EXPECT_TRUE(all_meet(team, 3));
}

#ifndef _WIN32
TEST(ThreadTeam, WorksInTheChildOfAFork) {
#ifdef __SANITIZE_THREAD__
  GTEST_SKIP() << "ThreadSanitizer does not allow threads after a fork";
#endif
  ThreadTeam team(3);
  ASSERT_TRUE(all_meet(team, 3));
  EXPECT_EXIT(std::_Exit(all_meet(team, 3) ? 7 : 1), testing::ExitedWithCode(7), "");
}

class CgroupQuota : public testing::Test {
 protected:
  void TearDown() override { fs::remove_all(root_); }

  void write(const fs::path& file, const std::string& text) const {
    fs::create_directories((root_ / file).parent_path());
    std::ofstream(root_ / file) << text;
  }
  [[nodiscard]] std::optional<int> quota() const { return os::cgroup_quota(root_ / "membership", root_); }
  [[nodiscard]] std::optional<int64_t> memory() const { return os::cgroup_memory(root_ / "membership", root_); }

 private:
  fs::path root_ = fs::temp_directory_path() /
                   formatted("keelrt cgroup {}", std::chrono::steady_clock::now().time_since_epoch().count());
};

TEST_F(CgroupQuota, Version2TakesTheTightestAncestor) {
  EXPECT_EQ(quota(), std::nullopt);
  write("membership", "0::/pod/app\n");
  write("pod/app/cpu.max", "max 100000\n");
  EXPECT_EQ(quota(), std::nullopt);
  write("cpu.max", "800000 100000\n");
  write("pod/cpu.max", "250000 100000\n");
  EXPECT_EQ(quota(), 3);
}

TEST_F(CgroupQuota, MemoryIsReadFromEitherVersion) {
  write("membership", "0::/pod/app\n");
  write("pod/app/memory.max", "max\n");
  EXPECT_EQ(memory(), std::nullopt);
  write("pod/memory.max", "6442450944\n");
  EXPECT_EQ(memory(), int64_t{6} << 30);
  write("membership", "4:cpu:/docker/1\n3:memory:/docker/1\n");
  write("memory/memory.limit_in_bytes", "2147483648\n");
  EXPECT_EQ(memory(), int64_t{2} << 30);
}

TEST_F(CgroupQuota, Version1InAContainerThatSeesOnlyItsOwnGroup) {
  write("membership", "5:cpuset:/docker/1\n4:cpu,cpuacct:/docker/1\n");
  write("cpu,cpuacct/cpu.cfs_period_us", "100000\n");
  write("cpu,cpuacct/cpu.cfs_quota_us", "-1\n");
  EXPECT_EQ(quota(), std::nullopt);
  write("cpu,cpuacct/cpu.cfs_quota_us", "50000\n");
  EXPECT_EQ(quota(), 1);
}
#endif

}  // namespace
}  // namespace keel
