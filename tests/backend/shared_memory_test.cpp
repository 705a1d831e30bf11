// Every tactic keeps to the shared memory of the card that it is made for. This needs no GPU.

#include <gtest/gtest.h>

#include <algorithm>
#include <array>

#include "backends/cuda/device/images.h"
#include "backends/cuda/ops/gemv.h"
#include "backends/cuda/ops/image_conv.h"
#include "backends/cuda/ops/makers.h"
#include "backends/cuda/ops/shared_launch.h"
#include "plan/tunable.h"

namespace keel::test {
namespace {

using cuda::Tier;

// KiB for a block and for a multiprocessor, from the CUDA programming guide's table of compute capabilities.
struct Card {
  int architecture, block, multiprocessor;
};

constexpr Card kPascal{61, 48, 96};
constexpr Card kTuring{75, 64, 64};
constexpr Card kAmpere{86, 99, 100};
constexpr Card kHopper{90, 227, 228};
constexpr auto kCards = std::to_array<Card>(
    {kPascal, {70, 96, 96}, kTuring, {80, 163, 164}, kAmpere, {89, 99, 100}, kHopper, {100, 227, 228}, {120, 99, 100}});

cuda::Machine machine_of(const Card& card, const std::string& forced, Precision precision) {
  return cuda::choose_machine(
      {.name = "card",
       .architecture = card.architecture,
       .multiprocessors = 60,
       .shared_bytes_per_block = card.block << 10,
       .shared_bytes_per_multiprocessor = card.multiprocessor << 10,
       .l2_bytes = 4 << 20},
      {.precision = precision, .kernels = forced},
      {{Tier::Fma, {}, 61}, {Tier::Mma75, {}, 75}, {Tier::Mma, {}, 80}, {Tier::Hopper, {90}, 0}});
}

void expect_within(const Card& card, const Kernel& kernel) {
  const auto launches = dynamic_cast<const TunableKernel&>(kernel).bind_all({}, kAllTactics);
  EXPECT_FALSE(launches.empty());
  for (const auto& launch : launches) {
    EXPECT_LE(dynamic_cast<const cuda::SharedMemoryLaunch&>(*launch).shared_bytes(), card.block << 10)
        << launch->name();
  }
}

template <class Op>
void expect_within(const cuda::Machine& machine, const Card& card, const Op& op) {
  cuda::KernelLoader loader(machine);
  expect_within(card, *cuda::make_kernel(loader, op));
}

void expect_gemv_within(const cuda::Machine& machine, const Card& card, DType dtype) {
  cuda::KernelLoader loader(machine);
  for (const int64_t rows : {1, 8, 24}) {
    for (const cuda::WeightFormat& format : {cuda::WeightFormat{}, {4, 32, 1024}, {8, 32, 1024, true, 8}}) {
      const cuda::Gemv gemv(loader, {dtype, rows, 32768, format, {{.vectors = 2}}, {{250000}, {7}}});
      EXPECT_LT(gemv({}).shared_bytes, (card.block - 1) << 10);
    }
  }
  expect_within(card, *cuda::make_packed_product(loader, {dtype, 300, 4096, {4, 32, 128}, {}, {{1000}}}));
}

void expect_all_within(const cuda::Machine& machine, const Card& card, DType dtype) {
  expect_gemv_within(machine, card, dtype);
  for (const int64_t size : {7, 56}) {
    for (const auto& [taps, in, out] :
         {std::array<int64_t, 3>{1, 16, 16}, {1, 3072, 768}, {3, 64, 64}, {5, 512, 509}}) {
      const operation::WindowAxis axis{size, size, taps / 2, taps};
      operation::Conv conv{dtype, size, 1, in, out, {axis, axis}, {.has_residual = true}, true};
      expect_within(machine, card, conv);
      conv.dtype = DType::U8;
      expect_within(machine, card, operation::IntegerProduct{.conv = conv, .grids = {{}, {DType::U8}, {DType::U8}}});
    }
  }
  if (machine.tier >= Tier::Mma && is_half(dtype)) {
    // The most taps of a first layer, and its longest window.
    for (const auto& [taps, dilation] : {std::pair{8, 2}, {6, 3}}) {
      const operation::WindowAxis axis{224, 50, 0, taps, 4, dilation};
      expect_within(machine, card, cuda::ImageConv{{dtype, 8, 1, 4, 256, {axis, axis}}});
    }
  }
  for (int64_t depth = 8; cuda::has_attention(machine, dtype, depth, depth); depth += 8) {
    const operation::HeadStrides strides{depth * 4 * 512, 4 * depth, depth};
    expect_within(machine, card, operation::Attention{dtype, 2, 4, 512, 512, depth, depth, strides, strides, strides});
  }
}

// The kernels that `card` makes must fit `limit`.
void expect_precisions_within(const Card& card, const std::string& forced, const Card& limit) {
  SCOPED_TRACE(formatted("sm_{} {}", card.architecture, forced));
  expect_all_within(machine_of(card, forced, Precision::Fp32), limit, DType::F32);
  expect_all_within(machine_of(card, forced, Precision::Fp16), limit, DType::F16);
  if (limit.architecture < 80) return;
  expect_all_within(machine_of(card, forced, Precision::Tf32), limit, DType::F32);
  expect_all_within(machine_of(card, forced, Precision::Bf16), limit, DType::BF16);
}

TEST(SharedMemory, EveryArchitectureKeepsToItsOwn) {
  for (const Card& card : kCards) expect_precisions_within(card, "", card);
}

// Hopper's usual kernels would add a late residual before the activation.
TEST(SharedMemory, ALateResidualGetsTheKernelsThatHaveIt) {
  const std::vector<cuda::Image> images = cuda::images_in_build();
  const bool is_built = std::ranges::count(images, Tier::Hopper, &cuda::Image::tier) > 0;
  for (const DType dtype : {DType::F32, DType::F16, DType::BF16}) {
    for (const ResidualRole role : {ResidualRole::Addend, ResidualRole::LateAddend, ResidualRole::LateFactor}) {
      const operation::Epilogue epilogue{.has_residual = true, .role = role};
      const operation::WindowAxis axis{7, 7, 0, 1};
      cuda::KernelLoader loader(machine_of(kHopper, "", Precision::Tf32));
      expect_within(kHopper, *cuda::make_kernel(loader, operation::Conv{dtype, 1, 1, 64, 64, {axis, axis}, epilogue}));
      int found = 0;
      for (const auto& [family, tier] : loader.families()) {
        if (tier != Tier::Hopper) continue;
        ++found;
        EXPECT_EQ(family.starts_with("late_"), epilogue.is_late()) << family;
        EXPECT_EQ(std::ranges::count(images, family, &cuda::Image::family), is_built ? 1 : 0) << family;
      }
      EXPECT_EQ(found, 2);
    }
  }
}

TEST(SharedMemory, AForcedTierKeepsToItsSmallestCard) {
  expect_precisions_within(kHopper, "fma", kPascal);
  expect_precisions_within(kHopper, "mma75", kTuring);
  expect_precisions_within(kHopper, "mma", kAmpere);
}

}  // namespace
}  // namespace keel::test
