// Queued runs from C++, on the default stream. The Python tests cover other streams and captures.

#include <keelrt/queue.hpp>

#include "api/fixture.h"

namespace keel::test {
namespace {

class QueuedRuns : public ApiTest {};

TEST_P(QueuedRuns, ChainWithOneWaitAtTheEnd) {
  using keelrt::Location;
  const keelrt::Engine first(model_path("growing"), {.device = GetParam()});
  const keelrt::Engine second(model_path("growing"), {.device = GetParam()});
  const std::vector<float> ones(3, 1);
  const keelrt::Tensor x = first.copy({"x", ones, {3, 1}}, Location::Device);
  const keelrt::Tensor between = first.allocate("y", keelrt::DType::Float32, {3, 1}, Location::Device);
  const keelrt::Tensor result = first.allocate("y", keelrt::DType::Float32, {3, 1}, Location::Device);
  keelrt::TensorView middle = between.named("y");
  keelrt::TensorView last = result.named("y");
  for (int run = 0; run < 3; ++run) {
    keelrt::enqueue(first, {x.named("x")}, {&middle, 1}, nullptr);
    keelrt::enqueue(second, {middle.named("x")}, {&last, 1}, nullptr);
  }
  keelrt::wait(second, nullptr);
  const keelrt::Tensor on_host = second.copy(last, Location::Host);
  const std::span<float> values = on_host.values<float>();
  EXPECT_EQ(std::vector(values.begin(), values.end()), std::vector<float>(3, 81));

  KeelrtTensor unallocated{.name = "y", .location = KEELRT_DEVICE};
  EXPECT_EQ(keelrt_enqueue(first.raw(), &x.raw(), 1, &unallocated, 1, nullptr), KEELRT_INVALID_ARGUMENT);
  EXPECT_STREQ(keelrt_last_error(), "the output \"y\" has no buffer, and a queued run allocates none");
}

KEEL_API_SUITE(QueuedRuns);

}  // namespace
}  // namespace keel::test
