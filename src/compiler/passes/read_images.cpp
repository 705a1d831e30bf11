// A first layer's input is followed back through transposes, casts and arithmetic with a constant for each channel, all
// of which its kernel does as it loads the image.
#include <algorithm>
#include <cmath>

#include "compiler/passes/passes.h"
#include "compiler/passes/rewrite.h"
#include "reference/evaluate.h"

namespace keel::passes {
namespace {

constexpr int kLongestPreparation = 12;
// Larger windows and more channels make an ordinary product, beside which a copy of the image costs little.
constexpr int64_t kMostTaps = 64;
constexpr int64_t kLongestSpan = 16;
constexpr int64_t kLongestStride = 4;
constexpr int64_t kMostFilters = 256;
// The kernel works on tiles of pixels, which a lower image would leave mostly empty.
constexpr int64_t kLeastRows = 4;
// x * factor + offset loses digits that (x - mean) / deviation keeps, in proportion to the offset.
constexpr double kGreatestOffset = 256;

// x * factor + offset, for each channel.
struct Image {
  Value x;
  std::vector<double> factors, offsets;

  // False if the result has no such form.
  bool apply(MapOp op, const std::vector<double>& constants, bool constant_comes_first) {
    for (size_t i = 0; i < factors.size(); ++i) {
      const double constant = constants[i % constants.size()];
      const bool negates = op == MapOp::Sub && constant_comes_first;
      if (op == MapOp::Mul || op == MapOp::Div || negates) {
        const double factor = op == MapOp::Div ? 1 / constant : constant;
        factors[i] *= negates ? -1 : factor;
        offsets[i] *= negates ? -1 : factor;
      }
      if (op == MapOp::Add || op == MapOp::Sub) offsets[i] += op == MapOp::Add || negates ? constant : -constant;
      if (!std::isnormal(static_cast<float>(factors[i])) || !(std::abs(offsets[i]) <= kGreatestOffset)) return false;
    }
    return true;
  }
};

class ImageFinder {
 public:
  ImageFinder(Rewriter& rewriter, DType dtype) : rewriter_(rewriter), dtype_(dtype) {}

  // `axis` is that of the channels.
  std::optional<Image> find(Ref value, int axis, int depth) {
    if (std::optional<Image> image =
            depth > 0 && value.node() != nullptr ? through(value, axis, depth - 1) : std::nullopt) {
      rewriter_.builder().add_origins(value.node()->origins);
      return image;
    }
    if (value.dtype() != DType::U8 && value.dtype() != DType::F32 && value.dtype() != dtype_) return std::nullopt;
    const auto channels = static_cast<size_t>(value.dim(axis).value());
    return Image{rewriter_(value), std::vector<double>(channels, 1), std::vector<double>(channels, 0)};
  }

 private:
  std::optional<Image> through(Ref value, int axis, int depth) {
    if (!is_float(value.dtype()) || value.is_constant()) return std::nullopt;
    if (value.as<op::Cast>() != nullptr) return find(value.input(0), axis, depth);
    if (const auto* moved = value.as<op::Transpose>()) {
      std::optional<Image> image = find(value.input(0), moved->order[axis], depth);
      if (image) image->x = transpose(image->x, moved->order);
      return image;
    }
    if (!std::ranges::any_of(std::array{MapOp::Add, MapOp::Sub, MapOp::Mul, MapOp::Div},
                             [&](MapOp op) { return value.is_map(op); }))
      return std::nullopt;
    const bool constant_comes_first = value.input(0).is_constant();
    const Ref constant = value.input(constant_comes_first ? 0 : 1);
    const Ref x = value.input(constant_comes_first ? 1 : 0);
    if (!constant.is_constant() || x.shape() != value.shape() || (constant_comes_first && value.is_map(MapOp::Div)) ||
        (constant.rank() > 0 && constant.size() != constant.dim(axis)))
      return std::nullopt;
    std::optional<Image> image = find(x, axis, depth);
    const bool applies = image && image->apply(value.as<op::Map>()->op, reference::evaluate_constant(constant).reals(),
                                               constant_comes_first);
    return applies ? image : std::nullopt;
  }

  Rewriter& rewriter_;
  DType dtype_;
};

bool is_first_layer(Ref value) {
  const auto* conv = value.as<op::Conv>();
  if (conv == nullptr || conv->groups * conv->merged_groups != 1 || value.rank() != 4 || !is_half(value.dtype()) ||
      value.input(3))
    return false;
  const Ref w = value.input(1);
  if (!w.is_constant() || w.size() == 0 || provably_at_most(value.dim(1), kLeastRows - 1)) return false;
  for (int axis = 0; axis < 2; ++axis) {
    const op::ConvAxis& step = conv->axes[axis];
    if (step.stride > kLongestStride || step.dilation > kLongestSpan ||
        (w.dim(axis + 1).value() - 1) * step.dilation >= kLongestSpan)
      return false;
  }
  const int64_t filters = w.dim(0).value();
  return filters % 8 == 0 && filters <= kMostFilters && (w.dim(1) * w.dim(2)).value() <= kMostTaps &&
         w.dim(3).value() <= op::ImageConv::kChannels && value.input(0).dim(3) == w.dim(3);
}

}  // namespace

Graph read_images_directly(const Graph& graph) {
  return rewrite(graph, [](Rewriter& rewriter, Ref old) {
    if (!is_first_layer(old)) return Value();
    const Image image = ImageFinder(rewriter, old.dtype()).find(old.input(0), 3, kLongestPreparation).value();
    op::ImageConv conv{*old.as<op::Conv>()};
    std::ranges::copy(image.factors, conv.factors.begin());
    std::ranges::copy(image.offsets, conv.offsets.begin());
    Values operands = rewriter.inputs(old);
    operands[0] = image.x;
    operands[1] = pad_zeros(operands[1], 3, 0, op::ImageConv::kChannels);
    return rewriter.builder().add(conv, operands, old.type());
  });
}

}  // namespace keel::passes
