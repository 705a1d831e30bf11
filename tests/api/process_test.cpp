// What runs cost the process: allocations, and libraries.

#include <array>
#include <cstdlib>
#include <fstream>
#include <iostream>

#include "api/fixture.h"
#include "api/watch.h"

namespace keel::test {
namespace {

using Feed = std::vector<KeelrtTensor>;

class Process : public ApiTest {
 protected:
  // `make_feed` gives the inputs for a small or a large case, at a location.
  void expect_no_allocations(const std::string& model, FunctionRef<Feed(bool, int32_t)> make_feed) {
    for (const int32_t location : {KEELRT_HOST, KEELRT_DEVICE}) {
      load(model, on_gpu() && location == KEELRT_DEVICE ? "fp16" : "fp32");
      const std::array feeds = {make_feed(false, location), make_feed(true, location)};
      Feed outputs(keelrt_engine_info(engine())->output_count);
      for (KeelrtTensor& output : outputs) output = buffer(nullptr, 4 << 20, location);
      const auto allocations_of = [&](std::initializer_list<int> turns) {
        return count_allocations([&] {
          for (const int turn : turns) {
            succeed(keelrt_run(engine(), feeds.at(turn).data(), feeds.at(turn).size(), outputs.data(), outputs.size()));
          }
        });
      };
      // The GPU records a graph when a shape comes a second time.
      const auto first_sight = [&](int turn) {
        return allocations_of({turn}) + (on_gpu() ? allocations_of({turn}) : 0);
      };
      SCOPED_TRACE(location == KEELRT_HOST ? "buffers on the host" : "buffers on the device");
      EXPECT_GT(first_sight(0), 0) << "the count misses the library's allocations";
      EXPECT_EQ(allocations_of({0, 0, 0}), 0);
      first_sight(1);
      // The larger case has moved the memory that the smaller one's graph was recorded with.
      if (on_gpu()) first_sight(0);
      EXPECT_EQ(allocations_of({0, 1, 0, 1, 1, 0}), 0);
    }
  }
};
KEEL_API_SUITE(Process);

TEST_P(Process, ClassifiersAllocateNothingAtASeenShape) {
  for (const char* model : {"classifier", "quantised"}) {
    expect_no_allocations(model, [&](bool large, int32_t location) {
      const int64_t side = large ? 200 : 33;
      return Feed{tensor("image", {2, 3, side, side}, Random().array(DType::F32, 6 * side * side), location)};
    });
  }
}

TEST_P(Process, EncoderAllocatesNothingAtASeenShape) {
  expect_no_allocations("encoder", [&](bool large, int32_t location) {
    const int64_t length = large ? 150 : 7;
    return Feed{tensor("input_ids", {3, length}, Random().array(DType::I64, 3 * length, 0, 100), location),
                tensor("attention_mask", {3, length}, Random().array(DType::I64, 3 * length, 0, 2), location)};
  });
}

TEST_P(Process, DetectorAllocatesNothingAtASeenShape) {
  expect_no_allocations("detector", [&](bool large, int32_t location) {
    const int64_t anchors = large ? 3000 : 10;
    return Feed{tensor("rows", {1, anchors, 7}, Random().array(DType::F32, anchors * 7, 0, 1), location)};
  });
}

TEST_P(Process, RecurrenceAllocatesNothingAtASeenShape) {
  expect_no_allocations("recurrence", [&](bool large, int32_t location) {
    const int64_t batch = large ? 9 : 2;
    return Feed{tensor("x", {batch, 16}, Random().array(DType::F32, batch * 16), location),
                tensor("trips", {}, Array::of(DType::I64, {large ? 40.0 : 5.0}), location),
                tensor("limit", {}, Array::of(DType::I64, {30}), location)};
  });
}

TEST_P(Process, StateGrowsInItsBufferAndAllocatesNothingAtASeenShape) {
  for (const int32_t location : {KEELRT_HOST, KEELRT_DEVICE}) {
    load("cache");
    KeelrtTensor state = buffer("new", 1024, location);
    std::array feed{tensor("old", {0, 2}, Array::of(DType::F32, {}), location),
                    tensor("row", {1, 2}, Array::of(DType::F32, {3, 4}), location)};
    feed[0].data = state.data;
    feed[0].bytes = state.bytes;
    const auto grow = [&] {
      for (int64_t past = 0; past < 3; ++past) {
        feed[0].shape[0] = past;
        succeed(keelrt_run(engine(), feed.data(), feed.size(), &state, 1));
      }
    };
    for (int turn = 0; turn < (on_gpu() ? 3 : 1); ++turn) grow();
    EXPECT_EQ(count_allocations(grow), 0);
    const Array rows = read(state);
    for (int i = 0; i < 6; ++i) EXPECT_EQ(rows.at(i), 3 + (i % 2));
  }
}

// The files that the process has mapped, and the libraries that it has tried to load.
std::string libraries_after_a_run(const char* device) {
  Array image = Random().array(DType::F32, 3 * 32 * 32);
  const KeelrtTensor input{.dtype = KEELRT_FLOAT32,
                           .rank = 4,
                           .shape = {1, 3, 32, 32},
                           .data = image.data(),
                           .bytes = static_cast<size_t>(image.bytes())};
  KeelrtTensor output{};
  const Engine engine = open_engine("classifier", device);
  succeed(keelrt_run(engine.get(), &input, 1, &output, 1));
  keelrt_release(output.owner);
  std::ifstream maps("/proc/self/maps");
  return std::string(std::istreambuf_iterator<char>(maps), {}) + requested_libraries();
}

TEST_P(Process, LoadsNoNvidiaLibraryButTheDriver) {
  const std::string libraries = libraries_after_a_run(GetParam());
  EXPECT_NE(libraries.find(on_gpu() ? "libcuda.so" : "libkeelrt"), std::string::npos);
  for (const char* name : {"libcudart", "libcublas", "libcudnn", "libcufft", "libcurand", "libcusparse", "libcusolver",
                           "libcutensor", "libnvrtc", "libnvJitLink", "libnvinfer", "libnccl"}) {
    EXPECT_EQ(libraries.find(name), std::string::npos) << name;
  }
}

TEST(CpuRun, NeverLooksForTheGpuDriver) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");  // a new process, in which no other test has run
  EXPECT_EXIT(
      {
        const std::string libraries = libraries_after_a_run("cpu");
        std::cerr << libraries;
        std::_Exit(
            libraries.find("libcuda") == std::string::npos && libraries.find("libnvidia") == std::string::npos ? 0 : 1);
      },
      testing::ExitedWithCode(0), "libkeelrt");
}

}  // namespace
}  // namespace keel::test
