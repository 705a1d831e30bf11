// As a decoder's cache grows, the GPU's launches take the new length in place. This needs no GPU.

#include "plan/resizing.h"

#include <gtest/gtest.h>

#include "backend/loop_builder.h"
#include "backends/cuda/ops/cached_attention.h"
#include "backends/cuda/ops/makers.h"

namespace keel::test {
namespace {

class Resizing : public testing::Test {
 protected:
  // How many launches serve 4,000 tokens. Each must be what binding would give.
  static int launches_made(const Kernel& kernel) {
    std::unique_ptr<Launch> launch;
    int made = 0;
    for (int64_t length = 32; length < 4032; ++length) {
      const SymbolValues symbols(&length, 1);
      std::unique_ptr<Launch> fresh = kernel.bind(symbols);
      if (launch && dynamic_cast<const Resizer&>(kernel).resize(*launch, symbols)) {
        EXPECT_EQ(launch->name(), fresh->name());
        EXPECT_EQ(launch->workspace_bytes(), fresh->workspace_bytes());
      } else {
        launch = std::move(fresh);
        ++made;
      }
    }
    return made;
  }

  Dim past_{Symbol{0, "past", {0, kDimLimit}, true}};
  cuda::KernelLoader loader_{cuda::offline_machine({.precision = Precision::Fp16})};
};

constexpr int kDoublings = 7;  // 32 to 63 keys, and so on up to 4,095

TEST_F(Resizing, AGeneratedKernelKeepsOneLaunch) {
  LoopBuilder builder("copy", {3, past_ * 64});
  builder.input(DType::F32);
  EXPECT_EQ(launches_made(*cuda::make_kernel(loader_, builder.finish(DType::F32).program)), 1);
}

TEST_F(Resizing, AttentionOverAConcatenation) {
  const Dim keys = past_ + 1;
  const operation::HeadStrides cache{keys * 3 * 64, 64, keys * 64};
  const operation::Attention op{.dtype = DType::F16,
                                .batch = 1,
                                .heads = 9,
                                .queries = 1,
                                .keys = keys,
                                .depth = 64,
                                .value_depth = 64,
                                .q = {576, 576, 64},
                                .k = cache,
                                .v = cache,
                                .bias = {{keys, keys, 0}},
                                .group = 3};
  EXPECT_EQ(launches_made(*cuda::make_kernel(loader_, op)), kDoublings);
}

TEST_F(Resizing, AttentionWithAPresentLongerThanItsPast) {
  const auto token = [](int64_t heads) { return operation::Operand{DType::F16, {1, 1, heads, 64}, {0, 0, 64, 1}}; };
  const operation::Operand past{DType::F16, {1, 3, past_, 64}};
  const operation::Operand present{DType::F16, {1, 3, past_ + 1, 64}};
  operation::Composite op{.operands = {token(9), token(3), token(3), past, past, {DType::I32, {1}}},
                          .results = {token(9), present, present}};
  op.operands.resize(CachedAttention::kOperands, {.is_present = false});
  EXPECT_EQ(launches_made(*cuda::make_kernel(loader_, CachedAttention(), op)), kDoublings);
}

}  // namespace
}  // namespace keel::test
