// Where threads go on a Windows machine with several processor groups.
#include <gtest/gtest.h>

#include "os/processor_groups.h"

namespace keel::os {
namespace {

// Two groups of 24 cores, each of two hardware threads.
std::vector<Core> two_sockets() {
  std::vector<Core> cores;
  for (int core = 0; core < 48; ++core) cores.push_back({core / 24, uint64_t{3} << (2 * (core % 24))});
  return cores;
}

TEST(ProcessorGroups, TheOwnGroupIsFilledBeforeTheNext) {
  const std::vector<Core> cores = allowed_cores(two_sockets(), {.group = 1});
  ASSERT_EQ(cores.size(), 48);
  for (const auto& [thread, group] : {std::pair(1, 1), {23, 1}, {24, 0}, {47, 0}, {48, 1}}) {
    EXPECT_EQ(place_of_thread(cores, thread).group, group) << thread;
    EXPECT_EQ(place_of_thread(cores, thread).mask, (uint64_t{1} << 48) - 1) << thread;
  }
}

TEST(ProcessorGroups, AConfinedProcessStaysWithinItsMask) {
  const std::vector<Core> cores = allowed_cores(two_sockets(), {.group = 1, .mask = 0b1101});
  ASSERT_EQ(cores.size(), 2);
  EXPECT_EQ(place_of_thread(cores, 30).group, 1);
  EXPECT_EQ(place_of_thread(cores, 30).mask, 0b1101);
}

}  // namespace
}  // namespace keel::os
