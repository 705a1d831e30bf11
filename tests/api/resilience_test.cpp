// An engine keeps giving right answers through cancelled runs, exhausted memory, and many threads.

#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <cstring>
#include <keelrt/keelrt.hpp>
#include <optional>
#include <thread>
#include <utility>

#include "api/fixture.h"

namespace keel::test {
namespace {

using Feed = std::vector<KeelrtTensor>;

class Resilience : public ApiTest {
 protected:
  void TearDown() override {
    keelrt_set_host_memory_limit(0);
    ApiTest::TearDown();
  }

  // The bytes of the first output, or the error.
  [[nodiscard]] std::string outcome(const Feed& feed, const KeelrtRunOptions* options = nullptr,
                                    KeelrtStatus expected = KEELRT_OK) const {
    KeelrtTensor output{};
    const KeelrtStatus status = keelrt_run_with(engine(), feed.data(), feed.size(), &output, 1, options);
    EXPECT_EQ(status, expected) << keelrt_last_error();
    if (status != KEELRT_OK) {
      EXPECT_EQ(output.owner, nullptr);
      return keelrt_last_error();
    }
    const std::string bytes(static_cast<const char*>(output.data), output.bytes);
    keelrt_release(output.owner);
    return bytes;
  }

  Feed steps(int64_t batch, double trips) {
    return {tensor("x", {batch, 16}, Random().array(DType::F32, batch * 16)),
            tensor("trips", {}, Array::of(DType::I64, {trips})), tensor("limit", {}, Array::of(DType::I64, {1e15}))};
  }
  Feed image(int64_t side) {
    return {tensor("image", {2, 3, side, side}, Random().array(DType::F32, 6 * side * side))};
  }
  Feed column(int64_t rows) { return {tensor("x", {rows, 1}, Random().array(DType::F32, rows))}; }

  // Cancels when `questions` has counted down to 0.
  static KeelrtRunOptions countdown(int& questions) {
    return {.struct_size = sizeof(KeelrtRunOptions),
            .should_cancel = [](void* left) { return --*static_cast<int*>(left) <= 0 ? 1 : 0; },
            .user_data = &questions};
  }

  void expect_threads_agree(const std::vector<Feed>& feeds) {
    std::vector<std::string> answers;
    answers.reserve(feeds.size());
    for (const Feed& feed : feeds) answers.push_back(outcome(feed));
    std::array<std::jthread, 8> threads;
    for (size_t first = 0; first < threads.size(); ++first) {
      threads.at(first) = std::jthread([&, first] {
        for (size_t turn = first; turn < first + 12; ++turn)
          EXPECT_TRUE(outcome(feeds[turn % feeds.size()]) == answers[turn % feeds.size()]);
      });
    }
    for (std::jthread& thread : threads) thread.join();
  }
};
KEEL_API_SUITE(Resilience);

TEST_P(Resilience, AnEndlessLoopIsCancelledFromAnotherThread) {
  load("recurrence");
  const Feed brief = steps(2, 5);
  const std::string answer = outcome(brief);
  struct Flags {
    std::atomic<bool> running = false;
    std::atomic<bool> stop = false;
  } flags;
  const auto ask = [](void* data) {
    auto& shared = *static_cast<Flags*>(data);
    shared.running = true;
    return shared.stop ? 1 : 0;
  };
  const KeelrtRunOptions options{.struct_size = sizeof options, .should_cancel = ask, .user_data = &flags};
  const std::jthread other([&] {
    while (!flags.running) std::this_thread::yield();
    flags.stop = true;
  });
  EXPECT_EQ(outcome(steps(2, 1e15), &options, KEELRT_CANCELLED), "it was cancelled");
  EXPECT_TRUE(outcome(brief) == answer);
}

TEST_P(Resilience, ARunCancelledAtAnyPointLeavesTheEngineRight) {
  for (const bool loops : {false, true}) {
    load(loops ? "recurrence" : "classifier");
    const Feed feed = loops ? steps(3, 6) : image(90);
    const std::string answer = outcome(feed);
    int questions = 0;
    const KeelrtRunOptions options = countdown(questions);
    // A GPU is asked once for each segment.
    for (int point = 1; point <= (on_gpu() && !loops ? 1 : 6); ++point) {
      questions = point;
      EXPECT_EQ(outcome(feed, &options, KEELRT_CANCELLED), "it was cancelled");
      EXPECT_TRUE(outcome(feed) == answer) << point;
    }
    questions = 1 << 30;
    EXPECT_TRUE(outcome(feed, &options) == answer);
  }
}

TEST_P(Resilience, MoreMemoryThanTheDeviceHasIsAnErrorWithTheAmount) {
  load("growing");
  const Feed small = column(40);
  const std::string answer = outcome(small);
  KeelrtTensor huge{.dtype = KEELRT_FLOAT32, .location = KEELRT_DEVICE, .rank = 2, .shape = {1 << 20, 1 << 20}};
  EXPECT_EQ(keelrt_tensor_allocate(engine(), &huge), KEELRT_OUT_OF_MEMORY);
  EXPECT_NE(std::strstr(keelrt_last_error(), "4.0 TiB more"), nullptr) << keelrt_last_error();
  EXPECT_TRUE(outcome(small) == answer);
}

TEST_P(Resilience, ARunPastTheHostMemoryLimitSaysHowMuchItNeeded) {
  if (on_gpu()) GTEST_SKIP() << "the working memory is the GPU's";
  load("growing");
  const Feed small = column(40);
  const std::string answer = outcome(small);
  const Feed large = column(40'000);
  keelrt_set_host_memory_limit(size_t{1} << 30);
  const std::string message = outcome(large, nullptr, KEELRT_OUT_OF_MEMORY);
  EXPECT_NE(message.find("6.0 GiB more were needed"), std::string::npos) << message;
  EXPECT_NE(message.find("of the 1.0 GiB that KeelRT was allowed"), std::string::npos) << message;
  EXPECT_TRUE(outcome(small) == answer);
}

#ifndef KEEL_SANITIZED
// The threads take the lock of the contexts, and the loader's while their exceptions unwind.
TEST(Fork, AChildRunsAnEngineThatOtherThreadsWereRunning) {
  const Engine engine = open_engine("growing", "cpu");
  const auto works = [&] {
    std::array<float, 4> ones{1, 1, 1, 1};
    const KeelrtTensor input{
        .dtype = KEELRT_FLOAT32, .rank = 2, .shape = {4, 1}, .data = ones.data(), .bytes = sizeof ones};
    KeelrtTensor output{};
    const bool is_right =
        keelrt_run(engine.get(), &input, 1, &output, 1) == KEELRT_OK && *static_cast<float*>(output.data) == 4;
    keelrt_release(output.owner);
    return is_right && keelrt_engine_release_memory(engine.get()) == KEELRT_OK &&
           keelrt_run(engine.get(), &input, 0, nullptr, 0) == KEELRT_INVALID_ARGUMENT;
  };
  std::array<std::jthread, 3> threads;
  for (std::jthread& thread : threads) {
    thread = std::jthread([&](const std::stop_token& stop) {
      while (!stop.stop_requested()) ASSERT_TRUE(works());
    });
  }
  for (int turn = 0; turn < 100; ++turn) {
    const pid_t child = fork();
    if (child == 0) {
      alarm(20);
      _exit(works() ? 0 : 1);
    }
    int status = -1;
    waitpid(child, &status, 0);
    ASSERT_EQ(status, 0);
  }
}

TEST(Fork, DoesNotWaitForARunThatCompiles) {
  std::optional<keelrt::Engine> engine;
  const auto works = [&] {
    const std::vector<float> x{3};
    return engine->run({{"x", x, {1}}}).front().values<float>()[0] == -3;
  };
  bool has_forked = false;
  int status = -1;
  const auto fork_and_run = [&] {
    const pid_t child = fork();
    if (child == 0) {
      alarm(20);
      _exit(works() ? 0 : 1);
    }
    waitpid(child, &status, 0);
  };
  const auto on_notice = [&](std::string_view message) {
    if (message.find("default") != std::string_view::npos && !std::exchange(has_forked, true))
      std::thread(fork_and_run).join();
  };
  engine = keelrt::Engine(model_path("with_default"), {.device = "cpu", .on_notice = on_notice});
  EXPECT_TRUE(works());
  EXPECT_EQ(status, 0);
}
#endif

TEST_P(Resilience, EightThreadsShareAnEngine) {
  load("classifier");
  expect_threads_agree({image(33), image(64), image(47)});
  load("recurrence");
  expect_threads_agree({steps(1, 3), steps(5, 9), steps(2, 0)});
  load("encoder");
  std::vector<Feed> sentences;
  for (const int64_t length : {1, 7, 40}) {
    sentences.push_back({tensor("input_ids", {2, length}, Random().array(DType::I64, 2 * length, 0, 100)),
                         tensor("attention_mask", {2, length}, Random().array(DType::I64, 2 * length, 1, 2))});
  }
  expect_threads_agree(sentences);
}

}  // namespace
}  // namespace keel::test
