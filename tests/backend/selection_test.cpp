// Sort, CumSum, NonZero, Scatter and NMS. The data is chosen so that every result is exact in any order.

#include <array>
#include <cmath>
#include <limits>

#include "backend/harness.h"
#include "backend/oracles.h"
#include "base/scalar_names.h"

namespace keel::test {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();
constexpr std::array kArithmeticTypes = {DType::F32, DType::F64, DType::I32, DType::I64};

template <class Op, class MakeInputs>
void check(const Backend& backend, const Op& op, const std::vector<Sizes>& all_sizes, const MakeInputs& make_inputs) {
  const Runner runner(backend, op);
  Random random;
  for (const Sizes& sizes : all_sizes) {
    const Inputs inputs = make_inputs(random, sizes);
    const Array wanted = expected(op, sizes, inputs);
    const Result result = runner.run(sizes, inputs, {Array(wanted.dtype(), wanted.size())});
    expect_no(mismatch(result.outputs[0], wanted), result.context);
  }
}

// In [low, high], plus `offset` for the types that have 64 bits.
Array whole_numbers(Random& random, DType dtype, int64_t size, int64_t low, int64_t high, int64_t offset = 0) {
  Array array(dtype, size);
  for (int64_t i = 0; i < size; ++i)
    array.set_integer(i, random.integer(low, high) + (size_of(dtype) == 8 ? offset : 0));
  return array;
}

KEEL_BACKEND_SUITE(Selection);

TEST_P(Selection, Sort) {
  const std::array specials = {0.0, -0.0, kInfinity, -kInfinity, std::nan(""), -std::nan("")};
  for (const DType dtype : kArithmeticTypes) {
    for (const bool descending : {false, true}) {
      SCOPED_TRACE(formatted("{}, descending {}", dtype, descending));
      check(backend(), operation::Sort{dtype, symbol(0), symbol(1), descending},
            {{1, 1}, {3, 2}, {500, 7}, {2, 64}, {3, 1000}, {90, 601}, {1, 256}, {2, 2049}, {1, 20001}},
            [&](Random& random, const Sizes& sizes) {
              // Many ties, and in the wide types neighbours that the narrow ones cannot tell apart.
              Array keys = whole_numbers(random, dtype, sizes[0] * sizes[1], -50, 50,
                                         int64_t{1} << (dtype == DType::I64 ? 60 : 40));
              for (int64_t i = 0; i < keys.size(); i += 3) {
                keys.set(i, i % 2 == 0 ? specials.at(random.integer(0, 5)) : random.real(-1e6, 1e6));
              }
              return Inputs{keys};
            });
    }
  }
}

TEST_P(Selection, SortKeepsTheFirstFew) {
  Random random;
  for (const bool descending : {false, true}) {
    const operation::Sort op{DType::F32, 3, symbol(0), descending, symbol(1)};
    const Runner runner(backend(), op);
    for (const Sizes& sizes : std::vector<Sizes>{{1, 1},
                                                 {5, 0},
                                                 {5, 9},
                                                 {19, 1},
                                                 {100, 42},
                                                 {100, 99},
                                                 {1000, 5},
                                                 {3001, 16},
                                                 {3001, 17},
                                                 {8400, 200},
                                                 {77, 3},
                                                 {20481, 256},
                                                 {9217, 3}}) {
      const int64_t columns = sizes[0];
      // A row of many ties, one that is already in order, and one in which every other key is NaN.
      Array keys = whole_numbers(random, DType::F32, 3 * columns, -30, 30);
      for (int64_t i = 0; i < columns; ++i) keys.set_integer(columns + i, i);
      for (int64_t i = 2 * columns; i < keys.size(); i += 2) keys.set(i, std::nan(""));
      const Array wanted = expected(op, sizes, {keys});
      const Result result = runner.run(sizes, {keys}, {Array(DType::I64, keys.size())});
      for (int64_t i = 0; i < keys.size(); ++i) {
        if (i % columns >= sizes[1]) continue;
        ASSERT_EQ(result.outputs[0].integer_at(i), wanted.integer_at(i)) << result.context << ", position " << i;
      }
    }
  }
}

TEST_P(Selection, CumSum) {
  for (const DType dtype : kArithmeticTypes) {
    SCOPED_TRACE(formatted("{}", dtype));
    check(backend(), operation::CumSum{dtype, symbol(0), symbol(1), symbol(2)},
          {{1, 1, 1}, {3, 5, 1}, {2, 1, 9}, {4, 33, 7}, {2, 1025, 1}, {1, 70001, 1}, {700, 3, 1}, {1, 40, 1300}},
          [&](Random& random, const Sizes& sizes) {
            return Inputs{whole_numbers(random, dtype, sizes[0] * sizes[1] * sizes[2], -9, 20, int64_t{1} << 33)};
          });
  }
}

TEST_P(Selection, NonZero) {
  const Runner runner(backend(), operation::NonZero{symbol(0)});
  Random random;
  for (const int64_t size : {0, 1, 31, 32, 1025, 300001}) {
    for (const double density : {0.0, 0.01, 0.5, 1.0}) {
      Array mask(DType::Bool, size);
      std::vector<int64_t> wanted;
      for (int64_t i = 0; i < size; ++i) {
        const bool is_set = random.real(0, 1) < density;
        mask.set_integer(i, is_set ? random.integer(1, 255) : 0);
        if (is_set) wanted.push_back(i);
      }
      const Result result = runner.run({size}, {mask}, {Array(DType::I64, size), Array(DType::I64, 1)});
      ASSERT_EQ(result.outputs[1].integer_at(0), std::ssize(wanted)) << result.context;
      for (int64_t i = 0; i < std::ssize(wanted); ++i) {
        ASSERT_EQ(result.outputs[0].integer_at(i), wanted[i]) << result.context << ", position " << i;
      }
    }
  }
}

// With duplicate indices, and some out of range.
void check_scatter(const Backend& backend, DType dtype, std::optional<ReduceOp> combine) {
  const operation::Scatter op{dtype, symbol(0), symbol(1), symbol(2), combine};
  check(backend, op, {{1, 1, 1}, {5, 3, 0}, {7, 1, 20}, {9, 37, 12}, {3, 2, 3000}, {5000, 1, 9000}, {300, 260, 200}},
        [&](Random& random, const Sizes& sizes) {
          Array indices = whole_numbers(random, DType::I64, sizes[2], -1, sizes[0]);
          if (indices.size() > 2) indices.set_integer(2, int64_t{1} << 32);
          const int64_t high = dtype == DType::Bool ? 1 : 100;
          const int64_t low = dtype == DType::Bool ? 0 : -100;
          Array updates = whole_numbers(random, dtype, sizes[2] * sizes[1], low, high, int64_t{1} << 33);
          if (combine == ReduceOp::Product) {
            for (int64_t i = 0; i < updates.size(); ++i)
              updates.set_integer(i, i % 499 == 0 ? 2 : (2 * random.integer(0, 1)) - 1);
          }
          if (combine && is_float(dtype) && updates.size() > 5) updates.set(5, std::nan(""));
          return Inputs{whole_numbers(random, dtype, sizes[0] * sizes[1], low, high), indices, updates};
        });
}

TEST_P(Selection, ScatterReplaces) {
  for (const DType dtype : {DType::Bool, DType::I8, DType::F16, DType::U16, DType::F32, DType::I64, DType::F64}) {
    SCOPED_TRACE(formatted("{}", dtype));
    check_scatter(backend(), dtype, std::nullopt);
  }
}

TEST_P(Selection, ScatterCombines) {
  for (const DType dtype : kArithmeticTypes) {
    for (const ReduceOp op : {ReduceOp::Sum, ReduceOp::Product, ReduceOp::Min, ReduceOp::Max}) {
      SCOPED_TRACE(formatted("{} of {}", op, dtype));
      check_scatter(backend(), dtype, op);
    }
  }
}

TEST_P(Selection, ScatterSumsOfEveryMagnitude) {
  check(backend(), operation::Scatter{DType::F32, symbol(0), symbol(1), symbol(2), ReduceOp::Sum}, {{263, 3, 2001}},
        [](Random& random, const Sizes& sizes) {
          const Array indices = whole_numbers(random, DType::I64, sizes[2], 0, sizes[0] - 2);
          Array data = whole_numbers(random, DType::F32, sizes[0] * sizes[1], -100, 100);
          Array updates = whole_numbers(random, DType::F32, sizes[2] * sizes[1], -100, 100);
          const auto scaled = [](double x, int64_t row) { return std::ldexp(x, static_cast<int>(row % 235) - 120); };
          for (int64_t i = 0; i < data.size(); ++i) data.set(i, scaled(data.at(i), i / sizes[1]));
          for (int64_t i = 0; i < updates.size(); ++i) {
            const double infinity = i % 2 == 0 ? kInfinity : -kInfinity;
            updates.set(i, i % 17 == 0 ? infinity : scaled(updates.at(i), indices.integer_at(i / sizes[1])));
          }
          return Inputs{data, indices, updates};
        });
}

TEST_P(Selection, NonMaxSuppression) {
  for (const double threshold : {0.0, 0.25, 0.5, 1.0}) {
    SCOPED_TRACE(threshold);
    check(backend(), operation::NonMaxSuppression{symbol(0), symbol(1), symbol(2)},
          {{1, 1, 1}, {2, 6, 0}, {3, 33, 2}, {90, 65, 1000}, {2, 1500, 100}, {1, 3000, 1 << 30}},
          [&](Random& random, const Sizes& sizes) {
            // On a coarse grid, many boxes are empty, touch, or overlap by exactly the threshold.
            const int64_t count = sizes[0] * sizes[1];
            Array boxes = whole_numbers(random, DType::F32, 4 * count, -3, sizes[1] / 100);
            for (int64_t i = 0; i < boxes.size(); ++i) {
              if (i % 4 >= 2) boxes.set_integer(i, boxes.integer_at(i - 2) + random.integer(0, 6));
            }
            return Inputs{boxes, whole_numbers(random, DType::Bool, count, 0, 4), Array::of(DType::F32, {threshold})};
          });
  }
}

}  // namespace
}  // namespace keel::test
