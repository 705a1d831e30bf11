// Attention, Norm and Softmax.

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>

#include "backend/harness.h"
#include "backend/oracles.h"

namespace keel::test {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();
constexpr double kLowest = std::numeric_limits<float>::lowest();

constexpr std::array kAllZeroings{ZeroedQueries::None, ZeroedQueries::Masked, ZeroedQueries::Undefined};

// The bias of a key in a row; rows are numbered in the bias's own storage order.
using Mask = double (*)(int64_t row, int64_t key, int64_t keys);

// Dense, over symbols for batch, heads, queries and keys.
operation::Attention attention(const Mode& mode, int64_t depth, int64_t value_depth) {
  const Dim heads = symbol(1);
  const auto strides = [&](const Dim& rows, int64_t width) {
    const Dim head = mode.aligned(width);
    return operation::HeadStrides{.batch = rows * heads * head, .row = heads * head, .head = head};
  };
  return {.dtype = mode.dtype,
          .batch = symbol(0),
          .heads = heads,
          .queries = symbol(2),
          .keys = symbol(3),
          .depth = depth,
          .value_depth = value_depth,
          .q = strides(symbol(2), depth),
          .k = strides(symbol(3), depth),
          .v = strides(symbol(3), value_depth),
          .scale = 4 / std::sqrt(static_cast<float>(depth))};
}

bool is_offered(const Mode& mode, const operation::Attention& op) {
  Builder builder;
  const auto heads = [&](const Dim& rows, int64_t depth) { return builder.input({op.dtype, {1, rows, 1, depth}}); };
  const Values operands{
      heads(op.queries, op.depth), heads(op.keys, op.depth), heads(op.keys, op.value_depth), {}, {}, {}};
  return mode.backend->make_target()->has_attention(
      builder.add(op::Attention{}, operands, {op.dtype, {1, op.queries, 1, op.value_depth}}));
}

// A value that replaces a few elements of q, k or v.
struct Planted {
  size_t operand = 0;
  double value = 0;
};

// Returns whether the target has such a kernel.
bool check(const Mode& mode, const operation::Attention& op, const std::vector<Sizes>& all_sizes, Mask mask = nullptr,
           std::optional<Planted> planted = {}) {
  if (!is_offered(mode, op)) return false;
  const Runner runner(*mode.backend, op);
  for (const Sizes& sizes : all_sizes) {
    Random random;
    const auto heads = [&](DType dtype, const operation::HeadStrides& strides, const Dim& rows, const Dim& width,
                           const Dim& group = 1) {
      return strided_array(
          random, dtype,
          {{op.batch, strides.batch}, {rows, strides.row}, {floor_div(op.heads, group), strides.head}, {width, 1}},
          sizes);
    };
    Inputs inputs = {heads(op.dtype, op.q, op.queries, op.depth),
                     heads(op.dtype, op.k, op.keys, op.depth, op.group),
                     heads(op.dtype, op.v, op.keys, op.value_depth, op.group),
                     {},
                     {},
                     {}};
    for (int i = 0; planted && i < 3; ++i) {
      Array& target = *inputs[planted->operand];
      target.set(random.integer(target.size() / 2, target.size() - 1), planted->value);
    }
    const int64_t keys = op.keys.evaluate(sizes);
    if (op.bias) {
      Array bias = heads(DType::F32, *op.bias, op.queries, op.keys);
      for (int64_t i = 0; mask != nullptr && i < bias.size(); ++i) bias.set(i, mask(i / keys, i % keys, keys));
      inputs[3] = bias;
    }
    if (op.has_sinks) inputs[4] = random.array(DType::F32, op.heads.evaluate(sizes), -3, 3);
    if (op.has_lengths)
      inputs[5] = random.array(DType::I32, 2 * op.batch.evaluate(sizes), -2, static_cast<double>(keys + 3));
    const int64_t rows = (op.batch * op.queries * op.heads).evaluate(sizes);
    const Result result = runner.run(sizes, inputs, {Array(op.dtype, rows * op.value_depth)});

    int64_t known_row = -1;
    std::vector<double> row;
    const auto oracle = [&](int64_t index) {
      if (index / op.value_depth != known_row)
        row = expected_row(op, sizes, inputs, known_row = index / op.value_depth);
      return row[index % op.value_depth];
    };
    // The weights of the values are rounded as well as the result.
    expect_no(mismatch(result.outputs[0], oracle, keys * (rows > 1000 ? op.depth : 1), mode.tolerance(2)),
              formatted("{}: depths {} and {}", result.context, op.depth, op.value_depth));
  }
  return true;
}

class Attention : public BackendTest {
 protected:
  // Skips the test if `body` finds no kernel in any mode.
  void for_each_offer(FunctionRef<bool(const Mode&)> body) const {
    bool any = false;
    for_each_mode([&](const Mode& mode) { any = body(mode) || any; });
    if (!any) GTEST_SKIP() << "this target decomposes attention";
  }
};
INSTANTIATE_TEST_SUITE_P(, Attention, testing::ValuesIn(configurations()), testing::PrintToStringParamName());

TEST_P(Attention, OneKernelTakesEverySize) {
  for_each_offer([](const Mode& mode) {
    return check(mode, attention(mode, 64, 64),
                 {{1, 1, 1, 1},
                  {2, 3, 7, 7},
                  {1, 2, 1, 300},
                  {1, 1, 130, 1},
                  {1, 2, 64, 64},
                  {1, 1, 128, 128},
                  {1, 2, 197, 197},
                  {1, 1, 33, 1100},
                  {2, 2, 5, 0},
                  {12, 12, 129, 40}});
  });
}

TEST_P(Attention, Depths) {
  for_each_offer([](const Mode& mode) {
    bool any = false;
    for (const auto& [depth, value_depth] : {std::pair{1, 1},
                                             {5, 3},
                                             {8, 8},
                                             {16, 16},
                                             {26, 26},
                                             {32, 32},
                                             {40, 40},
                                             {64, 32},
                                             {32, 64},
                                             {80, 80},
                                             {96, 96},
                                             {128, 128},
                                             {256, 256}}) {
      any = check(mode, attention(mode, depth, value_depth), {{2, 2, 19, 70}}) || any;
    }
    return any;
  });
}

TEST_P(Attention, StridedOperands) {
  for_each_offer([](const Mode& mode) {
    // q is a third of a fused projection, k has its heads outermost, and all heads and batches share v.
    operation::Attention op = attention(mode, 32, 32);
    op.q = {.batch = op.q.batch * 3, .row = op.q.row * 3, .head = op.q.head};
    op.k = {.batch = op.k.batch, .row = 32, .head = op.keys * 32};
    op.v = {.batch = 0, .row = 32, .head = 0};
    op.scale = -op.scale;
    return check(mode, op, {{2, 3, 9, 11}, {2, 2, 70, 131}});
  });
}

TEST_P(Attention, BiasLayouts) {
  for_each_offer([](const Mode& mode) {
    operation::Attention op = attention(mode, 32, 32);
    const Dim plane = op.queries * op.keys;
    for (const operation::HeadStrides& strides :
         std::initializer_list<operation::HeadStrides>{{0, 0, 0},
                                                       {op.keys, 0, 0},
                                                       {0, op.keys + 3, 0},
                                                       {0, op.keys, plane},
                                                       {plane * op.heads, op.keys, plane}}) {
      op.bias = strides;
      check(mode, op, {{2, 3, 5, 7}, {2, 2, 66, 131}, {1, 2, 16, 64}, {1, 1, 3, 0}});
    }
    return is_offered(mode, op);
  });
}

TEST_P(Attention, Masks) {
  const std::initializer_list<Mask> masks = {
      [](int64_t row, int64_t key, int64_t) { return key > row ? -kInfinity : 0; },
      // Whole blocks of keys are masked before the first one that counts.
      [](int64_t row, int64_t key, int64_t keys) { return key < keys - 1 - (row % 5) ? -kInfinity : 0; },
      [](int64_t row, int64_t key, int64_t keys) { return key < keys - 1 - (row % 5) ? kLowest : 0; },
      // A row of equal finite scores is a plain mean, however low they are.
      [](int64_t row, int64_t key, int64_t) { return row % 3 == 0 || key % 2 == 0 ? kLowest : 0; },
      [](int64_t row, int64_t key, int64_t) { return (row + key) % 2 == 0 ? kLowest : -kInfinity; },
      [](int64_t row, int64_t, int64_t) { return row % 3 == 1 ? -kInfinity : 0; },
      // The greatest score grows from block to block, past what exp() can hold.
      [](int64_t, int64_t key, int64_t) { return static_cast<double>(key) / 2; },
  };
  for_each_offer([&](const Mode& mode) {
    operation::Attention op = attention(mode, 64, 64);
    op.bias = {.batch = op.queries * op.keys, .row = op.keys, .head = 0};
    for (const ZeroedQueries zeroed : kAllZeroings) {
      op.zeroed = zeroed;
      int number = 0;
      for (const Mask mask : masks) {
        SCOPED_TRACE(formatted("mask {}, zeroing {}", number++, static_cast<int>(zeroed)));
        check(mode, op, {{2, 2, 5, 5}, {1, 1, 21, 270}, {2, 1, 4, 270}}, mask);
      }
    }
    return is_offered(mode, op);
  });
}

TEST_P(Attention, WhatIsNotFiniteReachesOnlyTheQueriesThatSeeIt) {
  const std::initializer_list<Mask> masks = {
      [](int64_t row, int64_t key, int64_t) { return key > row ? -kInfinity : 0; },
      [](int64_t row, int64_t key, int64_t) { return (row + key) % 3 == 0 ? 0 : -1e20; },
  };
  for_each_offer([&](const Mode& mode) {
    for (const int64_t depth : {24, 128}) {
      operation::Attention op = attention(mode, depth, depth);
      op.bias = {.batch = 0, .row = op.keys, .head = 0};
      int number = 0;
      for (const Mask mask : masks) {
        for (const Planted planted : std::initializer_list<Planted>{{0, std::nan("")},
                                                                    {1, std::nan("")},
                                                                    {2, std::nan("")},
                                                                    {0, kInfinity},
                                                                    {1, -kInfinity},
                                                                    {2, kInfinity}}) {
          op.zeroed = kAllZeroings.at((number + (number / 3)) % 3);
          SCOPED_TRACE(formatted("case {}", number++));
          if (!check(mode, op, {{2, 2, 5, 5}, {1, 2, 75, 75}, {1, 2, 3, 260}}, mask, planted)) return false;
        }
      }
    }
    return true;
  });
}

TEST_P(Attention, GroupsWindowsLengthsSoftcapAndSinks) {
  constexpr int64_t kAll = KeyWindow::kUnbounded;
  constexpr auto kWindows = std::to_array<KeyWindow>({{}, {kAll, 0}, {70, 0}, {3, 90}, {0, kAll}, {-1, 0}});
  for_each_offer([&](const Mode& mode) {
    Random random;
    const auto chance = [&] { return random.integer(0, 1) == 1; };
    for (size_t number = 0; number < 2 * kWindows.size(); ++number) {
      SCOPED_TRACE(formatted("case {}", number));
      const int64_t depth = 8 * random.integer(1, 5);
      operation::Attention op = attention(mode, depth, chance() ? depth : 16);
      op.zeroed = ZeroedQueries::Masked;
      op.group = random.integer(1, 2);
      op.window = kWindows.at(number % kWindows.size());
      op.first_position = chance() ? op.keys - op.queries : 0;
      op.softcap = chance() ? 1.5F : 0;
      op.has_sinks = chance();
      op.has_lengths = chance();
      if (chance()) op.bias = {.batch = 0, .row = op.keys, .head = 0};
      const auto planted = chance() ? std::optional(Planted{2, std::nan("")}) : std::nullopt;
      if (!check(mode, op, {{3, 4, 1, 260}, {1, 4, 3, 260}, {1, 2, 70, 160}, {2, 4, 30, 5}}, nullptr, planted))
        return false;
    }
    return true;
  });
}

// Rows and columns.
std::vector<Sizes> matrices() {
  return {{1, 1},      {3, 2},   {1000, 3}, {5, 17},   {7, 64},    {9, 255},
          {1500, 384}, {5, 768}, {3, 1025}, {2, 4104}, {2, 50001}, {3, 50008}};
}

// With the sizes as symbols, then as constants.
template <class Op, class MakeInputs>
void check_rows(const Mode& mode, Op op, DType output, const std::vector<Sizes>& all_sizes, Tolerance tolerance,
                const MakeInputs& make_inputs) {
  op.rows = symbol(0);
  op.columns = symbol(1);
  std::vector<Operation> variants = {op};
  for (const Sizes& sizes : all_sizes) {
    Op fixed = op;
    fixed.columns = sizes[1];
    variants.emplace_back(fixed);
  }
  const Runner runner(*mode.backend, variants);
  for (size_t i = 0; i < all_sizes.size(); ++i) {
    const Sizes& sizes = all_sizes[i];
    const Inputs inputs = make_inputs(sizes[0], sizes[1]);
    const Array wanted = expected(op, sizes, inputs);
    for (const size_t variant : {size_t{0}, i + 1}) {
      const Result result = runner.run(sizes, inputs, {Array(output, wanted.size())}, variant);
      expect_no(mismatch(result.outputs[0], wanted, tolerance), result.context);
    }
  }
}

// Norm and Softmax compute in float32 in every mode. Both sides round, so a half result may be one step away.
Tolerance row_tolerance(DType output, double absolute) {
  if (output == DType::F32) return {.absolute = absolute, .relative = 2e-5};
  return {.absolute = absolute + 6e-8, .relative = output == DType::F16 ? 0x1p-10 : 0x1p-7};
}

KEEL_BACKEND_SUITE(Norm);

TEST_P(Norm, Variants) {
  for_each_mode([](const Mode& mode) {
    for (int variant = 0; variant < 5; ++variant) {
      SCOPED_TRACE(variant);
      const operation::Norm op{.input = variant == 4 ? DType::F32 : mode.dtype,
                               .output = mode.dtype,
                               .epsilon = variant == 0 ? 0.25F : 1e-3F,
                               .centred = variant != 1};
      check_rows(mode, op, op.output, matrices(), row_tolerance(op.output, 2e-5), [&](int64_t rows, int64_t columns) {
        Random random;
        Inputs inputs = {random.array(op.input, rows * columns, -1, 3), std::nullopt, std::nullopt};
        if (variant != 0 && variant != 2) inputs[1] = random.array(DType::F32, columns);
        if (variant >= 2) inputs[2] = random.array(DType::F32, columns);
        return inputs;
      });
    }
  });
}

TEST_P(Norm, AddsItsOperands) {
  if (!GetParam().is_gpu) GTEST_SKIP() << "this target adds in a kernel of its own";
  for_each_mode([](const Mode& mode) {
    for (const auto& [rows, columns] : {std::pair{5, 64}, {1500, 392}, {7, 77}, {2, 30000}, {2, 9001}}) {
      operation::Norm op{columns == 64 ? DType::F32 : mode.dtype, mode.dtype, rows, columns, 1e-3F};
      Random random;
      const Array x = random.array(op.input, rows * columns, -1, 3);
      const Array scale = random.array(DType::F32, columns);
      const Array addend = random.array(op.input, x.size());
      Array sum(op.input, x.size());
      for (int64_t i = 0; i < x.size(); ++i) sum.set(i, x.at(i) + addend.at(i));
      const Array wanted = expected(op, {}, {sum, scale, {}});
      op.adds = true;
      const Runner runner(*mode.backend, op);
      const Array y(op.output, x.size());
      const Result both = runner.run({}, {x, scale, {}, addend}, {Array(op.input, x.size()), y});
      expect_no(mismatch(both.outputs[0], sum), both.context);
      expect_no(mismatch(both.outputs[1], wanted, row_tolerance(op.output, 2e-5)), both.context);
      EXPECT_TRUE(runner.run({}, {x, scale, {}, addend, {}}, {y}).outputs[0] == both.outputs[1]) << both.context;
    }
  });
}

TEST_P(Norm, Groups) {
  for_each_mode([](const Mode& mode) {
    for (const auto& [images, pixels, columns, groups] : {std::array<int64_t, 4>{2, 1, 8, 1},
                                                          {3, 35, 40, 4},
                                                          {2, 77, 15, 5},
                                                          {2, 35, 15, 3},
                                                          {1, 4099, 16, 1},
                                                          {2, 9, 1032, 1032}}) {
      const operation::Norm op =
          clipped_group_norm(pixels == 35 ? DType::F32 : mode.dtype, mode.dtype, images, pixels, columns, groups);
      Random random;
      // The mean is several times the spread.
      const Inputs inputs{random.array(op.input, images * pixels * columns, 5, 9), random.array(DType::F32, columns),
                          random.array(DType::F32, columns)};
      const Result result = Runner(*mode.backend, op).run({}, inputs, {Array(op.output, inputs[0]->size())});
      expect_no(mismatch(result.outputs[0], expected_groups(op, inputs), row_tolerance(op.output, 5e-5)),
                result.context);
    }
  });
}

TEST_P(Norm, MeanDwarfsTheSpread) {
  for_each_mode([](const Mode& mode) {
    const operation::Norm op{.output = mode.dtype, .epsilon = 1e-5F};
    // A float32 near the mean is a multiple of 1/256, and the deviation is about 2.
    check_rows(mode, op, op.output, {{3, 16}, {3, 777}, {2, 20000}}, row_tolerance(op.output, 5e-3),
               [](int64_t rows, int64_t columns) {
                 return Inputs{Random().array(DType::F32, rows * columns, 40000, 40008), std::nullopt, std::nullopt};
               });
  });
}

TEST_P(Norm, ConstantLargeAndNanRows) {
  for_each_mode([](const Mode& mode) {
    const operation::Norm op{.input = mode.dtype, .output = mode.dtype, .epsilon = 1e-12F};
    check_rows(mode, op, op.output, {{4, 8}, {4, 512}}, row_tolerance(op.output, 2e-5),
               [&](int64_t rows, int64_t columns) {
                 Array x = Random().array(op.input, rows * columns, -60000, 60000);
                 for (int64_t i = 0; i < columns; ++i) x.set(i, 0);
                 x.set((2 * columns) + 3, std::nan(""));
                 return Inputs{x, std::nullopt, std::nullopt};
               });
  });
}

KEEL_BACKEND_SUITE(Softmax);

TEST_P(Softmax, Sizes) {
  for_each_mode([](const Mode& mode) {
    check_rows(
        mode, operation::Softmax{.dtype = mode.dtype}, mode.dtype, matrices(), row_tolerance(mode.dtype, 1e-12),
        [&](int64_t rows, int64_t columns) { return Inputs{Random().array(mode.dtype, rows * columns, -6, 6)}; });
  });
}

TEST_P(Softmax, ExtremeRows) {
  for_each_mode([](const Mode& mode) {
    const auto make_inputs = [&](int64_t rows, int64_t columns) {
      Array x = Random().array(mode.dtype, rows * columns);
      for (int64_t i = 0; i < columns; ++i) {
        x.set(i, 10000 + (8 * x.at(i)));
        x.set(columns + i, -10000 + (8 * x.at(columns + i)));
        if (i < columns - 2) x.set((2 * columns) + i, -kInfinity);
        x.set((3 * columns) + i, -kInfinity);
        x.set((4 * columns) + i, mode.dtype == DType::F32 ? kLowest : -65504);
      }
      x.set((5 * columns) + 1, std::nan(""));
      return Inputs{x};
    };
    check_rows(mode, operation::Softmax{.dtype = mode.dtype}, mode.dtype, {{7, 3}, {7, 130}, {7, 9000}},
               row_tolerance(mode.dtype, 1e-12), make_inputs);
  });
}

}  // namespace
}  // namespace keel::test
