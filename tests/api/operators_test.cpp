// Custom operators through the C++ wrapper and the C API beneath it. tests/python_api has their rules in full.
#include <fstream>
#include <keelrt/operators.hpp>

#include "api/fixture.h"

extern "C" void scale_from_c(void* state, KeelrtCall* call, const KeelrtTensor* inputs, size_t input_count);

namespace keel::test {
namespace {

class CustomOperators : public ApiTest {
 protected:
  CustomOperators() {
    std::ifstream file(model_path("functions"), std::ios::binary);
    const std::string functions(std::istreambuf_iterator<char>(file), {});
    operators_.add_functions(std::as_bytes(std::span(functions)));
    operators_.add({"my", "Scale", &factor_, nullptr, scale_from_c, nullptr}, nullptr);
    operators_.add("my", "Print", [](const keelrt::Call& call) {
      std::vector<std::string> texts;
      for (const float x : call.inputs()[0].values<float>()) texts.push_back(std::to_string(static_cast<int>(x)));
      call.set_output(0, keelrt::Value::strings(nullptr, texts, call.inputs()[0].shape()));
    });
  }

  [[nodiscard]] keelrt::Engine open() const {
    return keelrt::Engine(model_path("custom"), {.device = GetParam(), .operators = operators_.share()});
  }

  [[nodiscard]] std::vector<float> scaled(const keelrt::Engine& engine) const {
    const keelrt::Tensor y = std::move(engine.run({keelrt::TensorView("x", x_, {2})})[0]);
    return {y.values<float>().begin(), y.values<float>().end()};
  }

  // Of loading and running, with this kernel for Scale.
  std::string failure_with(keelrt::Kernel kernel) {
    operators_.add("my", "Scale", std::move(kernel));
    try {
      return "no failure, but " + std::to_string(scaled(open())[0]);
    } catch (const keelrt::Error& error) {
      EXPECT_EQ(error.status(), KEELRT_OPERATOR_FAILED);
      return error.what();
    }
  }

  keelrt::Operators operators_;
  float factor_ = 3;
  std::vector<float> x_{1, 2};
};

TEST_P(CustomOperators, RunAsFunctionsAndCallbacks) {
  const keelrt::Engine engine = open();
  operators_ = {};
  EXPECT_EQ(scaled(engine), (std::vector<float>{6, 12}));
  const std::vector<keelrt::Tensor> outputs = engine.run({keelrt::TensorView("x", x_, {2})});
  EXPECT_EQ(keelrt::strings_of(outputs[1]), (std::vector<std::string_view>{"1", "2"}));
}

TEST_P(CustomOperators, HaveAKernelForEachNodeThatEndsWithTheEngine) {
  std::weak_ptr<float> alive;
  operators_.add_factory("my", "Scale", [&](const KeelrtNode& node) {
    EXPECT_STREQ(node.name, "scaling");
    EXPECT_EQ(node.opset, 1);
    EXPECT_STREQ(node.attributes[0].value.name, "by");
    EXPECT_TRUE(alive.expired());
    node.outputs[0].like_input = 0;
    const auto by = std::make_shared<float>(*static_cast<const float*>(node.attributes[0].value.data));
    alive = by;
    return [by](const keelrt::Call& call) {
      const keelrt::TensorView& x = call.inputs()[0];
      std::ranges::transform(x.values<float>(), call.allocate_output(0, x.shape()).values<float>().begin(),
                             [&](float element) { return element * *by; });
    };
  });
  EXPECT_EQ(scaled(open()), (std::vector<float>{20, 40}));
  EXPECT_TRUE(alive.expired());
}

TEST_P(CustomOperators, FailWithTheirNodeAndTheirCause) {
  using keelrt::Call;
  const std::string node = "node \"scaling\" (Scale): ";
  EXPECT_EQ(failure_with([](const Call&) { throw std::runtime_error("no"); }), node + "no");
  EXPECT_EQ(failure_with([](const Call&) {}), node + "its callback did not give output 0 (\"y\")");
  EXPECT_EQ(failure_with([](const Call& call) { call.set_output(1, call.inputs()[0]); }),
            node + "its callback gave output 1, but there are 1 to give");
  EXPECT_EQ(failure_with([](const Call& call) {
              call.set_output(0, call.inputs()[0]);
              // Its status is ignored.
              keelrt_call_set_output(call.raw(), 0, &call.inputs()[0].raw());
            }),
            node + "its callback gave output 0 (\"y\") twice");
  EXPECT_EQ(failure_with([&](const Call& call) { call.set_output(0, keelrt::TensorView(nullptr, x_, {3})); }),
            node + "the output \"y\" needs 12 bytes, but its buffer has 8");
}

KEEL_API_SUITE(CustomOperators);

}  // namespace
}  // namespace keel::test
