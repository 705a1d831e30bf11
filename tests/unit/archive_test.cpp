// Engine files and timing caches: what is written is read back, and nothing damaged is.
#include <gtest/gtest.h>

#include <array>
#include <fstream>
#include <random>
#include <sstream>
#include <thread>

#include "archive/container.h"
#include "archive/engine_file.h"
#include "archive/timing_cache.h"

namespace keel::archive {
namespace {

namespace fs = std::filesystem;

const tuning::Conditions kCard{"a card", "hopper", "fp16", "0.1.0", 1 << 20};

tuning::Records records(int64_t work, int level = 3) {
  return {{{~uint64_t{5}, work, 7}, {"tile/k2", 4, true, level, 3, 1500, 4096}}};
}

EngineFile sample() {
  return {.recipe = {Precision::Bf16,
                     {{"/head/*", Precision::Fp32}},
                     5,
                     1 << 20,
                     {{"x", 0, {1, 3}, {2, 3}, {4, 3}}, {"scalar", 1, {}, {}, {}}},
                     {{kCard, records(9)}, {{"cpu"}, {}}}},
          .model = {"a model"},
          .data_files = {{"empty", {}}, {"sub/weights.bin", {"some weights"}}}};
}

std::string bytes_of(const EngineFile& file) {
  std::ostringstream out;
  write_engine_file(out, file);
  return out.str();
}

std::optional<ErrorCode> failure_of(FunctionRef<void()> work) {
  try {
    work();
    return std::nullopt;
  } catch (const Error& error) {
    return error.code();
  }
}

TEST(EngineFile, IsReadBackInPlace) {
  const std::string bytes = bytes_of(sample());
  ASSERT_TRUE(is_engine_file(bytes));
  const EngineFile read = read_engine_file({bytes});
  EXPECT_EQ(read.version, 1);
  EXPECT_TRUE(read.recipe == sample().recipe);
  EXPECT_EQ(read.model.bytes, "a model");
  ASSERT_EQ(read.data_files.size(), 2);
  const std::string_view weights = read.data_files.at("sub/weights.bin").bytes;
  EXPECT_EQ(weights, "some weights");
  EXPECT_EQ(static_cast<size_t>(weights.data() - bytes.data()), bytes.find("some weights"));
  EXPECT_EQ((weights.data() - bytes.data()) % 64, 0);
}

TEST(EngineFile, EveryChangedOrMissingByteIsNoticed) {
  const std::string bytes = bytes_of(sample());
  for (size_t at = 0; at < bytes.size(); ++at) {
    std::string changed = bytes;
    changed[at] ^= 1 << (at % 8);
    for (const std::string& damaged : {changed, bytes.substr(0, at), bytes + '\0'})
      ASSERT_EQ(failure_of([&] { read_engine_file({damaged}); }), ErrorCode::InvalidModel) << "byte " << at;
  }
}

TEST(EngineFile, AnyBodyIsReadOrRefused) {
  const std::string body = bytes_of(sample()).substr(kHeaderBytes);
  std::mt19937 random(0);
  int refused = 0;
  for (int trial = 0; trial < 3000; ++trial) {
    std::string changed = body.substr(0, trial % 4 == 0 ? 1 + (random() % body.size()) : body.size());
    for (int edit = 0; edit <= trial % 3; ++edit) changed[random() % changed.size()] = static_cast<char>(random());
    const auto failure = failure_of([&] {
      const std::string_view model = read_engine_body({changed}).model.bytes;
      EXPECT_TRUE(model.data() >= changed.data() && model.data() + model.size() <= changed.data() + changed.size());
    });
    ASSERT_EQ(failure.value_or(ErrorCode::InvalidModel), ErrorCode::InvalidModel);
    refused += failure ? 1 : 0;
  }
  EXPECT_GT(refused, 500);
}

TEST(EngineFile, OfALaterFormatIsNotCalledDamaged) {
  const std::string bytes = bytes_of(sample());
  std::ostringstream later;
  write_sealed(later, {std::string_view(bytes).substr(0, 8), "", 2}, std::array{SharedBytes{"anything"}});
  EXPECT_EQ(failure_of([&] { read_engine_file({later.view()}); }), ErrorCode::Unsupported);
}

class TimingCache : public testing::Test {
 protected:
  TimingCache() { fs::create_directory(folder); }
  ~TimingCache() override { fs::remove_all(folder); }

  void add(const tuning::Records& more) {
    add_to_timing_cache(path, kCard, more, [&](const std::string& message) { notices.push_back(message); });
  }
  tuning::Records load() {
    return load_timing_cache(path, [&](const std::string& message) { notices.push_back(message); })[kCard];
  }

  fs::path folder = fs::temp_directory_path() / formatted("keel-cache-{}", std::random_device()());
  fs::path path = folder / "timings";
  std::vector<std::string> notices;
};

TEST_F(TimingCache, KeepsTheRecordsOfEveryWriter) {
  {
    std::vector<std::jthread> writers;
    for (int writer = 0; writer < 4; ++writer) {
      writers.emplace_back([&, writer] {
        for (int turn = 0; turn < 5; ++turn) add(records((writer * 5) + turn));
      });
    }
  }
  EXPECT_EQ(load().size(), 20);
  EXPECT_EQ(notices.size(), 0);
  EXPECT_EQ(std::distance(fs::directory_iterator(folder), {}), 1);
}

TEST_F(TimingCache, PrefersTheHigherLevel) {
  for (const int level : {2, 4, 3}) add(records(1, level));
  EXPECT_TRUE(load() == records(1, 4));
}

TEST_F(TimingCache, IsRebuiltWhenDamaged) {
  add(records(1));
  fs::resize_file(path, fs::file_size(path) - 1);
  EXPECT_TRUE(load().empty());
  add(records(2));
  EXPECT_TRUE(load() == records(2));
  ASSERT_EQ(notices.size(), 1);
  EXPECT_TRUE(notices[0].starts_with(path.string() + ": this timing cache is damaged")) << notices[0];
}

TEST_F(TimingCache, OfALaterFormatIsLeftAlone) {
  {
    std::ofstream out(path, std::ios::binary);
    write_sealed(out, {"\x89KEELTIM", "", 2}, {});
  }
  EXPECT_TRUE(load().empty());
  add(records(1));
  EXPECT_EQ(fs::file_size(path), kHeaderBytes);
}

}  // namespace
}  // namespace keel::archive
