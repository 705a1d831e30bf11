// A stem's input is followed back through transposes, casts and arithmetic with a constant for each channel, all
// of which its kernel does as it loads the image.
#include <algorithm>
#include <cmath>

#include "backends/cuda/kernels/image_conv.h"
#include "backends/cuda/ops/image_conv.h"
#include "backends/cuda/patterns/patterns.h"
#include "compiler/planning/describe.h"
#include "ir/composite.h"
#include "reference/evaluate.h"

namespace keel::cuda {
namespace {

using passes::Rewriter;

constexpr int kLongestPreparation = 12;
// Larger windows and more channels make an ordinary product, beside which a copy of the image costs little.
constexpr int64_t kLongestSpan = 16;
constexpr int64_t kLongestStride = 4;
constexpr int64_t kMostFilters = 256;
// The kernel works on tiles of pixels, which a lower image would leave mostly empty.
constexpr int64_t kLeastRows = 4;
// x * factor + offset loses digits that (x - mean) / deviation keeps, in proportion to the offset.
constexpr double kGreatestOffset = 256;

// x * factor + offset, for each channel.
struct ScaledImage {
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
  std::optional<ScaledImage> find(Ref value, int axis, int depth) {
    if (std::optional<ScaledImage> image =
            depth > 0 && value.node() != nullptr ? through(value, axis, depth - 1) : std::nullopt) {
      rewriter_.builder().add_origins(value.node()->origins);
      return image;
    }
    if (value.dtype() != DType::U8 && value.dtype() != DType::F32 && value.dtype() != dtype_) return std::nullopt;
    const auto channels = static_cast<size_t>(value.dim(axis).value());
    return ScaledImage{rewriter_(value), std::vector<double>(channels, 1), std::vector<double>(channels, 0)};
  }

 private:
  std::optional<ScaledImage> through(Ref value, int axis, int depth) {
    if (!is_float(value.dtype()) || value.is_constant()) return std::nullopt;
    if (value.as<op::Cast>() != nullptr) return find(value.input(0), axis, depth);
    if (const auto* moved = value.as<op::Transpose>()) {
      std::optional<ScaledImage> image = find(value.input(0), moved->order[axis], depth);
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
    std::optional<ScaledImage> image = find(x, axis, depth);
    const bool applies = image && image->apply(value.as<op::Map>()->op, reference::evaluate_constant(constant).reals(),
                                               constant_comes_first);
    return applies ? image : std::nullopt;
  }

  Rewriter& rewriter_;
  DType dtype_;
};

bool is_stem(Ref value) {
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
  return filters % 8 == 0 && filters <= kMostFilters && (w.dim(1) * w.dim(2)).value() <= kImageMostTaps &&
         w.dim(3).value() <= ImageConv::kChannels && value.input(0).dim(3) == w.dim(3);
}

class StemKind final : public GpuKind {
 public:
  StemKind(op::Conv conv, const ScaledImage& image) : conv_(std::move(conv)) {
    std::ranges::copy(image.factors, factors_.begin());
    std::ranges::copy(image.offsets, offsets_.begin());
  }

  [[nodiscard]] std::string name() const override { return "image_conv"; }
  [[nodiscard]] bool reads_strided(size_t index, const operation::Operand& /*operand*/) const override {
    return index == operation::kInput;
  }

  [[nodiscard]] std::string text(const operation::Composite& op) const override {
    return formatted("image_{} from {}", keel::to_string(stem_of(op).conv), op.operands[operation::kInput].dtype);
  }

  [[nodiscard]] std::optional<Operation> nearest(const operation::Composite& op) const override {
    return stem_of(op).conv;
  }

  [[nodiscard]] std::unique_ptr<Kernel> make_kernel(KernelLoader& loader,
                                                    const operation::Composite& op) const override {
    return cuda::make_kernel(loader, stem_of(op));
  }

  [[nodiscard]] Value body(const Values& operands, const Type& type) const {
    const Value pixels = cast(operands[operation::kInput], DType::F32);
    Values planes;
    for (int64_t i = 0; i < pixels.dim(3).value(); ++i)
      planes.push_back(slice(pixels, 3, i, 1) * factors_.at(i) + offsets_.at(i));
    const Value x = cast(concat(planes, 3), type.dtype);
    const Value w = slice(operands[operation::kWeights], 3, 0, x.dim(3));
    return x.builder().add(conv_, {x, w, operands[operation::kBias], {}}, type);
  }

 private:
  [[nodiscard]] ImageConv stem_of(const operation::Composite& op) const {
    const operation::Operand& x = op.operands[operation::kInput];
    operation::Conv conv = compiler::describe(conv_, op.operands, op.results[0]);
    conv.dtype = op.results[0].dtype;
    conv.in_channels = x.shape[3].value();
    return {conv, x.dtype, {x.strides[0], x.strides[1], x.strides[2], x.strides[3]}, factors_, offsets_};
  }

  op::Conv conv_;
  std::array<float, ImageConv::kChannels> factors_{}, offsets_{};
};

}  // namespace

Graph read_images_in_stems(const Graph& graph, const PatternContext& context) {
  if (context.machine.tier < Tier::Mma) return graph;
  return passes::rewrite(graph, [](Rewriter& rewriter, Ref old) {
    if (!is_stem(old)) return Value();
    const ScaledImage image = ImageFinder(rewriter, old.dtype()).find(old.input(0), 3, kLongestPreparation).value();
    Values operands = rewriter.inputs(old);
    operands[operation::kInput] = image.x;
    operands[operation::kWeights] = pad_zeros(operands[operation::kWeights], 3, 0, ImageConv::kChannels);
    const auto kind = std::make_shared<StemKind>(*old.as<op::Conv>(), image);
    return add_composite(kind, operands, [&](const Values& x) { return Values{kind->body(x, old.type())}; })[0];
  });
}

}  // namespace keel::cuda
