// Every tactic of the GPU's matmuls and convolutions, at odd sizes.

#include <cmath>
#include <limits>

#include "backend/oracles.h"
#include "backend/tactics.h"
#include "base/checked.h"

namespace keel::test {
namespace {

using operation::Epilogue;

constexpr Epilogue kFull{.scale = 0.75F,
                         .has_bias = true,
                         .has_residual = true,
                         .activation = {.kind = ActivationKind::LeakyRelu, .alpha = 0.5F}};
constexpr Epilogue kGelu{.has_bias = true, .activation = {.kind = ActivationKind::Gelu}};

// `window` is the same along both axes; the image is two pixels wider than it is high.
operation::Conv conv_of(DType dtype, int64_t batch, int64_t groups, int64_t in, int64_t out,
                        const operation::WindowAxis& window, const Epilogue& epilogue) {
  operation::Conv op{dtype, batch, groups, in, out, {window, window}, epilogue, true};
  op.window[1].input = window.input + 2;
  for (operation::WindowAxis& axis : op.window) {
    axis.output = floor_div(axis.input + (axis.pad * 2) - (((axis.taps - 1) * axis.dilation) + 1), axis.stride) + 1;
  }
  return op;
}

int64_t pixels(const operation::Conv& op, Dim operation::WindowAxis::* side) {
  return (op.batch * op.window[0].*side * op.window[1].*side).value();
}

int64_t depth_of(const operation::Conv& op) { return op.window[0].taps * op.window[1].taps * op.in_channels; }

// Of one group, and without a residual.
Inputs inputs_of(const operation::Conv& op) {
  Random random;
  const double limit = std::sqrt(6.0 / static_cast<double>(depth_of(op)));
  Inputs inputs{random.array(op.dtype, pixels(op, &operation::WindowAxis::input) * op.in_channels),
                random.array(op.dtype, op.out_channels * depth_of(op), -limit, limit),
                {},
                {}};
  if (op.epilogue.has_bias) inputs[operation::kBias] = random.array(DType::F32, op.out_channels);
  return inputs;
}

// The matrix that packed operands stand for.
Array expanded_weights(const cuda::Projections& op, std::span<const std::optional<Array>> own) {
  const auto& [bits, block, blocks, has_zero_points, zero_bits] = op.format;
  const auto field = [](const Array& bytes, int64_t bit, int64_t width) {
    return static_cast<double>((bytes.integer_at(bit / 8) >> (bit % 8)) & ((1 << width) - 1));
  };
  Array weights(DType::F64, op.projections[0].n * op.k);
  for (int64_t i = 0; i < weights.size(); ++i) {
    const int64_t row = i / op.k;
    const int64_t index = i % op.k / block;
    double zero_point = 1 << (bits - 1);
    if (const std::optional<Array>& zeros = own[op.kZeroPoints]) {
      zero_point = zero_bits == 0
                       ? zeros->at((row * blocks) + index)
                       : field(*zeros, (row * round_up(blocks * zero_bits, 8)) + (index * zero_bits), zero_bits);
    }
    const double code = field(own[op.kWeights].value(), ((row * blocks * block) + (i % op.k)) * bits, bits);
    weights.set(i, (code - zero_point) * own[op.kScales].value().at((row * blocks) + index));
  }
  return weights;
}

class Tactics : public TacticsTest {
 protected:
  // Every tactic must give the same bytes.
  void check_integers(const Mode& mode, const operation::Conv& conv, const Requantisation& grids) {
    const operation::IntegerProduct op{.conv = conv, .grids = grids};
    const int64_t channels = conv.groups * conv.out_channels;
    const int64_t outputs = pixels(conv, &operation::WindowAxis::output) * channels;
    const double unit = 1e4 * std::sqrt(static_cast<double>(depth_of(conv)));
    Random random;
    const auto bytes = [&](DType dtype, int64_t size) {
      return random.array(dtype, size, Grid{dtype}.least(), Grid{dtype}.greatest() + 1);
    };
    Inputs inputs{bytes(conv.dtype, pixels(conv, &operation::WindowAxis::input) * conv.groups * conv.in_channels),
                  bytes(DType::I8, channels * depth_of(conv)),
                  {},
                  {},
                  random.array(DType::I32, channels, -unit, unit),
                  {},
                  {}};
    if (grids.output.dtype != DType::I32) inputs[op.kScales] = random.array(DType::F32, channels, 0.3 / unit, 1 / unit);
    if (conv.epilogue.has_bias) inputs[operation::kBias] = random.array(DType::F32, channels);
    if (conv.epilogue.has_residual) inputs[operation::kResidual] = bytes(grids.residual.dtype, outputs);
    check_all(mode, op, inputs, Array(grids.output.dtype, outputs), {}, [&](const Array& body) -> std::string {
      for (int64_t i = 0; i < outputs; i += 1 + (outputs / 600 * 2)) {
        const auto [least, greatest] = expected_range(op, {}, inputs, i);
        if (body.at(i) < least || body.at(i) > greatest) return formatted("[{}] is {}, not {}", i, body.at(i), least);
      }
      return "";
    });
  }

  template <class Product>
  void check_product(const Mode& mode, const Product& op, int64_t input, int64_t weights, int64_t channels,
                     int64_t outputs, int64_t depth) {
    Random random;
    const double limit = std::sqrt(6.0 / static_cast<double>(depth));
    Inputs inputs{random.array(op.dtype, input), random.array(op.dtype, weights, -limit, limit), {}, {}};
    if (op.epilogue.has_bias) inputs[operation::kBias] = random.array(DType::F32, channels);
    if (op.epilogue.has_residual) inputs[operation::kResidual] = random.array(op.dtype, outputs);
    check_all(mode, op, inputs, outputs, depth, [&](int64_t index) { return expected(op, {}, inputs, index); });
  }

  void check_matmul(const Mode& mode, int64_t batch, int64_t m, int64_t n, int64_t k, const Epilogue& epilogue) {
    const operation::MatMul op{mode.dtype, batch, m, n, k, m * k, k, n * k, k, 1, epilogue, batch == 1};
    check_product(mode, op, batch * m * k, batch * n * k, n, batch * m * n, k);
  }

  // The input's rows have a mean of about 0.5, and each a spread of its own.
  void check_rowwise(const Mode& mode, const cuda::RowwiseMatMul& op) {
    constexpr int64_t kPart = cuda::product::kRowSumColumns;
    const int64_t m = op.m.value();
    const int64_t n = op.n.value();
    const int64_t k = op.k.value();
    SCOPED_TRACE(formatted("{}x{}x{}", m, n, k));
    Random random;
    const double limit = std::sqrt(6.0 / static_cast<double>(k));
    Inputs inputs{random.array(op.dtype, m * k), random.array(op.dtype, n * k, -limit, limit),
                  random.array(DType::F32, n)};
    inputs.resize(op.kSums + 1);
    if (op.epilogue.has_residual) inputs[operation::kResidual] = random.array(op.dtype, m * n);
    if (op.rotated_columns > 0)
      inputs[op::Epilogue::kAngles] = random.array(DType::F32, op.positions.value() * op.pairs * 2);
    std::vector<double> scales(m, 1);
    if (op.row_scales) {
      Array& sums = inputs[op::Epilogue::kRowSums].emplace(random.array(DType::F32, k / kPart * m * 2, 0, kPart));
      for (int64_t row = 0; row < m; ++row) {
        std::array<double, 2> means{};
        for (int64_t at = 2 * row; at < sums.size(); at += 2 * m) {
          sums.set(at + 1, sums.at(at + 1) + static_cast<double>(kPart * (2 + (row % 7))));
          for (const int power : {0, 1}) means.at(power) += sums.at(at + power) / static_cast<double>(k);
        }
        scales[row] =
            1 / std::sqrt(means[1] - (op.row_scales->centred ? means[0] * means[0] : 0) + op.row_scales->epsilon);
      }
    }
    const auto unrotated = [&](int64_t index) {
      operation::MatMul plain = op;
      plain.epilogue.scale *= static_cast<float>(scales[index / n]);
      return expected(plain, {}, inputs, index);
    };
    const auto oracle = [&](int64_t index) {
      if (index % n >= op.rotated_columns) return unrotated(index);
      const Array& angles = inputs[op::Epilogue::kAngles].value();
      const int64_t at = 2 * ((index / n % op.positions.value() * op.pairs) + (index % n / 2 % op.pairs));
      return (unrotated(index) * angles.at(at)) +
             (unrotated(index ^ 1) * angles.at(at + 1) * (index % 2 == 0 ? -1 : 1));
    };
    if (op.sums_rows) inputs[op.kSums] = Array(DType::F32, n / kPart * m * 2);
    check_all(mode, op, inputs, m * n, 2 * k, oracle);
    if (!op.sums_rows) return;
    const auto sum = [&](int64_t index) {
      double total = 0;
      for (int64_t i = 0; i < kPart; ++i)
        total += std::pow(oracle((index / 2 % m * n) + (index / 2 / m * kPart) + i), 1 + (index % 2));
      return total;
    };
    constexpr Tolerance kOfSums{.absolute = 1e-3, .relative = 1e-4};
    inputs[op.kSums] = Array(op.dtype, m * n);
    check_all(
        mode, op, inputs, Array(DType::F32, n / kPart * m * 2), kOfSums,
        [&](const Array& body) { return mismatch(body, sum, kPart * k, kOfSums); }, 1);
  }

  // `format` need not have its count of blocks.
  void check_packed(const Mode& mode, int64_t m, int64_t n, int64_t k, cuda::WeightFormat format,
                    const Epilogue& epilogue) {
    SCOPED_TRACE(formatted("{} bits in blocks of {}, {}x{}x{}", format.bits, format.block, m, n, k));
    format.blocks = ceil_div(k, format.block);
    const cuda::Projections op{.dtype = mode.dtype,
                               .rows = m,
                               .k = k,
                               .format = format,
                               .projections = {{n, epilogue}},
                               .constant_operands = m % 2 == 0};
    const double range = 1 << format.bits;
    const double unit = 3 / range / std::sqrt(static_cast<double>(k));
    Random random;
    Inputs inputs(op.index_of(1, op.kWeights));
    const std::span own = std::span(inputs).subspan(op.kSharedOperands);
    inputs[op.kInput] = random.array(op.dtype, m * k);
    own[op.kWeights] = random.array(DType::U8, n * format.blocks * format.block * format.bits / 8, 0, 256);
    own[op.kScales] = random.array(op.dtype, n * format.blocks, -unit, unit);
    if (format.has_zero_points) {
      own[op.kZeroPoints] = format.zero_bits == 0
                                ? random.array(op.dtype, n * format.blocks, 0, range)
                                : random.array(DType::U8, n * ceil_div(format.blocks * format.zero_bits, 8), 0,
                                               format.zero_bits == format.bits ? 256 : range);
    }
    if (epilogue.has_bias) own[op.kBias] = random.array(DType::F32, n);
    if (epilogue.has_residual) own[op.kResidual] = random.array(op.dtype, m * n);
    const operation::MatMul plain{op.dtype, 1, m, n, k, 0, k, 0, k, 1, epilogue};
    const Inputs dense{inputs[op.kInput], expanded_weights(op, own), own[op.kBias], own[op.kResidual]};
    check_all(mode, op, inputs, m * n, k, [&](int64_t index) { return expected(plain, {}, dense, index); });
  }

  void check_conv(const Mode& mode, int64_t batch, int64_t groups, int64_t in, int64_t out,
                  const operation::WindowAxis& window, const Epilogue& epilogue) {
    const operation::Conv op = conv_of(mode.dtype, batch, groups, in, out, window, epilogue);
    check_product(mode, op, pixels(op, &operation::WindowAxis::input) * groups * in, groups * out * depth_of(op),
                  groups * out, pixels(op, &operation::WindowAxis::output) * groups * out, depth_of(op));
  }

  // The other channels of the wider image must keep their poison.
  void check_joined(const Mode& mode, const operation::Conv& plain, int64_t channels) {
    operation::Conv op = plain;
    op.joined_channels = channels;
    check_joined(mode, plain, op, inputs_of(plain),
                 {pixels(op, &operation::WindowAxis::output), op.out_channels, channels});
  }

  void check_joined(const Mode& mode, int64_t batch, int64_t m, int64_t n, int64_t k, int64_t columns) {
    const operation::MatMul plain{mode.dtype, batch, m, n, k, m * k, k, n * k, k, 1};
    operation::MatMul op = plain;
    op.joined_columns = columns;
    Random random;
    const Inputs inputs{
        random.array(op.dtype, batch * m * k), random.array(op.dtype, batch * n * k, -0.2, 0.2), {}, {}};
    check_joined(mode, plain, op, inputs, {batch * m, n, columns});
  }

  // `sizes` are the result's rows and columns, and the columns of what it lies in.
  template <class Product>
  void check_joined(const Mode& mode, const Product& plain, const Product& op, const Inputs& inputs,
                    std::array<int64_t, 3> sizes) {
    const auto [rows, columns, pitch] = sizes;
    Array wanted(op.dtype, rows * pitch);
    for (int64_t i = 0; i < rows * columns; ++i)
      wanted.set((i / columns * pitch) + (i % columns), expected(plain, {}, inputs, i));
    check_all(mode, op, inputs, wanted, mode.tolerance(2),
              [&](const Array& body) { return mismatch(body, wanted, mode.tolerance(2)); });
  }

  void check_enlarged(const Mode& mode, int64_t batch, int64_t rows, int64_t columns, int64_t out,
                      std::array<int64_t, 2> repeats) {
    const int64_t height = rows * repeats[0];
    const int64_t width = columns * repeats[1];
    const operation::Conv plain{mode.dtype, batch, 1, 40, out, {{{height, height}, {width, width}}}, kFull, true};
    operation::Conv op = plain;
    op.residual_repeats = repeats;
    Inputs inputs = inputs_of(plain);
    const Array small = Random(2).array(op.dtype, batch * rows * columns * out);
    Array large(op.dtype, batch * height * width * out);
    for (int64_t i = 0; i < large.size(); ++i) {
      const int64_t pixel = (i / out / width / repeats[0] * columns) + (i / out % width / repeats[1]);
      large.copy_element(i, small, (pixel * out) + (i % out));
    }
    Inputs enlarged = inputs;
    inputs[operation::kResidual] = small;
    enlarged[operation::kResidual] = large;
    check_all(mode, op, inputs, large.size(), op.in_channels,
              [&](int64_t index) { return expected(plain, {}, enlarged, index); });
  }

  void check_image(const Mode& mode, const operation::Conv& conv, DType dtype, bool planar) {
    const Dim& height = conv.window[0].input;
    const Dim& width = conv.window[1].input;
    const int64_t channels = conv.in_channels;
    const int64_t plane = (height * width).value();
    const float factor = dtype == DType::U8 ? 0x1p-7F : 1;
    const cuda::ImageConv op{
        conv,
        dtype,
        {plane * channels, width * (planar ? 1 : channels), planar ? 1 : channels, planar ? plane : 1},
        {factor, -factor, factor / 2, factor},
        {-1, 0.5F, 0, 0.25F}};
    Inputs plain = inputs_of(conv);
    Inputs inputs = plain;
    const Array image =
        dtype == DType::U8 ? Random().array(dtype, plain[0]->size(), 0, 256) : Random().array(dtype, plain[0]->size());
    for (int64_t i = 0; i < image.size(); ++i) {
      const int64_t place =
          planar ? (((i / channels / plane * channels) + (i % channels)) * plane) + (i / channels % plane) : i;
      plain[0]->set(i,
                    static_cast<float>((image.at(place) * op.factors.at(i % channels)) + op.offsets.at(i % channels)));
    }
    Array weights(conv.dtype, plain[1]->size() / channels * op.kChannels);
    for (int64_t i = 0; i < weights.size(); ++i)
      weights.set(i,
                  i % op.kChannels < channels ? plain[1]->at((i / op.kChannels * channels) + (i % op.kChannels)) : 0);
    inputs[0] = image;
    inputs[1] = weights;
    check_all(mode, op, inputs, pixels(conv, &operation::WindowAxis::output) * conv.out_channels, depth_of(conv),
              [&](int64_t index) { return expected(conv, {}, plain, index); });
  }

  void expect_every_variant(const Mode& mode, DType dtype) const {
    for (const auto* variant : cuda::product::variants_for(machine(mode), dtype)) {
      const bool fits = int64_t{variant->rows} * variant->columns * 4 <= machine(mode).gpu.shared_bytes_per_block;
      EXPECT_TRUE(!fits || has_reached(variant->function)) << variant->function;
    }
  }
};

INSTANTIATE_TEST_SUITE_P(, Tactics, testing::ValuesIn(configurations()), testing::PrintToStringParamName());

TEST_P(Tactics, MatMulOfManyTiles) {
  for_each_mode([&](const Mode& mode) {
    check_matmul(mode, 1, 601, 392, 136, kFull);
    check_matmul(mode, 3, 270, 200, 24, kGelu);
  });
}

TEST_P(Tactics, MatMulOfLongSums) {
  for_each_mode([&](const Mode& mode) {
    check_matmul(mode, 1, 131, 264, 1528, kFull);
    check_matmul(mode, 2, 67, 43, 2040, kFull);
    check_matmul(mode, 1, 1, 10, 520, {});
  });
}

TEST_P(Tactics, LateResiduals) {
  for_each_mode([&](const Mode& mode) {
    Epilogue gated = kFull;
    gated.role = ResidualRole::LateFactor;
    Epilogue added = kFull;
    added.role = ResidualRole::LateAddend;
    check_matmul(mode, 1, 601, 392, 136, gated);
    check_matmul(mode, 2, 67, 43, 2040, gated);
    check_conv(mode, 2, 1, 64, 72, {.input = 14, .pad = 1, .taps = 3}, added);
  });
}

TEST_P(Tactics, PackedWeights) {
  for_each_mode([&](const Mode& mode) {
    for (const int64_t bits : {2, 4, 8}) {
      check_packed(mode, 19, 131, 88, {.bits = bits, .block = 16}, {});
      check_packed(mode, 134, 70, 520, {bits, 32, 0, true, bits}, kFull);
      check_packed(mode, 67, 3, 1000, {bits, 48, 0, true, 8}, kGelu);
      check_packed(mode, 33, 260, 200, {bits, 64, 0, true, 0}, kFull);
      check_packed(mode, 200, 36, 776, {bits, 128, 0, true, bits}, kGelu);
      check_packed(mode, 10, 9, 8, {.bits = bits, .block = 256}, kFull);
    }
    std::string_view family;
    if (mode.dtype == DType::F32 && cuda::has_fast_tf32(machine(mode))) family = "_triple";
    if (mode.precision == Precision::Tf32) family = "_tf32";
    EXPECT_TRUE(has_reached(formatted("unpack{}_{}_64x128", family, cuda::type_tag(mode.dtype))));
    for (const int bits : {2, 4, 8}) {
      EXPECT_EQ(has_reached(formatted("int{}_{}_256x128", bits, cuda::type_tag(mode.dtype))),
                machine(mode).tier == cuda::Tier::Hopper && is_half(mode.dtype));
    }
  });
}

TEST_P(Tactics, Conv) {
  for_each_mode([&](const Mode& mode) {
    check_conv(mode, 3, 1, 72, 136, {.input = 11, .pad = 1, .taps = 3}, kFull);
    check_conv(mode, 2, 2, 64, 72, {.input = 23, .pad = 2, .taps = 3, .stride = 2, .dilation = 2}, kGelu);
    check_conv(mode, 2, 1, 16, 40, {.input = 21, .taps = 4}, kFull);
    check_conv(mode, 1, 3, 40, 3, {.input = 13}, kFull);
    check_conv(mode, 2, 2, 200, 48, {.input = 17, .pad = 1, .taps = 2, .dilation = 2}, kGelu);
    expect_every_variant(mode, mode.dtype);
  });
}

TEST_P(Tactics, ConvIntoConcatenation) {
  for_each_mode([&](const Mode& mode) {
    check_joined(mode, conv_of(mode.dtype, 2, 1, 24, 72, {.input = 11, .pad = 1, .taps = 3}, kGelu), 120);
    check_joined(mode, conv_of(mode.dtype, 1, 1, 520, 13, {.input = 9}, {}), 24);
    check_joined(mode, 3, 77, 40, 136, 56);
    check_joined(mode, 2, 5, 13, 72, 24);
  });
}

TEST_P(Tactics, ConvWithEnlargedResidual) {
  for_each_mode([&](const Mode& mode) {
    check_enlarged(mode, 2, 5, 16, 136, {2, 2});
    check_enlarged(mode, 3, 7, 7, 72, {2, 2});
    check_enlarged(mode, 2, 3, 5, 40, {3, 4});
    check_enlarged(mode, 1, 4, 3, 13, {1, 16});
    check_enlarged(mode, 1, 4, 5, 16, {2, 3});
  });
}

TEST_P(Tactics, FirstLayers) {
  if (machine(mode_of_float32()).tier < cuda::Tier::Mma) GTEST_SKIP() << "this tier copies the image first";
  for_each_mode([&](const Mode& mode) {
    if (!is_half(mode.dtype)) return;
    const DType half = mode.dtype;
    check_image(mode, conv_of(half, 3, 1, 3, 64, {.input = 61, .pad = 3, .taps = 7, .stride = 2}, kGelu), DType::F32,
                true);
    check_image(mode, conv_of(half, 2, 1, 3, 24, {.input = 37, .pad = 1, .taps = 3, .stride = 2}, {}), DType::U8,
                false);
    check_image(mode, conv_of(half, 2, 1, 1, 104, {.input = 19, .pad = 9, .taps = 3, .dilation = 7}, kGelu), DType::U8,
                true);
    check_image(mode, conv_of(half, 1, 1, 4, 40, {.input = 77, .taps = 8, .stride = 4, .dilation = 2}, kGelu), half,
                false);
    check_image(mode, conv_of(half, 5, 1, 2, 8, {.input = 1}, {.scale = 2}), half, true);
  });
}

// The tiers without tensor cores for bfloat16 have no such mode, but have kernels for the type.
TEST_P(Tactics, BFloat16OnEveryTier) {
  for_each_mode([&](const Mode& mode) {
    if (mode.precision != Precision::Fp32 || machine(mode).tier >= cuda::Tier::Mma) return;
    Mode stored = mode;
    stored.dtype = DType::BF16;
    check_matmul(stored, 2, 131, 43, 136, kFull);
    check_conv(stored, 3, 1, 72, 136, {.input = 11, .pad = 1, .taps = 3}, kFull);
    expect_every_variant(stored, DType::BF16);
  });
}

TEST_P(Tactics, Depthwise) {
  for_each_mode([&](const Mode& mode) {
    for (const auto& [taps, stride] : {std::pair{3, 1}, {3, 2}, {5, 1}, {5, 2}, {7, 1}, {7, 2}}) {
      constexpr int64_t kChannels = 40;
      const operation::Conv conv = conv_of(mode.dtype, 2, kChannels, 1, 1,
                                           {.input = 17, .pad = taps / 2, .taps = taps, .stride = stride}, kFull);
      check_product(mode, operation::DepthwiseConv{mode.dtype, conv.batch, kChannels, conv.window, kFull},
                    pixels(conv, &operation::WindowAxis::input) * kChannels, kChannels * depth_of(conv), kChannels,
                    pixels(conv, &operation::WindowAxis::output) * kChannels, depth_of(conv));
    }
  });
}

TEST_P(Tactics, PlainMatMul) {
  Random random;
  for (const DType dtype : {DType::F64, DType::I32, DType::I64}) {
    for (const auto& [batch, m, n, k] : {std::array<int64_t, 4>{1, 1, 1, 1}, {3, 33, 70, 37}, {2, 64, 31, 16}}) {
      // Whole numbers, whose sums are exact in float64 and wrap in int32.
      Array a(dtype, batch * m * k);
      Array b(dtype, batch * n * k);
      for (Array* each : {&a, &b}) {
        for (int64_t i = 0; i < each->size(); ++i) each->set_integer(i, random.integer(-100000, 100000));
      }
      Array wanted(dtype, (batch * m * n) + Bench::kMargin);
      for (int64_t i = 0; i < batch * m * n; ++i) {
        double sum = 0;
        for (int64_t j = 0; j < k; ++j) sum += a.at((i / n * k) + j) * b.at((((i / n / m * n) + (i % n)) * k) + j);
        wanted.set_integer(i, static_cast<int64_t>(sum));
      }
      check_only_tactic(cuda::PlainMatMul{dtype, batch, m, n, k}, {a, b}, wanted);
    }
  }
}

TEST_P(Tactics, Integers) {
  constexpr Grid kUnsigned{DType::U8, 0.021F, 117};
  constexpr Grid kSigned{DType::I8, 0.017F, -9};
  constexpr Activation kRelu{ActivationKind::Clip, 0, std::numeric_limits<float>::infinity()};
  constexpr Epilogue kAdded{.has_bias = true, .has_residual = true, .activation = kRelu};
  for_each_mode([&](const Mode& mode) {
    if (mode.precision != Precision::Fp32) return;
    const auto check = [&](const operation::Conv& conv, const Requantisation& grids) {
      check_integers(mode, conv, grids);
    };
    check(conv_of(DType::U8, 1, 1, 272, 400, {.input = 23}, kAdded), {kSigned, kUnsigned, {DType::U8, 0.02F}});
    check(conv_of(DType::I8, 1, 1, 48, 272, {.input = 23}, kAdded), {{}, kSigned, kSigned});
    check(conv_of(DType::U8, 3, 1, 64, 80, {.input = 11, .pad = 1, .taps = 3}, {}), {.output = kUnsigned});
    check(conv_of(DType::I8, 3, 1, 144, 144, {.input = 11, .pad = 1, .taps = 3}, kGelu), {kUnsigned, {}, kSigned});
    check(conv_of(DType::U8, 2, 1, 16, 64, {.input = 21, .taps = 4}, kAdded), {{}, kSigned, kUnsigned});
    check(conv_of(DType::U8, 2, 2, 64, 48, {.input = 23, .pad = 1, .taps = 3, .stride = 2}, {}), {.output = kSigned});
    check(conv_of(DType::U8, 1, 1, 3056, 43, {.input = 7}, {}), {.output = {DType::I32}});
    check(conv_of(DType::I8, 1, 1, 528, 70, {.input = 9}, kAdded), {{}, kUnsigned, {}});
    expect_every_variant(mode, DType::I8);
  });
}

// Where float32 is split into two of tf32, these values have no such form.
TEST_P(Tactics, InfinitiesAndTheLargestFloatSurviveFloat32) {
  for_each_mode([&](const Mode& mode) {
    if (mode.precision != Precision::Fp32) return;
    constexpr int64_t kM = 150;
    constexpr int64_t kN = 70;
    constexpr int64_t kK = 72;
    const operation::MatMul op{mode.dtype, 1, kM, kN, kK, 0, kK, 0, kK, 1, {}, true};
    Random random;
    Inputs inputs{random.array(mode.dtype, kM * kK), random.array(mode.dtype, kN * kK, -0.3, 0.3), {}, {}};
    inputs[0]->set((3 * kK) + 5, std::numeric_limits<double>::infinity());
    inputs[0]->set((140 * kK) + 70, std::numeric_limits<float>::lowest());
    check_all(mode, op, inputs, kM * kN, 1, [&](int64_t index) { return expected(op, {}, inputs, index); });
  });
}

TEST_P(Tactics, RowSteps) {
  for_each_mode([&](const Mode& mode) {
    if (!cuda::has_row_steps(machine(mode), mode.dtype)) return;
    const auto matmul = [&](int64_t m, int64_t n, int64_t k, const Epilogue& epilogue) {
      return cuda::RowwiseMatMul{{mode.dtype, 1, m, n, k, 0, k, 0, k, 1, epilogue, true}};
    };
    cuda::RowwiseMatMul between_norms = matmul(331, 288, 832, kFull);
    between_norms.row_scales = {832, 0.25F, true};
    between_norms.sums_rows = true;
    check_rowwise(mode, between_norms);
    cuda::RowwiseMatMul gated = matmul(75, 37, 96, kFull);
    gated.epilogue.role = ResidualRole::LateFactor;
    gated.row_scales = {96, 1e-5F, false};
    check_rowwise(mode, gated);
    cuda::RowwiseMatMul rotated = matmul(3 * 47, 264, 160, {.has_bias = true});
    rotated.row_scales = {160, 1e-5F, true};
    rotated.rotated_columns = 192;
    rotated.positions = 47;
    rotated.pairs = 12;
    check_rowwise(mode, rotated);
  });
}

}  // namespace
}  // namespace keel::test
