// Assembles the PTX of the programs of loop_cases.cpp for the oldest and the newest GPU tier. Needs no GPU.

#include <gtest/gtest.h>
#include <unistd.h>

#include <cstdlib>
#include <filesystem>
#include <fstream>

#include "backend/loop_cases.h"
#include "backends/cuda/backend.h"

namespace keel::test {
namespace {

// NOLINTNEXTLINE(bugprone-command-processor): the commands are this file's own
bool succeeds(const std::string& command) { return std::system(command.c_str()) == 0; }

void assemble(const std::string& tier, const std::string& architecture) {
  // CUDA 13 has dropped sm_61.
  if (!succeeds("ptxas --help 2> /dev/null | grep -q " + architecture)) GTEST_SKIP() << "no ptxas for " << architecture;
  std::unique_ptr<Target> target;
  try {
    target = cuda::make_offline_target({.kernels = tier});
  } catch (const Error& error) {
    if (error.code() != ErrorCode::DeviceUnavailable) throw;
    GTEST_SKIP() << error.what();
  }
  const DType index_type = target->traits().index_type;
  for (const LoopCases& cases :
       {arithmetic_cases(), conversion_cases(), movement_cases(index_type), indexing_cases(index_type),
        reduction_cases(index_type), layout_cases(index_type), sibling_cases()}) {
    for (const LoopCase& loop : cases) target->make_kernel(loop.program, nullptr);
  }
  const std::string source = target->generated_source();
  ASSERT_NE(source.find(".entry"), std::string::npos);
  const std::string path = formatted("{}keelrt_{}.ptx", testing::TempDir(), getpid());
  std::ofstream(path) << source;
  ASSERT_TRUE(succeeds(formatted("ptxas -O0 -arch={} -o /dev/null '{}'", architecture, path))) << "see " << path;
  std::filesystem::remove(path);
}

TEST(Ptxas, Pascal) { assemble("fma", "sm_61"); }
TEST(Ptxas, Hopper) { assemble("hopper", "sm_90"); }

}  // namespace
}  // namespace keel::test
