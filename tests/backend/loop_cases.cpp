#include "backend/loop_cases.h"

#include <array>
#include <cmath>
#include <limits>

#include "base/scalar_names.h"

namespace keel::test {
namespace {

using enum DType;
using enum MapOp;

constexpr std::array kRegisterTypes = {Bool, I32, I64, U64, F32, F64};
constexpr std::array kStorageTypes = {Bool, I8, U8, I16, U16, I32, U32, I64, U64, F16, BF16, F32, F64};
constexpr std::array kReduceOps = {ReduceOp::Sum, ReduceOp::Product, ReduceOp::Min, ReduceOp::Max};
constexpr int64_t kPairs = (kSpecials * kSpecials) + 403;
constexpr Tolerance kRounding{.absolute = 1e-5, .relative = 1e-5};

bool is_defined(MapOp op, DType type) {
  const bool is_logical = op == Not || op == And || op == Or || op == Xor;
  if (op == Select) return true;
  if (type == Bool) return is_logical;
  if (is_float(type)) return !is_logical && op != ShiftLeft && op != ShiftRight;
  return !is_float_only(op);
}

// What IEEE 754 defines is exact, but a subnormal result may become 0.
Tolerance tolerance_of(MapOp op, DType type) {
  const bool is_approximate = is_float_only(op) && op > Sqrt;
  if (!is_approximate) return {.absolute = std::numeric_limits<float>::min()};
  return type == F32 ? Tolerance{.absolute = 1e-7, .relative = 2e-5} : Tolerance{.absolute = 1e-15, .relative = 1e-10};
}

// Pairs of rows and columns.
std::vector<Sizes> matrices() { return {{1, 1}, {1, 70}, {70, 1}, {5, 3}, {33, 64}, {129, 67}, {3, 4100}}; }

// A pooling window of 3 with stride 2 and padding 1, over symbol(0) x symbol(1) pixels with `channels` innermost.
LoopCase pooling(ReduceOp op, DType dtype, int64_t channels, DType index_type) {
  const Dim height = symbol(0);
  const Dim width = symbol(1);
  const Dim row = width * channels;
  LoopBuilder b(formatted("{} pool of {} x {}", op, channels, dtype),
                {ceil_div(height, Dim(2)), ceil_div(width, Dim(2)), channels}, {3, 3});
  const auto inside = b.apply(And, {b.in_range(b.index(index_type, at({2, 0, 0, 1, 0}, -1)), height),
                                    b.in_range(b.index(index_type, at({0, 2, 0, 0, 1}, -1)), width)});
  auto x =
      b.load(dtype, height * row, at({row * 2, 2 * channels, 1, row, channels}, -row - channels), uniform(), inside);
  if (op == ReduceOp::Max) x = b.apply(Select, {inside, x, b.literal(F32, -std::numeric_limits<double>::infinity())});
  b.reduce(op, x);
  return b.finish(dtype, {{1, 1}, {4, 7}, {29, 30}}, kRounding);
}

}  // namespace

LoopCases arithmetic_cases() {
  LoopCases cases;
  for (int number = 0; number <= static_cast<int>(Select); ++number) {
    const auto op = static_cast<MapOp>(number);
    for (const DType type : kRegisterTypes) {
      if (!is_defined(op, type)) continue;
      const double limit = op == Sin || op == Cos || op == Tan ? 1e5 : 1e308;
      LoopBuilder b(formatted("{} of {}", op, type), {kPairs});
      std::vector<loop::Register> operands;
      if (op == Select) operands.push_back(b.input(Bool));
      operands.push_back(b.input(type, specials(1, limit)));
      if (arity(op) > 1) operands.push_back(b.input(type, specials(kSpecials)));
      b.apply(op, operands);
      cases.push_back(b.finish(is_comparison(op) ? Bool : type, {{}}, tolerance_of(op, type)));
    }
  }
  // Back ends like to treat constant operands specially.
  for (const MapOp op : {Div, Rem, Pow, Max, ShiftRight}) {
    for (const DType type : {I32, I64, F32}) {
      for (const double constant : {-1.0, 0.0, 0.5, 2.0, 3.0, 64.0}) {
        if (!is_defined(op, type) || (constant == 0.5 && !is_float(type))) continue;
        LoopBuilder b(formatted("{} of {} and {}", op, type, constant), {kPairs});
        b.apply(op, {b.input(type, specials()), b.literal(type, constant)});
        cases.push_back(b.finish(type, {{}}, tolerance_of(op, type)));
      }
    }
  }
  // Many inputs, all alive at once.
  LoopBuilder b("long program", {symbol(0)});
  std::vector<loop::Register> values(40);
  for (loop::Register& value : values) value = b.input(F32);
  loop::Register total = b.literal(F32, 0);
  for (size_t i = 0; i < values.size(); ++i) {
    total = b.apply(Add, {b.apply(Tanh, {b.apply(Mul, {values[i], values[values.size() - 1 - i]})}), total});
  }
  cases.push_back(b.finish(F32, {{1}, {3001}}, {.absolute = 1e-4}));
  return cases;
}

LoopCases conversion_cases() {
  LoopCases cases;
  for (const DType storage : kStorageTypes) {
    const DType own = register_type(storage);
    for (const DType type : kRegisterTypes) {
      if (storage == Bool && type == Bool) continue;  // a copy may keep bytes other than 0 and 1
      LoopBuilder from(formatted("{} to {}", storage, type), {kPairs});
      from.convert(from.input(storage, specials()), type);
      cases.push_back(from.finish(type));
      if (storage == own) continue;
      LoopBuilder to(formatted("{} to {}", type, storage), {kPairs});
      to.convert(to.input(type, specials()), own);
      cases.push_back(to.finish(storage));
    }
    if (storage != own) {
      LoopBuilder b(formatted("narrow to {}", storage), {kPairs});
      b.narrow(b.input(own, specials()), storage);
      cases.push_back(b.finish(own));
    }
    LoopBuilder fill(formatted("fill of {}", storage), {symbol(0)});
    fill.literal(own, storage == Bool || is_unsigned(storage) ? 1 : -3);
    cases.push_back(fill.finish(storage, {{1}, {8}, {1031}}));
  }
  return cases;
}

LoopCases movement_cases(DType index_type) {
  LoopCases cases;
  const Dim rows = symbol(0);
  const Dim columns = symbol(1);
  const Dim size = rows * columns;
  for (const DType dtype : {Bool, F16, F32, I64}) {
    const auto copy = [&](const char* name, const Dim& input_size, const loop::Offset& from, const Dim& output_size,
                          const loop::Offset& to) {
      LoopBuilder b(formatted("{} of {}", name, dtype), {rows, columns});
      b.load(dtype, input_size, from, uniform(-1000, 1000));
      b.store(output_size, to);
      cases.push_back(b.finish(dtype, matrices()));
    };
    const loop::Offset dense = at({columns, 1});
    copy("transposed load", size, at({1, rows}), size, dense);
    copy("transposed store", size, dense, size, at({1, rows}));
    copy("reversal", size, at({columns, -1}, columns - 1), size, dense);
    copy("reversed store", size, dense, size, at({-columns, -1}, size - 1));
    copy("slice", rows * (columns + 3), at({columns + 3, 1}, 3), size, dense);
    copy("slice with steps", size * 6, at({columns * -6, 3}, (size * 6) - (columns * 3) + 2), size, dense);
    copy("row broadcast", columns, at({0, 1}), size, dense);
    copy("column broadcast", rows, at({1, 0}), size, dense);
    copy("scalar broadcast", 2, at({}, 1), size, dense);
    copy("part of a concatenation", size, dense, rows * (columns + 5), at({columns + 5, 1}, 2));
    copy("interleaving", size, dense, size * 2, at({columns * 2, 2}, 1));
  }
  for (const DType dtype : {F16, F32}) {
    const Tolerance tolerance = dtype == F32 ? kRounding : Tolerance{.absolute = 1e-5, .relative = 0x1p-10};
    // Constant sizes that are multiples of a vector invite wide loads, which a base offset can spoil.
    for (const Dim& channels : {Dim(3), Dim(8), Dim(64), columns}) {
      for (const int64_t base : {0, 1}) {
        LoopBuilder b(formatted("scale and shift of {} x {} from {}", channels, dtype, base), {rows, channels});
        const auto x = b.load(dtype, (rows * channels) + base, at({channels, 1}, base));
        b.apply(Add, {b.apply(Mul, {x, b.load(F32, channels, at({0, 1}))}), b.load(dtype, rows, at({1, 0}))});
        cases.push_back(b.finish(dtype, {{1, 1}, {7, 12}, {2500, 40}}, tolerance));
      }
      LoopBuilder b(formatted("{} channels to the last axis, as {}", channels, dtype), {2, rows, channels});
      b.apply(Add, {b.load(F32, rows * channels * 2, at({rows * channels, 1, rows})), b.input(dtype)});
      cases.push_back(b.finish(dtype, {{1, 1}, {49, 33}, {1024, 96}}, tolerance));
    }
    LoopBuilder b(formatted("large map of {}", dtype), {rows});
    const auto x = b.load(dtype, rows + 1, at({1}));
    b.apply(Sub, {b.load_again(x, at({1}, 1)), x});
    cases.push_back(b.finish(dtype, {{1}, {1023}, {1024}, {700001}}));
  }
  LoopBuilder deep("six axes", {2, rows, 3, 2, columns, 5});
  deep.load(F32, size * 60, at({1, 2, rows * 2, rows * 6, rows * 60, rows * 12}));
  cases.push_back(deep.finish(F32, {{1, 1}, {7, 4}}));

  LoopBuilder tall("many short rows", {rows, 2, 2});
  tall.load(I32, rows * 4, at({4, 1, 2}), uniform(0, 1e6));
  cases.push_back(tall.finish(I32, {{70001}}));

  LoopBuilder padding("padding", {rows + 3, columns + 4});
  const auto inside = padding.apply(And, {padding.in_range(padding.index(index_type, at({1, 0}, -1)), rows),
                                          padding.in_range(padding.index(index_type, at({0, 1}, -3)), columns)});
  padding.load(F32, size, at({columns, 1}, -columns - 3), uniform(), inside);
  cases.push_back(padding.finish(F32, {{0, 0}, {1, 1}, {5, 3}, {40, 300}}));

  LoopBuilder joined("concatenation", {rows, columns + 9});
  const auto is_first = joined.in_range(joined.index(index_type, at({0, 1})), columns);
  joined.apply(Select, {is_first, joined.load(F16, size, at({columns, 1}), uniform(), is_first),
                        joined.load(F16, rows * 9, at({9, 1}, -columns), uniform(), joined.apply(Not, {is_first}))});
  cases.push_back(joined.finish(F16, {{3, 0}, {1, 1}, {5, 7}, {40, 300}}));
  return cases;
}

LoopCases indexing_cases(DType index_type) {
  LoopCases cases;
  const Dim rows = symbol(0);
  const Dim columns = symbol(1);
  for (const DType type : {I32, I64}) {
    LoopBuilder b(formatted("index as {}", type), {rows, columns});
    const auto term = b.input(type, uniform(-100, 100));
    const int64_t base = type == I64 ? int64_t{5} << 32 : 5;
    b.index(type, at({columns * -3, type == I64 ? int64_t{1} << 33 : 7}, rows + base, {{term, columns}, {term, -2}}));
    cases.push_back(b.finish(type, matrices()));
  }
  for (const DType dtype : {U8, BF16, F32, F64}) {
    LoopBuilder lookup(formatted("rows of a table of {}", dtype), {rows, columns});
    const auto row = lookup.convert(lookup.load(I64, rows, at({1, 0}), uniform(0, 11)), index_type);
    lookup.load(dtype, columns * 11, at({0, 1}, 0, {{row, columns}}), uniform(0, 200));
    cases.push_back(lookup.finish(dtype, matrices()));

    // Reading at an index whose guard is false would crash.
    for (const double spread : {0.0, 20.0, 2e9}) {
      LoopBuilder b(formatted("checked gather of {}, {} out of range", dtype, spread), {rows, columns});
      const auto position = b.convert(b.input(I32, uniform(-spread, 13 + spread)), index_type);
      const auto valid = b.in_range(position, 13);
      b.check(b.load(dtype, rows * 13, at({13, 0}, 0, {{position, 1}}), uniform(1, 200), valid), valid, 77);
      cases.push_back(b.finish(dtype, matrices()));
    }
  }
  LoopBuilder last("one failed check", {rows});
  const auto position = last.index(index_type, at({1}));
  last.check(position, last.in_range(position, columns), 0xfffffffeU);
  cases.push_back(last.finish(index_type, {{1, 1}, {1, 0}, {37, 37}, {37, 36}, {100001, 100001}, {100001, 100000}}));

  LoopBuilder never("uniform guard", {rows, columns});
  never.load(F32, 0, at({columns, 1}, 1 << 28), uniform(), never.literal(Bool, 0));
  cases.push_back(never.finish(F32, matrices()));

  LoopBuilder by_row("guard by row", {rows, 16});
  by_row.load(F32, columns * 16, at({16, 1}), uniform(), by_row.in_range(by_row.index(index_type, at({1})), columns));
  cases.push_back(by_row.finish(F32, matrices()));

  // What a reshape between unrelated shapes needs.
  LoopBuilder split("division and remainder", {rows * columns});
  const auto flat = split.index(index_type, at({1}));
  const auto divisor = split.index(index_type, at({}, columns));
  split.load(F32, rows * columns,
             at({}, 0, {{split.apply(Div, {flat, divisor}), 1}, {split.apply(Rem, {flat, divisor}), rows}}));
  cases.push_back(split.finish(F32, matrices()));
  return cases;
}

LoopCases reduction_cases(DType index_type) {
  LoopCases cases;
  const Dim kept = symbol(0);
  const Dim length = symbol(1);
  const std::vector<Sizes> lengths = {{3, 0}, {1, 1}, {300, 3}, {5, 49}, {40, 130}, {2, 5001}};
  for (const ReduceOp op : kReduceOps) {
    for (const DType dtype : {I32, I64, U64, F16, F32, F64}) {
      const Fill fill = [=](Random& random, DType, int64_t size) {
        if (!is_float(dtype))
          return op == ReduceOp::Product ? uniform(1, 4)(random, dtype, size) : specials()(random, dtype, size);
        Array array =
            op == ReduceOp::Product ? random.array(dtype, size, 0.98, 1.02) : random.array(dtype, size, -1, 2);
        if (size > 200) array.set(size - 2, std::nan(""));
        return array;
      };
      const Tolerance tolerance = dtype == F64 ? Tolerance{1e-11, 1e-11} : Tolerance{1e-4, dtype == F16 ? 1e-3 : 5e-5};
      for (const bool along_rows : {true, false}) {
        LoopBuilder b(formatted("{} of {} along {}", op, dtype, along_rows ? "rows" : "columns"), {kept}, {length});
        b.reduce(op, b.load(dtype, kept * length, along_rows ? at({length, 1}) : at({1, kept}), fill));
        cases.push_back(b.finish(dtype, lengths, tolerance));
      }
    }
    LoopBuilder b(formatted("{} of a value that does not vary", op), {kept}, {length});
    b.reduce(op, b.load(I64, kept, at({1})));
    cases.push_back(b.finish(I64, lengths));
  }
  for (const int64_t channels : {1, 5, 32}) {
    cases.push_back(pooling(ReduceOp::Max, F16, channels, index_type));
    cases.push_back(pooling(ReduceOp::Sum, F32, channels, index_type));
  }
  LoopBuilder all("sum of everything", {1}, {kept});
  all.reduce(ReduceOp::Sum, all.input(F32, uniform(0, 1)));
  cases.push_back(all.finish(F32, {{7}, {1000003}}, {.relative = 2e-5}));

  LoopBuilder pool("global average", {2, kept}, {length});
  const auto sum = pool.reduce(ReduceOp::Sum, pool.load(F32, kept * length * 2, at({kept * length, 1, kept})));
  pool.apply(Div, {sum, pool.convert(pool.index(I64, at({}, length)), F32)});
  cases.push_back(pool.finish(F32, {{1280, 49}, {8, 20000}, {3, 1}}, kRounding));

  // Work before, inside and after the reduction, which has axes on both sides of the kept one.
  LoopBuilder spread("deviation", {kept}, {3, length});
  const auto centre = spread.apply(Tanh, {spread.load(F32, kept, at({1}))});
  const auto x = spread.apply(Sub, {spread.load(F32, kept * length * 3, at({length, kept * length, 1})), centre});
  const auto root = spread.apply(Sqrt, {spread.reduce(ReduceOp::Sum, spread.apply(Mul, {x, x}))});
  spread.apply(Add, {spread.apply(Mul, {root, spread.load(F32, kept, at({-1}, kept - 1))}), centre});
  spread.store(kept * 3, at({3}, 1));
  cases.push_back(spread.finish(F32, lengths, {.absolute = 1e-5, .relative = 5e-5}));

  LoopBuilder first("first true position", {kept}, {length});
  first.reduce(ReduceOp::Min, first.apply(Select, {first.input(Bool), first.index(I64, at({0, 1})),
                                                   first.index(I64, at({}, length))}));
  cases.push_back(first.finish(I64, lengths));

  LoopBuilder product("integer matrix product", {kept, 19}, {length});
  product.reduce(ReduceOp::Sum,
                 product.apply(Mul, {product.load(U8, kept * length, at({length, 0, 1}), uniform(0, 256)),
                                     product.load(I8, length * 19, at({0, 1, 19}), uniform(-128, 128))}));
  cases.push_back(product.finish(I32, lengths));

  for (const double limit : {9.0, 9.01}) {
    LoopBuilder bag(formatted("sum of checked rows below {}", limit), {kept, 6}, {length});
    const auto row = bag.convert(bag.load(I64, kept * length, at({length, 0, 1}), uniform(0, limit)), index_type);
    const auto valid = bag.in_range(row, 9);
    bag.reduce(ReduceOp::Sum, bag.check(bag.load(I32, 54, at({0, 1}, 0, {{row, 6}}), uniform(), valid), valid, 3));
    cases.push_back(bag.finish(I32, lengths));
  }
  return cases;
}

LoopCases sibling_cases() {
  LoopCases cases;
  const Dim rows = symbol(0);
  for (const int64_t width : {3, 16}) {
    // Results of every kind of register: a load, one that is used further, one that is stored twice, one that does not
    // vary along a row, a flag and a literal.
    LoopBuilder b(formatted("many results of width {}", width), {rows, width});
    const auto x = b.input(F32);
    const auto sum = b.apply(Add, {x, b.input(F16)});
    const auto gain = b.apply(Neg, {b.load(F32, rows, at({1}))});
    const auto zero = b.literal(F32, 0);
    b.also_store(x, F32);
    b.also_store(sum, F32);
    b.also_store(sum, F32, rows * width * 2, at({width * 2, 1}, width));
    b.also_store(sum, F16, rows * width, at({1, rows}));
    b.also_store(gain, F32);
    b.also_store(b.apply(Less, {sum, zero}), Bool);
    b.also_store(zero, F32);
    b.apply(Mul, {b.apply(Max, {sum, x}), gain});
    cases.push_back(b.finish(F32, {{1}, {7}, {1500}}));
  }

  for (const Dim& length : {Dim(5), symbol(1)}) {
    for (const bool along_rows : {true, false}) {
      const Dim kept = rows * 16;
      const loop::Offset offset = along_rows ? at({length, 1}) : at({1, kept});
      const std::vector<Sizes> sizes = {{1, 0}, {1, 1}, {20, 3}, {3, 130}, {1, 9001}};
      LoopBuilder moments(formatted("moments of {}, rows: {}", length, along_rows), {kept}, {length});
      const auto x = moments.load(F32, kept * length, offset, uniform(0, 2));
      const auto early = moments.apply(Neg, {moments.load(F32, kept, at({1}))});
      const auto sum = moments.reduce(ReduceOp::Sum, x);
      moments.also_store(early, F32);
      moments.also_store(sum, F32);
      moments.also_store(moments.reduce(ReduceOp::Min, x), F32);
      moments.apply(Add, {moments.reduce(ReduceOp::Sum, moments.apply(Mul, {x, x})), moments.apply(Max, {sum, early})});
      cases.push_back(moments.finish(F32, sizes, {.absolute = 1e-5, .relative = 5e-5}));

      // Bytes take the most lanes, and wide totals the most shared memory.
      LoopBuilder range(formatted("range of {}, rows: {}", length, along_rows), {kept}, {length});
      const auto wide = range.convert(range.load(I8, kept * length, offset, uniform(-128, 128)), I64);
      range.also_store(range.reduce(ReduceOp::Min, wide), I64);
      range.reduce(ReduceOp::Max, wide);
      cases.push_back(range.finish(I64, sizes));
    }
  }
  return cases;
}

}  // namespace keel::test
