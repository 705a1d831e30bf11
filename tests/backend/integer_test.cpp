// IntegerProduct. A form that the target's traits do not offer is left out.

#include <algorithm>
#include <cmath>
#include <functional>
#include <limits>

#include "backend/harness.h"
#include "backend/oracles.h"
#include "base/checked.h"
#include "base/scalar_names.h"

namespace keel::test {
namespace {

using operation::IntegerProduct;
using operation::WindowAxis;

constexpr Grid kUnsigned{DType::U8, 0.021F, 117};
constexpr Grid kSigned{DType::I8, 0.017F, -9};
constexpr Activation kRelu{ActivationKind::Clip, 0, std::numeric_limits<float>::infinity()};

WindowAxis axis(const Dim& input, int64_t taps = 1, int64_t stride = 1, int64_t pad = 0, int64_t dilation = 1) {
  return {input, floor_div(input + (2 * pad) - ((taps - 1) * dilation) - 1, stride) + 1, pad, taps, stride, dilation};
}

// With a bias and a U8 result.
IntegerProduct conv(const Dim& batch, int64_t in, int64_t out, const WindowAxis& rows, const WindowAxis& columns,
                    int64_t groups = 1) {
  return {.conv = {DType::U8, batch, groups, in, out, {rows, columns}, {.has_bias = true}},
          .grids = {.output = kUnsigned}};
}

IntegerProduct matmul(const Dim& m, int64_t n, int64_t k) { return conv(1, k, n, axis(1), axis(m)); }

IntegerProduct depthwise(const Dim& batch, int64_t channels, const WindowAxis& rows, const WindowAxis& columns) {
  IntegerProduct op = conv(batch, 1, 1, rows, columns, channels);
  op.depthwise = true;
  return op;
}

IntegerProduct with_sums(IntegerProduct op) {
  op.conv.epilogue = {};
  op.grids = {.output = {DType::I32}};
  return op;
}

Array random_elements(Random& random, DType dtype, int64_t size) {
  const Grid grid{dtype};
  return grid.is_quantised() ? random.array(dtype, size, grid.least(), grid.greatest() + 1) : random.array(dtype, size);
}

int64_t depth_of(const operation::Conv& op) { return op.window[0].taps * op.window[1].taps * op.in_channels; }

// All but the weights. The results have about unit size at any depth.
Inputs inputs_of(const IntegerProduct& op, const Sizes& sizes, int64_t results) {
  const operation::Conv& conv = op.conv;
  const int64_t channels = conv.groups * conv.out_channels;
  const double unit = 1e4 * std::sqrt(static_cast<double>(depth_of(conv)));
  const Dim size = conv.batch * conv.window[0].input * conv.window[1].input * conv.groups * conv.in_channels;
  Random random;
  Inputs inputs(IntegerProduct::kOutput);
  inputs[operation::kInput] = random_elements(random, conv.dtype, size.evaluate(sizes));
  inputs[IntegerProduct::kOffsets] = random.array(DType::I32, channels, -unit, unit);
  if (op.grids.output.dtype != DType::I32)
    inputs[IntegerProduct::kScales] = random.array(DType::F32, channels, 0.3 / unit, 1 / unit);
  if (conv.epilogue.has_bias) inputs[operation::kBias] = random.array(DType::F32, channels);
  if (conv.epilogue.has_residual)
    inputs[operation::kResidual] = random_elements(random, op.grids.residual.dtype, results);
  if (op.has_weight_zero_points) inputs[IntegerProduct::kWeightZeroPoints] = random.array(DType::I8, channels, -9, 9);
  return inputs;
}

// Compares a sample of large results.
std::string first_mismatch(const IntegerProduct& op, const Sizes& sizes, const Inputs& inputs, const Array& actual) {
  const int64_t gap = std::min<int64_t>(actual.size() * (depth_of(op.conv) + 20) / 40'000, actual.size() / 50);
  Random random;
  for (int64_t i = actual.size() - 1; i >= 0; i -= random.integer(1, 1 + gap)) {
    const auto [least, greatest] = expected_range(op, sizes, inputs, i);
    if (actual.at(i) >= least && actual.at(i) <= greatest) continue;
    return formatted("[{}] is {}, not in [{}, {}]", i, actual.at(i), least, greatest);
  }
  return "";
}

class IntegerTest : public BackendTest {
 protected:
  void SetUp() override {
    BackendTest::SetUp();
    if (!IsSkipped() && !traits().integer_kernels.dense) GTEST_SKIP() << "this target has no integer kernels";
  }

  // Replaces the random elements of the input or the weights.
  using Refill = std::function<void(Array& elements, bool is_input)>;

  // With run-time weights, then constant ones.
  void check(IntegerProduct op, const std::vector<Sizes>& all_sizes = {{}}, const Refill& refill = {}) const {
    const IntegerKernels offered = traits().integer_kernels;
    if (op.depthwise ? !offered.depthwise : op.conv.groups > 1 && !offered.grouped) return;
    op.has_weight_zero_points = op.has_weight_zero_points && offered.weight_zero_points;
    if (!offered.padding_values) op.padding = 0;
    if (!op.depthwise) op.conv.in_channels = round_up(op.conv.in_channels, std::max<int64_t>(traits().alignment, 1));
    const int64_t channels = op.conv.groups * op.conv.out_channels;
    Random random(2);
    Array weights = random_elements(random, DType::I8, channels * depth_of(op.conv));
    if (refill) refill(weights, false);
    for (const bool constant : {false, true}) {
      op.conv.constant_weights = constant;
      const bool packed = constant && traits().packs_weights;
      const Runner runner(backend(), op, packed ? &weights : nullptr);
      for (const Sizes& sizes : all_sizes) {
        const auto& [rows, columns] = op.conv.window;
        const int64_t results = (op.conv.batch * rows.output * columns.output).evaluate(sizes) * channels;
        Inputs inputs = inputs_of(op, sizes, results);
        if (std::optional<Array>& x = inputs[operation::kInput]; x && refill) refill(*x, true);
        if (!packed) inputs[operation::kWeights] = weights;
        const Result result = runner.run(sizes, inputs, {Array(op.grids.output.dtype, results)});
        inputs[operation::kWeights] = weights;
        expect_no(
            first_mismatch(op, sizes, inputs, result.outputs[0]),
            formatted("{}: {} to {}, {} weights, activation {}", result.context, op.conv.dtype, op.grids.output.dtype,
                      constant ? "constant" : "run-time", op.conv.epilogue.activation.kind));
      }
    }
  }

  // Both input types, with and without padding values and the weights' zero points.
  void check_operands(IntegerProduct op, const std::vector<Sizes>& all_sizes = {{}}) const {
    check(op, all_sizes);
    op = with_sums(op);
    op.padding = 201;
    op.has_weight_zero_points = true;
    check(op, all_sizes);
    op.conv.dtype = DType::I8;
    op.padding = -77;
    op.has_weight_zero_points = false;
    check(op, all_sizes);
  }

  void check_epilogues(IntegerProduct op) const {
    for (const Grid& output : {kUnsigned, kSigned, Grid{}}) {
      for (const Grid& residual : {kUnsigned, kSigned, Grid{}}) {
        for (const std::optional<Grid>& rounding : {std::optional<Grid>(), {kSigned}, {Grid{DType::U8, 0.01F, 3}}}) {
          op.grids = {rounding, residual, output};
          op.conv.epilogue = {.has_bias = output != residual, .has_residual = true};
          if (rounding) op.conv.epilogue.activation = kRelu;
          check(op);
        }
      }
    }
    for (const Activation& activation : std::initializer_list<Activation>{{},
                                                                          kRelu,
                                                                          {ActivationKind::Clip, -0.5F, 0.25F},
                                                                          {ActivationKind::Clip, 1, -1},
                                                                          {ActivationKind::LeakyRelu, 0.1F},
                                                                          {ActivationKind::Gelu},
                                                                          {ActivationKind::GeluTanh},
                                                                          {ActivationKind::Sigmoid},
                                                                          {ActivationKind::Silu},
                                                                          {ActivationKind::HardSwish},
                                                                          {ActivationKind::Tanh}}) {
      op.conv.epilogue = {.has_bias = true, .activation = activation};
      for (const Requantisation& grids : {Requantisation{.output = kUnsigned}, {.rounding = kSigned}, {}}) {
        op.grids = grids;
        check(op);
      }
    }
  }
};

using Integer = IntegerTest;
INSTANTIATE_TEST_SUITE_P(, Integer, testing::ValuesIn(integer_configurations()), testing::PrintToStringParamName());

TEST_P(Integer, MatrixEdges) {
  for (const auto& [n, k] : {std::pair{1, 1}, {10, 64}, {17, 3}, {33, 130}, {64, 256}, {100, 67}, {200, 520}})
    check_operands(matmul(symbol(0), n, k), {{1}, {2}, {7}, {16}, {35}, {131}});
}

TEST_P(Integer, LargeMatrices) {
  check(matmul(300, 1100, 700));
  check_operands(matmul(symbol(0), 70, 9000), {{1}, {50}});
}

// Pairs of these products overflow 16 bits, and their sums pass 2^24.
TEST_P(Integer, ExtremesAreExact) {
  for (IntegerProduct op : {matmul(19, 40, 4099), matmul(1, 40, 4099), conv(1, 1024, 3, axis(4, 3), axis(5, 3)),
                            depthwise(1, 40, axis(7, 5, 1, 2), axis(7, 5, 1, 2))}) {
    op = with_sums(op);
    for (const int weight : {-128, 127}) {
      for (const auto& [dtype, input] : {std::pair{DType::U8, 255}, {DType::I8, -128}}) {
        op.conv.dtype = dtype;
        check(op, {{}}, [&](Array& elements, bool is_input) {
          std::fill_n(elements.data(), elements.size(), is_input ? input : weight);
        });
      }
    }
  }
}

// Without VNNI, what is done about a pair that overflows 16 bits depends on how many there are. Each operand in turn
// has a few pairs that lie just past the safe sum, or further, while all of the other's are extreme.
TEST_P(Integer, RareLargePairsAreExact) {
  for (const bool rare_in_input : {true, false}) {
    const auto refill = [&](Array& elements, bool is_input) {
      const std::array<std::array<int, 2>, 4> pairs =
          is_input ? std::array<std::array<int, 2>, 4>{{{255, 255}, {255, 255}, {128, 129}, {2, 255}}}
                   : std::array<std::array<int, 2>, 4>{{{-128, -128}, {127, 127}, {64, 65}, {-1, -128}}};
      const bool is_rare = is_input == rare_in_input;
      Random random;
      for (int64_t i = 0; i < elements.size(); i += 2) {
        const bool is_large = !is_rare || random.integer(0, 250) == 0;
        const std::array<int, 2>& pair = pairs.at(random.integer(0, is_rare ? 3 : 1));
        for (const int64_t at : {0, 1})
          elements.set(i + at, static_cast<double>(is_large ? pair.at(at) : random.integer(0, 64)));
      }
    };
    for (const int64_t depth : {128, 300}) check(with_sums(matmul(symbol(0), 21, depth)), {{2}, {11}}, refill);
    check(with_sums(conv(1, 32, 70, axis(3, 3, 1, 1), axis(2, 3, 1, 1), 2)), {{}}, refill);
  }
}

TEST_P(Integer, Windows) {
  const std::vector<Sizes> sizes{{1, 7, 7}, {2, 9, 20}};
  const Dim batch = symbol(0);
  const Dim height = symbol(1);
  const Dim width = symbol(2);
  check_operands(conv(batch, 64, 48, axis(height, 3, 1, 1), axis(width, 3, 1, 1)), sizes);
  check_operands(conv(batch, 3, 64, axis(height, 7, 2, 3), axis(width, 7, 2, 3)), sizes);
  check_operands(conv(batch, 160, 24, axis(height, 1, 2), axis(width, 1, 2)), sizes);
  check_operands(conv(batch, 20, 9, axis(height, 3, 1, 2, 2), axis(width, 2, 3, 4, 3)), sizes);
  check_operands(conv(batch, 16, 16, axis(height, 1, 1, 2), axis(width, 5)), sizes);
}

// Some of these take Winograd's method on some instruction sets.
TEST_P(Integer, ThreeByThree) {
  const std::vector<Sizes> sizes{{1, 3, 3}, {2, 4, 5}, {1, 14, 14}, {1, 33, 21}, {1, 5, 130}};
  check_operands(conv(symbol(0), 32, 150, axis(symbol(1), 3, 1, 1), axis(symbol(2), 3)), sizes);
  check_operands(conv(symbol(0), 96, 7, axis(symbol(1), 3), axis(symbol(2), 3, 1, 4)), sizes);
  IntegerProduct op = conv(2, 32, 21, axis(5, 3, 1, 1), axis(7, 3, 1, 1));
  op.conv.epilogue = {.has_bias = true, .has_residual = true, .activation = {ActivationKind::Silu}};
  op.grids = {kSigned, kUnsigned, kSigned};
  check(op);
}

TEST_P(Integer, Groups) {
  check_operands(conv(2, 16, 24, axis(6, 3, 1, 1), axis(9, 3, 2, 1), 3));
  check_operands(conv(1, 5, 7, axis(6), axis(9), 4));
}

TEST_P(Integer, Depthwise) {
  const std::vector<Sizes> sizes{{1, 5, 5}, {2, 9, 20}};
  for (const int64_t channels : {3, 32, 77}) {
    check_operands(depthwise(symbol(0), channels, axis(symbol(1), 3, 1, 1), axis(symbol(2), 3, 1, 1)), sizes);
    check_operands(depthwise(symbol(0), channels, axis(symbol(1), 5, 2, 2), axis(symbol(2), 2, 2, 3, 2)), sizes);
  }
}

// Their sums pass what float32 holds exactly, or only just do not.
TEST_P(Integer, LargeDepthwiseWindowsAreExact) {
  for (IntegerProduct op :
       {depthwise(1, 19, axis(9, 8), axis(12, 8, 1, 1)), depthwise(2, 5, axis(9, 9, 2, 4), axis(11, 9, 1, 4)),
        depthwise(1, 9, axis(1), axis(620, 300, 3, 20, 2))}) {
    check_operands(op);
    op = with_sums(op);
    op.has_weight_zero_points = true;
    check(op, {{}},
          [](Array& elements, bool is_input) { std::fill_n(elements.data(), elements.size(), is_input ? 255 : 127); });
  }
}

TEST_P(Integer, DepthwiseInBandsAndBlocks) { check_operands(depthwise(2, 100, axis(90, 3, 1, 1), axis(70, 3, 2, 1))); }

TEST_P(Integer, Epilogues) { check_epilogues(matmul(9, 37, 32)); }
TEST_P(Integer, DepthwiseEpilogues) { check_epilogues(depthwise(1, 21, axis(3, 3, 1, 1), axis(5, 3, 1, 1))); }

}  // namespace
}  // namespace keel::test
