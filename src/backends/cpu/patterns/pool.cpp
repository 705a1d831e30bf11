// A pool arrives as a reduction over padded windows. A region visits every tap of each window, and tests each element
// of a planar image for padding; the kernel takes one axis at a time, in either layout.
#include "backends/cpu/ops/pool.h"

#include <limits>
#include <optional>

#include "backends/cpu/patterns/patterns.h"
#include "ir/build.h"
#include "ir/composite.h"

namespace keel::cpu {
namespace {

class PoolKind final : public CpuKind {
 public:
  explicit PoolKind(Pool pool) : pool_(std::move(pool)) {}

  [[nodiscard]] std::string name() const override { return pool_.takes_greatest ? "max_pool" : "sum_pool"; }

  [[nodiscard]] std::unique_ptr<Kernel> make_kernel(const Machine& machine, const operation::Composite& /*op*/,
                                                    PackedOperands /*packed*/) const override {
    return cpu::make_kernel(machine, pool_);
  }

 private:
  Pool pool_;
};

double identity_of(bool takes_greatest) { return takes_greatest ? -std::numeric_limits<double>::infinity() : 0; }

// Moves x from the windows along an axis to what they slide over, under any padding.
std::optional<operation::WindowAxis> peel_window(Ref& x, int axis, double identity) {
  // These bound the kernel's padded rows.
  constexpr int64_t kLongestStride = 64;
  constexpr int64_t kLongestSpan = 1024;
  const auto* window = x.as<op::Window>();
  if (window == nullptr || window->axis != axis || !x.dim(axis + 1).is_constant()) return std::nullopt;
  operation::WindowAxis found{
      .output = x.dim(axis), .taps = x.dim(axis + 1).value(), .stride = window->stride, .dilation = window->dilation};
  if (found.taps < 1 || found.stride > kLongestStride || found.taps > kLongestSpan / found.dilation)
    return std::nullopt;
  x = x.input(0);
  if (const auto* pad = x.as<op::Pad>(); pad != nullptr && pad->axis == axis && x.input(1).scalar() == identity) {
    found.pad = pad->before;
    x = x.input(0);
  } else if (const auto* part = x.as<op::Slice>(); part != nullptr && part->axis == axis && part->step == 1) {
    found.pad = -part->start;
    x = x.input(0);
  }
  found.input = x.dim(axis);
  return found;
}

Value pool_body(const Pool& pool, Value x) {
  const Value fill = scalar_like(x, identity_of(pool.takes_greatest));
  for (int axis = 3; axis >= 1; --axis) {
    const operation::WindowAxis& along = pool.window[axis - 1];
    const Dim reach = max((along.output - 1) * along.stride + (along.taps - 1) * along.dilation + 1, 0);
    x = window(pad(x, axis, along.pad, reach, fill), axis, along.output, along.taps, along.stride, along.dilation);
  }
  return reduce(pool.takes_greatest ? ReduceOp::Max : ReduceOp::Sum, x, {2, 4, 6});
}

Value as_pool(passes::Rewriter& rewriter, Ref old) {
  const auto* reduction = old.as<op::Reduce>();
  if (reduction == nullptr || (reduction->op != ReduceOp::Max && reduction->op != ReduceOp::Sum)) return {};
  const int axes = static_cast<int>(reduction->axes.size());
  if (axes < 2 || axes > 3 || old.rank() != (2 * axes) + 2 || old.input(0).dtype() != DType::F32) return {};
  Pool pool{.takes_greatest = reduction->op == ReduceOp::Max};
  pool.window.fill({.input = 1, .output = 1});
  Ref x = old.input(0);
  for (int i = 0; i < axes; ++i) {
    const std::optional<operation::WindowAxis> along = peel_window(x, i + 1, identity_of(pool.takes_greatest));
    if (!along || reduction->axes[i] != (2 * i) + 2) return {};
    pool.window[3 - axes + i] = *along;
  }
  const auto* moved = x.as<op::Transpose>();
  const bool is_planar = moved != nullptr && moved->order == moving_axis(x.rank(), 1, x.rank() - 1);
  pool.batch = is_planar ? x.dim(0) * x.dim(-1) : x.dim(0);
  pool.channels = is_planar ? 1 : x.dim(-1);
  const auto& [deep, down, across] = pool.window;
  // Short rows leave the kernel's vectors mostly empty, where a region runs across the planes. Padding slows a region.
  const int64_t least_width = across.pad == 0 ? 8 : 4;
  const Dim suits = is_planar ? is_at_most(least_width, across.input) : 1;
  if (suits == 0) return {};
  const Value images =
      reshape(rewriter(is_planar ? x.input(0) : x), {pool.batch, deep.input, down.input, across.input, pool.channels});
  rewriter.absorb(old, {x});
  const auto body = [&](const Values& given) { return Values{pool_body(pool, given[0])}; };
  const Value y = add_composite(std::make_shared<PoolKind>(pool), {images}, body, suits)[0];
  if (!is_planar) return reshape(y, old.shape());
  const Shape planes = spliced(subshape(old.shape(), 0, old.rank() - 1), 1, 1, {x.dim(-1)});
  return move_axis(reshape(y, planes), 1, old.rank() - 1);
}

}  // namespace

Graph take_pools(const Graph& graph) {
  return passes::rewrite(graph, [](passes::Rewriter& rewriter, Ref old) { return as_pool(rewriter, old); });
}

}  // namespace keel::cpu
