// A 3x3 window over an image that was doubled by repetition covers only 2x2 of the original pixels. So the convolution
// can read the original with summed weights, one set for each of four phases, in 4/9 of the multiplications. The region
// that would have doubled the input interleaves the phases instead.
#include <algorithm>
#include <map>

#include "backends/cuda/patterns/patterns.h"
#include "compiler/passes/fuse.h"

namespace keel::cuda {
namespace {

using passes::Rewriter;

// With fewer channels memory bounds the time, and with fewer pixels the weights do, which grow by 7/9.
constexpr int64_t kLeastChannels = 128;
constexpr int64_t kLeastPixels = 1024;

// The image of which this is a doubling along both axes that nothing else reads, if it is one.
Ref doubled_image(Ref image, DType dtype, const passes::Readers& readers) {
  while (image.as<op::Reshape>() != nullptr && image.as<op::Reshape>()->keeps_axes) image = image.input(0);
  // Half-precision exports often resize in float32. A cast to any other type would change the values.
  if (image.as<op::Cast>() != nullptr && readers.count(image) == 1 && is_float(image.input(0).dtype()) &&
      (image.dtype() == DType::F32 || image.dtype() == dtype))
    return doubled_image(image.input(0), dtype, readers);
  for (const int axis : {2, 1}) {
    const auto* gather = image.as<op::Gather>();
    if (gather == nullptr || gather->axis != axis || readers.count(image) != 1 || repeats_of(image) != 2) return {};
    image = image.input(0);
  }
  return image;
}

// Two taps over pixels p - 1 and p give the results 2p - 1 and 2p, whose filters follow each other.
Value in_phases(Value weights, int axis) {
  const Value before = slice(weights, axis, 0, 1);
  const Value centre = slice(weights, axis, 1, 1);
  const Value after = slice(weights, axis, 2, 1);
  return concat({concat({before + centre, after}, axis), concat({before, centre + after}, axis)}, 0);
}

bool gains_from_phases(Ref conv) {
  const Ref weights = conv.input(operation::kWeights);
  const auto is_usual = [](const op::ConvAxis& axis) { return axis == op::ConvAxis{.pad = 1}; };
  return weights.is_constant() && weights.dim(1) == 3 && weights.dim(2) == 3 && !conv.input(operation::kResidual) &&
         std::ranges::all_of(conv.as<op::Conv>()->axes, is_usual) && weights.dim(3).value() >= kLeastChannels &&
         weights.dim(0).value() <= weights.dim(3).value() &&
         (conv.dim(0) * conv.dim(1) * conv.dim(2)).range().high >= kLeastPixels;
}

Value convolve_in_phases(Rewriter& rewriter, Ref old, const passes::Readers& readers) {
  if (!is_plain_conv(old) || !gains_from_phases(old)) return {};
  const Ref image = doubled_image(old.input(operation::kInput), old.dtype(), readers);
  if (!image || old.dim(1) != 2 * image.dim(1) || old.dim(2) != 2 * image.dim(2)) return {};
  rewriter.builder().add_origins(old.input(operation::kInput).unreshaped().node()->origins);
  Values operands = rewriter.inputs(old);
  const bool was_widened = image.as<op::Cast>() != nullptr && image.dtype() == DType::F32;
  operands[operation::kInput] =
      cast(rewriter(was_widened && image.input(0).dtype() == old.dtype() ? image.input(0) : image), old.dtype());
  Value& weights = operands[operation::kWeights];
  weights = cast(in_phases(in_phases(cast(weights, DType::F32), 2), 1), old.dtype());
  if (Value& bias = operands[operation::kBias]) bias = concat(Values(4, bias), 0);

  const Dim batch = old.dim(0);
  const Dim rows = image.dim(1) + 1;
  const Dim columns = image.dim(2) + 1;
  const Dim filters = old.dim(3);
  Value y = rewriter.builder().add(old.node()->op, operands, {old.dtype(), {batch, rows, columns, 4 * filters}});
  y = transpose(reshape(y, {batch, rows, columns, 2, 2, filters}), {0, 1, 3, 2, 4, 5});
  y = reshape(y, {batch, 2 * rows, 2 * columns, filters});
  return slice(slice(y, 1, 1, old.dim(1)), 2, 1, old.dim(2));
}

}  // namespace

Graph convolve_before_upsampling(const Graph& graph, const PatternContext& /*context*/) {
  std::map<const Graph*, passes::Readers> readers;
  return passes::rewrite(graph, [&](Rewriter& rewriter, Ref old) {
    return convolve_in_phases(rewriter, old, readers.try_emplace(&old.graph(), old.graph()).first->second);
  });
}

}  // namespace keel::cuda
