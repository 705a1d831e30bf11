// Assembles the PTX of the programs of loop_cases.cpp for the oldest and the newest GPU tier. Needs no GPU.

#include <gtest/gtest.h>
#include <unistd.h>

#include <cstdlib>
#include <filesystem>
#include <fstream>

#include "backend/loop_cases.h"
#include "cuda/backend.h"

namespace keel::test {
namespace {

// NOLINTNEXTLINE(concurrency-mt-unsafe,bugprone-command-processor): the commands are this file's own
bool succeeds(const std::string& command) { return std::system(command.c_str()) == 0; }

class Ptxas : public testing::Test {
 protected:
  void SetUp() override {
    if (!succeeds("ptxas --version > /dev/null 2>&1")) GTEST_SKIP() << "ptxas is not on the PATH";
  }

  [[nodiscard]] DType index_type() const { return target_->traits().index_type; }

  void assemble(const LoopCases& cases) {
    for (const LoopCase& loop : cases) target_->make_kernel(loop.program, nullptr);
    const std::string source = target_->generated_source();
    ASSERT_NE(source.find(".entry"), std::string::npos);
    // Each module opens with its version.
    for (size_t start = source.find(".version"); start != std::string::npos;) {
      const size_t end = source.find(".version", start + 1);
      assemble_module(source.substr(start, end - start));
      start = end;
    }
  }

 private:
  static void assemble_module(const std::string& text) {
    const std::string path = formatted("{}keelrt_{}.ptx", testing::TempDir(), getpid());
    std::ofstream(path) << text;
    for (const char* architecture : {"sm_61", "sm_90"}) {
      // CUDA 13 has dropped sm_61.
      if (!succeeds(formatted("ptxas --help | grep -q {}", architecture))) continue;
      ASSERT_TRUE(succeeds(formatted("ptxas -O0 -arch={} -o /dev/null '{}'", architecture, path))) << "see " << path;
    }
    std::filesystem::remove(path);
  }

  std::unique_ptr<Target> target_ = cuda::make_offline_target({});
};

TEST_F(Ptxas, Arithmetic) { assemble(arithmetic_cases()); }
TEST_F(Ptxas, Conversions) { assemble(conversion_cases()); }
TEST_F(Ptxas, Movements) { assemble(movement_cases(index_type())); }
TEST_F(Ptxas, Indexing) { assemble(indexing_cases(index_type())); }
TEST_F(Ptxas, Reductions) { assemble(reduction_cases(index_type())); }

}  // namespace
}  // namespace keel::test
