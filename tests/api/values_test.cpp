// Strings, sequences, maps and optionals through the C++ wrapper and the C API beneath it.
#include <keelrt/values.hpp>

#include "api/fixture.h"

namespace keel::test {
namespace {

using keelrt::TensorView;
using keelrt::Value;
using Floats = std::vector<float>;
using Strings = std::vector<std::string_view>;

Floats floats_of(const TensorView& tensor) { return {tensor.values<float>().begin(), tensor.values<float>().end()}; }

class Values : public ApiTest {
 protected:
  [[nodiscard]] static keelrt::Engine open() { return keelrt::Engine(model_path("values"), {.device = GetParam()}); }

  Floats pair_{1, 2};
  Floats single_{3};
  Value words_ = Value::strings("words", {"a", {"b\0é", 4}}, {2});
  Value pieces_ = Value::sequence("pieces", {TensorView(nullptr, pair_, {2}), TensorView(nullptr, single_, {1})});
  Value counts_ = Value::map("counts", Value::strings(nullptr, {"b"}, {1}), TensorView(nullptr, single_, {1}));
};

TEST_P(Values, DeclareTheirTypes) {
  const keelrt::Engine engine = open();
  ASSERT_EQ(engine.inputs().size(), 4U);
  EXPECT_EQ(engine.inputs()[0].dtype, keelrt::kString);
  EXPECT_EQ(engine.inputs()[0].shape->at(0).name, "n");
  EXPECT_STREQ(keelrt::input_type(engine, 2)->text, "optional(tensor(float))");
  const KeelrtValueType& shares = *keelrt::output_type(engine, 3);
  EXPECT_STREQ(shares.text, "seq(map(string,tensor(float)))");
  EXPECT_EQ(shares.element->key_dtype, KEELRT_STRING);
  EXPECT_EQ(shares.element->element->dtype, KEELRT_FLOAT32);
  EXPECT_EQ(keelrt::output_type(engine, 5), nullptr);
}

TEST_P(Values, PassInAndOutliveTheEngine) {
  const std::vector<keelrt::Tensor> outputs = open().run({counts_, pieces_, words_, Value::none("extra")});
  EXPECT_EQ(keelrt::strings_of(outputs[0]), (Strings{"aa", {"b\0éb\0é", 8}}));
  ASSERT_EQ(keelrt::parts_of(outputs[1]).size(), 3U);
  EXPECT_EQ(floats_of(keelrt::parts_of(outputs[1])[2]), (Floats{1, 2, 3}));
  EXPECT_EQ(outputs[2].dtype(), keelrt::kNone);
  const std::span<const TensorView> map = keelrt::parts_of(keelrt::parts_of(outputs[3])[0]);
  EXPECT_EQ(keelrt::strings_of(map[0]), (Strings{"first", "second"}));
  EXPECT_EQ(floats_of(map[1]), (Floats{0, 3}));
}

TEST_P(Values, OnlyTensorsOfNumbersGoIntoTheCallersBuffer) {
  const keelrt::Engine engine = open();
  Floats row(2);
  TensorView output("row", row);
  engine.run_into({counts_, pieces_, words_, TensorView("extra", pair_, {2})}, {&output, 1});
  EXPECT_EQ(row, (Floats{0, 3}));
  output = output.named("more");
  EXPECT_THROW(engine.run_into({counts_, pieces_, words_}, {&output, 1}), keelrt::Error);
}

TEST_P(Values, ThatAreMalformedAreRefused) {
  const keelrt::Engine engine = open();
  const KeelrtString dangling{nullptr, 3};
  const Value too_few = Value::strings("words", {"a"}, {2});
  const Value uneven = Value::map("counts", Value::strings(nullptr, {"b"}, {1}), TensorView(nullptr, pair_, {2}));
  const TensorView null_text("words", keelrt::kString, {1}, &dangling, sizeof(dangling));
  EXPECT_THROW(static_cast<void>(engine.run({counts_, pieces_, too_few})), keelrt::Error);
  EXPECT_THROW(static_cast<void>(engine.run({counts_, pieces_, null_text})), keelrt::Error);
  EXPECT_THROW(static_cast<void>(engine.run({uneven, pieces_, words_})), keelrt::Error);
  EXPECT_THROW(static_cast<void>(engine.run({counts_, words_.named("pieces"), words_})), keelrt::Error);
  EXPECT_EQ(engine.run({counts_, pieces_, words_}).size(), 5U);
}

KEEL_API_SUITE(Values);

}  // namespace
}  // namespace keel::test
