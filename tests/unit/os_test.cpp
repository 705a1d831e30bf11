// What the layers above expect of files, memory and threads, under every system.
#include <gtest/gtest.h>

#include <cfenv>
#include <fstream>
#include <random>
#include <thread>

#include "base/error.h"
#include "os/cpu.h"
#include "os/file.h"
#include "os/job_files.h"
#include "os/mapped_file.h"
#include "os/memory.h"
#include "os/path.h"
#include "os/platform.h"
#include "os/thread_text.h"
#include "os/threads.h"

namespace keel::os {
namespace {

namespace fs = std::filesystem;

void write(const fs::path& path, const std::string& text) {
  replace_file(path, [&](std::ostream& out) { out << text; });
}

class Files : public testing::Test {
 protected:
  void SetUp() override { fs::create_directory(folder); }
  void TearDown() override { fs::remove_all(folder); }
  [[nodiscard]] int64_t count() const { return std::distance(fs::directory_iterator(folder), {}); }

  fs::path folder = fs::temp_directory_path() / formatted("keel größe 模型 {}", std::random_device()());
  fs::path path = folder / "é 😀.bin";
};

TEST_F(Files, AMappedFileCanBeReplacedAndKeepsItsBytes) {
  write(path, "first\n");
  {
    const SharedBytes first = map_file(path);
    write(path, "the second\r\n");
    EXPECT_EQ(map_file(path).bytes, "the second\r\n");
    evict_mapped(first.bytes);
    EXPECT_EQ(first.bytes, "first\n");
    EXPECT_NO_THROW(check_unchanged(*first.file));
  }
  EXPECT_EQ(count(), 1);
}

TEST_F(Files, WritingToAMappedFileIsNoticed) {
  write(path, "first");
  const SharedBytes mapped = map_file(path);
  std::ofstream(path, std::ios::app) << " and more";
  EXPECT_THROW(check_unchanged(*mapped.file), Error);
}

TEST_F(Files, AFailedWriteLeavesTheOldFile) {
  write(path, "old");
  const auto give_up = [](std::ostream& out) {
    out << "new";
    fail(ErrorCode::Cancelled, "stopped");
  };
  EXPECT_THROW(replace_file(path, give_up), Error);
  EXPECT_EQ(map_file(path).bytes, "old");
  EXPECT_EQ(count(), 1);
}

TEST_F(Files, OnlyPlainFilesAreMappedAndReplaced) {
  EXPECT_THROW(map_file(folder), Error);
  EXPECT_THROW(map_file(path), Error);
  EXPECT_THROW(check_replaceable(folder), Error);
  EXPECT_THROW(check_replaceable(folder / "absent" / "file"), Error);
  write(path, "");
  EXPECT_EQ(map_file(path).bytes, "");
}

TEST_F(Files, TwoNamesOfOneFileLeadToOnePlace) {
  const fs::path roundabout = folder / ".." / folder.filename() / "." / path.filename();
  const fs::path before = destination(roundabout);
  write(path, "");
  std::error_code error;
  EXPECT_EQ(real_path(path, error), before);
  EXPECT_FALSE(error);
  real_path(folder / "absent", error);
  EXPECT_EQ(error, std::errc::no_such_file_or_directory);
}

TEST_F(Files, LetterCaseMattersOnlyWhereTheSystemSaysSo) {
  EXPECT_TRUE(is_same_place(path, folder / "." / path.filename()));
  EXPECT_FALSE(is_same_place(path, folder / "other"));
  EXPECT_EQ(is_same_place(path, folder / "É 😀.BIN"), kIsWindows);
}

TEST_F(Files, ALockedFolderHasOneWriterAtATime) {
  write(path, "");
  const auto add_letters = [&] {
    for (int round = 0; round < 10; ++round)
      with_folder_locked(path, [&] { write(path, std::string(map_file(path).bytes) + "x"); });
  };
  {
    const std::jthread other(add_letters);
    add_letters();
  }
  EXPECT_EQ(map_file(path).bytes, std::string(20, 'x'));
}

TEST_F(Files, AGrowingFileHasOneWriterAndCanBeRenamed) {
  write(path, "one");
  const GrowingFile file(path);
  EXPECT_THROW(GrowingFile{path}, Error);
  file.append(" two");
  file.cut_to(5);
  file.append("hree\n");
  file.make_durable();
  EXPECT_EQ(file.size(), 10);
  fs::rename(path, folder / "done");
  std::string bytes;
  FileStamp stamp;
  read_plain_file(folder / "done", 10, bytes, stamp);
  EXPECT_EQ(bytes, "one three\n");
  EXPECT_NEAR(stamp.modified_seconds, std::time(nullptr), 3600);
}

TEST(Memory, IsAlignedAtEverySize) {
  for (const int64_t bytes : {0, 1, 100, 1 << 18, (1 << 22) + 1}) {
    const std::shared_ptr<void> block = allocate(bytes);
    EXPECT_EQ(reinterpret_cast<uintptr_t>(block.get()) % 64, 0);
    std::fill_n(static_cast<char*>(block.get()), bytes, 1);
  }
  EXPECT_THROW(allocate(int64_t{1} << 60), Error);
}

TEST(Threads, EachHasItsOwnText) {
  thread_text() = "the first thread's";
  std::jthread([] {
    EXPECT_EQ(thread_text(), "");
    thread_text().assign(1000, 'x');
  }).join();
  EXPECT_EQ(thread_text(), "the first thread's");
  EXPECT_LE(usable_cores(), usable_threads());
}

TEST(Threads, SleepAtLeastAsLongAsAsked) {
  const auto start = std::chrono::steady_clock::now();
  sleep_seconds(0.02);
  EXPECT_GE(std::chrono::steady_clock::now() - start, std::chrono::milliseconds(19));
}

TEST(SteadyClock, IsNotTheTimeOfDay) {
  using std::chrono::steady_clock, std::chrono::system_clock, std::chrono::years;
  EXPECT_GT(system_clock::now().time_since_epoch() - steady_clock::now().time_since_epoch(), years(10));
}

TEST(FloatModes, FlushAndThenRestoreTheCallersMode) {
  const auto product = [](float a, float b) {
    const volatile float result = static_cast<volatile float&>(a) * static_cast<volatile float&>(b);
    return result;
  };
  std::fesetround(FE_UPWARD);
  {
    const FloatModeScope flushing(FloatMode::FlushSubnormals);
    EXPECT_EQ(product(1e-30F, 1e-10F), 0);
    const FloatModeScope standard(FloatMode::Standard);
    EXPECT_GT(product(1e-30F, 1e-10F), 0);
    EXPECT_EQ(product(1e-30F, 1e-30F), 0);
  }
  EXPECT_GT(product(1e-30F, 1e-30F), 0);
  std::fesetround(FE_TONEAREST);
}

}  // namespace
}  // namespace keel::os
