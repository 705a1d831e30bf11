// The GPU's own kernels for group norms and long concatenations, at odd sizes.

#include "backend/oracles.h"
#include "backend/tactics.h"

namespace keel::test {
namespace {

using RowTactics = TacticsTest;
INSTANTIATE_TEST_SUITE_P(, RowTactics, testing::ValuesIn(configurations()), testing::PrintToStringParamName());

TEST_P(RowTactics, GroupNorm) {
  for_each_mode([&](const Mode& mode) {
    // Bundles of 4, 8, 1 and 2 groups; single lanes; a last block without strips; one strip for each block.
    for (const auto& [images, pixels, columns, groups] : {std::array<int64_t, 4>{2, 1031, 80, 8},
                                                          {3, 2111, 24, 24},
                                                          {1, 4099, 48, 2},
                                                          {2, 777, 32, 4},
                                                          {2, 901, 21, 3},
                                                          {1, 9, 2056, 1},
                                                          {2, 11, 301, 1}}) {
      const operation::Norm op =
          clipped_group_norm(pixels == 777 ? DType::F32 : mode.dtype, mode.dtype, images, pixels, columns, groups);
      Random random;
      Array x = random.array(op.input, images * pixels * columns, 5, 9);
      // Each strip and channel then has a mean of its own.
      for (int64_t i = 0; i < x.size(); ++i) {
        const int64_t offset = (i % columns % 7) + (i / columns / 100);
        x.set(i, x.at(i) + static_cast<double>(offset));
      }
      const Inputs inputs{x, random.array(DType::F32, columns), random.array(DType::F32, columns)};
      const Array wanted = expected_groups(op, inputs);
      const Tolerance tolerance{.absolute = 5e-5, .relative = is_half(mode.dtype) ? 0x1p-7 : 2e-5};
      check_all(mode, op, inputs, Array(mode.dtype, x.size()), tolerance,
                [&](const Array& body) { return mismatch(body, wanted, tolerance); });

      const int64_t stride = columns + 8;
      const Array bias = random.array(op.input, images * stride, -3, 3);
      Array sum(DType::F64, x.size());
      for (int64_t i = 0; i < x.size(); ++i)
        sum.set(i, x.at(i) + bias.at((i / columns / pixels * stride) + (i % columns)));
      const Array biased = expected_groups(op, {sum, inputs[1], inputs[2]});
      check_all(mode, cuda::BiasedGroupNorm{op, stride}, {x, inputs[1], inputs[2], bias}, Array(mode.dtype, x.size()),
                tolerance, [&](const Array& body) { return mismatch(body, biased, tolerance); });
    }
  });
}

TEST_P(RowTactics, LongConcat) {
  Random random;
  for (const DType dtype : {DType::U8, DType::F16, DType::F32, DType::I64}) {
    for (const auto& [rows, parts, step] : {std::array<int64_t, 3>{1, 7, 101}, {19, 300, 1}, {9, 11, 16}}) {
      cuda::Concatenation op{dtype, rows};
      Inputs inputs;
      int64_t columns = 0;
      for (int64_t part = 0; part < parts; ++part) {
        const int64_t width = step * random.integer(0, 3);
        op.columns.emplace_back(width);
        inputs.emplace_back(random.array(dtype, rows * width, 0, 200));
        columns += width;
      }
      Array wanted(dtype, (rows * columns) + Bench::kMargin);
      for (int64_t row = 0, next = 0; row < rows; ++row) {
        for (const std::optional<Array>& part : inputs) {
          const int64_t width = part->size() / rows;
          for (int64_t i = 0; i < width; ++i) wanted.copy_element(next++, *part, (row * width) + i);
        }
      }
      check_only_tactic(op, inputs, wanted);
    }
  }
}

}  // namespace
}  // namespace keel::test
