// Fourier transforms, window functions, and mel filters.
#include <array>
#include <numbers>

#include "onnx/import/registry.h"
#include "onnx/operators/math/fourier.h"

namespace keel::onnx {
namespace {

constexpr double kTurn = 2 * std::numbers::pi;

Value with_fixed_parts(Value x) {
  fixed_size(x.dim(-1), "whether the signal is complex");
  return x;
}

Values fourier(NodeContext& node) {
  Builder& builder = node.builder();
  const int rank = node.input(0, 2).rank();
  const int64_t given = node.has_input(2) ? node.constant_integer(2) : node.integer("axis", node.opset() < 20 ? 1 : -2);
  const int axis = to_axis(to_axis(given, rank), rank - 1);
  Value x = move_axis(with_fixed_parts(node.input(0)), axis, rank - 2);
  const bool inverse = node.flag("inverse");
  const bool one_sided = node.flag("onesided");
  const Dim length = node.as_size(
      node.has_input(1) ? node.dim(node.input(1)) : select(inverse && one_sided ? 1 : 0, 2 * x.dim(-2) - 2, x.dim(-2)));
  const Dim half = floor_div(length, 2) + 1;
  x = slice(x, rank - 2, 0, min(x.dim(-2), inverse && one_sided ? half : length));
  Value factors = inverse ? 1.0 / cast(builder.size(length), DType::F64) : builder.scalar(DType::F64, 1);
  if (inverse && one_sided) {
    // Each frequency also stands for its mirror image, unless it is its own.
    factors = where(equal(binary(MapOp::Rem, builder.iota(x.dim(-2)) * 2.0, builder.size(length)), 0.0), factors,
                    factors * 2.0);
  }
  const Value y = fourier_transform(node, x, {length, one_sided && !inverse ? half : length, inverse}, factors);
  return {move_axis(inverse && one_sided ? slice(y, rank - 1, 0, 1) : y, rank - 2, axis)};
}

Values short_time_fourier(NodeContext& node) {
  const Value signal =
      with_fixed_parts(node.input(0, 2).rank() == 2 ? with_unit_axis(node.input(0), 2) : node.input(0));
  const int64_t step = node.constant_integer(1);
  const Dim length = node.has_input(3) ? node.as_size(node.dim(node.input(3))) : node.input(2, 1).dim(0);
  if (step < 1 || signal.rank() != 3)
    fail(ErrorCode::InvalidModel, "it needs a signal with 3 axes and a positive step");
  node.builder().require(is_at_most(length, signal.dim(1)), "a signal of {} is shorter than a frame of {}",
                         {{signal.dim(1)}, {length}});
  Value frames = window(signal, 1, max(floor_div(signal.dim(1) - length, step) + 1, 0), length, step, 1);
  if (node.has_input(2))
    frames =
        frames * along_axis(expect_shape(node.input(2), {length}, "the window has shape {}, but a frame has {}"), 0, 2);
  const Dim frequencies = node.flag("onesided", true) ? floor_div(length, 2) + 1 : length;
  return {fourier_transform(node, frames, {length, frequencies}, node.builder().scalar(DType::F64, 1))};
}

// a0 - a1 cos(x) + a2 cos(2 x)
Values cosine_window(NodeContext& node, double a0, double a1, double a2) {
  const Dim size = node.as_size(node.dim(node.input(0)));
  const Value period = cast(node.builder().size(node.flag("periodic", true) ? size : size - 1), DType::F64);
  const Value x = cast(node.builder().iota(size), DType::F64) * kTurn / period;
  return {cast(a0 - map(MapOp::Cos, {x}) * a1 + map(MapOp::Cos, {x * 2.0}) * a2,
               element_type(node.integer("output_datatype", 1)))};
}

Values hann(NodeContext& node) { return cosine_window(node, 0.5, 0.5, 0); }
Values hamming(NodeContext& node) {
  if (node.opset() < 29) return cosine_window(node, 25.0 / 46, 21.0 / 46, 0);
  return cosine_window(node, node.real("alpha", 0.54F), node.real("beta", 0.46F), 0);
}
Values blackman(NodeContext& node) { return cosine_window(node, 0.42, 0.5, 0.08); }

// Triangles between bins that are evenly spaced in mels.
Values mel_weights(NodeContext& node) {
  Builder& builder = node.builder();
  const Dim filters = node.as_size(node.dim(node.input(0)));
  const Dim length = node.as_size(node.dim(node.input(1)));
  const auto real = [&](size_t index) { return cast(node.scalar_input(index), DType::F64); };
  // The mel scale is this, times a constant that cancels.
  const auto pitch = [&](size_t index) { return log(real(index) / 700.0 + 1.0); };
  const Value pitches =
      cast(builder.iota(filters + 2), DType::F64) * ((pitch(4) - pitch(3)) / size_as(builder, filters + 2, DType::F64));
  const Value hertz = (real(3) + 700.0) * exp(pitches) - 700.0;
  const Value edges = floor(hertz * size_as(builder, length + 1, DType::F64) / real(2));
  const Value bins = along_axis(cast(builder.iota(floor_div(length, 2) + 1), DType::F64), 0, 2);
  const Value centres = slice(edges, 0, 1, filters);
  const Value feet = where(less(bins, centres), slice(edges, 0, 0, filters), slice(edges, 0, 2, filters));
  const Value weights = where(equal(bins, centres), 1.0, maximum(1.0 - abs(bins - centres) / abs(feet - centres), 0.0));
  return {cast(weights, element_type(node.integer("output_datatype", 1)))};
}

}  // namespace

Operators signal_operators() {
  static constexpr auto kRows = std::to_array<Operator>({
      {"DFT", fourier},
      {"STFT", short_time_fourier},
      {"MelWeightMatrix", mel_weights},
      {"HannWindow", hann},
      {"HammingWindow", hamming},
      {"BlackmanWindow", blackman},
  });
  return kRows;
}

}  // namespace keel::onnx
