// Engines and tensors for tests of the C API, on the device that is the test's parameter.
#pragma once

#include <gtest/gtest.h>
#include <keelrt/keelrt.h>

#include <memory>
#include <string>
#include <vector>

#include "support/array.h"

namespace keel::test {

using Engine = std::unique_ptr<KeelrtEngine, decltype(&keelrt_engine_destroy)>;

// One of the models of save_models.py.
std::string model_path(const std::string& name);
// These throw if the call fails.
void succeed(KeelrtStatus status);
Engine open_engine(const std::string& model, const char* device, const char* precision = nullptr);

class ApiTest : public testing::TestWithParam<const char*> {
 protected:
  void SetUp() override;
  void TearDown() override;

  [[nodiscard]] static bool on_gpu() { return std::string_view(GetParam()) == "cuda"; }
  void load(const std::string& model, const char* precision = nullptr);
  [[nodiscard]] KeelrtEngine* engine() const { return engine_.get(); }

  // A copy of `values` that lasts as long as the test.
  KeelrtTensor tensor(const char* name, const std::vector<int64_t>& shape, Array values,
                      int32_t location = KEELRT_HOST);
  // A poisoned buffer for an output.
  KeelrtTensor buffer(const char* name, int64_t bytes, int32_t location = KEELRT_HOST);
  [[nodiscard]] Array read(const KeelrtTensor& from) const;

 private:
  Engine engine_{nullptr, keelrt_engine_destroy};
  std::vector<KeelrtOwner*> owners_;
};

}  // namespace keel::test

#define KEEL_API_SUITE(Suite) \
  INSTANTIATE_TEST_SUITE_P(, Suite, testing::Values("cpu", "cuda"), [](const auto& test) { return test.param; })
