// The fixture of the conformance suite, which runs each test on every CPU instruction set and GPU tier of the build.
// A test is named Suite.Case/cpu_avx2 or Suite.Case/cuda_hopper, so --gtest_filter='MatMul.*/cuda*' selects some.
// One whose device is missing is skipped, unless KEELRT_REQUIRE_GPU=1 and there is no GPU at all.
#pragma once

#include <gtest/gtest.h>

#include <memory>
#include <ostream>
#include <string>
#include <vector>

#include "backend/runner.h"

namespace keel::test {

struct Configuration {
  std::string name;
  bool is_gpu = false;
  BackendOptions options;

  friend std::ostream& operator<<(std::ostream& out, const Configuration& value) { return out << value.name; }
};

std::vector<Configuration> configurations();
// Also those that differ from another only in their integer products.
std::vector<Configuration> integer_configurations();

// One way to compute in floating point.
struct Mode {
  std::shared_ptr<Backend> backend;
  TargetTraits traits;
  Precision precision = Precision::Fp32;
  DType dtype = DType::F32;

  // The least size from `size` up that meets the target's alignment.
  [[nodiscard]] Dim aligned(const Dim& size) const;
  // For results of about unit size.
  [[nodiscard]] Tolerance tolerance(double factor = 1) const;
};

class BackendTest : public testing::TestWithParam<Configuration> {
 protected:
  void SetUp() override;

  // In true float32.
  [[nodiscard]] const Backend& backend() const { return *modes_.front().backend; }
  [[nodiscard]] TargetTraits traits() const { return modes_.front().traits; }
  [[nodiscard]] const Mode& mode_of_float32() const { return modes_.front(); }
  // Calls `body` with each mode that the target has.
  void for_each_mode(FunctionRef<void(const Mode&)> body) const;

 private:
  std::vector<Mode> modes_;
};

// Fails the test unless `problem`, as mismatch() returns it, is empty.
void expect_no(const std::string& problem, const std::string& context);

}  // namespace keel::test

// Declares a suite, whose cases are written TEST_P(Suite, Case).
#define KEEL_BACKEND_SUITE(Suite)                                                      \
  using Suite = ::keel::test::BackendTest;                                             \
  INSTANTIATE_TEST_SUITE_P(, Suite, testing::ValuesIn(::keel::test::configurations()), \
                           testing::PrintToStringParamName())
