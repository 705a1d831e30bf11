// The CUDA back end's choices that need no GPU.

#include <gtest/gtest.h>

#include <tuple>

#include "backends/cuda/backend.h"
#include "backends/cuda/ops/machine.h"

namespace keel::cuda {
namespace {

GpuProperties card(int architecture) {
  return {.name = "Card",
          .architecture = architecture,
          .multiprocessors = 10,
          .shared_bytes_per_block = 200 << 10,
          .shared_bytes_per_multiprocessor = 201 << 10};
}

std::vector<BuiltTier> all_architectures() {
  return {{Tier::Fma, {61, 75, 80, 90}, 61}, {Tier::Mma75, {75}, 75}, {Tier::Mma, {80, 90}, 80}, {Tier::Hopper, {90}}};
}

void expect_refusal(int architecture, const BackendOptions& options, const std::vector<BuiltTier>& built,
                    const std::string& cause) {
  try {
    choose_machine(card(architecture), options, built);
    ADD_FAILURE() << "no refusal for " << cause;
  } catch (const Error& error) {
    EXPECT_NE(std::string(error.what()).find(cause), std::string::npos) << error.what();
  }
}

TEST(TierChoice, TakesTheBestThatRuns) {
  for (const auto& [architecture, tier] : {std::pair{61, Tier::Fma},
                                           {70, Tier::Fma},
                                           {75, Tier::Mma75},
                                           {89, Tier::Mma},
                                           {90, Tier::Hopper},
                                           {120, Tier::Mma}}) {
    const Machine machine = choose_machine(card(architecture), {}, all_architectures());
    EXPECT_EQ(machine.tier, tier) << architecture;
    EXPECT_EQ(machine.gpu.shared_bytes_per_block, 200 << 10);
    EXPECT_EQ(machine.oldest_served, architecture);
  }
}

TEST(TierChoice, ForcedTierHasItsOldestCardsLimits) {
  const Machine machine = choose_machine(card(90), {.kernels = "fma"}, all_architectures());
  EXPECT_EQ(machine.tier, Tier::Fma);
  EXPECT_EQ(machine.gpu.shared_bytes_per_block, 48 << 10);
  EXPECT_EQ(machine.oldest_served, 61);
}

TEST(TierChoice, ATegraTakesOnlyItsOwnCubinOrPtx) {
  for (const auto& [gpu, cubin] : {std::pair{87, 80}, {87, 86}, {72, 70}, {62, 61}, {101, 100}, {89, 87}})
    expect_refusal(gpu, {}, {{Tier::Fma, {cubin}}}, formatted("-DKEELRT_CUDA_ARCHS={}", gpu));
  EXPECT_EQ(choose_machine(card(87), {}, {{Tier::Fma, {87}}, {Tier::Mma, {80}}}).tier, Tier::Fma);
  EXPECT_EQ(choose_machine(card(87), {}, all_architectures()).tier, Tier::Mma);
}

TEST(TierChoice, RefusalsNameTheCause) {
  expect_refusal(52, {}, all_architectures(), "need 6.1 or later");
  expect_refusal(86, {}, {}, "holds no GPU kernels. Rebuild with -DKEELRT_CUDA_ARCHS=86");
  expect_refusal(80, {}, {{Tier::Fma, {86}}}, "holds fma (sm_86)");
  expect_refusal(90, {}, {{Tier::Fma, {86}}}, "-DKEELRT_CUDA_ARCHS=90");
  expect_refusal(90, {.kernels = "mma75"}, {{Tier::Fma, {90}}}, "no mma75 kernels");
  expect_refusal(120, {.kernels = "hopper"}, all_architectures(), "cannot run the hopper kernels");
  expect_refusal(75, {.precision = Precision::Bf16}, all_architectures(), "lack bf16");
  expect_refusal(90, {.precision = Precision::Tf32, .kernels = "fma"}, all_architectures(), "lack tf32");
  expect_refusal(90, {.kernels = "avx2"}, all_architectures(), "not a tier");
}

// Copies the first `kept` of the 32 float16 channels of each row, from element `base` on, and zeroes the rest.
loop::Program padded_copy(int64_t kept, int64_t base = 0) {
  return {.inputs = {DType::F16},
          .extents = {Dim(Symbol{.name = "rows", .range = {0, 1 << 20}}), 32},
          .code = {{DType::I32, loop::Index{{.strides = {0, 1}}}},
                   {DType::I32, loop::Literal{static_cast<uint64_t>(kept)}},
                   {DType::Bool, loop::Apply{MapOp::Less, {0, 1}}},
                   {DType::F32, loop::Load{.offset = {.base = base, .strides = {32, 1}}, .guard = 2}}},
          .outputs = {{DType::F16, 3, {.strides = {32, 1}}}}};
}

int occurrences(const std::vector<loop::Program>& programs, const std::string& text) {
  const std::unique_ptr<Target> target = make_offline_target({});
  for (const loop::Program& program : programs) target->make_kernel(program, nullptr);
  const std::string source = target->generated_source();
  int count = 0;
  for (size_t at = source.find(text); at != std::string::npos; at = source.find(text, at + 1)) ++count;
  return count;
}

TEST(GeneratedPtx, LoadsAreAsWideAsGuardsAndAlignmentAllow) {
  EXPECT_EQ(occurrences({padded_copy(16)}, "ld.global"), 1);
  EXPECT_EQ(occurrences({padded_copy(16)}, "ld.global.v4.u32"), 1);
  EXPECT_EQ(occurrences({padded_copy(12)}, "ld.global.v2.u32"), 2);
  EXPECT_EQ(occurrences({padded_copy(16, 4)}, "ld.global.v2.u32"), 2);
  EXPECT_EQ(occurrences({padded_copy(3)}, "st.global.v4.u32"), 1);
}

TEST(GeneratedPtx, EqualProgramsShareAKernel) {
  EXPECT_EQ(occurrences({padded_copy(16), padded_copy(8), padded_copy(16)}, ".entry"), 2);
}

TEST(GeneratedPtx, HoldsOnlyTheMathThatItCalls) {
  loop::Program program = padded_copy(16);
  EXPECT_EQ(occurrences({program}, ".func"), 0);
  program.code.push_back({DType::F32, loop::Apply{MapOp::Sin, {3}}});
  program.outputs[0].value = 4;
  EXPECT_EQ(occurrences({program}, ".func"), 1);
}

TEST(GeneratedPtx, LaunchBeyondThirtyTwoBitsIsRefused) {
  const std::unique_ptr<Kernel> kernel = make_offline_target({})->make_kernel(padded_copy(16), nullptr);
  EXPECT_EQ(kernel->bind(std::vector<int64_t>{(1 << 26) - 1})->name(), "map x8");
  EXPECT_THROW(std::ignore = kernel->bind(std::vector<int64_t>{1 << 26}), Error);
}

}  // namespace
}  // namespace keel::cuda
