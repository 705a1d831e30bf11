// What only the CPU back end promises: its options, the accuracy of its functions, and any choice of tile.

#include <algorithm>
#include <cmath>
#include <numeric>

#include "backend/harness.h"
#include "backend/loop_builder.h"
#include "backend/loop_interpreter.h"
#include "backends/cpu/backend.h"
#include "base/scalar_math.h"
#include "os/cpu.h"

namespace keel::test {
namespace {

using enum DType;
using enum MapOp;

std::vector<Configuration> cpu_configurations() {
  std::vector<Configuration> all = configurations();
  std::erase_if(all, [](const Configuration& configuration) { return configuration.is_gpu; });
  return all;
}

using Cpu = BackendTest;
INSTANTIATE_TEST_SUITE_P(, Cpu, testing::ValuesIn(cpu_configurations()), testing::PrintToStringParamName());

TEST_P(Cpu, BadOptionsAreNamed) {
  const auto message_of = [](const BackendOptions& options) -> std::string {
    try {
      return cpu::open_backend(options)->device()->info().kernels;
    } catch (const Error& error) {
      return error.what();
    }
  };
  EXPECT_EQ(message_of({.kernels = "BaseLine"}), "baseline");
  EXPECT_TRUE(message_of({.kernels = "neon"}).starts_with("unknown CPU instruction set \"neon\""));
  EXPECT_TRUE(message_of({.threads = -1}).starts_with("-1 threads were asked for"));
  EXPECT_TRUE(message_of({.threads = 1 << 20}).starts_with("1048576 threads were asked for"));
}

TEST_P(Cpu, StreamRestoresTheCallersFloatMode) {
  const os::FloatModeScope callers(os::FloatMode::FlushSubnormals);
  const std::unique_ptr<Stream> stream = backend().device()->make_stream();
  {
    const StreamScope scope(*stream);
    EXPECT_EQ(os::float_mode(), os::FloatMode::Standard);
  }
  EXPECT_EQ(os::float_mode(), os::FloatMode::FlushSubnormals);
}

// Arithmetic on them is many times slower on some processors.
TEST_P(Cpu, ProductsAndNormsTakeSubnormalsAsZero) {
  const auto filled = [](int64_t size, double value) {
    Array array(F32, size);
    for (int64_t i = 0; i < size; ++i) array.set(i, value);
    return array;
  };
  const auto expect_zeros = [&](const Operation& op, const Inputs& inputs, int64_t size) {
    const Result result = Runner(backend(), op).run({}, inputs, {Array(F32, size)});
    expect_no(mismatch(result.outputs[0], filled(size, 0)), result.context);
  };
  // Large enough for the pool's threads.
  constexpr int64_t kSide = 128;
  constexpr int64_t kSize = kSide * kSide;
  const operation::MatMul product{F32, 1, kSide, kSide, kSide, 0, kSide, 0, kSide, 1};
  expect_zeros(product, {filled(kSize, 1e-39), filled(kSize, 1e30), {}, {}}, kSize);
  expect_zeros(product, {filled(kSize, 1e30), filled(kSize, 1e-39), {}, {}}, kSize);
  expect_zeros(operation::Norm{.rows = kSide, .columns = kSide, .epsilon = 1e-5F, .centred = false},
               {filled(kSize, 1e-39), {}, {}}, kSize);
}

TEST_P(Cpu, LoopsKeepSubnormalsWhereTheyMatter) {
  // Of op(x * 2), where x is 2^-140.
  const auto result_of = [&](const std::function<void(LoopBuilder&, loop::Register)>& op, DType output = F32) {
    LoopBuilder b("subnormal", {20});
    op(b, b.apply(Mul, {b.input(F32), b.literal(F32, 2)}));
    Array x(F32, 20);
    for (int64_t i = 0; i < x.size(); ++i) x.set(i, 0x1p-140);
    return Runner(backend(), b.finish(output).program).run({}, {x}, {Array(output, 20)}).outputs[0].at(19);
  };
  EXPECT_EQ(result_of([](LoopBuilder& b, auto x) { b.apply(Tanh, {x}); }), 0);
  EXPECT_EQ(result_of([](LoopBuilder& b, auto x) { b.apply(Div, {x, x}); }), 1);
  EXPECT_EQ(result_of([](LoopBuilder& b, auto x) { b.apply(Mul, {x, b.literal(F32, 0x1p120)}); }), 0x1p-19);
  EXPECT_EQ(result_of([](LoopBuilder& b, auto x) { b.apply(Less, {b.literal(F32, 0), x}); }, Bool), 1);
  EXPECT_EQ(result_of([](LoopBuilder& b, auto x) { b.convert(x, F64); }, F64), 0x1p-139);
  EXPECT_NEAR(result_of([](LoopBuilder& b, auto x) { b.apply(Log, {x}); }), std::log(0x1p-139), 1e-4);
}

TEST_P(Cpu, FunctionsOfAByteRunAsTables) {
  const auto check = [&](DType input, DType output, double factor, bool is_table) {
    LoopBuilder b("bytes", {symbol(0)});
    loop::Register x = b.convert(b.input(input, input == U8 ? uniform(0, 256) : uniform(-128, 128)), F32);
    x = b.apply(RoundEven, {b.apply(Mul, {x, b.literal(F32, factor)})});
    if (!is_table) x = b.apply(Add, {x, b.convert(b.index(I32, at({1})), F32)});
    x = b.apply(Min,
                {b.apply(Max, {x, b.literal(F32, input == U8 ? 0 : -128)}), b.literal(F32, input == U8 ? 255 : 127)});
    if (output != F32) b.convert(x, I32);
    const LoopCase loop = b.finish(output);
    for (const int64_t count : {1, 13, 30'000}) {
      const Inputs inputs = loop.make_inputs({count});
      const Result result = Runner(backend(), loop.program).run({count}, inputs, {Array(output, count)});
      expect_no(mismatch(result.outputs[0], interpret(loop, {count}, inputs).outputs[0]), result.context);
      EXPECT_EQ(result.context.find("table") != std::string::npos, is_table) << result.context;
    }
  };
  for (const DType bytes : {U8, I8}) {
    check(bytes, bytes, 1, true);
    check(bytes, bytes, 1.37, true);
    check(bytes, F32, 0.6, true);
    check(bytes, bytes, 1, false);
  }
}

TEST_P(Cpu, FunctionsKeepTheirStatedError) {
  constexpr int64_t kCount = 20'000;
  for (const auto& [op, error] :
       {std::pair{Exp, 2e-7}, {Sigmoid, 4e-7}, {Tanh, 4e-7}, {Erf, 4e-7}, {Log, 5e-7}, {Log1p, 5e-7}, {Atan, 5e-7}}) {
    for (const double limit : {1e-10, 1.5, 7.0, 87.0}) {
      LoopBuilder b("function", {kCount});
      b.apply(op, {b.input(F32, uniform(-limit, limit))});
      const LoopCase loop = b.finish(F32);
      const Inputs inputs = loop.make_inputs({});
      const Result result = Runner(backend(), loop.program).run({}, inputs, {Array(F32, kCount)});
      const auto exact = [&](int64_t i) { return scalar::apply(op, inputs[0]->at(i), 0.0); };
      expect_no(mismatch(result.outputs[0], exact, 1, {.relative = error}), to_string(loop.program));
    }
  }
}

TEST_P(Cpu, AnglesAndPowersKeepTheirStatedError) {
  constexpr int64_t kCount = 20'000;
  const auto check = [&](MapOp op, double low, double high, const Fill& second, Tolerance tolerance) {
    LoopBuilder b("function", {kCount});
    std::vector<loop::Register> operands{b.input(F32, uniform(low, high))};
    if (arity(op) == 2) operands.push_back(b.input(F32, second));
    b.apply(op, operands);
    const LoopCase loop = b.finish(F32);
    const Inputs inputs = loop.make_inputs({});
    const Result result = Runner(backend(), loop.program).run({}, inputs, {Array(F32, kCount)});
    const auto exact = [&](int64_t i) { return scalar::apply(op, inputs.front()->at(i), inputs.back()->at(i)); };
    expect_no(mismatch(result.outputs[0], exact, 1, tolerance), to_string(loop.program));
  };
  for (const double limit : {1e-10, 4.0, 900.0, 38000.0, 1e9}) {
    for (const MapOp op : {Sin, Cos}) check(op, -limit, limit, {}, {.absolute = 2e-7});
  }
  const Fill whole_numbers = [](Random& source, DType dtype, int64_t count) {
    Array array(dtype, count);
    for (int64_t i = 0; i < count; ++i) array.set(i, static_cast<double>(source.integer(-5, 5)));
    return array;
  };
  check(Pow, -30, 30, uniform(-6, 6), {.relative = 1e-7});
  check(Pow, -30, 30, whole_numbers, {.relative = 1e-7});
  check(Pow, 0.99, 1.01, uniform(-5000, 5000), {.relative = 1e-7});
}

// The axes in a random order in memory, some of them broadcast or reversed if the tensor is an input.
std::pair<int64_t, loop::Offset> random_layout(Random& random, const std::vector<Dim>& extents, bool is_input) {
  std::vector<size_t> order(extents.size());
  std::iota(order.rbegin(), order.rend(), 0);
  if (random.integer(0, 1) == 0) {
    for (size_t i = 1; i < order.size(); ++i) std::swap(order[i], order[random.integer(0, static_cast<int64_t>(i))]);
  }
  int64_t size = 1;
  loop::Offset offset{.strides = std::vector<Dim>(extents.size())};
  for (const size_t axis : order) {
    const int64_t kind = is_input ? random.integer(0, 9) : 9;
    if (kind < 4) continue;
    offset.strides[axis] = kind == 4 ? -size : size;
    if (kind == 4) offset.base = offset.base + ((extents[axis] - 1) * size);
    size *= extents[axis].value();
  }
  return {size, offset};
}

// Arithmetic on small whole numbers, which is exact in any order, over plain, guarded and gathered loads.
LoopCase random_loop(Random& random) {
  const auto pick = [&](const auto& items) { return items[random.integer(0, std::ssize(items) - 1)]; };
  std::vector<Dim> extents;
  int64_t points = 1;
  for (int64_t rank = random.integer(1, 4); std::ssize(extents) < rank;) {
    const int64_t extent = pick(std::array{1, 2, 3, 8, 19, 70, 300, 2100});
    if (points * extent > 7000) continue;
    points *= extent;
    extents.emplace_back(extent);
  }
  const std::vector<Dim> kept(extents.begin(), extents.begin() + random.integer(1, std::ssize(extents)));
  const DType type = pick(std::array{F32, F32, I32, I64});
  LoopBuilder b("random", kept, {extents.begin() + std::ssize(kept), extents.end()});
  const auto plain = [&](DType dtype, const std::vector<Dim>& axes, double low, double high) {
    const auto [size, offset] = random_layout(random, axes, true);
    return b.load(dtype, size, offset, uniform(low, high));
  };
  const auto operand = [&](const std::vector<Dim>& axes) {
    if (random.integer(0, 3) == 0) return b.convert(plain(I8, axes, -3, 4), type);
    auto [size, offset] = random_layout(random, axes, true);
    std::optional<loop::Register> guard;
    if (random.integer(0, 2) == 0) guard = plain(Bool, axes, 0, 2);
    if (random.integer(0, 2) == 0) offset.terms.push_back({plain(I64, axes, 0, 3), size});
    const Fill whole_numbers = [](Random& source, DType dtype, int64_t count) {
      Array array(dtype, count);
      for (int64_t i = 0; i < count; ++i) array.set(i, static_cast<double>(source.integer(-3, 3)));
      return array;
    };
    return b.load(type, size * 3, offset, whole_numbers, guard);
  };
  const auto grow = [&](loop::Register value, const std::vector<Dim>& axes) {
    for (int64_t steps = random.integer(0, 2); steps > 0; --steps) {
      const loop::Register other = operand(axes);
      value = random.integer(0, 3) == 0 ? b.apply(Select, {plain(Bool, axes, 0, 2), value, other})
                                        : b.apply(pick(std::array{Add, Sub, Mul, Max}), {value, other});
    }
    return value;
  };
  const loop::Register value = grow(operand(extents), extents);
  if (kept.size() < extents.size()) grow(b.reduce(pick(std::array{ReduceOp::Sum, ReduceOp::Max}), value), kept);
  const auto [size, offset] = random_layout(random, kept, false);
  b.store(size, offset);
  return b.finish(type);
}

TEST_P(Cpu, RandomLoopNests) {
  Random random;
  for (int i = 0; i < 250; ++i) {
    const LoopCase loop = random_loop(random);
    const Inputs inputs = loop.make_inputs({});
    const Array wanted = interpret(loop, {}, inputs).outputs[0];
    const Result result = Runner(backend(), loop.program).run({}, inputs, {Array(wanted.dtype(), wanted.size())});
    expect_no(mismatch(result.outputs[0], wanted), result.context + ": " + to_string(loop.program));
  }
}

}  // namespace
}  // namespace keel::test
