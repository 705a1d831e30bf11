// PackedMatMul, PackedInt8 and ExpandedDepthwise, which are the CPU's own.

#include <cmath>
#include <functional>

#include "backend/harness.h"
#include "backend/oracles.h"
#include "backends/cpu/ops/expanded_depthwise.h"
#include "backends/cpu/ops/packed_int8.h"
#include "backends/cpu/ops/packed_matmul.h"
#include "backends/cpu/patterns/patterns.h"
#include "base/checked.h"

namespace keel::test {
namespace {

using cpu::ExpandedDepthwise;
using cpu::PackedInt8;
using cpu::PackedMatMul;
using operation::Epilogue;
using operation::WindowAxis;

constexpr Tolerance kTolerance{.absolute = 2e-5, .relative = 2e-5};

KEEL_BACKEND_SUITE(Fused);

using KernelMaker = std::function<std::unique_ptr<Kernel>(const cpu::Machine&)>;

// A composite whose kernel `make` gives.
Operation made_by(KernelMaker make) {
  struct Kind final : cpu::CpuKind {
    KernelMaker make;

    [[nodiscard]] std::string name() const override { return "test"; }
    [[nodiscard]] std::unique_ptr<Kernel> make_kernel(const cpu::Machine& machine, const operation::Composite& /*op*/,
                                                      PackedOperands /*packed*/) const override {
      return make(machine);
    }
  };
  const auto kind = std::make_shared<Kind>();
  kind->make = std::move(make);
  return operation::Composite{.kind = kind};
}

// The expanded weights, as [n, k].
Array expanded(const PackedMatMul& op, const Inputs& inputs) {
  const int64_t blocks = ceil_div(op.k, op.block);
  const std::optional<Array>& zero_points = inputs[PackedMatMul::kZeroPoints];
  Array weights(DType::F64, op.n * op.k);
  for (int64_t index = 0; index < weights.size(); ++index) {
    const int64_t bit = ((index / op.k * blocks * op.block) + (index % op.k)) * op.bits;
    const int64_t field = (inputs[operation::kWeights].value().integer_at(bit / 8) >> (bit % 8)) & ((1 << op.bits) - 1);
    const int64_t block = bit / op.bits / op.block;
    const double zero_point = zero_points ? zero_points->at(block) : 1 << (op.bits - 1);
    weights.set(index, (static_cast<double>(field) - zero_point) * inputs[PackedMatMul::kScales].value().at(block));
  }
  return weights;
}

void check(const Backend& backend, const PackedMatMul& op, bool has_zero_points) {
  const Runner runner(backend, made_by([&](const cpu::Machine& machine) { return make_kernel(machine, op); }));
  const int64_t blocks = op.n * ceil_div(op.k, op.block);
  const double range = 1 << op.bits;
  const double unit = 4 / range / std::sqrt(static_cast<double>(op.k));
  for (const int64_t rows : {1, 2, 3, 4, 7, 13, 100}) {
    Random random;
    Inputs inputs(PackedMatMul::kOutput);
    inputs[operation::kInput] = random.array(DType::F32, rows * op.k);
    inputs[operation::kWeights] = random.array(DType::U8, blocks * op.block * op.bits / 8, 0, 256);
    inputs[PackedMatMul::kScales] = random.array(DType::F32, blocks, -unit, unit);
    if (has_zero_points) inputs[PackedMatMul::kZeroPoints] = random.array(DType::F32, blocks, 0, range);
    if (op.epilogue.has_bias) inputs[operation::kBias] = random.array(DType::F32, op.n);
    if (op.epilogue.has_residual) inputs[operation::kResidual] = random.array(DType::F32, rows * op.n);
    const Result result = runner.run({rows}, inputs, {Array(DType::F32, rows * op.n)});
    const operation::MatMul plain{DType::F32, 1, rows, op.n, op.k, 0, op.k, 0, op.k, 1, op.epilogue};
    inputs[operation::kWeights] = expanded(op, inputs);
    const auto oracle = [&](int64_t index) { return expected(plain, {}, inputs, index); };
    EXPECT_NE(result.context.find(rows < 13 ? "gemv" : "gemm"), std::string::npos) << "both methods must be reached";
    expect_no(mismatch(result.outputs[0], oracle, 20 * op.k, kTolerance), result.context);
  }
}

TEST_P(Fused, PackedWeights) {
  if (GetParam().is_gpu) GTEST_SKIP() << "this is a kernel of the CPU";
  const Epilogue full{.scale = 0.5F, .has_bias = true, .has_residual = true, .activation = {ActivationKind::Silu}};
  for (const int64_t bits : {2, 4, 8}) {
    check(backend(), {symbol(0), 3, 5, bits, 16, {}}, false);
    check(backend(), {symbol(0), 70, 88, bits, 32, full}, true);
  }
  check(backend(), {symbol(0), 37, 1000, 4, 128, full}, false);
  check(backend(), {symbol(0), 130, 900, 4, 48, {}}, true);
}

// The reals that the rows stand for once they are rounded to int8.
Array rounded_in_blocks(const Array& input, int64_t depth, int64_t block) {
  Array rounded(DType::F64, input.size());
  for (int64_t first = 0, end = 0; first < input.size(); first = end) {
    end = std::min(first + block, round_up(first + 1, depth));
    float top = 0;
    for (int64_t i = first; i < end; ++i) top = std::max(top, std::abs(static_cast<float>(input.at(i))));
    for (int64_t i = first; i < end; ++i)
      rounded.set(i, std::nearbyint(static_cast<float>(input.at(i)) * (127 / top)) * (top / 127));
  }
  return rounded;
}

// `extreme` makes every product as large as it can be.
void check(const Backend& backend, const PackedInt8& op, bool has_zero_points, bool extreme = false) {
  const size_t count = op.projections.size();
  const double range = 1 << op.bits;
  const double unit = 4 / range / (extreme ? static_cast<double>(op.k) : std::sqrt(static_cast<double>(op.k)));
  Random random;
  Inputs stored(PackedInt8::index_of(count, PackedInt8::kFields));
  std::vector<const void*> packed(stored.size());
  std::vector<Array> weights;
  for (size_t p = 0; p < count; ++p) {
    const int64_t blocks = op.projections[p].n * ceil_div(op.k, op.block);
    Inputs own(PackedMatMul::kOutput);
    own[operation::kWeights] = random.array(DType::U8, blocks * op.block * op.bits / 8, extreme ? 255 : 0, 256);
    own[PackedMatMul::kScales] = random.array(DType::F32, blocks, -unit, unit);
    if (has_zero_points) own[PackedMatMul::kZeroPoints] = random.array(DType::U8, blocks, 0, range);
    weights.push_back(expanded({op.m, op.projections[p].n, op.k, op.bits, op.block, {}}, own));
    stored[PackedInt8::index_of(p, PackedInt8::kFields)] = own[operation::kWeights];
    stored[PackedInt8::index_of(p, PackedInt8::kScales)] = own[PackedMatMul::kScales];
    stored[PackedInt8::index_of(p, PackedInt8::kZeroPoints)] = own[PackedMatMul::kZeroPoints];
  }
  for (size_t i = 0; i < stored.size(); ++i) packed[i] = stored[i] ? stored[i]->data() : nullptr;
  const Runner runner(backend, made_by([&](const cpu::Machine& machine) { return make_kernel(machine, op, packed); }));
  for (const int64_t rows : {1, 15, op.k < 100 ? 270 : 2}) {
    Inputs inputs(stored.size());
    inputs[0] = extreme ? random.array(DType::F32, rows * op.k, 0.9999, 1) : random.array(DType::F32, rows * op.k);
    std::vector<Inputs> plain;
    std::vector<Array> outputs;
    for (size_t p = 0; p < count; ++p) {
      const auto& [n, epilogue] = op.projections[p];
      std::optional<Array>& bias = inputs[PackedInt8::index_of(p, PackedInt8::kBias)];
      std::optional<Array>& residual = inputs[PackedInt8::index_of(p, PackedInt8::kResidual)];
      if (epilogue.has_bias) bias = random.array(DType::F32, n);
      if (epilogue.has_residual) residual = random.array(DType::F32, rows * n);
      plain.push_back({rounded_in_blocks(inputs[0].value(), op.k, op.block), weights[p], bias, residual});
      if (p == 0 || !op.is_gated) outputs.emplace_back(DType::F32, rows * n);
    }
    const auto projected = [&](size_t p, int64_t index) {
      const auto& [n, epilogue] = op.projections[p];
      return expected(operation::MatMul{DType::F32, 1, rows, n, op.k, 0, op.k, 0, op.k, 1, epilogue}, {}, plain[p],
                      index);
    };
    const Result result = runner.run({rows}, inputs, outputs);
    for (size_t p = 0; p < outputs.size(); ++p) {
      const auto oracle = [&](int64_t index) { return projected(p, index) * (op.is_gated ? projected(1, index) : 1); };
      expect_no(mismatch(result.outputs[p], oracle, 20 * op.k, kTolerance), result.context);
    }
  }
}

using FusedInt8 = BackendTest;
INSTANTIATE_TEST_SUITE_P(, FusedInt8, testing::ValuesIn(integer_configurations()), testing::PrintToStringParamName());

TEST_P(FusedInt8, PackedWeights) {
  if (GetParam().is_gpu) GTEST_SKIP() << "this is a kernel of the CPU";
  const Epilogue full{.scale = 0.5F, .has_bias = true, .has_residual = true, .activation = {ActivationKind::Silu}};
  const Epilogue biased{.has_bias = true};
  for (const int64_t bits : {2, 4, 8}) {
    check(backend(), PackedInt8{symbol(0), 5, bits, 16, {{3, {}}}}, false);
    check(backend(), PackedInt8{symbol(0), 88, bits, 32, {{70, full}, {1, {}}, {33, biased}}}, true);
    check(backend(), PackedInt8{symbol(0), 300, bits, 128, {{37, full}, {37, biased}}, true}, false);
    check(backend(), PackedInt8{symbol(0), 512, bits, 256, {{9, {}}}}, false, true);
  }
  check(backend(), PackedInt8{symbol(0), 900, 4, 48, {{330, {}}, {130, {}}}}, true);
}

WindowAxis axis(const Dim& input, int64_t taps, int64_t stride, int64_t pad, int64_t dilation = 1) {
  return {input, floor_div(input + (2 * pad) - ((taps - 1) * dilation) - 1, stride) + 1, pad, taps, stride, dilation};
}

// Against the oracles of its two parts.
void check(const Backend& backend, const ExpandedDepthwise& op, const Sizes& sizes) {
  const operation::DepthwiseConv& last = op.depthwise;
  const auto& [down, across] = last.window;
  const int64_t pixels = (last.batch * down.input * across.input).evaluate(sizes);
  const operation::MatMul first{DType::F32,     1, pixels,      last.channels, op.in_channels, 0, op.in_channels, 0,
                                op.in_channels, 1, op.expansion};
  Random random;
  Inputs inputs(ExpandedDepthwise::kOutput);
  inputs[operation::kInput] = random.array(DType::F32, pixels * op.in_channels);
  const Array weights = random.array(DType::F32, last.channels * op.in_channels, -0.3, 0.3);
  inputs[operation::kWeights] = weights;
  inputs[ExpandedDepthwise::kDepthwiseWeights] = random.array(DType::F32, down.taps * across.taps * last.channels);
  if (op.expansion.has_bias) inputs[operation::kBias] = random.array(DType::F32, last.channels);
  if (last.epilogue.has_bias) inputs[ExpandedDepthwise::kDepthwiseBias] = random.array(DType::F32, last.channels);
  Array between(DType::F32, pixels * last.channels);
  for (int64_t i = 0; i < between.size(); ++i) between.set(i, expected(first, {}, inputs, i));
  const Inputs second{between, inputs[ExpandedDepthwise::kDepthwiseWeights], inputs[ExpandedDepthwise::kDepthwiseBias]};
  const int64_t results = (last.batch * down.output * across.output).evaluate(sizes) * last.channels;
  for (const bool packed : {false, true}) {
    if (packed) inputs[operation::kWeights].reset();
    const auto* to_pack = packed ? reinterpret_cast<const float*>(weights.data()) : nullptr;
    const Runner runner(backend,
                        made_by([&](const cpu::Machine& machine) { return make_kernel(machine, op, to_pack); }));
    const Result result = runner.run(sizes, inputs, {Array(DType::F32, results)});
    const auto oracle = [&](int64_t index) { return expected(last, sizes, second, index); };
    expect_no(mismatch(result.outputs[0], oracle, 100, kTolerance), result.context);
  }
}

TEST_P(Fused, ExpandedDepthwise) {
  if (GetParam().is_gpu) GTEST_SKIP() << "this target runs the two convolutions apart";
  const Epilogue clipped{.has_bias = true, .activation = {ActivationKind::Clip, 0, 6}};
  const Epilogue gated{.scale = 2, .activation = {ActivationKind::HardSwish}};
  const Dim batch = symbol(0);
  const Dim height = symbol(1);
  const Dim width = symbol(2);
  for (const Sizes& sizes : {Sizes{1, 7, 7}, {2, 1, 3}, {2, 14, 9}}) {
    check(backend(), {16, clipped, {DType::F32, batch, 144, {axis(height, 3, 1, 1), axis(width, 3, 1, 1)}, clipped}},
          sizes);
    check(backend(), {5, gated, {DType::F32, batch, 77, {axis(height, 3, 2, 1), axis(width, 3, 2, 1)}, gated}}, sizes);
    check(backend(), {3, clipped, {DType::F32, batch, 20, {axis(height, 2, 1, 9, 3), axis(width, 5, 1, 2)}, {}}},
          sizes);
  }
  // In several bands.
  for (const int64_t stride : {1, 2})
    check(backend(), {2, clipped, {DType::F32, 1, 32, {axis(60, 3, stride, 1), axis(130, 3, stride, 1)}, clipped}}, {});
}

}  // namespace
}  // namespace keel::test
