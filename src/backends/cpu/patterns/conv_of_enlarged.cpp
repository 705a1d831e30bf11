// A pointwise convolution mixes only channels and an interpolation only pixels, so either may go first. Where a decoder
// enlarges its features and then convolves them, alone or concatenated with others, this convolves the small images.
#include "backends/cpu/patterns/patterns.h"
#include "ir/build.h"

namespace keel::cpu {
namespace {

// Enough for the sums of a bicubic interpolation.
constexpr int kMostSteps = 12;

// The planar image of which each channel of `image` is the same linear function. That may be `image` itself.
Ref source_of(Ref image, int steps = kMostSteps) {
  if (steps == 0 || image.node() == nullptr || image.node()->inputs.size() != 2) return image;
  const Ref first = image.input(0);
  const Ref second = image.input(1);
  if (const auto* gather = image.as<op::Gather>())
    return gather->axis > 1 && second.rank() == 1 ? source_of(first, steps - 1) : image;
  if (first.shape() != image.shape() || second.rank() != image.rank()) return image;
  if (image.is_map(MapOp::Mul) && second.dim(1) == 1) return source_of(first, steps - 1);
  if (!image.is_map(MapOp::Add) || second.shape() != image.shape()) return image;
  const Ref source = source_of(first, steps - 1);
  return source.id() == source_of(second, steps - 1).id() ? source : image;
}

// That function of `replacement`.
Value replayed(passes::Rewriter& rewriter, Ref image, Ref source, Value replacement) {
  if (image.id() == source.id()) return replacement;
  rewriter.builder().add_origins(image.node()->origins);
  const Value first = replayed(rewriter, image.input(0), source, replacement);
  const Value second =
      image.is_map(MapOp::Add) ? replayed(rewriter, image.input(1), source, replacement) : rewriter(image.input(1));
  return rewriter.builder().add(image.node()->op, {first, second},
                                {DType::F32, with_dim(image.shape(), 1, replacement.dim(1))});
}

// The interpolation then works on the convolution's channels, and its result has to be added.
bool pays(const passes::Rewriter& rewriter, Ref part, const Dim& channels) {
  constexpr int64_t kLeastChannels = 64;
  constexpr int64_t kLeastGrowth = 3;
  return rewriter.uses(part) == 1 && provably_at_most(kLeastChannels, part.dim(1)) &&
         provably_at_most(channels, part.dim(1)) &&
         provably_at_most(kLeastGrowth * source_of(part).size(), part.size());
}

// The planar image that a plain pointwise convolution alone reads, or else absent.
Ref planar_input(const passes::Rewriter& rewriter, Ref result) {
  const auto* conv = result.as<op::Conv>();
  if (conv == nullptr || conv->groups != 1 || !conv->epilogue.steps.empty() || result.dtype() != DType::F32) return {};
  const int last = result.rank() - 1;
  const Ref input = result.input(operation::kInput);
  const Ref weights = result.input(operation::kWeights);
  const auto* moved = input.as<op::Transpose>();
  const auto keeps_pixels = [](const op::ConvAxis& axis) { return axis.pad == 0 && axis.stride == 1; };
  const bool is_pointwise = weights.size() == weights.dim(0) * input.dim(last) &&
                            std::ranges::all_of(conv->axes, keeps_pixels) &&
                            subshape(input.shape(), 0, last) == subshape(result.shape(), 0, last);
  return is_pointwise && weights.is_constant() && moved != nullptr && moved->order == moving_axis(last + 1, 1, last) &&
                 rewriter.uses(input) == 1
             ? input.input(0)
             : Ref();
}

// Whether a convolution reads the value, after any element-wise work. The layout pass then keeps it channels-last.
bool reaches_conv(const passes::Rewriter& rewriter, Ref value) {
  for (int step = 0; step < kMostSteps && !rewriter.users(value).empty(); ++step) {
    value = rewriter.users(value).back();
    if (!is<op::Transpose, op::Map>(value.node()->op)) return is<op::Conv>(value.node()->op);
  }
  return false;
}

Value convolved_first(passes::Rewriter& rewriter, Ref old) {
  const Ref image = planar_input(rewriter, old);
  if (!image || rewriter.uses(image) != 1) return {};
  const auto* joined = image.as<op::Concat>();
  std::vector<Ref> parts{image};
  if (joined != nullptr && joined->axis == 1) {
    parts.clear();
    for (size_t i = 0; i < image.node()->inputs.size(); ++i) parts.push_back(image.input(i));
  }
  const int last = old.rank() - 1;
  const auto goes_first = [&](Ref part) { return pays(rewriter, part, old.dim(last)); };
  if (std::ranges::none_of(parts, goes_first)) return {};
  // An enlargement that also had to write planes would cost more than it saves.
  if (std::ranges::all_of(parts, goes_first) && !reaches_conv(rewriter, old)) return {};

  const auto convolved = [&](Value planar, Value weights) {
    const Value x = move_axis(planar, 1, last);
    return rewriter.builder().add(old.node()->op, {x, weights, {}, {}},
                                  {DType::F32, with_dim(x.shape(), last, old.dim(last))});
  };
  Value enlarged;
  Values others;
  Values other_weights;
  Dim first;
  for (const Ref part : parts) {
    const Value weights = slice(rewriter(old.input(operation::kWeights)), last, first, part.dim(1));
    first = first + part.dim(1);
    if (goes_first(part)) {
      const Ref source = source_of(part);
      const Value small = move_axis(convolved(rewriter(source), weights), last, 1);
      enlarged = plus_optional(replayed(rewriter, part, source, small), enlarged);
    } else {
      others.push_back(rewriter(part));
      other_weights.push_back(weights);
    }
  }
  enlarged = move_axis(enlarged, 1, last);
  return others.empty() ? enlarged : convolved(concat(others, 1), concat(other_weights, last)) + enlarged;
}

}  // namespace

Graph convolve_before_enlarging(const Graph& graph) {
  return passes::rewrite(graph, [](passes::Rewriter& rewriter, Ref old) { return convolved_first(rewriter, old); });
}

}  // namespace keel::cpu
