// Interleaving the phases of a transposed convolution moves whole pixels, and making an image planar moves blocks. One
// region that did both would gather element by element, so the second gets a step of its own.
#include "backends/cpu/ops/planar.h"
#include "backends/cpu/patterns/patterns.h"
#include "ir/build.h"
#include "ir/composite.h"

namespace keel::cpu {
namespace {

// From [batch, pixels, channels] to [batch, channels, pixels].
class PlanarCopyKind final : public CpuKind {
 public:
  [[nodiscard]] std::string name() const override { return "planar_copy"; }

  [[nodiscard]] std::unique_ptr<Kernel> make_kernel(const Machine& machine, const operation::Composite& op,
                                                    PackedOperands /*packed*/) const override {
    return kernel_of([machine, shape = op.operands[0].shape](SymbolValues symbols) {
      return launch_planar_copy(machine, shape[0].evaluate(symbols), shape[1].evaluate(symbols),
                                shape[2].evaluate(symbols));
    });
  }
};

// Perhaps cropped or activated since.
bool has_interleaved_pixels(Ref image) {
  constexpr int kMostStepsBack = 8;
  for (int step = 0; step < kMostStepsBack && image.node() != nullptr && is<op::Slice, op::Map>(image.node()->op);
       ++step)
    image = image.input(0);
  const auto* moved = image.as<op::Reshape>() != nullptr ? image.input(0).as<op::Transpose>() : nullptr;
  return moved != nullptr && image.rank() > 2 && image.input(0).rank() > image.rank() &&
         moved->order.back() + 1 == std::ssize(moved->order) && image.dim(-1) == image.input(0).dim(-1);
}

}  // namespace

Graph separate_planar_copies(const Graph& graph) {
  return passes::rewrite(graph, [](passes::Rewriter& rewriter, Ref old) {
    constexpr int64_t kLeastChannels = 8;
    const auto* moved = old.as<op::Transpose>();
    if (moved == nullptr || old.dtype() != DType::F32 || old.rank() < 3 ||
        moved->order != moving_axis(old.rank(), old.rank() - 1, 1) || !provably_at_most(kLeastChannels, old.dim(1)) ||
        !has_interleaved_pixels(old.input(0)))
      return Value();
    const Value image =
        reshape(rewriter(old.input(0)), {old.dim(0), product(subshape(old.shape(), 2, old.rank())), old.dim(1)});
    const auto body = [](const Values& given) { return Values{transposed(given[0])}; };
    return reshape(add_composite(std::make_shared<PlanarCopyKind>(), {image}, body)[0], old.shape());
  });
}

}  // namespace keel::cpu
