// A session whose model is written with the IR builder. This program does not link the ONNX layer.
#include "source/source.h"

#include <gtest/gtest.h>

#include <vector>

#include "ir/build.h"
#include "session/session.h"
#include "verify/verify.h"

namespace keel {
namespace {

using Floats = std::vector<float>;

// For rows x of two elements: y = max(x W^T, 0), and total_after = total + the sum of y's rows.
class Accumulator : public Source {
 public:
  [[nodiscard]] const Signature& signature() const override { return signature_; }

  [[nodiscard]] Module import(const InputSpecs& specs) const override {
    ++imports;
    Builder builder;
    const Value x = builder.input(specs.inputs[0].type);
    const Value total = builder.input(specs.inputs[1].type);
    builder.set_origins({0});
    const Value y = maximum(dot(x, builder.constant(Tensor::of<float>(DType::F32, {2, 2}, {1, 1, 1, -1}))), 0);
    builder.set_origins({1});
    const Value total_after = total + reshape(reduce(ReduceOp::Sum, y, {0}), {2});
    return {builder.finish({y, total_after}), {{"dense", "Dense"}, {"sum", "Sum"}}, specs.symbol_count};
  }

  mutable int imports = 0;

 private:
  static Declaration floats(std::string_view name, std::vector<DeclaredDim> shape) {
    return {name, KEELRT_FLOAT32, std::move(shape)};
  }

  Signature signature_{.inputs = {floats("x", {{.name = "rows"}, {2}}), floats("total", {{2}})},
                       .outputs = {floats("y", {{.name = "rows"}, {2}}), floats("total_after", {{2}})}};
};

// As a model whose data decides a rank would be.
class Undecided : public Accumulator {
  [[nodiscard]] Module import(const InputSpecs& /*specs*/) const override { throw DecidedByData("x decides a rank"); }
};

session::Session session_of(std::unique_ptr<Source> source) {
  const KeelrtEngineOptions options{.struct_size = sizeof(options), .device = "cpu", .threads = 1};
  return {std::move(source), session::Options(&options)};
}

// The tensors of one run. `total` is the state: one buffer is both the input and the output.
struct Step {
  Step(Floats rows, Floats& total) : x(std::move(rows)), y(x.size()) {
    const auto matrix = [](const char* name, Floats& data) {
      return KeelrtTensor{
          name, KEELRT_FLOAT32, 0, 2, {std::ssize(data) / 2, 2}, data.data(), data.size() * sizeof(float)};
    };
    const auto state = [&](const char* name) {
      return KeelrtTensor{name, KEELRT_FLOAT32, 0, 1, {2}, total.data(), total.size() * sizeof(float)};
    };
    inputs = {matrix("x", x), state("total")};
    outputs = {matrix("y", y), state("total_after")};
  }

  Floats x, y;
  std::vector<KeelrtTensor> inputs, outputs;
};

TEST(Source, OneImportServesEverySizeWithStateAndQueuedRuns) {
  session::Session session = session_of(std::make_unique<Accumulator>());
  Floats total{100, 200};
  Step first({1, 2, 5, 3}, total);
  session.run(first.inputs, first.outputs, nullptr);
  EXPECT_EQ(first.y, (Floats{3, 0, 8, 2}));
  EXPECT_EQ(total, (Floats{111, 202}));

  Step second({4, 1, -3, 1, 2, 2}, total);
  session.enqueue(second.inputs, second.outputs, nullptr);
  session.wait(nullptr);
  EXPECT_EQ(second.y, (Floats{5, 3, 0, 0, 4, 0}));
  EXPECT_EQ(total, (Floats{120, 205}));
  EXPECT_EQ(dynamic_cast<const Accumulator&>(session.source()).imports, 1);
  session.release_memory();
  session.forget_bindings();
}

TEST(Source, ProfilesAndVerificationsNameItsNodesAndOutputs) {
  session::Session session = session_of(std::make_unique<Accumulator>());
  Floats total{0, 0};
  const Step step({1, 2, 5, 3}, total);
  std::vector<std::string> nodes;
  for (const runtime::StepTiming& timing : session.profile(step.inputs)) {
    for (const Origin& origin : timing.origins) nodes.push_back(origin.name);
  }
  ASSERT_FALSE(nodes.empty());
  EXPECT_EQ(nodes.front(), "dense");
  EXPECT_EQ(nodes.back(), "sum");

  const verify::Report report = session.verify(step.inputs, 0);
  EXPECT_EQ(report.finding.verdict, verify::Verdict::Agrees);
  EXPECT_GT(report.kernels_checked, 0);
  ASSERT_EQ(report.outputs.size(), 2U);
  EXPECT_EQ(report.outputs[1].name, "total_after");
}

TEST(Source, ARunThatNeedsPiecesFailsIfThereAreNone) {
  session::Session session = session_of(std::make_unique<Undecided>());
  Floats total{0, 0};
  Step step({1, 2}, total);
  try {
    session.run(step.inputs, step.outputs, nullptr);
    FAIL() << "it ran";
  } catch (const Error& error) {
    EXPECT_EQ(error.code(), ErrorCode::Unsupported);
    EXPECT_NE(std::string_view(error.what()).find("x decides a rank"), std::string_view::npos) << error.what();
  }
}

}  // namespace
}  // namespace keel
