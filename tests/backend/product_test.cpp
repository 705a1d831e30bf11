// MatMul, Conv and DepthwiseConv. To add a case, call check() with an operation and the sizes to bind it at.

#include <array>
#include <cmath>
#include <limits>

#include "backend/harness.h"
#include "backend/oracles.h"
#include "base/scalar_names.h"

namespace keel::test {
namespace {

using operation::Epilogue;
using operation::WindowAxis;

constexpr float kInfinity = std::numeric_limits<float>::infinity();
constexpr Activation kRelu{.kind = ActivationKind::Clip, .alpha = 0, .beta = kInfinity};
constexpr Epilogue kFull{.scale = 0.75F,
                         .has_bias = true,
                         .has_residual = true,
                         .activation = {.kind = ActivationKind::LeakyRelu, .alpha = 0.5F}};

// What the three operations have in common.
struct Layout {
  std::vector<Axis> input, weights;
  Dim pixels, channels, depth;
  double slack = 1;  // on the tolerance
};

Layout layout_of(const operation::MatMul& op) {
  return {.input = {{op.batch, op.a_batch_stride}, {op.m, op.a_row_stride}, {op.k, 1}},
          .weights = {{op.batch, op.b_batch_stride}, {op.n, op.b_row_stride}, {op.k, op.b_k_stride}},
          .pixels = op.batch * op.m,
          .channels = op.n,
          .depth = op.k};
}

Layout window_layout(const Dim& batch, const std::array<WindowAxis, 2>& window, int64_t groups, int64_t in,
                     int64_t out) {
  const int64_t depth = window[0].taps * window[1].taps * in;
  return {.input = {{batch * window[0].input * window[1].input * groups * in, 1}},
          .weights = {{groups * out * depth, 1}},
          .pixels = batch * window[0].output * window[1].output,
          .channels = groups * out,
          .depth = depth};
}

Layout layout_of(const operation::Conv& op) {
  Layout layout = window_layout(op.batch, op.window, op.groups, op.in_channels, op.out_channels);
  if (op.dtype == DType::F32) layout.slack = 4;  // Winograd's transforms magnify rounding errors
  return layout;
}

Layout layout_of(const operation::DepthwiseConv& op) { return window_layout(op.batch, op.window, op.channels, 1, 1); }

bool is_constant(const std::vector<Axis>& axes) {
  for (const Axis& axis : axes) {
    if (!axis.stride.is_constant() || (axis.stride != 0 && !axis.extent.is_constant())) return false;
  }
  return axes.size() == 1 || axes.front().stride == 0;
}

// Binds one kernel at each of `all_sizes`; then another with constant weights, where they can be. `edit` may
// change the inputs, apart from the weights.
template <class Product>
void check(const Mode& mode, Product op, const std::vector<Sizes>& all_sizes = {{}}, void (*edit)(Inputs&) = nullptr) {
  const Layout layout = layout_of(op);
  const auto weights_at = [&](const Sizes& sizes) {
    Random random(2);
    // Keeps the results near unit size at any depth.
    const double limit = std::sqrt(6.0 / static_cast<double>(layout.depth.evaluate(sizes) + 1));
    return strided_array(random, op.dtype, layout.weights, sizes, limit);
  };
  for (const bool constant_weights : {false, true}) {
    if (constant_weights && !is_constant(layout.weights)) continue;
    if constexpr (requires { op.constant_weights; }) op.constant_weights = constant_weights;
    const bool packed = constant_weights && mode.traits.packs_weights;
    const Array constant = packed ? weights_at(all_sizes.front()) : Array(op.dtype, 0);
    const Runner runner(*mode.backend, op, packed ? &constant : nullptr);
    for (const Sizes& sizes : all_sizes) {
      Random random;
      const int64_t pixels = layout.pixels.evaluate(sizes);
      const int64_t channels = layout.channels.evaluate(sizes);
      const int64_t depth = layout.depth.evaluate(sizes);
      Inputs inputs(operation::kProduct);
      inputs[operation::kInput] = strided_array(random, op.dtype, layout.input, sizes);
      if (op.epilogue.has_bias) inputs[operation::kBias] = random.array(DType::F32, channels);
      if (op.epilogue.has_residual) inputs[operation::kResidual] = random.array(op.dtype, pixels * channels);
      if (edit != nullptr) edit(inputs);
      if (!packed) inputs[operation::kWeights] = weights_at(sizes);
      const Result result = runner.run(sizes, inputs, {Array(op.dtype, pixels * channels)});

      if (packed) inputs[operation::kWeights] = constant;
      const auto oracle = [&](int64_t index) { return expected(op, sizes, inputs, index); };
      const double slack = layout.slack * std::max(1.0F, std::abs(op.epilogue.scale));
      expect_no(mismatch(result.outputs[0], oracle, depth, mode.tolerance(slack)),
                formatted("{}: {} x {} x {}, {} weights, activation {}", result.context, pixels, channels, depth,
                          constant_weights ? "constant" : "run-time", op.epilogue.activation.kind));
    }
  }
}

// Every activation, and every combination of bias and residual.
template <class Product>
void check_epilogues(const Mode& mode, Product op) {
  const auto plant_specials = [](Inputs& inputs) {
    std::optional<Array>& residual = inputs[operation::kResidual];
    if (!residual) return;
    residual->set(1, std::nan(""));
    residual->set(2, 200);
    residual->set(3, -200);
  };
  for (const Activation& activation : std::initializer_list<Activation>{{},
                                                                        kRelu,
                                                                        {ActivationKind::Clip, -0.5F, 0.25F},
                                                                        {ActivationKind::Clip, 1, -1},
                                                                        {ActivationKind::LeakyRelu, 0.1F},
                                                                        {ActivationKind::LeakyRelu, 1.5F},
                                                                        {ActivationKind::Gelu},
                                                                        {ActivationKind::GeluTanh},
                                                                        {ActivationKind::Sigmoid},
                                                                        {ActivationKind::Silu},
                                                                        {ActivationKind::HardSwish},
                                                                        {ActivationKind::Tanh}}) {
    op.epilogue = {.scale = 2, .has_bias = true, .has_residual = true, .activation = activation};
    check(mode, op, {{}}, +plant_specials);
  }
  for (const Epilogue& epilogue : {Epilogue{.scale = -0.5F}, Epilogue{.has_bias = true}, Epilogue{.has_residual = true},
                                   Epilogue{.activation = kRelu}}) {
    op.epilogue = epilogue;
    check(mode, op);
  }
  if constexpr (!std::is_same_v<Product, operation::DepthwiseConv>) {
    for (const ResidualRole role : {ResidualRole::LateAddend, ResidualRole::LateFactor}) {
      op.epilogue = {.has_bias = true, .has_residual = true, .activation = {ActivationKind::Silu}, .role = role};
      check(mode, op);
    }
  }
}

// Dense, with one b for all batches. k is rounded up to the alignment.
operation::MatMul matmul(const Mode& mode, const Dim& batch, const Dim& m, const Dim& n, const Dim& wanted_k,
                         const Epilogue& epilogue = kFull) {
  const Dim k = mode.aligned(wanted_k);
  return {.dtype = mode.dtype,
          .batch = batch,
          .m = m,
          .n = n,
          .k = k,
          .a_batch_stride = m * k,
          .a_row_stride = k,
          .b_batch_stride = 0,
          .b_row_stride = k,
          .b_k_stride = 1,
          .epilogue = epilogue};
}

KEEL_BACKEND_SUITE(MatMul);

TEST_P(MatMul, OneKernelTakesEverySize) {
  for_each_mode([](const Mode& mode) {
    operation::MatMul op = matmul(mode, symbol(0), symbol(1), symbol(2), symbol(3));
    op.b_batch_stride = op.n * op.k;
    std::vector<Sizes> all_sizes = {{1, 1, 1, 1},     {1, 1, 1000, 77},   {1, 300, 1, 64}, {2, 128, 128, 64},
                                    {3, 129, 65, 33}, {1, 257, 264, 200}, {70000, 1, 2, 3}};
    Random random;
    for (int i = 0; i < 16; ++i) {
      all_sizes.push_back({random.integer(1, 3), random.integer(1, 80), random.integer(1, 80), random.integer(1, 80)});
    }
    check(mode, op, all_sizes);
  });
}

TEST_P(MatMul, ConstantWeightsTakeEveryRowCount) {
  for_each_mode([](const Mode& mode) {
    for (const auto& [n, k] : {std::pair{1, 5}, {7, 19}, {48, 64}, {100, 531}, {384, 96}}) {
      check(mode, matmul(mode, symbol(0), symbol(1), n, k),
            {{1, 1}, {1, 2}, {1, 3}, {1, 4}, {1, 5}, {1, 6}, {1, 7}, {2, 13}, {5, 1}, {1, 64}, {1, 197}});
    }
  });
}

TEST_P(MatMul, Epilogues) {
  for_each_mode([](const Mode& mode) {
    check_epilogues(mode, matmul(mode, 1, 37, 43, 24));
    check_epilogues(mode, matmul(mode, 1, 70, 64, 64));
    check_epilogues(mode, matmul(mode, 1, 1, 40, 520));
    check_epilogues(mode, matmul(mode, 1, 1, 300, 16));
  });
}

TEST_P(MatMul, StridedOperands) {
  for_each_mode([](const Mode& mode) {
    const std::vector<Sizes> all_sizes = {{1}, {5}, {131}};
    operation::MatMul padded = matmul(mode, 3, symbol(0), 29, 21);
    padded.a_row_stride = mode.aligned(padded.k + 3);
    padded.a_batch_stride = (padded.m + 2) * padded.a_row_stride;
    padded.b_row_stride = mode.aligned(padded.k + 9);
    check(mode, padded, all_sizes);

    // Heads side by side in each row.
    operation::MatMul heads = matmul(mode, 4, symbol(0), symbol(0), 40);
    heads.a_batch_stride = heads.b_batch_stride = heads.k;
    heads.a_row_stride = heads.b_row_stride = heads.k * 4;
    check(mode, heads, all_sizes);

    operation::MatMul shared_input = matmul(mode, 3, symbol(0), 24, 32);
    shared_input.a_batch_stride = 0;
    check(mode, shared_input, all_sizes);
    shared_input.b_batch_stride = shared_input.n * shared_input.k;
    check(mode, shared_input, all_sizes);

    if (mode.traits.alignment != 0) return;
    for (const auto& [row_stride, k_stride, batch_stride] : {std::array{1, 45, 0}, {1, 50, 16000}, {2, 91, 0}}) {
      operation::MatMul transposed = matmul(mode, 2, symbol(0), 45, 301);
      transposed.b_row_stride = row_stride;
      transposed.b_k_stride = k_stride;
      transposed.b_batch_stride = batch_stride;
      check(mode, transposed, all_sizes);
    }
  });
}

TEST_P(MatMul, EmptySumLeavesTheEpilogue) {
  for_each_mode([](const Mode& mode) {
    check(mode, matmul(mode, 2, 5, 9, symbol(0)), {{0}, {8}});
    check(mode, matmul(mode, 1, 130, 64, 0));
    check(mode, matmul(mode, 1, 1, 4, 0, {}));
  });
}

TEST_P(MatMul, NanStaysInItsRow) {
  for_each_mode([](const Mode& mode) {
    check(mode, matmul(mode, 1, 9, 20, 24, {.activation = kRelu}), {{}},
          [](Inputs& inputs) { inputs[operation::kInput].value().set(48, std::nan("")); });
  });
}

TEST_P(MatMul, LongSums) {
  for_each_mode([](const Mode& mode) {
    check(mode, matmul(mode, 1, symbol(0), 72, 8200), {{1}, {3}, {49}});
    check(mode, matmul(mode, 1, 1, 700, 1600));
    check(mode, matmul(mode, 2, 130, 131, 3000));
  });
}

TEST_P(MatMul, Large) {
  for_each_mode([](const Mode& mode) {
    check(mode, matmul(mode, 1, 4100, 1032, 136, {.has_bias = true}));
    check(mode, matmul(mode, 1, symbol(0), 768, 776), {{1}, {128}, {1030}});
    check(mode, matmul(mode, 1, 40001, 24, 16));
  });
}

// With the same padding on both sides.
WindowAxis axis(const Dim& input, int64_t taps, int64_t stride = 1, std::optional<int64_t> wanted_pad = {},
                int64_t dilation = 1) {
  const int64_t span = ((taps - 1) * dilation) + 1;
  const int64_t pad = wanted_pad.value_or(span / 2);
  return {.input = input,
          .output = floor_div(input + ((2 * pad) - span), stride) + 1,
          .pad = pad,
          .taps = taps,
          .stride = stride,
          .dilation = dilation};
}

using Window = std::array<WindowAxis, 2>;

// Over an image of symbol(1) x symbol(2).
Window square(int64_t taps, int64_t stride = 1, std::optional<int64_t> pad = {}, int64_t dilation = 1) {
  return {axis(symbol(1), taps, stride, pad, dilation), axis(symbol(2), taps, stride, pad, dilation)};
}

// The batch is symbol(0). The input channels are rounded up to the alignment.
operation::Conv conv(const Mode& mode, int64_t in, int64_t out, const Window& window, int64_t groups = 1) {
  return {.dtype = mode.dtype,
          .batch = symbol(0),
          .groups = groups,
          .in_channels = mode.aligned(in).value(),
          .out_channels = out,
          .window = window,
          .epilogue = kFull};
}

operation::DepthwiseConv depthwise(const Mode& mode, int64_t channels, const Window& window) {
  return {.dtype = mode.dtype, .batch = symbol(0), .channels = channels, .window = window, .epilogue = kFull};
}

// Each has an output for any image of at least 5 x 5.
std::vector<Window> unusual_windows() {
  const Dim height = symbol(1);
  const Dim width = symbol(2);
  // Padding that depends on the size, as auto_pad gives.
  const auto same = [](const Dim& input) {
    const Dim output = ceil_div(input, Dim(2));
    return WindowAxis{
        .input = input, .output = output, .pad = floor_div(((output - 1) * 2) + 3 - input, 2), .taps = 3, .stride = 2};
  };
  const auto shifted = [](const Dim& input, int64_t taps, int64_t pad, int64_t growth) {
    return WindowAxis{.input = input, .output = input + growth, .pad = pad, .taps = taps};
  };
  return {square(3, 1, 0),
          square(3, 1, 4),
          square(3, 1, {}, 2),
          square(3, 2, {}, 12),
          square(5),
          square(2, 2, 0),
          square(4, 4, 0),
          square(1, 1, 1),
          square(1, 3, 0),
          square(3, 9),
          square(7, 2),
          {axis(height, 1), axis(width, 7)},
          {axis(height, 3, 2), axis(width, 2, 1, 0, 3)},
          {same(height), same(width)},
          {shifted(height, 3, 0, 0), shifted(width, 3, 2, 0)},
          {shifted(height, 1, 0, -2), shifted(width, 1, 0, 3)},
          {shifted(height, 3, 1, -3), shifted(width, 3, 1, 4)}};
}

std::vector<Sizes> images() { return {{1, 1, 1}, {2, 2, 3}, {1, 7, 7}, {3, 13, 18}, {1, 33, 9}}; }

KEEL_BACKEND_SUITE(Conv);

TEST_P(Conv, CommonWindows) {
  for_each_mode([](const Mode& mode) {
    for (const auto& [in, out] : {std::pair{3, 5}, {24, 1}, {64, 64}, {72, 100}}) {
      for (const Window& window : {square(1), square(1, 2), square(3), square(3, 2)}) {
        check(mode, conv(mode, in, out, window), images());
      }
    }
  });
}

TEST_P(Conv, UnusualWindows) {
  for_each_mode([](const Mode& mode) {
    for (const Window& window : unusual_windows()) {
      check(mode, conv(mode, 3, 10, window), {{2, 5, 6}, {1, 20, 17}});
      check(mode, conv(mode, 64, 32, window), {{2, 14, 15}});
    }
  });
}

TEST_P(Conv, Groups) {
  for_each_mode([](const Mode& mode) {
    check(mode, conv(mode, 4, 4, square(3), 8), images());
    check(mode, conv(mode, 8, 8, square(3, 2), 3), images());
    check(mode, conv(mode, 1, 3, square(3, 2), 5), images());
    check(mode, conv(mode, 64, 40, square(3), 2), images());
    check(mode, conv(mode, 16, 7, square(1), 3), images());
  });
}

// The CPU chooses by an estimate, and the cases here must go on reaching each of its methods.
TEST_P(Conv, EachMethodOfTheCpuIsReached) {
  if (GetParam().is_gpu) return;
  for_each_mode([](const Mode& mode) {
    const auto method = [&](const operation::Conv& op, const Sizes& sizes) {
      const std::string name = mode.backend->make_target()->make_kernel(op, nullptr)->bind(sizes)->name();
      return name.substr(0, name.find(' '));
    };
    EXPECT_EQ(method(conv(mode, 72, 100, square(1)), {3, 13, 18}), "gemm");
    EXPECT_EQ(method(conv(mode, 72, 100, square(3, 2)), {3, 13, 18}), "conv");
    EXPECT_EQ(method(conv(mode, 133, 75, square(3), 2), {2, 21, 18}), "winograd");
    EXPECT_EQ(method(conv(mode, 67, 130, square(3, 1, 0)), {1, 42, 39}), "winograd");
  });
}

// Enough channels for Winograd's method, in chunks and panels that do not come out even.
TEST_P(Conv, RaggedWideThreeByThree) {
  for_each_mode([](const Mode& mode) {
    check(mode, conv(mode, 133, 75, square(3), 2), {{1, 8, 8}, {2, 21, 18}});
    check(mode, conv(mode, 67, 130, square(3, 1, 0)), {{1, 42, 39}});
  });
}

// Each value goes into a few pixels, and must not reach the outputs beside them.
template <int kIndex>
void plant_hostile(Inputs& inputs) {
  constexpr std::array kValues{std::numeric_limits<double>::quiet_NaN(), -std::numeric_limits<double>::infinity()};
  Array& x = *inputs[operation::kInput];
  Random random(3);
  for (int i = 0; i < 6; ++i) x.set(random.integer(0, x.size() - 1), kValues[kIndex]);
}

TEST_P(Conv, WhatIsNotFiniteStaysInItsWindow) {
  for_each_mode([](const Mode& mode) {
    operation::Conv op = conv(mode, 133, 75, square(3), 2);
    op.epilogue = kFull;
    for (const auto plant : {plant_hostile<0>, plant_hostile<1>}) check(mode, op, {{1, 9, 10}, {2, 21, 18}}, plant);
  });
}

// Rows long enough for several strips of pixels to pass through the weights together.
TEST_P(Conv, WideRows) {
  for_each_mode([](const Mode& mode) {
    for (const Window& window : unusual_windows()) check(mode, conv(mode, 3, 7, window), {{2, 5, 131}});
    check(mode, conv(mode, 40, 13, square(3, 2)), {{1, 5, 201}});
    check(mode, conv(mode, 5, 70, square(3), 2), {{1, 5, 77}});
  });
}

TEST_P(Conv, EmptyImageIsAllPadding) {
  for_each_mode([](const Mode& mode) {
    check(mode, conv(mode, 8, 8, square(3, 1, 2)), {{2, 0, 3}, {1, 4, 0}});
    check(mode, depthwise(mode, 8, square(3, 1, 2)), {{2, 0, 3}, {1, 4, 0}});
  });
}

TEST_P(Conv, Epilogues) {
  for_each_mode([](const Mode& mode) {
    for (const auto& [in, out] : {std::pair{5, 11}, {64, 64}}) {
      operation::Conv op = conv(mode, in, out, {axis(12, 3), axis(13, 3)});
      op.batch = 1;
      check_epilogues(mode, op);
    }
  });
}

TEST_P(Conv, Large) {
  for_each_mode([](const Mode& mode) {
    check(mode, conv(mode, 3, 64, square(7, 2)), {{1, 224, 224}});
    check(mode, conv(mode, 64, 64, square(3)), {{1, 56, 56}, {2, 97, 90}});
    check(mode, conv(mode, 32, 256, square(3)), {{1, 131, 130}});
    check(mode, conv(mode, 512, 256, square(3)), {{1, 7, 7}, {3, 14, 14}});
    check(mode, conv(mode, 256, 520, square(1, 2)), {{2, 28, 28}});
    check(mode, conv(mode, 16, 16, {axis(symbol(1), 1), axis(symbol(2), 9)}), {{1, 1, 70001}});
  });
}

KEEL_BACKEND_SUITE(DepthwiseConv);

TEST_P(DepthwiseConv, CommonWindows) {
  for_each_mode([](const Mode& mode) {
    for (const int64_t channels : {1, 3, 8, 20, 37, 96}) {
      for (const Window& window : {square(3), square(3, 2), square(5)}) {
        check(mode, depthwise(mode, channels, window), images());
      }
    }
  });
}

// Rows long enough for runs of pixels, with a last run that overlaps.
TEST_P(DepthwiseConv, WideRows) {
  for_each_mode([](const Mode& mode) {
    for (const Window& window :
         {square(3), square(3, 2), square(5), square(5, 2), square(3, 1, 9), square(5, 1, 0), square(7)})
      check(mode, depthwise(mode, 21, window), {{1, 5, 13}, {2, 6, 53}, {1, 5, 531}});
  });
}

TEST_P(DepthwiseConv, UnusualWindows) {
  for_each_mode([](const Mode& mode) {
    for (const Window& window : unusual_windows()) {
      for (const int64_t channels : {5, 32}) check(mode, depthwise(mode, channels, window), {{2, 5, 6}, {1, 20, 17}});
    }
  });
}

TEST_P(DepthwiseConv, Epilogues) {
  for_each_mode([](const Mode& mode) {
    for (const int64_t channels : {19, 32}) {
      operation::DepthwiseConv op = depthwise(mode, channels, {axis(6, 3), axis(7, 3)});
      op.batch = 1;
      check_epilogues(mode, op);
    }
  });
}

// Enough outputs for a GPU thread to take several rows, with a last strip that is cut short.
TEST_P(DepthwiseConv, Strips) {
  for_each_mode([](const Mode& mode) {
    for (const Window& window : {square(3), square(3, 2), square(5), square(7)}) {
      check(mode, depthwise(mode, 256, window), {{window[0].stride == 1 ? 3 : 5, 13, 11}});
    }
    check(mode, depthwise(mode, 1024, square(3)), {{20, 9, 5}});
  });
}

TEST_P(DepthwiseConv, Large) {
  for_each_mode([](const Mode& mode) {
    check(mode, depthwise(mode, 32, square(3)), {{2, 112, 112}});
    check(mode, depthwise(mode, 960, square(3, 2)), {{3, 14, 14}});
    check(mode, depthwise(mode, 24, square(31)), {{1, 20, 40}});
  });
}

}  // namespace
}  // namespace keel::test
