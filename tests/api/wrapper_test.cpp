// The C++ wrapper: ownership, typed views and exceptions.

#include <array>
#include <fstream>
#include <keelrt/batching.hpp>
#include <keelrt/keelrt.hpp>

#include "api/fixture.h"
#include "api/watch.h"

namespace keel::test {
namespace {

using keelrt::Location;
using keelrt::TensorView;
using Floats = std::vector<float>;

// A view of a temporary would dangle.
static_assert(std::is_constructible_v<TensorView, const char*, Floats&>);
static_assert(!std::is_constructible_v<TensorView, const char*, Floats>);

template <class Range>
auto copy_of(const Range& items) {
  return std::vector(items.begin(), items.end());
}

template <class Work>
KeelrtStatus status_of(const Work& work) {
  try {
    static_cast<void>(work());
  } catch (const keelrt::Error& error) {
    return error.status();
  }
  return KEELRT_OK;
}

class Wrapper : public testing::Test {
 protected:
  keelrt::Engine engine{model_path("affine"), {.device = "cpu"}};
  const Floats x{1, 2, 3, 4};
  const std::array<float, 2> shift{10, 20};
  const std::array<TensorView, 2> inputs{TensorView("x", x, {2, 2}), TensorView("shift", shift, {2})};
  const Floats y{14, 21, 18, 23};
};

TEST_F(Wrapper, DescribesTheModel) {
  ASSERT_EQ(engine.inputs().size(), 2);
  const keelrt::TensorInfo& input = engine.inputs()[0];
  EXPECT_EQ(input.name, "x");
  EXPECT_EQ(input.shape->at(0).name, "n");
  EXPECT_EQ(input.shape->at(0).size, -1);
  EXPECT_EQ(input.shape->at(1).size, 2);
  EXPECT_EQ(engine.outputs()[1].dtype, keelrt::DType::Int64);
}

TEST_F(Wrapper, OutputsOutliveTheirEngineAndSurviveMoves) {
  std::ifstream file(model_path("affine"), std::ios::binary);
  const std::string bytes(std::istreambuf_iterator<char>(file), {});
  auto outputs = keelrt::Engine::from_memory(std::as_bytes(std::span(bytes)), {.device = "cpu"}).run(inputs);
  ASSERT_EQ(outputs.size(), 3);
  const keelrt::Tensor moved = std::move(outputs[0]);
  outputs.clear();
  EXPECT_EQ(moved.name(), "y");
  EXPECT_EQ(copy_of(moved.values<float>()), y);
}

TEST_F(Wrapper, RunsIntoTheCallersBuffersWithoutAllocating) {
  Floats buffer(100);
  TensorView output("y", buffer);
  engine.run_into(inputs, {&output, 1});
  std::ranges::fill(buffer, 0);
  EXPECT_EQ(count_allocations([&] { engine.run_into({TensorView("x", x, {2, 2}), inputs[1]}, {&output, 1}); }), 0);
  EXPECT_EQ(output.data(), buffer.data());
  EXPECT_EQ(copy_of(output.shape()), (std::vector<int64_t>{2, 2}));
  EXPECT_EQ(copy_of(output.values<float>()), y);
}

TEST_F(Wrapper, AnEmptyBufferIsNoRequestToAllocate) {
  Floats empty;
  TensorView output("y", empty);
  engine.run_into({TensorView("x", empty, {0, 2}), inputs[1]}, {&output, 1});
  EXPECT_EQ(output.size(), 0);
  EXPECT_EQ(status_of([&] { engine.run_into(inputs, {&output, 1}); }), KEELRT_INVALID_ARGUMENT);
}

TEST_F(Wrapper, CopiesToTheDeviceAndBack) {
  const auto outputs = engine.run({engine.copy(inputs[0], Location::Device), inputs[1]}, {"y"}, Location::Device);
  EXPECT_EQ(status_of([&] { return outputs[0].values<float>(); }), KEELRT_INVALID_ARGUMENT);
  EXPECT_EQ(copy_of(engine.copy(outputs[0], Location::Host).values<float>()), y);
}

TEST_F(Wrapper, FailuresCarryTheirStatus) {
  EXPECT_EQ(status_of([] { return keelrt::Engine("absent.onnx"); }), KEELRT_NO_SUCH_FILE);
  EXPECT_EQ(status_of([&] { return engine.run(inputs, {"z"}); }), KEELRT_INVALID_ARGUMENT);
  EXPECT_EQ(status_of([&] { return inputs[0].values<int32_t>(); }), KEELRT_INVALID_ARGUMENT);
  EXPECT_EQ(status_of([&] { return TensorView("x", x, {5}).values<float>(); }), KEELRT_INVALID_ARGUMENT);
  const std::vector<int64_t> too_many(KEELRT_MAX_RANK + 1, 1);
  EXPECT_EQ(status_of([&] { return TensorView("x", x, too_many); }), KEELRT_INVALID_ARGUMENT);
}

TEST_F(Wrapper, SaysWhetherRowsMayShareARun) {
  EXPECT_EQ(keelrt::batching(keelrt::Engine(model_path("encoder"), {.device = "cpu"})).rows_are_independent, 1);
  const keelrt::Engine mixing(model_path("growing"), {.device = "cpu"});
  const KeelrtBatching facts = keelrt::batching(mixing, {{"x", x, {4, 1}}}, {"y"});
  EXPECT_EQ(std::pair(facts.rows_are_independent, facts.outputs_have_batch_axis), std::pair(0, 1));
  EXPECT_NE(std::string_view(facts.why_not_independent).find("MatMul"), std::string::npos);
}

TEST_F(Wrapper, PassesNoticesOn) {
  std::string heard;
  const auto listen = [&](std::string_view message) { heard += message; };
  engine = keelrt::Engine(model_path("affine"), {.device = "cpu", .precision = "fp16", .on_notice = listen});
  EXPECT_NE(heard.find("fp16"), std::string::npos);
}

}  // namespace
}  // namespace keel::test
