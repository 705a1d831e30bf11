// The C API's handling of buffers, names and option structs.

#include <array>
#include <cstring>
#include <fstream>
#include <span>
#include <thread>

#include "api/fixture.h"

extern "C" KeelrtStatus run_from_c(const char* path, float row[2]);

namespace keel::test {
namespace {

constexpr std::array kLocations = {KEELRT_HOST, KEELRT_DEVICE};

bool last_error_has(std::string_view text) {
  return std::string_view(keelrt_last_error()).find(text) != std::string_view::npos;
}

// Runs the affine model.
class Api : public ApiTest {
 protected:
  static Array x() { return Array::of(DType::F32, {1, -2, -3, 4, 5, 6}); }
  static Array y() { return Array::of(DType::F32, {6, 21, 18, 17, 22, 25}); }
  static Array positive() { return Array::of(DType::I64, {0, 3, 4, 5}); }

  std::array<KeelrtTensor, 2> inputs(int32_t location = KEELRT_HOST) {
    return {tensor("x", {3, 2}, x(), location), tensor("shift", {2}, Array::of(DType::F32, {10, 20}), location)};
  }

  KeelrtStatus run(std::span<const KeelrtTensor> in, std::span<KeelrtTensor> out) {
    return keelrt_run(engine(), in.data(), in.size(), out.data(), out.size());
  }

  void expect_refused(std::span<const KeelrtTensor> in, KeelrtTensor out, std::string_view cause) {
    EXPECT_EQ(run(in, {&out, 1}), KEELRT_INVALID_ARGUMENT) << cause;
    EXPECT_TRUE(last_error_has(cause)) << keelrt_last_error();
    EXPECT_EQ(out.owner, nullptr);
  }

  // The `bytes` bytes of a buffer from `offset` on.
  static KeelrtTensor part(KeelrtTensor whole, size_t offset, size_t bytes) {
    whole.data = static_cast<uint8_t*>(whole.data) + offset;
    whole.bytes = bytes;
    return whole;
  }
};
KEEL_API_SUITE(Api);

TEST_P(Api, DescribesTheModel) {
  const KeelrtEngineInfo& info = *keelrt_engine_info(engine());
  EXPECT_STREQ(info.device, on_gpu() ? "cuda:0" : "cpu");
  EXPECT_STREQ(info.precision, "fp32");
  EXPECT_EQ(info.input_count, 2U);
  EXPECT_EQ(info.output_count, 3U);
  const KeelrtTensorInfo& input = *keelrt_engine_input(engine(), 0);
  EXPECT_STREQ(input.name, "x");
  ASSERT_EQ(input.rank, 2);
  EXPECT_EQ(std::vector(input.shape, input.shape + 2), (std::vector<int64_t>{-1, 2}));
  EXPECT_STREQ(input.dim_names[0], "n");
  EXPECT_STREQ(input.dim_names[1], "");
  EXPECT_EQ(keelrt_engine_output(engine(), 1)->dtype, KEELRT_INT64);
  EXPECT_EQ(keelrt_engine_input(engine(), 2), nullptr);
  EXPECT_EQ(keelrt_engine_output(engine(), 3), nullptr);
}

// Each pair of locations comes up several times, with new buffers and then with the same.
TEST_P(Api, CallersBuffersAnywhere) {
  for (int turn = 0; turn < 12; ++turn) {
    const int32_t to = kLocations.at(turn % 2);
    const std::array in = inputs(kLocations.at(turn / 2 % 2));
    std::array out = {buffer("positive", 32, to), buffer("same", 24, to), buffer("y", 24, to)};
    for (int repeat = 0; repeat < 3; ++repeat) {
      succeed(run(in, out));
      EXPECT_EQ(mismatch(read(out[0]), positive()) + mismatch(read(out[1]), x()) + mismatch(read(out[2]), y()), "");
      EXPECT_EQ(out[2].owner, nullptr);
    }
    EXPECT_EQ(mismatch(read(in[0]), x()), "");
  }
}

TEST_P(Api, BuffersNeedOnlyTheAlignmentOfAnElement) {
  for (const int32_t location : kLocations) {
    std::array in = inputs(location);
    in[0].data = part(tensor("x", {7}, Array::of(DType::F32, {0, 1, -2, -3, 4, 5, 6}), location), 4, 24).data;
    const KeelrtTensor whole = buffer("y", 100, location);
    KeelrtTensor out = part(whole, 12, 60);
    succeed(run(in, {&out, 1}));
    Array wanted(DType::U8, 100);
    std::memcpy(wanted.data() + 12, y().data(), 24);
    EXPECT_EQ(mismatch(read(whole), wanted), "");
  }
}

TEST_P(Api, LibrarysBuffersSurviveLaterRunsAndTheEngine) {
  for (const int32_t location : kLocations) {
    std::array<KeelrtTensor, 3> out = {{{.location = location}, {.location = location}, {.location = location}}};
    succeed(run(inputs(), out));
    std::array other = inputs();
    other[0] = tensor("x", {3, 2}, Random().array(DType::F32, 6));
    KeelrtTensor later = buffer("y", 24, location);
    succeed(run(other, {&later, 1}));
    load("affine");
    EXPECT_EQ(mismatch(read(out[0]), y()) + mismatch(read(out[1]), positive()) + mismatch(read(out[2]), x()), "");
    for (const KeelrtTensor& each : out) {
      EXPECT_NE(each.owner, nullptr);
      keelrt_release(each.owner);
    }
  }
}

TEST_P(Api, TooSmallABufferIsNotOverrun) {
  for (const int32_t location : kLocations) {
    for (const auto& [name, needed] : {std::pair{"y", 24}, {"positive", 32}, {"same", 24}}) {
      const KeelrtTensor whole = buffer(name, 64, location);
      expect_refused(inputs(), part(whole, 0, needed - 1), name);
      const Array after = read(whole);
      for (int i = needed - 1; i < 64; ++i) ASSERT_TRUE(after.is_poison(i)) << name << " at " << i;
    }
  }
}

TEST_P(Api, FailureLeavesNothingToRelease) {
  std::array out = {KeelrtTensor{.name = "y"}, buffer("positive", 8)};
  EXPECT_EQ(run(inputs(), out), KEELRT_INVALID_ARGUMENT);
  EXPECT_EQ(out[0].owner, nullptr);
  EXPECT_EQ(out[0].data, nullptr);
}

TEST_P(Api, BadTensorsAreNamed) {
  const std::initializer_list<void (*)(KeelrtTensor&)> faults = {[](KeelrtTensor& t) { t.dtype = KEELRT_INT32; },
                                                                 [](KeelrtTensor& t) { t.dtype = 99; },
                                                                 [](KeelrtTensor& t) { t.rank = 0; },
                                                                 [](KeelrtTensor& t) { t.rank = KEELRT_MAX_RANK + 1; },
                                                                 [](KeelrtTensor& t) { t.rank = -1; },
                                                                 [](KeelrtTensor& t) { t.shape[0] = 1; },
                                                                 [](KeelrtTensor& t) { t.bytes = 7; },
                                                                 [](KeelrtTensor& t) { t.data = nullptr; },
                                                                 [](KeelrtTensor& t) { t.location = 2; }};
  for (const auto fault : faults) {
    std::array in = inputs();
    fault(in[1]);
    expect_refused(in, {}, "shift");
  }
  std::array in = inputs();
  expect_refused({in.data(), 1}, {}, "shift");
  expect_refused(std::array{in[0], in[1], in[1]}, {}, "shift");
  expect_refused(in, {.name = "nonesuch"}, "nonesuch");
  for (const int64_t rows : {int64_t{-1}, int64_t{4}, int64_t{1} << 62}) {
    in[0].shape[0] = rows;
    expect_refused(in, {}, "");
  }
  in[0].name = "nonesuch";
  expect_refused(in, {}, "nonesuch");

  in = inputs();
  KeelrtTensor out = buffer("y", 24);
  succeed(run(std::array{in[1], in[0]}, {&out, 1}));
  EXPECT_EQ(mismatch(read(out), y()), "");
}

TEST_P(Api, EmptyTensorsNeedNoData) {
  std::array in = inputs();
  in[0] = {.name = "x", .dtype = KEELRT_FLOAT32, .rank = 2, .shape = {0, 2}};
  KeelrtTensor out = buffer("y", 8);
  succeed(run(in, {&out, 1}));
  EXPECT_EQ(std::vector(out.shape, out.shape + out.rank), (std::vector<int64_t>{0, 2}));
}

TEST_P(Api, ModelInMemoryIsCopied) {
  std::ifstream file(model_path("affine"), std::ios::binary);
  std::string bytes(std::istreambuf_iterator<char>(file), {});
  const KeelrtEngineOptions options{.struct_size = sizeof options, .device = GetParam()};
  KeelrtEngine* created = nullptr;
  succeed(keelrt_engine_from_memory(bytes.data(), bytes.size(), &options, &created));
  const Engine owner(created, keelrt_engine_destroy);
  std::ranges::fill(bytes, '\xff');
  KeelrtTensor out = buffer("y", 24);
  succeed(keelrt_run(created, inputs().data(), 2, &out, 1));
  EXPECT_EQ(mismatch(read(out), y()), "");
}

TEST(ApiFromC, RunsWithEveryDefault) {
  std::array<float, 2> row = {1, 2};
  succeed(run_from_c(model_path("affine").c_str(), row.data()));
  EXPECT_EQ(row, (std::array<float, 2>{14, 21}));
}

KeelrtStatus try_options(const KeelrtEngineOptions& options) {
  KeelrtEngine* engine = nullptr;
  const KeelrtStatus status = keelrt_engine_from_file(model_path("affine").c_str(), &options, &engine);
  EXPECT_EQ(engine != nullptr, status == KEELRT_OK);
  keelrt_engine_destroy(engine);
  return status;
}

TEST(ApiOptions, AShorterStructIsReadOnlyToItsEnd) {
  KeelrtEngineOptions options{.struct_size = sizeof options, .device = "cpu", .precision = "nonesuch"};
  EXPECT_EQ(try_options(options), KEELRT_INVALID_ARGUMENT);
  EXPECT_TRUE(last_error_has("nonesuch")) << keelrt_last_error();
  options.struct_size = offsetof(KeelrtEngineOptions, precision);
  EXPECT_EQ(try_options(options), KEELRT_OK) << keelrt_last_error();
  options.struct_size = 0;
  EXPECT_EQ(try_options(options), KEELRT_INVALID_ARGUMENT);
}

TEST(ApiOptions, ALongerStructMayNotAskForWhatThisVersionLacks) {
  struct {
    KeelrtEngineOptions known;
    int64_t added;
  } newer{.known = {.struct_size = sizeof newer, .device = "cpu"}, .added = 0};
  EXPECT_EQ(try_options(newer.known), KEELRT_OK) << keelrt_last_error();
  newer.added = 1;
  EXPECT_NE(try_options(newer.known), KEELRT_OK);
}

TEST(ApiErrors, NullArgumentsAreRefused) {
  KeelrtEngine* none = nullptr;
  EXPECT_EQ(keelrt_engine_from_file(nullptr, nullptr, &none), KEELRT_INVALID_ARGUMENT);
  EXPECT_EQ(keelrt_engine_from_file(model_path("affine").c_str(), nullptr, nullptr), KEELRT_INVALID_ARGUMENT);
  EXPECT_EQ(keelrt_run(nullptr, nullptr, 0, nullptr, 0), KEELRT_INVALID_ARGUMENT);
  EXPECT_EQ(keelrt_run(open_engine("affine", "cpu").get(), nullptr, 2, nullptr, 1), KEELRT_INVALID_ARGUMENT);
}

TEST(ApiErrors, EachThreadHasItsOwnMessage) {
  KeelrtEngine* none = nullptr;
  const KeelrtEngineOptions options{.struct_size = sizeof options, .device = "cpu"};
  EXPECT_EQ(keelrt_engine_from_file("first.onnx", &options, &none), KEELRT_NO_SUCH_FILE);
  std::jthread([&] { keelrt_engine_from_file("second.onnx", &options, &none); }).join();
  EXPECT_TRUE(last_error_has("first.onnx")) << keelrt_last_error();
}

}  // namespace
}  // namespace keel::test
